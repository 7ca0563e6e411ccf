//! Finding Modules, and what is said about one.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use serde::de::DeserializeOwned;
use wasmfleet_clusters::{Cluster, Error, Objects};
use wasmfleet_engine::api::{
    API_VERSION, ATTACHED, AUTHORIZED, Condition, Counts, EXCLUSIVE, KIND, Module, ON_PROBATION, PASSING, PROVEN,
    READY, ROLLED_BACK, SUSPENDED, SYNCED, Source, TRIED, Truth,
};

use crate::State;

const DIGEST_SHOWN: usize = "sha256:".len() + 12;
pub const PREVIEW_LIMIT: &str =
    "A preview sees one reconcile of each key, and not what would follow from that reconcile's writes.";

pub async fn api(cluster: &Arc<Cluster>) -> Result<Objects> {
    cluster.objects(API_VERSION, KIND, None).await.map_err(|error| match error {
        Error::UnknownKind(_) => {
            anyhow!("no wasmfleet host has run on this cluster yet; start one with `wasmfleet run`")
        }
        other => other.into(),
    })
}

pub async fn existing<T: DeserializeOwned>(modules: &Objects, name: &str) -> Result<T> {
    crate::api::existing(modules, name, "there is no Module").await
}

pub fn short_digest(digest: &str) -> String {
    digest.chars().take(DIGEST_SHOWN).collect()
}

pub fn source(source: &Source) -> String {
    match source {
        Source::Builtin(name) => format!("builtin {name}"),
        Source::Stored { digest } => format!("stored {}", short_digest(digest)),
        Source::Oci { reference, .. } => match reference.split_once('@') {
            Some((name, digest)) => format!("oci {name}@{}", short_digest(digest)),
            None => format!("oci {reference}"),
        },
    }
}

/// The first condition that does not hold. A probation that is going well is no fault.
pub fn fault(module: &Module) -> Option<String> {
    if !module.is_observed() {
        return Some("no host has seen its spec".into());
    }
    let holds = |condition: &Condition| match condition.status {
        Truth::True => true,
        Truth::Unknown => condition.reason == ON_PROBATION || condition.r#type == TRIED,
        Truth::False => false,
    };
    let broken = module.status.conditions.iter().find(|condition| !holds(condition))?;
    Some(format!("{} is {:?}", broken.r#type, broken.status))
}

/// Where a swap stands.
pub fn progress(module: &Module) -> Vec<String> {
    let probation = module.status.conditions.iter().filter(|condition| condition.reason == ON_PROBATION);
    let preview =
        module.status.candidate.iter().map(|candidate| preview_summary(&candidate.record.id, &candidate.counts));
    probation
        .map(|condition| format!("on probation; {}", condition.message))
        .chain(untried(module))
        .chain(preview)
        .collect()
}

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

/// The active revision's, or else the spec's.
pub fn running_source(module: &Module) -> &Source {
    module.status.revisions.active.as_ref().map_or(&module.spec.revision.source, |active| &active.revision.source)
}

/// A word for how it is, and the state of a placement that this is most like.
pub fn state(module: &Module) -> (State, &'static str) {
    let status = &module.status;
    let is_false = |name| status.condition(name).is_some_and(|condition| condition.status == Truth::False);
    match status.condition(READY).filter(|_| module.is_observed()) {
        None => (State::Waiting, "not seen"),
        Some(ready) if ready.reason == SUSPENDED => (State::Held, "suspended"),
        Some(ready) if ready.reason == ROLLED_BACK => (State::Failed, "rolled back"),
        Some(ready) if ready.status == Truth::Unknown => (State::RollingOut, "loading"),
        _ if is_false(READY) => (State::Failed, "not ready"),
        _ if is_false(ATTACHED) => (State::Failed, "not attached"),
        _ if [SYNCED, PASSING, AUTHORIZED, TRIED, EXCLUSIVE].into_iter().any(is_false) => (State::Failed, "failing"),
        _ if status.revisions.is_on_probation() => (State::RollingOut, "on probation"),
        _ => (State::Available, "serving"),
    }
}
