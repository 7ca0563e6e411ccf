//! The conditions in which a run records its progress.

use fleet_v1beta1::run::{ClusterUpdate, PROGRESSING, RunStatus, STARTED, SUCCEEDED, StageStatus};
use wasmfleet_sdk::Condition;
use wasmfleet_sdk::conditions::{self, Stamp, Status};

const SKIPPED: &str = "ClusterUpdatingSkipped";
const STAGE_STOPPED: &str = "StageUpdatingStopped";

/// Where a stage or a run stands. Each has a message.
#[derive(Clone, Debug, PartialEq)]
pub enum Phase {
    Progressing(String),
    Stuck(String),
    Waiting(String),
    Stopping(String),
    Stopped(String),
    Succeeded(String),
    Failed(String),
}

pub fn holds(conditions: &[Condition], name: &str) -> bool {
    conditions::status(conditions, name) == Some(Status::True)
}

pub fn has_succeeded(conditions: &[Condition]) -> bool {
    holds(conditions, SUCCEEDED)
}

pub fn is_under_way(update: &ClusterUpdate) -> bool {
    holds(&update.conditions, STARTED) && !has_succeeded(&update.conditions)
}

pub fn was_skipped(update: &ClusterUpdate) -> bool {
    conditions::find(&update.conditions, SUCCEEDED).is_some_and(|succeeded| succeeded.reason == SKIPPED)
}

pub fn start(update: &mut ClusterUpdate, stamp: &Stamp) {
    stamp.set(&mut update.conditions, STARTED, Status::True, "ClusterUpdatingStarted", "It has started");
}

pub fn finish(update: &mut ClusterUpdate, stamp: &Stamp) {
    start(update, stamp);
    stamp.set(&mut update.conditions, SUCCEEDED, Status::True, "ClusterUpdatingSucceeded", "It has finished");
}

pub fn skip(update: &mut ClusterUpdate, why: &str, stamp: &Stamp) {
    stamp.set(&mut update.conditions, SUCCEEDED, Status::True, SKIPPED, why);
}

pub fn fail(update: &mut ClusterUpdate, why: &str, stamp: &Stamp) {
    stamp.set(&mut update.conditions, SUCCEEDED, Status::False, "ClusterUpdatingFailed", why);
}

impl Phase {
    pub fn record_on_stage(&self, stage: &mut StageStatus, stamp: &Stamp) {
        let (status, reason, message) = match self {
            Self::Progressing(message) | Self::Stuck(message) => (Status::True, "StageUpdatingStarted", message),
            Self::Waiting(message) => (Status::False, "StageUpdatingWaiting", message),
            Self::Stopping(message) => (Status::Unknown, "StageUpdatingStopping", message),
            Self::Stopped(message) => (Status::False, STAGE_STOPPED, message),
            Self::Succeeded(message) => (Status::False, "StageUpdatingSucceeded", message),
            Self::Failed(message) => (Status::False, "StageUpdatingFailed", message),
        };
        // A stop moves the time from which a wait counts, even if the stage was waiting already.
        if reason == STAGE_STOPPED {
            stage.conditions.retain(|old| old.type_ != PROGRESSING || old.reason == STAGE_STOPPED);
        }
        if self.record(&mut stage.conditions, status, reason, message, stamp) {
            stage.end_time = Some(stamp.now.clone());
        }
    }

    pub fn record_on_run(&self, run: &mut RunStatus, stamp: &Stamp) {
        let (status, reason, message) = match self {
            Self::Progressing(message) => (Status::True, "UpdateRunProgressing", message),
            Self::Stuck(message) => (Status::False, "UpdateRunStuck", message),
            Self::Waiting(message) => (Status::False, "UpdateRunWaiting", message),
            Self::Stopping(message) => (Status::Unknown, "UpdateRunStopping", message),
            Self::Stopped(message) => (Status::False, "UpdateRunStopped", message),
            Self::Succeeded(message) => (Status::False, "UpdateRunSucceeded", message),
            Self::Failed(message) => (Status::False, "UpdateRunFailed", message),
        };
        self.record(&mut run.conditions, status, reason, message, stamp);
    }

    /// Returns whether it is an end. Its message then goes on `Succeeded` alone, so that `wasmfleet status` shows a
    /// failure once, and a success not at all.
    fn record(
        &self,
        conditions: &mut Vec<Condition>,
        status: Status,
        reason: &str,
        message: &str,
        stamp: &Stamp,
    ) -> bool {
        let has_succeeded = matches!(self, Self::Succeeded(_));
        let is_end = has_succeeded || matches!(self, Self::Failed(_));
        stamp.set(conditions, PROGRESSING, status, reason, if is_end { "" } else { message });
        if is_end {
            stamp.set(conditions, SUCCEEDED, has_succeeded.into(), reason, message);
        }
        is_end
    }
}

/// KubeFleet's tools take a condition of an earlier generation for outdated, at any depth.
pub fn renew(status: &mut RunStatus, generation: Option<i64>) {
    let mut all = vec![&mut status.conditions];
    for stage in status.stages_status.iter_mut().chain(&mut status.deletion_stage_status) {
        let tasks = stage.before_stage_task_status.iter_mut().chain(&mut stage.after_stage_task_status);
        all.extend(tasks.map(|task| &mut task.conditions));
        all.extend(stage.clusters.iter_mut().map(|update| &mut update.conditions));
        all.push(&mut stage.conditions);
    }
    for condition in all.into_iter().flatten() {
        condition.observed_generation = generation;
    }
}
