//! Turns changes of a controller's primary kind into keys.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Context;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;
use wasmfleet_clusters::{
    Backoff, Cache, Cause, Change, Cluster, Error, Object, ObjectKey, Paths, Resource, Selector, Subscription,
};

use crate::description::Controller;
use crate::grant::{Action, Grant, Place};
use crate::lifecycle::Revision;
use crate::queue::Priority;
use crate::runner::Services;

const FIRST_RETRY: Duration = Duration::from_millis(5);
const DEFAULT_MAX_BACKOFF: Duration = Duration::from_secs(300);
const ATTACH_BACKOFF: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(5) };

/// What makes two revisions' controllers the same one, with the same keys.
#[derive(Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct ControllerId {
    pub name: String,
    cluster: Option<String>,
    /// Without a version, since an object is the same at each.
    group: String,
    kind: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Key {
    pub controller: Arc<ControllerId>,
    pub object: ObjectKey,
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.controller.name, self.object)
    }
}

/// The parsed parts of a controller's description.
pub(crate) struct Filter {
    selector: Selector,
    pub wake_on: Paths,
    finalizers: Vec<String>,
    pub backoff: Backoff,
}

impl Filter {
    pub fn new(controller: &Controller) -> anyhow::Result<Self> {
        let longest =
            controller.max_backoff.as_deref().map(crate::api::parse_duration).transpose().context("maxBackoff")?;
        Ok(Self {
            selector: controller.selector.parse()?,
            wake_on: controller.wake_on.as_deref().map_or(Ok(Paths::whole()), Paths::parse)?,
            finalizers: controller.finalizers.clone(),
            backoff: Backoff { first: FIRST_RETRY, longest: longest.unwrap_or(DEFAULT_MAX_BACKOFF).max(FIRST_RETRY) },
        })
    }

    pub fn selects(&self, object: &Object) -> bool {
        self.selector.matches(object)
            || object.finalizers.iter().any(|held| self.finalizers.iter().any(|ours| **held == **ours))
    }

    fn concerns(&self, change: &Change) -> bool {
        let selected = |object: &&Arc<Object>| self.selects(object);
        match (change.old.as_ref().filter(selected), change.new.as_ref().filter(selected)) {
            (Some(old), Some(new)) => {
                self.selector.matches(old) != self.selector.matches(new) || old.differs(new, &self.wake_on)
            }
            (old, new) => old.is_some() != new.is_some(),
        }
    }
}

/// Checks that the grant covers a controller's whole primary kind, which the guest sees without asking.
pub(crate) fn check_grant(grant: &Grant, controller: &Controller, resource: &Resource) -> Result<(), Error> {
    namespaces(controller).into_iter().try_for_each(|namespace| {
        resource.check_address(namespace, None, true)?;
        grant.check(&Action::new(Place::of(controller.cluster.as_deref()), "list", resource, namespace))
    })
}

fn namespaces(controller: &Controller) -> Vec<Option<&str>> {
    match controller.namespaces.as_slice() {
        [] => vec![None],
        namespaces => namespaces.iter().map(|namespace| Some(namespace.as_str())).collect(),
    }
}

#[derive(Clone)]
pub(crate) enum Attachment {
    Pending,
    Failed(Error),
    Attached(Arc<Cache>, Arc<Resource>),
}

/// One controller's primary kind in one namespace, or in all.
pub(crate) struct Primary {
    pub id: Arc<ControllerId>,
    /// Its place in the revision's description.
    pub index: usize,
    namespace: Option<String>,
    attachment: Mutex<Attachment>,
    /// Whether the inbox is being fed, which begins just after attaching.
    is_followed: AtomicBool,
}

impl Primary {
    pub fn all_of(revision: &Revision) -> Vec<Arc<Self>> {
        let of_controller = |(index, controller): (usize, &Controller)| {
            let Controller { name, cluster, primary, .. } = controller;
            let id = Arc::new(ControllerId {
                name: name.clone(),
                cluster: cluster.clone(),
                group: primary.group().into(),
                kind: primary.kind.clone(),
            });
            let primary = |namespace: Option<&str>| {
                Arc::new(Self {
                    id: id.clone(),
                    index,
                    namespace: namespace.map(Into::into),
                    attachment: Mutex::new(Attachment::Pending),
                    is_followed: AtomicBool::new(false),
                })
            };
            namespaces(controller).into_iter().map(primary).collect::<Vec<_>>()
        };
        revision.description.controllers.iter().enumerate().flat_map(of_controller).collect()
    }

