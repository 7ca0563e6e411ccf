//! The loop that keeps one cache in step with its API server.

mod consistency;

use std::collections::HashMap;
use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use http_body_util::BodyExt;
use kube::client::Body;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::cache::State;
use crate::connection::Connection;
use crate::json::{self, Members, View};
use crate::live::{Form, Listing, Position};
use crate::resource::with_query;
use crate::{Backoff, Cache, Error, Object, ObjectKey, Resource, Result, Scope, Settings};

const BACKOFF: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(15) };
/// A watch that ends sooner than this counts towards the backoff, however cleanly it ended.
const SHORT_LIVED: Duration = Duration::from_secs(1);
/// How long a cache serves on while its watch is being resumed.
const GRACE: Duration = Duration::from_secs(15);
/// No object comes near this, so a longer line is not an event.
const LONGEST_EVENT: usize = 32 << 20;

pub(crate) struct Watcher {
    pub connection: Arc<Connection>,
    pub settings: Arc<Settings>,
    pub resource: Arc<Resource>,
    pub scope: Scope,
    pub cache: Arc<Cache>,
    /// Asks for a discovery ahead of its schedule.
    pub discovery_wanted: Arc<Notify>,
    pub progress: Mutex<Progress>,
}

#[derive(Default)]
pub(crate) struct Progress {
    /// The version to resume from. None means that the next step is a list.
    position: Option<String>,
    /// During a consistency check, the version of each object's latest event.
    events: Option<HashMap<ObjectKey, Option<u64>>>,
}

impl Progress {
    fn number(&self) -> Option<u64> {
        self.position.as_ref()?.parse().ok()
    }
}

/// Why a cache had to be listed again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Relist {
    /// The server no longer has the events, which is routine.
    Expired,
    WentBack,
    MissedChange,
}

impl Relist {
    pub const ALL: [Self; 3] = [Self::Expired, Self::WentBack, Self::MissedChange];

    /// A fixed word for metrics.
    pub fn label(self) -> &'static str {
        match self {
            Self::Expired => "expired",
            Self::WentBack => "went_back",
            Self::MissedChange => "missed_change",
        }
    }
}

/// Why a run of watches, each renewed on time, has ended.
enum End {
    /// It is likely to resume at once, so the cache serves on for a while.
    Interrupted(Error),
    Failed(Error),
    Expired,
    /// The cache is known to be wrong.
    Stale(Relist, String),
}

impl From<Error> for End {
    fn from(error: Error) -> Self {
        let Error::Api(refusal) = &error else { return Self::Failed(error) };
        match refusal.code {
            410 => Self::Expired,
            // A server answers so while it fills its own cache of the kind, as after any update of a CRD.
            429 => Self::Interrupted(error),
            _ if refusal.details.as_ref().is_some_and(|details| details.contains("ResourceVersionTooLarge")) => {
                Self::Stale(Relist::WentBack, refusal.message.clone())
            }
            _ => Self::Failed(error),
        }
    }
}

/// An open watch.
struct Stream {
    body: Body,
    asked_at: Instant,
    /// After which the server ends it.
    timeout: Duration,
}

#[derive(Deserialize)]
struct Event<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: Members<'a>,
}

impl Watcher {
    pub async fn run(self) {
        let mut failures = 0;
        loop {
            let began = Instant::now();
            let Err(end) = AssertUnwindSafe(self.list_and_watch()).catch_unwind().await.unwrap_or_else(|_| {
                self.progress.lock().position = None;
                Err(End::Failed(Error::Other("the host has panicked in this watch".into())))
            });
            let worked = self.cache.is_synced() && began.elapsed() > SHORT_LIVED;
            failures = if worked { 0 } else { failures + 1 };
            let least_wait = self.conclude(end, worked);
            if failures > 0 || !least_wait.is_zero() {
                let wait = futures::future::join(BACKOFF.wait(failures), tokio::time::sleep(least_wait));
                if let Err(down) = self.connection.unless_down(wait.map(Ok)).await {
                    self.cache.set_state(State::Broken(down));
                    self.connection.up().await;
                }
            }
        }
    }

    /// Sets the cache's state, and returns how long the server has asked to be left alone.
    fn conclude(&self, end: End, worked: bool) -> Duration {
        let watch = self.cache.subject().to_string();
        match end {
            End::Interrupted(cause) => {
                let wait = retry_after(&cause);
                self.cache.interrupt(cause, GRACE);
                return wait;
            }
            // One dropped connection is mended at once. Only a watch that stays shut makes reads fail.
            End::Failed(cause @ Error::Unreachable(_)) if worked => self.cache.interrupt(cause, GRACE),
            End::Failed(cause) => {
                if self.cache.set_state(State::Broken(cause.clone())) {
                    tracing::warn!(watch, %cause, "the watch is broken");
                    if cause.code() == Some(404) {
                        self.discovery_wanted.notify_one();
                    }
                }
            }
            End::Expired => self.start_over(Relist::Expired, State::Filling),
            End::Stale(reason, cause) => {
                tracing::warn!(watch, cause, "the cache is out of date, and is listed again");
                self.start_over(reason, State::Stale(cause));
                self.discovery_wanted.notify_one();
            }
        }
        Duration::ZERO
    }

    fn start_over(&self, reason: Relist, state: State) {
        self.progress.lock().position = None;
        self.cache.set_state(state);
        self.settings.traffic.count_relist(self.connection.label.clone(), reason);
    }

