//! Fleets for the tests: one that they share, and one that a test has to itself.

use std::sync::Arc;

use serde_json::{Value, json};
use tokio::sync::{Mutex, OwnedMutexGuard};
use wasmfleet_local::ControlPlane;

use super::host::{Host, wasmfleet};
use super::kube::{
    APPLIED_WORK, CONFIG_MAP, DEPLOYMENT, INTERNAL_MEMBER, JOB, Kind, Kube, MEMBER, MODULE, NAMESPACE, PLACEMENT,
    SECRET, SERVICE, WORK,
};
use super::proxy::Proxy;
use super::shared::Shared;
use super::{control_plane, items, scratch, tools, until};

/// Other hosts of a test can then share the plane.
pub const PRESETS_ONLY: &str = "--module-selector=wasmfleet.dev/preset";
pub const HUB_MODULES: [&str; 4] = ["member-cluster", "work-propagation", "multi-cluster-service", "service-cluster"];
pub const MEMBER_MODULES: [&str; 2] = ["internal-member-cluster", "work-applier"];

pub async fn serving(host: Host, kube: &Kube, modules: &[&str]) -> Host {
    let host = host.ready().await;
    for module in modules {
        let ready = async || host.metric("wasmfleet_module_ready", &format!("\"{module}\"")).await;
        until(module, ready, |ready| *ready == Some(1.0)).await;
        kube.until_condition(MODULE, module, "Synced=True").await;
    }
    host
}

pub async fn start_hub(name: &str, hub: &Kube, kubeconfig: &str) -> Host {
    start_hub_with(name, hub, kubeconfig, &[]).await
}

pub async fn start_hub_with(name: &str, hub: &Kube, kubeconfig: &str, more_flags: &[&str]) -> Host {
    let flags = ["--preset=hub", PRESETS_ONLY, "--discovery-period=1s", "--allow-egress=127.0.0.1/32"];
    serving(Host::start(name, kubeconfig, &[&flags, more_flags].concat()), hub, &HUB_MODULES).await
}

async fn start_member(name: &str, member: &Kube, kubeconfig: &str, to_hub: &str) -> Host {
    let flags = ["--preset=member", PRESETS_ONLY, "--member-name", name, "--cluster", &format!("hub={to_hub}")];
    serving(Host::start(&format!("member-{name}"), kubeconfig, &flags), member, &MEMBER_MODULES).await
}

/// Runs `wasmfleet join`, and returns the member's kubeconfig for the hub. It has the member's Role and no more.
pub async fn join_as(members: Kind, heartbeat_seconds: u8, hub: &Kube, member: &Kube, name: &str) -> String {
    let version = members.0.rsplit('/').next().unwrap();
    let to_hub = scratch("files").join(format!("{version}-{name}-to-hub.kubeconfig")).display().to_string();
    let clusters = ["--kubeconfig", &hub.kubeconfig, "--member-kubeconfig", &member.kubeconfig];
    let period = format!("--heartbeat-period-seconds={heartbeat_seconds}");
    wasmfleet(&[&["join", name, &period, "--write-hub-kubeconfig", &to_hub], &clusters[..]].concat()).await.unwrap();
    hub.until_condition(members, name, "ReadyToJoin=True").await;
    to_hub
}

async fn join(hub: &Kube, member: &Kube, name: &str) -> String {
    join_as(MEMBER, 2, hub, member, name).await
}

/// Starts the planes and the hosts, and joins the members. The hub is first in both lists.
async fn start(hub_name: &str, members: &[&str]) -> (Vec<ControlPlane>, Vec<Arc<Host>>) {
    let names = std::iter::once(&hub_name).chain(members);
    let mut planes = futures::future::join_all((0..).zip(names).map(|(index, name)| control_plane(name, index))).await;
    let hub = Kube::of(&planes[0]).await;
    let mut hosts = vec![start_hub(hub_name, &hub, &hub.host_kubeconfig).await];
    planes[0].start_controllers(&tools().await).unwrap();
    for (plane, name) in planes[1..].iter_mut().zip(members) {
        let member = Kube::of(plane).await;
        hosts.push(start_member(name, &member, &member.host_kubeconfig, &join(&hub, &member, name).await).await);
        plane.start_controllers(&tools().await).unwrap();
        hub.until_condition(MEMBER, name, "Joined=True").await;
    }
    (planes, hosts.into_iter().map(Arc::new).collect())
}

