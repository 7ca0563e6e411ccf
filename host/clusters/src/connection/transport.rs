//! An HTTP client whose every connection passes the egress rules, and which repeats no request that may have arrived.

use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http::{HeaderMap, Request, Response, Uri};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::{Builder, Client as HttpClient};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use kube::Config;
use kube::client::ConfigExt as _;
use tokio::net::TcpStream;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceBuilder, ServiceExt};

use super::tls::{self, Identity};
use crate::Egress;

/// The pool also sweeps only this often, so an idle connection may last twice as long.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// A connection of watches that has been quiet for this long gets a ping, and is closed if that takes as long again.
const PING_AFTER: Duration = Duration::from_secs(10);
/// What a server may send on one stream before it has been read.
const STREAM_WINDOW: u32 = 1 << 20;
/// It has room for every stream, so that one which is not read holds up no other.
const CONNECTION_WINDOW: u32 = 1 << 30;
/// A server that sheds connections may turn one request away on several in a row.
const MAX_TRIES: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// HTTP/1.1 only.
    Service,
    Requests,
    /// Where it is known that the server speaks HTTP/2, watches that open together wait for one connection.
    Watches {
        is_http2: bool,
    },
}

#[derive(Clone)]
pub(super) struct Client(BoxCloneSyncService<Request<Full<Bytes>>, Response<Incoming>, BoxError>);

impl Client {
    pub async fn send(&self, request: Request<Bytes>) -> Result<Response<Incoming>, BoxError> {
        let request = request.map(Full::new);
        for _ in 1..MAX_TRIES {
            match self.0.clone().oneshot(request.clone()).await {
                Err(error) if was_turned_away(&*error) => {}
                answer => return answer,
            }
        }
        self.0.clone().oneshot(request).await
    }
}

/// Such a request was never sent, or HTTP/2 promises that the server has not acted on it.
fn was_turned_away(error: &(dyn std::error::Error + 'static)) -> bool {
    let is_refused = |error: &h2::Error| {
        let expected = if error.is_go_away() { h2::Reason::NO_ERROR } else { h2::Reason::REFUSED_STREAM };
        error.is_remote() && error.reason() == Some(expected)
    };
    std::iter::successors(Some(error), |cause| cause.source()).any(|cause| {
        cause.downcast_ref().is_some_and(hyper::Error::is_canceled) || cause.downcast_ref().is_some_and(is_refused)
    })
}

fn pool(purpose: Purpose) -> Builder {
    let mut pool = HttpClient::builder(TokioExecutor::new());
    pool.timer(TokioTimer::new()).pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE_TIMEOUT);
    pool.http2_initial_stream_window_size(STREAM_WINDOW).http2_initial_connection_window_size(CONNECTION_WINDOW);
    if let Purpose::Watches { is_http2 } = purpose {
        // The pool takes a connection for idle while no stream starts, and would then open a second beside it.
        pool.pool_idle_timeout(None).http2_only(is_http2);
        pool.http2_keep_alive_interval(PING_AFTER).http2_keep_alive_timeout(PING_AFTER);
    }
    pool
}

/// A macro, since each way of dialling has a type of its own and a long list of bounds.
macro_rules! client_over {
    ($config:expr, $identity:expr, $purpose:expr, $dialer:expr) => {{
        let http = pool($purpose).build(with_tls($config, $identity, $purpose, $dialer)?);
        let service = ServiceBuilder::new().layer($config.extra_headers_layer()?).map_err(BoxError::from).service(http);
        Ok(Client(BoxCloneSyncService::new(service)))
    }};
}

