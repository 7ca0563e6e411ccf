//! A hub that calls its members `member1` to `member3`, with the identities that `wasmfleet join` gives it.

use std::sync::Arc;

use serde_json::{Value, json};
use tokio::sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLock};
use wasmfleet_local::ControlPlane;

use super::credentials::Credentials;
use super::fleet::{start_hub, start_hub_with};
use super::host::{Host, wasmfleet};
use super::kube::*;
use super::proxy::Proxy;
use super::shared::Shared;
use super::stage::plane;
use super::{control_plane, has_own_crd, tools, until};

pub const MEMBERS: [&str; 3] = ["member1", "member2", "member3"];
pub const GRACE_SECONDS: i64 = 12;

/// The tests keep their tokens in namespaces of their own, and their proxies speak plain HTTP.
pub async fn allow_any_secret(hub: &Kube) {
    let connection = json!({"name": "members", "keys": ["token", "caBundle"], "servers": ["*"], "allowInsecure": true});
    // On probation it could delete nothing behind a proxy, since the preset's revision cannot reach that.
    let spec = json!({"connections": [connection], "probation": {"period": "1ms"}});
    hub.patch(MODULE, "multi-cluster-service", json!({"spec": spec})).await;
    hub.until_condition(MODULE, "multi-cluster-service", "Proven=True").await;
    hub.patch(MODULE, "multi-cluster-service", json!({"spec": {"probation": null}})).await;
}

async fn started() -> Arc<(Vec<ControlPlane>, Arc<RwLock<Host>>)> {
    static MESH: Shared<(Vec<ControlPlane>, Arc<RwLock<Host>>)> = Shared::new();
    let start = async || {
        let names = std::iter::once("mesh-hub").chain(MEMBERS);
        let mut planes =
            futures::future::join_all((0..).zip(names).map(|(index, name)| control_plane(name, index))).await;
        let hub = Kube::of(&planes[0]).await;
        let host = start_hub("mesh-hub", &hub, &hub.host_kubeconfig).await;
        allow_any_secret(&hub).await;
        for (module, config) in [
            (
                "multi-cluster-service",
                json!({"probePeriod": "1s", "probeTimeout": "10s", "successThreshold": "1s", "failureThreshold": "3s", "unreadyGracePeriod": "5s"}),
            ),
            (
                "service-cluster",
                json!({"heartbeatPeriod": "1s", "probeTimeout": "8s", "gracePeriod": format!("{GRACE_SECONDS}s")}),
            ),
        ] {
            hub.patch(MODULE, module, json!({"spec": {"config": config}})).await;
            hub.until_condition(MODULE, module, "Ready=True").await;
        }
        for plane in &mut planes {
            plane.start_controllers(&tools().await).unwrap();
        }
        for (plane, name) in planes[1..].iter().zip(MEMBERS) {
            let clusters = ["--kubeconfig", &hub.kubeconfig, "--member-kubeconfig", &Kube::of(plane).await.kubeconfig];
            wasmfleet(&[&["join", name, "--with=multi-cluster-service,service-cluster"], &clusters[..]].concat())
                .await
                .unwrap();
            hub.until_condition(CLUSTER, name, "Ready=True").await;
        }
        (planes, Arc::new(RwLock::new(host)))
    };
    MESH.get(start).await
}

/// A test has the namespace of its name on the hub, and in it a Service and a MultiClusterService of that name.
pub struct Mesh<H = OwnedRwLockReadGuard<Host>> {
    pub name: &'static str,
    pub key: String,
    pub hub: Kube,
    pub members: [Kube; 3],
    pub host: H,
}

pub type WholeMesh = Mesh<OwnedRwLockWriteGuard<Host>>;

impl Mesh {
    /// Beside other tests, so both sides of a MultiClusterService must be named.
    pub async fn shared(name: &'static str) -> Self {
        Self::new(name, started().await.1.clone().read_owned().await).await
    }
}

impl WholeMesh {
    /// With no other test, no MultiClusterService and only the three members. Call `finish` at the end.
    pub async fn whole(name: &'static str) -> Self {
        let mesh = Self::new(name, started().await.1.clone().write_owned().await).await;
        mesh.finish().await;
        mesh
    }

    pub async fn finish(&self) {
        for kind in [MCS, CLUSTER] {
            let mut objects = self.hub.list(kind, None).await;
            objects.retain(|object| !MEMBERS.iter().any(|member| object["metadata"]["name"] == *member));
            for key in objects.iter().map(key_of) {
                self.hub.delete_if_present(kind, &key).await;
            }
            for key in objects.iter().map(key_of) {
                self.hub.until_gone(kind, &key).await;
            }
        }
    }

    pub async fn start_host(&mut self) {
        self.start_host_with(&[]).await;
    }

    pub async fn start_host_with(&mut self, flags: &[&str]) {
        *self.host = start_hub_with("mesh-hub", &self.hub, &self.hub.host_kubeconfig, flags).await;
    }
}

impl<H> Mesh<H> {
    async fn new(name: &'static str, host: H) -> Self {
        let planes = &started().await.0;
        let [hub, one, two, three] =
            futures::future::join_all(planes.iter().map(Kube::of)).await.try_into().ok().unwrap();
        hub.namespace(name).await;
        Self { name, key: format!("{name}/{name}"), hub, members: [one, two, three], host }
    }

