//! The flags that say how the API server reaches a host's admission policies.

use std::time::Duration;

use wasmfleet_engine::WebhookOptions;

use crate::input;

const PORT: u16 = 9443;

#[derive(clap::Args)]
#[group(id = "webhook")]
#[command(next_help_heading = "Admission")]
pub struct Flags {
    /// Where webhooks are served, once a Module has one [default: :9443 with a Service or a URL, or else a loopback
    /// port]
    #[arg(long, value_name = "ADDRESS")]
    webhook_bind_address: Option<String>,
    /// The Service in the host's namespace that leads there [default port: 9443]
    #[arg(long, value_name = "NAME[:PORT]", value_parser = service)]
    webhook_service: Option<(String, u16)>,
    /// The URL that leads there, in place of a Service
    #[arg(long, value_name = "URL", value_parser = url, conflicts_with = "webhook_service")]
    webhook_url: Option<http::Uri>,
    /// A Secret in the host's namespace in which cert-manager keeps tls.crt, tls.key and ca.crt
    #[arg(long, value_name = "NAME")]
    webhook_cert_secret: Option<String>,
    /// Of the certificate that the host otherwise makes and renews
    #[arg(long, value_name = "DURATION", value_parser = input::period, default_value = "30d")]
    webhook_cert_lifetime: Duration,
}

impl Flags {
    pub fn options(&self) -> WebhookOptions {
        let is_routed = self.webhook_service.is_some() || self.webhook_url.is_some();
        let usual = if is_routed { format!(":{PORT}") } else { "127.0.0.1:0".into() };
        WebhookOptions {
            bind_address: self.webhook_bind_address.clone().unwrap_or(usual),
            service: self.webhook_service.clone(),
            url: self.webhook_url.clone(),
            certificate_secret: self.webhook_cert_secret.clone(),
            certificate_lifetime: self.webhook_cert_lifetime,
            match_conditions: Vec::new(),
        }
    }
}

fn service(text: &str) -> Result<(String, u16), &'static str> {
    let (name, port) = text.split_once(':').map_or((text, Some(PORT)), |(name, port)| (name, port.parse().ok()));
    match port {
        Some(port) if !name.is_empty() && !name.contains(['/', '.']) => Ok((name.into(), port)),
        _ => Err("expected a Service's name, and perhaps :PORT"),
    }
}

fn url(text: &str) -> Result<http::Uri, &'static str> {
    let is_plain = |url: &http::Uri| url.scheme_str() == Some("https") && url.path() == "/" && url.query().is_none();
    text.parse().ok().filter(is_plain).ok_or("expected https://HOST[:PORT]")
}
