//! The objects that fail, drift or differ on a member, as bindings and placements list them.

use fleet_rules::ResourceId;
use serde::{Deserialize, Serialize};
use wasmfleet_sdk::{Condition, Time};

/// The schema's bound on each list.
pub const MAX_LISTED: usize = 100;
pub const SHORTENED: &str =
    "the lists of failed, drifted and diffed objects are shortened, or the status would not fit";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Troubles {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failed_placements: Vec<Failed>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub drifted_placements: Vec<Drifted>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub diffed_placements: Vec<Diffed>,
}

impl Troubles {
    pub fn truncate(&mut self, most: usize) {
        self.failed_placements.truncate(most);
        self.drifted_placements.truncate(most);
        self.diffed_placements.truncate(most);
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlacedObject {
    #[serde(flatten)]
    pub id: ResourceId,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub envelope: Option<EnvelopeId>,
}

impl PlacedObject {
    pub fn sort_key(&self) -> String {
        let ResourceId { group, version, kind, namespace, name } = &self.id;
        let envelope = self.envelope.as_ref().map(|it| format!("/{}/{}/{}", it.r#type, it.namespace, it.name));
        format!("{group}/{version}/{kind}/{namespace}/{name}{}", envelope.unwrap_or_default())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EnvelopeId {
    /// The envelope's kind.
    pub r#type: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failed {
    #[serde(flatten)]
    pub object: PlacedObject,
    pub condition: Condition,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Drifted {
    #[serde(flatten)]
    pub object: PlacedObject,
    pub observation_time: Time,
    pub first_drifted_observed_time: Time,
    pub target_cluster_observed_generation: i64,
    #[serde(default)]
    pub observed_drifts: Vec<Difference>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Diffed {
    #[serde(flatten)]
    pub object: PlacedObject,
    pub observation_time: Time,
    pub first_diffed_observed_time: Time,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_cluster_observed_generation: Option<i64>,
    #[serde(default)]
    pub observed_diffs: Vec<Difference>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Difference {
    pub path: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub value_in_hub: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub value_in_member: String,
}