    /// With no selector, so that the members' own controllers add no slices.
    pub async fn create_service(&self) -> Value {
        self.hub.create(SERVICE, &self.key, service()).await
    }

    pub async fn create_mcs(&self, providers: &[&str], consumers: &[&str]) -> Value {
        self.hub.create(MCS, &self.key, json!({"spec": sides(providers, consumers)})).await
    }

    pub async fn share(&self, providers: &[&str], consumers: &[&str]) {
        self.create_service().await;
        self.create_mcs(providers, consumers).await;
    }

    /// From member1, with the slice `s`, to member2. Returns once that has arrived.
    pub async fn share_one(&self) {
        self.share(&["member1"], &["member2"]).await;
        self.put_slice(&self.members[0], "s", "10.1.0.1").await;
        self.until_slices(&self.members[1], &["member1-s=10.1.0.1"]).await;
        self.hub.until_condition(MCS, &self.key, "EndpointSliceDispatched=True").await;
    }

    pub fn within(&self, name: &str) -> String {
        format!("{}/{name}", self.name)
    }

    pub async fn put_slice(&self, member: &Kube, name: &str, address: &str) {
        member.ensure_namespace(self.name).await;
        member.put(SLICE, &self.within(name), slice(self.name, address)).await;
    }

    /// As `name=address`.
    pub async fn slices(&self, member: &Kube) -> Vec<String> {
        let summary = |slice: &Value| {
            format!(
                "{}={}",
                slice["metadata"]["name"].as_str().unwrap(),
                slice["endpoints"][0]["addresses"][0].as_str().unwrap_or_default()
            )
        };
        member.list(SLICE, Some(self.name)).await.iter().map(summary).collect()
    }

    pub async fn until_slices(&self, member: &Kube, expected: &[&str]) {
        until(&format!("the slices {expected:?}"), async || self.slices(member).await, |slices| slices == expected)
            .await;
    }

    pub async fn works(&self) -> Vec<Value> {
        let mut works = self.hub.list(KARMADA_WORK, None).await;
        works.retain(|work| work["spec"]["workload"]["manifests"][0]["metadata"]["namespace"] == self.name);
        works
    }

    /// Waits for exactly these, as `cluster:name of the object`, with `marker` and `service` for those two.
    pub async fn until_works(&self, expected: &[&str]) -> Vec<Value> {
        let summary = |works: &Vec<Value>| {
            let mut summary: Vec<_> = works.iter().map(summarise).collect();
            summary.sort();
            summary
        };
        let look = async || {
            let works = self.works().await;
            (summary(&works), works)
        };
        until(&format!("the Works {expected:?}"), look, |(summary, _)| summary == expected).await.1
    }

    /// The key of the Work that [`Self::until_works`] calls so.
    pub async fn work(&self, summary: &str) -> String {
        let find = async || self.works().await.iter().find(|work| summarise(work) == summary).map(key_of);
        until(summary, find, Option::is_some).await.unwrap()
    }

    pub async fn register(&self, cluster: &str, credentials: &Credentials) {
        self.hub.put_token(&self.within(cluster), credentials).await;
        let spec = json!({"syncMode": "Push", "apiEndpoint": credentials.server, "secretRef": {"namespace": self.name, "name": cluster}});
        self.hub.create(CLUSTER, cluster, json!({"spec": spec})).await;
    }

    /// A further, ready member with the test's name. It is the engine's plane, behind a proxy.
    pub async fn add_member(&self) -> (Kube, Proxy) {
        let member = plane().await;
        let proxy = Proxy::to(&member.host_kubeconfig).await;
        self.register(self.name, &Credentials::through(&proxy)).await;
        self.hub.until_condition(CLUSTER, self.name, "Ready=True").await;
        self.hub.until(NAMESPACE, &format!("karmada-es-{}", self.name), json!({})).await;
        (member, proxy)
    }
}

fn summarise(work: &Value) -> String {
    let manifest = &work["spec"]["workload"]["manifests"][0];
    let what = match manifest["kind"].as_str().unwrap() {
        "MultiClusterService" => "marker",
        "Service" => "service",
        _ => manifest["metadata"]["name"].as_str().unwrap(),
    };
    format!("{}:{what}", work["metadata"]["namespace"].as_str().unwrap().trim_start_matches("karmada-es-"))
}

/// In both spellings if the CRD is not ours, since it may know only one.
pub fn sides(providers: &[&str], consumers: &[&str]) -> Value {
    let named = |names: &[&str]| names.iter().map(|name| json!({"name": name})).collect::<Value>();
    let mut spec =
        json!({"types": ["CrossCluster"], "providerClusters": named(providers), "consumerClusters": named(consumers)});
    if !has_own_crd(MCS) {
        (spec["serviceProvisionClusters"], spec["serviceConsumptionClusters"]) = (json!(providers), json!(consumers));
    }
    spec
}

pub fn service() -> Value {
    json!({"spec": {"ports": [{"name": "http", "port": 80}]}})
}

pub fn slice(service: &str, address: &str) -> Value {
    let labels = json!({"kubernetes.io/service-name": service, "endpointslice.kubernetes.io/managed-by": "tests"});
    let endpoint = json!({"addresses": [address], "conditions": {"ready": true}, "nodeName": "node", "zone": "zone"});
    json!({"metadata": {"labels": labels}, "addressType": "IPv4", "ports": [{"name": "http", "port": 80}], "endpoints": [endpoint]})
}
