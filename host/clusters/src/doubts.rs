//! The objects that a reader wrote to with no clear answer.
//!
//! Such a write may have landed without reaching the cache. The retry then sees the old object and may find nothing to do,
//! and the late event would wake nobody if it touches only paths that the reader ignores, such as its own status.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::{ObjectKey, Subscription};

/// Longer than a silent watch goes unnoticed.
const LIFETIME: Duration = Duration::from_secs(3600);
const MOST: usize = 20_000;

/// By cache and object. Each wakes the reader on any change of its object, and outlasts the pass.
#[derive(Default)]
pub(crate) struct Doubts(Mutex<HashMap<(u64, ObjectKey), (Instant, Subscription)>>);

impl Doubts {
    pub fn raise(&self, cache: u64, key: ObjectKey, subscription: Subscription) {
        let mut doubts = self.0.lock();
        if doubts.len() < MOST {
            doubts.insert((cache, key), (Instant::now(), subscription));
        }
    }

    /// The answer to a later write covers the earlier one.
    pub fn settle(&self, cache: u64, key: &ObjectKey) {
        self.0.lock().remove(&(cache, key.clone()));
    }

    pub fn inherit(&self, earlier: &Self) {
        let earlier = std::mem::take(&mut *earlier.0.lock());
        self.0.lock().extend(earlier.into_iter().filter(|(_, (raised, _))| raised.elapsed() < LIFETIME));
    }
}
