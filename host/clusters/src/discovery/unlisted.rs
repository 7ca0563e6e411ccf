//! What a cluster has and its discovery documents leave out. For a moment after it starts, an API server lists no
//! group of a CRD or an aggregated API, and marks none as stale. So absence is confirmed by live reads.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use serde_json::Value;

use super::{Catalog, Discovery};
use crate::connection::Request;
use crate::json::Members;
use crate::live::{Form, Listing, names_an_object};
use crate::{Backoff, Error, Kind, Object, Result};

const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const API_SERVICES: &str = "/apis/apiregistration.k8s.io/v1/apiservices";
const BACKOFF: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(1) };
const MAX_TRIES: u32 = 5;

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Unlisted {
    /// The unlisted kinds that an established CRD serves.
    kinds: BTreeSet<Kind>,
    /// The unlisted groups of aggregated APIs.
    groups: BTreeSet<String>,
}

/// The latest catalog that was found to leave nothing out.
#[derive(Default)]
pub(super) struct Confirmation(Weak<Catalog>);

impl Unlisted {
    pub fn includes(&self, kind: &Kind) -> bool {
        self.kinds.contains(kind) || self.groups.contains(kind.group())
    }

    fn is_empty(&self) -> bool {
        self.kinds.is_empty() && self.groups.is_empty()
    }

    /// The catalog, with every group that is incomplete counted as failed.
    pub fn failing_in(self, catalog: Arc<Catalog>) -> Arc<Catalog> {
        if self.is_empty() {
            return catalog;
        }
        let mut catalog = Arc::unwrap_or_clone(catalog);
        catalog.failed_groups.extend(self.kinds.iter().map(|kind| kind.group().to_owned()).chain(self.groups));
        catalog.resources.retain(|kind, _| !catalog.failed_groups.contains(kind.group()));
        Arc::new(catalog)
    }

    fn add_crd(&mut self, crd: &Value, catalog: &Catalog) {
        let text = |pointer: &str| crd.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let items = |pointer: &str| crd.pointer(pointer).and_then(Value::as_array).into_iter().flatten();
        if !items("/status/conditions").any(|found| found["type"] == "Established" && found["status"] == "True") {
            return;
        }
        for version in items("/spec/versions").filter(|version| version["served"] == true) {
            let api_version = format!("{}/{}", text("/spec/group"), version["name"].as_str().unwrap_or_default());
            let kind = Kind::new(api_version, text("/status/acceptedNames/kind"));
            if !catalog.resources.contains_key(&kind) {
                self.kinds.insert(kind);
            }
        }
    }
}

fn crd_name(plural: &str, kind: &Kind) -> String {
    format!("{plural}.{}", kind.group())
}

/// The CRD names of the kinds that `old` lists and `new` does not.
pub(super) fn vanished(old: &Catalog, new: &Catalog) -> Vec<String> {
    let gone = old.resources.iter().filter(|(kind, _)| kind.group().contains('.') && !new.resources.contains_key(kind));
    gone.map(|(kind, resource)| crd_name(&resource.plural, kind)).collect()
}

/// None if the host may not read it, or the server has no such API.
fn unless_forbidden<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if matches!(error.code(), Some(403 | 404)) => Ok(None),
        result => result.map(Some),
    }
}

impl Discovery {
    /// The periodic refresh.
    pub async fn keep_up(&self) -> Result<()> {
        let catalog = self.refresh().await?;
        let has_lost_kinds = !self.vanished.lock().is_empty();
        if has_lost_kinds { self.complete(catalog, |_| false).await.map(drop) } else { Ok(()) }
    }

    /// `catalog` or a later one, and what that leaves out. For what `matters`, the documents get a moment to catch up.
    pub async fn complete(
        &self,
        mut catalog: Arc<Catalog>,
        matters: impl Fn(&Unlisted) -> bool,
    ) -> Result<(Arc<Catalog>, Unlisted)> {
        let mut tries = 1;
        loop {
            // Passed on as it is, a refusal would read as an answer about the object that the caller wants.
            let unlisted = Box::pin(self.unlisted(&catalog)).await.map_err(|error| match error {
                Error::Api(_) => {
                    Error::NotSynced(format!("cannot confirm the kinds of {}: {error}", self.connection.name))
                }
                other => other,
            })?;
            if unlisted.is_empty() || !matters(&unlisted) {
                return Ok((catalog, unlisted));
            }
            if tries == MAX_TRIES {
                self.wanted.notify_one();
                return Ok((catalog, unlisted));
            }
            BACKOFF.wait(tries).await;
            catalog = self.refresh().await?;
            tries += 1;
        }
    }

