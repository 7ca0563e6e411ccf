//! The TLS server that API servers call.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::{Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use super::certificate::Certificate;
use super::review;
use crate::engine::Shared;

/// An object and its old state, each as large as an API server takes.
const LARGEST_REVIEW: usize = 7 << 20;
const PATIENCE: Duration = Duration::from_secs(10);
/// Longer than an API server keeps an idle connection, so that the two never close and use one at the same moment.
const IDLE: Duration = Duration::from_secs(120);

pub(super) async fn serve(
    host: Arc<Shared>,
    listener: TcpListener,
    certificate: watch::Receiver<Option<Result<Certificate, String>>>,
) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, most likely, which spinning would not mend.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let (Some(Ok(certificate)), Ok(()), host) =
            (certificate.borrow().clone(), stream.set_nodelay(true), host.clone())
        else {
            continue;
        };
        tokio::spawn(async move {
            let Ok(Ok(stream)) =
                tokio::time::timeout(PATIENCE, TlsAcceptor::from(certificate.tls).accept(stream)).await
            else {
                return;
            };
            let service =
                hyper::service::service_fn(|request| async { Ok::<_, Infallible>(respond(&host, request).await) });
            let _caller_has_gone = http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(IDLE)
                .serve_connection(TokioIo::new(stream), service)
                .await;
        });
    }
}

/// Whatever is not a review's answer is an HTTP error, to which the API server applies the failure policy.
async fn respond(host: &Shared, request: Request<Incoming>) -> Response<String> {
    let (head, body) = request.into_parts();
    let timeout = head.uri.query().and_then(|query| {
        crate::api::parse_duration(query.split('&').find_map(|pair| pair.strip_prefix("timeout="))?).ok()
    });
    let answer = match (
        head.uri.path().rsplit('/').collect::<Vec<_>>().as_slice(),
        tokio::time::timeout(PATIENCE, Limited::new(body, LARGEST_REVIEW).collect()).await,
    ) {
        (_, Ok(Err(error))) if error.is::<LengthLimitError>() => {
            Err((StatusCode::PAYLOAD_TOO_LARGE, format!("a review may have {LARGEST_REVIEW} bytes at most")))
        }
        (_, Err(_)) => Err((StatusCode::REQUEST_TIMEOUT, format!("the review did not arrive within {PATIENCE:?}"))),
        ([webhook, module, ..], Ok(Ok(body))) if head.method == Method::POST => {
            let (began, answer) =
                (std::time::Instant::now(), review::answer(host, module, webhook, &body.to_bytes(), timeout).await);
            // Only what is answered has a name that is known to be one of a few.
            answer.inspect(|_| host.metrics.count_webhook(module, webhook, began.elapsed()))
        }
        _ => Err((StatusCode::BAD_REQUEST, "expected an AdmissionReview, posted to /MODULE/WEBHOOK".into())),
    };
    let (status, content_type, body) = answer.map_or_else(
        |(status, cause)| (status, "text/plain", cause),
        |review| (StatusCode::OK, "application/json", review.to_string()),
    );
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static(content_type));
    response
}
