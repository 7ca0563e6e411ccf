//! Requests to one API server: time-outs, retries, and failing at once while it is known to be down.

mod credentials;
mod dial;
mod egress;
mod endpoint;
mod health;
mod kubeconfig;
mod open_files;
mod plugin;
mod redaction;
mod remote;
mod services;
mod session;
mod tls;
mod transport;
mod warnings;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use http::{HeaderMap, Method, Response, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};

use self::credentials::Credential;
pub use self::egress::{Egress, is_loopback};
pub use self::endpoint::Endpoint;
use self::endpoint::{host_and_port, origin};
pub use self::kubeconfig::KubeconfigSource;
pub(crate) use self::open_files::is_out_of_open_files;
pub use self::open_files::raise_open_file_limit;
use self::plugin::Plugin;
pub use self::remote::Remote;
pub use self::services::{ServiceRequest, Services, check_ca};
pub(crate) use self::session::Lane;
use self::session::Session;
use self::transport::Client;
use self::warnings::Warnings;
use crate::reads::Signal;
use crate::{ApiError, Error, Result, Settings, with_causes};

const USER_AGENT: &str = concat!("wasmfleet/", env!("CARGO_PKG_VERSION"));
const REQUESTS_IN_FLIGHT: usize = 64;
const MAX_TRIES: u32 = 4;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(5);
const MAX_ANSWER_BYTES: usize = 1 << 30;
const MAX_PROBE_ANSWER_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub(crate) struct Request {
    pub method: Method,
    pub path: String,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub timeout: Duration,
    /// Whether only a leader may send it.
    pub is_fenced: bool,
    /// The rest of an answer is dropped once so many bytes have come.
    pub cut_at: Option<usize>,
}

impl Request {
    pub fn get(path: String, timeout: Duration) -> Self {
        Self {
            method: Method::GET,
            path,
            headers: HeaderMap::new(),
            body: Bytes::new(),
            timeout,
            is_fenced: false,
            cut_at: None,
        }
    }
}

pub(crate) enum Source {
    File(KubeconfigSource),
    Remote(Box<Remote>),
}

pub(crate) struct Connection {
    /// How messages name the cluster.
    pub name: String,
    /// How metrics name the cluster. The number of labels must not grow with the number of remote clusters.
    pub label: Arc<str>,
    source: Source,
    egress: Egress,
    settings: Arc<Settings>,
    /// Dropped after a failure, which closes pooled connections and has rotated files read again.
    session: Mutex<Option<Arc<Session>>>,
    /// The exec plugin that the kubeconfig last named.
    plugin: Mutex<Option<Arc<Plugin>>>,
    /// The name, with the addresses that were last dialled.
    route: Mutex<String>,
    /// The context and the server that the log last named.
    logged_target: Mutex<Option<String>>,
    in_flight: Semaphore,
    down: watch::Sender<Option<Error>>,
    checking: AtomicBool,
    /// Set when a health check has gone unanswered for a while. This comes before `down`, which takes two failed
    /// checks.
    stalled: watch::Sender<bool>,
    warnings: Warnings,
    pub recovered: Signal,
}

impl Connection {
    pub fn new(name: String, label: &str, source: Source, egress: Egress, settings: Arc<Settings>) -> Arc<Self> {
        Arc::new(Self {
            recovered: Signal::new(format!("{name} answers again")),
            route: Mutex::new(name.clone()),
            name,
            source,
            egress,
            label: label.into(),
            settings,
            session: Mutex::default(),
            plugin: Mutex::default(),
            logged_target: Mutex::default(),
            in_flight: Semaphore::new(REQUESTS_IN_FLIGHT),
            down: watch::Sender::new(None),
            checking: AtomicBool::new(false),
            stalled: watch::Sender::new(false),
            warnings: Warnings::default(),
        })
    }

