//! A guest's reads, each checked against its grant.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use wasmfleet_clusters::{Cluster, Error, Object, ObjectKey, Paths, Resource, Result, Target};
use wasmfleet_sandbox::abi::{self, Mode, Query};

use super::GuestCall;
use super::cached::Allowed;
use super::convert::{self, options};
use super::effects::Read;
use crate::api::{Action, Place};
use crate::grant::{Permission, check_probe_base};
use crate::revision::bounded_selector;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct QueryOptions {
    field_selector: Option<String>,
    subresource: Option<String>,
    pub(super) namespaces: Option<BTreeSet<String>>,
}

/// What a list asks for, with the `namespaces` of its options.
pub(super) fn list_target(query: &Query, namespaces: Option<BTreeSet<String>>, selector: &str) -> Result<Target> {
    let selector = bounded_selector(selector)?;
    match (query.namespace.clone(), namespaces) {
        (namespace, None) => Ok(Target::Many { namespace, selector }),
        (None, Some(namespaces)) => Ok(Target::Among { namespaces: namespaces.into(), selector }),
        (Some(_), Some(_)) => Err(Error::Invalid("a list takes a namespace or namespaces, not both".into())),
    }
}

impl GuestCall {
    pub(super) async fn read_one(&self, query: &Query, name: &str) -> Result<Option<String>> {
        self.admit_read(query)?;
        let QueryOptions { field_selector, subresource, namespaces } = options(query.options.as_deref())?;
        if namespaces.is_some() {
            return Err(Error::Invalid("a get takes one namespace, and no namespaces".into()));
        }
        if field_selector.is_some() || (subresource.is_some() && query.mode != Mode::Live) {
            return Err(Error::Invalid("a get takes no fieldSelector, and a subresource only when it is live".into()));
        }
        let namespace = query.namespace.as_deref();
        let subresource = subresource.as_deref();
        let fields = Paths::projection(&query.fields)?;
        let (cluster, place, resource) = self.locate(&query.cluster, &query.kind).await?;
        resource.check_address(namespace, Some(name), false)?;
        let get = Action { name: Some(name), subresource, ..Action::new(place, "get", &resource, namespace) };
        self.context.authorize(Permission::Action(get))?;

        let key = ObjectKey::new(namespace, name);
        let target = Target::One(key.clone());
        let read = Read { cluster: &cluster, query, target: &target, allowance: &self.context.allowance };
        if query.mode != Mode::Live {
            let cached = self.read_cache(
                Allowed { query, cluster: &cluster, resource: &resource, action: get, selector: "" },
                &target,
            );
            return Ok(self.context.effects.read(read, cached).await?.first().map(|object| object.select(&fields)));
        }
        let live = Box::pin(self.over_network(&cluster, cluster.get_live(&resource, &key, subresource)));
        // A subresource need not be an object of the kind, so a dry run cannot lay its own writes over it.
        if subresource.is_some() {
            return Ok(live.await?.map(|object| fields.select_from(&object)));
        }
        self.context.effects.get_live(read, &fields, live).await
    }

