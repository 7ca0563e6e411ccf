//! The TLS endpoint that API servers call.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use http::{Method, Response, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::{ServiceReference, WebhookClientConfig};
use rustls::ServerConfig;
use tokio::sync::OnceCell;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::certificate::{self, CurrentCertificate};
use super::review;
use crate::context::HostContext;
use crate::util::http::{Handler, Request, bind, response, serve};

/// This has room for an object and its old state, each as large as an API server takes.
const MAX_REVIEW_BYTES: usize = 7 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

/// It starts when the first Module needs it.
pub(crate) struct WebhookServer {
    pub(super) host: Arc<HostContext>,
    listening: OnceCell<Listening>,
}

struct Listening {
    /// Where a client on this machine reaches it.
    address: SocketAddr,
    certificate: CurrentCertificate,
    _tasks: [AbortOnDropHandle<()>; 2],
}

impl WebhookServer {
    pub fn new(host: Arc<HostContext>) -> Arc<Self> {
        Arc::new(Self { host, listening: OnceCell::new() })
    }

    /// None until the server has started.
    pub(super) fn certificate(&self) -> Option<CurrentCertificate> {
        Some(self.listening.get()?.certificate.clone())
    }

    /// How the API server reaches this path. The first call starts the server, and waits for its certificate.
    pub(super) async fn client_config(&self, path: &str) -> Result<WebhookClientConfig> {
        let listening = self.listening.get_or_try_init(|| self.listen()).await?;
        let certificate = listening.certificate.clone().wait_for(Option::is_some).await?.clone();
        let bundle = certificate.context("there is no certificate")?.map_err(|cause| anyhow!(cause))?.bundle;
        let mut config = WebhookClientConfig { ca_bundle: Some(ByteString(bundle)), service: None, url: None };
        let options = &self.host.options;
        match (&options.webhook.url, &options.webhook.service) {
            (Some(url), _) => config.url = Some(format!("{}{path}", url.to_string().trim_end_matches('/'))),
            (None, Some((name, port))) => {
                config.service = Some(ServiceReference {
                    namespace: options.namespace.clone(),
                    name: name.clone(),
                    port: Some((*port).into()),
                    path: Some(path.into()),
                });
            }
            (None, None) => config.url = Some(format!("https://{}{path}", listening.address)),
        }
        Ok(config)
    }

    async fn listen(&self) -> Result<Listening> {
        let host = &self.host;
        let options = &self.host.options.webhook;
        let listener = bind(&options.bind_address)
            .await
            .with_context(|| format!("cannot listen on {}; set --webhook-bind-address", options.bind_address))?;
        let mut address = listener.local_addr()?;
        tracing::info!(%address, "serving admission webhooks");
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        let server_name = match (&options.url, &options.service) {
            (Some(url), _) => url.host().unwrap_or_default().trim_matches(['[', ']']).into(),
            (None, Some((service, _))) => format!("{service}.{}.svc", host.options.namespace),
            (None, None) => address.ip().to_string(),
        };
        let (sender, certificate) = tokio::sync::watch::channel(None);
        let tasks = [
            host.spawn_critical(certificate::keep(host.clone(), server_name, sender)),
            host.spawn_critical(serve(listener, Reviews { host: host.clone(), certificate: certificate.clone() })),
        ];
        Ok(Listening { address, certificate, _tasks: tasks })
    }
}

struct Reviews {
    host: Arc<HostContext>,
    certificate: CurrentCertificate,
}

impl Handler for Reviews {
    /// This is longer than an API server keeps an idle connection, so we never close one just as it is being used.
    const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

    fn tls(&self) -> io::Result<Option<Arc<ServerConfig>>> {
        match &*self.certificate.borrow() {
            Some(Ok(certificate)) => Ok(Some(certificate.tls.clone())),
            _ => Err(io::Error::other("there is no certificate yet")),
        }
    }

    /// Whatever is not a review's answer is an HTTP error, to which the API server applies the failure policy.
    async fn respond(&self, request: Request) -> Response<String> {
        match self.answer(request).await {
            Ok(review) => response(StatusCode::OK, "application/json", review),
            Err((status, cause)) => response(status, "text/plain", cause),
        }
    }
}

impl Reviews {
    async fn answer(&self, request: Request) -> Result<String, (StatusCode, String)> {
        let bad_request = || (StatusCode::BAD_REQUEST, "expected an AdmissionReview, posted to /MODULE/WEBHOOK".into());
        let (head, body) = request.into_parts();
        let body = match tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, MAX_REVIEW_BYTES).collect()).await {
            Ok(Ok(body)) => body.to_bytes(),
            Ok(Err(error)) if error.is::<LengthLimitError>() => {
                return Err((
                    StatusCode::PAYLOAD_TOO_LARGE,
                    format!("a review may have {MAX_REVIEW_BYTES} bytes at most"),
                ));
            }
            Ok(Err(_)) => return Err(bad_request()),
            Err(_) => {
                return Err((
                    StatusCode::REQUEST_TIMEOUT,
                    format!("the review did not arrive within {BODY_TIMEOUT:?}"),
                ));
            }
        };
        let mut segments = head.uri.path().rsplit('/');
        let (Some(webhook), Some(module), &Method::POST) = (segments.next(), segments.next(), &head.method) else {
            return Err(bad_request());
        };
        let timeout = head.uri.query().unwrap_or_default().split('&').find_map(|pair| pair.strip_prefix("timeout="));
        let timeout = timeout.and_then(|text| crate::api::parse_duration(text).ok());
        let began = Instant::now();
        let answer = review::answer(&self.host, module, webhook, &body, timeout).await?;
        // The request is counted only now that the names are known to be real, which bounds the metric's labels.
        self.host.metrics.count_webhook(module, webhook, began.elapsed());
        Ok(answer)
    }
}
