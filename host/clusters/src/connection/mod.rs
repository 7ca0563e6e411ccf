//! Requests to one API server: time-outs, retries, and failing at once while it is known to be down.

mod egress;
mod kubeconfig;
mod transport;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Method, Response, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use kube::Client;
use kube::client::Body;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};

pub use self::egress::Egress;
pub use self::kubeconfig::KubeconfigSource;
use crate::reads::Signal;
use crate::{ApiError, Backoff, Error, Result, with_causes};

const USER_AGENT: &str = concat!("wasmfleet/", env!("CARGO_PKG_VERSION"));
const REQUESTS_IN_FLIGHT: usize = 64;
const MOST_TRIES: u32 = 4;
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(5);
/// A request that takes this long starts a check of whether the server answers at all.
const SLOW: Duration = Duration::from_secs(1);
const LONGEST_CHECK: Duration = Duration::from_secs(5);
const CHECK_BACKOFF: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(3) };
const LARGEST_ANSWER: usize = 1 << 30;
const LARGEST_PROBE_ANSWER: usize = 1 << 20;

#[derive(Clone)]
pub(crate) struct Request {
    pub method: Method,
    pub path: String,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub timeout: Duration,
}

impl Request {
    pub fn get(path: String, timeout: Duration) -> Self {
        Self { method: Method::GET, path, headers: HeaderMap::new(), body: Bytes::new(), timeout }
    }
}

pub(crate) struct Connection {
    /// How messages name the cluster.
    pub name: String,
    source: KubeconfigSource,
    egress: Egress,
    request_timeout: Duration,
    /// Dropped after a failure, which closes pooled connections and has rotated files read again.
    client: Mutex<Option<Client>>,
    /// The address that was last dialled, for messages.
    server: Mutex<String>,
    in_flight: Semaphore,
    down: watch::Sender<Option<Error>>,
    checking: AtomicBool,
    pub recovered: Signal,
}

impl Connection {
    pub fn new(name: String, source: KubeconfigSource, egress: Egress, request_timeout: Duration) -> Arc<Self> {
        Arc::new(Self {
            name,
            source,
            egress,
            request_timeout,
            client: Mutex::default(),
            server: Mutex::default(),
            in_flight: Semaphore::new(REQUESTS_IN_FLIGHT),
            down: watch::Sender::new(None),
            checking: AtomicBool::new(false),
            recovered: Signal::new(),
        })
    }

    /// The answer, if it is a success or 304. The server's request to come back later is honoured a few times.
    pub async fn call(self: &Arc<Self>, request: Request) -> Result<Response<Bytes>> {
        let mut tries = 0;
        loop {
            tries += 1;
            let permit = self.unless_down(async { Ok(self.in_flight.acquire().await) }).await?;
            let exchange = self.watched(self.exchange(&request, LARGEST_ANSWER));
            // A write that has been sent is waited for, so that its key stays busy while it could still land.
            let response =
                if request.method == Method::GET { self.unless_down(exchange).await } else { exchange.await }?;
            drop(permit);
            match retry_after(&response) {
                Some(wait) if tries < MOST_TRIES => tokio::time::sleep(wait).await,
                _ if response.status().is_success() || response.status() == StatusCode::NOT_MODIFIED => {
                    return Ok(response);
                }
                _ => return Err(self.refusal(response.status(), response.body())),
            }
        }
    }

    /// Opens a response whose body is read as it comes.
    pub async fn stream(self: &Arc<Self>, path: String) -> Result<Body> {
        let request = Request::get(path, self.request_timeout);
        let open = async {
            let response = self.send(&request).await?;
            if response.status().is_success() {
                return Ok(response.into_body());
            }
            let response = self.collect(response, LARGEST_PROBE_ANSWER).await?;
            Err(self.refusal(response.status(), response.body()))
        };
        self.unless_down(self.watched(self.within(request.timeout, open))).await
    }

    /// Any answer to a GET, asked for even while the server is known to be down.
    pub async fn probe(&self, path: String, timeout: Duration) -> Result<Response<Bytes>> {
        let answer = self.exchange(&Request::get(path, timeout), LARGEST_PROBE_ANSWER).await;
        match &answer {
            Ok(_) if self.down.send_replace(None).is_some() => {
                tracing::info!(cluster = self.name, "the cluster answers again");
                self.recovered.fire();
            }
            Ok(_) => {}
            Err(_) => *self.client.lock() = None,
        }
        answer
    }

