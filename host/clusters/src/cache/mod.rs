//! The cache of one watch. One lock covers its objects and its readers, so a read and its registration are atomic.

mod freshness;
mod state;
mod store;
#[cfg(test)]
mod tests;
mod tracker;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedRwLockWriteGuard, RwLock, watch};
use tokio::time::Instant;

use self::freshness::Freshness;
pub(crate) use self::freshness::Sources;
pub(crate) use self::state::WatchEvent;
use self::state::WatchState;
use self::store::Store;
use self::tracker::Tracker;
use crate::reads::{Signal, unique_id};
use crate::{Awaited, Error, Kind, Object, ObjectKey, Paths, Reads, Result, Scope, Selector, Subscription};

/// What a cache holds, and from where.
#[derive(Debug)]
pub struct Watched {
    pub kind: Kind,
    pub scope: Scope,
    /// How messages name it.
    pub cluster: String,
}

impl fmt::Display for Watched {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.kind)?;
        if let Some(name) = &self.scope.name {
            write!(f, " {name}")?;
        }
        if let Some(namespace) = &self.scope.namespace {
            write!(f, " in namespace {namespace}")?;
        }
        write!(f, " on {}", self.cluster)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    One(ObjectKey),
    Many { namespace: Option<String>, selector: Selector },
}

impl Target {
    pub fn includes(&self, object: &Object) -> bool {
        match self {
            Self::One(key) => *key == object.key,
            Self::Many { namespace, selector } => {
                (namespace.is_none() || namespace.as_deref() == object.key.namespace()) && selector.matches(object)
            }
        }
    }
}

/// A tracked read: its objects, and the paths in them whose change triggers the reader.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Interest {
    pub target: Target,
    pub wake_on: Paths,
}

#[derive(Clone)]
pub struct Change {
    pub key: ObjectKey,
    pub old: Option<Arc<Object>>,
    pub new: Option<Arc<Object>>,
}

/// Hears of each change, and whether it is merely the first sight of an object that was there already.
type Follower = Box<dyn Fn(&Change, bool) + Send + Sync>;

#[derive(Default)]
struct Contents {
    store: Store,
    tracker: Tracker,
    followers: HashMap<u64, Follower>,
    listed_before: bool,
}

impl Contents {
    fn announce(&self, watched: &Arc<Watched>, changes: impl IntoIterator<Item = Change>) {
        for change in changes {
            self.tracker.trigger(watched, &change);
            for follower in self.followers.values() {
                follower(&change, !self.listed_before);
            }
        }
    }
}

pub struct Cache {
    id: u64,
    subject: Arc<Watched>,
    /// The watch takes this lock before each event, so holding it makes the cache lag.
    pub(crate) gate: Arc<RwLock<()>>,
    contents: Mutex<Contents>,
    state: watch::Sender<WatchState>,
    recovered: Signal,
    pub(crate) freshness: Freshness,
}

impl Cache {
    pub(crate) fn new(subject: Watched) -> Arc<Self> {
        Arc::new(Self {
            id: unique_id(),
            recovered: Signal::new(format!("the watch of {subject} works")),
            subject: Arc::new(subject),
            gate: Arc::default(),
            contents: Mutex::default(),
            state: watch::Sender::new(WatchState::Filling),
            freshness: Freshness::default(),
        })
    }

    pub fn subject(&self) -> &Arc<Watched> {
        &self.subject
    }

    /// Makes the cache lag: until the guard is dropped, it hears of the host's own writes alone.
    pub async fn hold_back(&self) -> OwnedRwLockWriteGuard<()> {
        self.gate.clone().write_owned().await
    }

    /// All that it holds, synced or not.
    pub fn objects(&self) -> Vec<Arc<Object>> {
        self.contents.lock().store.find(&Target::Many { namespace: None, selector: Selector::default() })
    }

    /// The number of its objects, and the bytes of their JSON.
    pub fn size(&self) -> (usize, usize) {
        self.contents.lock().store.size()
    }

    /// Fails unless the cache is complete and its watch is open or has only just been interrupted.
    pub fn check(&self) -> Result<()> {
        self.state.borrow().check(&self.subject, Instant::now())
    }

    pub(crate) fn is_synced(&self) -> bool {
        *self.state.borrow() == WatchState::Synced
    }

    /// Whether it has turned out to be wrong, and is being listed again.
    pub fn is_stale(&self) -> bool {
        matches!(*self.state.borrow(), WatchState::Stale(_))
    }

    /// Whether the watch is broken because the server does not know its path.
    pub fn is_not_found(&self) -> bool {
        matches!(&*self.state.borrow(), WatchState::Broken(cause) if cause.code() == Some(404))
    }

    /// What has ended the watch, until it is current again.
    pub fn interruption(&self) -> Option<Error> {
        match &*self.state.borrow() {
            WatchState::Resuming { cause, .. } | WatchState::Broken(cause) => Some(cause.clone()),
            _ => None,
        }
    }

