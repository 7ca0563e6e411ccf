//! A module's queue, shared between those who wake keys and the one task that starts them.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::Notify;
use wasmfleet_clusters::Waker;

use crate::primary::Key;
use crate::queue::{Ending, Fate, Priority, Queue};

/// Its lock is taken under those of the caches, so nothing here touches a cache.
pub(crate) struct Inbox {
    queue: Mutex<Queue<Key>>,
    changed: Notify,
}

impl Inbox {
    pub fn new() -> Self {
        Self { queue: Mutex::new(Queue::new()), changed: Notify::new() }
    }

    pub fn wake(&self, key: &Key, priority: Priority, cause: Option<u64>) {
        self.edit(|queue| queue.wake(key, priority, cause));
    }

    pub fn waker(self: &Arc<Self>, key: Key, priority: Priority) -> Waker {
        let inbox = self.clone();
        Arc::new(move |cause| inbox.wake(&key, priority, cause))
    }

    /// Wakes the known keys that `concerned` picks.
    pub fn sweep(&self, concerned: impl Fn(&Key) -> bool) {
        self.edit(|queue| {
            let keys: Vec<_> = queue.keys().filter(|key| concerned(key)).cloned().collect();
            keys.iter().for_each(|key| queue.wake(key, Priority::Sweep, None));
        });
    }

    /// Returns once [`Self::start`] has a key.
    pub async fn due(&self) {
        loop {
            let now = Instant::now();
            let due = self.queue.lock().next_due(now);
            match due {
                Some(due) if due <= now => return,
                Some(due) => drop(tokio::time::timeout_at(due.into(), self.changed.notified()).await),
                None => self.changed.notified().await,
            }
        }
    }

    pub fn start(&self) -> Option<Key> {
        self.queue.lock().start(Instant::now())
    }

    pub fn finish(&self, key: &Key, ending: &Ending) -> Fate {
        self.edit(|queue| queue.finish(key, ending, Instant::now()))
    }

    pub fn keys(&self) -> Vec<Key> {
        self.queue.lock().keys().cloned().collect()
    }

    pub fn depth(&self) -> usize {
        self.queue.lock().depth()
    }

    fn edit<T>(&self, edit: impl FnOnce(&mut Queue<Key>) -> T) -> T {
        let result = edit(&mut self.queue.lock());
        self.changed.notify_one();
        result
    }
}
