//! A placement of the older API. Its status speaks of the fleet as a whole, so the members' Works are needed unless
//! all is well. That API has no word on availability, and what is applied counts as available.

use fleet_api::{APPLIED, ClusterResourcePlacement, HELD_WORDS, NOT_ALL_APPLIED, Work};
use fleet_rules::membership::liveness::SILENT_WORDS;
use fleet_rules::membership::member_namespace;
use fleet_rules::messages::{self, without_warnings};
use fleet_v1beta1::stage::{NO_REPORT, SCHEDULED, is_true};
use wasmfleet_sdk::{Condition, MetaExt, conditions};

use super::{Cell, Choice, NOT_SEEN, Placement, PlacementId, Trouble, TroubleKind};
use crate::State;
use crate::api::FleetApi;

fn current<'a>(placement: &'a ClusterResourcePlacement, name: &str) -> Option<&'a Condition> {
    conditions::find(&placement.status.conditions, name)
        .filter(|condition| condition.observed_generation == placement.metadata.generation)
}

pub fn needs_works(placement: &ClusterResourcePlacement) -> bool {
    // A large fleet mostly has a silent member, which alone is no reason to read every Work.
    let is_plain = |applied: &Condition| match applied.status.as_str() {
        "True" => messages::warning_in(&applied.message).is_none(),
        "Unknown" => applied.message.contains(SILENT_WORDS) && !applied.message.contains(NOT_ALL_APPLIED),
        _ => false,
    };
    let is_scheduled = current(placement, SCHEDULED).is_some_and(is_true);
    placement.metadata.is_deleting() || !is_scheduled || !current(placement, APPLIED).is_some_and(is_plain)
}

pub fn read(object: &ClusterResourcePlacement, works: &[Work]) -> Placement {
    let id = PlacementId { name: object.metadata.name().into(), api: FleetApi::V1alpha1 };
    let mut placement = Placement::new(id, Choice::V1alpha1(object.spec.policy.clone()));
    placement.wanted = object.spec.policy.cluster_names.iter().collect::<std::collections::BTreeSet<_>>().len();
    let by_namespace: std::collections::BTreeMap<_, _> = works.iter().map(|it| (it.metadata.namespace(), it)).collect();
    for member in &object.status.target_clusters {
        let cell = match by_namespace.get(member_namespace(member).as_str()) {
            Some(work) => cell(work),
            None if needs_works(object) => from_status(object, member),
            None => Cell::default(),
        };
        placement.cells.insert(member.clone(), cell);
    }
    match current(object, SCHEDULED) {
        _ if object.metadata.is_deleting() => {
            placement.note(State::Waiting, "It is being deleted");
            placement.replace_available(State::Waiting, "Its objects are being removed");
        }
        None => {
            placement.note(State::Waiting, NOT_SEEN);
            placement.replace_available(State::Waiting, NOT_SEEN);
        }
        Some(scheduled) => {
            let message = without_warnings(&scheduled.message);
            if scheduled.status == "Unknown" {
                placement.note(State::RollingOut, message);
                placement.replace_available(State::Waiting, message);
            } else if !is_true(scheduled) {
                let state = if message.contains(HELD_WORDS) {
                    State::Held
                } else if placement.cells.is_empty() && message.starts_with("no member") {
                    State::Waiting
                } else {
                    State::Failed
                };
                placement.note(state, message);
                placement.replace_available(State::Held, message);
            }
            placement.note(State::Available, messages::warning_in(&scheduled.message).unwrap_or_default());
        }
    }
    placement.heed_doubts(&object.status.conditions);
    placement
}

fn refused(object: String, condition: &Condition) -> Trouble {
    Trouble { object, kind: TroubleKind::Refused, message: condition.message.clone(), fields: Vec::new() }
}

fn failed(troubles: Vec<Trouble>, fallback: &str) -> Cell {
    let message = troubles.first().map_or(fallback.into(), |first| format!("{}: {}", first.object, first.message));
    Cell { troubles, ..Cell::new(State::Failed, message) }
}

fn cell(work: &Work) -> Cell {
    let applied = conditions::find(work.head().conditions, APPLIED)
        .filter(|applied| applied.observed_generation >= work.metadata.generation && !work.metadata.is_deleting());
    let (Some(applied), Some(status)) = (applied, &work.status) else { return Cell::new(State::RollingOut, NO_REPORT) };
    let troubles = status.manifest_conditions.iter().filter_map(|manifest| {
        let refusal = conditions::find(&manifest.conditions, APPLIED).filter(|applied| !is_true(applied))?;
        Some(refused(manifest.identifier.object().to_string(), refusal))
    });
    let cell =
        if is_true(applied) { Cell::default() } else { failed(troubles.collect(), without_warnings(&applied.message)) };
    let warnings = messages::warning_in(&applied.message).into_iter().map(Into::into).collect();
    Cell { since: Some(applied.last_transition_time.0), warnings, ..cell }
}

/// For a member whose Work is missing, or hidden from the user.
fn from_status(placement: &ClusterResourcePlacement, member: &str) -> Cell {
    let failures = placement.status.failed_placements.iter().filter(|failure| failure.cluster_name == member);
    let troubles: Vec<_> = failures.map(|failure| refused(failure.resource.to_string(), &failure.condition)).collect();
    if !troubles.is_empty() {
        failed(troubles, "")
    } else if current(placement, APPLIED).is_some_and(is_true) {
        Cell::default()
    } else {
        Cell::new(State::Waiting, "Its Work is not written yet, or cannot be read")
    }
}
