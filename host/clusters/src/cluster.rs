//! One cluster: its connection, its kinds, and the watches that all readers share.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::connection::Connection;
use crate::discovery::Discovery;
use crate::live::Form;
use crate::watch::Watcher;
use crate::{
    Cache, Catalog, Error, Kind, Object, ObjectKey, Paths, Reads, Resource, Result, Scope, Settings, Target, Watched,
};

const WATCHES_PER_QUOTA: usize = 4096;
/// Watches that ask for a discovery tend to do so together.
const DISCOVERY_DELAY: Duration = Duration::from_secs(1);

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
    _task: AbortOnDropHandle<()>,
}

struct Watch {
    running: RunningWatch,
    last_used: Instant,
    _permit: OwnedSemaphorePermit,
}

impl Watch {
    /// Every reader holds the cache, beside this entry and its task.
    fn has_readers(&self) -> bool {
        Arc::strong_count(&self.running.cache) > 2
    }
}

pub struct Cluster {
    pub(crate) connection: Arc<Connection>,
    pub(crate) settings: Arc<Settings>,
    discovery: Discovery,
    watches: Mutex<HashMap<(Kind, Scope), Watch>>,
    waiting_calls: Arc<Semaphore>,
    _upkeep: [AbortOnDropHandle<()>; 2],
}

impl Cluster {
    pub(crate) fn new(connection: Arc<Connection>, waiting_calls: usize, settings: Arc<Settings>) -> Arc<Self> {
        let discovery = Discovery::new(connection.clone(), settings.request_timeout);
        let wanted = discovery.wanted.clone();
        Arc::new_cyclic(|cluster| Self {
            discovery,
            watches: Mutex::default(),
            waiting_calls: Arc::new(Semaphore::new(waiting_calls)),
            _upkeep: [
                AbortOnDropHandle::new(tokio::spawn(rediscover(cluster.clone(), wanted, settings.clone()))),
                AbortOnDropHandle::new(tokio::spawn(close_idle_watches(cluster.clone(), settings.clone()))),
            ],
            connection,
            settings,
        })
    }

    /// How messages name the cluster.
    pub fn name(&self) -> &str {
        &self.connection.name
    }

    /// `local`, its name from `--cluster`, or `remote`.
    pub fn label(&self) -> &str {
        &self.connection.label
    }

    pub fn is_from_secret(&self) -> bool {
        self.label() == crate::registry::REMOTE
    }

    pub fn is_down(&self) -> bool {
        self.connection.is_down()
    }

    /// Why it is down, if it is.
    pub fn outage(&self) -> Option<Error> {
        self.connection.outage()
    }

    /// A place among the reconciles that may wait for this cluster without counting as executing.
    pub fn try_wait_aside(&self) -> Option<OwnedSemaphorePermit> {
        self.waiting_calls.clone().try_acquire_owned().ok()
    }

    /// Returns once the cluster has stopped answering. From then on no more reconciles come to wait for it than have a
    /// place.
    pub async fn stalled(&self) {
        self.connection.stalled().await;
    }

    /// Makes a call to this cluster. After a transient failure, the reader is triggered when the cause has cleared.
    pub async fn attempt<T>(self: &Arc<Self>, reads: &Reads, call: impl Future<Output = Result<T>>) -> Result<T> {
        let recoveries = self.connection.recovered.firings();
        let result = if self.connection.is_stalled() && self.waiting_calls.available_permits() == 0 {
            Err(Error::Unreachable(format!("{} does not answer, and too many calls wait for it", self.name())))
        } else {
            call.await
        };
        match &result {
            Err(Error::Unreachable(_) | Error::BadConnection(_)) => {
                self.connection.recovered.listen(reads, self.clone())?;
                if self.connection.recovered.firings() != recoveries {
                    reads.notifier()(&self.connection.recovered.cause());
                }
            }
            Err(Error::UnknownKind(_)) => self.discovery.changed.listen(reads, self.clone())?,
            _ => {}
        }
        result
    }

    /// The kinds that the cluster serves. The reader is triggered when they change.
    pub async fn discover(self: &Arc<Self>, reads: &Reads) -> Result<Arc<Catalog>> {
        let first_look = self.discovery.current().await;
        self.discovery.changed.listen(reads, self.clone())?;
        first_look?;
        let (catalog, unlisted) = self.discovery.complete(self.discovery.current().await?, |_| true).await?;
        Ok(unlisted.failing_in(catalog))
    }

    /// Whether the latest discovery has `kind`, with no request. The reader is triggered when the kinds change.
    pub fn lists(self: &Arc<Self>, kind: &Kind, reads: &Reads) -> Result<bool> {
        self.discovery.changed.listen(reads, self.clone())?;
        Ok(self.discovery.known(kind).is_some())
    }

    /// How the cluster serves `kind`. If it does not, or cannot say, the reader is triggered when that changes.
    pub async fn resolve(self: &Arc<Self>, kind: &Kind, reads: Option<&Reads>) -> Result<Arc<Resource>> {
        if let Some(resource) = self.discovery.known(kind) {
            return Ok(resource);
        }
        let result = self.resolve_afresh(kind).await;
        if let (Err(_), Some(reads)) = (&result, reads) {
            self.discovery.changed.listen(reads, self.clone())?;
            return self.discovery.known(kind).map_or(result, Ok);
        }
        result
    }

