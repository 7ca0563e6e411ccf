//! A ClusterResourceBinding or a ResourceBinding.

use fleet_rules::hub::policies;
use serde::{Deserialize, Serialize};
use wasmfleet_sdk::{Api, Condition, MetaExt, ObjectMeta, conditions};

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
    #[serde(flatten)]
    pub overrides: OverrideNames,
}

/// The override snapshots for one member, in the order in which they are applied.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct OverrideNames {
    #[serde(rename = "clusterResourceOverrideSnapshots", skip_serializing_if = "Vec::is_empty")]
    pub cluster: Vec<String>,
    #[serde(rename = "resourceOverrideSnapshots", skip_serializing_if = "Vec::is_empty")]
    pub namespaced: Vec<NamespacedName>,
}

impl OverrideNames {
    pub fn is_empty(&self) -> bool {
        self.cluster.is_empty() && self.namespaced.is_empty()
    }

    /// Each with its namespace, if it has one.
    pub fn iter(&self) -> impl Iterator<Item = (Option<&str>, &str)> {
        let namespaced = self.namespaced.iter().map(|it| (Some(it.namespace.as_str()), it.name.as_str()));
        self.cluster.iter().map(|name| (None, name.as_str())).chain(namespaced)
    }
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

    /// Whether the member only compares the present spec's objects, with success or not.
    pub fn only_reports(&self) -> bool {
        conditions::find(&self.status.conditions, stage::DIFF_REPORTED)
            .is_some_and(|reported| reported.observed_generation == self.metadata.generation)
    }

    /// Whether its member is one that the placement wants.
    pub fn is_picked(&self) -> bool {
        self.spec.state != State::Unscheduled && !self.metadata.is_deleting()
    }

    pub fn is_bound_to(&self, snapshot: &str) -> bool {
        self.is_picked() && self.spec.state == State::Bound && self.spec.resource_snapshot_name == snapshot
    }

    /// Whether it is unavailable because a policy is broken or loading, which says nothing about its objects.
    pub fn is_held_by_policy(&self) -> bool {
        let stages = [stage::APPLIED, stage::AVAILABLE].into_iter().filter_map(|stage| self.current(stage));
        let objects = self.status.troubles.failed_placements.iter().map(|failed| &failed.condition);
        stages.chain(objects).any(|it| !stage::is_true(it) && policies::tells_of_failure(&it.message))
    }

    pub fn was_ever_bound(&self) -> bool {
        !self.spec.resource_snapshot_name.is_empty()
    }
}
