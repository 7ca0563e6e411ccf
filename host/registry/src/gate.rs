//! Holds the OCI client to the egress rules. It has no hook for dialling, and a registry can send it anywhere by a
//! redirect or a token service. So for the length of a transfer it goes through this proxy on loopback.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use crate::Access;

const MAX_HEAD_BYTES: u64 = 64 << 10;
/// The client reads manifests and error pages whole, however large they are.
const OTHER_BYTES: u64 = 16 << 20;

pub(crate) struct Gate {
    pub url: String,
    shared: Arc<Shared>,
    _server: AbortOnDropHandle<()>,
}

struct Shared {
    access: Access,
    /// The proxy's login, in base64. It needs one because other users of the machine can reach the port too.
    login: String,
    allowance: Mutex<u64>,
    failure: Mutex<Option<String>>,
}

impl Gate {
    pub async fn open(access: &Access) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let login = format!(
            "gate:{:x}{:x}",
            getrandom::u64().map_err(|error| anyhow!(error))?,
            getrandom::u64().map_err(|error| anyhow!(error))?
        );
        let url = format!("http://{login}@{}", listener.local_addr()?);
        let shared = Arc::new(Shared {
            access: access.clone(),
            login: STANDARD.encode(login),
            allowance: Mutex::new(OTHER_BYTES),
            failure: Mutex::default(),
        });
        let serving = shared.clone();
        let server = tokio::spawn(async move {
            let mut connections = tokio::task::JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                let shared = serving.clone();
                connections.spawn(async move {
                    let mut client = BufReader::new(client);
                    // The cause is stored before the connection closes, since that is when the client asks for it.
                    if let Err(cause) = shared.relay(&mut client).await {
                        *shared.failure.lock() = Some(format!("{cause:#}"));
                    }
                });
            }
        });
        Ok(Self { url, shared, _server: AbortOnDropHandle::new(server) })
    }

    /// Makes room for a download of this size, with its framing.
    pub fn expect(&self, bytes: usize) {
        *self.shared.allowance.lock() += (bytes + bytes / 16) as u64;
    }

    /// Why the latest connection failed. The client only sees that it was closed.
    pub fn take_failure(&self) -> Option<String> {
        self.shared.failure.lock().take()
    }
}

impl Shared {
    async fn relay(&self, client: &mut BufReader<TcpStream>) -> Result<()> {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if (&mut *client).take(MAX_HEAD_BYTES.saturating_sub(head.len() as u64)).read_line(&mut head).await? == 0 {
                return Ok(());
            }
        }
        let Some(own_login) = head.split_inclusive('\n').find(|line| line.contains(&self.login)) else { return Ok(()) };
        let is_tunnel = head.starts_with("CONNECT ");
        let target = head.split(' ').nth(1).unwrap_or_default();
        let url: Uri = if is_tunnel { format!("https://{target}") } else { target.into() }.parse()?;
        let address = url.authority().map_or("", |authority| authority.as_str());
        ensure!(is_tunnel || self.access.allows_plain_http(address), "plain HTTP is not allowed for {address}");

        let mut server = match self.outer_proxy(&url).await? {
            Some((mut proxy, login)) => {
                proxy.write_all(head.replace(own_login, &login).as_bytes()).await.map(|()| proxy)?
            }
            None => {
                let mut server = self.dial(&url).await?;
                if is_tunnel {
                    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                } else {
                    server.write_all(head.replace(own_login, "").as_bytes()).await?;
                }
                server
            }
        };
        let (mut from_client, mut to_client) = tokio::io::split(client);
        let (mut from_server, mut to_server) = server.split();
        let download = async {
            let mut buffer = vec![0; 64 << 10];
            while let Ok(length @ 1..) = from_server.read(&mut buffer).await {
                let left = self.allowance.lock().checked_sub(length as u64);
                *self.allowance.lock() = left.with_context(|| format!("{address} sends more than was asked for"))?;
                if to_client.write_all(&buffer[..length]).await.is_err() {
                    break;
                }
            }
            Ok(())
        };
        tokio::select! {
            result = download => result,
            _client_has_gone = tokio::io::copy(&mut from_client, &mut to_server) => Ok(()),
        }
    }

    async fn dial(&self, url: &Uri) -> Result<TcpStream> {
        let connected = self.access.egress.connect(url).await.map_err(|error| anyhow!(error));
        connected.with_context(|| format!("cannot connect to {}", url.host().unwrap_or_default()))
    }

    /// A connection to the environment's proxy, if it applies, and the header line with its login.
    async fn outer_proxy(&self, url: &Uri) -> Result<Option<(TcpStream, String)>> {
        if wasmfleet_clusters::is_loopback(url) {
            return Ok(None);
        }
        let Some(proxy) = Matcher::from_env().intercept(url) else {
            return Ok(None);
        };
        if proxy.uri().scheme_str() != Some("http") {
            bail!("registries can only be reached through a proxy with an http:// address");
        }
        self.access.egress.check_behind_proxy(url).await.map_err(|refused| anyhow!(refused))?;
        let login = proxy
            .basic_auth()
            .and_then(|login| login.to_str().ok())
            .map_or(String::new(), |login| format!("proxy-authorization: {login}\r\n"));
        Ok(Some((self.dial(proxy.uri()).await?, login)))
    }
}