    /// After a list the cache is current. After a resumption, it is only once a check has said so.
    async fn list_and_watch(&self) -> Result<Infallible, End> {
        let must_list = self.progress.lock().position.is_none();
        if must_list {
            self.list().await?;
        }
        let stream = self.open().await?;
        tokio::select! {
            // Events first, or a host that was frozen would take its own pause for the watch's.
            biased;
            end = self.keep_renewing(stream) => end,
            end = self.keep_proving() => end,
        }
    }

    fn listing<'a>(&self, fields: Option<&'a str>) -> Result<Listing<'a>> {
        let path = self.resource.path(self.scope.namespace.as_deref(), None, None)?;
        Ok(Listing { path, labels: None, fields, form: Form::Whole, request_timeout: self.settings.request_timeout })
    }

    async fn list(&self) -> Result<()> {
        let fields = self.scope.field_selector();
        self.cache.begin_list();
        let keep = |item: &Members| {
            let object = Object::to_cache(item, &self.resource.kind)?;
            // Reusing what has not changed keeps a relist from doubling the memory. A version is no proof of that,
            // since a restored cluster gives the same numbers out again.
            let same = |held: &Arc<Object>| held.version == object.version && held.to_json() == object.to_json();
            Ok(self.cache.peek(&object.key).filter(same).unwrap_or_else(|| Arc::new(object)))
        };
        let (objects, version) = self.listing(fields.as_deref())?.run(&self.connection, keep).await?;
        self.cache.finish_list(objects, version.parse().ok());
        self.progress.lock().position = Some(version);
        self.cache.set_state(State::Synced);
        self.cache.freshness.prove(Instant::now());
        Ok(())
    }

    async fn open(&self) -> Result<Stream> {
        let path = self.resource.path(self.scope.namespace.as_deref(), None, None)?;
        let (position, fields) = (self.progress.lock().position.clone(), self.scope.field_selector());
        // Watches that began together would otherwise all be renewed together.
        let longest = self.settings.watch_timeout.as_secs().max(1);
        let seconds = fastrand::u64(longest - longest / 4..=longest);
        let seconds_text = seconds.to_string();
        let query = [
            ("watch", Some("true")),
            ("allowWatchBookmarks", Some("true")),
            ("resourceVersion", position.as_deref()),
            ("timeoutSeconds", Some(seconds_text.as_str())),
            ("fieldSelector", fields.as_deref()),
        ];
        let asked_at = Instant::now();
        let body = self.connection.stream(with_query(&path, query)).await?;
        Ok(Stream { body, asked_at, timeout: Duration::from_secs(seconds) })
    }

    async fn keep_renewing(&self, mut stream: Stream) -> Result<Infallible, End> {
        let name = &self.connection.name;
        loop {
            // The server ends the watch on time, so one that runs over has lost its connection.
            let bound = stream.timeout.mul_f64(1.25);
            let silent = |_| Error::Unreachable(format!("{name} has been silent for {bound:?}"));
            tokio::time::timeout(bound, self.connection.unless_down(self.consume(stream.body)))
                .await
                .map_err(silent)??;
            // One that ends early may be the last of a server whose successor has another history.
            if stream.asked_at.elapsed() < stream.timeout.mul_f64(0.95) {
                return Err(End::Interrupted(Error::Unreachable(format!("{name} has ended the watch early"))));
            }
            stream = self.open().await?;
        }
    }

    async fn consume(&self, mut body: Body) -> Result<()> {
        let mut line = Vec::new();
        while let Some(frame) = body.frame().await {
            let Ok(data) = frame.map_err(|error| self.connection.failure(&error))?.into_data() else { continue };
            for piece in data.split_inclusive(|byte| *byte == b'\n') {
                line.extend_from_slice(piece);
                if line.ends_with(b"\n") {
                    let _open = self.cache.gate.read().await;
                    self.apply(&std::mem::take(&mut line))?;
                } else if line.len() > LONGEST_EVENT {
                    return Err(Error::Other(format!("a watch event is longer than {LONGEST_EVENT} bytes")));
                }
            }
        }
        Ok(())
    }

    fn apply(&self, line: &[u8]) -> Result<()> {
        let malformed = |error| Error::malformed("watch event", &error);
        let Event { r#type: step, object } = serde_json::from_slice(line).map_err(malformed)?;
        if step == "ERROR" {
            let mut status = String::new();
            json::write_object(object.0, &mut status);
            return Err(self.connection.refusal(http::StatusCode::INTERNAL_SERVER_ERROR, status.as_bytes()));
        }
        let changed = (step != "BOOKMARK").then(|| Object::to_cache(&object, &self.resource.kind)).transpose()?;
        let version = match changed.as_ref().and_then(|changed| changed.version) {
            Some(version) => version.to_string(),
            None => {
                let metadata = object.get("metadata").map(View::text).unwrap_or_default();
                serde_json::from_str::<Position>(&metadata).map_err(malformed)?.resource_version
            }
        };
        let mut progress = self.progress.lock();
        progress.position = Some(version);
        if !self.cache.is_synced() && changed.is_some() {
            self.cache.freshness.disown_reads();
        }
        if let Some(changed) = changed {
            if let Some(events) = &mut progress.events {
                events.insert(changed.key.clone(), changed.version);
            }
            self.cache.observe(changed, step == "DELETED");
        }
        Ok(())
    }
}

/// The wait that a 429 asks for, and otherwise none.
fn retry_after(error: &Error) -> Duration {
    let Error::Api(refusal @ crate::ApiError { code: 429, .. }) = error else { return Duration::ZERO };
    let details = refusal.details.as_deref().and_then(|text| serde_json::from_str::<serde_json::Value>(text).ok());
    let seconds = details.and_then(|details| details["retryAfterSeconds"].as_u64()).unwrap_or(1);
    Duration::from_secs(seconds).min(BACKOFF.longest)
}
