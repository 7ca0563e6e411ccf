//! MultiClusterServices with their providers, consumers and endpoints, and ServiceClusters.

use std::collections::{BTreeMap, BTreeSet};

use fleet_rules::annotations::ACCEPTED;
use fleet_rules::messages;
use fleet_v1beta1::stage::is_true;
use k8s_openapi::jiff::Timestamp;
use karmada_api::sides::{Side, Sides};
use karmada_api::{Role, keys};
use serde::Deserialize;
use serde_json::Value;
use wasmfleet_sdk::{Condition, MetaExt, ObjectMeta, conditions};

use crate::State;
use crate::api::{items, text};
use crate::members::Probed;

/// A MultiClusterService, or one of its Works.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct KarmadaObject {
    metadata: ObjectMeta,
    spec: Value,
    status: KarmadaStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct KarmadaStatus {
    conditions: Vec<Condition>,
}

pub struct SharedService {
    /// `NAMESPACE/NAME`.
    pub name: String,
    pub state: State,
    pub notes: Vec<String>,
    pub providers: Vec<Participant>,
    pub consumers: Vec<Participant>,
}

pub struct Participant {
    pub cluster: String,
    pub state: State,
    pub message: String,
    /// A provider's own, or those that a consumer has been given.
    pub endpoints: Vec<Endpoint>,
}

pub struct Endpoint {
    pub address: String,
    pub ports: Vec<u64>,
    pub is_ready: bool,
    pub provider: String,
}

pub struct ServiceCluster {
    /// `NAMESPACE/NAME`.
    pub name: String,
    pub state: State,
    pub message: String,
    pub version: String,
    pub heartbeat: Option<Timestamp>,
}

impl ServiceCluster {
    pub(crate) fn of(probed: &Probed) -> Self {
        let state = match (probed.problem(), probed.heartbeat()) {
            (None, _) => State::Available,
            (Some(_), None) => State::Waiting,
            (Some(_), Some(_)) => State::Failed,
        };
        Self {
            name: format!("{}/{}", probed.metadata.namespace(), probed.metadata.name()),
            state,
            message: probed.problem().unwrap_or_default().into(),
            version: text(&probed.status["kubernetesVersion"]["gitVersion"]).into(),
            heartbeat: probed.heartbeat(),
        }
    }
}

impl KarmadaObject {
    fn manifest(&self) -> &Value {
        &self.spec["workload"]["manifests"][0]
    }

    fn role(&self) -> Role<'_> {
        Role::of(&self.metadata, self.manifest())
    }

    /// A Work's state on its member, with the cause.
    fn delivery(&self) -> (State, String) {
        let applied = conditions::find(&self.status.conditions, "Applied");
        match applied.filter(|it| it.observed_generation.is_none_or(|seen| Some(seen) == self.metadata.generation)) {
            Some(applied) if is_true(applied) => (State::Available, String::new()),
            Some(refusal) => (State::Failed, refusal.message.clone()),
            None => (State::RollingOut, "It has not been applied yet".into()),
        }
    }

    fn endpoints(&self, provider: &str) -> Vec<Endpoint> {
        let slice = self.manifest();
        let ports: Vec<_> = items(&slice["ports"]).iter().filter_map(|port| port["port"].as_u64()).collect();
        let endpoint = |it: &Value| Endpoint {
            address: text(&it["addresses"][0]).into(),
            ports: ports.clone(),
            is_ready: it["conditions"]["ready"] != false,
            provider: provider.into(),
        };
        items(&slice["endpoints"]).iter().map(endpoint).collect()
    }
}

/// The Works of one MultiClusterService, by their member.
type Works<'a> = BTreeMap<&'a str, Vec<&'a KarmadaObject>>;

