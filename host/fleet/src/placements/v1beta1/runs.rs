//! What a staged update run means for the state of its placement.

use std::collections::BTreeMap;

use fleet_rules::messages::without_warnings;
use fleet_v1beta1::run::{INITIALIZED, PROGRESSING, Run, STARTED, SUCCEEDED};
use wasmfleet_sdk::{MetaExt, conditions};

use crate::State;
use crate::placements::Placement;

/// The greatest is the run that counts: one that is under way, or else the newest.
pub fn rank(run: &Run) -> impl Ord + use<> {
    let is_under_way = !run.is_finished() && conditions::find(&run.status.conditions, PROGRESSING).is_some();
    (is_under_way, run.metadata.creation_timestamp.clone(), !run.is_finished())
}

/// The message for one that has succeeded is meant for the members that it has not reached.
fn phase(run: &Run) -> (State, String) {
    let name = run.metadata.name();
    let said = |kind| conditions::find(&run.status.conditions, kind);
    let refusal = [SUCCEEDED, INITIALIZED].into_iter().filter_map(said).find(|it| it.status == "False");
    let obstacle = said(INITIALIZED).filter(|it| it.status == "Unknown");
    match (refusal, said(PROGRESSING).or(obstacle)) {
        (Some(refusal), _) => (State::Failed, format!("The run {name} has failed: {}", refusal.message)),
        _ if run.is_finished() => (State::Available, format!("The run {name} has ended without it. Start another")),
        (None, None) => (State::Waiting, format!("The run {name} has not begun. It does once its state is Run")),
        (None, Some(latest)) => {
            let state = match latest.reason.as_str() {
                _ if latest.type_ == INITIALIZED => State::Waiting,
                "UpdateRunWaiting" | "UpdateRunStopped" => State::Held,
                _ => State::RollingOut,
            };
            (state, format!("The run {name}: {}", without_warnings(&latest.message)))
        }
    }
}

/// `indexes` has the snapshot of each member. One that is well on an earlier snapshot still lacks the run's.
pub fn judge(placement: &mut Placement, run: &Run, indexes: &BTreeMap<String, String>) {
    let (state, message) = phase(run);
    if state != State::Available {
        placement.note(state, &message);
    }
    let index = run.resource_index();
    for (member, cell) in &mut placement.cells {
        let is_behind = indexes.get(member).is_none_or(|own| !index.is_empty() && own != index);
        if is_behind && matches!(cell.state, State::Available | State::Waiting) {
            cell.set(if matches!(state, State::Held | State::Failed) { State::Held } else { State::Waiting }, &message);
        } else if state == State::Failed && !is_behind && cell.state == State::RollingOut {
            cell.state = State::Failed;
        }
    }
    // In a large fleet the status can skip the start of an update, which then looks like a loss of availability.
    let updates = run.status.stages_status.iter().flat_map(|stage| &stage.clusters).filter(|_| !run.is_finished());
    for update in updates {
        let has = |name| conditions::find(&update.conditions, name).is_some();
        if let Some(cell) = placement.cells.get_mut(&update.cluster_name).filter(|_| has(STARTED) && !has(SUCCEEDED))
            && let Some(cause) = cell.message.strip_prefix(super::cells::NO_LONGER_AVAILABLE)
        {
            (cell.state, cell.message) = (State::RollingOut, cause.into());
        }
    }
}
