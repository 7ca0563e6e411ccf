//! What a user does with placements and Works.

use super::prelude::*;
use crate::support::v1beta1::{NAMESPACED_BINDING, NAMESPACED_POLICY_SNAPSHOT, NAMESPACED_SNAPSHOT, POLICY_SNAPSHOT};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    Cluster,
    Namespaced,
}

pub async fn in_both_scopes(test: impl AsyncFn(Scope)) {
    tokio::join!(test(Scope::Cluster), test(Scope::Namespaced));
}

pub fn key(name: &str) -> String {
    format!("kubernetes-fleet.io/{name}")
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn fixed(members: &[&str]) -> Value {
    json!({"placementType": "PickFixed", "clusterNames": members})
}

/// A policy that picks the played members whose names start with this word.
pub fn among_played(word: &str) -> Value {
    let required = json!({"clusterSelectorTerms": [{"labelSelector": {"matchLabels": {"test": word}}}]});
    let affinity = json!({"clusterAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}});
    json!({"affinity": affinity, "tolerations": [{"key": "played", "operator": "Exists"}]})
}

/// A label selector for these members.
pub fn named(members: &[&str]) -> Value {
    json!({"matchExpressions": [{"key": key("member-name"), "operator": "In", "values": members}]})
}

pub fn all_of(kind: Kind) -> Value {
    let mut selector = by_name(kind, "");
    selector.as_object_mut().unwrap().remove("name");
    selector
}

pub fn with_image(mut workload: Value, image: &str) -> Value {
    workload["spec"]["template"]["spec"]["containers"][0]["image"] = json!(image);
    workload
}

/// Each condition as `Type=Status/Reason`, in the order of their types.
pub fn verdicts(status: &Value) -> Vec<String> {
    let verdict = |it: &Value| format!("{}={}/{}", text(&it["type"]), text(&it["status"]), text(&it["reason"]));
    let mut all: Vec<_> = items(&status["conditions"]).iter().map(verdict).collect();
    all.sort();
    all
}

impl Kube {
    /// Changes a Module's config, under a probation that lets tests fail and delete as they please.
    pub async fn configure(&self, module: &str, config: Value) {
        let probation = json!({"period": "1s", "maxFailingKeys": 1000, "maxDeletions": 1000});
        self.patch(MODULE, module, json!({"spec": {"config": config, "probation": probation}})).await;
        self.until(MODULE, module, json!({"status": {"active": {"revision": {"config": config}}}})).await;
    }

    /// Adds a Module that the tests' hosts select, and waits until its policies answer.
    pub async fn attach(&self, name: &str, spec: Value) {
        self.create(MODULE, name, json!({"metadata": {"labels": {"wasmfleet.dev/preset": "none"}}, "spec": spec}))
            .await;
        self.until_condition(MODULE, name, "Ready=True").await;
        self.until_condition(MODULE, name, "Attached=True").await;
    }

    /// A tainted member that reports once, and then does nothing. Its label `test` has the first word of its name.
    pub async fn add_played_member(&self, name: &str, mut labels: Value, status: Value) {
        labels["test"] = json!(name.split('-').next());
        let spec =
            json!({"identity": {"kind": "User", "name": name}, "taints": [{"key": "played", "effect": "NoSchedule"}]});
        self.create(MEMBER, name, json!({"metadata": {"labels": labels}, "spec": spec})).await;
        self.until(INTERNAL_MEMBER, &in_member_namespace(name, name), json!({})).await;
        if !status.is_null() {
            self.report_for(name, 0, status).await;
        }
    }

    /// Reports a healthy member whose last heartbeat was so many seconds ago.
    pub async fn report_for(&self, member: &str, age: i64, mut status: Value) {
        let time =
            k8s_openapi::jiff::Timestamp::from_second(k8s_openapi::jiff::Timestamp::now().as_second() - age).unwrap();
        let conditions = [reported("Healthy", "True", 1), reported("Joined", "True", 1)];
        status["agentStatus"] =
            json!([{"type": "MemberAgent", "conditions": conditions, "lastReceivedHeartbeat": time.to_string()}]);
        self.patch_status(INTERNAL_MEMBER, &in_member_namespace(member, member), status.clone()).await;
        status["agentStatus"] = json!([{"lastReceivedHeartbeat": time.to_string()}]);
        status.as_object_mut().unwrap().remove("conditions");
        self.until(MEMBER, member, json!({"status": status})).await;
    }

    pub async fn is_intact(&self, kind: Kind, key: &str, uid: &str) -> bool {
        has(&self.get(kind, key).await, &json!({"metadata": {"uid": uid, "deletionTimestamp": null}}))
    }
}

/// A placement of the namespace that has its name, or in that namespace.
pub struct Placement {
    pub hub: Kube,
    pub scope: Scope,
    pub name: String,
}

impl Placement {
    pub async fn new(hub: &Kube, scope: Scope, name: &str) -> Self {
        let name = if scope == Scope::Cluster { name.into() } else { format!("{name}-rp") };
        hub.namespace(&name).await;
        Self { hub: hub.clone(), scope, name }
    }

    pub fn pick<T>(&self, cluster: T, namespaced: T) -> T {
        if self.scope == Scope::Cluster { cluster } else { namespaced }
    }

    pub fn kind(&self) -> Kind {
        self.pick(PLACEMENT, NAMESPACED_PLACEMENT)
    }

    pub fn binding_kind(&self) -> Kind {
        self.pick(BINDING, NAMESPACED_BINDING)
    }

    pub fn snapshot_kind(&self) -> Kind {
        self.pick(SNAPSHOT, NAMESPACED_SNAPSHOT)
    }

    pub fn key(&self) -> String {
        self.pick(self.name.clone(), self.inside(&self.name))
    }

    /// The key of an object in its namespace.
    pub fn inside(&self, name: &str) -> String {
        format!("{}/{name}", self.name)
    }

    /// The key of its Work whose name ends so.
    pub fn work(&self, member: &str, suffix: &str) -> String {
        in_member_namespace(member, &format!("{}-{suffix}", self.key().replace('/', ".")))
    }

    /// Creates or changes a ConfigMap on the hub.
    pub async fn put(&self, name: &str, value: &str) {
        self.hub.put(CONFIG_MAP, &self.inside(name), json!({"data": {"v": value}})).await;
    }

    /// Returns once the hub's cache has what these selectors are to find. A watch that lags would make the first snapshot
    /// a partial one, and shift every index.
    async fn until_cached(&self, selectors: &Value) {
        let whole = json!([by_name(NAMESPACE, &self.name)]);
        let selectors = if selectors.is_null() { &whole } else { selectors };
        let mut expected = Vec::new();
        for kind in
            [CONFIG_MAP, SECRET, DEPLOYMENT, JOB, ENVELOPE, SERVICE, CLAIM].into_iter().filter(|_| *selectors == whole)
        {
            let objects = self.hub.list(kind, Some(&self.name)).await;
            let names = objects
                .iter()
                .map(|object| text(&object["metadata"]["name"]))
                .filter(|name| *name != "kube-root-ca.crt");
            expected.extend(names.map(|name| json!({"kind": kind.1, "name": name})));
        }
        let (probe, nowhere) =
            (format!("probe-{}", self.name), json!({"placementType": "PickN", "numberOfClusters": 0}));
        let spec = json!({"resourceSelectors": selectors, "policy": nowhere, "strategy": {"type": "External"}});
        self.hub.create(PLACEMENT, &probe, json!({"spec": spec})).await;
        let has_all = |probe: &Value| {
            let selected = items(&probe["status"]["selectedResources"]);
            !selected.is_empty() && expected.iter().all(|wanted| selected.iter().any(|id| has(id, wanted)))
        };
        until("the hub's cache", async || self.hub.get(PLACEMENT, &probe).await, has_all).await;
        self.hub.delete(PLACEMENT, &probe).await;
        self.hub.until_gone(PLACEMENT, &probe).await;
    }

    pub async fn create(&self, mut spec: Value) -> Value {
        if spec["strategy"]["type"] != "External" {
            self.until_cached(&spec["resourceSelectors"]).await;
        }
        if spec["resourceSelectors"].is_null() {
            let contents = json!([CONFIG_MAP, SECRET, DEPLOYMENT, JOB, ENVELOPE].map(all_of));
            spec["resourceSelectors"] = self.pick(json!([by_name(NAMESPACE, &self.name)]), contents);
        }
        self.hub.create(self.kind(), &self.key(), json!({"spec": spec})).await
    }

    /// Reports, for a played member, that its Work is available.
    pub async fn become_available(&self, member: &str) {
        let key = self.work(member, "work");
        let generation = self.hub.until(WORK, &key, json!({})).await["metadata"]["generation"].as_i64().unwrap();
        let conditions = ["Applied", "Available"].map(|stage| reported(stage, "True", generation));
        self.hub.patch_status(WORK, &key, json!({"conditions": conditions})).await;
    }

    pub async fn edit(&self, spec: Value) {
        self.hub.patch(self.kind(), &self.key(), json!({"spec": spec})).await;
    }

    pub async fn annotate(&self, annotations: Value) {
        self.hub.patch(self.kind(), &self.key(), json!({"metadata": {"annotations": annotations}})).await;
    }

    /// Gives it the label `test`, with its name, by which a policy can match it alone.
    pub async fn label(&self) -> Value {
        self.hub.patch(self.kind(), &self.key(), labelled(&self.name)).await;
        json!({"objectSelector": {"matchLabels": {"test": self.name}}})
    }

    /// Runs `wasmfleet rollout`, whose subcommand is the first of the words.
    pub async fn rollout(&self, words: &[&str]) -> Result<String, String> {
        let flags = self.pick(vec![], vec!["-n", &self.name]);
        self.hub.wasmfleet(&[&["rollout"], words, &[&self.name], &flags].concat()).await
    }

    pub async fn get(&self) -> Value {
        self.hub.get(self.kind(), &self.key()).await
    }

    pub async fn delete(&self) {
        self.hub.delete(self.kind(), &self.key()).await;
    }

    /// Waits for a stage, given as `Stage=Status` or `Stage=Status/Reason`, with this text in its message.
    pub async fn until(&self, stage: &str, text: &str) -> Value {
        self.hub.until_message(self.kind(), &self.key(), &format!("{}{stage}", self.kind().1), text).await
    }

    /// Waits until every picked member has the snapshot of this index available.
    pub async fn until_complete(&self, index: usize) -> Value {
        let is_complete = |placement: &Value| {
            let holds = json!({"status": "True", "observedGeneration": placement["metadata"]["generation"]});
            text(&placement["status"]["observedResourceIndex"]).parse() == Ok(index)
                && has(condition(&placement["status"], &format!("{}Available", self.kind().1)), &holds)
        };
        let complete =
            until(&format!("{} to be complete at {index}", self.name), async || self.get().await, is_complete).await;
        // That is the rollout's last write. It makes none on a snapshot that KubeFleet has cut.
        let name = format!("{}-{index}-snapshot", self.key());
        let is_marked = |snapshot: &Value| {
            let has = |key: &str| snapshot["metadata"]["annotations"][format!("wasmfleet.dev/{key}")].is_string();
            has("available-at") || !has("earlier-rules")
        };
        until("the record of that", async || self.hub.get(self.snapshot_kind(), &name).await, is_marked).await;
        complete
    }

    /// Waits until the scheduler has picked exactly these for the present spec.
    pub async fn until_picked(&self, members: &[&str]) -> Value {
        let has_picked = |placement: &Value| {
            let scheduled = condition(&placement["status"], &format!("{}Scheduled", self.kind().1));
            let names = items(&placement["status"]["placementStatuses"])
                .iter()
                .filter_map(|entry| entry["clusterName"].as_str());
            scheduled["observedGeneration"] == placement["metadata"]["generation"]
                && scheduled["status"] != "Unknown"
                && names.eq(members.iter().copied())
        };
        until(&format!("{} to pick {members:?}", self.name), async || self.get().await, has_picked).await
    }

    /// Waits until the last conditions of its members have these reasons.
    pub async fn until_members(&self, reasons: &[&str]) -> Value {
        let has_them = |placement: &Value| {
            let last = items(&placement["status"]["placementStatuses"])
                .iter()
                .map(|entry| items(&entry["conditions"]).last().unwrap());
            last.filter(|it| it["observedGeneration"] == placement["metadata"]["generation"])
                .map(|it| text(&it["reason"]))
                .eq(reasons.iter().copied())
        };
        until(&format!("the members of {} to be {reasons:?}", self.name), async || self.get().await, has_them).await
    }

    async fn children(&self, kind: Kind, namespace: Option<&str>) -> Vec<Value> {
        let mut all = self.hub.list(kind, namespace).await;
        all.retain(|child| child["metadata"]["labels"][key("parent-CRP")] == self.name);
        all
    }

    pub async fn bindings(&self) -> Vec<Value> {
        self.children(self.binding_kind(), None).await
    }

    pub async fn binding(&self, member: &str) -> Value {
        self.bindings().await.into_iter().find(|binding| binding["spec"]["targetCluster"] == member).unwrap_or_default()
    }

    pub async fn snapshots(&self) -> Vec<Value> {
        self.children(self.snapshot_kind(), None).await
    }

    pub async fn policy_snapshots(&self) -> Vec<Value> {
        self.children(self.pick(POLICY_SNAPSHOT, NAMESPACED_POLICY_SNAPSHOT), None).await
    }

    pub async fn works(&self, member: &str) -> Vec<Value> {
        self.children(WORK, Some(&format!("fleet-member-{member}"))).await
    }
}

/// A Work that a test writes itself.
pub struct Work {
    pub hub: Kube,
    pub name: &'static str,
    pub key: String,
}

impl Work {
    /// The key of an object in the namespace of its name.
    pub fn inside(&self, name: &str) -> String {
        format!("{}/{name}", self.name)
    }

    pub fn config_map(&self, name: &str, data: Value) -> Value {
        CONFIG_MAP.object(&self.inside(name), json!({"data": data}))
    }

    /// Creates or changes it. The strategy is merged into the one that it has.
    pub async fn write(&self, manifests: &[Value], strategy: Value) {
        self.hub
            .put(WORK, &self.key, json!({"spec": {"workload": {"manifests": manifests}, "applyStrategy": strategy}}))
            .await;
    }

    pub async fn set_strategy(&self, strategy: Value) {
        self.hub.patch(WORK, &self.key, json!({"spec": {"applyStrategy": strategy}})).await;
    }

    pub async fn apply(&self, manifests: &[Value]) -> Value {
        self.write(manifests, json!({})).await;
        self.until("Applied=True/AllManifestsApplied").await
    }

    pub async fn until(&self, wanted: &str) -> Value {
        self.hub.until_condition(WORK, &self.key, wanted).await
    }

    /// Waits until the manifests' conditions of this type have these reasons, and returns their entries.
    pub async fn until_reasons(&self, stage: &str, reasons: &[&str]) -> Value {
        let has_them = |work: &Value| {
            let found = items(&work["status"]["manifestConditions"])
                .iter()
                .map(|entry| text(&condition(entry, stage)["reason"]));
            work["status"]["conditions"][0]["observedGeneration"] == work["metadata"]["generation"]
                && found.eq(reasons.iter().copied())
        };
        let work =
            until(&format!("{} to be {reasons:?}", self.name), async || self.hub.get(WORK, &self.key).await, has_them)
                .await;
        work["status"]["manifestConditions"].clone()
    }

    /// Waits until the manifests' entries have the pattern, and returns them.
    pub async fn until_entries(&self, pattern: Value) -> Value {
        self.hub.until(WORK, &self.key, json!({"status": {"manifestConditions": pattern}})).await["status"]["manifestConditions"].take()
    }

    pub async fn delete(&self) {
        self.hub.delete(WORK, &self.key).await;
        self.hub.until_gone(WORK, &self.key).await;
    }
}