/// Its requests need a whole URL, and their own `Authorization`.
pub(super) fn client(
    config: &Config,
    identity: Option<&Identity>,
    mut proxy_headers: HeaderMap,
    egress: &Egress,
    purpose: Purpose,
) -> Result<Client, BoxError> {
    let egress = egress.clone();
    let dialer = tower::service_fn(move |url: Uri| Box::pin(dial(url, egress.clone())));
    let Some(proxy) = config.proxy_url.clone() else {
        return client_over!(config, identity, purpose, dialer);
    };
    let login = login(&proxy);
    if let Some((user, password)) = &login {
        let basic = format!("Basic {}", STANDARD.encode(format!("{user}:{password}")));
        proxy_headers.entry(http::header::PROXY_AUTHORIZATION).or_insert(basic.parse()?);
    }
    match proxy.scheme_str() {
        Some("socks5" | "socks5h") => {
            let socks = SocksV5::new(proxy, dialer);
            client_over!(
                config,
                identity,
                purpose,
                if let Some((user, password)) = login { socks.with_auth(user, password) } else { socks }
            )
        }
        Some("http" | "https") => {
            // As in client-go, a proxy that speaks TLS is checked against the cluster's CA.
            let mut trust = Config::new(proxy.clone());
            trust.root_cert = config.root_cert.clone();
            trust.accept_invalid_certs = config.accept_invalid_certs;
            let tunnel = Tunnel::new(proxy, with_tls(&trust, None, Purpose::Service, dialer)?);
            client_over!(config, identity, purpose, tunnel.with_headers(proxy_headers))
        }
        scheme => {
            Err(format!("the proxy's scheme is {:?}, not http, https or socks5", scheme.unwrap_or_default()).into())
        }
    }
}

fn with_tls<D>(
    config: &Config,
    identity: Option<&Identity>,
    purpose: Purpose,
    dialer: D,
) -> Result<HttpsConnector<D>, BoxError> {
    let mut builder =
        HttpsConnectorBuilder::new().with_tls_config(tls::client_config(config, identity)?).https_or_http();
    if let Some(name) = &config.tls_server_name {
        let name = name.clone().try_into().map_err(|_| "the tls-server-name is not a host's name or address")?;
        builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    Ok(match purpose {
        Purpose::Service => builder.enable_http1().wrap_connector(dialer),
        Purpose::Requests | Purpose::Watches { .. } => builder.enable_all_versions().wrap_connector(dialer),
    })
}

async fn dial(url: Uri, egress: Egress) -> Result<TokioIo<TcpStream>, BoxError> {
    let stream = egress.connect(&url).await?;
    stream.set_nodelay(true)?;
    Ok(TokioIo::new(stream))
}

fn login(url: &Uri) -> Option<(String, String)> {
    let (login, _host) = url.authority()?.as_str().rsplit_once('@')?;
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let decode = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
    Some((decode(user), decode(password)))
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
    use tokio::net::TcpListener;
    use tokio::time;

    use super::*;

    /// The clock is paused only here, since it would also jump while a socket is awaited.
    async fn skip(seconds: u64) {
        time::pause();
        time::sleep(Duration::from_secs(seconds)).await;
        time::resume();
    }

    async fn ask(client: &Client, url: &Uri) {
        client.send(Request::get(url).body(Bytes::new()).unwrap()).await.unwrap();
    }

    async fn answer(connection: &mut BufReader<TcpStream>) {
        let mut lines = connection.lines();
        while !lines.next_line().await.unwrap().unwrap().is_empty() {}
        connection.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await.unwrap();
    }

    #[tokio::test]
    async fn an_idle_connection_closes_within_a_minute() {
        let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let config = Config::new(format!("http://{}", server.local_addr().unwrap()).parse().unwrap());
        let client = client(&config, None, HeaderMap::new(), &Egress::unrestricted(), Purpose::Requests).unwrap();
        let ((), mut connection) = tokio::join!(ask(&client, &config.cluster_url), async {
            let mut connection = BufReader::new(server.accept().await.unwrap().0);
            answer(&mut connection).await;
            connection
        });
        // A use just after the pool's sweeps have begun is the worst case.
        skip(1).await;
        tokio::join!(ask(&client, &config.cluster_url), answer(&mut connection));

        skip(60).await;
        let read = time::timeout(Duration::from_secs(5), connection.read(&mut [0])).await;
        assert_eq!(read.expect("the connection is still open").unwrap(), 0);
    }
}
