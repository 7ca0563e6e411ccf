pub use fleet_rules::hub::selector::ResourceSelector;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::{Deserialize, Serialize};
use wasmfleet_sdk::{Condition, ObjectMeta, resource};

use crate::{FLEET_API, ResourceId};

/// In the message of `Applied`. It names no members, or each one's report would cost a write.
pub const NOT_ALL_APPLIED: &str = "Not every target has applied its Work yet";
/// In the message of `Scheduled`, while a mistake keeps objects from being removed.
pub const HELD_WORDS: &str = "so these are held on";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClusterResourcePlacement {
    pub metadata: ObjectMeta,
    pub spec: PlacementSpec,
    #[serde(default)]
    pub status: PlacementStatus,
}
resource!(ClusterResourcePlacement, FLEET_API, "clusterresourceplacements");

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PlacementSpec {
    pub resource_selectors: Vec<ResourceSelector>,
    #[serde(default)]
    pub policy: Policy,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Policy {
    pub cluster_names: Vec<String>,
    pub affinity: Affinity,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Affinity {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_affinity: Option<ClusterAffinity>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterAffinity {
    pub cluster_selector_terms: Vec<ClusterSelectorTerm>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterSelectorTerm {
    pub label_selector: LabelSelector,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PlacementStatus {
    pub conditions: Vec<Condition>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub selected_resources: Vec<ResourceId>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub target_clusters: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failed_placements: Vec<FailedPlacement>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FailedPlacement {
    #[serde(flatten)]
    pub resource: ResourceId,
    pub cluster_name: String,
    pub condition: Condition,
}