    /// The answer, if it is a success or 304. The server's request to come back later is honoured a few times.
    ///
    /// Boxed, like the others here. Callers nest these futures many levels deep, on a guest's small stack.
    pub fn call(self: &Arc<Self>, request: Request) -> BoxFuture<'_, Result<Response<Bytes>>> {
        Box::pin(self.call_with_retries(request))
    }

    async fn call_with_retries(self: &Arc<Self>, request: Request) -> Result<Response<Bytes>> {
        let mut tries = 0;
        let mut unclear = None;
        loop {
            tries += 1;
            let permit = self.unless_down(async { Ok(self.in_flight.acquire().await) }).await?;
            // The fence is checked after the wait for a permit, and before each try.
            if request.is_fenced {
                self.settings.fence.admit()?;
            }
            let exchange = self.watched(self.exchange(&request, MAX_ANSWER_BYTES));
            let mut exchange = std::pin::pin!(exchange);
            // A write that has been sent is waited for, so that its key stays busy while it could still land. Its extra
            // time for webhooks is only for a server that answers, or a frozen one would outlast the host's drain.
            let early = match request.method {
                Method::GET => None,
                _ => tokio::time::timeout(self.settings.request_timeout, &mut exchange).await.ok(),
            };
            let response = match early {
                Some(response) => response?,
                None => self.unless_down(exchange).await?,
            };
            drop(permit);
            match retry_after(&response) {
                Some(wait) if tries < MAX_TRIES => {
                    if request.method != Method::GET && response.status().is_server_error() {
                        unclear = Some(self.refusal(response.status(), response.body()));
                    }
                    tokio::time::sleep(wait).await;
                }
                _ if response.status().is_success() || response.status() == StatusCode::NOT_MODIFIED => {
                    return Ok(response);
                }
                // An earlier try may have landed, and be the very cause of this refusal.
                _ => return Err(unclear.unwrap_or_else(|| self.refusal(response.status(), response.body()))),
            }
        }
    }

    /// Opens a response whose body is read as it comes.
    pub async fn stream(self: &Arc<Self>, request: Request) -> Result<(Incoming, Arc<Lane>)> {
        let mut unanswered = None;
        let open = async {
            let (session, credential) = self.session().await?;
            let lane = session.lane().map_err(|error| open_files::explain(self.unusable(&*error), &self.name))?;
            unanswered = Some((session.clone(), Arc::strong_count(&lane)));
            let response = self.send(&request, &session, &credential, &lane.client).await;
            unanswered = None;
            let response = response?;
            if response.status().is_success() {
                return Ok((response.into_body(), lane));
            }
            let response = self.collect(response, MAX_PROBE_ANSWER_BYTES, None).await?;
            Err(self.refusal(response.status(), response.body()))
        };
        let opened = Box::pin(self.unless_down(self.watched(self.within(request.timeout, open)))).await;
        if let Some((session, place)) = unanswered {
            session.shorten_lanes(place);
        }
        opened
    }

    /// Any answer to a GET, asked for even while the server is known to be down.
    pub async fn probe(self: &Arc<Self>, path: String, timeout: Duration) -> Result<Response<Bytes>> {
        let response = Box::pin(self.watched(self.ask(path, timeout))).await?;
        Ok(response.map(|body| redaction::text(&String::from_utf8_lossy(&body), &self.secrets()).into()))
    }

    fn exchange<'a>(&'a self, request: &'a Request, largest: usize) -> BoxFuture<'a, Result<Response<Bytes>>> {
        Box::pin(self.within(request.timeout, async move {
            let (session, credential) = self.session().await?;
            let response = self.send(request, &session, &credential, &session.requests).await?;
            session.note_version(response.version());
            self.collect(response, largest, request.cut_at).await
        }))
    }

    async fn within<T>(&self, timeout: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
        let late = |_| match self.plugin.lock().as_ref().and_then(|plugin| plugin.delay()) {
            Some(delay) => self.unusable(&delay),
            None => Error::Unreachable(format!("{} gave no answer within {timeout:?}", self.route.lock())),
        };
        tokio::time::timeout(timeout, work).await.map_err(late)?
    }

    async fn send(
        &self,
        request: &Request,
        session: &Session,
        credential: &Credential,
        client: &Client,
    ) -> Result<Response<Incoming>> {
        // A path with no leading slash would extend the server's address, and could name another host.
        if !request.path.starts_with('/') {
            return Err(Error::Invalid("invalid path: it does not start with a slash".into()));
        }
        let server = &session.endpoint.config.cluster_url;
        let url = format!("{}{}{}", origin(server), server.path().trim_end_matches('/'), request.path);
        let mut outgoing = http::Request::new(request.body.clone());
        *outgoing.method_mut() = request.method.clone();
        *outgoing.uri_mut() = url.parse().map_err(|error| Error::Invalid(format!("invalid path: {error}")))?;
        *outgoing.headers_mut() = request.headers.clone();
        outgoing.headers_mut().insert(header::USER_AGENT, header::HeaderValue::from_static(USER_AGENT));
        if let Some(authorization) = &credential.authorization {
            outgoing.headers_mut().insert(header::AUTHORIZATION, authorization.clone());
        }
        if request.is_fenced {
            self.settings.fence.admit()?;
        }
        let response = client.send(outgoing).await;
        let response = response.map_err(|error| open_files::explain(self.failure(&*error), &self.name));
        let status = response.as_ref().ok().map(|response| response.status().as_u16());
        self.settings.traffic.count((self.label.clone(), request.method.clone(), status));
        if let Ok(response) = &response {
            if response.status() == StatusCode::UNAUTHORIZED {
                credential.mark_refused();
            }
            for warning in self.warnings.new_in(response.headers()) {
                let warning = redaction::text(&warning, &self.secrets());
                let path = request.path.split('?').next().unwrap_or_default();
                tracing::warn!(cluster = self.name, method = %request.method, path, warning, "the API server warns");
            }
        }
        response
    }

    async fn collect(
        &self,
        response: Response<Incoming>,
        largest: usize,
        cut_at: Option<usize>,
    ) -> Result<Response<Bytes>> {
        let (head, body) = response.into_parts();
        let (mut body, mut bytes) = (Limited::new(body, largest), Vec::new());
        while cut_at.is_none_or(|most| bytes.len() < most)
            && let Some(frame) = body.frame().await
        {
            bytes.extend_from_slice(&frame.map_err(|error| self.failure(&*error))?.into_data().unwrap_or_default());
        }
        Ok(Response::from_parts(head, bytes.into()))
    }

    async fn session(&self) -> Result<(Arc<Session>, Credential)> {
        let current = self.session.lock().clone();
        if let Some(session) = current {
            let credential = Box::pin(session.endpoint.login.credential()).await;
            let credential = credential.map_err(|cause| open_files::explain(self.unusable(&cause), &self.name))?;
            if credential.identity == session.identity {
                return Ok((session, credential));
            }
        }
        Box::pin(self.new_session()).await.map_err(|error| open_files::explain(error, &self.name))
    }

    async fn new_session(&self) -> Result<(Arc<Session>, Credential)> {
        let endpoint = self.load().await?;
        let Endpoint { config, login, .. } = &endpoint;
        if config.proxy_url.is_some() {
            self.egress.check_behind_proxy(&config.cluster_url).await.map_err(|refused| self.unusable(&*refused))?;
        }
        let credential = login.credential().await.map_err(|cause| self.unusable(&cause))?;
        let session = Session::new(endpoint, credential.identity.clone(), self.egress.clone());
        let session = Arc::new(session.map_err(|error| self.unusable(&*error))?);
        *self.session.lock() = Some(session.clone());
        Ok((session, credential))
    }

    /// Reads the source again, and notes what later messages need to know about it.
    async fn load(&self) -> Result<Endpoint> {
        let endpoint = match &self.source {
            Source::File(file) => {
                let endpoint = file.load().await?;
                let target = endpoint.describe();
                if self.logged_target.lock().replace(target.clone()).as_ref() != Some(&target) {
                    tracing::info!(cluster = self.name, using = target, "connecting");
                }
                endpoint
            }
            Source::Remote(remote) => remote.load().map_err(|cause| self.unusable(&cause))?,
        };
        let server = format!(" at {}", host_and_port(&endpoint.config.cluster_url));
        let proxy =
            endpoint.config.proxy_url.as_ref().map(|proxy| format!(" through the proxy {}", host_and_port(proxy)));
        *self.route.lock() = format!("{}{server}{}", self.name.trim_end_matches(&server), proxy.unwrap_or_default());
        *self.plugin.lock() = endpoint.login.plugin.clone();
        Ok(endpoint)
    }

    /// Every refusal comes this way, also one inside a watch, so that none shows a credential.
    pub fn refusal(&self, status: StatusCode, body: &[u8]) -> Error {
        if status == StatusCode::UNAUTHORIZED {
            *self.session.lock() = None;
        }
        Error::Api(redaction::status(ApiError::parse(status.as_u16(), body), &self.secrets()))
    }

    /// A kubeconfig file's token is not among them, since that is the client's own affair and may rotate.
    fn secrets(&self) -> Vec<&str> {
        match &self.source {
            Source::Remote(remote) => Vec::from_iter(remote.token()),
            Source::File(file) => file.headers.iter().filter_map(|(_, value)| value.to_str().ok()).collect(),
        }
    }

    fn unusable(&self, cause: &(dyn std::error::Error + 'static)) -> Error {
        Error::BadConnection(format!("cannot connect to {}: {}", self.name, with_causes(cause)))
    }

    pub fn failure(&self, error: &(dyn std::error::Error + 'static)) -> Error {
        let causes = || std::iter::successors(Some(error), |cause| cause.source());
        if let Some(refused) = causes().find(|cause| cause.is::<egress::Refused>()) {
            return self.unusable(refused);
        }
        // The outer error only names a layer of the HTTP client.
        let telling = causes().find(|cause| !cause.is::<hyper_util::client::legacy::Error>());
        Error::Unreachable(format!("cannot reach {}: {}", self.route.lock(), with_causes(telling.unwrap_or(error))))
    }
}

fn bad(cause: impl Into<String>) -> Error {
    Error::BadConnection(cause.into())
}

fn retry_after(response: &Response<Bytes>) -> Option<Duration> {
    let asked = response.headers().get(header::RETRY_AFTER).and_then(|seconds| seconds.to_str().ok()?.parse().ok());
    let seconds = match response.status() {
        StatusCode::TOO_MANY_REQUESTS => asked.unwrap_or(1),
        status if status.is_server_error() => asked?,
        _ => return None,
    };
    Some(Duration::from_secs(seconds).min(MAX_RETRY_AFTER))
}
