//! A kube client whose every connection passes the egress rules, and which never retries by itself.

use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use http::{HeaderMap, Uri};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client as HttpClient;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use kube::client::ConfigExt as _;
use kube::{Client, Config};
use tokio::net::TcpStream;
use tower::{BoxError, ServiceBuilder};

use super::tls::{self, Identity};
use crate::Egress;

/// The pool also sweeps only this often, so an idle connection may last twice as long.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

/// A macro, since each way of dialling has a type of its own and a long list of bounds.
macro_rules! client_over {
    ($config:expr, $identity:expr, $dialer:expr) => {{
        let http = HttpClient::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .build(with_tls($config, $identity, $dialer)?);
        let service = ServiceBuilder::new().layer($config.extra_headers_layer()?).map_err(BoxError::from).service(http);
        Ok(Client::new(service, $config.default_namespace.clone()))
    }};
}

/// Its requests need a whole URL, and their own `Authorization`.
pub(super) fn client(
    config: &Config,
    identity: Option<&Identity>,
    mut proxy_headers: HeaderMap,
    egress: &Egress,
) -> Result<Client, BoxError> {
    let egress = egress.clone();
    let dialer = tower::service_fn(move |url: Uri| Box::pin(dial(url, egress.clone())));
    let Some(proxy) = config.proxy_url.clone() else {
        return client_over!(config, identity, dialer);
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
                if let Some((user, password)) = login { socks.with_auth(user, password) } else { socks }
            )
        }
        Some("http" | "https") => {
            // As in client-go, a proxy that speaks TLS is checked against the cluster's CA.
            let mut trust = Config::new(proxy.clone());
            trust.root_cert = config.root_cert.clone();
            trust.accept_invalid_certs = config.accept_invalid_certs;
            let tunnel = Tunnel::new(proxy, with_tls(&trust, None, dialer)?);
            client_over!(config, identity, tunnel.with_headers(proxy_headers))
        }
        scheme => {
            Err(format!("the proxy's scheme is {:?}, not http, https or socks5", scheme.unwrap_or_default()).into())
        }
    }
}

fn with_tls<D>(config: &Config, identity: Option<&Identity>, dialer: D) -> Result<HttpsConnector<D>, BoxError> {
    let mut builder =
        HttpsConnectorBuilder::new().with_tls_config(tls::client_config(config, identity)?).https_or_http();
    if let Some(name) = &config.tls_server_name {
        let name = name.clone().try_into().map_err(|_| "the tls-server-name is not a host's name or address")?;
        builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    Ok(builder.enable_http1().wrap_connector(dialer))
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
        client.request_text(http::Request::get(url).body(Vec::new()).unwrap()).await.unwrap();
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
        let client = client(&config, None, HeaderMap::new(), &Egress::unrestricted()).unwrap();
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