    async fn unlisted(&self, catalog: &Arc<Catalog>) -> Result<Unlisted> {
        let mut confirmation = self.confirmation.lock().await;
        let mut unlisted = Unlisted::default();
        if confirmation.0.ptr_eq(&Arc::downgrade(catalog)) {
            return Ok(unlisted);
        }
        let vanished = self.vanished.lock().clone();
        let mut suspects = vanished.clone();
        match unless_forbidden(self.crd_names().await)? {
            Some(names) => {
                let listed: BTreeSet<_> =
                    catalog.resources.iter().map(|(kind, resource)| crd_name(&resource.plural, kind)).collect();
                suspects.extend(names.into_iter().filter(|name| !listed.contains(name)));
            }
            None => self.check_started().await?,
        }
        for name in suspects {
            match self.connection.call(Request::get(format!("{CRDS}/{name}"), self.timeout)).await {
                Ok(crd) => {
                    let crd = serde_json::from_slice(crd.body()).map_err(|error| Error::malformed("CRD", &error))?;
                    unlisted.add_crd(&crd, catalog);
                }
                Err(Error::Api(refusal)) if refusal.code == 404 && names_an_object(refusal.details.as_deref()) => {}
                Err(error) if error.code() == Some(403) => {}
                Err(error) => return Err(error),
            }
        }
        let aggregated = unless_forbidden(self.aggregated_groups().await)?.unwrap_or_default();
        unlisted.groups.extend(aggregated.into_iter().filter(|group| !catalog.groups.contains(group)));
        if unlisted.is_empty() {
            confirmation.0 = Arc::downgrade(catalog);
            // A later catalog may have lost the same kinds again.
            if self.known.lock().as_ref().is_some_and(|(latest, _)| Arc::ptr_eq(latest, catalog)) {
                self.vanished.lock().retain(|name| !vanished.contains(name));
            }
        }
        Ok(unlisted)
    }

    fn listing(&self, path: &str, form: Form) -> Listing<'static> {
        Listing { path: path.into(), labels: None, fields: None, form, request_timeout: self.timeout }
    }

    async fn crd_names(&self) -> Result<Vec<String>> {
        let kind = Kind::new("apiextensions.k8s.io/v1", "CustomResourceDefinition");
        let name = |item: &Members| Ok(Object::to_cache(item, &kind)?.key.name().to_owned());
        Ok(self.listing(CRDS, Form::Metadata).run(&self.connection, name).await?.0)
    }

    async fn aggregated_groups(&self) -> Result<Vec<String>> {
        let group = |item: &Members| {
            let spec = item.get("spec").map(|spec| spec.text()).unwrap_or_default();
            let spec: Value = serde_json::from_str(&spec).map_err(|error| Error::malformed("APIService", &error))?;
            let is_aggregated = spec["service"].is_object();
            Ok(if is_aggregated { spec["group"].as_str().map(str::to_owned) } else { None })
        };
        let (groups, _) = self.listing(API_SERVICES, Form::Whole).run(&self.connection, group).await?;
        Ok(groups.into_iter().flatten().collect())
    }

    /// For a host that may not list CRDs, the server's own word that it has finished starting has to do.
    async fn check_started(&self) -> Result<()> {
        let readiness = self.connection.probe("/readyz".into(), self.timeout).await?;
        if String::from_utf8_lossy(readiness.body()).contains("[-]poststarthook/") {
            self.wanted.notify_one();
            return Err(Error::NotSynced(format!("the API server of {} is starting", self.connection.name)));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn crd(established: &str) -> Value {
        json!({
            "spec": {"group": "a.test", "versions": [{"name": "v1", "served": true}, {"name": "v0", "served": false}]},
            "status": {"acceptedNames": {"kind": "A"}, "conditions": [{"type": "Established", "status": established}]},
        })
    }

    #[test]
    fn only_the_served_versions_of_an_established_crd_are_missed() {
        let mut unlisted = Unlisted::default();
        unlisted.add_crd(&crd("False"), &Catalog::default());
        assert!(unlisted.is_empty());
        unlisted.add_crd(&crd("True"), &Catalog::default());
        assert_eq!(unlisted.kinds, [Kind::new("a.test/v1", "A")].into());
        assert_eq!(unlisted.failing_in(Arc::default()).failed_groups, ["a.test".to_owned()].into());
    }
}
