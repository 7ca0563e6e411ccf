//! One cluster: its connection, its kinds, and the watches that all readers share.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio_util::task::AbortOnDropHandle;

use crate::connection::Connection;
use crate::discovery::Discovery;
use crate::live::Form;
use crate::watch::Watcher;
use crate::watches::{RunningWatch, Watch, WatchQuota, Watches};
use crate::{
    Cache, Catalog, Error, Kind, Object, ObjectKey, Paths, Reads, Resource, Result, Scope, Settings, Target, Watched,
};

/// Watches that ask for a discovery tend to do so together.
const DISCOVERY_DELAY: Duration = Duration::from_secs(1);

pub struct Cluster {
    pub(crate) connection: Arc<Connection>,
    pub(crate) settings: Arc<Settings>,
    discovery: Discovery,
    watches: Mutex<Watches>,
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

    /// A cache that covers `scope` and is never replaced, so that it can be followed.
    pub fn cache(&self, resource: &Arc<Resource>, scope: Scope, quota: &WatchQuota) -> Result<Arc<Cache>> {
        self.watches.lock().of(&resource.kind).lasting(scope, &self.starter(resource, quota))
    }

    /// The cache of all namespaces, for a reader of these, once it has filled. None while it would hold too much that
    /// nobody reads. It may be replaced, so it is for reads and not to follow.
    pub async fn wide_cache(
        &self,
        resource: &Arc<Resource>,
        namespaces: &[&str],
        quota: &WatchQuota,
    ) -> Result<Option<Arc<Cache>>> {
        let find = || self.watches.lock().of(&resource.kind).wide(namespaces, &self.starter(resource, quota));
        match find()? {
            Some(cache) if cache.is_filling() => {
                self.settle(&cache).await;
                find()
            }
            found => Ok(found),
        }
    }

    /// What to read while there is no [`Self::wide_cache`]. It may be replaced too.
    pub fn narrow_cache(&self, resource: &Arc<Resource>, namespace: &str, quota: &WatchQuota) -> Result<Arc<Cache>> {
        self.watches.lock().of(&resource.kind).narrow(namespace, &self.starter(resource, quota))
    }

    pub fn is_worth_watching_alone(&self, kind: &Kind, object: &Scope) -> bool {
        self.watches.lock().of(kind).is_worth_watching_alone(object)
    }

    fn starter(
        &self,
        resource: &Arc<Resource>,
        quota: &WatchQuota,
    ) -> impl Fn(Scope, Option<BTreeSet<&str>>) -> Result<Watch> {
        move |scope, read| {
            if !["list", "watch"].iter().all(|needed| resource.verbs.iter().any(|verb| verb == needed)) {
                return Err(Error::Invalid(format!("{} cannot be watched; read it live", resource.kind)));
            }
            let (permit, cache) = (quota.acquire()?, self.new_cache(resource, scope));
            if let Some(namespaces) = read {
                cache.make_provisional(namespaces);
            }
            Ok(Watch::new(self.start_watch(resource, cache, "", Form::Whole), permit))
        }
    }

    pub(crate) fn new_cache(&self, resource: &Resource, scope: Scope) -> Arc<Cache> {
        Cache::new(Watched { kind: resource.kind.clone(), scope, cluster: self.name().into() })
    }

    pub(crate) fn start_watch(
        &self,
        resource: &Arc<Resource>,
        cache: Arc<Cache>,
        labels: &str,
        form: Form,
    ) -> RunningWatch {
        let watcher = Watcher {
            connection: self.connection.clone(),
            settings: self.settings.clone(),
            resource: resource.clone(),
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
            Target::Among { .. } => Scope::default(),
        };
        let cache = self.cache(&self.resolve(kind, Some(reads)).await?, scope, &WatchQuota::default())?;
        self.settle(&cache).await;
        cache.read(target, Some(Paths::whole()), reads)
    }

    pub(crate) fn caches_covering(&self, kind: &Kind, key: &ObjectKey) -> Vec<Arc<Cache>> {
        self.watches.lock().covering(kind, key)
    }

    pub fn caches(&self) -> Vec<Arc<Cache>> {
        self.watches.lock().caches()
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
        cluster.watches.lock().close_idle(settings.watch_linger);
    }
}
