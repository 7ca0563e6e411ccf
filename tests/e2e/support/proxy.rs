//! A loopback proxy between a host and a real API server, which can disturb requests, answers and watches.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use http::{Method, Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper_util::rt::TokioIo;
use kube::config::{KubeConfigOptions, Kubeconfig};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::AbortOnDropHandle;

use super::host::file;
use super::tripwire::Tripwire;
use super::until;

type Body = UnsyncBoxBody<Bytes, Infallible>;

#[derive(Clone, Debug)]
pub struct Seen {
    pub method: Method,
    pub path: String,
    pub query: String,
    pub headers: http::HeaderMap,
    pub body: Bytes,
    /// Whether it asks for nothing but the objects' metadata.
    pub is_for_metadata: bool,
}

impl Seen {
    /// An empty `plural` matches any.
    pub fn watches(&self, plural: &str) -> bool {
        self.path.ends_with(plural) && self.query.contains("watch=true")
    }

    pub fn lists(&self, plural: &str) -> bool {
        self.path.ends_with(plural) && self.query.contains("limit=") && !self.is_for_metadata
    }

    /// Whether it is the host's check that a watch is current.
    pub fn checks(&self, plural: &str) -> bool {
        self.path.ends_with(plural) && self.is_for_metadata
    }

    pub fn writes(&self, path_end: &str) -> bool {
        self.method != Method::GET && self.path.ends_with(path_end)
    }

    /// As `plural` or `plural/subresource`. Any other path is itself, less the first slash.
    pub fn resource(&self) -> String {
        let parts: Vec<_> = self.path.split('/').skip(1).collect();
        match parts[..] {
            ["api", _, ref rest @ ..] | ["apis", _, _, ref rest @ ..] => {
                let rest = if rest.len() > 2 && rest[0] == "namespaces" { &rest[2..] } else { rest };
                rest.iter().step_by(2).copied().collect::<Vec<_>>().join("/")
            }
            _ => parts.join("/"),
        }
    }

    /// Not an Event, a question, or what a host writes for itself.
    pub fn is_modules_write(&self) -> bool {
        let others = ["events", "selfsubject", "leases", "modules", "customresourcedefinitions"];
        self.method != Method::GET && !others.iter().any(|other| self.resource().starts_with(other))
    }
}

