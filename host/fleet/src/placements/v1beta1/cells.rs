//! A placement's state on one member, from its entry in the status or from its binding.

use fleet_rules::messages::{self, without_warnings};
use fleet_v1beta1::binding::Binding;
use fleet_v1beta1::placement::ClusterStatus;
use fleet_v1beta1::stage::{
    self, APPLIED, AVAILABLE, DIFF_REPORTED, MANIFEST_FAILED, NO_REPORT, ROLLED_BACK, ROLLOUT_FAILED, ROLLOUT_HELD,
    ROLLOUT_PAUSED, ROLLOUT_STARTED, SCHEDULED,
};
use wasmfleet_sdk::Condition;
use wasmfleet_sdk::conditions::{self, Status};

use crate::State;
use crate::placements::{Cell, NOT_SEEN, TroubleKind, troubles};

pub const NO_LONGER_AVAILABLE: &str = "It is no longer available: ";

/// An entry's conditions end with the first stage that has not passed.
pub fn of_entry(entry: &ClusterStatus, generation: Option<i64>) -> Cell {
    let Some(last) = entry.conditions.last().filter(|last| last.observed_generation == generation) else {
        return Cell::new(State::Waiting, NOT_SEEN);
    };
    let troubles = troubles::of(&entry.troubles);
    let changed = || troubles.iter().filter(|it| matches!(it.kind, TroubleKind::Drifted | TroubleKind::Differs));
    let drift = || messages::some(changed().map(|it| format!("{} {}", it.object, it.kind.words())));
    let said = without_warnings(&last.message).to_owned();
    let (state, message) = match (last.type_.as_str(), Status::of(last)) {
        (AVAILABLE | DIFF_REPORTED, Status::True) if changed().next().is_some() => (State::Drifted, drift()),
        (AVAILABLE, Status::True) => (State::Available, String::new()),
        (DIFF_REPORTED, Status::True) => (State::Available, "It is only compared, and does not differ".into()),
        (SCHEDULED | ROLLOUT_STARTED, _) => {
            let is_held = [ROLLOUT_HELD, ROLLOUT_PAUSED, ROLLOUT_FAILED, ROLLED_BACK].contains(&last.reason.as_str());
            (if is_held { State::Held } else { State::Waiting }, said)
        }
        (_, Status::True | Status::Unknown) => (State::RollingOut, said),
        _ if said == NO_REPORT => (State::RollingOut, said),
        (AVAILABLE, _) => unavailable(entry, last, said),
        (APPLIED, _) if troubles.iter().all(|it| it.kind != TroubleKind::Refused) && changed().next().is_some() => {
            (State::Drifted, drift())
        }
        _ => (State::Failed, said),
    };
    let warnings = entry.conditions.iter().skip(1).filter_map(|condition| messages::warning_in(&condition.message));
    Cell {
        state,
        message,
        since: Some(last.last_transition_time.0),
        warnings: warnings.map(Into::into).collect(),
        troubles,
        ..Cell::default()
    }
}

fn unavailable(entry: &ClusterStatus, available: &Condition, said: String) -> (State, String) {
    // The two conditions are written together, so a later time means that it was available in between.
    let applied = conditions::find(&entry.conditions, APPLIED);
    if applied.is_some_and(|applied| applied.last_transition_time < available.last_transition_time) {
        (State::Failed, format!("{NO_LONGER_AVAILABLE}{said}"))
    } else if entry.troubles.failed_placements.iter().any(|failed| failed.condition.reason == MANIFEST_FAILED) {
        (State::Failed, said)
    } else {
        (State::RollingOut, said)
    }
}

/// About the snapshot that the member has, whether or not that is the latest. None while a report is outstanding.
pub fn of_binding(binding: &Binding) -> Option<Cell> {
    let mut conditions = Vec::new();
    for stage in &stage::chain(binding.spec.apply_strategy.unwrap_or_default())[1..] {
        let condition = binding.current(stage)?;
        conditions.push(condition.clone());
        if !stage::is_true(condition) {
            break;
        }
    }
    let entry = ClusterStatus { conditions, troubles: binding.status.troubles.clone(), ..Default::default() };
    Some(of_entry(&entry, binding.metadata.generation))
}

/// Adds how well the snapshot is that a member has in place of the latest.
pub fn add_earlier(cell: &mut Cell, earlier: Cell) {
    cell.serves_earlier = earlier.state == State::Available;
    if !cell.serves_earlier && earlier.message != NO_REPORT {
        cell.warnings.push(format!("its earlier version is not available: {}", earlier.message));
    }
    cell.warnings.extend(earlier.warnings);
    cell.troubles = earlier.troubles;
}
