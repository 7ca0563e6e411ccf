//! The steps of a rollout: a rolling update's snapshots and members, or a run's stages, gates and approvals.

use fleet_v1beta1::binding::Binding;
use fleet_v1beta1::history::{Entry, History};
use fleet_v1beta1::run::{
    ClusterUpdate, ELAPSED, INITIALIZED, PROGRESSING, REQUEST_APPROVED, REQUEST_CREATED, Run, STARTED, SUCCEEDED,
    StageStatus, Task, TaskStatus, TaskType,
};
use fleet_v1beta1::stage::{OVERRIDDEN, ROLLOUT_HELD, ROLLOUT_STARTED, is_true};
use k8s_openapi::jiff::Timestamp;
use serde::Serialize;
use wasmfleet_sdk::{Condition, MetaExt, conditions};

use super::Placement;
use crate::State;

const MAX_SNAPSHOTS: usize = 5;
const MAX_RUNS: usize = 3;

#[derive(Debug, Serialize)]
pub struct Step {
    pub title: String,
    /// `Available` means that it is done. None is for a step that was overtaken, with no known outcome.
    pub state: Option<State>,
    pub time: Option<Timestamp>,
    pub detail: String,
    pub steps: Vec<Step>,
}

impl Step {
    fn new(title: String, state: State, time: Option<Timestamp>, detail: impl Into<String>) -> Self {
        Self { title, state: Some(state), time, detail: detail.into(), steps: Vec::new() }
    }

    pub fn word(&self) -> &'static str {
        match self.state {
            None => "replaced",
            Some(State::Available) => "done",
            Some(state) => state.word(),
        }
    }
}

fn time_of(condition: &Condition) -> Option<Timestamp> {
    Some(condition.last_transition_time.0)
}

pub fn of_rolling_update(placement: &Placement, history: &History, bindings: &[Binding]) -> Vec<Step> {
    let recent = &history.entries[history.entries.len().saturating_sub(MAX_SNAPSHOTS)..];
    let mut steps: Vec<_> = recent.iter().map(snapshot).collect();
    if let (Some(step), Some(latest)) = (steps.last_mut(), recent.last()) {
        step.steps = bindings.iter().filter_map(|binding| member(placement, history, latest, binding)).collect();
        step.steps.sort_by_key(|step| (step.time.is_none(), step.time, step.title.clone()));
        if !latest.is_retired() {
            step.state = Some(step.steps.iter().filter_map(|step| step.state).max().unwrap_or(State::Waiting));
            if step.state != Some(State::Available) {
                step.detail.clear();
            }
        }
    }
    steps.extend(history.pause().map(|pause| Step::new("Pause".into(), State::Held, None, pause)));
    steps
}

fn snapshot(entry: &Entry) -> Step {
    let (state, detail) = match (entry.retirement(), entry.available_at()) {
        (Some(cause), _) => (Some(if entry.failure().is_some() { State::Failed } else { State::Held }), cause),
        (None, Some(time)) => (Some(State::Available), format!("It was available on every member at {time}")),
        (None, None) => (None, String::new()),
    };
    let time = entry.master.creation_timestamp.as_ref().map(|time| time.0);
    Step { title: format!("Snapshot {}", entry.index), state, time, detail, steps: Vec::new() }
}

fn member(placement: &Placement, history: &History, latest: &Entry, binding: &Binding) -> Option<Step> {
    let name = &binding.spec.target_cluster;
    let cell = placement.cells.get(name).filter(|_| binding.is_picked())?;
    let started = binding.current(ROLLOUT_STARTED);
    let cause = Some(cell.message.clone()).filter(|message| !placement.notes.contains(message));
    if binding.is_bound_to(latest.name()) {
        // This condition's time moves with each change of the binding, and that of `RolloutStarted` does not.
        let began = binding.current(OVERRIDDEN).and_then(time_of);
        return Some(Step::new(name.clone(), cell.state, began.max(cell.since), cause.unwrap_or_default()));
    }
    let is_at_gate = started.is_some_and(|started| started.reason == ROLLOUT_HELD);
    let title = if is_at_gate { format!("Gate before {name}") } else { name.clone() };
    let has = history.named(&binding.spec.resource_snapshot_name).map(|it| format!("It has snapshot {}", it.index));
    Some(Step::new(title, cell.state, None, has.into_iter().chain(cause).collect::<Vec<_>>().join(". ")))
}

/// Only the last of the `runs` is shown with its stages.
pub fn of_runs(placement: &Placement, runs: &[&Run]) -> Vec<Step> {
    let recent = &runs[runs.len().saturating_sub(MAX_RUNS)..];
    let mut steps: Vec<_> = recent.iter().map(|run| outline(run)).collect();
    if let (Some(step), Some(run)) = (steps.last_mut(), recent.last()) {
        // Its stages say what it waits for.
        if step.state == Some(State::Held) {
            step.detail.clear();
        }
        let removals = run.status.deletion_stage_status.iter().filter(|stage| !stage.clusters.is_empty());
        step.steps = run.status.stages_status.iter().chain(removals).map(|it| stage(placement, run, it)).collect();
    }
    steps
}

