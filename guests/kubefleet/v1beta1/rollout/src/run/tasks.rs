//! The approvals and waits before and after a stage.

use fleet_v1beta1::keys;
use fleet_v1beta1::run::{
    ApprovalRequest, ApprovalSpec, ELAPSED, PROGRESSING, REQUEST_APPROVED, REQUEST_CREATED, Stage, StageStatus, Task,
    TaskStatus, TaskType,
};
use fleet_v1beta1::stage;
use k8s_openapi::jiff::Timestamp;
use wasmfleet_sdk::conditions::{self, Status};
use wasmfleet_sdk::{MetaExt, ObjectMeta};

use super::advance::Pass;
use super::progress::{Phase, holds};
use super::stages;

pub const ACCEPTED: &str = "ApprovalAccepted";
const APPROVED: &str = "Approved";

#[derive(Clone, Copy, PartialEq)]
pub enum When {
    Before,
    After,
}

impl When {
    pub fn label(self) -> &'static str {
        if self == Self::Before { "beforeStage" } else { "afterStage" }
    }

    pub fn of(self, stage: &StageStatus) -> &[TaskStatus] {
        if self == Self::Before { &stage.before_stage_task_status } else { &stage.after_stage_task_status }
    }
}

fn has_passed(task: &TaskStatus) -> bool {
    holds(&task.conditions, REQUEST_APPROVED) || holds(&task.conditions, ELAPSED)
}

impl Pass<'_> {
    /// None once they have all passed.
    pub fn await_tasks(&mut self, stage: &Stage, own: &mut StageStatus, when: When) -> Option<Phase> {
        if when.of(own).iter().all(has_passed) {
            return None;
        }
        Phase::Waiting(String::new()).record_on_stage(own, self.stamp);
        let since = conditions::find(&own.conditions, PROGRESSING)?.last_transition_time.0.as_second();
        let (tasks, statuses, moment) = match when {
            When::Before => (&stage.before_stage_tasks, &mut own.before_stage_task_status, "Before"),
            When::After => (&stage.after_stage_tasks, &mut own.after_stage_task_status, "After"),
        };
        let mut awaited = Vec::new();
        for (task, status) in tasks.iter().zip(statuses).filter(|(_, status)| !has_passed(status)) {
            match task.r#type {
                TaskType::TimedWait => awaited.extend(self.await_time(task, status, since)),
                TaskType::Approval => match self.await_approval(stage, status, when) {
                    Ok(pending) => awaited.extend(pending),
                    Err(cause) => return Some(Phase::Failed(cause)),
                },
            }
        }
        if awaited.is_empty() {
            // The time of this wait must not count towards the next, even in a stage with no members.
            own.conditions.retain(|condition| condition.type_ != PROGRESSING);
            return None;
        }
        Some(Phase::Waiting(format!("{moment} the stage {} it waits {}", stage.name, awaited.join(", and "))))
    }

    /// Returns what is still awaited, here and below.
    fn await_time(&mut self, task: &Task, status: &mut TaskStatus, since: i64) -> Option<String> {
        // The transition time is rounded down, so the wait is only sure to be over a second later.
        let deadline = since + stages::wait(task).unwrap_or_default().as_secs_f64().ceil() as i64 + 1;
        if self.stamp.now.0.as_second() < deadline {
            self.effects.deadlines.push(deadline);
            return Some(format!("until {}", Timestamp::from_second(deadline).unwrap_or(Timestamp::MAX)));
        }
        self.stamp.set(
            &mut status.conditions,
            ELAPSED,
            Status::True,
            "AfterStageTaskWaitTimeElapsed",
            "The wait is over",
        );
        None
    }

    fn await_approval(&mut self, stage: &Stage, status: &mut TaskStatus, when: When) -> Result<Option<String>, String> {
        let (run, name) = (&self.run.metadata, status.approval_request_name.clone());
        let spec = ApprovalSpec { parent_stage_rollout: run.name().into(), target_stage: stage.name.clone() };
        let request = self.world.requests.iter().find(|request| request.metadata.name() == name);
        if request.is_some_and(|request| request.spec != spec) {
            return Err(format!("The approval request {name} exists already, for another run or stage"));
        }
        self.stamp.set(
            &mut status.conditions,
            REQUEST_CREATED,
            Status::True,
            "StageTaskApprovalRequestCreated",
            "It awaits approval",
        );
        let flag = run.namespace.as_ref().map(|namespace| format!(" -n {namespace}")).unwrap_or_default();
        let awaited = format!("for approval: wasmfleet approve {name}{flag}");
        let Some(request) = request else {
            let labels = [
                (keys::RUN, run.name()),
                (keys::RUN_STAGE, &stage.name),
                (keys::TASK_TYPE, when.label()),
                (keys::IS_LATEST_APPROVAL, "true"),
            ];
            let labels = Some(labels.map(|(key, value)| (key.into(), value.into())).into());
            let metadata =
                ObjectMeta { name: Some(name), namespace: run.namespace.clone(), labels, ..Default::default() };
            self.effects.create.push(ApprovalRequest { metadata, spec, status: Default::default() });
            return Ok(Some(awaited));
        };
        let answers = &request.status.conditions;
        if !holds(answers, ACCEPTED) {
            match stage::current(answers, APPROVED, &request.metadata) {
                Some(answer) if stage::is_true(answer) => self.effects.accept.push(request),
                None if holds(answers, APPROVED) => {
                    return Ok(Some(format!("{awaited} (its Approved lacks the observedGeneration)")));
                }
                _ => return Ok(Some(awaited)),
            }
        }
        self.stamp.set(
            &mut status.conditions,
            REQUEST_APPROVED,
            Status::True,
            "StageTaskApprovalRequestApproved",
            "It is approved",
        );
        Ok(None)
    }
}
