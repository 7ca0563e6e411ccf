//! The objects that a reader wrote to with an unknown outcome.
//!
//! Such a write may have landed without reaching the cache. The retry then sees the old object and may find nothing to
//! do, and the late event would trigger nobody if it touches only paths that the reader ignores, such as its own
//! status.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{ObjectKey, Subscription};

/// This is longer than a silent watch goes unnoticed.
const LIFETIME: Duration = Duration::from_secs(3600);
const MAX_OBJECTS: usize = 20_000;

/// Subscriptions by cache and object. Each triggers the reader on any change of its object, and outlasts the reconcile.
#[derive(Default)]
pub(crate) struct UnknownWrites(Mutex<HashMap<(u64, ObjectKey), (Instant, Subscription)>>);

impl UnknownWrites {
    pub fn add(&self, cache: u64, key: ObjectKey, subscription: Subscription) {
        let mut unknown_writes = self.0.lock();
        if unknown_writes.len() < MAX_OBJECTS {
            unknown_writes.insert((cache, key), (Instant::now(), subscription));
        }
    }

    /// The answer to a later write covers the earlier one.
    pub fn resolve(&self, cache: u64, key: &ObjectKey) {
        self.0.lock().remove(&(cache, key.clone()));
    }

    pub fn inherit(&self, earlier: &Self) {
        let earlier = std::mem::take(&mut *earlier.0.lock());
        self.0.lock().extend(earlier.into_iter().filter(|(_, (added, _))| added.elapsed() < LIFETIME));
    }
}
