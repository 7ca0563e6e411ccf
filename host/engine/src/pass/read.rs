//! A guest's reads, each checked against its grant.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use wasmfleet_clusters::{Cluster, Error, Object, ObjectKey, Paths, Resource, Result, Target};
use wasmfleet_sandbox::abi::{self, Mode, Query};

use super::{Pass, convert, options};
use crate::grant::{Action, Place, check_probe_base};
use crate::preview::Collection;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct QueryOptions {
    field_selector: Option<String>,
    subresource: Option<String>,
}

impl Pass {
    pub(super) async fn read_one(&self, query: &Query, name: &str) -> Result<Option<String>> {
        self.admit_read(query)?;
        let QueryOptions { field_selector, subresource } = options(query.options.as_deref())?;
        if field_selector.is_some() || (subresource.is_some() && query.mode != Mode::Live) {
            return Err(Error::Invalid("a get takes no fieldSelector, and a subresource only when it is live".into()));
        }
        let (namespace, subresource, fields) =
            (query.namespace.as_deref(), subresource.as_deref(), Paths::projection(&query.fields)?);
        let (cluster, place, resource) = self.locate(&query.cluster, &query.kind).await?;
        resource.check_address(namespace, Some(name), false)?;
        let get = Action { name: Some(name), subresource, ..Action::new(place, "get", &resource, namespace) };
        self.access.revision.grant.check(&get)?;

        let key = ObjectKey::new(namespace, name);
        let live = || self.over_network(&cluster, cluster.get_live(&resource, &key, subresource));
        // A subresource need not be an object of the kind, so a rehearsal cannot lay its own writes over it.
        if query.mode == Mode::Live && (self.access.rehearsal.is_none() || subresource.is_some()) {
            return Ok(live().await?.map(|object| fields.select_from(&object)));
        }
        let target = Target::One(key.clone());
        let read = async {
            match query.mode {
                Mode::Live => {
                    live().await?.iter().map(|text| Object::parse_whole(text, &resource.kind).map(Arc::new)).collect()
                }
                _ => self.read_cache(query, &cluster, &resource, &get, target.clone(), "").await,
            }
        };
        Ok(self.as_rehearsed(query, &cluster, &target, read).await?.first().map(|object| object.select(&fields)))
    }

    pub(super) async fn read_many(&self, query: &Query, selector_text: &str) -> Result<Vec<String>> {
        self.admit_read(query)?;
        let QueryOptions { field_selector, subresource } = options(query.options.as_deref())?;
        if subresource.is_some() || (field_selector.is_some() && query.mode != Mode::Live) {
            return Err(Error::Invalid("a list takes no subresource, and a fieldSelector only when it is live".into()));
        }
        let (namespace, selector, fields) =
            (query.namespace.as_deref(), super::selector(selector_text)?, Paths::projection(&query.fields)?);
        let (cluster, place, resource) = self.locate(&query.cluster, &query.kind).await?;
        resource.check_address(namespace, None, true)?;
        let (grant, list) = (&self.access.revision.grant, Action::new(place, "list", &resource, namespace));
        grant.check_list(&list)?;
        if !grant.shows(&list, namespace) {
            return Ok(Vec::new());
        }

        let target = Target::Many { namespace: query.namespace.clone(), selector };
        let read = async {
            if query.mode != Mode::Live {
                return self.read_cache(query, &cluster, &resource, &list, target.clone(), selector_text).await;
            }
            let listing = cluster.list_live(&resource, namespace, selector_text, field_selector.as_deref());
            Ok(self.over_network(&cluster, listing).await?.into_iter().map(Arc::new).collect())
        };
        let objects = self.as_rehearsed(query, &cluster, &target, read).await?;
        // The answer has to fit the guest, so there is no use in building a larger one.
        let mut room = self.access.revision.limits.memory;
        let shown = objects.iter().filter(|object| grant.shows(&list, object.key.namespace()));
        let fitted = shown.map(|object| {
            let text = object.select(&fields);
            room = room.checked_sub(text.len())?;
            Some(text)
        });
        let too_large = || {
            Error::Invalid(format!(
                "the list of {} is larger than the module's memory; ask for fewer fields",
                resource.kind
            ))
        };
        fitted.collect::<Option<_>>().ok_or_else(too_large)
    }

    pub(super) async fn read_catalog(&self, cluster: &abi::Cluster) -> Result<abi::Discovery> {
        let (cluster, _) = self.access.cluster(cluster).await?;
        let catalog = self.over_network(&cluster, cluster.discover(&self.access.reads)).await?;
        Ok(abi::Discovery {
            resources: catalog.resources.values().map(|resource| convert::api_resource(resource)).collect(),
            failed_groups: catalog.failed_groups.iter().cloned().collect(),
        })
    }

