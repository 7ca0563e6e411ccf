//! Which kinds a cluster serves, from the aggregated discovery documents.

mod unlisted;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, StatusCode, header};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::Notify;
use tokio::time::Instant;

use self::unlisted::Confirmation;
use crate::connection::{Connection, Request};
use crate::reads::Signal;
use crate::{Error, Kind, Resource, Result};

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
                          application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Catalog {
    pub resources: BTreeMap<Kind, Arc<Resource>>,
    /// Groups that did not answer. What they serve is unknown, so none of it is listed.
    pub failed_groups: BTreeSet<String>,
    /// Every group that the documents name, also those with no kinds.
    groups: BTreeSet<String>,
}

#[derive(Deserialize)]
struct Document {
    items: Vec<Group>,
}

#[derive(Deserialize)]
struct Group {
    #[serde(default)]
    metadata: GroupName,
    /// The preferred version comes first.
    #[serde(default)]
    versions: Vec<Version>,
}

#[derive(Default, Deserialize)]
struct GroupName {
    #[serde(default)]
    name: String,
}

#[derive(Deserialize)]
struct Version {
    version: String,
    #[serde(default)]
    resources: Vec<Entry>,
    freshness: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    resource: String,
    response_kind: Option<ResponseKind>,
    scope: String,
    verbs: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct ResponseKind {
    kind: String,
}

impl Catalog {
    fn add(&mut self, document: &[u8]) -> Result<()> {
        let document: Document =
            serde_json::from_slice(document).map_err(|error| Error::malformed("discovery document", &error))?;
        for Group { metadata: GroupName { name: group }, versions } in document.items {
            self.groups.insert(group.clone());
            if versions.iter().any(|version| version.freshness.as_deref() == Some("Stale")) {
                self.failed_groups.insert(group);
                continue;
            }
            let mut seen = HashSet::new();
            for Version { version, resources, .. } in versions {
                let api_version = if group.is_empty() { version } else { format!("{group}/{version}") };
                for entry in resources {
                    // An entry with no kind only carries subresources.
                    let Some(response) = entry.response_kind.filter(|response| !response.kind.is_empty()) else {
                        continue;
                    };
                    let resource = Resource {
                        kind: Kind::new(&api_version, response.kind),
                        namespaced: entry.scope == "Namespaced",
                        preferred: seen.insert(entry.resource.clone()),
                        plural: entry.resource,
                        verbs: entry.verbs.unwrap_or_default(),
                    };
                    self.resources.entry(resource.kind.clone()).or_insert(Arc::new(resource));
                }
            }
        }
        Ok(())
    }
}

#[derive(Default)]
struct Fetched {
    /// When the last finished refresh began, and how it went.
    last: Option<(Instant, Result<Arc<Catalog>>)>,
    /// The core and the named groups, each with its ETag.
    documents: [Option<(HeaderValue, Bytes)>; 2],
}

pub(crate) struct Discovery {
    connection: Arc<Connection>,
    timeout: Duration,
    /// The last catalog that was fetched, and whether the latest refresh confirmed it.
    known: Mutex<Option<(Arc<Catalog>, bool)>>,
    fetched: tokio::sync::Mutex<Fetched>,
    confirmation: tokio::sync::Mutex<Confirmation>,
    /// The CRD names of the kinds that have left the catalog. Each is kept until it has been looked up.
    vanished: Mutex<BTreeSet<String>>,
    pub changed: Signal,
    /// Asks for a refresh ahead of the schedule.
    pub wanted: Arc<Notify>,
}

impl Discovery {
    pub fn new(connection: Arc<Connection>, timeout: Duration) -> Self {
        let changed = Signal::new(format!("the kinds of {} change", connection.name));
        Self {
            connection,
            timeout,
            known: Mutex::default(),
            fetched: Default::default(),
            confirmation: Default::default(),
            vanished: Mutex::default(),
            changed,
            wanted: Arc::default(),
        }
    }

    pub fn has_run(&self) -> bool {
        self.known.lock().is_some()
    }

