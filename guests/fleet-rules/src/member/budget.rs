//! Keeps slow requests, as to a webhook that never answers, from using up a reconcile's time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use wasmfleet_sdk::{Error, Result, now_precisely};

use crate::ResourceId;

const SLOW: Duration = Duration::from_secs(3);

/// Only the time of slow requests counts, so a large Work on a healthy member is done in one reconcile.
pub struct SlowRequestBudget {
    left: Duration,
    slow_kinds: BTreeSet<(String, String)>,
    slow_failures: BTreeMap<(String, String), Error>,
}

impl SlowRequestBudget {
    pub fn new(slow_time: Duration) -> Self {
        Self { left: slow_time, slow_kinds: BTreeSet::new(), slow_failures: BTreeMap::new() }
    }

    /// Runs a request about these objects.
    pub fn time<'a, T>(&mut self, about: impl IntoIterator<Item = &'a ResourceId>, request: impl FnOnce() -> T) -> T {
        let began = now_precisely();
        let answer = request();
        let took = Duration::try_from(now_precisely().duration_since(began)).unwrap_or_default();
        if took >= SLOW {
            self.left = self.left.saturating_sub(took);
            self.slow_kinds.extend(about.into_iter().map(|id| (id.group.clone(), id.kind.clone())));
        }
        answer
    }

    /// A kind that takes long to fail, as when its conversion webhook is down, is tried once. Its other objects get the
    /// same error.
    pub fn fail_once_per_kind<T>(&mut self, id: &ResourceId, request: impl FnOnce() -> Result<T>) -> Result<T> {
        let kind = (id.group.clone(), id.kind.clone());
        if let Some(failure) = self.slow_failures.get(&kind) {
            return Err(failure.clone());
        }
        let answer = self.time([id], request);
        if let Err(failure) = &answer
            && self.is_slow(id)
            && failure.from_host().is_some()
        {
            self.slow_failures.insert(kind, failure.clone());
        }
        answer
    }

    pub fn is_slow(&self, id: &ResourceId) -> bool {
        self.slow_kinds.iter().any(|(group, kind)| id.group_kind() == (group, kind))
    }

    pub fn is_out_of_time(&self) -> bool {
        self.left.is_zero()
    }
}

/// Starts the list at a random item, so that items which fail slowly do not always starve the same later ones.
pub fn rotate_randomly<T>(items: &mut [T]) {
    if !items.is_empty() {
        items.rotate_left(usize::from(u16::from_le_bytes(wasmfleet_sdk::random())) % items.len());
    }
}
