//! A Work.

use fleet_rules::work::{WorkHead, WorkId, Workload};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use wasmfleet_sdk::{Condition, MetaExt, ObjectMeta, Time};

use crate::strategy::{ApplyStrategy, ReportBackStrategy};
use crate::troubles::{Difference, EnvelopeId};
use crate::{keys, stage};

/// The field manager of the Works that are made from bindings.
pub const GENERATOR: &str = "work-generator";

/// Every field has a default, so that views can be read as this type too.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Work {
    pub metadata: ObjectMeta,
    pub spec: WorkSpec,
    pub status: WorkStatus,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct WorkSpec {
    pub workload: Workload,
    pub apply_strategy: ApplyStrategy,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub report_back_strategy: Option<ReportBackStrategy>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct WorkStatus {
    pub conditions: Vec<Condition>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub manifest_conditions: Vec<ManifestCondition>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ManifestCondition {
    pub identifier: WorkId,
    pub conditions: Vec<Condition>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drift_details: Option<DriftDetails>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff_details: Option<DiffDetails>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub back_reported_status: Option<BackReportedStatus>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DriftDetails {
    pub observation_time: Time,
    pub first_drifted_observed_time: Time,
    pub observed_in_member_cluster_generation: i64,
    #[serde(default)]
    pub observed_drifts: Vec<Difference>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DiffDetails {
    pub observation_time: Time,
    pub first_diffed_observed_time: Time,
    /// None if the object is absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_in_member_cluster_generation: Option<i64>,
    #[serde(default)]
    pub observed_diffs: Vec<Difference>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BackReportedStatus {
    pub observation_time: Time,
    /// The object's `apiVersion`, `kind` and `status`.
    #[serde(default)]
    pub observed_status: Value,
}

impl Work {
    pub fn head(&self) -> WorkHead<'_> {
        WorkHead { metadata: &self.metadata, conditions: &self.status.conditions }
    }

    pub fn current(&self, stage: &str) -> Option<&Condition> {
        stage::current(&self.status.conditions, stage, &self.metadata)
    }

    /// Whether the stage has passed, if it has a verdict on the present spec.
    pub fn verdict(&self, stage: &str) -> Option<bool> {
        self.current(stage).map(stage::is_true)
    }

    /// The envelope whose contents it carries.
    pub fn envelope(&self) -> Option<EnvelopeId> {
        let label = |key| self.metadata.label(key).map(String::from);
        Some(EnvelopeId {
            r#type: label(keys::ENVELOPE_KIND)?,
            namespace: label(keys::ENVELOPE_NAMESPACE).unwrap_or_default(),
            name: label(keys::ENVELOPE_NAME)?,
        })
    }
}

/// The label selector for a placement's Works in a member's namespace.
pub fn of_placement(name: &str, namespace: Option<&str>) -> String {
    match namespace {
        Some(namespace) => format!("{}={name},{}={namespace}", keys::PLACEMENT, keys::PLACEMENT_NAMESPACE),
        None => format!("{}={name},!{}", keys::PLACEMENT, keys::PLACEMENT_NAMESPACE),
    }
}
