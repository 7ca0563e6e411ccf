//! What the clusters hold, in the model's terms.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::edit::CONTENT_KINDS;
use super::ground::Ground;
use super::model::{HUB, MEMBERS, Name, Prediction};
use crate::support::kube::*;
use crate::support::v1beta1::BINDING;
use crate::support::{condition, items};

const EVERYWHERE: [Kind; 4] = [NAMESPACE, ROLE_BINDING, SERVICE, SLICE];
const ON_THE_HUB: [Kind; 5] = [CLUSTER, MCS, KARMADA_WORK, SERVICE_CLUSTER, FERRY];

pub struct Found {
    pub cluster: Name,
    pub kind: Kind,
    pub object: Value,
}

/// By `cluster Kind key`, as in a [`Prediction`].
pub struct Observation {
    pub objects: BTreeMap<String, Found>,
    unwell_modules: Vec<String>,
}

impl Observation {
    pub async fn of(ground: &Ground) -> Self {
        let (mut objects, mut unwell_modules) = (BTreeMap::new(), Vec::new());
        let api = ground.model.api;
        let mut on_the_hub =
            [&[api.members(), api.internal_members(), api.placements(), api.works()], &ON_THE_HUB[..]].concat();
        on_the_hub.extend(api.pick(None, Some(BINDING)));
        for cluster in [HUB].into_iter().chain(MEMBERS) {
            let (kube, special) =
                (ground.cluster(cluster), if cluster == HUB { &on_the_hub[..] } else { &[api.applied_works()] });
            for kind in EVERYWHERE.iter().chain(&CONTENT_KINDS).chain(special).copied() {
                for object in kube.list(kind, None).await.into_iter().filter(|object| !is_furniture(kind, object)) {
                    let mut id = format!("{cluster} {} {}", kind.1, key(kind, &object));
                    if objects.contains_key(&id) {
                        id = format!("{id} again, as {}", key_of(&object));
                    }
                    objects.insert(id, Found { cluster, kind, object });
                }
            }
            for module in kube.list(MODULE, None).await {
                let unmet = ["Ready", "Passing"].into_iter().filter(|name| !says(&module, name).ends_with("=True"));
                let complaint = |name| format!("{cluster} {}: {}", key_of(&module), condition(&module["status"], name));
                unwell_modules.extend(unmet.map(complaint));
            }
        }
        Self { objects, unwell_modules }
    }

    /// Everything that is missing, wrong, an orphan or stuck.
    pub fn differences(&self, prediction: &Prediction) -> Vec<String> {
        let uids: BTreeSet<_> = self.objects.values().map(Found::uid).collect();
        let missing = prediction.keys().filter(|id| !self.objects.contains_key(*id));
        let mut differences: Vec<_> = missing.map(|id| format!("{id} is missing")).collect();
        for (id, found) in &self.objects {
            let metadata = &found.object["metadata"];
            let owners = items(&metadata["ownerReferences"]);
            differences.extend(match prediction.get(id) {
                _ if metadata["deletionTimestamp"].is_string() => {
                    Some(format!("{id} is stuck on the finalizers {}", metadata["finalizers"]))
                }
                None => Some(format!("{id} is an orphan")),
                _ if owners.iter().any(|owner| !uids.contains(owner["uid"].as_str().unwrap())) => {
                    Some(format!("{id} has an owner that has gone"))
                }
                Some(wanted) if wanted.state != found.state() => {
                    Some(format!("{id} is {:?}, not {:?}: {}", found.state(), wanted.state, found.object["status"]))
                }
                Some(wanted) => {
                    let mut placements: Vec<_> =
                        owners.iter().map(|owner| owner["name"].as_str().unwrap().trim_end_matches("-work")).collect();
                    placements.sort_unstable();
                    (!wanted.reasons.contains("") && !wanted.reasons.iter().eq(&placements))
                        .then(|| format!("{id} is owned by {placements:?}, not {:?}", wanted.reasons))
                }
            });
        }
        [differences, self.unwell_modules.clone()].concat()
    }
}

