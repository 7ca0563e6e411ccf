//! What users do, to the model and to the clusters alike.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::api::Api;
use super::ground::Ground;
use super::model::{Content, EXPORTS, Export, Model, Name, Names, Placement, STAGED, Slice, Standing};
use crate::support::fleet::{by_name, deployment};
use crate::support::kube::*;
use crate::support::mesh::{service, sides, slice};
use crate::support::v1beta1::CLUSTER_OVERRIDE;

/// One each of three API groups.
pub const CONTENT_KINDS: [Kind; 3] = [CONFIG_MAP, DEPLOYMENT, ROLE];

/// None deletes the object.
#[derive(Clone, Debug)]
pub enum Edit {
    Member(Name, Option<Standing>),
    Cluster(Name, Option<()>),
    ServiceCluster(Name, Option<()>),
    Content(Content, Option<u16>),
    Placement(Name, Option<Placement>),
    /// It is named after its namespace.
    Override(Name, Option<u16>),
    /// Starts a run of the staged placement, or deletes the one that there is.
    Run,
    Service(Name, Option<u16>),
    Export(Name, Option<Export>),
    Slice(Slice, Option<u16>),
    /// A placement or an export as it is meant, but for one name. The next edit of that object corrects it.
    Typo(Box<Edit>, Name),
}

fn set<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
}

fn include(names: &mut Names, name: Name, present: Option<()>) {
    if present.is_some() {
        names.insert(name)
    } else {
        names.remove(name)
    };
}

fn with_value(mut object: Value, value: u16) -> Value {
    object["metadata"]["labels"]["value"] = json!(value.to_string());
    object
}

fn listed(names: &Names) -> Vec<Name> {
    names.iter().copied().collect()
}

impl Edit {
    pub fn record(self, model: &mut Model) {
        match self {
            Self::Member(name, standing) => set(&mut model.members, name, standing),
            Self::Cluster(name, present) => include(&mut model.clusters, name, present),
            Self::ServiceCluster(name, present) => include(&mut model.service_clusters, name, present),
            Self::Content(content, value) => set(&mut model.contents, content, value),
            Self::Placement(name, placement) => set(&mut model.placements, name, placement),
            Self::Service(name, value) => set(&mut model.services, name, value),
            Self::Export(name, export) => set(&mut model.exports, name, export),
            Self::Slice(slice, port) => set(&mut model.slices, slice, port),
            Self::Override(namespace, site) => set(&mut model.overrides, namespace, site),
            Self::Run | Self::Typo(..) => {}
        }
    }

    /// What gives an empty hub all that the model has.
    pub fn all_of(model: &Model) -> Vec<Self> {
        let mut all = Vec::new();
        all.extend(model.members.iter().map(|(name, standing)| Self::Member(name, Some(*standing))));
        all.extend(model.clusters.iter().map(|name| Self::Cluster(name, Some(()))));
        all.extend(model.service_clusters.iter().map(|name| Self::ServiceCluster(name, Some(()))));
        all.extend(model.contents.iter().map(|(content, value)| Self::Content(*content, Some(*value))));
        all.extend(model.services.iter().map(|(name, value)| Self::Service(name, Some(*value))));
        all.extend(model.overrides.iter().map(|(name, site)| Self::Override(name, Some(*site))));
        all.extend(Self::with_names(model));
        all
    }

    /// The objects that can have a typo, as they are meant.
    pub fn with_names(model: &Model) -> Vec<Self> {
        let placements =
            model.placements.iter().map(|(name, placement)| Self::Placement(name, Some(placement.clone())));
        placements.chain(model.exports.iter().map(|(name, export)| Self::Export(name, Some(export.clone())))).collect()
    }

    /// False, with nothing changed, if an object of that name is still being deleted.
    pub async fn make(&self, ground: &Ground) -> bool {
        if let Self::Run = self {
            ground.start_or_delete_run().await;
            return true;
        }
        let (cluster, kind, key, body) = self.request(ground);
        let Some(body) = body else {
            cluster.delete_if_present(kind, &key).await;
            return true;
        };
        let is_free = cluster.get(kind, &key).await["metadata"]["deletionTimestamp"].is_null();
        if is_free {
            cluster.put(kind, &key, body).await;
        }
        is_free
    }

