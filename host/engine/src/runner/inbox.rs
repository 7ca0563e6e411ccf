//! A module's queue, shared between those who wake keys and the one task that starts them.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;
use wasmfleet_clusters::{Cause, Waker};

use crate::primary::Key;
use crate::queue::{Ending, Fate, Priority, Queue, Standing};

const CAUSES_KEPT: usize = 4;

/// Why a key has its turn. With no cause, it is a sweep or else the key's timer.
pub(crate) struct Woken {
    pub priority: Priority,
    /// The first few.
    pub causes: Vec<Cause>,
    pub waited: Duration,
}

struct Waiting {
    queue: Queue<Key>,
    causes: HashMap<Key, Vec<Cause>>,
}

/// Its lock is taken under those of the caches, so nothing here touches a cache.
pub(crate) struct Inbox {
    waiting: Mutex<Waiting>,
    changed: Notify,
    stopped_at: OnceLock<Instant>,
    skipped_ms: AtomicU64,
}

impl Inbox {
    pub fn new() -> Self {
        Self {
            waiting: Mutex::new(Waiting { queue: Queue::new(), causes: HashMap::new() }),
            changed: Notify::new(),
            stopped_at: OnceLock::new(),
            skipped_ms: AtomicU64::new(0),
        }
    }

    /// For tests of a guest. From the first call on, timers run down by this alone.
    pub fn skip(&self, time: Duration) {
        self.stopped_at.get_or_init(Instant::now);
        self.skipped_ms.fetch_add(time.as_micros().div_ceil(1000) as u64, Ordering::Relaxed);
    }

    pub fn skipped(&self) -> Duration {
        Duration::from_millis(self.skipped_ms.load(Ordering::Relaxed))
    }

    pub fn now(&self) -> Instant {
        self.stopped_at.get().map_or_else(Instant::now, |stopped| *stopped + self.skipped())
    }

    pub fn wake(&self, key: &Key, priority: Priority, cause: &Cause) {
        let mark = cause.mark();
        self.edit(|Waiting { queue, causes }| {
            queue.wake(key, priority, mark);
            if priority == Priority::Change {
                let kept = causes.entry(key.clone()).or_default();
                // Several reads can cover one object.
                let is_known = mark.is_some() && kept.iter().any(|known| known.mark() == mark);
                kept.extend((kept.len() < CAUSES_KEPT && !is_known).then(|| cause.clone()));
            }
        });
    }

    pub fn waker(self: &Arc<Self>, key: Key, priority: Priority) -> Waker {
        let inbox = self.clone();
        Arc::new(move |cause| inbox.wake(&key, priority, cause))
    }

    /// Wakes the known keys that `concerned` picks.
    pub fn sweep(&self, concerned: impl Fn(&Key) -> bool) {
        self.edit(|Waiting { queue, .. }| {
            let keys: Vec<_> = queue.keys().filter(|key| concerned(key)).cloned().collect();
            keys.iter().for_each(|key| queue.wake(key, Priority::Sweep, None));
        });
    }

    /// How long until [`Self::start`] has a key, if nothing is woken before.
    pub fn due_in(&self) -> Option<Duration> {
        let now = self.now();
        self.waiting.lock().queue.next_due(now).map(|due| due.saturating_duration_since(now))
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

    pub fn start(&self) -> Option<(Key, Woken)> {
        let mut waiting = self.waiting.lock();
        let (key, priority) = waiting.queue.start(self.now())?;
        let causes = waiting.causes.remove(&key).unwrap_or_default();
        wasmfleet_clusters::shrink(&mut waiting.causes);
        let waited = waiting.queue.waited(&key);
        Some((key, Woken { priority, causes, waited }))
    }

    pub fn finish(&self, key: &Key, ending: &Ending) -> Fate {
        self.edit(|Waiting { queue, causes }| {
            let is_quiet = |cause: &Cause| cause.mark().is_some_and(|mark| ending.own_writes.get(&mark) == Some(&true));
            if let Some(kept) = causes.get_mut(key) {
                kept.retain(|cause| !is_quiet(cause));
                if kept.is_empty() {
                    causes.remove(key);
                }
            }
            queue.finish(key, ending, self.now())
        })
    }

    pub fn keys(&self) -> Vec<Key> {
        self.waiting.lock().queue.keys().cloned().collect()
    }

    pub fn standing(&self, key: &Key) -> Option<Standing> {
        self.waiting.lock().queue.standing(key)
    }

    pub fn survey(&self, mut visit: impl FnMut(&Key, Standing)) {
        self.waiting.lock().queue.standings().for_each(|(key, standing)| visit(key, standing));
    }

    pub fn depth(&self) -> usize {
        self.waiting.lock().queue.depth()
    }

    fn edit<T>(&self, edit: impl FnOnce(&mut Waiting) -> T) -> T {
        let result = edit(&mut self.waiting.lock());
        self.changed.notify_one();
        result
    }
}
