//! A real registry on loopback, and a front for it with TLS, a login and faults.

use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response, Uri, header};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;
use wasmfleet_local::{Port, Process};

use super::host::{file, wasmfleet};
use super::{scratch, until};

pub struct Registry {
    pub address: String,
    /// Lets a host or a command use it.
    pub flag: String,
    process: Process,
    _port: Port,
}

impl Registry {
    pub async fn start(name: &str) -> Self {
        let (port, mut crane) = (Port::reserve().unwrap(), std::process::Command::new("crane"));
        let address = port.address.to_string();
        crane.args(["registry", "serve", "--address", &address]);
        let process = Process::spawn("crane", &mut crane, &scratch("registries").join(format!("{name}.log"))).unwrap();
        until("the registry", async || TcpStream::connect(&address).await.is_ok(), |listens| *listens).await;
        Self { flag: format!("--allow-plain-http={address}"), address, process, _port: port }
    }

    pub fn reference(&self, name: &str) -> String {
        format!("{}/{name}", self.address)
    }

    /// Returns the manifest's digest.
    pub async fn push(&self, file: &str, name: &str) -> String {
        let pushed = wasmfleet(&["push", file, &format!("oci://{}", self.reference(name)), &self.flag]).await.unwrap();
        pushed.trim().split_once('@').unwrap().1.into()
    }

    pub fn kill(&mut self) {
        self.process.kill();
    }
}

/// `user:password`.
pub const LOGIN: &str = "dXNlcjpwYXNzd29yZA==";

type Damage = Option<fn(&mut Vec<u8>)>;
type Answers = Option<Arc<dyn Fn(&Uri) -> Option<Response<Full<Bytes>>> + Send + Sync>>;

pub struct Front {
    pub address: String,
    pub ca_file: String,
    /// Done to each blob that is downloaded.
    pub damage: Arc<Mutex<Damage>>,
    answers: Arc<Mutex<Answers>>,
    _server: AbortOnDropHandle<()>,
}

impl Front {
    pub async fn of(registry: &Registry, name: &str) -> Self {
        let issued = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        let key = rustls::pki_types::PrivateKeyDer::Pkcs8(issued.signing_key.serialize_der().into());
        #[allow(deprecated, reason = "ring is the provider that kube uses, and a second would add a C build")]
        let tls = rustls::ServerConfig::builder()
            .with_no_client_auth()
            .with_single_cert(vec![issued.cert.der().clone()], key);
        let (acceptor, listener) =
            (tokio_rustls::TlsAcceptor::from(Arc::new(tls.unwrap())), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let (address, damage) = (listener.local_addr().unwrap().to_string(), Arc::<Mutex<Damage>>::default());
        let (behind, current) = (registry.address.clone(), damage.clone());
        let answers = Arc::<Mutex<Answers>>::default();
        let own = answers.clone();
        let server = tokio::spawn(async move {
            let mut connections = tokio::task::JoinSet::new();
            loop {
                let (accepting, behind, current) =
                    (acceptor.accept(listener.accept().await.unwrap().0), behind.clone(), current.clone());
                let own = own.clone();
                let service = hyper::service::service_fn(move |request| {
                    forward(behind.clone(), *current.lock(), own.lock().clone(), request)
                });
                connections.spawn(async {
                    hyper::server::conn::http1::Builder::new()
                        .serve_connection(TokioIo::new(accepting.await.ok()?), service)
                        .await
                        .ok()
                });
            }
        });
        Self {
            address,
            ca_file: file(&format!("{name}-ca.pem"), issued.cert.pem()),
            damage,
            answers,
            _server: AbortOnDropHandle::new(server),
        }
    }

    /// From now on, the registry is asked only where `answer` gives none.
    pub fn answer(&self, answer: impl Fn(&Uri) -> Option<Response<Full<Bytes>>> + Send + Sync + 'static) {
        *self.answers.lock() = Some(Arc::new(answer));
    }
}

async fn forward(
    behind: String,
    damage: Damage,
    answers: Answers,
    request: Request<Incoming>,
) -> hyper::Result<Response<Full<Bytes>>> {
    if request.headers().get(header::AUTHORIZATION).is_none_or(|given| *given != format!("Basic {LOGIN}")) {
        return Ok(Response::builder()
            .status(401)
            .header(header::WWW_AUTHENTICATE, "Basic realm=\"tests\"")
            .body(Full::default())
            .unwrap());
    }
    if let Some(answer) = answers.and_then(|answer| answer(request.uri())) {
        return Ok(answer);
    }
    let damage = damage.filter(|_| request.method() == "GET" && request.uri().path().contains("/blobs/"));
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(TcpStream::connect(behind).await.unwrap())).await?;
    let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
    let (mut head, body) = sender.send_request(request).await?.into_parts();
    let mut body = body.collect().await?.to_bytes().to_vec();
    if let Some(damage) = damage {
        damage(&mut body);
        head.headers.remove(header::CONTENT_LENGTH);
    }
    Ok(Response::from_parts(head, Full::from(body)))
}
