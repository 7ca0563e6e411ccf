//! A ClusterResourceBinding or a ResourceBinding.

use serde::{Deserialize, Serialize};
use wasmfleet_sdk::{Api, Condition, ObjectMeta};

use crate::kinds::BINDINGS;
use crate::stage;
use crate::strategy::ApplyStrategy;
use crate::troubles::Troubles;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Binding {
    pub metadata: ObjectMeta,
    pub spec: BindingSpec,
    pub status: BindingStatus,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct BindingSpec {
    pub state: State,
    pub target_cluster: String,
    pub scheduling_policy_snapshot_name: String,
    pub cluster_decision: Decision,
    /// Empty if it was never bound.
    pub resource_snapshot_name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub apply_strategy: Option<ApplyStrategy>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cluster_resource_override_snapshots: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resource_override_snapshots: Vec<NamespacedName>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum State {
    Bound,
    Unscheduled,
    /// The schema takes any text. A state that is not known must not get anything delivered or deleted.
    #[default]
    #[serde(other)]
    Scheduled,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NamespacedName {
    pub name: String,
    pub namespace: String,
}

/// What the scheduler made of one member.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Decision {
    pub cluster_name: String,
    pub selected: bool,
    pub reason: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_score: Option<Score>,
}

/// Higher is better, and the spread counts first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Score {
    #[serde(rename = "priorityScore")]
    pub spread: i32,
    #[serde(rename = "affinityScore")]
    pub affinity: i32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BindingStatus {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    #[serde(flatten)]
    pub troubles: Troubles,
}

impl Binding {
    pub fn api(&self) -> Api<Self> {
        BINDINGS.api(&self.metadata)
    }

    pub fn current(&self, stage: &str) -> Option<&Condition> {
        stage::current(&self.status.conditions, stage, &self.metadata)
    }

    /// Whether the stage has passed, if it has a verdict on the present spec.
    pub fn verdict(&self, stage: &str) -> Option<bool> {
        self.current(stage).map(stage::is_true)
    }

    pub fn was_ever_bound(&self) -> bool {
        !self.spec.resource_snapshot_name.is_empty()
    }

    pub fn has_overrides(&self) -> bool {
        !self.spec.cluster_resource_override_snapshots.is_empty() || !self.spec.resource_override_snapshots.is_empty()
    }
}
