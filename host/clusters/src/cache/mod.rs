//! The cache of one watch. One lock covers its objects and its readers, so a read and its registration are atomic.

mod demand;
mod freshness;
mod provisional;
mod state;
mod store;
#[cfg(test)]
mod tests;
mod tracker;

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedRwLockWriteGuard, RwLock, watch};
use tokio::time::Instant;

use self::demand::Demand;
pub(crate) use self::demand::MAX_NAMESPACES;
use self::freshness::Freshness;
pub(crate) use self::freshness::Sources;
pub(crate) use self::state::WatchEvent;
use self::state::WatchState;
use self::store::Store;
use self::tracker::Tracker;
use crate::json::Dictionary;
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
    Many {
        namespace: Option<String>,
        selector: Selector,
    },
    /// As `Many` in each of these namespaces, but as one read.
    Among {
        namespaces: Arc<BTreeSet<String>>,
        selector: Selector,
    },
}

impl Target {
    pub fn includes(&self, object: &Object) -> bool {
        match self {
            Self::One(key) => *key == object.key,
            Self::Many { namespace, selector } => {
                (namespace.is_none() || namespace.as_deref() == object.key.namespace()) && selector.matches(object)
            }
            Self::Among { namespaces, selector } => {
                object.key.namespace().is_some_and(|it| namespaces.contains(it)) && selector.matches(object)
            }
        }
    }

    fn all_in(namespace: Option<&str>) -> Self {
        Self::Many { namespace: namespace.map(Into::into), selector: Selector::default() }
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
    /// Set while the cache is provisional, which means that other watches may replace it.
    demand: Option<Demand>,
    /// A successor would not know of these, so the cache is not replaced while it listens for any.
    unknown_writes: usize,
}

impl Contents {
    fn announce(&mut self, watched: &Arc<Watched>, changes: impl IntoIterator<Item = Change>) {
        for change in changes {
            if let Some(demand) = &mut self.demand {
                demand.note(&change);
            }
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
    /// Whether it has a demand. Most caches have none, and their readers then need no lock to choose one.
    is_provisional: AtomicBool,
    pub(crate) freshness: Freshness,
    pub(crate) dictionary: Dictionary,
}

impl Cache {
    pub(crate) fn new(subject: Watched) -> Arc<Self> {
        Arc::new(Self {
            id: unique_id(),
            recovered: Signal::new(format!("the watch of {subject} works")),
            subject: Arc::new(subject),
            gate: Arc::default(),
            is_provisional: false.into(),
            contents: Mutex::default(),
            state: watch::Sender::new(WatchState::Filling),
            freshness: Freshness::default(),
            dictionary: Dictionary::default(),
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
        self.contents.lock().store.find(&Target::all_in(None))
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
            self.check_and_listen(reads)?;
        }
        reads.sources.note(self, epoch);
        let mut contents = self.contents.lock();
        if self.is_replaced() {
            drop(contents);
            reads.notifier()(&self.replacement());
            return Err(state::replaced(&self.subject));
        }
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

    /// As [`Self::check`], but the reader is triggered when it is worth asking again.
    fn check_and_listen(self: &Arc<Self>, reads: &Reads) -> Result<()> {
        // Listening comes before the look, so a recovery between the two is not missed.
        self.recovered.listen(reads, self.clone())?;
        let checked = self.check();
        if self.is_replaced() {
            reads.notifier()(&self.replacement());
        }
        checked
    }

    /// Has any change of the object trigger the reader. This does not keep the watch open.
    pub(crate) fn note_unknown_write(self: &Arc<Self>, key: &ObjectKey, reads: &Reads) {
        let interest = Arc::new(Interest { target: Target::One(key.clone()), wake_on: Paths::whole() });
        let id = unique_id();
        let cache = Arc::downgrade(self);
        let mut contents = self.contents.lock();
        contents.tracker.add(id, &interest, reads.notifier());
        contents.unknown_writes += 1;
        drop(contents);
        let end = move || {
            if let Some(cache) = cache.upgrade() {
                let mut contents = cache.contents.lock();
                contents.tracker.remove(id, &interest);
                contents.unknown_writes -= 1;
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
        for object in contents.store.find(&Target::all_in(None)) {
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
        let (mut changed, mut is_synced) = (false, false);
        self.state.send_modify(|state| {
            let next = state.after(event, Instant::now());
            is_synced = next == WatchState::Synced;
            if !is_synced {
                self.freshness.withdraw_proof();
            }
            changed = next != *state;
            *state = next;
        });
        if changed && is_synced {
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
        self.replace_if_wasteful(&contents, 0);
    }

    /// If the event only repeats an own write, it is dealt with, and its object need not be built for [`Self::observe`].
    pub(crate) fn absorb_echo(&self, key: &ObjectKey, version: Option<u64>) -> bool {
        self.contents.lock().store.absorb_echo(key, version)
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
        self.replace_if_wasteful(&contents, 0);
    }
}
