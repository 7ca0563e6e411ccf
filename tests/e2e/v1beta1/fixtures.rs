//! Fleets that serve the current API: one that the tests share, and one that a test has to itself.

use std::sync::Arc;

use tokio::sync::{Mutex, OwnedMutexGuard};
use wasmfleet_local::ControlPlane;

use super::prelude::*;
use crate::support::fleet::{PRESETS_ONLY, join_as, serving};
use crate::support::host::Host;
use crate::support::proxy::Proxy;
use crate::support::shared::Shared;
use crate::support::{control_plane, tools};

pub const HUB_MODULES: [&str; 5] =
    ["fleet-membership", "fleet-placement", "fleet-scheduler", "fleet-rollout", "fleet-work-generator"];
pub const MEMBER_MODULES: [&str; 3] = ["fleet-agent", "fleet-applier", "simulated-node"];
pub const HUB_FLAGS: [&str; 5] =
    ["--preset=hub", "--fleet-api=v1beta1", PRESETS_ONLY, "--discovery-period=1s", "--allow-egress=127.0.0.1/32"];

async fn start_hub(name: &str, hub: &Kube, kubeconfig: &str) -> Host {
    serving(Host::start(&format!("v1beta1-{name}"), kubeconfig, &HUB_FLAGS), hub, &HUB_MODULES).await
}

/// With no `--fleet-api`, so that it has to follow its hub.
pub fn member_host(name: &str, kubeconfig: &str, to_hub: &str) -> Host {
    member_host_with(name, kubeconfig, to_hub, &[])
}

pub fn member_host_with(name: &str, kubeconfig: &str, to_hub: &str, flags: &[&str]) -> Host {
    let presets = ["--preset=member", "--preset=simulated-node", PRESETS_ONLY, "--discovery-period=1s"];
    let own = ["--member-name", name, "--cluster", &format!("hub={to_hub}")];
    Host::start(&format!("v1beta1-member-{name}"), kubeconfig, &[&presets, &own, flags].concat())
}

pub async fn join(hub: &Kube, member: &Kube, name: &str) -> String {
    join_as(MEMBER, 3, hub, member, name).await
}

/// Starts the planes and the hosts, and joins the members. The hub is first in both lists.
pub async fn start(hub_name: &str, members: &[&str]) -> (Vec<ControlPlane>, Vec<Arc<Host>>) {
    let plane = async |(index, name)| control_plane(&format!("v1beta1-{name}"), index).await;
    let mut planes = futures::future::join_all((0..).zip(std::iter::once(&hub_name).chain(members)).map(plane)).await;
    let hub = Kube::of(&planes[0]).await;
    let mut hosts = vec![start_hub(hub_name, &hub, &hub.host_kubeconfig).await];
    planes[0].start_controllers(&tools().await).unwrap();
    hub.configure("fleet-placement", unpaced()).await;
    let start_member = async |(plane, name): (&mut ControlPlane, &&str)| {
        let member = Kube::of(plane).await;
        let host = serving(
            member_host_with(name, &member.host_kubeconfig, &join(&hub, &member, name).await, &["--accept-modules"]),
            &member,
            &MEMBER_MODULES,
        )
        .await;
        plane.start_controllers(&tools().await).unwrap();
        hub.until_condition(MEMBER, name, "Joined=True").await;
        host
    };
    hosts.extend(futures::future::join_all(planes[1..].iter_mut().zip(members).map(start_member)).await);
    (planes, hosts.into_iter().map(Arc::new).collect())
}

pub fn unpaced() -> Value {
    json!({"resourceSnapshotCreationMinimumInterval": "0s", "resourceChangesCollectionDuration": "0s"})
}

/// A hub with the members `a`, `b` and `c`. Any further member that a test adds is tainted.
pub struct Fleet {
    pub hub: Kube,
    pub a: Kube,
    pub b: Kube,
    pub c: Kube,
    pub a_host: Arc<Host>,
}

impl Fleet {
    pub async fn shared() -> Self {
        static FLEET: Shared<(Vec<ControlPlane>, Vec<Arc<Host>>)> = Shared::new();
        let (planes, hosts) = &*FLEET.get(async || start("hub", &["a", "b", "c"]).await).await;
        Self::of(planes, hosts).await
    }

    pub async fn of(planes: &[ControlPlane], hosts: &[Arc<Host>]) -> Self {
        let [hub, a, b, c] = futures::future::join_all(planes.iter().map(Kube::of)).await.try_into().ok().unwrap();
        Self { hub, a, b, c, a_host: hosts[1].clone() }
    }