    pub fn covers(&self, key: &Key) -> bool {
        self.id.name == key.controller.name && self.covers_object_of(key)
    }

    /// Whether it watches the key's object, under whatever name.
    pub fn covers_object_of(&self, key: &Key) -> bool {
        let (own, other) = (&self.id, &key.controller);
        (&own.cluster, &own.group, &own.kind) == (&other.cluster, &other.group, &other.kind)
            && (self.namespace.is_none() || self.namespace.as_deref() == key.object.namespace())
    }

    /// Whether its kind is on another cluster than the host's, and that is down.
    pub fn is_cut_off(&self, services: &Services) -> bool {
        self.id.cluster.is_some() && self.cluster(services).is_ok_and(|cluster| cluster.is_down())
    }

    pub fn attachment(&self) -> Attachment {
        self.attachment.lock().clone()
    }

    pub fn cluster<'a>(&self, services: &'a Services) -> Result<&'a Arc<Cluster>, Error> {
        services.host.clusters.get(self.id.cluster.as_deref())
    }

    /// Fails unless its watch works: with the cause, or with none while it is being set up.
    pub fn check(&self) -> Result<(), Option<String>> {
        let failure = match self.attachment() {
            Attachment::Failed(error) => Err(error),
            Attachment::Attached(cache, _) if cache.is_stale() => cache.check(),
            Attachment::Attached(cache, _) if !cache.is_filling() && self.is_followed.load(Ordering::Acquire) => {
                cache.check()
            }
            _ => return Err(None),
        };
        failure.map_err(|error| Some(format!("controller {}: {error}", self.id.name)))
    }

    /// Feeds the inbox until the handle is dropped. The kind need not be served yet, nor the cluster be up.
    pub fn follow(self: Arc<Self>, revision: Arc<Revision>, services: Arc<Services>) -> AbortOnDropHandle<()> {
        services.host.clone().spawn_vital(async move {
            let mut failures = 0;
            let _subscription = loop {
                match self.attach(&revision, &services).await {
                    Ok(subscription) => break subscription,
                    Err(error) => {
                        let before = std::mem::replace(&mut *self.attachment.lock(), Attachment::Failed(error.clone()));
                        if !matches!(before, Attachment::Failed(known) if known == error) {
                            tracing::warn!(module = services.name, controller = self.id.name, cause = %error, "cannot watch the primary kind");
                        }
                    }
                }
                failures += 1;
                ATTACH_BACKOFF.wait(failures).await;
            };
            std::future::pending::<()>().await
        })
    }

    async fn attach(self: &Arc<Self>, revision: &Arc<Revision>, services: &Services) -> Result<Subscription, Error> {
        let cluster = self.cluster(services)?;
        let controller = &revision.description.controllers[self.index];
        let resource = cluster.resolve(&controller.primary, None).await?;
        check_grant(&revision.grant, controller, &resource)?;
        let cache =
            cluster.cache(&resource, revision.grant.watch_scope(&self.list(&resource)), &services.watch_quota)?;
        *self.attachment.lock() = Attachment::Attached(cache.clone(), resource.clone());

        let (primary, revision, inbox) = (self.clone(), revision.clone(), services.inbox.clone());
        let watched = cache.subject().clone();
        let subscription = cache.follow(move |change, first_sight| {
            let key = Key { controller: primary.id.clone(), object: change.key.clone() };
            if primary.covers(&key)
                && primary.shows(&key, &revision.grant, &resource)
                && revision.filters[primary.index].concerns(change)
            {
                let cause =
                    Cause::Change(watched.clone(), change.clone(), revision.filters[primary.index].wake_on.clone());
                inbox.wake(&key, if first_sight { Priority::Sweep } else { Priority::Change }, &cause);
            }
        });
        // This covers what was deleted or deselected since the previous revision stopped following.
        services.inbox.sweep(|key| self.covers(key));
        self.is_followed.store(true, Ordering::Release);
        Ok(subscription)
    }

    fn list<'a>(&'a self, resource: &'a Resource) -> Action<'a> {
        Action::new(Place::of(self.id.cluster.as_deref()), "list", resource, self.namespace.as_deref())
    }

    /// Whether the revision may see the key's object. A key can be left over from one with a wider grant.
    pub fn shows(&self, key: &Key, grant: &Grant, resource: &Resource) -> bool {
        grant.shows(&self.list(resource), key.object.namespace())
    }
}