pub(crate) fn shared<'a>(
    services: &[KarmadaObject],
    works: impl Iterator<Item = &'a KarmadaObject>,
    clusters: &BTreeMap<&str, &Probed>,
) -> Vec<SharedService> {
    let mut by_service = BTreeMap::<_, Works>::new();
    for work in works.filter(|work| !work.metadata.is_deleting()) {
        let Some(cluster) = keys::cluster_of(work.metadata.namespace()) else { continue };
        let service = [keys::MCS_NAMESPACE, keys::MCS_NAME].map(|key| work.metadata.label(key).unwrap_or_default());
        by_service.entry(service.join("/")).or_default().entry(cluster).or_default().push(work);
    }
    let read = |service: &KarmadaObject| {
        let name = format!("{}/{}", service.metadata.namespace(), service.metadata.name());
        SharedService::of(service, by_service.get(&name).unwrap_or(&Works::new()), clusters, name)
    };
    services.iter().map(read).collect()
}

impl SharedService {
    fn of(service: &KarmadaObject, works: &Works, clusters: &BTreeMap<&str, &Probed>, name: String) -> Self {
        let mut shared = Self { name, state: State::Available, notes: vec![], providers: vec![], consumers: vec![] };
        if !items(&service.spec["types"]).iter().any(|kind| kind == "CrossCluster") {
            shared.note(State::Waiting, "It shares nothing, since its types lack CrossCluster");
            return shared;
        }
        let accepted = service.metadata.annotation(ACCEPTED).and_then(|json| serde_json::from_str(json).ok());
        let sides = accepted.unwrap_or_else(|| Sides::of(&service.spec));
        [shared.providers, shared.consumers] = [Side::Providers, Side::Consumers].map(|side| {
            let names: BTreeSet<&str> = match sides.names(side) {
                Some(names) => names.iter().map(String::as_str).collect(),
                None => clusters.keys().chain(works.keys()).copied().collect(),
            };
            let own = |name| works.get(name).map_or(&[][..], Vec::as_slice);
            names.into_iter().map(|name| participant(name, side, own(name), clusters.get(name).copied())).collect()
        });
        let said = &service.status.conditions;
        if said.iter().all(|condition| condition.observed_generation != service.metadata.generation) {
            shared.note(State::Waiting, "The hub has not acted on its latest spec yet");
        }
        for condition in said {
            match condition.status.as_str() {
                "True" => shared.note(State::Available, messages::warning_in(&condition.message).unwrap_or_default()),
                "False" if condition.message.contains("are held") => shared.note(State::Held, &condition.message),
                "False" => shared.note(State::Failed, &condition.message),
                _ => shared.note(State::Waiting, &condition.message),
            }
        }
        let mut endpoints = shared.providers.iter().flat_map(|provider| &provider.endpoints);
        if !endpoints.any(|endpoint| endpoint.is_ready) {
            shared.note(State::Waiting, "No provider has a ready endpoint");
        }
        let states = shared.providers.iter().chain(&shared.consumers).map(|participant| participant.state);
        shared.state = states.fold(shared.state, State::max);
        shared
    }

    fn note(&mut self, state: State, note: &str) {
        self.state = self.state.max(state);
        if !note.is_empty() && !self.notes.iter().any(|known| known == note) {
            self.notes.push(note.into());
        }
    }
}

fn participant(name: &str, side: Side, works: &[&KarmadaObject], cluster: Option<&Probed>) -> Participant {
    let (mut endpoints, mut deliveries) = (Vec::new(), Vec::new());
    for work in works {
        match (work.role(), side) {
            (Role::Service, _) => deliveries.push(work.delivery()),
            (Role::Collected, Side::Providers) => endpoints.extend(work.endpoints(name)),
            (Role::Dispatched { provider }, Side::Consumers) => {
                let delivery = work.delivery();
                if delivery.0 == State::Available {
                    endpoints.extend(work.endpoints(provider));
                }
                deliveries.push(delivery);
            }
            _ => {}
        }
    }
    let (state, message) = match cluster.map(Probed::problem) {
        Some(Some(problem)) => (State::Silent, format!("Its Cluster is not ready: {problem}")),
        None if works.is_empty() => (State::Waiting, "It matches no Cluster that can be read".into()),
        _ => deliveries.into_iter().max().unwrap_or((State::Waiting, "It has not been given the Service".into())),
    };
    Participant { cluster: name.into(), state, message, endpoints }
}
