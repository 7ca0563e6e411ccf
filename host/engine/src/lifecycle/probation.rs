//! Gathers what the runner knows for the assessment of a revision on probation.

use super::assessment::Assessment;
use super::trial::{Fallback, Trial};
use crate::primary::{Key, Primary};
use crate::runner::{Services, Serving};

/// Also ends the probation, if it `is_due` and nothing is in the way.
pub(super) fn assess(trial: &Trial, serving: &Serving, services: &Services, is_due: bool) -> Assessment {
    let earlier = trial.fallback.as_ref().map(|fallback| Primary::all_of(&fallback.original));
    let (mut unreachable, mut cut_off) = (Vec::new(), None);
    for primary in &serving.primaries {
        // A controller that the last good revision lacks could name a dead cluster by mistake.
        let is_new = earlier.as_ref().is_some_and(|earlier| earlier.iter().all(|old| old.id != primary.id));
        match primary.check() {
            Ok(()) => {}
            Err(None) => return Assessment::Sweeping,
            Err(Some(cause)) if is_new || !primary.is_cut_off(services) => return Assessment::Blocked(cause),
            Err(Some(cause)) => {
                unreachable.push(primary);
                cut_off.get_or_insert(cause);
            }
        }
    }
    // Only now, since a primary that has just passed its check has only just brought its keys.
    let mut keys = services.inbox.keys();
    keys.retain(|key| !unreachable.iter().any(|primary| primary.covers(key)));
    let selects_nothing = keys.is_empty() && !serving.primaries.is_empty();
    let dropped = if selects_nothing { dropped_keys(trial, services) } else { Vec::new() };
    trial.assess(&keys, &dropped, cut_off.as_deref(), is_due)
}

/// The keys from before the swap that the last good revision would still have, as far as the caches know.
fn dropped_keys(trial: &Trial, services: &Services) -> Vec<Key> {
    let Some(Fallback { original, .. }) = &trial.fallback else { return Vec::new() };
    let primaries = Primary::all_of(original);
    let would_have = |key: &Key| {
        let Some(primary) = primaries.iter().find(|primary| primary.covers(key)) else { return false };
        let controller = &original.description.controllers[primary.index];
        let cluster = services.host.clusters.get(controller.cluster.as_deref());
        let cached = cluster.ok().and_then(|cluster| cluster.peek(&controller.primary, &key.object));
        cached.is_none_or(|object| object.is_some_and(|object| original.filters[primary.index].selects(&object)))
    };
    trial.earlier_keys().into_iter().filter(would_have).collect()
}
