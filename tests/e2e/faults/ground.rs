//! A hub and two members with both presets. Whatever a host sends goes through a proxy.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use wasmfleet_local::{ControlPlane, Options};

use super::api::Api;
use super::edit::Edit;
use super::model::{Content, EXPORTS, HUB, MEMBERS, Model, NAMESPACES, Name};
use super::observation::Observation;
use crate::support::credentials::Credentials;
use crate::support::etcd::Snapshot;
use crate::support::fleet::in_member_namespace;
use crate::support::host::{Host, file, http_get};
use crate::support::kube::*;
use crate::support::proxy::{Proxy, Seen};
use crate::support::{TIMEOUT, condition, control_plane_with, items, tools, until};

/// Short, so that a fault's effects are over soon. Resyncs keep their long defaults, and so hide no missed change.
const PACE: [&str; 4] = ["--discovery-period=1s", "--watch-timeout=12s", "--watch-linger=8s", "--log-level=info"];
const HEARTBEATS: [&str; 4] =
    ["clusterprofiles/status", "internalmemberclusters/status", "memberclusters/status", "serviceclusters/status"];
const QUIET_TICKS: usize = 3;

/// A host that can be started again.
pub struct Agent {
    pub cluster: Name,
    /// The first leads to its own cluster.
    pub links: Vec<Arc<Proxy>>,
    pub host: Mutex<Host>,
    name: String,
    flags: Vec<String>,
}

impl Agent {
    fn start(name: String, cluster: Name, links: Vec<Arc<Proxy>>, flags: &[&str]) -> Self {
        let flags = [&PACE, flags].concat();
        let host = Mutex::new(Host::start(&name, &links[0].kubeconfig, &flags));
        Self { cluster, links, host, name, flags: flags.into_iter().map(Into::into).collect() }
    }

    /// Kills it, and starts another.
    pub async fn replace(&self) {
        let (mut host, flags) = (self.host.lock().await, self.flags.iter().map(String::as_str).collect::<Vec<_>>());
        host.kill();
        *host = Host::start(&self.name, &self.links[0].kubeconfig, &flags);
    }

    pub async fn listens(&self) -> bool {
        self.host.lock().await.probe("/healthz").await.0 != 0
    }

    /// False also while it is starting.
    pub async fn leads(&self) -> bool {
        let (_, metrics) = http_get(&self.host.lock().await.metrics, "/metrics").await.unwrap_or_default();
        metrics.lines().any(|line| line.starts_with("leader_election_master_status") && line.ends_with(" 1"))
    }

    /// Its resident megabytes, open descriptors and watches.
    pub async fn footprint(&self) -> [usize; 3] {
        let host = self.host.lock().await;
        let count = async |name| host.metric(name, "").await.unwrap() as usize;
        [host.footprint().0, count("process_open_fds").await, count("wasmfleet_watches").await]
    }
}

pub struct Ground {
    pub model: Model,
    pub latest_edit_began: Timestamp,
    /// The hub's replicas, and then the members' hosts.
    pub agents: Arc<Vec<Agent>>,
    /// The hub's ways to its members, which its replicas share.
    to_members: BTreeMap<Name, Arc<Proxy>>,
    clusters: BTreeMap<Name, Kube>,
    planes: BTreeMap<Name, ControlPlane>,
}

impl Ground {
    /// With nothing registered yet. Several replicas elect a leader.
    pub async fn new(name: &str, api: Api, hub_replicas: usize) -> Self {
        let start = async |(index, cluster)| (cluster, start_plane(&format!("{name}-{cluster}"), index).await);
        let planes = futures::future::join_all((0..).zip([HUB].into_iter().chain(MEMBERS)).map(start)).await;
        let mut clusters = BTreeMap::new();
        for (cluster, plane) in &planes {
            clusters.insert(*cluster, Kube::of(plane).await);
            clusters[cluster].namespace(EXPORTS).await;
        }
        let mut ground = Self {
            model: Model { api, ..Model::default() },
            latest_edit_began: Timestamp::now(),
            agents: Arc::default(),
            to_members: BTreeMap::new(),
            clusters,
            planes: planes.into_iter().collect(),
        };
        ground.start_agents(name, hub_replicas).await;
        for plane in ground.planes.values_mut() {
            plane.start_controllers(&tools().await).unwrap();
        }
        ground
    }

