//! A settled fleet as KubeFleet would have left it, built by hand, with hashes from Go's own encoder.

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use crate::support::fleet::{Exclusive, by_name, deployment, reported};
use crate::support::kube::*;
use crate::support::{assert_has, items, repository, until};

const WORK_KEY: &str = "fleet-member-solo/legacy";
const REVISION: Kind = Kind("apps/v1", "ControllerRevision", "controllerrevisions");

/// The encoding, and its hash.
async fn go(value: &Value) -> (String, String) {
    let mut go = tokio::process::Command::new("go");
    go.arg("run").arg(repository().join("tests/upstream-hashes/main.go")).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut go = go.spawn().expect("run the tests through make");
    go.stdin.take().unwrap().write_all(value.to_string().as_bytes()).await.unwrap();
    let output = String::from_utf8(go.wait_with_output().await.unwrap().stdout).unwrap();
    output.split_once('\n').map(|(encoded, hash)| (encoded.into(), hash.into())).unwrap()
}

fn cleaned(mut object: Value) -> Value {
    object.as_object_mut().unwrap().remove("status");
    let kept = ["name", "namespace", "labels", "annotations", "finalizers"];
    object["metadata"].as_object_mut().unwrap().retain(|key, _| kept.contains(&key.as_str()));
    object
}

fn worded(name: &str, reason: &str) -> Value {
    let mut condition = reported(name, "True", 1);
    (condition["reason"], condition["message"]) = (json!(reason), json!("In other words than ours"));
    condition
}

/// The hub's objects once its controllers have had their say, in an order that is not ours.
async fn application(hub: &Kube) -> Vec<(Kind, Value)> {
    hub.namespace("legacy").await;
    let mut agent = deployment("legacy/agent");
    agent["spec"].as_object_mut().unwrap().remove("replicas");
    let claim = json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}});
    hub.create(CONFIG_MAP, "legacy/settings", json!({"data": {"page": "<b>é & \u{2028}\t</b>", "dropped": "later"}}))
        .await;
    hub.create(DAEMON_SET, "legacy/agent", agent).await;
    hub.create(CLAIM, "legacy/data", claim).await;
    hub.create(ROLE, "legacy/reader", json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]}))
        .await;
    let revision =
        until("the hub's revision", async || hub.list(REVISION, Some("legacy")).await, |found| !found.is_empty()).await;

    let revision = key_of(&revision[0]);
    let mut objects = Vec::new();
    for (kind, key) in [
        (NAMESPACE, "legacy"),
        (REVISION, &revision),
        (DAEMON_SET, "legacy/agent"),
        (ROLE, "legacy/reader"),
        (CLAIM, "legacy/data"),
        (CONFIG_MAP, "legacy/settings"),
    ] {
        objects.push((kind, cleaned(hub.get(kind, key).await)));
    }
    objects
}

/// Returns the Work's `manifestConditions`.
async fn apply_as_upstream(member: &Kube, name: &str, objects: &[(Kind, Value)], ids: &[Value]) -> Vec<Value> {
    let record = member
        .create(APPLIED_WORK, name, json!({"spec": {"workName": name, "workNamespace": "fleet-member-solo"}}))
        .await;
    let owner = json!({"apiVersion": APPLIED_WORK.0, "kind": "AppliedWork", "name": name, "uid": record["metadata"]["uid"], "blockOwnerDeletion": false});
    let (mut resources, mut conditions) = (Vec::new(), Vec::new());
    for (ordinal, ((kind, manifest), id)) in objects.iter().zip(ids).enumerate() {
        let (mut object, mut id) = (manifest.clone(), id.clone());
        object["metadata"]["ownerReferences"] = json!([owner]);
        object["metadata"]["annotations"]["fleet.azure.com/spec-hash"] = json!(go(&object).await.1);
        object["metadata"]["annotations"]["fleet.azure.com/last-applied-configuration"] = json!(go(&object).await.0);
        let created = member.create(*kind, &key_of(&object), object).await;
        (id["ordinal"], id["resource"]) = (json!(ordinal), json!(kind.2));
        conditions.push(json!({"identifier": id, "conditions": [worded("Applied", "ManifestNoChange")]}));
        id["uid"] = created["metadata"]["uid"].clone();
        resources.push(id);
    }
    member.patch_status(APPLIED_WORK, name, json!({"appliedResources": resources})).await;
    conditions
}