#[derive(Clone, Copy)]
pub enum Fault {
    Refuse(u16),
    /// Refuses with the request's own credentials in the message, as careless gateways do.
    Echo,
    /// The same, as the ERROR event of a watch.
    EchoInWatch,
    /// Closes the connection with no answer.
    Disconnect,
    /// Keeps the request until the fault is lifted, and then forwards it.
    Hold,
    /// Passes each piece of the answer on so much later.
    Lag(Duration),
    /// Answers a watch and then passes nothing, and never closes it.
    Silence,
    /// Fails a watch as a server does that has forgotten its version: with HTTP 200, and then an ERROR event.
    Expire,
    /// Forwards a write, and closes the connection if it has succeeded.
    LoseReply,
    /// Forwards a write, and if it has succeeded says that it timed out and should be sent again.
    TimeOutLate,
    /// Answers as a server does whose backend for this API group has gone.
    FailGroup(&'static str),
    /// Leaves this API group out of discovery, as a server does that has only just started.
    HideGroup(&'static str),
    /// Answers 200 with this body.
    Answer(&'static str),
}

struct Rule {
    applies: Box<dyn Fn(&Seen) -> bool + Send>,
    fault: Fault,
    lifted: CancellationToken,
    has_struck: Arc<AtomicBool>,
}

impl Rule {
    fn meets(&self, seen: &Seen) -> bool {
        let is_concerned = match self.fault {
            Fault::LoseReply | Fault::TimeOutLate => seen.method != Method::GET,
            Fault::FailGroup(group) => seen.path == "/apis" || seen.path.starts_with(&format!("/apis/{group}/")),
            Fault::HideGroup(_) => seen.path == "/apis",
            _ => true,
        };
        is_concerned && (self.applies)(seen)
    }
}

#[derive(Default)]
struct State {
    rules: Vec<Rule>,
    seen: Vec<Seen>,
    writes: usize,
    watches: Vec<(Seen, CancellationToken)>,
    tripwire: Option<Arc<Tripwire>>,
}

pub struct Proxy {
    /// For the host. The proxy adds the credentials.
    pub kubeconfig: String,
    pub url: String,
    state: Arc<Mutex<State>>,
    _server: AbortOnDropHandle<()>,
}

/// The fault lasts until this is dropped.
#[must_use]
pub struct Injected {
    _lift: DropGuard,
    has_struck: Arc<AtomicBool>,
}

impl Injected {
    pub fn has_struck(&self) -> bool {
        self.has_struck.load(Ordering::Relaxed)
    }
}

impl Proxy {
    pub async fn to(kubeconfig: &str) -> Self {
        let mut config = kube::Config::from_custom_kubeconfig(
            Kubeconfig::read_from(kubeconfig).unwrap(),
            &KubeConfigOptions::default(),
        )
        .await
        .unwrap();
        (config.proxy_url, config.default_retry) = (None, false);
        let (client, listener) =
            (kube::Client::try_from(config).unwrap(), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let (address, state) = (listener.local_addr().unwrap(), Arc::<Mutex<State>>::default());
        let shared = state.clone();
        let server = tokio::spawn(async move {
            let mut connections = tokio::task::JoinSet::new();
            loop {
                let (stream, client, state) = (listener.accept().await.unwrap().0, client.clone(), shared.clone());
                // A reply's body would otherwise wait 40 ms for the acknowledgement of its headers.
                let _ = stream.set_nodelay(true);
                let service =
                    hyper::service::service_fn(move |request| forward(client.clone(), state.clone(), request));
                while connections.try_join_next().is_some() {}
                connections
                    .spawn(hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            }
        });
        Self {
            kubeconfig: anonymous_kubeconfig(&format!("http://{address}")),
            url: format!("http://{address}"),
            state,
            _server: AbortOnDropHandle::new(server),
        }
    }

    /// Applies to requests from now on. Of several faults, the latest counts.
    pub fn inject(&self, fault: Fault, applies: impl Fn(&Seen) -> bool + Send + 'static) -> Injected {
        let (lifted, has_struck) = (CancellationToken::new(), Arc::<AtomicBool>::default());
        let rule = Rule { applies: Box::new(applies), fault, lifted: lifted.clone(), has_struck: has_struck.clone() };
        self.state.lock().rules.push(rule);
        Injected { _lift: lifted.drop_guard(), has_struck }
    }

    /// From now on, the modules' writes pass this.
    pub fn lay(&self, tripwire: Arc<Tripwire>) {
        self.state.lock().tripwire = Some(tripwire);
    }

    /// Ends the open watches of this resource, and returns how many there were.
    pub fn cut(&self, plural: &str) -> usize {
        let state = self.state.lock();
        let open = state.watches.iter().filter(|(seen, cut)| seen.watches(plural) && !cut.is_cancelled());
        open.map(|(_, cut)| cut.cancel()).count()
    }

    /// Has the open watches of this resource start again, under the fault.
    pub async fn disturb_watches(&self, plural: &'static str, fault: Fault) -> Injected {
        let (injected, before) =
            (self.inject(fault, move |seen| seen.watches(plural)), self.count(|seen| seen.watches(plural)));
        self.cut(plural);
        self.until_seen(before + 1, |seen| seen.watches(plural)).await;
        injected
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.state.lock().seen.clone()
    }

    pub fn matching(&self, which: impl Fn(&Seen) -> bool) -> Vec<Seen> {
        self.state.lock().seen.iter().filter(|seen| which(seen)).cloned().collect()
    }

    /// Those that were tried. A read of a Lease that meets a fault counts as the write that it would have led to.
    pub fn writes(&self) -> usize {
        self.state.lock().writes
    }

    pub fn count(&self, which: impl Fn(&Seen) -> bool) -> usize {
        self.state.lock().seen.iter().filter(|seen| which(seen)).count()
    }

    pub async fn until_seen(&self, at_least: usize, which: impl Fn(&Seen) -> bool) {
        until(&format!("{at_least} such requests"), async || self.count(&which), |count| *count >= at_least).await;
    }
}

/// Returns the path of a kubeconfig with no credentials.
pub fn anonymous_kubeconfig(server: &str) -> String {
    let contexts = json!([{"name": "c", "context": {"cluster": "c"}}]);
    let kubeconfig = json!({"clusters": [{"name": "c", "cluster": {"server": server}}], "contexts": contexts, "current-context": "c"});
    file(&format!("{}.kubeconfig", server.replace(['/', ':'], "-")), kubeconfig.to_string())
}

async fn forward(
    client: kube::Client,
    state: Arc<Mutex<State>>,
    request: Request<Incoming>,
) -> Result<Response<Body>, kube::Error> {
    let (mut head, body) = request.into_parts();
    let body = body.collect().await.map_err(kube::Error::HyperError)?.to_bytes();
    let seen = Seen {
        method: head.method.clone(),
        path: head.uri.path().into(),
        query: head.uri.query().unwrap_or_default().into(),
        headers: head.headers.clone(),
        body: body.clone(),
        is_for_metadata: head
            .headers
            .get(http::header::ACCEPT)
            .is_some_and(|accept| accept.to_str().unwrap().contains("PartialObjectMetadata")),
    };
    let cut = CancellationToken::new();
    let while_open = cut.clone().drop_guard();
    let (fault, tripwire) = {
        let mut state = state.lock();
        state.seen.push(seen.clone());
        state.rules.retain(|rule| !rule.lifted.is_cancelled());
        state.watches.retain(|(_, cut)| !cut.is_cancelled());
        state.watches.extend(seen.watches("").then(|| (seen.clone(), cut.clone())));
        let rule = state.rules.iter().rfind(|rule| rule.meets(&seen));
        rule.inspect(|rule| rule.has_struck.store(true, Ordering::Relaxed));
        let fault = rule.map(|rule| (rule.fault, rule.lifted.clone()));
        state.writes += usize::from(seen.method != Method::GET || (fault.is_some() && seen.resource() == "leases"));
        (fault, state.tripwire.clone().filter(|_| seen.is_modules_write()))
    };
    let disconnected = || Err(kube::Error::Service("disconnected".into()));

    let mut lag = Duration::ZERO;
    match &fault {
        Some((Fault::Refuse(code), _)) => return Ok(refusal(*code, "refused by the test's proxy")),
        Some((Fault::Echo, _)) => return Ok(refusal(403, &format!("refused: {:?}", head.headers))),
        Some((Fault::Disconnect, _)) => return disconnected(),
        Some((Fault::Silence, _)) => {
            return Ok(Response::new(StreamBody::new(futures::stream::pending()).boxed_unsync()));
        }
        Some((Fault::Hold, lifted)) => lifted.cancelled().await,
        Some((Fault::Lag(by), _)) => lag = *by,
        Some((Fault::EchoInWatch, _)) => {
            let event = json!({"type": "ERROR", "object": {"code": 403, "message": format!("{:?}", head.headers)}});
            return Ok(Response::new(Full::from(format!("{event}\n")).boxed_unsync()));
        }
        Some((Fault::Expire, _)) => {
            let event = json!({"type": "ERROR", "object": {"kind": "Status", "code": 410, "reason": "Expired"}});
            return Ok(Response::new(Full::from(format!("{event}\n")).boxed_unsync()));
        }
        Some((Fault::FailGroup(_), _)) if seen.path != "/apis" => return Ok(refusal(503, "service unavailable")),
        Some((Fault::Answer(body), _)) => return Ok(Response::new(Full::from(*body).boxed_unsync())),
        Some((Fault::FailGroup(_) | Fault::HideGroup(_), _)) => drop(head.headers.remove(http::header::IF_NONE_MATCH)),
        Some((Fault::LoseReply | Fault::TimeOutLate, _)) | None => {}
    }
    head.headers.remove(http::header::HOST);
    head.headers.remove(http::header::AUTHORIZATION);
    let send = async move { client.send(Request::from_parts(head, body.into())).await };
    let answer = match tripwire {
        Some(tripwire) => tripwire.pass(seen, send).await?,
        None => Some(send.await?),
    };
    let Some((head, body)) = answer.map(Response::into_parts) else { return disconnected() };
    match fault {
        Some((Fault::LoseReply, _)) if head.status.is_success() => disconnected(),
        Some((Fault::TimeOutLate, _)) if head.status.is_success() => {
            let mut answer = refusal(504, "timed out at the test's proxy");
            answer.headers_mut().insert(http::header::RETRY_AFTER, 0.into());
            Ok(answer)
        }
        Some((Fault::FailGroup(group), _)) if head.status.is_success() => {
            Ok(with_stale_group(&body.collect_bytes().await?, group))
        }
        Some((Fault::HideGroup(group), _)) if head.status.is_success() => {
            let mut discovery: Value = serde_json::from_slice(&body.collect_bytes().await?).unwrap();
            discovery["items"].as_array_mut().unwrap().retain(|listed| listed["metadata"]["name"] != group);
            Ok(Response::new(Full::from(discovery.to_string()).boxed_unsync()))
        }
        _ => Ok(Response::from_parts(head, relay(body, lag, cut, while_open))),
    }
}

fn with_stale_group(discovery: &[u8], name: &str) -> Response<Body> {
    let mut discovery: Value = serde_json::from_slice(discovery).unwrap();
    for group in discovery["items"].as_array_mut().unwrap().iter_mut().filter(|it| it["metadata"]["name"] == name) {
        for version in group["versions"].as_array_mut().unwrap() {
            (version["freshness"], version["resources"]) = (json!("Stale"), json!([]));
        }
    }
    Response::new(Full::from(discovery.to_string()).boxed_unsync())
}

fn refusal(code: u16, message: &str) -> Response<Body> {
    let status = json!({"kind": "Status", "code": code, "message": message});
    Response::builder().status(code).body(Full::from(status.to_string()).boxed_unsync()).unwrap()
}

/// Reads in a task of its own, so that each piece is late by `lag` and not by the sum of those before it.
fn relay(mut body: kube::client::Body, lag: Duration, cut: CancellationToken, while_open: DropGuard) -> Body {
    let (sender, receiver) = tokio::sync::mpsc::unbounded_channel::<(Instant, Frame<Bytes>)>();
    let reader = AbortOnDropHandle::new(tokio::spawn(async move {
        while let Some(Ok(frame)) = body.frame().await {
            let _host_has_gone = sender.send((Instant::now() + lag, frame));
        }
    }));
    let frames = futures::stream::unfold((receiver, (reader, while_open)), async |(mut receiver, held)| {
        let (due, frame) = receiver.recv().await?;
        tokio::time::sleep_until(due).await;
        Some((Ok(frame), (receiver, held)))
    });
    StreamBody::new(frames.take_until(cut.cancelled_owned())).boxed_unsync()
}
