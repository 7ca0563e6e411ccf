//! Lists of objects, live or from watches, with a record of whatever could not be read.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use wasmfleet_clusters::{Cache, Cluster, Error, Form, Kind, Object, Objects, Reads, RunningWatch};

/// The setting for a cluster that is watched. It bounds the time until a new CRD or a dead server is noticed.
pub const DISCOVERY_PERIOD: Duration = Duration::from_secs(1);
/// How long a reading waits for all its new watches, before it reports their kinds as loading.
const OPENING_TIME: Duration = Duration::from_secs(3);
const LINGER: Duration = Duration::from_secs(60);

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Query {
    pub kind: Kind,
    pub namespace: Option<String>,
    pub labels: String,
    pub form: Form,
}

impl Query {
    pub fn new(api_version: &str, kind: &str) -> Self {
        Self { kind: Kind::new(api_version, kind), namespace: None, labels: String::new(), form: Form::Whole }
    }

    pub fn of(kind: fleet_rules::Kind) -> Self {
        Self::new(kind.api_version, kind.name)
    }

    pub fn within(self, namespace: Option<&str>) -> Self {
        Self { namespace: namespace.map(Into::into), ..self }
    }

    pub fn matching(self, labels: String) -> Self {
        Self { labels, ..self }
    }

    pub fn metadata(self) -> Self {
        Self { form: Form::Metadata, ..self }
    }
}

/// What a reading lacks. With no gaps, what is absent from it does not exist.
#[derive(Clone, Debug, Default)]
pub struct Gaps {
    /// Why the cluster does not answer. A reading from watches then has what was last seen.
    pub lost: Option<String>,
    /// The resources that RBAC does not let the user read.
    pub hidden: BTreeSet<String>,
    /// The kinds that are still being listed.
    pub loading: BTreeSet<String>,
    /// A message for each kind or object that could not be read for another reason.
    pub unreadable: BTreeSet<String>,
    /// The server's words for one of the hidden kinds. They say whom it takes the user for.
    pub refusal: Option<String>,
    pub(crate) is_for_all_namespaces: bool,
}

impl Gaps {
    pub fn is_empty(&self) -> bool {
        self.lost.is_none() && self.hidden.is_empty() && self.loading.is_empty() && self.unreadable.is_empty()
    }

    /// The hidden kinds without which nothing can be called well. For one namespace, those are only its placements.
    pub fn hidden_essentials(&self) -> Vec<&str> {
        let kinds = ["ResourcePlacement.", "ClusterResourcePlacement.", "MemberCluster.", "Module."];
        let essential = if self.is_for_all_namespaces { &kinds[..] } else { &kinds[..1] };
        self.hidden.iter().map(String::as_str).filter(|it| essential.iter().any(|kind| it.starts_with(kind))).collect()
    }

    /// A sentence for each gap, apart from a lost connection.
    pub fn messages(&self) -> Vec<String> {
        let list = |names: &BTreeSet<String>| Vec::from_iter(names.iter().map(String::as_str)).join(", ");
        let mut messages = Vec::new();
        if !self.hidden.is_empty() {
            let hint = if self.is_for_all_namespaces { ". With access to one namespace, name it with -n" } else { "" };
            messages.push(format!("RBAC hides a part: you may not list and watch {}{hint}", list(&self.hidden)));
        }
        if !self.loading.is_empty() {
            messages.push(format!("Still loading: {}", list(&self.loading)));
        }
        if !self.unreadable.is_empty() {
            messages.push(fleet_rules::messages::some(&self.unreadable));
        }
        messages
    }
}

#[derive(Default)]
struct Watches {
    /// Each with the time of its last use.
    open: HashMap<Query, (RunningWatch, Instant)>,
    unserved: HashSet<Kind>,
    reading_began: Option<Instant>,
}

pub struct Source {
    pub cluster: Arc<Cluster>,
    /// None if every list is live.
    watches: Option<Mutex<Watches>>,
    gaps: Mutex<Gaps>,
}

impl Source {
    pub fn new(cluster: Arc<Cluster>, is_watching: bool) -> Self {
        Self { cluster, watches: is_watching.then(Mutex::default), gaps: Mutex::default() }
    }

    pub fn begin_reading(&self) {
        // A reading that was cancelled has left its gaps behind.
        self.take_gaps();
        if let Some(watches) = &self.watches {
            watches.lock().reading_began = Some(Instant::now());
        }
    }

    pub fn hides(&self, kind: &Kind) -> bool {
        self.gaps.lock().hidden.contains(&qualified(kind))
    }

    pub fn close_unused_watches(&self) {
        if let Some(watches) = &self.watches {
            watches.lock().open.retain(|_, (_, used)| used.elapsed() < LINGER);
        }
    }

