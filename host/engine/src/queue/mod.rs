//! A Module's work queue, shared between all that enqueue keys and the one task that starts them.

mod schedule;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use wasmfleet_clusters::{Cause, Notifier};

use self::schedule::Schedule;
pub(crate) use self::schedule::{OwnWrites, Position, Priority, QueueResult, WorkResult};
use crate::util::clock::Clock;
use crate::util::key::Key;

const CAUSES_KEPT: usize = 4;

/// Why a key is being reconciled. With no cause, it is a resync or else the key's timer.
pub(crate) struct Trigger {
    pub priority: Priority,
    /// Only the first few are kept.
    pub causes: Vec<Cause>,
    pub waited: Duration,
}

struct Contents {
    schedule: Schedule<Key>,
    causes: HashMap<Key, Vec<Cause>>,
}

/// Its lock is taken under those of the caches, so nothing here touches a cache.
pub(crate) struct WorkQueue {
    contents: Mutex<Contents>,
    changed: Notify,
    clock: Arc<dyn Clock>,
}

impl WorkQueue {
    pub fn new(clock: Arc<dyn Clock>) -> Self {
        let contents = Contents { schedule: Schedule::new(), causes: HashMap::new() };
        Self { contents: Mutex::new(contents), changed: Notify::new(), clock }
    }

    pub fn enqueue(&self, key: &Key, priority: Priority, cause: &Cause) {
        let mark = cause.mark();
        self.edit(|Contents { schedule, causes }| {
            schedule.enqueue(key, priority, mark, self.clock.now());
            if priority == Priority::Change {
                let kept = causes.entry(key.clone()).or_insert_with(|| Vec::with_capacity(1));
                // Several reads can cover one object.
                let is_known = mark.is_some() && kept.iter().any(|known| known.mark() == mark);
                if kept.len() < CAUSES_KEPT && !is_known {
                    kept.push(cause.clone());
                }
            }
        });
    }

    pub fn notifier(self: &Arc<Self>, key: Key, priority: Priority) -> Notifier {
        let queue = self.clone();
        Arc::new(move |cause| queue.enqueue(&key, priority, cause))
    }

    /// Enqueues the known keys that `is_wanted` picks, behind all changes.
    pub fn resync(&self, is_wanted: impl Fn(&Key) -> bool) {
        self.edit(|Contents { schedule, .. }| {
            let keys: Vec<_> = schedule.keys().filter(|key| is_wanted(key)).cloned().collect();
            for key in &keys {
                schedule.enqueue(key, Priority::Resync, None, self.clock.now());
            }
        });
    }

    /// Whether resyncs leave most of the CPU to changes, for as long as those keep coming.
    pub fn pace_resyncs(&self, is_paced: bool) {
        self.edit(|contents| contents.schedule.paces_resyncs = is_paced);
    }

    /// How long until [`Self::start`] has a key, if nothing is enqueued before.
    pub fn due_in(&self) -> Option<Duration> {
        let now = self.clock.now();
        self.contents.lock().schedule.next_due(now).map(|due| due.saturating_duration_since(now))
    }

    /// Returns once [`Self::start`] has a key.
    pub async fn due(&self) {
        loop {
            match self.due_in() {
                Some(Duration::ZERO) => return,
                Some(wait) => drop(tokio::time::timeout(wait, self.changed.notified()).await),
                None => self.changed.notified().await,
            }
        }
    }

    pub fn start(&self) -> Option<(Key, Trigger)> {
        let mut contents = self.contents.lock();
        let (key, priority) = contents.schedule.start(self.clock.now())?;
        let causes = contents.causes.remove(&key).unwrap_or_default();
        wasmfleet_clusters::shrink(&mut contents.causes);
        let waited = contents.schedule.waited(&key);
        Some((key, Trigger { priority, causes, waited }))
    }

    pub fn finish(&self, key: &Key, result: &WorkResult) -> QueueResult {
        self.edit(|Contents { schedule, causes }| {
            let is_quiet = |cause: &Cause| cause.mark().is_some_and(|mark| result.own_writes.get(&mark) == Some(&true));
            if let Some(kept) = causes.get_mut(key) {
                kept.retain(|cause| !is_quiet(cause));
                if kept.is_empty() {
                    causes.remove(key);
                }
            }
            schedule.finish(key, result, self.clock.now())
        })
    }

    pub fn keys(&self) -> Vec<Key> {
        self.contents.lock().schedule.keys().cloned().collect()
    }

    pub fn position(&self, key: &Key) -> Option<Position> {
        self.contents.lock().schedule.position(key)
    }

    pub fn for_each_key(&self, mut visit: impl FnMut(&Key, Position)) {
        for (key, position) in self.contents.lock().schedule.positions() {
            visit(key, position);
        }
    }

    pub fn depth(&self) -> usize {
        self.contents.lock().schedule.depth()
    }

    fn edit<T>(&self, edit: impl FnOnce(&mut Contents) -> T) -> T {
        let result = edit(&mut self.contents.lock());
        self.changed.notify_one();
        result
    }
}
