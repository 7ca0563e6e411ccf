//! Lines about a Module that several commands print.

use wasmfleet_engine::api::{Counts, Module, ON_PROBATION, PROVEN, TRIED, Truth};

/// What an outage has left out of the probation.
pub fn untried(module: &Module) -> Option<String> {
    let holding = [PROVEN, TRIED].into_iter().filter_map(|name| module.status.condition(name));
    holding
        .filter(|condition| condition.status == Truth::True)
        .map(|condition| condition.message.clone())
        .find(|message| !message.is_empty())
}

/// Whatever is not as it should be.
pub fn notes(module: &Module) -> Vec<String> {
    if !module.is_observed() {
        return vec!["no host has seen this spec yet".into()];
    }
    let unsound = module.status.conditions.iter().filter(|condition| {
        condition.status != Truth::True && !condition.message.is_empty() && condition.reason != ON_PROBATION
    });
    let mut notes: Vec<_> = unsound.map(|condition| format!("{}: {}", condition.reason, condition.message)).collect();
    let active = module.status.revisions.active.as_ref().map(|active| &active.id);
    if let Some(trap) = module.status.last_trap.as_ref().filter(|trap| Some(&trap.revision) == active)
        && !notes.iter().any(|note| note.contains(&trap.message))
    {
        notes.push(format!("last trap, at {}: {} {}: {}", trap.time, trap.controller, trap.key, trap.message));
    }
    notes
}

pub fn preview_summary(id: &str, Counts { keys, covered, failures, creates, changes, deletes }: &Counts) -> String {
    let differences = match creates + changes + deletes {
        0 => "shows no difference".into(),
        _ => format!("would create {creates}, change {changes} and delete {deletes}"),
    };
    format!("candidate {id} {differences}; it was previewed on {covered} of {keys} keys, and fails on {failures}")
}
