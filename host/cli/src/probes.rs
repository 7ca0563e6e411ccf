//! The HTTP endpoints of `wasmfleet run`.

use std::sync::Arc;

use anyhow::{Context, Result};
use http::{Response, StatusCode};
use wasmfleet_engine::Engine;
use wasmfleet_engine::http::{Handler, Request, bind, response};

/// The version is that of the Prometheus text format.
const TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

#[derive(Clone, Copy, PartialEq)]
pub enum Endpoints {
    Probes,
    Metrics,
}

/// Binds at once, so that a taken port is an error, and serves in the background. `0` turns it off, and `:PORT`
/// means every interface.
pub async fn serve(address: &str, endpoints: Endpoints, engine: Arc<Engine>) -> Result<()> {
    let what = if endpoints == Endpoints::Probes { "health-probe" } else { "metrics" };
    if address == "0" {
        return Ok(());
    }
    let listener = bind(address)
        .await
        .with_context(|| format!("cannot listen on {address}; set --{what}-bind-address, or turn it off with 0"))?;
    tracing::info!(address = %listener.local_addr()?, "serving the {what} endpoint");
    tokio::spawn(wasmfleet_engine::http::serve(listener, Routes { endpoints, engine }));
    Ok(())
}

struct Routes {
    endpoints: Endpoints,
    engine: Arc<Engine>,
}

impl Handler for Routes {
    async fn respond(&self, request: Request) -> Response<String> {
        let with_notes = |notes: Vec<String>| notes.iter().fold("ok\n".to_owned(), |body, note| body + note + "\n");
        let answer = match (self.endpoints, request.uri().path()) {
            (Endpoints::Probes, "/healthz") => Ok("ok\n".into()),
            (Endpoints::Probes, "/readyz") => self.engine.readiness().map(with_notes),
            (Endpoints::Metrics, "/metrics") => self.engine.metrics(),
            _ => return response(StatusCode::NOT_FOUND, TEXT, "not found\n".into()),
        };
        match answer {
            Ok(body) => response(StatusCode::OK, TEXT, body),
            Err(cause) => response(StatusCode::SERVICE_UNAVAILABLE, TEXT, format!("{cause:#}\n")),
        }
    }
}