    pub fn is_filling(&self) -> bool {
        self.state.borrow().is_filling()
    }

    /// Waits, for `longest` at most, while the cache is being filled. A broken watch is not waited for.
    pub async fn settle(&self, longest: Duration) {
        let mut state = self.state.subscribe();
        let _timed_out = tokio::time::timeout(longest, state.wait_for(|state| !state.is_filling())).await.is_err();
    }

    /// The target's objects, in key order. With `wake_on`, the reader is triggered when this answer would change.
    /// If there is no answer, it is triggered when there is one.
    pub fn read(self: &Arc<Self>, target: Target, wake_on: Option<Paths>, reads: &Reads) -> Result<Vec<Arc<Object>>> {
        // The epoch is read before the state, so that an epoch which ends meanwhile is the one that counts.
        let epoch = self.freshness.epoch();
        if self.check().is_err() {
            // Listening comes before the second look, so a recovery between the two is not missed.
            self.recovered.listen(reads, self.clone())?;
            self.check()?;
        }
        reads.sources.note(self, epoch);
        let mut contents = self.contents.lock();
        let objects = contents.store.find(&target);
        if let Some(wake_on) = wake_on {
            let id = unique_id();
            let interest = Arc::new(Interest { target, wake_on });
            contents.tracker.add(id, &interest, reads.notifier());
            drop(contents);
            let cache = self.clone();
            let awaited = Awaited::Change(self.subject.clone(), interest.clone());
            reads.hold(
                self.id,
                awaited,
                Subscription::ended_by(move || cache.contents.lock().tracker.remove(id, &interest)),
            )?;
        }
        Ok(objects)
    }

    /// Has any change of the object trigger the reader. This does not keep the watch open.
    pub(crate) fn note_unknown_write(self: &Arc<Self>, key: &ObjectKey, reads: &Reads) {
        let interest = Arc::new(Interest { target: Target::One(key.clone()), wake_on: Paths::whole() });
        let id = unique_id();
        let cache = Arc::downgrade(self);
        self.contents.lock().tracker.add(id, &interest, reads.notifier());
        let end = move || {
            if let Some(cache) = cache.upgrade() {
                cache.contents.lock().tracker.remove(id, &interest);
            }
        };
        reads.unknown_writes.add(self.id, key.clone(), Subscription::ended_by(end));
    }

    pub(crate) fn resolve_unknown_write(&self, key: &ObjectKey, reads: &Reads) {
        reads.unknown_writes.resolve(self.id, key);
    }

    /// What the cache holds under `key`, synced or not.
    pub(crate) fn peek(&self, key: &ObjectKey) -> Option<Arc<Object>> {
        self.contents.lock().store.get(key).cloned()
    }

    /// Tells `follower` of every object that is there, then of every change, under the rules of a [`crate::Notifier`].
    pub fn follow(self: &Arc<Self>, follower: impl Fn(&Change, bool) + Send + Sync + 'static) -> Subscription {
        let id = unique_id();
        let cache = self.clone();
        let mut contents = self.contents.lock();
        for object in contents.store.find(&Target::Many { namespace: None, selector: Selector::default() }) {
            follower(&Change { key: object.key.clone(), old: None, new: Some(object) }, true);
        }
        contents.followers.insert(id, Box::new(follower));
        Subscription::ended_by(move || {
            let follower = cache.contents.lock().followers.remove(&id);
            drop(follower);
        })
    }

    /// Returns whether the state changed.
    pub(crate) fn handle(&self, event: WatchEvent) -> bool {
        let state = self.state.borrow().after(event, Instant::now());
        if state != WatchState::Synced {
            self.freshness.withdraw_proof();
        }
        let changed = self.state.send_replace(state.clone()) != state;
        if changed && state == WatchState::Synced {
            self.recovered.fire();
        }
        changed
    }

    pub(crate) fn begin_list(&self) {
        self.handle(WatchEvent::ListStarted);
        self.freshness.invalidate_reads();
        self.contents.lock().store.begin_list();
    }

    pub(crate) fn finish_list(&self, objects: Vec<Arc<Object>>, version: Option<u64>) {
        let mut contents = self.contents.lock();
        let changes = contents.store.finish_list(objects, version);
        contents.announce(&self.subject, changes);
        contents.listed_before = true;
    }

    pub(crate) fn observe(&self, object: Object, gone: bool) {
        self.update(|store| store.observe(object, gone));
    }

    pub(crate) fn wrote(&self, object: Arc<Object>) {
        self.update(|store| store.wrote(object));
    }

    pub(crate) fn removed(&self, key: &ObjectKey, uid: &str) {
        self.update(|store| store.removed(key, uid));
    }

    fn update(&self, edit: impl FnOnce(&mut Store) -> Option<Change>) {
        let mut contents = self.contents.lock();
        let change = edit(&mut contents.store);
        contents.announce(&self.subject, change);
    }
}
