//! Kubernetes Events, posted in the background, with repeats merged into one object.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;
use tokio_util::task::TaskTracker;
use tracing::Instrument;
use wasmfleet_clusters::{Cluster, Error, Result, shrink};

use crate::util::rate::Rate;
use crate::util::text::{self, is_plain, one_line, shorten};

const REMEMBERED: usize = 4096;
/// An API server keeps an Event for this long by default, so a later repeat would find nothing to add to.
const EVENT_LIFETIME: Duration = Duration::from_secs(3600);
const MAX_UNSENT: usize = 1024;
const MAX_REFERENCE_BYTES: usize = 2048;
/// Leaves room for the suffix within the 253 characters of a name.
const MAX_NAME_PREFIX_LENGTH: usize = 200;

/// The fields of an `ObjectReference` that a guest may give.
#[derive(Clone, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reference {
    api_version: String,
    kind: String,
    name: String,
    namespace: Option<String>,
    uid: Option<String>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Event {
    subject: Reference,
    warning: bool,
    reason: String,
    message: String,
    source: String,
}

impl Event {
    pub fn new(reference: &str, warning: bool, reason: &str, message: &str, source: &str) -> Result<Self> {
        if reference.len() > MAX_REFERENCE_BYTES {
            return Err(Error::Invalid(format!("its subject is longer than {MAX_REFERENCE_BYTES} bytes")));
        }
        let subject: Reference =
            serde_json::from_str(reference).map_err(|error| Error::Invalid(format!("invalid subject: {error}")))?;
        let Reference { api_version, kind, name, namespace, uid } = &subject;
        if ![api_version, kind, name].into_iter().chain(namespace).chain(uid).all(|part| is_plain(part)) {
            return Err(Error::Invalid("its subject holds a control character".into()));
        }
        let word = |text: &str| shorten(&one_line(shorten(text))).to_owned();
        Ok(Self { subject, warning, reason: word(reason), message: text::message(message), source: word(source) })
    }

    pub fn namespace(&self) -> &str {
        self.subject.namespace.as_deref().filter(|namespace| !namespace.is_empty()).unwrap_or("default")
    }

    async fn send(&self, cluster: &Arc<Cluster>, series: &mut Series) -> Result<()> {
        let events = cluster.objects("v1", "Event", Some(self.namespace())).await?;
        let now = Time(Timestamp::now());
        series.count += 1;
        if let Some(name) = &series.name {
            match events.merge(name, &json!({"count": series.count, "lastTimestamp": now})).await {
                // The Event has expired, so a new one is created.
                Err(error) if error.code() == Some(404) => {}
                result => return result.map(drop),
            }
        }
        let prefix: String =
            self.subject.name.chars().filter(|c| !"/%".contains(*c)).take(MAX_NAME_PREFIX_LENGTH).collect();
        let name = format!("{prefix}.{:x}", now.0.as_nanosecond());
        let subject = self.subject.clone();
        let event = core::Event {
            metadata: ObjectMeta { name: Some(name.clone()), ..Default::default() },
            involved_object: core::ObjectReference {
                api_version: Some(subject.api_version),
                kind: Some(subject.kind),
                name: Some(subject.name),
                namespace: subject.namespace,
                uid: subject.uid,
                ..Default::default()
            },
            type_: Some(if self.warning { "Warning" } else { "Normal" }.into()),
            reason: Some(self.reason.clone()),
            message: Some(self.message.clone()),
            source: Some(core::EventSource { component: Some(self.source.clone()), host: None }),
            reporting_component: Some(self.source.clone()),
            count: Some(series.count),
            first_timestamp: Some(now.clone()),
            last_timestamp: Some(now),
            ..Default::default()
        };
        events.create(&json!(event)).await?;
        series.name = Some(name);
        Ok(())
    }
}

#[derive(Default)]
struct Series {
    name: Option<String>,
    count: i32,
}

/// One module's allowance: in all, for each subject, and of Events that wait to be sent.
pub(crate) struct EventLimits {
    rates: Mutex<(Rate, HashMap<Fingerprint, Rate>)>,
    unsent: Arc<Semaphore>,
    warnings: Mutex<Rate>,
}

impl Default for EventLimits {
    fn default() -> Self {
        Self {
            rates: Mutex::new((Rate::new(1000, 20.0), HashMap::new())),
            unsent: Arc::new(Semaphore::new(MAX_UNSENT)),
            warnings: Mutex::new(Rate::new(1, 1.0 / 60.0)),
        }
    }
}