    pub fn take_gaps(&self) -> Gaps {
        std::mem::take(&mut self.gaps.lock())
    }

    /// In key order. A kind that the cluster does not serve has no objects, and any other failure is a gap.
    pub async fn list(&self, query: Query) -> Vec<Arc<Object>> {
        let listed = match &self.watches {
            Some(watches) => self.list_watched(watches, &query).await,
            None => async { objects(self.cluster.clone(), query.clone()).await?.list_objects(query.form).await }.await,
        };
        listed.unwrap_or_else(|error| {
            self.note(&query.kind, &error);
            Vec::new()
        })
    }

    pub async fn list_as<T: DeserializeOwned>(&self, query: Query) -> Vec<T> {
        self.list(query).await.iter().filter_map(|object| self.keep(parse(object))).collect()
    }

    /// Records an object that could not be parsed as a gap.
    pub fn keep<T>(&self, parsed: Result<T, String>) -> Option<T> {
        parsed.map_err(|cause| self.gaps.lock().unreadable.insert(cause)).ok()
    }

    async fn list_watched(&self, watches: &Mutex<Watches>, query: &Query) -> Result<Vec<Arc<Object>>, Error> {
        let Some(cache) = self.cache(watches, query).await? else {
            // The kind may have been added since the server last answered.
            return self.cluster.outage().map_or(Ok(Vec::new()), Err);
        };
        match cache.interruption() {
            // What was read before the permission or the CRD went is not shown any longer.
            Some(cause) if cause.code() == Some(403) => return Err(cause),
            Some(cause) if cause.code() == Some(404) => return Ok(Vec::new()),
            Some(cause) if cache.check().is_err() || self.cluster.is_down() => self.note(&query.kind, &cause),
            _ if cache.is_filling() => drop(self.gaps.lock().loading.insert(query.kind.kind.clone())),
            _ => {}
        }
        Ok(cache.objects())
    }

    /// An open watch is kept even if discovery drops its kind, as it does for a moment after the server's restart.
    async fn cache(&self, watches: &Mutex<Watches>, query: &Query) -> Result<Option<Arc<Cache>>, Error> {
        let is_listed = self.cluster.lists(&query.kind, &Reads::untracked())?;
        {
            let mut watches = watches.lock();
            if let Some((watch, used)) = watches.open.get_mut(query)
                && !(watch.cache.is_not_found() && is_listed)
            {
                *used = Instant::now();
                return Ok(Some(watch.cache.clone()));
            }
            if watches.unserved.contains(&query.kind) && !is_listed {
                return Ok(None);
            }
        }
        let time_left =
            || OPENING_TIME.saturating_sub(watches.lock().reading_began.map_or(Duration::ZERO, |it| it.elapsed()));
        // As a task, a slow discovery goes on after this reading has given up on it.
        let lookup = objects(self.cluster.clone(), query.clone());
        let lookup = async { if is_listed { Ok(lookup.await) } else { tokio::spawn(lookup).await } };
        let Ok(Ok(objects)) = tokio::time::timeout(time_left(), lookup).await else {
            self.gaps.lock().loading.insert(query.kind.kind.clone());
            return Ok(None);
        };
        if let Err(Error::UnknownKind(_)) = objects {
            watches.lock().unserved.insert(query.kind.clone());
        }
        let watch = objects?.watch(query.form);
        let cache = watch.cache.clone();
        watches.lock().open.insert(query.clone(), (watch, Instant::now()));
        cache.settle(time_left()).await;
        Ok(Some(cache))
    }

    fn note(&self, kind: &Kind, error: &Error) {
        let mut gaps = self.gaps.lock();
        match error {
            Error::UnknownKind(_) => {}
            Error::Unreachable(_) | Error::BadConnection(_) => gaps.lost = Some(error.to_string()),
            _ if matches!(error.code(), Some(401 | 502..=504)) => gaps.lost = Some(error.to_string()),
            _ if error.code() == Some(403) => {
                gaps.hidden.insert(qualified(kind));
                gaps.refusal.get_or_insert_with(|| error.to_string());
            }
            _ => drop(gaps.unreadable.insert(format!("{kind} cannot be read: {error}"))),
        }
    }
}

fn qualified(kind: &Kind) -> String {
    format!("{}.{}", kind.kind, kind.group())
}

async fn objects(cluster: Arc<Cluster>, Query { kind, namespace, labels, .. }: Query) -> Result<Objects, Error> {
    Ok(cluster.objects(&kind.api_version, &kind.kind, namespace.as_deref()).await?.matching(&labels))
}

/// The error gives the place and not the text there, which may be a Secret's.
pub fn parse<T: DeserializeOwned>(object: &Object) -> Result<T, String> {
    serde_json::from_str(&object.to_json())
        .map_err(|error| format!("{} cannot be read, at character {} of its JSON", object.key, error.column()))
}