    pub(super) async fn read_resource(&self, cluster: &abi::Cluster, kind: &abi::Kind) -> Result<abi::ApiResource> {
        Ok(convert::api_resource(&self.locate(cluster, kind).await?.2))
    }

    pub(super) async fn read_path(&self, cluster: &abi::Cluster, path: &str, timeout_ms: u32) -> Result<abi::Response> {
        self.access.allowance.request()?;
        self.access.allowance.check_kept()?;
        let (name, (cluster, place)) = (cluster, self.access.cluster(cluster).await?);
        self.access.revision.grant.check_probe(place, path)?;
        if let abi::Cluster::Endpoint(endpoint) = name {
            check_probe_base(&endpoint.url)?;
        }
        let probe =
            Box::pin(self.over_network(&cluster, cluster.probe(path, Duration::from_millis(timeout_ms.into()))));
        let url = || format!("{path} on {}", cluster.name());
        let answer = match &self.access.rehearsal {
            Some(rehearsal) => rehearsal.probe(url(), probe).await,
            None => probe.await,
        };
        if self.access.trial.as_ref().is_some_and(|trial| trial.is_open()) {
            self.writes.guard().note_probe(url(), &answer);
        }
        let (status, body) = answer?;
        if self.access.rehearsal.is_some() {
            self.access.allowance.keep(1, body.len());
        }
        Ok(abi::Response { status, body })
    }

    fn admit_read(&self, query: &Query) -> Result<()> {
        self.access.allowance.check_kept()?;
        if query.mode == Mode::Live { self.access.allowance.request() } else { Ok(()) }
    }

    async fn as_rehearsed(
        &self,
        query: &Query,
        cluster: &Cluster,
        target: &Target,
        read: impl Future<Output = Result<Vec<Arc<Object>>>>,
    ) -> Result<Vec<Arc<Object>>> {
        let read = Box::pin(read);
        let Some(rehearsal) = &self.access.rehearsal else { return read.await };
        // The cluster is in there for its Secret: two identities on one server may be shown different things.
        let which = format!("{:?}", (&query.cluster, &query.kind, query.mode == Mode::Live, &query.options, target));
        let label_bytes = which.len();
        let read = async {
            let objects = read.await;
            // The tape shares a cached object with the cache.
            let size = |object: &Arc<Object>| if query.mode == Mode::Live { object.size } else { size_of::<usize>() };
            self.access.allowance.keep(1, label_bytes + objects.iter().flatten().map(size).sum::<usize>());
            objects
        };
        rehearsal.read(Collection::new(cluster, &convert::kind(&query.kind)), which, target, read).await
    }

    async fn locate<'a>(
        &'a self,
        cluster: &'a abi::Cluster,
        kind: &abi::Kind,
    ) -> Result<(Arc<Cluster>, Place<'a>, Arc<Resource>)> {
        let (cluster, place) = self.access.cluster(cluster).await?;
        let resource =
            self.over_network(&cluster, cluster.resolve(&convert::kind(kind), Some(&self.access.reads))).await?;
        Ok((cluster, place, resource))
    }

    async fn read_cache(
        &self,
        query: &Query,
        cluster: &Arc<Cluster>,
        resource: &Arc<Resource>,
        action: &Action<'_>,
        target: Target,
        selector: &str,
    ) -> Result<Vec<Arc<Object>>> {
        let wake_on = match &query.wake_on {
            _ if query.mode != Mode::Tracked => None,
            Some(pointers) => Some(Paths::parse(pointers)?),
            None if query.fields.is_empty() => Some(Paths::whole()),
            None => Some(Paths::parse(&query.fields)?),
        };
        let scope = self.access.revision.grant.watch_scope(action);
        let cache = cluster.cache(resource, scope, &self.access.services.watch_quota)?;
        if cache.is_filling() {
            self.slot.aside(cluster, cluster.settle(&cache)).await;
        }
        let tracked = self.access.reads.count();
        let answer = cache.read(target, wake_on, &self.access.reads);
        if self.access.reads.count() > tracked {
            let paths = query.wake_on.as_ref().unwrap_or(&query.fields);
            self.access.allowance.track(paths.iter().map(String::as_str).chain([selector]));
        }
        match answer {
            // A kind that has gone since it was last discovered shows as a broken watch first.
            Err(broken @ Error::NotSynced(_)) if cache.is_not_found() => {
                self.over_network(cluster, cluster.resolve_afresh(&resource.kind)).await?;
                Err(broken)
            }
            answer => answer,
        }
    }

    async fn over_network<T>(&self, cluster: &Arc<Cluster>, call: impl Future<Output = Result<T>>) -> Result<T> {
        self.slot.aside(cluster, cluster.attempt(&self.access.reads, call)).await
    }
}