    /// Replaces the hub with an empty one, and starts every host again. The model stays as it is.
    pub async fn rebuild_hub(&mut self, name: &str) {
        let hub_replicas = self.agents.len() - MEMBERS.len();
        self.agents = Arc::default();
        self.planes.insert(HUB, start_plane(&format!("{name}-{HUB}"), 0).await);
        self.clusters.insert(HUB, Kube::of(&self.planes[HUB]).await);
        self.hub().namespace(EXPORTS).await;
        self.start_agents(name, hub_replicas).await;
        self.planes.get_mut(HUB).unwrap().start_controllers(&tools().await).unwrap();
    }

    async fn start_agents(&mut self, name: &str, hub_replicas: usize) {
        let (hub, clusters) = (&self.clusters[HUB], &self.clusters);
        for namespace in ["access"].into_iter().chain(NAMESPACES) {
            hub.namespace(namespace).await;
        }
        let link = async |kubeconfig: &str| Arc::new(Proxy::to(kubeconfig).await);
        let (mut to_members, mut agents) = (BTreeMap::new(), Vec::new());
        for member in MEMBERS {
            let proxy = link(&clusters[member].host_kubeconfig).await;
            let (key, credentials) = (format!("access/{member}"), Credentials::through(&proxy));
            hub.put_token(&key, &credentials).await;
            hub.put_kubeconfig(&key, credentials.kubeconfig()).await;
            to_members.insert(member, proxy);
        }
        for replica in 0..hub_replicas {
            let links = [link(&hub.host_kubeconfig).await].into_iter().chain(to_members.values().cloned()).collect();
            let elect = format!("--leader-elect={}", hub_replicas > 1);
            let flags = ["--preset=hub", "--fleet-api", self.model.api.name(), "--allow-egress=127.0.0.1/32", &elect];
            agents.push(Agent::start(format!("{name}-{HUB}-{replica}"), HUB, links, &flags));
        }
        for member in MEMBERS {
            let to_hub = link(&identity_on(hub, name, member).await).await;
            let flags = ["--preset=member", "--member-name", member, &format!("--cluster=hub={}", to_hub.kubeconfig)];
            let links = vec![link(&clusters[member].host_kubeconfig).await, to_hub];
            agents.push(Agent::start(format!("{name}-{member}"), member, links, &flags));
        }
        (self.agents, self.to_members) = (Arc::new(agents), to_members);
        self.configure().await;
    }

    async fn configure(&self) {
        self.until_modules_serve().await;
        crate::support::mesh::allow_any_secret(self.hub()).await;
        let probing = json!({"probePeriod": "1s", "successThreshold": "1s", "failureThreshold": "2s"});
        let beating = json!({"heartbeatPeriod": "2s", "probeTimeout": "5s", "gracePeriod": "20s"});
        for (module, config) in [("multi-cluster-service", probing), ("service-cluster", beating)] {
            self.hub().patch(MODULE, module, json!({"spec": {"config": config}})).await;
        }
        if self.model.api == Api::V1beta1 {
            // Until it is proven, a swap is compared with the preset's revision, which prunes its snapshots later.
            let spec = json!({"config": crate::v1beta1::unpaced(), "probation": {"period": "1s"}});
            self.hub().patch(MODULE, "fleet-placement", json!({"spec": spec})).await;
            self.hub().until_condition(MODULE, "fleet-placement", "Proven=True").await;
            self.hub().patch(MODULE, "fleet-placement", json!({"spec": {"probation": null}})).await;
        }
        // `make planted` names a module and a faulty build of it.
        if let Some((planted, path)) = std::env::var("WASMFLEET_PLANTED").unwrap_or_default().split_once('=') {
            for (cluster, module) in self.modules().filter(|(_, module)| *module == planted) {
                self.cluster(cluster).wasmfleet(&["deploy", path, "--name", module]).await.unwrap();
            }
        }
        self.until_modules_serve().await;
    }