/// A member whose agent is still KubeFleet's. Its identity has no `apiGroup`, which the server fills in on the binding.
async fn admit_as_upstream(hub: &Kube) {
    let spec = json!({"state": "Join", "identity": {"kind": "User", "name": "legacy"}});
    let member = hub
        .create(
            MEMBER,
            "legacy",
            json!({"metadata": {"finalizers": ["work.fleet.azure.com/membercluster-finalizer"]}, "spec": spec}),
        )
        .await;
    let owned = |mut body: Value| {
        body["metadata"]["ownerReferences"] = json!([{"apiVersion": MEMBER.0, "kind": MEMBER.1, "name": "legacy", "uid": member["metadata"]["uid"], "controller": true}]);
        body
    };
    let all = |group: &str| json!({"apiGroups": [group], "resources": ["*"], "verbs": ["*"]});
    let events = json!({"apiGroups": [""], "resources": ["events"], "verbs": ["get", "list", "update", "patch", "watch", "create"]});
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "fleet-role-legacy"});
    for (kind, key, body) in [
        (
            NAMESPACE,
            "fleet-member-legacy",
            json!({"metadata": {"labels": {"kubernetes-fleet.io/is-fleet-resource": "true"}}}),
        ),
        (
            ROLE,
            "fleet-member-legacy/fleet-role-legacy",
            json!({"rules": [all("fleet.azure.com"), events, all("networking.fleet.azure.com"), all("multicluster.x-k8s.io")]}),
        ),
        (
            ROLE_BINDING,
            "fleet-member-legacy/fleet-rolebinding-legacy",
            json!({"roleRef": role, "subjects": [spec["identity"]]}),
        ),
        (INTERNAL_MEMBER, "fleet-member-legacy/legacy", json!({"spec": {"state": "Join"}})),
    ] {
        hub.create(kind, key, owned(body)).await;
    }
    let agents = hub.report_agents("legacy", &[("MemberAgent", "True")]).await;
    let mut conditions = [worded("ReadyToJoin", "MemberClusterReadyToJoin"), worded("Joined", "MemberClusterJoined")];
    conditions.iter_mut().for_each(|condition| condition["message"] = json!(""));
    hub.patch_status(MEMBER, "legacy", json!({"agentStatus": agents, "conditions": conditions})).await;
}

/// Places the objects, which are in the namespace of this name.
async fn settle_as_upstream(hub: &Kube, member: &Kube, name: &str, objects: &[(Kind, Value)]) {
    let work = &format!("fleet-member-solo/{name}");
    let id = |(kind, object): &(Kind, Value)| {
        let (group, version) = kind.0.split_once('/').unwrap_or(("", kind.0));
        let parts = [
            ("group", group),
            ("version", version),
            ("kind", kind.1),
            ("name", object["metadata"]["name"].as_str().unwrap()),
            ("namespace", object["metadata"]["namespace"].as_str().unwrap_or_default()),
        ];
        parts.into_iter().filter(|(_, value)| !value.is_empty()).collect::<Value>()
    };
    let ids: Vec<_> = objects.iter().map(id).collect();
    let placement = hub.place(name, &["solo"], json!([by_name(NAMESPACE, name)])).await;
    let conditions = [worded("Scheduled", "ScheduleSucceeded"), worded("Applied", "ApplySucceeded")];
    hub.patch_status(
        PLACEMENT,
        name,
        json!({"conditions": conditions, "targetClusters": ["solo"], "selectedResources": ids}),
    )
    .await;

    let workload = json!({"manifests": objects.iter().map(|(_, manifest)| manifest).collect::<Vec<_>>()});
    let metadata = json!({
        "labels": {"work.fleet.azure.com/placement-name": name, "kubernetes.azure.com/managed-by": "fleet"},
        "annotations": {"work.fleet.azure.com/spec-hash-value": go(&workload).await.1, "work.fleet.azure.com/last-update-time": "2026-01-01T00:00:00Z"},
        "finalizers": ["fleet.azure.com/work-cleanup"],
        "ownerReferences": [{"apiVersion": PLACEMENT.0, "kind": PLACEMENT.1, "name": name, "uid": placement["metadata"]["uid"], "controller": true, "blockOwnerDeletion": true}],
    });
    hub.create(WORK, work, json!({"metadata": metadata, "spec": {"workload": workload}})).await;
    let manifests = apply_as_upstream(member, name, objects, &ids).await;
    hub.patch_status(
        WORK,
        work,
        json!({"conditions": [worded("Applied", "appliedWorkComplete")], "manifestConditions": manifests}),
    )
    .await;
}

