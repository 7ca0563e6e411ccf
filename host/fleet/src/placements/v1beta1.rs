//! A placement of the current API. Its status has an entry for each picked member, so a large fleet can be shown
//! without its bindings, of which there is one for each cell.

use std::collections::BTreeMap;

use fleet_rules::messages::{self, without_warnings};
use fleet_rules::modules::ENVELOPE_PREFIX;
use fleet_v1beta1::binding::{self, Binding};
use fleet_v1beta1::history::History;
use fleet_v1beta1::placement::ClusterStatus;
use fleet_v1beta1::run::{INITIALIZED, PROGRESSING, Run, SUCCEEDED};
use fleet_v1beta1::snapshot::HELD_WORDS;
use fleet_v1beta1::stage::{
    APPLIED, AVAILABLE, DIFF_REPORTED, INVALID_SELECTORS, LEFTOVER_WORDS, MANIFEST_FAILED, NO_REPORT, REMOVAL_HELD,
    ROLLED_BACK, ROLLOUT_FAILED, ROLLOUT_HELD, ROLLOUT_PAUSED, ROLLOUT_STARTED, SCHEDULED, is_true,
};
use k8s_openapi::jiff::Timestamp;
use wasmfleet_sdk::conditions::{self, Status};
use wasmfleet_sdk::{Condition, MetaExt};

use super::{Cell, Choice, NOT_SEEN, Placement, PlacementId, TroubleKind, troubles};
use crate::State;
use crate::api::FleetApi;

/// As for a Deployment, a rollout that has made no progress for this long has failed.
const STUCK_SECONDS: i64 = 600;

/// What the placement's own object says.
pub struct Report {
    placement: Placement,
    /// The index of each member's snapshot, if the strategy is `External`.
    indexes: BTreeMap<String, String>,
    /// The message that says why members are kept which the policy no longer picks.
    hold: Option<String>,
    /// Whether a member may have its objects and no entry in its status.
    pub may_have_leftovers: bool,
}

/// The objects beside the placement.
pub struct Surroundings<'a> {
    pub history: &'a History,
    /// The latest.
    pub run: Option<&'a Run>,
    pub bindings: &'a [Binding],
    pub now: Timestamp,
}

impl Report {
    pub fn of(object: fleet_v1beta1::placement::Placement) -> Self {
        let (metadata, status) = (&object.metadata, &object.status);
        let name = metadata.namespace.iter().chain(&metadata.name).cloned().collect::<Vec<_>>().join("/");
        let policy = object.spec.policy.clone().unwrap_or_default();
        let wanted = policy.count().unwrap_or_default();
        let mut placement = Placement::new(PlacementId { name, api: FleetApi::V1beta1 }, Choice::V1beta1(policy));
        placement.wanted = wanted;
        placement.modules = placed_modules(&object);

        let is_external = object.spec.strategy.is_external();
        placement.is_external = is_external;
        let mut indexes = BTreeMap::new();
        for entry in &status.placement_statuses {
            let Some(member) = &entry.cluster_name else { continue };
            placement.cells.insert(member.clone(), cell(entry, metadata.generation));
            if is_external {
                indexes.extend(entry.observed_resource_index.clone().map(|index| (member.clone(), index)));
            }
        }

        let scheduled = conditions::find(&status.conditions, &object.condition_type(SCHEDULED))
            .filter(|scheduled| scheduled.observed_generation == metadata.generation);
        let hold = scheduled.map(|it| without_warnings(&it.message)).filter(|message| message.contains(HELD_WORDS));
        if metadata.is_deleting() {
            placement.note(State::Waiting, "It is being deleted");
            placement.cells.clear();
            placement.wanted = 0;
        } else if let Some(scheduled) = scheduled {
            let selects_nothing = !is_external && status.selected_resources.is_empty();
            judge_scheduling(&mut placement, scheduled, selects_nothing);
        } else {
            placement.note(State::Waiting, NOT_SEEN);
            placement.replace_available(State::Waiting, NOT_SEEN);
        }
        let tells_of_leftovers = status.conditions.iter().any(|condition| condition.message.contains(LEFTOVER_WORDS));
        let may_have_leftovers = hold.is_some() || tells_of_leftovers || placement.cells.is_empty();
        Self { placement, indexes, hold: hold.map(Into::into), may_have_leftovers }
    }

    pub fn complete(&self, Surroundings { history, run, bindings, now }: &Surroundings) -> Placement {
        let mut placement = self.placement.clone();
        if !placement.is_external {
            judge_history(&mut placement, history);
        } else if let Some(run) = run {
            self.judge_run(&mut placement, run);
        } else {
            for cell in placement.cells.values_mut().filter(|cell| cell.state == State::Waiting) {
                cell.message = "The strategy is External, and no staged update run has been started".into();
            }
        }
        placement.notes.extend(history.pause().filter(|pause| !placement.notes.contains(pause)));
        for cell in placement.cells.values_mut().filter(|cell| cell.state == State::RollingOut) {
            if cell.since.is_some_and(|since| now.as_second() - since.as_second() > STUCK_SECONDS) {
                cell.state = State::Failed;
                cell.message = format!("It has made no progress for ten minutes: {}", cell.message);
            }
        }
        for binding in bindings.iter().filter(|binding| binding.was_ever_bound()) {
            if let Some(leftover) = self.leftover(binding) {
                placement.cells.entry(binding.spec.target_cluster.clone()).or_insert(leftover);
            }
        }
        placement
    }