    pub async fn until_modules_serve(&self) {
        for (cluster, module) in self.modules() {
            self.cluster(cluster).until_condition(MODULE, module, "Ready=True").await;
        }
    }

    /// Each with its cluster.
    pub fn modules(&self) -> impl Iterator<Item = (Name, Name)> + use<> {
        let api = self.model.api;
        let on_members =
            MEMBERS.into_iter().flat_map(move |member| api.member_modules().map(|module| (member, module)));
        api.hub_modules().into_iter().map(|module| (HUB, module)).chain(on_members)
    }

    pub fn hub(&self) -> &Kube {
        self.cluster(HUB)
    }

    pub fn cluster(&self, name: &str) -> &Kube {
        &self.clusters[name]
    }

    pub fn link_to(&self, member: &str) -> &Proxy {
        &self.to_members[member]
    }

    /// Each once, with the cluster that it comes from and the one that it leads to.
    pub fn links(&self) -> Vec<(Name, Name, &Proxy)> {
        let own = self.agents.iter().map(|agent| (agent.cluster, agent.cluster, &*agent.links[0]));
        let members = self.agents.iter().filter(|agent| agent.cluster != HUB);
        own.chain(members.map(|agent| (agent.cluster, HUB, &*agent.links[1])))
            .chain(self.to_members.iter().map(|(member, proxy)| (HUB, *member, &**proxy)))
            .collect()
    }

    /// The same code as a new revision, which runs every key again.
    pub async fn swap(&self, cluster: &str, module: &str) {
        let generation = self.cluster(cluster).get(MODULE, module).await["metadata"]["generation"].as_u64().unwrap();
        let limits = json!({"timeout": format!("{}s", 60 + generation)});
        self.cluster(cluster).patch(MODULE, module, json!({"spec": {"limits": limits}})).await;
    }

    pub async fn restart_api_server(&mut self, cluster: &str) {
        self.planes.get_mut(cluster).unwrap().restart_api_server(&tools().await).await.unwrap();
    }

    pub async fn restart_etcd(&mut self, cluster: &str) {
        self.planes.get_mut(cluster).unwrap().restart_etcd(&tools().await).await.unwrap();
    }

    pub async fn snapshot(&self, cluster: &str) -> Snapshot {
        Snapshot::of(&self.planes[cluster]).await
    }

    pub async fn restore(&mut self, cluster: &str, snapshot: Snapshot) {
        snapshot.restore(self.planes.get_mut(cluster).unwrap()).await;
    }

    /// False if it has to wait for a deletion.
    pub async fn try_edit(&mut self, edit: Edit) -> bool {
        self.latest_edit_began = Timestamp::now();
        let is_made = edit.make(self).await;
        if is_made {
            edit.record(&mut self.model);
        }
        is_made
    }

    pub async fn edit(&mut self, edit: Edit) {
        until(&format!("room for {edit:?}"), async || self.try_edit(edit.clone()).await, |is_made| *is_made).await;
    }

    /// The modules' writes so far, apart from heartbeats.
    pub fn changes(&self) -> Vec<Vec<Seen>> {
        let is_change = |seen: &Seen| seen.is_modules_write() && !HEARTBEATS.contains(&seen.resource().as_str());
        self.links().into_iter().map(|(_, _, proxy)| proxy.matching(is_change)).collect()
    }

    /// Returns once the last member's host has looked at its cluster's kinds again, as it does each second.
    async fn tick(&self) {
        self.let_rollouts_go_on().await;
        let (link, is_discovery) = (&self.agents.last().unwrap().links[0], |seen: &Seen| seen.path == "/apis");
        link.until_seen(link.count(is_discovery) + 1, is_discovery).await;
    }