#[tokio::test]
async fn either_side_takes_over_a_settled_fleet_with_no_write_to_a_works_spec_a_workload_or_rbac() {
    let mut fleet = Exclusive::new("takeover").await;
    let (hub, member) = (fleet.hub.clone(), fleet.member.clone());
    fleet.hub_host.stop().await;
    fleet.member_host.stop().await;
    admit_as_upstream(&hub).await;
    settle_as_upstream(&hub, &member, "legacy", &application(&hub).await).await;
    let (conditions, starts) =
        (hub.get(PLACEMENT, "legacy").await["status"]["conditions"].take(), [hub.audit().len(), member.audit().len()]);
    let writes = || {
        let mut requests = [hub.audit().split_off(starts[0]), member.audit().split_off(starts[1])].concat();
        // Heartbeats, the hosts' own affairs, and the placement's list of objects, which is put in our order.
        let harmless = [
            "memberclusters/status solo",
            "internalmemberclusters/status fleet-member-solo/solo",
            "modules/status",
            "clusterresourceplacements/status legacy",
        ];
        requests.retain(|request| {
            is_write(request) && !harmless.iter().any(|kind| request.split_once(' ').unwrap().1.starts_with(kind))
        });
        requests
    };

    fleet.start_member().await;
    fleet.member_host.until_reconciles("work", 1.0).await;
    fleet.member_host.stop().await;
    // Each side notes, in annotations, what it needs to tell a mistake or a stranger later on.
    assert_eq!(writes(), ["patch appliedworks legacy"]);
    fleet.restart_hub().await;
    for (controller, keys) in [("deliver", 1.0), ("gather", 1.0), ("memberclusterv1alpha1-controller", 2.0)] {
        fleet.hub_host.until_reconciles(controller, keys).await;
    }
    assert_eq!(writes(), ["patch works fleet-member-solo/legacy", "patch appliedworks legacy"]);
    assert_eq!(hub.get(WORK, WORK_KEY).await["metadata"]["generation"], 1);
    assert_eq!(hub.get(PLACEMENT, "legacy").await["status"]["conditions"], conditions);

    // From here on it is ours: KubeFleet's record tells what to remove, and its encoder agrees with our hash.
    fleet.start_member().await;
    hub.patch(CONFIG_MAP, "legacy/settings", json!({"data": {"dropped": null}})).await;
    member.until(CONFIG_MAP, "legacy/settings", json!({"data": {"dropped": null}})).await;
    let work = hub.until_condition(WORK, WORK_KEY, "Applied=True").await;
    assert_has(
        &work["metadata"]["annotations"],
        json!({"work.fleet.azure.com/spec-hash-value": go(&work["spec"]["workload"]).await.1}),
    );
    assert_eq!(items(&work["spec"]["workload"]["manifests"]).len(), 6);
    let mut on_member = member.audit().split_off(starts[1]);
    on_member.retain(|request| is_write(request) && request.contains(" legacy/"));
    assert_eq!(on_member, ["patch configmaps legacy/settings"]);
    hub.delete(MEMBER, "legacy").await;
}

