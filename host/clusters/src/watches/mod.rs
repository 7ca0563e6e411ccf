//! The watches of one cluster that all readers share, and how wide each is.
//!
//! A read in a namespace is first served by a provisional watch of all namespaces. If that holds too much which nobody
//! reads, a watch of each namespace that is read replaces it. It is tried again whenever their number has doubled.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::cache::MAX_NAMESPACES;
use crate::{Cache, Error, Kind, ObjectKey, Result, Scope};

const WATCHES_PER_QUOTA: usize = 4096;
/// Fewer narrow watches than this are not worth a wider one in their place.
const FEW_WATCHES: usize = 16;

/// Bounds the watches and remote connections that one module can open. Each is charged to whoever opened it.
#[derive(Clone)]
pub struct WatchQuota(Arc<Semaphore>);

impl Default for WatchQuota {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(WATCHES_PER_QUOTA)))
    }
}

impl WatchQuota {
    pub(crate) fn acquire(&self) -> Result<OwnedSemaphorePermit> {
        let over = |_| Error::Invalid(format!("a module may open {WATCHES_PER_QUOTA} watches and connections at most"));
        self.0.clone().try_acquire_owned().map_err(over)
    }
}

/// A cache, and the task that keeps it current until this is dropped.
pub struct RunningWatch {
    pub cache: Arc<Cache>,
    pub(crate) _task: AbortOnDropHandle<()>,
}

pub(crate) struct Watch {
    running: RunningWatch,
    last_used: Instant,
    _permit: OwnedSemaphorePermit,
}

impl Watch {
    pub fn new(running: RunningWatch, permit: OwnedSemaphorePermit) -> Self {
        Self { running, last_used: Instant::now(), _permit: permit }
    }

    fn cache(&self) -> &Arc<Cache> {
        &self.running.cache
    }

    fn used(&mut self) -> Arc<Cache> {
        self.last_used = Instant::now();
        self.cache().clone()
    }

    /// Every reader holds the cache, beside this entry and its task.
    fn has_readers(&self) -> bool {
        Arc::strong_count(self.cache()) > 2
    }
}

/// Starts a watch. With namespaces it is provisional, and those are read.
pub(crate) type Start<'a> = &'a dyn Fn(Scope, Option<BTreeSet<&str>>) -> Result<Watch>;

/// The watches of one kind.
#[derive(Default)]
pub(crate) struct OfKind {
    open: HashMap<Scope, Watch>,
    /// The number of namespaces from which a watch of all is tried.
    widens_at: usize,
    has_provisional_parts: bool,
}

impl OfKind {
    /// A cache that covers `scope` and is never replaced: a working one that is open, or the one for exactly that scope.
    pub fn lasting(&mut self, scope: Scope, start: Start) -> Result<Arc<Cache>> {
        if let Some(exact) = self.open.get_mut(&scope).filter(|watch| watch.cache().pin()) {
            return Ok(exact.used());
        }
        for wider in scope.wider() {
            let is_usable = |watch: &&mut Watch| watch.cache().check().is_ok() && !watch.cache().is_provisional();
            if let Some(watch) = self.open.get_mut(&wider).filter(is_usable) {
                return Ok(watch.used());
            }
        }
        Ok(self.insert(start(scope, None)?))
    }

    /// The cache of all namespaces, for a reader of these. None while it is not worth its size.
    pub fn wide(&mut self, namespaces: &[&str], start: Start) -> Result<Option<Arc<Cache>>> {
        if let Some(wide) = self.open.get_mut(&Scope::default()) {
            let cache = wide.used();
            if cache.serve(namespaces.iter().copied()) {
                if self.has_provisional_parts && cache.is_synced() {
                    self.replace_parts();
                }
                // A try at widening may take long, or fail.
                return Ok((cache.check().is_ok() || !self.has_parts_for(namespaces)).then_some(cache));
            }
            self.forget_replaced();
        }
        if self.has_parts_for(namespaces) {
            return Ok(None);
        }
        let open = self.open.keys().filter(|scope| scope.name.is_none()).filter_map(|scope| scope.namespace.as_deref());
        let read: BTreeSet<_> = open.chain(namespaces.iter().copied()).collect();
        if read.len() < self.widens_at {
            return Ok(None);
        }
        let watch = start(Scope::default(), Some(read))?;
        Ok(Some(self.insert(watch)))
    }