    /// As [`Self::resolve`], from a discovery that starts now.
    pub async fn resolve_afresh(&self, kind: &Kind) -> Result<Arc<Resource>> {
        let catalog = self.discovery.refresh().await?;
        if let Some(resource) = catalog.resources.get(kind) {
            return Ok(resource.clone());
        }
        let (catalog, unlisted) = self.discovery.complete(catalog, |unlisted| unlisted.includes(kind)).await?;
        if catalog.failed_groups.contains(kind.group()) || unlisted.includes(kind) {
            return Err(Error::NotSynced(format!("the API group {} of {} does not answer", kind.group(), self.name())));
        }
        let unknown = || Error::UnknownKind(format!("{} does not serve {kind}", self.name()));
        catalog.resources.get(kind).cloned().ok_or_else(unknown)
    }

    /// A cache that covers `scope`: a working one that is open already, or else the one for exactly that scope.
    pub fn cache(&self, resource: &Arc<Resource>, scope: Scope, quota: &WatchQuota) -> Result<Arc<Cache>> {
        let mut watches = self.watches.lock();
        for candidate in scope.and_wider() {
            let exact = candidate == scope;
            let open = watches.get_mut(&(resource.kind.clone(), candidate));
            if let Some(watch) = open.filter(|watch| exact || watch.running.cache.check().is_ok()) {
                watch.last_used = Instant::now();
                return Ok(watch.running.cache.clone());
            }
        }
        if !["list", "watch"].iter().all(|needed| resource.verbs.iter().any(|verb| verb == needed)) {
            return Err(Error::Invalid(format!("{} cannot be watched; read it live", resource.kind)));
        }
        let permit = quota.acquire()?;
        let running = self.start_watch(resource, scope.clone(), "", Form::Whole);
        let cache = running.cache.clone();
        let watch = Watch { running, last_used: Instant::now(), _permit: permit };
        watches.insert((resource.kind.clone(), scope), watch);
        Ok(cache)
    }

    pub(crate) fn start_watch(&self, resource: &Arc<Resource>, scope: Scope, labels: &str, form: Form) -> RunningWatch {
        let cache =
            Cache::new(Watched { kind: resource.kind.clone(), scope: scope.clone(), cluster: self.name().into() });
        let watcher = Watcher {
            connection: self.connection.clone(),
            settings: self.settings.clone(),
            resource: resource.clone(),
            scope,
            labels: labels.into(),
            form,
            cache: cache.clone(),
            discovery_wanted: self.discovery.wanted.clone(),
            progress: Mutex::default(),
        };
        RunningWatch { cache, _task: AbortOnDropHandle::new(tokio::spawn(watcher.run())) }
    }

    /// Waits the configured time for a cache that is being filled.
    pub async fn settle(&self, cache: &Cache) {
        cache.settle(self.settings.sync_timeout).await;
    }

    /// The object according to a working cache that covers it. None if there is no such cache.
    pub fn peek(&self, kind: &Kind, key: &ObjectKey) -> Option<Option<Arc<Object>>> {
        self.caches_covering(kind, key).iter().find(|cache| cache.check().is_ok()).map(|cache| cache.peek(key))
    }

    /// A tracked read of the host's own, which waits for its watch to fill.
    pub async fn read(self: &Arc<Self>, kind: &Kind, target: Target, reads: &Reads) -> Result<Vec<Arc<Object>>> {
        let scope = match &target {
            Target::One(key) => Scope::of_object(key),
            Target::Many { namespace, .. } => Scope::new(namespace.as_deref(), None),
        };
        let cache = self.cache(&self.resolve(kind, Some(reads)).await?, scope, &WatchQuota::default())?;
        self.settle(&cache).await;
        cache.read(target, Some(Paths::whole()), reads)
    }

    pub(crate) fn caches_covering(&self, kind: &Kind, key: &ObjectKey) -> Vec<Arc<Cache>> {
        let watches = self.watches.lock();
        let scopes = Scope::of_object(key).and_wider().into_iter();
        scopes.filter_map(|scope| Some(watches.get(&(kind.clone(), scope))?.running.cache.clone())).collect()
    }

    pub fn caches(&self) -> Vec<Arc<Cache>> {
        self.watches.lock().values().map(|watch| watch.running.cache.clone()).collect()
    }
}

async fn rediscover(cluster: Weak<Cluster>, wanted: Arc<Notify>, settings: Arc<Settings>) {
    loop {
        if tokio::time::timeout(settings.discovery_period, wanted.notified()).await.is_ok() {
            tokio::time::sleep(DISCOVERY_DELAY).await;
        }
        // A cluster that is only ever probed is not asked for its kinds.
        if let Some(cluster) = cluster.upgrade().filter(|cluster| cluster.discovery.has_run())
            && let Err(cause) = cluster.discovery.keep_up().await
        {
            tracing::debug!(cluster = cluster.name(), %cause, "discovery failed");
        }
    }
}

async fn close_idle_watches(cluster: Weak<Cluster>, settings: Arc<Settings>) {
    loop {
        tokio::time::sleep(settings.watch_linger / 4).await;
        let Some(cluster) = cluster.upgrade() else { continue };
        cluster.watches.lock().retain(|_, watch| {
            if watch.has_readers() {
                watch.last_used = Instant::now();
            }
            watch.last_used.elapsed() < settings.watch_linger
        });
    }
}