    fn request<'a>(&self, ground: &'a Ground) -> (&'a Kube, Kind, String, Option<Value>) {
        let api = ground.model.api;
        let (kind, key, body) = match self.clone() {
            Self::Member(name, standing) => {
                let identity = json!({"kind": "ServiceAccount", "namespace": "access", "name": name});
                let state = standing.map(|standing| if standing == Standing::Joined { "Join" } else { "Leave" });
                let spec = |state| json!({"spec": {"state": api.pick(Some(state), None), "identity": identity, "heartbeatPeriodSeconds": 1}});
                (api.members(), name.into(), state.map(spec))
            }
            Self::Cluster(name, present) => {
                let (server, secret) = (&ground.link_to(name).url, json!({"namespace": "access", "name": name}));
                let cluster = json!({"spec": {"syncMode": "Push", "apiEndpoint": server, "secretRef": secret}});
                (CLUSTER, name.into(), present.map(|()| cluster))
            }
            Self::ServiceCluster(name, present) => {
                let cluster = json!({"spec": {"kubeconfigSecret": {"name": name}}});
                (SERVICE_CLUSTER, format!("access/{name}"), present.map(|()| cluster))
            }
            Self::Typo(meant, name) => {
                let (cluster, kind, key, body) = meant.request(ground);
                let mistyped =
                    body.map(|body| body.to_string().replace(&format!("\"{name}\""), &format!("\"{name}x\"")));
                return (cluster, kind, key, mistyped.map(|body| serde_json::from_str(&body).unwrap()));
            }
            Self::Content(content @ Content { namespace, kind, name }, value) => {
                let key = format!("{namespace}/{name}");
                let mut object = if kind == DEPLOYMENT.1 { deployment(&key) } else { json!({}) };
                if let Some(edition) = ground.model.editions.get(&content).filter(|_| kind == DEPLOYMENT.1) {
                    object["spec"]["selector"]["matchLabels"]["edition"] = json!(edition.to_string());
                    object["spec"]["template"]["metadata"]["labels"]["edition"] = json!(edition.to_string());
                }
                let kind = CONTENT_KINDS.into_iter().find(|known| known.1 == kind).unwrap();
                (kind, key, value.map(|value| with_value(object, value)))
            }
            Self::Placement(name, placement) => {
                let spec = |Placement { namespaces, members }| {
                    let selectors: Value = namespaces.iter().map(|namespace| by_name(NAMESPACE, namespace)).collect();
                    let mut spec = json!({"resourceSelectors": selectors, "policy": {"clusterNames": members}});
                    if api == Api::V1beta1 {
                        spec["policy"]["placementType"] = json!("PickFixed");
                        spec["strategy"] = json!({"type": if name == STAGED { "External" } else { "RollingUpdate" }});
                        spec["revisionHistoryLimit"] = json!(3);
                    }
                    json!({"spec": spec})
                };
                (api.placements(), name.into(), placement.map(spec))
            }
            Self::Override(namespace, site) => {
                let spec = |site: u16| {
                    let patch = json!({"op": "add", "path": "/metadata/labels/site", "value": site.to_string()});
                    let rule = json!({"clusterSelector": {"clusterSelectorTerms": []}, "jsonPatchOverrides": [patch]});
                    json!({"spec": {"clusterResourceSelectors": [by_name(NAMESPACE, namespace)], "policy": {"overrideRules": [rule]}}})
                };
                (CLUSTER_OVERRIDE, namespace.into(), site.map(spec))
            }
            Self::Run => unreachable!("it is no plain write"),
            Self::Service(name, value) => {
                (SERVICE, format!("{EXPORTS}/{name}"), value.map(|value| with_value(service(), value)))
            }
            Self::Export(name, export) => {
                let spec =
                    |export: Export| json!({"spec": sides(&listed(&export.providers), &listed(&export.consumers))});
                (MCS, format!("{EXPORTS}/{name}"), export.map(spec))
            }
            Self::Slice(which, port) => {
                let on_port = |port| {
                    let mut slice = slice(which.service, "10.1.0.1");
                    slice["ports"][0]["port"] = json!(port);
                    slice
                };
                return (ground.cluster(which.member), SLICE, format!("{EXPORTS}/{}", which.name()), port.map(on_port));
            }
        };
        (ground.hub(), kind, key, body)
    }
}
