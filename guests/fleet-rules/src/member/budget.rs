//! Keeps slow requests, as to a webhook that never answers, from using up a reconcile's time.

use std::collections::BTreeSet;
use std::time::Duration;

use wasmfleet_sdk::now_precisely;

use crate::ResourceId;

const SLOW: Duration = Duration::from_secs(3);

/// Only the time of slow requests counts, so a large Work on a healthy member is done in one reconcile.
pub struct SlowRequestBudget {
    left: Duration,
    slow_kinds: BTreeSet<(String, String)>,
}

impl SlowRequestBudget {
    pub fn new(slow_time: Duration) -> Self {
        Self { left: slow_time, slow_kinds: BTreeSet::new() }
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
