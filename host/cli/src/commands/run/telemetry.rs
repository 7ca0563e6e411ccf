//! The flags for logs and traces.

use http::{HeaderName, HeaderValue};
use wasmfleet_engine::Tracing;

use crate::input;
use crate::logging::{Format, Log};

#[derive(clap::Args)]
#[group(id = "telemetry")]
#[command(next_help_heading = "Logs and traces")]
pub struct Flags {
    /// error, warn, info or debug. A Module's spec.logLevel overrides it
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: tracing::Level,
    /// The form of the log's lines
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: Format,
    /// Send each reconcile as a span to this OTLP/HTTP collector
    #[arg(long, value_name = "URL", env = "OTEL_EXPORTER_OTLP_ENDPOINT", hide_env_values = true, value_parser = endpoint)]
    otlp_endpoint: Option<String>,
    /// Headers for the collector
    #[arg(long, value_name = "NAME=VALUE", env = "OTEL_EXPORTER_OTLP_HEADERS", hide_env_values = true, value_delimiter = ',', value_parser = header)]
    otlp_header: Vec<(HeaderName, HeaderValue)>,
    /// The share of successful reconciles that is sent, from 0 to 1. Failed ones all are
    #[arg(long, value_name = "RATIO", default_value = "1", value_parser = ratio)]
    otlp_ratio: f64,
}

impl Flags {
    pub fn log(&self) -> Log {
        Log { format: self.log_format, ..Log::at(self.log_level) }
    }

    pub fn tracing(&self) -> Option<Tracing> {
        Some(Tracing {
            endpoint: self.otlp_endpoint.clone()?,
            headers: self.otlp_header.iter().cloned().collect(),
            ratio: self.otlp_ratio,
        })
    }
}

fn endpoint(text: &str) -> Result<String, &'static str> {
    let is_http = text.parse::<http::Uri>().is_ok_and(|url| matches!(url.scheme_str(), Some("http" | "https")));
    is_http.then(|| text.into()).ok_or("expected a URL such as http://collector:4318")
}

/// Its value is percent-encoded, as OpenTelemetry's variable has it.
fn header(text: &str) -> Result<(HeaderName, HeaderValue), String> {
    let (name, value) = input::pair(text)?;
    let value: Vec<_> = percent_encoding::percent_decode_str(value.trim()).collect();
    name.trim().parse().ok().zip(HeaderValue::from_bytes(&value).ok()).ok_or("it is no HTTP header".into())
}

fn ratio(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio)).ok_or("expected a number from 0 to 1")
}
