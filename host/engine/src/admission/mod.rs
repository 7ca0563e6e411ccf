//! The point `admission`: the webhook server, its certificate, and the configurations that lead to it.

mod certificate;
mod configuration;
mod review;
mod server;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::{Notify, OnceCell, watch};
use tokio_util::task::AbortOnDropHandle;
use wasmfleet_clusters::Reads;

use self::certificate::Certificate;
pub(crate) use self::configuration::Webhooks;
use crate::engine::Shared;

pub struct WebhookOptions {
    /// Tried in turn.
    pub bind: Vec<String>,
    /// The Service in the host's namespace, and its port, through which the API server calls.
    pub service: Option<(String, u16)>,
    /// In place of a Service. With neither, the address that is listened on.
    pub url: Option<http::Uri>,
    /// A Secret that someone else keeps the certificate in.
    pub certificate_secret: Option<String>,
    pub certificate_lifetime: Duration,
    /// In a test of a guest, the user who sets up and clears away. No policy is asked about their requests.
    pub exempt_user: Option<String>,
}

/// Started by the first Module that needs it.
#[derive(Default)]
pub(crate) struct Admission(OnceCell<Endpoint>);

struct Endpoint {
    address: SocketAddr,
    certificate: watch::Receiver<Option<Result<Certificate, String>>>,
    _tasks: [AbortOnDropHandle<()>; 2],
}

impl Endpoint {
    async fn of(host: &Arc<Shared>) -> Result<&Self> {
        let start = async || {
            let options = &host.options.webhook;
            let mut bound = Err(std::io::ErrorKind::InvalidInput.into());
            for address in &options.bind {
                bound = if bound.is_ok() { bound } else { TcpListener::bind(address).await };
            }
            let listener = bound.with_context(|| {
                format!("cannot listen on {}; set --webhook-bind-address", options.bind.join(" or "))
            })?;
            let address = listener.local_addr()?;
            tracing::info!(%address, "serving admission webhooks");
            let name = match (&options.url, &options.service) {
                (Some(url), _) => url.host().unwrap_or_default().trim_matches(['[', ']']).into(),
                (None, Some((service, _))) => format!("{service}.{}.svc", host.options.namespace),
                (None, None) => reachable(address).ip().to_string(),
            };
            let (sender, certificate) = watch::channel(None);
            let tasks = [
                host.spawn_vital(certificate::keep(host.clone(), name, sender)),
                host.spawn_vital(server::serve(host.clone(), listener, certificate.clone())),
            ];
            Ok(Self { address, certificate, _tasks: tasks })
        };
        host.admission.0.get_or_try_init(start).await
    }

    fn client_config(&self, host: &Shared, path: &str, bundle: &str) -> Value {
        match (&host.options.webhook.url, &host.options.webhook.service) {
            (Some(url), _) => {
                json!({"url": format!("{}{path}", url.to_string().trim_end_matches('/')), "caBundle": bundle})
            }
            (None, Some((name, port))) => {
                json!({"service": {"namespace": host.options.namespace, "name": name, "port": port, "path": path}, "caBundle": bundle})
            }
            (None, None) => json!({"url": format!("https://{}{path}", reachable(self.address)), "caBundle": bundle}),
        }
    }
}

fn reachable(address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() { (std::net::Ipv4Addr::LOCALHOST, address.port()).into() } else { address }
}

/// For a loop of the host's own: reads that notify when their answer changes.
fn watched_reads(changed: &Arc<Notify>) -> Reads {
    let changed = changed.clone();
    Reads::new(Arc::new(move |_| changed.notify_one()))
}
