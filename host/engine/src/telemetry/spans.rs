//! Sends each pass as an OpenTelemetry span, over OTLP/HTTP in JSON. A slow collector loses spans, and delays no pass.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use http::HeaderMap;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use crate::journal::Trace;
use crate::pass::random_bytes;

const MOST_QUEUED: usize = 512;
const PAUSE: Duration = Duration::from_millis(100);
const PATIENCE: Duration = Duration::from_secs(5);
const INTERNAL: u8 = 1;
const UNSET: u8 = 0;
const ERROR: u8 = 2;

#[derive(Clone)]
pub struct Tracing {
    /// The collector, without `/v1/traces`.
    pub endpoint: String,
    pub headers: HeaderMap,
    /// The share of successful passes that is sent. Failed ones all are.
    pub ratio: f64,
}

enum Message {
    Pass(String, Arc<Trace>),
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
            .timeout(PATIENCE)
            .redirect(reqwest::redirect::Policy::none())
            .build()?;
        let (queue, queued) = mpsc::channel(MOST_QUEUED);
        let url = format!("{}/v1/traces", tracing.endpoint.trim_end_matches('/'));
        Ok(Self {
            queue,
            ratio: tracing.ratio,
            _sender: AbortOnDropHandle::new(tokio::spawn(send(client, url, queued))),
        })
    }

    /// Returns false if it had to be dropped.
    pub fn add(&self, module: &str, trace: &Arc<Trace>) -> bool {
        let mut draw = [0; 4];
        random_bytes(&mut draw);
        let is_sampled = trace.failed || f64::from(u32::from_le_bytes(draw)) < self.ratio * 2f64.powi(32);
        !is_sampled || self.queue.try_send(Message::Pass(module.into(), trace.clone())).is_ok()
    }

    pub async fn flush(&self) {
        let (done, sent) = oneshot::channel();
        let flush = async { self.queue.send(Message::Flush(done)).await.is_ok() && sent.await.is_ok() };
        let _or_given_up = tokio::time::timeout(PAUSE * 5, flush).await;
    }
}

async fn send(client: reqwest::Client, url: String, mut queued: mpsc::Receiver<Message>) {
    let (mut batch, mut reported) = (Vec::new(), None);
    while queued.recv_many(&mut batch, MOST_QUEUED).await > 0 {
        let spans: Vec<_> = batch
            .iter()
            .filter_map(
                |message| if let Message::Pass(module, trace) = message { Some(span(module, trace)) } else { None },
            )
            .collect();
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
        for message in batch.drain(..) {
            if let Message::Flush(done) = message {
                let _given_up = done.send(());
            }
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

/// It names the objects, and holds none of their fields and no log line.
fn span(module: &str, trace: &Trace) -> Value {
    let nanos = |after: Duration| (Duration::from_millis(trace.began_ms) + after).as_nanos().to_string();
    let (steps, result) = trace.outline();
    let events: Vec<_> = steps.iter().map(|(after, what, text)| json!({"timeUnixNano": nanos(*after), "name": what, "attributes": attributes(&[("wasmfleet.step", text)])})).collect();
    json!({
        "traceId": hex::<16>(),
        "spanId": hex::<8>(),
        "name": format!("{module} {}", trace.by),
        "kind": INTERNAL,
        "startTimeUnixNano": nanos(Duration::ZERO),
        "endTimeUnixNano": nanos(trace.took),
        "attributes": attributes(&[("wasmfleet.module", module), ("wasmfleet.revision", &trace.revision), ("wasmfleet.key", &trace.key), ("wasmfleet.result", &result)]),
        "events": events,
        "status": {"code": if trace.failed { ERROR } else { UNSET }, "message": if trace.failed { &result } else { "" }},
    })
}
