//! Sends each reconcile as an OpenTelemetry span, over OTLP/HTTP in JSON. A slow collector loses spans, and delays no
//! reconcile.

use std::time::Duration;

use anyhow::Result;
use http::HeaderMap;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use crate::api::StepKind;
use crate::util::random::random_bytes;

const MAX_QUEUED: usize = 512;
const PAUSE: Duration = Duration::from_millis(100);
const TIMEOUT: Duration = Duration::from_secs(5);
const INTERNAL: u8 = 1;
const UNSET: u8 = 0;
const ERROR: u8 = 2;

#[derive(Clone)]
pub struct Tracing {
    /// The collector, without `/v1/traces`.
    pub endpoint: String,
    pub headers: HeaderMap,
    /// The share of successful reconciles that is sent. Failed ones all are.
    pub ratio: f64,
}

/// One guest call. It names objects, and holds none of their fields and no log line.
pub(crate) struct Span {
    pub module: String,
    /// The controller or the policy.
    pub by: String,
    pub revision: String,
    pub key: String,
    pub began_ms: u64,
    pub took: Duration,
    pub failed: bool,
    pub result: String,
    /// Each step, with its time since the first.
    pub steps: Vec<(Duration, StepKind, String)>,
}

enum Message {
    /// Masking takes time, so the span is made by the task that sends it.
    Span(Box<dyn FnOnce() -> Span + Send>),
    Flush(oneshot::Sender<()>),
}

pub(crate) struct Spans {
    queue: mpsc::Sender<Message>,
    ratio: f64,
    _sender: AbortOnDropHandle<()>,
}

impl Spans {
    pub fn new(tracing: Tracing) -> Result<Self> {
        wasmfleet_registry::use_ring();
        let client = reqwest::Client::builder()
            .default_headers(tracing.headers)
            .timeout(TIMEOUT)
            .redirect(reqwest::redirect::Policy::none())
            .build()?;
        let (queue, queued) = mpsc::channel(MAX_QUEUED);
        let url = format!("{}/v1/traces", tracing.endpoint.trim_end_matches('/'));
        Ok(Self {
            queue,
            ratio: tracing.ratio,
            _sender: AbortOnDropHandle::new(tokio::spawn(send(client, url, queued))),
        })
    }

    /// Returns false if it had to be dropped.
    pub fn add(&self, failed: bool, span: impl FnOnce() -> Span + Send + 'static) -> bool {
        let mut draw = [0; 4];
        random_bytes(&mut draw);
        let is_sampled = failed || f64::from(u32::from_le_bytes(draw)) < self.ratio * 2f64.powi(32);
        !is_sampled || self.queue.try_send(Message::Span(Box::new(span))).is_ok()
    }

    pub async fn flush(&self) {
        let (done, sent) = oneshot::channel();
        let flush = async { self.queue.send(Message::Flush(done)).await.is_ok() && sent.await.is_ok() };
        let _or_given_up = tokio::time::timeout(PAUSE * 5, flush).await;
    }
}

async fn send(client: reqwest::Client, url: String, mut queued: mpsc::Receiver<Message>) {
    let mut batch = Vec::new();
    let mut reported = None;
    while queued.recv_many(&mut batch, MAX_QUEUED).await > 0 {
        let mut spans = Vec::new();
        let mut flushes = Vec::new();
        for message in batch.drain(..) {
            match message {
                Message::Span(make) => spans.push(encode(&make())),
                Message::Flush(done) => flushes.push(done),
            }
        }
        if !spans.is_empty() {
            let resource = attributes(&[("service.name", "wasmfleet"), ("service.version", env!("CARGO_PKG_VERSION"))]);
            let body = json!({"resourceSpans": [{"resource": {"attributes": resource}, "scopeSpans": [{"scope": {"name": "wasmfleet"}, "spans": spans}]}]});
            let failure =
                client.post(&url).json(&body).send().await.and_then(reqwest::Response::error_for_status).err();
            let cause = failure.map(|error| wasmfleet_clusters::with_causes(&error.without_url()));
            if cause.is_some() && cause != reported {
                tracing::warn!(cause, "cannot send traces");
            }
            reported = cause;
        }
        for done in flushes {
            let _given_up = done.send(());
        }
        tokio::time::sleep(PAUSE).await;
    }
}

fn attributes(pairs: &[(&str, &str)]) -> Value {
    pairs.iter().map(|(key, value)| json!({"key": key, "value": {"stringValue": value}})).collect()
}

fn hex<const BYTES: usize>() -> String {
    let mut bytes = [0; BYTES];
    random_bytes(&mut bytes);
    bytes.map(|byte| format!("{byte:02x}")).concat()
}

fn encode(Span { module, by, revision, key, began_ms, took, failed, result, steps }: &Span) -> Value {
    let nanos = |after: Duration| (Duration::from_millis(*began_ms) + after).as_nanos().to_string();
    let event = |(after, kind, text): &(Duration, StepKind, String)| json!({"timeUnixNano": nanos(*after), "name": kind, "attributes": attributes(&[("wasmfleet.step", text)])});
    let attributes = attributes(&[
        ("wasmfleet.module", module),
        ("wasmfleet.revision", revision),
        ("wasmfleet.key", key),
        ("wasmfleet.result", result),
    ]);
    json!({
        "traceId": hex::<16>(),
        "spanId": hex::<8>(),
        "name": format!("{module} {by}"),
        "kind": INTERNAL,
        "startTimeUnixNano": nanos(Duration::ZERO),
        "endTimeUnixNano": nanos(*took),
        "attributes": attributes,
        "events": steps.iter().map(event).collect::<Value>(),
        "status": if *failed { json!({"code": ERROR, "message": result}) } else { json!({"code": UNSET, "message": ""}) },
    })
}