/// A hub with the members `a` and `b`. Tests keep apart by their names, and name the members that they place on.
pub struct Fleet {
    pub hub: Kube,
    pub a: Kube,
    pub b: Kube,
    pub hub_host: Arc<Host>,
    pub a_host: Arc<Host>,
}

impl Fleet {
    pub async fn shared() -> Self {
        static FLEET: Shared<(Vec<ControlPlane>, Vec<Arc<Host>>)> = Shared::new();
        let (planes, hosts) = &*FLEET.get(async || start("hub", &["a", "b"]).await).await;
        Self {
            hub: Kube::of(&planes[0]).await,
            a: Kube::of(&planes[1]).await,
            b: Kube::of(&planes[2]).await,
            hub_host: hosts[0].clone(),
            a_host: hosts[1].clone(),
        }
    }

    /// Returns when member a has made a whole further reconcile of this Work, as it does at each resync.
    pub async fn apply_again(&self, work: &str) {
        let (key, opening) = (in_member_namespace("a", work), format!("get appliedworks {work}"));
        // A change of finalizers triggers it, and a reconcile has ended when the next begins.
        for finalizers in
            [json!(["fleet.azure.com/work-cleanup", "tests/wake"]), json!(["fleet.azure.com/work-cleanup"])]
        {
            let reconciles = || self.a.audit().iter().filter(|request| **request == opening).count();
            let before = reconciles();
            self.hub.patch(WORK, &key, json!({"metadata": {"finalizers": finalizers}})).await;
            until("another reconcile", async || reconciles(), |reconciles| *reconciles > before).await;
        }
    }

    /// A further member that a test may disturb. Its host runs on b's plane, and reaches the hub through a proxy.
    pub async fn add_member(&self, name: &str) -> (Host, Proxy) {
        self.add_member_on(&self.b, "b", name).await
    }

    /// As [`Self::add_member`], on the plane of the member `own`.
    pub async fn add_member_on(&self, plane: &Kube, own: &str, name: &str) -> (Host, Proxy) {
        let proxy = Proxy::to(&join(&self.hub, plane, name).await).await;
        for module in MEMBER_MODULES {
            let mut spec = plane.get(MODULE, module).await["spec"]
                .to_string()
                .replace(&format!("fleet-member-{own}"), &format!("fleet-member-{name}"));
            spec = spec.replace(&format!("\"{own}\""), &format!("\"{name}\""));
            let body = json!({"metadata": {"labels": {"member": name}}, "spec": serde_json::from_str::<Value>(&spec).unwrap()});
            plane.create(MODULE, &format!("{name}-{module}"), body).await;
        }
        let flags = [format!("--module-selector=member={name}"), format!("--cluster=hub={}", proxy.kubeconfig)];
        let host = Host::start(&format!("member-{name}-on-{own}"), &plane.host_kubeconfig, &[&flags[0], &flags[1]])
            .ready()
            .await;
        self.hub.until_condition(MEMBER, name, "Joined=True").await;
        (host, proxy)
    }
}

/// A hub and the member `solo`, with hosts of the test's own. Each reaches its own cluster through a proxy.
pub struct Exclusive {
    pub hub: Kube,
    pub member: Kube,
    pub hub_host: Host,
    pub member_host: Host,
    pub proxy: Proxy,
    pub member_proxy: Proxy,
    to_hub: String,
    name: &'static str,
    new_hub: Option<ControlPlane>,
    /// Last, so that the hosts have stopped when the next test gets the planes.
    _planes: OwnedMutexGuard<Vec<ControlPlane>>,
}

