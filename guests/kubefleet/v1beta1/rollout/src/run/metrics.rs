//! KubeFleet's metrics of runs.

use fleet_v1beta1::run::{
    INITIALIZED, PROGRESSING, REQUEST_APPROVED, REQUEST_CREATED, Run, RunStatus, SUCCEEDED, StageStatus,
};
use wasmfleet_sdk::{Condition, MetaExt, Metric, conditions, now};

use super::progress::{has_succeeded, holds};
use super::tasks::When;

const STATUS_TIME: Metric = Metric::gauge(
    "fleet_workload_update_run_status_last_timestamp_seconds",
    "When a run was last reconciled, labelled with its most telling condition.",
    &["namespace", "name", "state", "condition", "status", "reason"],
)
.one_per_key();
const APPROVAL_TIME: Metric = Metric::histogram(
    "fleet_workload_update_run_approval_request_latency_seconds",
    "How long a run has waited for an approval.",
    &["namespace", "name", "taskType"],
    &[60.0, 300.0, 900.0, 1800.0, 3600.0, 7200.0, 21600.0, 43200.0, 86400.0],
);
const STAGE_TIME: Metric = Metric::histogram(
    "fleet_workload_update_run_stage_cluster_updating_duration_seconds",
    "How long a stage has taken to update its members, without its tasks.",
    &["namespace", "name"],
    &[15.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1800.0, 3600.0],
);
pub const METRICS: [Metric; 3] = [STATUS_TIME, APPROVAL_TIME, STAGE_TIME];

/// `status` has been stored in place of the run's.
pub fn measure(run: &Run, status: &RunStatus) {
    let (namespace, name, now) = (run.metadata.namespace(), run.metadata.name(), now().0.as_second());
    let telling =
        [SUCCEEDED, PROGRESSING, INITIALIZED].iter().find_map(|name| conditions::find(&status.conditions, name));
    if let Some(Condition { type_, status, reason, .. }) = telling {
        STATUS_TIME.measure(&[namespace, name, &format!("{:?}", run.spec.state), type_, status, reason], now as f64);
    }
    let is_updated = |stage: &StageStatus| stage.clusters.iter().all(|update| has_succeeded(&update.conditions));
    for (before, after) in run.status.stages_status.iter().zip(&status.stages_status) {
        if let Some(start) = after.start_time.as_ref().filter(|_| is_updated(after) && !is_updated(before)) {
            STAGE_TIME.measure(&[namespace, name], (now - start.0.as_second()) as f64);
        }
        for when in [When::Before, When::After] {
            for (before, after) in when.of(before).iter().zip(when.of(after)) {
                if holds(&after.conditions, REQUEST_APPROVED)
                    && !holds(&before.conditions, REQUEST_APPROVED)
                    && let Some(created) = conditions::find(&after.conditions, REQUEST_CREATED)
                {
                    APPROVAL_TIME.measure(
                        &[namespace, name, when.label()],
                        (now - created.last_transition_time.0.as_second()) as f64,
                    );
                }
            }
        }
    }
}