    /// Waits until the fleet is as the model predicts and stays so, with no write but heartbeats.
    pub async fn settle(&self) -> Observation {
        let (began, prediction) = (Instant::now(), self.model.predict());
        loop {
            let (before, mut observation) = (self.changes(), Observation::of(self).await);
            let mut complaints = observation.differences(&prediction);
            if complaints.is_empty() {
                for _ in 0..QUIET_TICKS {
                    self.tick().await;
                }
                observation = Observation::of(self).await;
                complaints = [observation.differences(&prediction), self.changes_since(&before)].concat();
            }
            if complaints.is_empty() {
                return observation;
            }
            assert!(began.elapsed() < 2 * TIMEOUT, "the fleet does not settle: {complaints:#?}");
            self.tick().await;
        }
    }

    /// Releases what each Work has inherited and does not list, as a user does who has checked that the hub is complete.
    pub async fn prune_inherited(&self) {
        let api = self.model.api;
        for (name, placement) in &self.model.placements {
            let is_selected = |content: &&Content| placement.namespaces.contains(content.namespace);
            let contents = self.model.contents.keys().filter(is_selected);
            let mut wanted: BTreeSet<_> =
                contents.map(|it| format!("{} {}/{}", it.kind, it.namespace, it.name)).collect();
            wanted.extend(placement.namespaces.iter().map(|namespace| format!("Namespace {namespace}")));
            self.hub().until_condition(api.placements(), name, &api.stage("Scheduled=True")).await;
            let name = &api.work_of(name);
            for member in &placement.members {
                let is_taken_up = |(work, applied): &(Value, Value)| {
                    let manifests = items(&work["spec"]["workload"]["manifests"]).iter();
                    let held: BTreeSet<_> =
                        manifests.map(|it| format!("{} {}", it["kind"].as_str().unwrap(), key_of(it))).collect();
                    held == wanted
                        && work["metadata"]["deletionTimestamp"].is_null()
                        && condition(&work["status"], "Applied")["observedGeneration"] == work["metadata"]["generation"]
                        && applied["metadata"]["annotations"]["wasmfleet.dev/work-uid"] == work["metadata"]["uid"]
                };
                let (key, cluster) = (in_member_namespace(member, name), self.cluster(member));
                let both = async || {
                    self.let_rollouts_go_on().await;
                    (self.hub().get(api.works(), &key).await, cluster.get(api.applied_works(), name).await)
                };
                let (_, applied) = until(&format!("{key} to be complete"), both, is_taken_up).await;
                if applied["metadata"]["annotations"]["wasmfleet.dev/inherited"].is_string() {
                    cluster.annotate(api.applied_works(), name, "wasmfleet.dev/prune", "true").await;
                }
            }
        }
    }

    pub fn changes_since(&self, before: &[Vec<Seen>]) -> Vec<String> {
        let since = self.changes().into_iter().zip(before).flat_map(|(now, before)| now.into_iter().skip(before.len()));
        let mut changes: Vec<_> = since.map(|seen| format!("{} {} is not quiet", seen.method, seen.path)).collect();
        changes.dedup();
        changes
    }
}

async fn start_plane(name: &str, index: u8) -> ControlPlane {
    control_plane_with(name, Options { index, audit: true, bare: true, ..Options::default() }).await
}

/// The member's kubeconfig for the hub, which allows nothing until the member has its Role.
async fn identity_on(hub: &Kube, ground: &str, member: &str) -> String {
    hub.create(SERVICE_ACCOUNT, &format!("access/{member}"), json!({})).await;
    let token = hub.kubectl(&["create", "token", member, "--namespace=access", "--duration=720h"]).await;
    let credentials = Credentials { token: token.trim().into(), ..Credentials::of(hub) };
    file(&format!("{ground}-{member}-to-hub.kubeconfig"), credentials.kubeconfig().to_string())
}