impl EventLimits {
    /// A place among the Events that wait to be sent, unless one of the limits is reached. Each reason has a rate of its
    /// own, so that routine Events cannot crowd out a rare one.
    fn admit(&self, subject: &Reference, reason: &str) -> Option<OwnedSemaphorePermit> {
        let place = self.unsent.clone().try_acquire_owned().ok()?;
        let (overall, by_subject) = &mut *self.rates.lock();
        let of_subject = remembered(by_subject, fingerprint((subject, reason)), || Rate::new(25, 1.0 / 60.0));
        let now = Instant::now();
        (of_subject.admit(now) && overall.admit(now)).then_some(place)
    }
}

/// A hash that stands for kilobytes of a guest's text. It has a secret key, so no guest can cause a collision.
type Fingerprint = u64;

fn fingerprint(value: impl Hash) -> Fingerprint {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    HASHER.hash_one(value)
}

/// Forgetting only means that a repeat starts a new Event, so a full map is simply emptied.
fn remembered<V>(map: &mut HashMap<Fingerprint, V>, key: Fingerprint, new: impl FnOnce() -> V) -> &mut V {
    if map.len() >= REMEMBERED && !map.contains_key(&key) {
        map.clear();
    }
    map.entry(key).or_insert_with(new)
}

struct Posted {
    /// Its lock keeps the Events in order.
    series: Arc<tokio::sync::Mutex<Series>>,
    last: Instant,
}

#[derive(Default)]
pub(crate) struct Events {
    /// By cluster and Event.
    posted: Mutex<HashMap<Fingerprint, Posted>>,
    tasks: TaskTracker,
}

impl Events {
    pub fn post(&self, cluster: Arc<Cluster>, event: Event, limits: &EventLimits) {
        let Some(place) = limits.admit(&event.subject, &event.reason) else {
            if limits.warnings.lock().admit(Instant::now()) {
                tracing::warn!(reason = event.reason, "the module posts too many Events, so some are dropped");
            }
            return;
        };
        let series = self.series(cluster.name(), &event, Instant::now());
        let send = async move {
            if let Err(cause) = event.send(&cluster, &mut *series.lock().await).await {
                tracing::warn!(reason = event.reason, cause = cause.to_string(), "cannot post an Event");
            }
            drop(place);
        };
        self.tasks.spawn(send.in_current_span());
    }

    fn series(&self, cluster: &str, event: &Event, now: Instant) -> Arc<tokio::sync::Mutex<Series>> {
        let mut posted = self.posted.lock();
        let new = || Posted { series: Arc::default(), last: now };
        let posted = remembered(&mut posted, fingerprint((cluster, event)), new);
        posted.last = now;
        posted.series.clone()
    }

    pub fn expire(&self, now: Instant) {
        let mut posted = self.posted.lock();
        posted.retain(|_, posted| now < posted.last + EVENT_LIFETIME);
        shrink(&mut posted);
    }

    pub async fn flush(&self) {
        self.tasks.close();
        self.tasks.wait().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn routine_events_do_not_use_up_the_rate_of_another_reason() {
        let subject = serde_json::from_value(json!({"apiVersion": "v1", "kind": "Pod", "name": "web"})).unwrap();
        let limits = EventLimits::default();
        assert_eq!((0..30).filter_map(|_| limits.admit(&subject, "Routine")).count(), 25);
        assert!(limits.admit(&subject, "Rare").is_some());
    }

    #[test]
    fn an_event_is_remembered_until_an_hour_after_its_last_repeat() {
        let events = Events::default();
        let start = Instant::now();
        let subject = json!({"apiVersion": "v1", "kind": "Pod", "name": "web"}).to_string();
        let event = |message| Event::new(&subject, false, "Reason", message, "test").unwrap();
        events.series("local", &event("once"), start);
        let first = events.series("local", &event("twice"), start);
        events.series("local", &event("twice"), start + EVENT_LIFETIME / 2);
        events.expire(start + EVENT_LIFETIME);
        assert_eq!(events.posted.lock().len(), 1);
        assert!(Arc::ptr_eq(&first, &events.series("local", &event("twice"), start + EVENT_LIFETIME)));
    }
}
