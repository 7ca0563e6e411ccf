//! A placement of the current API. Its status has an entry for each picked member, so a large fleet can be shown
//! without its bindings, of which there is one for each cell.

mod cells;
pub mod runs;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fleet_rules::messages::{self, without_warnings};
use fleet_rules::modules::ENVELOPE_PREFIX;
use fleet_v1beta1::binding::{self, Binding};
use fleet_v1beta1::history::History;
use fleet_v1beta1::rollback::{DEFAULT_DEADLINE, Terms};
use fleet_v1beta1::run::Run;
use fleet_v1beta1::snapshot::HELD_WORDS;
use fleet_v1beta1::stage::{
    INVALID_SELECTORS, LEFTOVER_WORDS, REMOVAL_HELD, ROLLOUT_STARTED, SCHEDULED, STALLED_WORDS, is_true,
};
use fleet_v1beta1::troubles::SHORTENED;
use k8s_openapi::jiff::Timestamp;
use wasmfleet_sdk::{Condition, MetaExt, conditions};

use super::{Cell, Choice, NOT_SEEN, Placement, PlacementId};
use crate::State;
use crate::api::FleetApi;

/// A rollout to more members is not worth watching all of its bindings, only to learn how well the waiting ones are.
const MAX_MEMBERS_FOLLOWED: usize = 200;

/// What the placement's own object says.
pub struct Report {
    placement: Placement,
    /// The index of each member's snapshot, if the strategy is `External`.
    indexes: BTreeMap<String, String>,
    /// The message that says why members are kept which the policy no longer picks.
    hold: Option<String>,
    /// The members whose entry says only that they lack the latest snapshot.
    behind: BTreeSet<String>,
    /// Whether the status had no room for all that the members report.
    is_shortened: bool,
    deadline: Option<Duration>,
    /// Whether the status leaves something open, about those members or about some that have no entry.
    pub needs_bindings: bool,
}

/// The objects beside the placement.
pub struct Surroundings<'a> {
    pub history: &'a History,
    /// The one that counts.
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
        let (mut indexes, mut behind) = (BTreeMap::new(), BTreeSet::new());
        for entry in &status.placement_statuses {
            let Some(member) = &entry.cluster_name else { continue };
            placement.cells.insert(member.clone(), cells::of_entry(entry, metadata.generation));
            if entry.conditions.last().is_some_and(|last| last.type_ == ROLLOUT_STARTED && last.status == "False") {
                behind.insert(member.clone());
            }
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
        let saying = |words: &str| status.conditions.iter().find(|condition| condition.message.contains(words));
        if STALLED_WORDS.into_iter().any(|words| saying(words).is_some()) {
            // The warning itself is among the notes, or the members' warnings.
            placement.state = placement.state.max(State::Held);
        }
        let is_shortened = saying(SHORTENED).is_some();
        if is_shortened {
            placement.note(State::Available, SHORTENED);
        }
        placement.heed_doubts(&status.conditions);
        let deadline = Terms::of(&[metadata]).unwrap_or_default().deadline;
        let may_have_leftovers = hold.is_some() || saying(LEFTOVER_WORDS).is_some() || placement.cells.is_empty();
        let needs_bindings =
            may_have_leftovers || is_shortened || (!behind.is_empty() && placement.cells.len() <= MAX_MEMBERS_FOLLOWED);
        Self { placement, indexes, hold: hold.map(Into::into), behind, is_shortened, deadline, needs_bindings }
    }

    pub fn complete(&self, Surroundings { history, run, bindings, now }: &Surroundings) -> Placement {
        let mut placement = self.placement.clone();
        for binding in bindings.iter().filter(|binding| binding.was_ever_bound()) {
            self.add_binding(&mut placement, binding);
        }
        if !placement.is_external {
            judge_history(&mut placement, history);
        } else if let Some(run) = run {
            runs::judge(&mut placement, run, &self.indexes);
        } else {
            for cell in placement.cells.values_mut().filter(|cell| cell.state == State::Waiting) {
                cell.message = "The strategy is External, and no staged update run has been started".into();
            }
        }
        placement.notes.extend(history.pause().filter(|pause| !placement.notes.contains(pause)));
        let of_run = run.and_then(|run| Terms::of(&[&run.metadata]).ok()?.deadline);
        let deadline = of_run.or(self.deadline).unwrap_or(DEFAULT_DEADLINE);
        for cell in placement.cells.values_mut().filter(|cell| cell.state == State::RollingOut) {
            if cell.since.is_some_and(|since| now.duration_since(since).as_secs_f64() > deadline.as_secs_f64()) {
                cell.state = State::Failed;
                cell.message = format!("It has not become available within {}s: {}", deadline.as_secs(), cell.message);
            }
        }
        placement
    }

    fn add_binding(&self, placement: &mut Placement, binding: &Binding) {
        let member = &binding.spec.target_cluster;
        let Some(cell) = placement.cells.get_mut(member) else {
            placement.cells.insert(member.clone(), self.without_entry(binding));
            return;
        };
        let Some(reported) = cells::of_binding(binding).filter(|_| binding.is_picked()) else { return };
        if self.behind.contains(member) {
            cells::add_earlier(cell, reported);
        } else if self.is_shortened && reported.state != State::Available && cell.state != State::Silent {
            *cell = reported;
        }
    }

    fn without_entry(&self, binding: &Binding) -> Cell {
        let refusal = binding.current(ROLLOUT_STARTED).filter(|started| !is_true(started));
        let leftover = |state, message: &str| Cell { is_leftover: true, ..Cell::new(state, message) };
        if binding.metadata.is_deleting() {
            leftover(State::Waiting, "Its objects are being removed")
        } else if binding.spec.state == binding::State::Unscheduled {
            let cause = refusal.map_or("the rollout has not removed them yet", |refusal| &refusal.message);
            leftover(State::Waiting, &format!("It {LEFTOVER_WORDS}: {cause}"))
        } else if let Some(hold) = &self.hold {
            leftover(State::Held, hold)
        } else {
            // The status lists no member while the scheduler has yet to decide on an edit.
            let mut cell = Cell::new(State::Waiting, NOT_SEEN);
            if let Some(reported) = cells::of_binding(binding) {
                cells::add_earlier(&mut cell, reported);
            }
            cell
        }
    }
}

fn placed_modules(placement: &fleet_v1beta1::placement::Placement) -> Vec<String> {
    let selectors = placement.spec.resource_selectors.iter().map(|it| (it.kind.as_str(), it.name.as_str()));
    let selected = placement.status.selected_resources.iter().map(|it| (it.kind.as_str(), it.name.as_str()));
    let envelopes = selectors.chain(selected).filter(|(kind, _)| *kind == fleet_v1beta1::kinds::ENVELOPES.cluster.name);
    let names = envelopes.filter_map(|(_, name)| name.strip_prefix(ENVELOPE_PREFIX));
    let modules: BTreeSet<_> = names.filter(|name| !name.starts_with("code-")).collect();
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
