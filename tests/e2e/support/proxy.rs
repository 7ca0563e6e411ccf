//! A loopback proxy between a host and a real API server, which can delay or cut watches and refuse requests.

use std::convert::Infallible;
use std::sync::Arc;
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
use serde_json::json;
use tokio::net::TcpListener;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::host::file;
use super::until;

type Body = UnsyncBoxBody<Bytes, Infallible>;

#[derive(Clone, Debug)]
pub struct Seen {
    pub method: Method,
    pub path: String,
    pub query: String,
}

impl Seen {
    /// An empty `plural` matches any.
    pub fn watches(&self, plural: &str) -> bool {
        self.path.ends_with(plural) && self.query.contains("watch=true")
    }

    pub fn lists(&self, plural: &str) -> bool {
        self.path.ends_with(plural) && self.query.contains("limit=")
    }

    pub fn writes(&self, path_end: &str) -> bool {
        self.method != Method::GET && self.path.ends_with(path_end)
    }
}

#[derive(Clone, Copy)]
pub enum Fault {
    Refuse(u16),
    /// Refuses with the request's own credentials in the message, as careless gateways do.
    Echo,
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
}

struct Rule {
    applies: Box<dyn Fn(&Seen) -> bool + Send>,
    fault: Fault,
    lifted: CancellationToken,
}

#[derive(Default)]
struct State {
    rules: Vec<Rule>,
    seen: Vec<Seen>,
    watches: Vec<(Seen, CancellationToken)>,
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
    _lift: tokio_util::sync::DropGuard,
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
                let service =
                    hyper::service::service_fn(move |request| forward(client.clone(), state.clone(), request));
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
        let lifted = CancellationToken::new();
        self.state.lock().rules.push(Rule { applies: Box::new(applies), fault, lifted: lifted.clone() });
        Injected { _lift: lifted.drop_guard() }
    }

    /// Ends the open watches of this resource.
    pub fn cut(&self, plural: &str) {
        self.state.lock().watches.iter().filter(|(seen, _)| seen.watches(plural)).for_each(|(_, cut)| cut.cancel());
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
    };
    let cut = CancellationToken::new();
    let fault = {
        let mut state = state.lock();
        state.seen.push(seen.clone());
        state.watches.extend(seen.watches("").then(|| (seen.clone(), cut.clone())));
        let rule = state.rules.iter().rfind(|rule| !rule.lifted.is_cancelled() && (rule.applies)(&seen));
        rule.map(|rule| (rule.fault, rule.lifted.clone()))
    };

    let mut lag = Duration::ZERO;
    match fault {
        Some((Fault::Refuse(code), _)) => return Ok(refusal(code, "refused by the test's proxy")),
        Some((Fault::Echo, _)) => return Ok(refusal(403, &format!("refused: {:?}", head.headers))),
        Some((Fault::Disconnect, _)) => return Err(kube::Error::Service("disconnected".into())),
        Some((Fault::Silence, _)) => {
            return Ok(Response::new(StreamBody::new(futures::stream::pending()).boxed_unsync()));
        }
        Some((Fault::Hold, lifted)) => lifted.cancelled().await,
        Some((Fault::Lag(by), _)) => lag = by,
        Some((Fault::Expire, _)) => {
            let event = json!({"type": "ERROR", "object": {"kind": "Status", "code": 410, "reason": "Expired"}});
            return Ok(Response::new(Full::from(format!("{event}\n")).boxed_unsync()));
        }
        None => {}
    }
    head.headers.remove(http::header::HOST);
    head.headers.remove(http::header::AUTHORIZATION);
    let (head, body) = client.send(Request::from_parts(head, body.into())).await?.into_parts();
    Ok(Response::from_parts(head, relay(body, lag, cut)))
}

fn refusal(code: u16, message: &str) -> Response<Body> {
    let status = json!({"kind": "Status", "code": code, "message": message});
    Response::builder().status(code).body(Full::from(status.to_string()).boxed_unsync()).unwrap()
}

/// Reads in a task of its own, so that each piece is late by `lag` and not by the sum of those before it.
fn relay(mut body: kube::client::Body, lag: Duration, cut: CancellationToken) -> Body {
    let (sender, receiver) = tokio::sync::mpsc::unbounded_channel::<(Instant, Frame<Bytes>)>();
    let reader = AbortOnDropHandle::new(tokio::spawn(async move {
        while let Some(Ok(frame)) = body.frame().await {
            let _host_has_gone = sender.send((Instant::now() + lag, frame));
        }
    }));
    let frames = futures::stream::unfold((receiver, reader), async |(mut receiver, reader)| {
        let (due, frame) = receiver.recv().await?;
        tokio::time::sleep_until(due).await;
        Some((Ok(frame), (receiver, reader)))
    });
    StreamBody::new(frames.take_until(cut.cancelled_owned())).boxed_unsync()
}
