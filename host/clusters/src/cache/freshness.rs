//! Whether what a reader took from a cache can still be relied on for a deletion.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::Cache;
use crate::{Error, Reads, Result};

/// Any watch may lag by this much, so a proof that is no older than this is accepted without a new check.
const USUAL_LAG: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Default)]
struct Proof {
    /// Rises whenever the cache turns out to have missed something.
    epoch: u64,
    /// When the cache was last known to be current. None while that is not known.
    current_at: Option<Instant>,
}

impl Proof {
    fn covers(&self, moment: Instant) -> bool {
        self.current_at.is_some_and(|at| at + USUAL_LAG >= moment)
    }
}

#[derive(Default)]
pub(crate) struct Freshness {
    proof: watch::Sender<Proof>,
    /// Asks the watch for a check ahead of its schedule.
    check_wanted: Notify,
}

impl Freshness {
    pub fn epoch(&self) -> u64 {
        self.proof.borrow().epoch
    }

    /// Returns when a deletion is waiting for proof that the cache is current.
    pub async fn until_check_is_wanted(&self) {
        loop {
            self.check_wanted.notified().await;
            if !self.proof.borrow().covers(Instant::now()) {
                return;
            }
        }
    }

    pub fn prove(&self, at: Instant) {
        self.proof.send_modify(|proof| proof.current_at = proof.current_at.max(Some(at)));
    }

    pub fn withdraw_proof(&self) {
        self.proof.send_modify(|proof| proof.current_at = None);
    }

    /// Starts a new epoch, since what has been read so far may have been wrong.
    pub fn invalidate_reads(&self) {
        self.proof.send_modify(|proof| proof.epoch += 1);
    }

    /// Whether the reads of that epoch were current. Waits until that is known.
    async fn was_current(&self, epoch: u64) -> bool {
        let asked = Instant::now();
        let is_decided = |proof: &Proof| proof.epoch != epoch || proof.covers(asked);
        let mut proof = self.proof.subscribe();
        while !is_decided(&proof.borrow_and_update()) {
            self.check_wanted.notify_one();
            let _never_closed = proof.changed().await;
        }
        self.epoch() == epoch
    }
}

/// The caches that one reconcile has read, each with its epoch at the first read.
#[derive(Default)]
pub(crate) struct Sources(Mutex<HashMap<u64, (Weak<Cache>, u64)>>);

impl Sources {
    pub(super) fn note(&self, cache: &Arc<Cache>, epoch: u64) {
        self.0.lock().entry(cache.id).or_insert_with(|| (Arc::downgrade(cache), epoch));
    }
}

impl Reads {
    /// Fails unless every cache that was read proves within `timeout` that it was current.
    pub async fn confirm_current(&self, timeout: Duration) -> Result<()> {
        let sources: Vec<_> = self.sources.0.lock().values().cloned().collect();
        let confirm = async |(cache, epoch): (Weak<Cache>, u64)| {
            let cache = cache.upgrade().ok_or_else(|| Error::NotSynced("a watch that was read has closed".into()))?;
            cache.check_and_listen(self)?;
            match tokio::time::timeout(timeout, cache.freshness.was_current(epoch)).await {
                Ok(true) => Ok(()),
                Ok(false) => {
                    // The cache may have recovered before the listening began.
                    self.notifier()(&cache.recovered.cause());
                    Err(Error::NotSynced(format!("the cache of {} was out of date when it was read", cache.subject)))
                }
                Err(_) => Err(Error::NotSynced(format!("the cache of {} is not known to be current", cache.subject))),
            }
        };
        futures::future::try_join_all(sources.into_iter().map(confirm)).await.map(drop)
    }

    /// Counts the caches that another reader has read as read by this one.
    pub fn take_sources_of(&self, other: &Self) {
        let taken = std::mem::take(&mut *other.sources.0.lock());
        self.sources.0.lock().extend(taken);
    }

    /// Called at the end of a reconcile, since a reader lives on until its key runs again.
    pub fn forget_sources(&self) {
        *self.sources.0.lock() = HashMap::new();
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_read_is_vouched_for_only_by_a_recent_proof_in_its_own_epoch() {
        let freshness = Freshness::default();
        freshness.prove(Instant::now());
        assert_eq!(freshness.was_current(0).now_or_never(), Some(true));
        assert!(freshness.until_check_is_wanted().now_or_never().is_none());

        tokio::time::advance(2 * USUAL_LAG).await;
        assert_eq!(freshness.was_current(0).now_or_never(), None);
        assert!(freshness.until_check_is_wanted().now_or_never().is_some());

        freshness.invalidate_reads();
        freshness.prove(Instant::now());
        assert_eq!([0, 1].map(|epoch| freshness.was_current(epoch).now_or_never()), [Some(false), Some(true)]);
    }
}