#[tokio::test]
async fn what_kubefleet_or_an_earlier_release_placed_follows_the_new_rules_only_once_it_changes() {
    let mut fleet = Exclusive::new("earlier").await;
    let (hub, member, work) = (fleet.hub.clone(), fleet.member.clone(), "fleet-member-solo/earlier");
    fleet.hub_host.stop().await;
    fleet.member_host.stop().await;
    hub.namespace("earlier").await;
    let owner = hub.create(CONFIG_MAP, "earlier/owner", json!({})).await["metadata"]["uid"].take();
    let owners = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": owner, "controller": true}]);
    hub.create(SECRET, "earlier/child", json!({"metadata": {"ownerReferences": owners}, "stringData": {"k": "first"}}))
        .await;
    hub.create(SECRET, "earlier/record", json!({"type": "helm.sh/release.v1"})).await;
    hub.create(
        SERVICE,
        "earlier/web",
        json!({"spec": {"type": "NodePort", "ports": [{"port": 80, "nodePort": 30011}]}}),
    )
    .await;
    let addresses = |ip| json!({"subsets": [{"addresses": [{"ip": ip}], "ports": [{"port": 80}]}]});
    hub.create(ENDPOINTS, "earlier/web", addresses("10.1.0.1")).await;
    let mut objects = vec![(NAMESPACE, cleaned(hub.get(NAMESPACE, "earlier").await))];
    for (kind, name) in [(SECRET, "child"), (SECRET, "record"), (CONFIG_MAP, "owner"), (SERVICE, "web")] {
        objects.push((kind, cleaned(hub.get(kind, &format!("earlier/{name}")).await)));
    }
    let service = &mut objects[4].1["spec"];
    service.as_object_mut().unwrap().retain(|field, _| !field.starts_with("clusterIP"));
    service["ports"][0].as_object_mut().unwrap().remove("nodePort");
    settle_as_upstream(&hub, &member, "earlier", &objects).await;
    let start = member.audit().len();

    fleet.start_member().await;
    for _ in 0..2 {
        fleet.restart_hub().await;
        fleet.hub_host.until_reconciles("deliver", 1.0).await;
    }
    assert_eq!(hub.get(WORK, work).await["metadata"]["generation"], 1);
    hub.until_message(PLACEMENT, "earlier", "Scheduled=True", "rules apply to these until they change").await;
    // Another object's change moves none of them either.
    hub.patch(CONFIG_MAP, "earlier/owner", json!({"data": {"v": "1"}})).await;
    member.until(CONFIG_MAP, "earlier/owner", json!({"data": {"v": "1"}})).await;
    hub.until_condition(WORK, work, "Applied=True").await;
    let mut written = member.audit().split_off(start);
    written.retain(|request| is_write(request) && request.contains(" earlier") && !request.contains("appliedworks"));
    assert_eq!(written, ["patch secrets earlier/child", "patch configmaps earlier/owner"]);
    let child = member.get(SECRET, "earlier/child").await;
    assert!(!child["metadata"].to_string().contains(child["data"]["k"].as_str().unwrap()), "{child}");

    hub.patch(SECRET, "earlier/child", json!({"stringData": {"k": "rotated"}})).await;
    hub.annotate(SECRET, "earlier/record", "status", "superseded").await;
    hub.annotate(SERVICE, "earlier/web", "changed", "yes").await;
    hub.patch(ENDPOINTS, "earlier/web", addresses("10.1.0.2")).await;
    member.until(SERVICE, "earlier/web", json!({"spec": {"ports": [{"nodePort": 30011}]}})).await;
    member.until(ENDPOINTS, "earlier/web", addresses("10.1.0.2")).await;
    member.until_gone(SECRET, "earlier/record").await;
    assert_eq!(member.get(SECRET, "earlier/child").await, child);
}
