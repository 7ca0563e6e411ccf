//! A kube client whose every connection passes the egress rules, and which never retries by itself.

use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use http::{HeaderMap, Uri};
use hyper_util::client::legacy::Client as HttpClient;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use kube::client::ConfigExt as _;
use kube::{Client, Config};
use tokio::net::TcpStream;
use tower::{BoxError, ServiceBuilder};

use crate::Egress;

/// The pool also sweeps only this often, so an idle connection may last twice as long.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

/// A macro, since each way of dialling has a type of its own and a long list of bounds.
macro_rules! client_over {
    ($config:expr, $dialer:expr) => {{
        let connector = $config.rustls_https_connector_with_connector($dialer)?;
        let http = HttpClient::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .build(connector);
        let service = ServiceBuilder::new()
            .layer($config.base_uri_layer())
            .option_layer($config.auth_layer()?)
            .layer($config.extra_headers_layer()?)
            .map_err(BoxError::from)
            .service(http);
        Ok(Client::new(service, $config.default_namespace.clone()))
    }};
}

/// As in client-go, a proxy that is named for a cluster is used whatever `NO_PROXY` says.
pub(super) fn choose_proxy(config: &mut Config, named: Option<Uri>) {
    config.proxy_url = named.or(config.proxy_url.take().filter(|_| !super::is_loopback(&config.cluster_url)));
}

pub(super) fn client(config: &Config, mut proxy_headers: HeaderMap, egress: &Egress) -> Result<Client, BoxError> {
    let egress = egress.clone();
    let dialer = tower::service_fn(move |url: Uri| Box::pin(dial(url, egress.clone())));
    let Some(proxy) = config.proxy_url.clone() else {
        return client_over!(config, dialer);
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
                if let Some((user, password)) = login { socks.with_auth(user, password) } else { socks }
            )
        }
        Some("http" | "https") => {
            // As in client-go, a proxy that speaks TLS is checked against the cluster's CA.
            let mut trust = Config::new(proxy.clone());
            (trust.root_cert, trust.accept_invalid_certs) = (config.root_cert.clone(), config.accept_invalid_certs);
            let tunnel = Tunnel::new(proxy, trust.rustls_https_connector_with_connector(dialer)?);
            client_over!(config, tunnel.with_headers(proxy_headers))
        }
        scheme => {
            Err(format!("the proxy's scheme is {:?}, not http, https or socks5", scheme.unwrap_or_default()).into())
        }
    }
}

async fn dial(url: Uri, egress: Egress) -> Result<TokioIo<TcpStream>, BoxError> {
    let stream = TcpStream::connect(egress.resolve(&url).await?.as_slice()).await?;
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

    async fn ask(client: &Client) {
        client.request_text(http::Request::new(Vec::new())).await.unwrap();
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
        let client = client(&config, HeaderMap::new(), &Egress::unrestricted()).unwrap();
        let ((), mut connection) = tokio::join!(ask(&client), async {
            let mut connection = BufReader::new(server.accept().await.unwrap().0);
            answer(&mut connection).await;
            connection
        });
        // A use just after the pool's sweeps have begun is the worst case.
        skip(1).await;
        tokio::join!(ask(&client), answer(&mut connection));

        skip(60).await;
        let read = time::timeout(Duration::from_secs(5), connection.read(&mut [0])).await;
        assert_eq!(read.expect("the connection is still open").unwrap(), 0);
    }
}
