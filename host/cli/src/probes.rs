//! The HTTP endpoints of `wasmfleet run`.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use http::{Response, StatusCode, header};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use wasmfleet_engine::Engine;

#[derive(Clone, Copy, PartialEq)]
pub enum Endpoints {
    Probes,
    Metrics,
}

/// Binds at once, so that a taken port is an error, and serves in the background. `0` turns it off, and `:PORT`
/// means every interface.
pub async fn serve(address: &str, endpoints: Endpoints, engine: Arc<Engine>) -> Result<()> {
    let what = if endpoints == Endpoints::Probes { "health-probe" } else { "metrics" };
    let candidates = match address {
        "0" => return Ok(()),
        _ if address.starts_with(':') => vec![format!("[::]{address}"), format!("0.0.0.0{address}")],
        _ => vec![address.to_owned()],
    };
    let mut bound = Err(std::io::ErrorKind::InvalidInput.into());
    for candidate in candidates {
        bound = if bound.is_ok() { bound } else { TcpListener::bind(candidate).await };
    }
    let listener = bound
        .with_context(|| format!("cannot listen on {address}; set --{what}-bind-address, or turn it off with 0"))?;
    tracing::info!(address = %listener.local_addr()?, "serving the {what} endpoint");
    tokio::spawn(accept(listener, endpoints, engine));
    Ok(())
}

async fn accept(listener: TcpListener, endpoints: Endpoints, engine: Arc<Engine>) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, most likely, which spinning would not mend.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let engine = engine.clone();
        let service = hyper::service::service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(respond(request.uri().path(), endpoints, &engine)))
        });
        tokio::spawn(http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service));
    }
}

fn respond(path: &str, endpoints: Endpoints, engine: &Engine) -> Response<String> {
    let answer = match (endpoints, path) {
        (Endpoints::Probes, "/healthz") => Some(Ok("ok\n".into())),
        (Endpoints::Probes, "/readyz") => Some(
            engine.readiness().map(|notes| notes.iter().fold("ok\n".into(), |body, note| format!("{body}{note}\n"))),
        ),
        (Endpoints::Metrics, "/metrics") => Some(engine.metrics()),
        _ => None,
    };
    let (status, body) = match answer {
        Some(Ok(body)) => (StatusCode::OK, body),
        Some(Err(cause)) => (StatusCode::SERVICE_UNAVAILABLE, format!("{cause:#}\n")),
        None => (StatusCode::NOT_FOUND, "not found\n".into()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, header::HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"));
    response
}