    /// A kind that was once seen keeps its plural and scope, so a failed refresh does not put it in doubt.
    pub fn known(&self, kind: &Kind) -> Option<Arc<Resource>> {
        self.known.lock().as_ref()?.0.resources.get(kind).cloned()
    }

    pub async fn current(&self) -> Result<Arc<Catalog>> {
        let known = self.known.lock().clone();
        match known {
            Some((catalog, true)) => Ok(catalog),
            _ => self.refresh().await,
        }
    }

    /// A catalog that was fetched after this call began. Callers that wait together share one.
    pub async fn refresh(&self) -> Result<Arc<Catalog>> {
        let asked = Instant::now();
        let mut fetched = self.fetched.lock().await;
        if let Some((began, result)) = &fetched.last
            && *began > asked
        {
            return result.clone();
        }
        let began = Instant::now();
        let mut result = self.fetch(&mut fetched).await.map(Arc::new);

        let mut known = self.known.lock();
        match (&mut result, &mut *known) {
            (Ok(new), Some((old, true))) if new == old => *new = old.clone(),
            (Ok(new), old) => {
                if let Some((old, _)) = old {
                    self.vanished.lock().extend(unlisted::vanished(old, new));
                }
                *known = Some((new.clone(), true));
                self.changed.fire();
            }
            (Err(_), Some((_, confirmed))) => *confirmed = false,
            (Err(_), None) => {}
        }
        fetched.last = Some((began, result.clone()));
        result
    }

    async fn fetch(&self, fetched: &mut Fetched) -> Result<Catalog> {
        let mut catalog = Catalog::default();
        for (path, kept) in ["/api", "/apis"].into_iter().zip(&mut fetched.documents) {
            let mut request = Request::get(path.into(), self.timeout);
            request.headers.insert(header::ACCEPT, HeaderValue::from_static(AGGREGATED));
            request.headers.extend(kept.as_ref().map(|(etag, _)| (header::IF_NONE_MATCH, etag.clone())));
            let response = self.connection.call(request).await.map_err(|error| match error {
                // Passed on as it is, a 404 here would read as the absence of the object that the caller wants.
                Error::Api(refusal) => Error::NotSynced(format!(
                    "cannot discover the kinds of {}: {} (HTTP {})",
                    self.connection.name, refusal.message, refusal.code
                )),
                other => other,
            })?;
            match kept {
                Some((_, document)) if response.status() == StatusCode::NOT_MODIFIED => catalog.add(document)?,
                _ => {
                    catalog.add(response.body())?;
                    *kept = response.headers().get(header::ETAG).map(|etag| (etag.clone(), response.body().clone()));
                }
            }
        }
        Ok(catalog)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn version(name: &str, freshness: &str, kinds: &[&str]) -> Value {
        let entry = |kind| json!({"resource": format!("{kind}s"), "responseKind": {"kind": kind}, "scope": "Cluster"});
        json!({"version": name, "freshness": freshness, "resources": kinds.iter().map(entry).collect::<Vec<_>>()})
    }

    fn catalog(versions: &[Value]) -> Catalog {
        let mut catalog = Catalog::default();
        catalog
            .add(json!({"items": [{"metadata": {"name": "g"}, "versions": versions}]}).to_string().as_bytes())
            .unwrap();
        catalog
    }

    #[test]
    fn the_preferred_version_is_chosen_for_each_resource() {
        let catalog = catalog(&[version("v1", "Current", &["A"]), version("v1beta1", "Current", &["A", "B"])]);
        let preferred: Vec<_> = catalog.resources.values().filter(|r| r.preferred).map(|r| r.kind.clone()).collect();
        assert_eq!(preferred, [Kind::new("g/v1", "A"), Kind::new("g/v1beta1", "B")]);
    }

    #[test]
    fn a_stale_version_fails_its_whole_group() {
        let catalog = catalog(&[version("v2", "Stale", &["A"]), version("v1", "Current", &["A"])]);
        assert!(catalog.resources.is_empty());
        assert!(catalog.failed_groups.contains("g"));
    }

    #[test]
    fn a_document_in_another_format_is_an_error_and_not_an_empty_catalog() {
        assert!(Catalog::default().add(br#"{"kind":"APIGroupList","groups":[]}"#).is_err());
    }
}