impl Found {
    pub fn uid(&self) -> &str {
        self.object["metadata"]["uid"].as_str().unwrap()
    }

    fn state(&self) -> String {
        let object = &self.object;
        let (spec, status) = (&object["spec"], &object["status"]);
        match self.kind.1 {
            "MemberCluster" => says(object, "Joined"),
            "InternalMemberCluster" => spec["state"].as_str().unwrap().into(),
            "ClusterResourceBinding" => spec["state"].as_str().unwrap().into(),
            "ClusterResourcePlacement" if self.kind.0 == BINDING.0 => {
                let targets: Vec<_> =
                    items(&status["placementStatuses"]).iter().filter_map(|it| it["clusterName"].as_str()).collect();
                format!("{} on {targets:?}", says(object, "ClusterResourcePlacementAvailable").replace(self.kind.1, ""))
            }
            "ClusterResourcePlacement" => {
                let targets: Vec<_> = items(&status["targetClusters"]).iter().filter_map(Value::as_str).collect();
                format!("{} on {targets:?}", says(object, "Applied"))
            }
            "Work" if self.kind.0 != KARMADA_WORK.0 => {
                format!("{} for {}", says(object, "Applied"), items(&spec["workload"]["manifests"]).len())
            }
            "Work" => says(object, "Applied"),
            "AppliedWork" => {
                let warns = object["metadata"]["annotations"]["wasmfleet.dev/warning"].is_string();
                format!("lists {}{}", items(&status["appliedResources"]).len(), if warns { " and warns" } else { "" })
            }
            "Cluster" | "ServiceCluster" | "Ferry" => says(object, "Ready"),
            "MultiClusterService" => says(object, "ServiceApplied"),
            "EndpointSlice" => object["ports"][0]["port"].to_string(),
            _ => {
                let label = |key: &str| object["metadata"]["labels"][key].as_str();
                format!(
                    "{}{}",
                    label("value").unwrap_or_default(),
                    label("site").map(|site| format!(" at {site}")).unwrap_or_default()
                )
            }
        }
    }
}

/// As `Type=Status`, or empty if there is no such condition.
fn says(object: &Value, name: &str) -> String {
    let found = condition(&object["status"], name);
    let is_current = found.get("observedGeneration").is_none_or(|seen| *seen == object["metadata"]["generation"]);
    let said = |status| format!("{name}={status}{}", if is_current { "" } else { " of an earlier generation" });
    found["status"].as_str().map(said).unwrap_or_default()
}

/// A Karmada Work's name is a hash, so it goes by what it holds. A binding's is random.
fn key(kind: Kind, object: &Value) -> String {
    if kind.1 == BINDING.1 {
        let names = [&object["metadata"]["labels"]["kubernetes-fleet.io/parent-CRP"], &object["spec"]["targetCluster"]];
        return names.map(|name| name.as_str().unwrap()).join("/");
    }
    if kind.0 != KARMADA_WORK.0 {
        return key_of(object);
    }
    let held = &object["spec"]["workload"]["manifests"][0];
    let [namespace, kind, name] =
        [&object["metadata"]["namespace"], &held["kind"], &held["metadata"]["name"]].map(|text| text.as_str().unwrap());
    format!("{namespace}/({kind} {name})")
}

/// What a control plane, a host or the ground itself has put there.
fn is_furniture(kind: Kind, object: &Value) -> bool {
    let field = if kind.1 == NAMESPACE.1 { "name" } else { "namespace" };
    let namespace = object["metadata"][field].as_str().unwrap_or_default();
    namespace.starts_with("kube-")
        || ["default", "fleet-system", "wasmfleet-system"].contains(&namespace)
        || (kind.1, namespace) == (NAMESPACE.1, "access")
}