impl Exclusive {
    pub async fn new(name: &'static str) -> Self {
        static PLANES: Shared<Mutex<Vec<ControlPlane>>> = Shared::new();
        let planes = PLANES.get(async || Mutex::new(start("solo-hub", &["solo"]).await.0)).await.lock_owned().await;
        let (hub, member) = (Kube::of(&planes[0]).await, Kube::of(&planes[1]).await);
        for placement in hub.list(PLACEMENT, None).await {
            hub.delete(PLACEMENT, placement["metadata"]["name"].as_str().unwrap()).await;
        }
        // The presets make theirs again.
        for cluster in [&hub, &member] {
            for module in cluster.list(MODULE, None).await {
                cluster.delete(MODULE, module["metadata"]["name"].as_str().unwrap()).await;
            }
        }
        let proxy = Proxy::to(&hub.host_kubeconfig).await;
        let hub_host = start_hub(name, &hub, &proxy.kubeconfig).await;
        let (member_proxy, to_hub) = (Proxy::to(&member.host_kubeconfig).await, join(&hub, &member, "solo").await);
        let member_host = start_member("solo", &member, &member_proxy.kubeconfig, &to_hub).await;
        until("earlier tests' Works to go", async || hub.list(WORK, None).await, Vec::is_empty).await;
        // One stays while its Namespace terminates, and the host would delete it in the middle of this test.
        for applied in member.list(APPLIED_WORK, None).await {
            member.delete_if_present(APPLIED_WORK, applied["metadata"]["name"].as_str().unwrap()).await;
        }
        Self { hub, member, hub_host, member_host, proxy, member_proxy, to_hub, name, new_hub: None, _planes: planes }
    }

    /// A namespace with the ConfigMap `app`, a Secret and a Service.
    pub async fn place_application(&self, name: &str) {
        self.hub.namespace(name).await;
        self.hub.create(CONFIG_MAP, &format!("{name}/app"), json!({"data": {"v": "0"}})).await;
        self.hub.create(SECRET, &format!("{name}/key"), json!({"stringData": {"k": "the-secret-value"}})).await;
        self.hub
            .create(SERVICE, &format!("{name}/web"), json!({"spec": {"selector": {"a": "b"}, "ports": [{"port": 80}]}}))
            .await;
        self.hub.place_namespace(name, &["solo"]).await;
    }

    pub async fn start_member(&mut self) {
        self.member_host = start_member("solo", &self.member, &self.member_proxy.kubeconfig, &self.to_hub).await;
    }

    /// Puts an empty hub in the place of this one, as after losing its etcd, and joins the member to it.
    pub async fn rebuild_hub(&mut self) {
        self.hub_host.stop().await;
        self.member_host.stop().await;
        let mut plane = control_plane(&format!("{}-new-hub", self.name), 0).await;
        self.hub = Kube::of(&plane).await;
        self.proxy = Proxy::to(&self.hub.host_kubeconfig).await;
        self.hub_host = start_hub(self.name, &self.hub, &self.proxy.kubeconfig).await;
        plane.start_controllers(&tools().await).unwrap();
        self.new_hub = Some(plane);
        self.to_hub = join(&self.hub, &self.member, "solo").await;
        self.start_member().await;
        self.hub.until_condition(MEMBER, "solo", "Joined=True").await;
    }

    pub async fn restart_hub(&mut self) {
        self.hub_host.stop().await;
        self.hub_host = start_hub(self.name, &self.hub, &self.proxy.kubeconfig).await;
    }
}

pub fn in_member_namespace(member: &str, name: &str) -> String {
    format!("fleet-member-{member}/{name}")
}

/// Steps of a user, or of a member that a test plays itself.
impl Kube {
    pub async fn create_member(&self, name: &str, state: &str) -> Value {
        self.create(MEMBER, name, json!({"spec": {"state": state, "identity": {"kind": "User", "name": name}}})).await
    }

    pub async fn set_state(&self, member: &str, state: &str) {
        self.patch(MEMBER, member, json!({"spec": {"state": state}})).await;
    }