/// The state and the message of a run or a stage.
fn phase(conditions: &[Condition]) -> (State, String) {
    let said = |name| conditions::find(conditions, name);
    match (said(SUCCEEDED).or(said(INITIALIZED).filter(|it| it.status == "False")), said(PROGRESSING)) {
        (Some(end), _) if is_true(end) => (State::Available, String::new()),
        (Some(end), _) => (State::Failed, end.message.clone()),
        (None, Some(it)) if it.reason.ends_with("Waiting") || it.reason.ends_with("Stopped") => {
            (State::Held, it.message.clone())
        }
        (None, Some(progressing)) => (State::RollingOut, progressing.message.clone()),
        (None, None) => (State::Waiting, String::new()),
    }
}

fn outline(run: &Run) -> Step {
    let (state, detail) = phase(&run.status.conditions);
    let snapshot =
        Some(run.resource_index()).filter(|it| !it.is_empty()).map(|index| format!(", with snapshot {index}"));
    let title = format!("Run {}{}", run.metadata.name(), snapshot.unwrap_or_default());
    Step::new(title, state, run.metadata.creation_timestamp.as_ref().map(|time| time.0), detail)
}

fn stage(placement: &Placement, run: &Run, status: &StageStatus) -> Step {
    let planned = run.status.staged_update_strategy_snapshot.iter().flat_map(|strategy| &strategy.stages);
    let plan = planned.into_iter().find(|stage| stage.name == status.stage_name);
    let title = plan.map_or("Removal from dropped members".into(), |plan| format!("Stage {}", plan.name));
    let (state, message) = phase(&status.conditions);
    let (before, after) = plan.map_or((&[][..], &[][..]), |plan| (&plan.before_stage_tasks, &plan.after_stage_tasks));
    let mut steps = Vec::new();
    let is_waiting = state == State::Held;
    steps.extend(before.iter().zip(&status.before_stage_task_status).map(|(it, own)| task(run, it, own, is_waiting)));
    for update in &status.clusters {
        let step = update_of(placement, update);
        // With its tasks and earlier members done, only a gate, a pause or a stop can keep a stage from this one.
        if is_waiting && step.state == Some(State::Waiting) && are_done(&steps) {
            steps.push(Step::new(format!("Gate before {}", update.cluster_name), State::Held, None, &message));
        }
        steps.push(step);
    }
    let is_due = is_waiting && are_done(&steps);
    steps.extend(after.iter().zip(&status.after_stage_task_status).map(|(it, own)| task(run, it, own, is_due)));
    let is_explained =
        !is_waiting || steps.iter().any(|step| step.state == Some(State::Held) && !step.detail.is_empty());
    let began = status.start_time.as_ref().map(|time| time.0);
    Step { steps, ..Step::new(title, state, began, if is_explained { "" } else { &message }) }
}

fn are_done(steps: &[Step]) -> bool {
    steps.iter().all(|step| step.state == Some(State::Available))
}

fn task(run: &Run, task: &Task, status: &TaskStatus, is_due: bool) -> Step {
    let said = |name| conditions::find(&status.conditions, name).filter(|condition| is_true(condition));
    let title = match task.r#type {
        TaskType::Approval => "Approval".into(),
        TaskType::TimedWait => format!("Wait of {}", task.wait_time.as_deref().unwrap_or_default()),
    };
    if let Some(passed) = said(REQUEST_APPROVED).or(said(ELAPSED)) {
        Step::new(title, State::Available, time_of(passed), "")
    } else if let Some(asked) = said(REQUEST_CREATED).filter(|_| !run.is_finished()) {
        let flag = run.metadata.namespace.as_ref().map(|namespace| format!(" -n {namespace}")).unwrap_or_default();
        let command = format!("To approve: wasmfleet approve {}{flag}", status.approval_request_name);
        Step::new(title, State::Held, time_of(asked), command)
    } else {
        Step::new(title, if is_due { State::Held } else { State::Waiting }, None, "")
    }
}

fn update_of(placement: &Placement, update: &ClusterUpdate) -> Step {
    let (name, said) = (update.cluster_name.clone(), |name| conditions::find(&update.conditions, name));
    match (said(SUCCEEDED), said(STARTED)) {
        (Some(end), None) if is_true(end) => Step::new(name, State::Available, time_of(end), &end.message),
        (Some(end), _) if is_true(end) => Step::new(name, State::Available, time_of(end), ""),
        (Some(end), _) => Step::new(name, State::Failed, time_of(end), &end.message),
        (None, Some(started)) => {
            let cell = placement.cells.get(&name).filter(|cell| cell.state > State::Waiting);
            let (state, message) = cell.map_or((State::RollingOut, ""), |cell| (cell.state, &cell.message));
            Step::new(name, state, time_of(started), message)
        }
        (None, None) => Step::new(name, State::Waiting, None, ""),
    }
}