    pub fn members(&self) -> [&Kube; 3] {
        [&self.a, &self.b, &self.c]
    }

    /// A placement of a new namespace, or of what is in it. It is not created yet.
    pub async fn placement(&self, scope: Scope, name: &str) -> Placement {
        let placement = Placement::new(&self.hub, scope, name).await;
        for member in self.members().into_iter().filter(|_| scope == Scope::Namespaced) {
            member.namespace(&placement.name).await;
        }
        placement
    }

    /// A Work for member a, which has a namespace of the same name. It is not created yet.
    pub async fn work(&self, name: &'static str) -> Work {
        self.a.namespace(name).await;
        Work { hub: self.hub.clone(), key: in_member_namespace("a", name), name }
    }
}

/// A hub and the member `solo`, with hosts of the test's own. Each reaches its own cluster through a proxy.
pub struct Solo {
    pub hub: Kube,
    pub member: Kube,
    pub hub_host: Host,
    pub member_host: Host,
    pub proxy: Proxy,
    pub member_proxy: Proxy,
    pub to_hub: Proxy,
    name: &'static str,
    /// Last, so that the hosts have stopped when the next test gets the planes.
    _planes: OwnedMutexGuard<Vec<ControlPlane>>,
}

impl Solo {
    pub async fn new(name: &'static str) -> Self {
        static PLANES: Shared<Mutex<Vec<ControlPlane>>> = Shared::new();
        let planes = PLANES.get(async || Mutex::new(start("solo-hub", &["solo"]).await.0)).await.lock_owned().await;
        let (hub, member) = (Kube::of(&planes[0]).await, Kube::of(&planes[1]).await);
        // The presets make their Modules again.
        for (cluster, kind) in
            [(&hub, PLACEMENT), (&hub, NAMESPACED_PLACEMENT), (&hub, WORK), (&hub, MODULE), (&member, MODULE)]
        {
            for object in cluster.list(kind, None).await {
                cluster.delete_if_present(kind, &key_of(&object)).await;
            }
        }
        let (proxy, member_proxy) = (Proxy::to(&hub.host_kubeconfig).await, Proxy::to(&member.host_kubeconfig).await);
        let hub_host = start_hub(name, &hub, &proxy.kubeconfig).await;
        let to_hub = Proxy::to(&join(&hub, &member, "solo").await).await;
        let member_host =
            serving(member_host("solo", &member_proxy.kubeconfig, &to_hub.kubeconfig), &member, &MEMBER_MODULES);
        let (member_host, ()) = tokio::join!(member_host, hub.configure("fleet-placement", unpaced()));
        hub.until_condition(MEMBER, "solo", "Joined=True").await;
        for kind in [PLACEMENT, BINDING, WORK] {
            until("what earlier tests placed to go", async || hub.list(kind, None).await, Vec::is_empty).await;
        }
        Self { hub, member, hub_host, member_host, proxy, member_proxy, to_hub, name, _planes: planes }
    }

    /// Places a namespace with the ConfigMap `app` and a Secret, and waits until they are available.
    pub async fn place(&self, name: &str) -> Placement {
        let placement = Placement::new(&self.hub, Scope::Cluster, name).await;
        placement.put("app", "0").await;
        self.hub.create(SECRET, &placement.inside("key"), json!({"stringData": {"k": "v"}})).await;
        placement.create(json!({})).await;
        placement.until_complete(0).await;
        placement
    }

    pub async fn start_member(&mut self) {
        self.start_member_with(&[]).await;
    }

    pub async fn start_member_with(&mut self, flags: &[&str]) {
        let host = member_host_with("solo", &self.member_proxy.kubeconfig, &self.to_hub.kubeconfig, flags);
        self.member_host = serving(host, &self.member, &MEMBER_MODULES).await;
    }

    pub async fn start_hub(&mut self) {
        self.hub_host = start_hub(self.name, &self.hub, &self.proxy.kubeconfig).await;
    }

    pub async fn restart_hub(&mut self) {
        self.hub_host.stop().await;
        self.start_hub().await;
    }

    /// Returns when the hub has heard so many further heartbeats.
    pub async fn heartbeats(&self, count: usize) {
        let latest =
            async || self.hub.get(MEMBER, "solo").await["status"]["agentStatus"][0]["lastReceivedHeartbeat"].take();
        for _ in 0..count {
            let before = latest().await;
            until("a heartbeat", &latest, |now| *now != before).await;
        }
    }
}
