//! A plain client, for all that the benchmarks themselves ask of an API server.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, TryStreamExt};
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{Method, Request, Response, StatusCode};
use http_body_util::BodyExt;
use kube::client::Body;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::operator::sum_of_series;

/// Of any one step. Only a broken run waits this long.
pub const TIMEOUT: Duration = Duration::from_secs(300);
const AT_ONCE: usize = 16;
const JSON: &str = "application/json";

#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    /// Whether answers hold metadata alone, which spares the two cores that the operator runs on.
    is_brief: bool,
}

pub struct Event {
    pub at: Instant,
    pub is_new: bool,
    pub object: Value,
}

pub struct Watch {
    events: mpsc::UnboundedReceiver<Result<Event>>,
    _reader: AbortOnDropHandle<()>,
}

impl Watch {
    pub async fn next(&mut self) -> Result<Event> {
        tokio::time::timeout(TIMEOUT, self.events.recv()).await.context("no event came")?.context("the watch ended")?
    }

    /// When the last of so many `wanted` events came.
    pub async fn count(&mut self, mut left: usize, mut wanted: impl FnMut(&Event) -> bool) -> Result<Instant> {
        loop {
            let event = self.next().await?;
            left -= usize::from(wanted(&event));
            if left == 0 {
                return Ok(event.at);
            }
        }
    }
}

impl Api {
    pub fn new(client: kube::Client) -> Self {
        Self { client, is_brief: false }
    }

    pub fn brief(&self) -> Self {
        Self { is_brief: true, ..self.clone() }
    }

    fn accept(&self, suffix: &str) -> String {
        if self.is_brief { format!("{JSON};as=PartialObjectMetadata{suffix};g=meta.k8s.io;v=v1") } else { JSON.into() }
    }

    async fn send(&self, method: Method, path: &str, content_type: &str, body: &Value) -> Result<()> {
        let request = Request::builder().method(&method).uri(path).header(CONTENT_TYPE, content_type);
        let request = request.header(ACCEPT, self.accept("")).body(serde_json::to_vec(body)?)?;
        self.client.request_text(request).await.map(drop).with_context(|| format!("{method} {path}"))
    }

    pub async fn create(&self, collection: &str, object: &Value) -> Result<()> {
        self.send(Method::POST, collection, JSON, object).await
    }

    pub async fn patch(&self, path: &str, patch: &Value) -> Result<()> {
        self.send(Method::PATCH, path, "application/merge-patch+json", patch).await
    }

    pub async fn create_namespace(&self, name: &str) -> Result<()> {
        self.create("/api/v1/namespaces", &json!({"metadata": {"name": name}})).await
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        let request = Request::get(path).header(ACCEPT, self.accept("List")).body(Vec::new())?;
        Ok(serde_json::from_str(&self.client.request_text(request).await.with_context(|| format!("GET {path}"))?)?)
    }

    pub async fn find(&self, collection: &str, name: &str) -> Result<Value> {
        Ok(self.list(&format!("{collection}?fieldSelector=metadata.name%3D{name}")).await?.pop().unwrap_or_default())
    }

    pub async fn list(&self, collection: &str) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(self.get(collection).await?["items"].take())?)
    }

    /// From now on.
    pub async fn watch(&self, collection: &str) -> Result<Watch> {
        // A server sets up a custom kind's watch cache at its first use, and turns watches away until then.
        let mut version = String::new();
        let is_watchable = async || {
            version = text(&self.get(&format!("{collection}?limit=1")).await?["metadata"]["resourceVersion"]).into();
            Ok(self.open(collection, &version).await?.status() != StatusCode::TOO_MANY_REQUESTS)
        };
        until("the server's watch cache", is_watchable).await?;
        let ((sender, events), api, collection) = (mpsc::unbounded_channel(), self.clone(), collection.to_owned());
        let read = async move {
            // The server closes a watch that falls behind.
            loop {
                if let Err(error) = api.follow(&collection, &mut version, &sender).await {
                    return drop(sender.send(Err(error)));
                }
            }
        };
        Ok(Watch { events, _reader: AbortOnDropHandle::new(tokio::spawn(read)) })
    }

    async fn open(&self, path: &str, version: &str) -> Result<Response<Body>> {
        let request = Request::get(format!("{path}?watch=true&resourceVersion={version}"));
        Ok(self.client.send(request.header(ACCEPT, self.accept("")).body(Vec::new().into())?).await?)
    }

    async fn follow(&self, path: &str, version: &mut String, to: &mpsc::UnboundedSender<Result<Event>>) -> Result<()> {
        let response = self.open(path, version).await?;
        ensure!(response.status().is_success(), "the watch of {path} got {}", response.status());
        let (mut body, mut line) = (response.into_body(), Vec::new());
        while let Some(frame) = body.frame().await {
            for piece in frame?.into_data().unwrap_or_default().split_inclusive(|byte| *byte == b'\n') {
                line.extend_from_slice(piece);
                if line.ends_with(b"\n") {
                    let (at, mut event): (_, Value) = (Instant::now(), serde_json::from_slice(&line)?);
                    ensure!(event["type"] != "ERROR", "the watch of {path} failed: {event}");
                    *version = text(&event["object"]["metadata"]["resourceVersion"]).into();
                    let _or_dropped =
                        to.send(Ok(Event { at, is_new: event["type"] == "ADDED", object: event["object"].take() }));
                    line.clear();
                }
            }
        }
        Ok(())
    }

    /// How many requests the server has answered, of those whose labels are `wanted`.
    pub async fn requests(&self, wanted: impl Fn(&str) -> bool) -> Result<f64> {
        let metrics = self.client.request_text(Request::get("/metrics").body(Vec::new())?).await?;
        let total = sum_of_series(&metrics, "apiserver_request_total", |_| true);
        ensure!(total > 0.0, "the server counts no requests");
        Ok(sum_of_series(&metrics, "apiserver_request_total", wanted))
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub fn is_true(object: &Value, condition: &str) -> bool {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|held| held["type"] == condition && held["status"] == "True")
}

/// Whether the condition is true of the object's present spec.
pub fn is_current(object: &Value, condition: &str) -> bool {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    let generation = &object["metadata"]["generation"];
    conditions
        .any(|held| held["type"] == condition && held["status"] == "True" && held["observedGeneration"] == *generation)
}

/// For each number below `count`, several at once.
pub async fn each(count: usize, step: impl AsyncFn(usize) -> Result<()>) -> Result<()> {
    futures::stream::iter(0..count).map(Ok).try_for_each_concurrent(AT_ONCE, |index| step(index)).await
}

pub async fn until(what: &str, mut is_so: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let began = Instant::now();
    while !is_so().await? {
        if began.elapsed() > TIMEOUT {
            bail!("gave up waiting for {what}");
        }
        tokio::time::sleep(Duration::from_millis(20).max(began.elapsed() / 50)).await;
    }
    Ok(())
}
