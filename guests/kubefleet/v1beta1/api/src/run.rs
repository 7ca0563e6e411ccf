//! A staged update run, its strategy, and its approval requests.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::{Deserialize, Serialize};
use wasmfleet_sdk::conditions::{self, Stamp, Status};
use wasmfleet_sdk::{Api, Condition, ObjectMeta, Time};

use crate::binding::OverrideNames;
use crate::kinds::RUNS;
use crate::policy::LabelSelector;
use crate::strategy::ApplyStrategy;

pub const INITIALIZED: &str = "Initialized";
pub const PROGRESSING: &str = "Progressing";
pub const SUCCEEDED: &str = "Succeeded";
// The conditions of a member's update, and of a stage's tasks.
pub const STARTED: &str = "Started";
pub const REQUEST_CREATED: &str = "ApprovalRequestCreated";
pub const REQUEST_APPROVED: &str = "ApprovalRequestApproved";
pub const ELAPSED: &str = "WaitTimeElapsed";
/// With this reason for `Initialized`, a run asks the placement module to set `resourceSnapshotIndexUsed`.
pub const AWAITS_SNAPSHOT: &str = "UpdateRunAwaitingResourceSnapshot";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub metadata: ObjectMeta,
    pub spec: RunSpec,
    #[serde(default)]
    pub status: RunStatus,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RunSpec {
    pub placement_name: String,
    pub staged_rollout_strategy_name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub resource_snapshot_index: String,
    pub state: RunState,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum RunState {
    #[default]
    Initialize,
    Run,
    Stop,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RunStatus {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub policy_snapshot_index_used: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy_observed_cluster_count: Option<i64>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub resource_snapshot_index_used: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub applied_strategy: Option<ApplyStrategy>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub staged_update_strategy_snapshot: Option<Stages>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stages_status: Vec<StageStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_stage_status: Option<StageStatus>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct RunStrategy {
    pub spec: Stages,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stages {
    pub stages: Vec<Stage>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Stage {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label_selector: Option<LabelSelector>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sorting_label_key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_concurrency: Option<IntOrString>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub before_stage_tasks: Vec<Task>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub after_stage_tasks: Vec<Task>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Task {
    pub r#type: TaskType,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait_time: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum TaskType {
    TimedWait,
    Approval,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct StageStatus {
    pub stage_name: String,
    pub clusters: Vec<ClusterUpdate>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub before_stage_task_status: Vec<TaskStatus>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub after_stage_task_status: Vec<TaskStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_time: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end_time: Option<Time>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterUpdate {
    pub cluster_name: String,
    #[serde(flatten)]
    pub overrides: OverrideNames,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskStatus {
    pub r#type: TaskType,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub approval_request_name: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ApprovalRequest {
    pub metadata: ObjectMeta,
    pub spec: ApprovalSpec,
    #[serde(default)]
    pub status: ApprovalStatus,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ApprovalSpec {
    pub parent_stage_rollout: String,
    pub target_stage: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ApprovalStatus {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

impl Run {
    pub fn api(&self) -> Api<Self> {
        RUNS.api(&self.metadata)
    }

    /// A change of state raises the generation, so a run's conditions count whatever theirs is.
    pub fn is_finished(&self) -> bool {
        let conditions = &self.status.conditions;
        conditions::status(conditions, INITIALIZED) == Some(Status::False)
            || conditions::find(conditions, SUCCEEDED).is_some()
    }

    /// The index of its resource snapshot. It is empty until one is chosen.
    pub fn resource_index(&self) -> &str {
        let used = &self.status.resource_snapshot_index_used;
        if used.is_empty() { &self.spec.resource_snapshot_index } else { used }
    }
}

impl RunStatus {
    /// The status of a run that cannot begin.
    pub fn refused(cause: &str, stamp: &Stamp) -> Self {
        let mut status = Self::default();
        let message = format!("{}. This is final, so correct that and start a new run", cause.trim_end_matches('.'));
        stamp.set(&mut status.conditions, INITIALIZED, Status::False, "UpdateRunInitializedFailed", &message);
        status
    }
}