    /// The cache of one namespace, for as long as [`Self::wide`] has none.
    pub fn narrow(&mut self, namespace: &str, start: Start) -> Result<Arc<Cache>> {
        let scope = Scope::new(Some(namespace), None);
        if let Some(watch) = self.open.get_mut(&scope) {
            return Ok(watch.used());
        }
        self.has_provisional_parts = true;
        Ok(self.insert(start(scope, Some([namespace].into()))?))
    }

    /// A further object is not, once a wider watch works or many single objects are watched.
    pub fn is_worth_watching_alone(&self, object: &Scope) -> bool {
        let works = |scope| self.open.get(&scope).is_some_and(|watch| watch.cache().check().is_ok());
        let are_few = || self.open.keys().filter(|scope| scope.name.is_some()).nth(FEW_WATCHES - 1).is_none();
        self.open.contains_key(object) || (!object.wider().any(works) && are_few())
    }

    fn has_parts_for(&self, namespaces: &[&str]) -> bool {
        namespaces.iter().all(|namespace| self.open.contains_key(&Scope::new(Some(namespace), None)))
    }

    fn insert(&mut self, watch: Watch) -> Arc<Cache> {
        let cache = watch.cache().clone();
        self.open.insert(cache.subject().scope.clone(), watch);
        cache
    }

    fn replace_parts(&mut self) {
        let parts = self.open.iter().filter(|(scope, _)| scope.namespace.is_some());
        parts.for_each(|(_, watch)| watch.cache().replace_if_provisional());
        self.has_provisional_parts = false;
        self.forget_replaced();
    }

    fn forget_replaced(&mut self) {
        if let Some(wide) = self.open.get(&Scope::default()).map(Watch::cache).filter(|cache| cache.is_replaced()) {
            self.widens_at = (2 * wide.namespaces_read()).clamp(FEW_WATCHES, MAX_NAMESPACES);
        }
        self.open.retain(|_, watch| !watch.cache().is_replaced());
    }
}

#[derive(Default)]
pub(crate) struct Watches(HashMap<Kind, OfKind>);

impl Watches {
    pub fn of(&mut self, kind: &Kind) -> &mut OfKind {
        if !self.0.contains_key(kind) {
            self.0.insert(kind.clone(), OfKind::default());
        }
        self.0.get_mut(kind).expect("it is there now")
    }

    /// From the narrowest to the widest.
    pub fn covering(&self, kind: &Kind, key: &ObjectKey) -> Vec<Arc<Cache>> {
        let Some(OfKind { open, .. }) = self.0.get(kind) else { return Vec::new() };
        let exact = Scope::of_object(key);
        let scopes = open.get(&exact).into_iter().chain(exact.wider().filter_map(|scope| open.get(&scope)));
        scopes.map(Watch::cache).filter(|cache| !cache.is_replaced()).cloned().collect()
    }

    pub fn caches(&self) -> Vec<Arc<Cache>> {
        let all = self.0.values().flat_map(|of_kind| of_kind.open.values());
        all.map(Watch::cache).filter(|cache| !cache.is_replaced()).cloned().collect()
    }

    pub fn close_idle(&mut self, linger: Duration) {
        self.0.retain(|_, of_kind| {
            of_kind.forget_replaced();
            of_kind.open.retain(|_, watch| {
                if watch.has_readers() {
                    watch.last_used = Instant::now();
                }
                watch.last_used.elapsed() < linger
            });
            !of_kind.open.is_empty()
        });
    }
}

#[cfg(test)]
mod tests;
