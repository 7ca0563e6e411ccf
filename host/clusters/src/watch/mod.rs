//! The loop that keeps one cache in step with its API server.

mod consistency;
mod restart;

use std::collections::HashMap;
use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use http::{HeaderValue, header};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::Notify;
use tokio::time::Instant;

pub use self::restart::Relist;
use self::restart::{BACKOFF, End, Restart};
use crate::cache::WatchEvent;
use crate::connection::{Connection, Lane, Request, is_out_of_open_files};
use crate::json::{self, Members, View};
use crate::live::{Form, Listing, Position};
use crate::object::Head;
use crate::resource::with_query;
use crate::{Cache, Error, Object, ObjectKey, Resource, Result, Scope, Settings};

/// No object comes near this, so a longer line is not an event.
const MAX_EVENT_BYTES: usize = 32 << 20;
const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";

pub(crate) struct Watcher {
    pub connection: Arc<Connection>,
    pub settings: Arc<Settings>,
    pub resource: Arc<Resource>,
    /// A label selector, or nothing.
    pub labels: String,
    pub form: Form,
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

/// An open watch.
struct Stream {
    body: Incoming,
    /// It is kept until the next is open, so that a renewal finds its connection.
    _lane: Arc<Lane>,
    asked_at: Instant,
    /// The time after which the server ends the watch.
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
        tokio::select! {
            biased;
            () = self.cache.until_replaced() => {}
            never = self.keep_watching() => match never {},
        }
    }

    fn scope(&self) -> &Scope {
        &self.cache.subject().scope
    }

    async fn keep_watching(&self) -> Infallible {
        let mut failures = 0;
        loop {
            let began = Instant::now();
            let Err(end) = AssertUnwindSafe(self.list_and_watch()).catch_unwind().await.unwrap_or_else(|_| {
                self.progress.lock().position = None;
                Err(End::Failed(Error::Other("the host has panicked in this watch".into())))
            });
            let restart = Restart::after(end, self.cache.is_synced().then(|| began.elapsed()), failures);
            let min_wait = restart.min_wait;
            failures = restart.failures;
            self.prepare(restart);
            if failures > 0 || !min_wait.is_zero() {
                let wait = futures::future::join(BACKOFF.wait(failures), tokio::time::sleep(min_wait));
                if let Err(down) = self.connection.unless_down(wait.map(Ok)).await {
                    self.cache.handle(WatchEvent::Failed(down));
                    self.connection.up().await;
                }
            }
        }
    }

    fn prepare(&self, Restart { event, relist, .. }: Restart) {
        if let Some(reason) = relist {
            self.progress.lock().position = None;
            self.settings.traffic.count_relist(self.connection.label.clone(), reason);
        }
        let watch = self.cache.subject().to_string();
        let is_news = self.cache.handle(event.clone());
        match event {
            // Requests may go on over a connection that is open, so the cluster need not count as down.
            WatchEvent::Failed(cause) if is_news && is_out_of_open_files(&cause) => {
                tracing::error!(watch, %cause, "the watch is broken");
            }
            WatchEvent::Failed(cause) if is_news => {
                tracing::warn!(watch, %cause, "the watch is broken");
                if cause.code() == Some(404) {
                    self.discovery_wanted.notify_one();
                }
            }
            WatchEvent::FoundStale(cause) => {
                tracing::warn!(watch, cause, "the cache is out of date, and is listed again");
                self.discovery_wanted.notify_one();
            }
            _ => {}
        }
    }

    /// After a list the cache is current. After a resumed watch, it is current only once a check has confirmed that.
    async fn list_and_watch(&self) -> Result<Infallible, End> {
        let must_list = self.progress.lock().position.is_none();
        if must_list {
            self.list().await?;
        }
        let stream = self.open().await?;
        tokio::select! {
            // Events come first, or a host that was frozen would take its own pause for the watch's.
            biased;
            end = self.keep_renewing(stream) => end,
            end = self.keep_proving() => end,
        }
    }

    fn listing<'a>(&'a self, fields: Option<&'a str>) -> Result<Listing<'a>> {
        let path = self.resource.path(self.scope().namespace.as_deref(), None, None)?;
        Ok(Listing {
            path,
            labels: Some(&self.labels),
            fields,
            form: self.form,
            request_timeout: self.settings.request_timeout,
        })
    }

    fn complete(&self, head: Head, object: &Members) -> Object {
        head.complete(object, &self.resource.kind, Some(&self.cache.dictionary))
    }

    async fn list(&self) -> Result<()> {
        let fields = self.scope().field_selector();
        self.cache.begin_list();
        let mut unread_bytes = 0;
        let keep = |item: &Members| {
            let object = self.complete(Head::to_cache(item)?, item);
            self.cache.note_listed(&object, &mut unread_bytes);
            // Reusing what has not changed keeps a relist from doubling the memory. A version is no proof of that,
            // since a restored cluster gives the same numbers out again.
            let same = |held: &Arc<Object>| held.version == object.version && held.to_json() == object.to_json();
            Ok(self.cache.peek(&object.key).filter(same).unwrap_or_else(|| Arc::new(object)))
        };
        let (objects, version) = self.listing(fields.as_deref())?.run(&self.connection, keep).await?;
        self.cache.finish_list(objects, version.parse().ok());
        self.progress.lock().position = Some(version);
        self.cache.handle(WatchEvent::Current);
        self.cache.freshness.prove(Instant::now());
        Ok(())
    }

    async fn open(&self) -> Result<Stream> {
        let path = self.resource.path(self.scope().namespace.as_deref(), None, None)?;
        let position = self.progress.lock().position.clone();
        let fields = self.scope().field_selector();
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
            ("labelSelector", Some(self.labels.as_str())),
        ];
        let asked_at = Instant::now();
        let mut request = Request::get(with_query(&path, query), self.settings.request_timeout);
        if self.form == Form::Metadata {
            request.headers.insert(header::ACCEPT, HeaderValue::from_static(METADATA_ONLY));
        }
        let (body, lane) = self.connection.stream(request).await?;
        Ok(Stream { body, _lane: lane, asked_at, timeout: Duration::from_secs(seconds) })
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
            // A watch that ends early may mean that the server is being replaced by one with another history.
            if stream.asked_at.elapsed() < stream.timeout.mul_f64(0.95) {
                return Err(End::Interrupted(Error::Unreachable(format!("{name} has ended the watch early"))));
            }
            stream = self.open().await?;
        }
    }

    async fn consume(&self, mut body: Incoming) -> Result<()> {
        let mut line = Vec::new();
        while let Some(frame) = body.frame().await {
            let Ok(data) = frame.map_err(|error| self.connection.failure(&error))?.into_data() else { continue };
            for piece in data.split_inclusive(|byte| *byte == b'\n') {
                line.extend_from_slice(piece);
                if line.ends_with(b"\n") {
                    let _open = self.cache.gate.read().await;
                    self.apply(&std::mem::take(&mut line))?;
                } else if line.len() > MAX_EVENT_BYTES {
                    return Err(Error::Other(format!("a watch event is longer than {MAX_EVENT_BYTES} bytes")));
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
        let changed = (step != "BOOKMARK").then(|| Head::to_cache(&object)).transpose()?;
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
            self.cache.freshness.invalidate_reads();
        }
        if let Some(changed) = changed {
            if let Some(events) = &mut progress.events {
                events.insert(changed.key.clone(), changed.version);
            }
            if !self.cache.absorb_echo(&changed.key, changed.version) {
                self.cache.observe(self.complete(changed, &object), step == "DELETED");
            }
        }
        Ok(())
    }
}