    fn leftover(&self, binding: &Binding) -> Option<Cell> {
        let refusal = binding.current(ROLLOUT_STARTED).filter(|started| !is_true(started));
        let cell = if binding.metadata.is_deleting() {
            Cell::new(State::Waiting, "Its objects are being removed")
        } else if binding.spec.state == binding::State::Unscheduled {
            let cause = refusal.map_or("the rollout has not removed them yet", |refusal| &refusal.message);
            Cell::new(State::Waiting, format!("It {LEFTOVER_WORDS}: {cause}"))
        } else {
            Cell::new(State::Held, self.hold.as_ref()?)
        };
        Some(Cell { is_leftover: true, ..cell })
    }

    /// A member that is well on an earlier snapshot still lacks the one that the run brings.
    fn judge_run(&self, placement: &mut Placement, run: &Run) {
        let name = run.metadata.name();
        let said = |kind| conditions::find(&run.status.conditions, kind);
        let refusal = [SUCCEEDED, INITIALIZED].into_iter().filter_map(said).find(|it| Status::of(it) == Status::False);
        let (state, message) = match (refusal, said(PROGRESSING)) {
            (Some(refusal), _) => (State::Failed, format!("The run {name} has failed: {}", refusal.message)),
            _ if run.is_finished() => (State::Available, format!("The run {name} has ended without it. Start another")),
            (None, None) => (State::Waiting, format!("The run {name} has not begun. It does once its state is Run")),
            (None, Some(progressing)) => {
                let state = match progressing.reason.as_str() {
                    "UpdateRunWaiting" | "UpdateRunStopped" => State::Held,
                    _ => State::RollingOut,
                };
                (state, format!("The run {name}: {}", without_warnings(&progressing.message)))
            }
        };
        if state != State::Available {
            placement.note(state, &message);
        }
        let index = run.resource_index();
        for (member, cell) in &mut placement.cells {
            let own = self.indexes.get(member);
            let is_behind = own.is_none_or(|own| !index.is_empty() && own != index);
            if is_behind && matches!(cell.state, State::Available | State::Waiting) {
                cell.set(
                    if matches!(state, State::Held | State::Failed) { State::Held } else { State::Waiting },
                    &message,
                );
            } else if state == State::Failed && !is_behind && cell.state == State::RollingOut {
                cell.state = State::Failed;
            }
        }
    }
}

fn placed_modules(placement: &fleet_v1beta1::placement::Placement) -> Vec<String> {
    let selectors = placement.spec.resource_selectors.iter().map(|it| (it.kind.as_str(), it.name.as_str()));
    let selected = placement.status.selected_resources.iter().map(|it| (it.kind.as_str(), it.name.as_str()));
    let envelopes = selectors.chain(selected).filter(|(kind, _)| *kind == fleet_v1beta1::kinds::ENVELOPES.cluster.name);
    let names = envelopes.filter_map(|(_, name)| name.strip_prefix(ENVELOPE_PREFIX));
    let modules: std::collections::BTreeSet<_> = names.filter(|name| !name.starts_with("code-")).collect();
    modules.into_iter().map(Into::into).collect()
}

fn judge_scheduling(placement: &mut Placement, scheduled: &Condition, selects_nothing: bool) {
    let message = without_warnings(&scheduled.message);
    if scheduled.reason == INVALID_SELECTORS {
        placement.note(State::Failed, message);
        placement.replace_available(State::Held, message);
    } else if scheduled.reason == REMOVAL_HELD {
        placement.note(State::Held, message);
        placement.replace_available(State::Held, message);
    } else if message.contains(HELD_WORDS) {
        placement.note(State::Held, message);
    } else if !is_true(scheduled) {
        placement.note(State::Waiting, message);
    } else if selects_nothing {
        placement.note(State::Failed, "It selects nothing");
        placement.replace_available(State::Failed, "It selects nothing");
    }
    if let Some(warning) = messages::warning_in(&scheduled.message) {
        placement.note(State::Available, warning);
    }
}

fn judge_history(placement: &mut Placement, history: &History) {
    let Some(latest) = history.latest() else { return };
    if latest.is_outdated() {
        placement.note(State::Waiting, "A change on the hub waits for the next snapshot");
    }
    let Some(retirement) = latest.retirement() else { return };
    let has_failed = latest.failure().is_some();
    placement.note(if has_failed { State::Failed } else { State::Held }, &retirement);
    if has_failed && latest.returns_to().is_none() {
        for cell in placement.cells.values_mut().filter(|cell| cell.state == State::RollingOut) {
            cell.state = State::Failed;
        }
    }
}

/// An entry's conditions end with the first stage that has not passed.
fn cell(entry: &ClusterStatus, generation: Option<i64>) -> Cell {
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
        (APPLIED, _)
            if !troubles.is_empty()
                && troubles.iter().all(|it| it.kind != TroubleKind::Refused)
                && changed().next().is_some() =>
        {
            (State::Drifted, drift())
        }
        _ => (State::Failed, said),
    };
    let warnings = entry.conditions.iter().skip(1).filter_map(|condition| messages::warning_in(&condition.message));
    Cell {
        state,
        message,
        since: Some(last.last_transition_time.0),
        is_leftover: false,
        warnings: warnings.map(Into::into).collect(),
        troubles,
    }
}

fn unavailable(entry: &ClusterStatus, available: &Condition, said: String) -> (State, String) {
    // The two conditions are written together, so a later time means that it was available in between.
    let applied = conditions::find(&entry.conditions, APPLIED);
    if applied.is_some_and(|applied| applied.last_transition_time < available.last_transition_time) {
        (State::Failed, format!("It is no longer available: {said}"))
    } else if entry.troubles.failed_placements.iter().any(|failed| failed.condition.reason == MANIFEST_FAILED) {
        (State::Failed, said)
    } else {
        (State::RollingOut, said)
    }
}