    pub(super) async fn read_many(&self, query: &Query, selector: &str) -> Result<Vec<String>> {
        self.admit_read(query)?;
        let QueryOptions { field_selector, subresource, namespaces } = options(query.options.as_deref())?;
        if subresource.is_some() || (field_selector.is_some() && query.mode != Mode::Live) {
            return Err(Error::Invalid("a list takes no subresource, and a fieldSelector only when it is live".into()));
        }
        let namespace = query.namespace.as_deref();
        let target = list_target(query, namespaces, selector)?;
        let fields = Paths::projection(&query.fields)?;
        let (cluster, place, resource) = self.locate(&query.cluster, &query.kind).await?;
        let grant = &self.context.revision.grant;
        let list = Action::new(place, "list", &resource, namespace);
        let namespaces = match &target {
            Target::Among { namespaces, .. } => namespaces.iter().map(|namespace| Some(namespace.as_str())).collect(),
            _ => vec![namespace],
        };
        for &namespace in &namespaces {
            resource.check_address(namespace, None, true)?;
            self.context.authorize(Permission::List(Action { namespace, ..list }))?;
        }
        if !namespaces.iter().any(|namespace| grant.shows(&list, *namespace)) {
            return Ok(Vec::new());
        }

        let allowed = Allowed { query, cluster: &cluster, resource: &resource, action: list, selector };
        let fetch = async {
            match query.mode {
                Mode::Live => Box::pin(self.list_live(allowed, &namespaces, field_selector.as_deref())).await,
                Mode::Tracked | Mode::Cached => self.read_cache(allowed, &target).await,
            }
        };
        let read = Read { cluster: &cluster, query, target: &target, allowance: &self.context.allowance };
        let objects = self.context.effects.read(read, fetch).await?;
        // The answer has to fit the guest, so there is no use in building a larger one.
        let mut room = self.context.revision.limits.memory;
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

    async fn list_live(
        &self,
        read: Allowed<'_>,
        namespaces: &[Option<&str>],
        fields: Option<&str>,
    ) -> Result<Vec<Arc<Object>>> {
        let Allowed { cluster, resource, action, selector, .. } = read;
        // Most kinds have no object at all, and one request then answers for every namespace.
        let may_ask_all = namespaces.len() > 2 && self.context.revision.grant.may_watch_all_namespaces(&action);
        if may_ask_all && self.over_network(cluster, cluster.has_any(resource)).await == Ok(false) {
            return Ok(Vec::new());
        }
        let mut objects = Vec::new();
        for (index, namespace) in namespaces.iter().enumerate() {
            // The first request has been counted with the read.
            if index > 0 {
                self.context.allowance.request()?;
            }
            let listing = cluster.list_live(resource, *namespace, selector, fields);
            objects.extend(self.over_network(cluster, listing).await?.into_iter().map(Arc::new));
        }
        Ok(objects)
    }

    pub(super) async fn read_catalog(&self, cluster: &abi::Cluster) -> Result<abi::Discovery> {
        let (cluster, _) = self.context.cluster(cluster).await?;
        let ask = Box::pin(self.over_network(&cluster, cluster.discover(&self.context.reads)));
        let catalog = self.context.effects.discover(&cluster, ask).await?;
        Ok(abi::Discovery {
            resources: catalog.resources.values().map(|resource| convert::api_resource(resource)).collect(),
            failed_groups: catalog.failed_groups.iter().cloned().collect(),
        })
    }

    pub(super) async fn read_resource(&self, cluster: &abi::Cluster, kind: &abi::Kind) -> Result<abi::ApiResource> {
        Ok(convert::api_resource(&self.locate(cluster, kind).await?.2))
    }

    pub(super) async fn read_path(&self, cluster: &abi::Cluster, path: &str, timeout_ms: u32) -> Result<abi::Response> {
        self.context.allowance.request()?;
        self.context.allowance.check_kept()?;
        let name = cluster;
        let (cluster, place) = self.context.cluster(name).await?;
        self.context.authorize(Permission::Probe(place, path))?;
        if let abi::Cluster::Endpoint(endpoint) = name {
            check_probe_base(&endpoint.url)?;
        }
        let probe =
            Box::pin(self.over_network(&cluster, cluster.probe(path, Duration::from_millis(timeout_ms.into()))));
        let label = format!("{path} on {}", cluster.name());
        let answer = self.context.effects.probe(&label, &self.context.allowance, probe).await;
        if self.context.ongoing_probation().is_some() {
            self.writes.guard().note_probe(label, &answer);
        }
        let (status, body) = answer?;
        Ok(abi::Response { status, body })
    }

    fn admit_read(&self, query: &Query) -> Result<()> {
        self.context.allowance.check_kept()?;
        if query.mode == Mode::Live { self.context.allowance.request() } else { Ok(()) }
    }

    async fn locate<'a>(
        &'a self,
        cluster: &'a abi::Cluster,
        kind: &abi::Kind,
    ) -> Result<(Arc<Cluster>, Place<'a>, Arc<Resource>)> {
        let (cluster, place) = self.context.cluster(cluster).await?;
        let resource =
            self.over_network(&cluster, cluster.resolve(&convert::kind(kind), Some(&self.context.reads))).await?;
        Ok((cluster, place, resource))
    }

    pub(super) async fn over_network<T>(
        &self,
        cluster: &Arc<Cluster>,
        call: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        self.slot.aside(cluster, cluster.attempt(&self.context.reads, call)).await
    }
}
