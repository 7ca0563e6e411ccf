//! The loop that keeps one cache in step with its API server.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use http_body_util::BodyExt;
use serde::Deserialize;

use crate::cache::State;
use crate::connection::Connection;
use crate::json::{self, Members, View};
use crate::live::{Listing, Position};
use crate::resource::with_query;
use crate::{Backoff, Cache, Error, Object, Resource, Result, Scope, Settings};

const BACKOFF: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(15) };
/// A watch that ends sooner than this counts towards the backoff, however cleanly it ended.
const SHORT_LIVED: Duration = Duration::from_secs(1);
/// No object comes near this, so a longer line is not an event.
const LONGEST_EVENT: usize = 32 << 20;

pub(crate) struct Watcher {
    pub connection: Arc<Connection>,
    pub settings: Arc<Settings>,
    pub resource: Arc<Resource>,
    pub scope: Scope,
    pub cache: Arc<Cache>,
}

#[derive(Deserialize)]
struct Event<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: Members<'a>,
}

impl Watcher {
    pub async fn run(self) {
        // None means that the next step is a list.
        let mut position = None;
        let mut failures = 0;
        loop {
            let began = Instant::now();
            let result = self.list_and_watch(&mut position).await;
            let worked = self.cache.check().is_ok() && began.elapsed() > SHORT_LIVED;
            failures = if worked { 0 } else { failures + 1 };
            match result {
                Ok(()) => {}
                Err(error) if needs_relist(&error) => {
                    position = None;
                    self.cache.set_state(State::Filling);
                }
                // One dropped connection is mended at once. Only a watch that stays shut makes reads fail.
                Err(Error::Unreachable(_)) if worked => {}
                Err(error) => {
                    if self.cache.set_state(State::Broken(error.clone())) {
                        tracing::warn!(watch = self.cache.subject().to_string(), cause = %error, "the watch is broken");
                    }
                }
            }
            if failures > 0 {
                match self.connection.unless_down(BACKOFF.wait(failures).map(Ok)).await {
                    Ok(()) => {}
                    Err(down) => {
                        self.cache.set_state(State::Broken(down));
                        self.connection.up().await;
                    }
                }
            }
        }
    }

    async fn list_and_watch(&self, position: &mut Option<String>) -> Result<()> {
        let path = self.resource.path(self.scope.namespace.as_deref(), None, None)?;
        let fields = self.scope.field_selector();
        let version = match position {
            Some(version) => version,
            None => position.insert(self.list(path.clone(), fields.as_deref()).await?),
        };

        let seconds = self.settings.watch_timeout.as_secs().max(1);
        let seconds_text = seconds.to_string();
        let query = [
            ("watch", Some("true")),
            ("allowWatchBookmarks", Some("true")),
            ("resourceVersion", Some(version.as_str())),
            ("timeoutSeconds", Some(seconds_text.as_str())),
            ("fieldSelector", fields.as_deref()),
        ];
        let body = self.connection.stream(with_query(&path, query)).await?;
        self.cache.set_state(State::Synced);

        // The server ends the watch on time, so one that runs over has lost its connection.
        let bound = Duration::from_secs(seconds).mul_f64(1.25);
        let silent = |_| Error::Unreachable(format!("{} has been silent for {bound:?}", self.connection.name));
        tokio::time::timeout(bound, self.connection.unless_down(self.consume(body, version))).await.map_err(silent)?
    }

    async fn list(&self, path: String, fields: Option<&str>) -> Result<String> {
        self.cache.begin_list();
        let mut objects = Vec::new();
        let keep = |item: &Members| {
            let object = Object::to_cache(item, &self.resource.kind)?;
            // Reusing what has not changed keeps a relist from doubling the memory.
            let same =
                |held: &Arc<Object>| held.version.is_some() && held.version == object.version && held.uid == object.uid;
            objects.push(self.cache.peek(&object.key).filter(same).unwrap_or_else(|| Arc::new(object)));
            Ok(())
        };
        let listing = Listing { path, labels: None, fields, request_timeout: self.settings.request_timeout };
        let version = listing.run(&self.connection, keep).await?;
        self.cache.finish_list(objects, version.parse().ok());
        Ok(version)
    }

    async fn consume(&self, mut body: kube::client::Body, version: &mut String) -> Result<()> {
        let mut line = Vec::new();
        while let Some(frame) = body.frame().await {
            let Ok(data) = frame.map_err(|error| self.connection.failure(&error))?.into_data() else { continue };
            for piece in data.split_inclusive(|byte| *byte == b'\n') {
                line.extend_from_slice(piece);
                if line.ends_with(b"\n") {
                    let _open = self.cache.gate.read().await;
                    *version = self.apply(&std::mem::take(&mut line))?;
                } else if line.len() > LONGEST_EVENT {
                    return Err(Error::Other(format!("a watch event is longer than {LONGEST_EVENT} bytes")));
                }
            }
        }
        Ok(())
    }

    /// Returns the version to resume from.
    fn apply(&self, line: &[u8]) -> Result<String> {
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
        changed.into_iter().for_each(|changed| self.cache.observe(changed, step == "DELETED"));
        Ok(version)
    }
}

/// The position has expired, or lies in the future because etcd was restored.
fn needs_relist(error: &Error) -> bool {
    let Error::Api(refusal) = error else { return false };
    refusal.code == 410 || refusal.details.as_ref().is_some_and(|details| details.contains("ResourceVersionTooLarge"))
}
