//! An HTTP service on loopback, which remembers what it was sent. The last part of a path chooses its answer.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustls::pki_types::PrivatePkcs8KeyDer;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

type Received = Arc<Mutex<Vec<Value>>>;

pub struct Service {
    /// With no slash at its end.
    pub url: String,
    /// PEM, if it serves TLS.
    pub ca: Option<String>,
    received: Received,
    _server: AbortOnDropHandle<()>,
}

impl Service {
    pub async fn plain() -> Self {
        Self::start(None, None).await
    }

    pub async fn with_tls() -> Self {
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
        #[allow(deprecated, reason = "ring is the provider that kube uses, and a second would add a C build")]
        let config = rustls::ServerConfig::builder().with_no_client_auth();
        let config = config.with_single_cert(vec![identity.cert.der().clone()], key.into()).unwrap();
        Self::start(Some(Arc::new(config).into()), Some(identity.cert.pem())).await
    }

    async fn start(tls: Option<TlsAcceptor>, ca: Option<String>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http{}://{}", if tls.is_some() { "s" } else { "" }, listener.local_addr().unwrap());
        let received = Received::default();
        let log = received.clone();
        let server = tokio::spawn(async move {
            let mut connections = tokio::task::JoinSet::new();
            loop {
                let (stream, tls, log) = (listener.accept().await.unwrap().0, tls.clone(), log.clone());
                let service = hyper::service::service_fn(move |request| answer(request, log.clone()));
                let http = hyper::server::conn::http1::Builder::new();
                connections.spawn(async move {
                    match tls {
                        Some(tls) => {
                            http.serve_connection(TokioIo::new(tls.accept(stream).await.ok()?), service).await.ok()
                        }
                        None => http.serve_connection(TokioIo::new(stream), service).await.ok(),
                    }
                });
            }
        });
        Self { url, ca, received, _server: AbortOnDropHandle::new(server) }
    }

    pub fn at(&self, path: &str) -> String {
        format!("{}{path}", self.url)
    }

    /// Each has a `line`, such as `GET /a`, `headers` and a `body`.
    pub fn received(&self) -> Vec<Value> {
        self.received.lock().clone()
    }

    pub fn lines(&self) -> Vec<String> {
        self.received().iter().map(|request| request["line"].as_str().unwrap().into()).collect()
    }

    pub fn count(&self, line: &str) -> usize {
        self.lines().iter().filter(|seen| *seen == line).count()
    }
}

async fn answer(request: http::Request<Incoming>, log: Received) -> Result<http::Response<Full<Bytes>>, Infallible> {
    let (head, body) = request.into_parts();
    let body = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
    let headers: Value = head.headers.iter().map(|(name, value)| (name.as_str(), value.to_str().unwrap())).collect();
    let line = format!("{} {}", head.method, head.uri);
    log.lock().push(json!({"line": line, "headers": headers, "body": String::from_utf8_lossy(&body)}));
    let response = http::Response::builder();
    let (response, body) = match head.uri.path().rsplit('/').next().unwrap() {
        "redirect" => (response.status(307).header("location", head.uri.query().unwrap()), String::new()),
        "echo" => (response.header("x-echo", headers["authorization"].as_str().unwrap_or("")), headers.to_string()),
        "login" => (response.header("set-cookie", "id=the-cookie"), json!({"access_token": "the-token"}).to_string()),
        "huge" => (response, "x".repeat((8 << 20) + 1)),
        "silent" => std::future::pending().await,
        _ => (response, "fine".into()),
    };
    Ok(response.body(body.into()).unwrap())
}
