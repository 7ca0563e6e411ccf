//! Which cache answers a guest's read, and what the host tracks for it.

use std::sync::Arc;

use wasmfleet_clusters::{Cache, Cluster, Error, Object, Paths, Resource, Result, Scope, Target};
use wasmfleet_sandbox::abi::{Mode, Query};

use super::GuestCall;
use crate::api::Action;

/// A read that the grant allows.
#[derive(Clone, Copy)]
pub(super) struct Allowed<'a> {
    pub query: &'a Query,
    pub cluster: &'a Arc<Cluster>,
    pub resource: &'a Arc<Resource>,
    pub action: Action<'a>,
    /// The label selector as the guest gave it.
    pub selector: &'a str,
}

impl GuestCall {
    pub(super) async fn read_cache(&self, read: Allowed<'_>, target: &Target) -> Result<Vec<Arc<Object>>> {
        let Target::Among { namespaces, selector } = target else {
            let cache = self.cache_for(read).await?;
            return self.read_from(&cache, read, target.clone()).await;
        };
        let names: Vec<_> = namespaces.iter().map(String::as_str).collect();
        if let Some(cache) = self.wide_cache(read, &names).await? {
            self.context.allowance.keep(0, names.iter().map(|name| size_of::<String>() + name.len()).sum());
            return self.read_from(&cache, read, target.clone()).await;
        }
        // All watches are started before any is waited for.
        let within = |namespace| Allowed { action: Action { namespace: Some(namespace), ..read.action }, ..read };
        let caches: Vec<_> =
            names.iter().map(|namespace| self.narrow_cache(within(namespace))).collect::<Result<_>>()?;
        let mut objects = Vec::new();
        for (namespace, cache) in names.into_iter().zip(caches) {
            self.settle(read.cluster, &cache).await;
            let target = Target::Many { namespace: Some(namespace.into()), selector: selector.clone() };
            objects.extend(self.read_from(&cache, read, target).await?);
        }
        Ok(objects)
    }

    async fn cache_for(&self, read: Allowed<'_>) -> Result<Arc<Cache>> {
        let Allowed { cluster, resource, action: Action { namespace, name, .. }, .. } = read;
        // The host holds no Secret that it has no use for, until it would take too many watches.
        let is_secret = (read.action.group, read.action.resource) == ("", "secrets");
        let secret = (is_secret && name.is_some()).then(|| Scope::new(namespace, name));
        let cache = if let Some(secret) = secret.filter(|it| cluster.is_worth_watching_alone(&resource.kind, it)) {
            cluster.cache(resource, secret, &self.context.module.watch_quota)?
        } else if let Some(namespace) = namespace
            && let Some(cache) = self.wide_cache(read, &[namespace]).await?
        {
            return Ok(cache);
        } else {
            self.narrow_cache(read)?
        };
        self.settle(cluster, &cache).await;
        Ok(cache)
    }

    async fn wide_cache(&self, read: Allowed<'_>, namespaces: &[&str]) -> Result<Option<Arc<Cache>>> {
        if !self.context.revision.grant.may_watch_all_namespaces(&read.action) {
            return Ok(None);
        }
        let cache = read.cluster.wide_cache(read.resource, namespaces, &self.context.module.watch_quota);
        self.slot.aside(read.cluster, cache).await
    }

    fn narrow_cache(&self, Allowed { cluster, resource, action, .. }: Allowed) -> Result<Arc<Cache>> {
        let (grant, quota) = (&self.context.revision.grant, &self.context.module.watch_quota);
        match action.namespace {
            Some(namespace) if grant.may_watch_all_namespaces(&action) => {
                cluster.narrow_cache(resource, namespace, quota)
            }
            namespace if grant.may_watch_all_names(&action) => {
                cluster.cache(resource, Scope::new(namespace, None), quota)
            }
            namespace => cluster.cache(resource, Scope::new(namespace, action.name), quota),
        }
    }

    async fn settle(&self, cluster: &Cluster, cache: &Cache) {
        if cache.is_filling() {
            self.slot.aside(cluster, cluster.settle(cache)).await;
        }
    }

    async fn read_from(&self, cache: &Arc<Cache>, read: Allowed<'_>, target: Target) -> Result<Vec<Arc<Object>>> {
        let Allowed { query, cluster, resource, selector, .. } = read;
        let wake_on = match &query.wake_on {
            _ if query.mode != Mode::Tracked => None,
            Some(pointers) => Some(Paths::parse(pointers)?),
            None if query.fields.is_empty() => Some(Paths::whole()),
            None => Some(Paths::parse(&query.fields)?),
        };
        let tracked = self.context.reads.count();
        let answer = cache.read(target, wake_on, &self.context.reads);
        if self.context.reads.count() > tracked {
            let paths = query.wake_on.as_ref().unwrap_or(&query.fields);
            self.context.allowance.track(paths.iter().map(String::as_str).chain([selector]));
        }
        match answer {
            // A kind that has gone since it was last discovered shows as a broken watch first.
            Err(broken @ Error::NotSynced(_)) if cache.is_not_found() => {
                Box::pin(self.over_network(cluster, cluster.resolve_afresh(&resource.kind))).await?;
                Err(broken)
            }
            answer => answer,
        }
    }
}