    /// Runs `work`, but fails as soon as the server is known to be down.
    pub async fn unless_down<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut down = self.down.subscribe();
        let cause = async { down.wait_for(Option::is_some).await.ok().and_then(|cause| cause.clone()) };
        tokio::select! {
            biased;
            Some(cause) = cause => Err(cause),
            result = work => result,
        }
    }

    /// Returns once the server, if it is down, answers again.
    pub async fn up(&self) {
        let _never_closed = self.down.subscribe().wait_for(Option::is_none).await.is_ok();
    }

    /// One slow or failed request proves nothing about the server, so it only starts a check.
    async fn watched<T>(self: &Arc<Self>, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut work = std::pin::pin!(work);
        let result = match tokio::time::timeout(SLOW, &mut work).await {
            Ok(result) => result,
            Err(_) => {
                self.start_check();
                work.await
            }
        };
        if matches!(result, Err(Error::Unreachable(_) | Error::BadConnection(_))) {
            self.start_check();
        }
        result
    }

    fn start_check(self: &Arc<Self>) {
        if !self.checking.swap(true, Ordering::AcqRel) {
            tokio::spawn(check_until_up(Arc::downgrade(self)));
        }
    }

    async fn exchange(&self, request: &Request, largest: usize) -> Result<Response<Bytes>> {
        self.within(request.timeout, async { self.collect(self.send(request).await?, largest).await }).await
    }

    async fn within<T>(&self, timeout: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
        let late = |_| {
            Error::Unreachable(format!("{} at {} gave no answer within {timeout:?}", self.name, self.server.lock()))
        };
        tokio::time::timeout(timeout, work).await.map_err(late)?
    }

    async fn send(&self, request: &Request) -> Result<Response<Body>> {
        let mut outgoing = http::Request::new(Body::from(request.body.clone()));
        *outgoing.method_mut() = request.method.clone();
        *outgoing.uri_mut() = request.path.parse().map_err(|error| Error::Invalid(format!("invalid path: {error}")))?;
        *outgoing.headers_mut() = request.headers.clone();
        outgoing.headers_mut().insert(header::USER_AGENT, header::HeaderValue::from_static(USER_AGENT));
        self.client().await?.send(outgoing).await.map_err(|error| self.failure(&error))
    }

    async fn collect(&self, response: Response<Body>, largest: usize) -> Result<Response<Bytes>> {
        let (head, body) = response.into_parts();
        let body = Limited::new(body, largest).collect().await.map_err(|error| self.failure(&*error))?;
        Ok(Response::from_parts(head, body.to_bytes()))
    }

    async fn client(&self) -> Result<Client> {
        if let Some(client) = self.client.lock().clone() {
            return Ok(client);
        }
        let config = self.source.load().await?;
        let url = &config.cluster_url;
        *self.server.lock() = format!(
            "{}{}",
            url.host().unwrap_or_default(),
            url.port().map_or(String::new(), |port| format!(":{port}"))
        );
        let client = transport::client(&config, HeaderMap::new(), &self.egress).map_err(|error| {
            Error::BadConnection(format!("cannot connect to {}: {}", self.name, with_causes(&*error)))
        })?;
        Ok(self.client.lock().insert(client).clone())
    }

    fn refusal(&self, status: StatusCode, body: &[u8]) -> Error {
        if status == StatusCode::UNAUTHORIZED {
            *self.client.lock() = None;
        }
        Error::Api(ApiError::parse(status.as_u16(), body))
    }

    pub fn failure(&self, error: &(dyn std::error::Error + 'static)) -> Error {
        let causes = || std::iter::successors(Some(error), |cause| cause.source());
        if let Some(refused) = causes().find(|cause| cause.is::<egress::Refused>()) {
            return Error::BadConnection(format!("cannot connect to {}: {refused}", self.name));
        }
        // The outer errors only name layers of the HTTP client.
        let telling =
            causes().find(|cause| !cause.is::<kube::Error>() && !cause.is::<hyper_util::client::legacy::Error>());
        Error::Unreachable(format!(
            "cannot reach {} at {}: {}",
            self.name,
            self.server.lock(),
            with_causes(telling.unwrap_or(error))
        ))
    }
}

async fn check_until_up(connection: Weak<Connection>) {
    for failures in 1.. {
        let Some(connection) = connection.upgrade() else { return };
        match connection.probe("/version".into(), connection.request_timeout.min(LONGEST_CHECK)).await {
            Ok(_) => return connection.checking.store(false, Ordering::Release),
            // The first try may have met a dead pooled connection. The second dials afresh.
            Err(_) if failures == 1 => continue,
            Err(cause) => {
                if connection.down.send_replace(Some(cause.clone())).is_none() {
                    tracing::warn!(cluster = connection.name, %cause, "the cluster is down");
                }
            }
        }
        drop(connection);
        CHECK_BACKOFF.wait(failures).await;
    }
}

fn retry_after(response: &Response<Bytes>) -> Option<Duration> {
    let asked = response.headers().get(header::RETRY_AFTER).and_then(|seconds| seconds.to_str().ok()?.parse().ok());
    let seconds = match response.status() {
        StatusCode::TOO_MANY_REQUESTS => asked.unwrap_or(1),
        status if status.is_server_error() => asked?,
        _ => return None,
    };
    Some(Duration::from_secs(seconds).min(LONGEST_RETRY_AFTER))
}
