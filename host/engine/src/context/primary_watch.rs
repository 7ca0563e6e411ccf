//! Turns changes of a controller's primary kind into keys in the work queue.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;
use wasmfleet_clusters::{Backoff, Cache, Cause, Cluster, Error, Resource, Scope, Subscription};

use super::ModuleContext;
use crate::queue::Priority;
use crate::revision::{Primary, Revision, WatchHealth, check_grant};
use crate::util::key::{Key, Share};

const OPEN_BACKOFF: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(5) };

#[derive(Clone)]
enum State {
    Pending,
    Failed(Error),
    Open(Arc<Cache>, Arc<Resource>),
}

pub(crate) struct PrimaryWatch {
    pub primary: Primary,
    share: Share,
    state: Mutex<State>,
    /// Whether the queue has the keys of the objects that were there, which happens just after the watch opens.
    is_followed: AtomicBool,
}

impl PrimaryWatch {
    /// None is open before [`Self::follow`].
    pub fn all_of(revision: &Revision, share: Share) -> Vec<Arc<Self>> {
        let watch = |primary: &Primary| {
            Arc::new(Self {
                primary: primary.clone(),
                share,
                state: Mutex::new(State::Pending),
                is_followed: false.into(),
            })
        };
        revision.primaries.iter().map(watch).collect()
    }

    pub fn covers(&self, key: &Key) -> bool {
        self.primary.covers(key) && self.share.has(key)
    }

    pub fn cache(&self) -> Option<(Arc<Cache>, Arc<Resource>)> {
        match &*self.state.lock() {
            State::Open(cache, resource) => Some((cache.clone(), resource.clone())),
            State::Pending | State::Failed(_) => None,
        }
    }

    pub fn cluster<'a>(&self, module: &'a ModuleContext) -> Result<&'a Arc<Cluster>, Error> {
        module.host.clusters.get(self.primary.id.cluster.as_deref())
    }

    pub fn health(&self) -> WatchHealth {
        let state = self.state.lock().clone();
        let result = match state {
            State::Failed(error) => Err(error),
            State::Open(cache, _) if cache.is_stale() => cache.check(),
            State::Open(cache, _) if !cache.is_filling() && self.is_followed.load(Ordering::Acquire) => cache.check(),
            State::Open(..) | State::Pending => return WatchHealth::Starting,
        };
        match result {
            Ok(()) => WatchHealth::Working,
            Err(error) => WatchHealth::Failed(format!("controller {}: {error}", self.primary.id.name)),
        }
    }

    /// Feeds the queue until the handle is dropped. The kind need not be served yet, nor the cluster be up.
    pub fn follow(self: Arc<Self>, revision: Arc<Revision>, module: Arc<ModuleContext>) -> AbortOnDropHandle<()> {
        module.host.clone().spawn_critical(async move {
            let mut failures = 0;
            let _subscription = loop {
                match self.open(&revision, &module).await {
                    Ok(subscription) => break subscription,
                    Err(error) => self.note_failure(&module, error),
                }
                failures += 1;
                OPEN_BACKOFF.wait(failures).await;
            };
            std::future::pending::<()>().await
        })
    }

    fn note_failure(&self, module: &ModuleContext, error: Error) {
        let before = std::mem::replace(&mut *self.state.lock(), State::Failed(error.clone()));
        if !matches!(before, State::Failed(known) if known == error) {
            let controller = &self.primary.id.name;
            tracing::warn!(module = module.name, controller, cause = %error, "cannot watch the primary kind");
        }
    }

    async fn open(&self, revision: &Arc<Revision>, module: &ModuleContext) -> Result<Subscription, Error> {
        let cluster = self.cluster(module)?;
        let controller = &revision.description.controllers[self.primary.index];
        let resource = cluster.resolve(&controller.primary, None).await?;
        check_grant(controller, &resource, |permission| module.interceptor.authorize(&revision.grant, permission))?;
        let scope = Scope::new(self.primary.namespace.as_deref(), None);
        let cache = cluster.cache(&resource, scope, &module.watch_quota)?;
        *self.state.lock() = State::Open(cache.clone(), resource.clone());

        let (primary, share) = (self.primary.clone(), self.share);
        let revision = revision.clone();
        let queue = module.queue.clone();
        let watched = cache.subject().clone();
        let subscription = cache.follow(move |change, is_first_sight| {
            let key = Key { controller: primary.id.clone(), object: change.key.clone() };
            let filter = &revision.filters[primary.index];
            let is_ours = primary.covers(&key) && share.has(&key) && primary.shows(&key, &revision.grant, &resource);
            if is_ours && filter.concerns(change) {
                let cause = Cause::Change(watched.clone(), change.clone(), filter.wake_on.clone());
                queue.enqueue(&key, if is_first_sight { Priority::Resync } else { Priority::Change }, &cause);
            }
        });
        // This covers what was deleted or deselected since the previous revision stopped following.
        module.queue.resync(|key| self.covers(key));
        self.is_followed.store(true, Ordering::Release);
        Ok(subscription)
    }
}