    /// Reports each agent's `Joined` status, and returns the entries.
    pub async fn report_agents(&self, member: &str, agents: &[(&str, &str)]) -> Value {
        let entry =
            |(agent, joined): &(&str, &str)| json!({"type": agent, "conditions": [reported("Joined", joined, 1)]});
        let (key, entries) = (in_member_namespace(member, member), agents.iter().map(entry).collect::<Value>());
        self.until(INTERNAL_MEMBER, &key, json!({})).await;
        self.patch_status(INTERNAL_MEMBER, &key, json!({"agentStatus": entries})).await;
        entries
    }

    /// A member that has joined and then does nothing.
    pub async fn silent_member(&self, name: &str) {
        self.create_member(name, "Join").await;
        self.report_agents(name, &[("MemberAgent", "True")]).await;
        self.until_condition(MEMBER, name, "Joined=True").await;
    }

    pub async fn place(&self, name: &str, members: &[&str], selectors: Value) -> Value {
        self.create(
            PLACEMENT,
            name,
            json!({"spec": {"resourceSelectors": selectors, "policy": {"clusterNames": members}}}),
        )
        .await
    }

    /// Places the namespace of the same name, and waits until it is applied.
    pub async fn place_namespace(&self, name: &str, members: &[&str]) {
        self.place(name, members, json!([by_name(NAMESPACE, name)])).await;
        self.until_condition(PLACEMENT, name, "Applied=True").await;
    }

    /// Creates or changes a Work of member a.
    pub async fn write_work(&self, name: &str, manifests: Value) {
        self.put(WORK, &in_member_namespace("a", name), json!({"spec": {"workload": {"manifests": manifests}}})).await;
    }

    /// As [`Self::write_work`], and waits until it is applied.
    pub async fn apply(&self, name: &str, manifests: Value) -> Value {
        self.write_work(name, manifests).await;
        self.until_condition(WORK, &in_member_namespace("a", name), "Applied=True/appliedWorkComplete").await
    }

    /// Waits until the Work holds exactly these, as `Kind/name`, in this order.
    pub async fn until_manifests(&self, member: &str, work: &str, expected: &[&str]) -> Value {
        let summary = |work: &Value| -> Vec<String> {
            let manifests = items(&work["spec"]["workload"]["manifests"]).iter();
            manifests
                .map(|manifest| {
                    format!("{}/{}", manifest["kind"].as_str().unwrap(), manifest["metadata"]["name"].as_str().unwrap())
                })
                .collect()
        };
        let key = in_member_namespace(member, work);
        until(
            &format!("{key} to hold {expected:?}"),
            async || self.get(WORK, &key).await,
            |work| !work.is_null() && summary(work) == expected,
        )
        .await
    }
}

/// A condition as a member would write it.
pub fn reported(name: &str, status: &str, generation: i64) -> Value {
    json!({"type": name, "status": status, "reason": "Reported", "message": "", "observedGeneration": generation, "lastTransitionTime": "2026-01-01T00:00:00Z"})
}

fn selector(kind: Kind, field: &str, value: Value) -> Value {
    let (group, version) = kind.0.split_once('/').unwrap_or(("", kind.0));
    json!({"group": group, "version": version, "kind": kind.1, field: value})
}

pub fn by_name(kind: Kind, name: &str) -> Value {
    selector(kind, "name", json!(name))
}

/// Selects the objects that are [`labelled`] so.
pub fn by_label(kind: Kind, value: &str) -> Value {
    selector(kind, "labelSelector", json!({"matchLabels": {"test": value}}))
}

pub fn labelled(value: &str) -> Value {
    json!({"metadata": {"labels": {"test": value}}})
}

/// In the namespace `default`.
pub fn config_map(name: &str, data: Value) -> Value {
    CONFIG_MAP.object(&format!("default/{name}"), json!({"data": data}))
}

pub fn deployment(key: &str) -> Value {
    let labels = json!({"app": key.replace('/', "-")});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "app", "image": "app:1"}]}});
    DEPLOYMENT.object(key, json!({"spec": {"replicas": 1, "selector": {"matchLabels": labels}, "template": template}}))
}

pub fn job(key: &str, image: &str) -> Value {
    JOB.object(key, json!({"spec": {"template": {"spec": {"restartPolicy": "Never", "containers": [{"name": "job", "image": image}]}}}}))
}
