//! What one reader has subscribed to.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::cache::Sources;
use crate::unknown_writes::UnknownWrites;
use crate::{Change, Error, Interest, Paths, Result, Watched};

const MAX_TRACKED_READS: usize = 20_000;

/// Why a reader is triggered.
#[derive(Clone)]
pub enum Cause {
    /// With the paths that the reader asked about.
    Change(Arc<Watched>, Change, Paths),
    /// What a [`Signal`] stands for.
    Signal(Arc<str>),
}

impl Cause {
    /// The mark of the state that the change led to, or of the removal.
    pub fn mark(&self) -> Option<u64> {
        let Self::Change(_, change, _) = self else { return None };
        change.new.as_ref().map_or_else(|| change.old.as_ref()?.mark().map(mark_of_removal), |new| new.mark())
    }
}

/// A removal's mark differs from the state's, so that nobody takes another's deletion for its own write.
pub(crate) fn mark_of_removal(state: u64) -> u64 {
    !state
}

/// It runs under the lock of a cache, so it must be quick and must neither read nor drop a [`Subscription`].
pub type Notifier = Arc<dyn Fn(&Cause) + Send + Sync>;

pub(crate) fn unique_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// Ends when it is dropped. Until then it keeps its watch open.
pub struct Subscription(Option<Box<dyn FnOnce() + Send + Sync>>);

impl Subscription {
    pub(crate) fn ended_by(end: impl FnOnce() + Send + Sync + 'static) -> Self {
        Self(Some(Box::new(end)))
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        if let Some(end) = self.0.take() {
            end();
        }
    }
}

/// A cache or a signal, and the part of a cache that was read.
type ReadId = (u64, Option<Arc<Interest>>);

/// What one tracked read waits for.
#[derive(Clone)]
pub enum Awaited {
    Change(Arc<Watched>, Arc<Interest>),
    Signal(Arc<str>),
}

/// The tracked reads of one reconcile. Its notifier is called whenever the answer to one of them would change.
pub struct Reads {
    notifier: Notifier,
    held: Mutex<HashMap<ReadId, (Awaited, Subscription)>>,
    pub(crate) unknown_writes: UnknownWrites,
    pub(crate) sources: Sources,
}

impl Reads {
    pub fn new(notifier: Notifier) -> Self {
        Self { notifier, held: Mutex::default(), unknown_writes: UnknownWrites::default(), sources: Sources::default() }
    }

    /// For a reader that has no use for news of a change.
    pub fn untracked() -> Self {
        Self::new(Arc::new(|_| {}))
    }

    /// For a loop that waits on `changed`, and then reads again.
    pub fn notifying(changed: &Arc<Notify>) -> Self {
        let changed = changed.clone();
        Self::new(Arc::new(move |_| changed.notify_one()))
    }

    pub(crate) fn notifier(&self) -> &Notifier {
        &self.notifier
    }

    /// Must not be called under the lock of a cache, since it may end a subscription.
    pub(crate) fn hold(&self, source: u64, awaited: Awaited, subscription: Subscription) -> Result<()> {
        let id = (source, if let Awaited::Change(_, interest) = &awaited { Some(interest.clone()) } else { None });
        let mut held = self.held.lock();
        if held.len() >= MAX_TRACKED_READS && !held.contains_key(&id) {
            return Err(Error::Invalid(format!(
                "a reconcile may track {MAX_TRACKED_READS} reads at most; list instead"
            )));
        }
        held.insert(id, (awaited, subscription));
        Ok(())
    }

    pub fn count(&self) -> usize {
        self.held.lock().len()
    }

    pub fn awaited(&self) -> Vec<Awaited> {
        self.held.lock().values().map(|(awaited, _)| awaited.clone()).collect()
    }

    /// Keeps listening for the writes of earlier reconciles that got no clear answer.
    pub fn inherit_unknown_writes(&self, earlier: &Self) {
        self.unknown_writes.inherit(&earlier.unknown_writes);
    }

    /// Takes over the reads of an earlier reconcile, as far as there is room for them.
    pub fn inherit(&self, earlier: &Self) {
        let earlier = std::mem::take(&mut *earlier.held.lock());
        let mut held = self.held.lock();
        let room = (2 * MAX_TRACKED_READS).saturating_sub(held.len());
        for (id, subscription) in earlier.into_iter().take(room) {
            held.entry(id).or_insert(subscription);
        }
    }
}

/// Something other than an object that readers wait for, such as a cluster's return.
pub struct Signal {
    id: u64,
    event: Arc<str>,
    listeners: Arc<Mutex<HashMap<u64, Notifier>>>,
    firings: AtomicU64,
}

impl Signal {
    /// `event` says what a firing means, such as "cluster hub answers again".
    pub fn new(event: String) -> Self {
        Self { id: unique_id(), event: event.into(), listeners: Arc::default(), firings: AtomicU64::new(0) }
    }

    pub(crate) fn cause(&self) -> Cause {
        Cause::Signal(self.event.clone())
    }

    /// `kept` lives as long as the subscription.
    pub fn listen(&self, reads: &Reads, kept: impl Send + Sync + 'static) -> Result<()> {
        let id = unique_id();
        let listeners = self.listeners.clone();
        listeners.lock().insert(id, reads.notifier.clone());
        let end = move || {
            listeners.lock().remove(&id);
            crate::shrink(&mut listeners.lock());
            drop(kept);
        };
        reads.hold(self.id, Awaited::Signal(self.event.clone()), Subscription::ended_by(end))
    }

    pub fn has_listeners(&self) -> bool {
        !self.listeners.lock().is_empty()
    }

    pub fn firings(&self) -> u64 {
        self.firings.load(Ordering::SeqCst)
    }

    pub fn fire(&self) {
        self.firings.fetch_add(1, Ordering::SeqCst);
        for notify in self.listeners.lock().values() {
            notify(&self.cause());
        }
    }
}
