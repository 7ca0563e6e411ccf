//! All that a client is built from: where the server is, how it is trusted, and who we are to it.

use http::{HeaderMap, Uri};
use kube::Config;
use kube::config::Kubeconfig;
use serde_json::json;

use super::credentials::Login;
use super::{bad, is_loopback};
use crate::{Result, with_causes};

pub struct Endpoint {
    /// It holds no credentials. kube would run a plugin on the runtime's threads, and panic on some tokens.
    pub config: Config,
    /// None for a Pod's account, and for a Secret.
    pub(super) context: Option<String>,
    pub(super) login: Login,
    pub(super) proxy_headers: HeaderMap,
}

impl Endpoint {
    /// For one from a [`super::KubeconfigSource`], such as `context prod, at https://10.0.0.1:6443`.
    pub fn describe(&self) -> String {
        let server = origin(&self.config.cluster_url);
        match &self.context {
            Some(context) => format!("context {context}, at {server}"),
            None => format!("the Pod's ServiceAccount, at {server}"),
        }
    }
}

pub(super) fn server_url(text: &str) -> Result<Uri> {
    url(text, &["https", "http"]).ok_or_else(|| bad("the server's address is not a URL such as https://host:6443"))
}

pub(super) fn proxy_url(text: &str) -> Result<Uri> {
    url(text, &["http", "https", "socks5", "socks5h"])
        .ok_or_else(|| bad("the proxy's address is not an http, https or socks5 URL"))
}

fn url(text: &str, schemes: &[&str]) -> Option<Uri> {
    let url: Uri = text.trim().parse().ok()?;
    let host = url.host().filter(|host| !host.is_empty())?;
    // A port that is no number would otherwise be taken for the default one.
    let has_sound_port = url.port().is_some() || url.authority()?.as_str().trim_end_matches(':').ends_with(host);
    (schemes.contains(&url.scheme_str()?) && has_sound_port).then_some(url)
}

/// As in client-go, a proxy that is named for a cluster is used whatever `NO_PROXY` says.
pub(super) fn config(server: Uri, named_proxy: Option<Uri>) -> Result<Config> {
    let proxy = if named_proxy.is_some() || is_loopback(&server) { named_proxy } else { environments_proxy(&server)? };
    let mut config = Config::new(server);
    config.proxy_url = proxy;
    Ok(config)
}

/// kube applies `HTTPS_PROXY` and `NO_PROXY` only while it loads a kubeconfig, so it is given one.
fn environments_proxy(server: &Uri) -> Result<Option<Uri>> {
    let unusable =
        |error: &(dyn std::error::Error + 'static)| bad(format!("HTTPS_PROXY or NO_PROXY: {}", with_causes(error)));
    let kubeconfig: Kubeconfig = serde_json::from_value(json!({
        "clusters": [{"name": "only", "cluster": {"server": server.to_string()}}],
        "contexts": [{"name": "only", "context": {"cluster": "only"}}],
        "current-context": "only",
    }))
    .map_err(|error| unusable(&error))?;
    match Config::try_from(kubeconfig).map_err(|error| unusable(&error))?.proxy_url {
        // As in Go, `host:port` means an HTTP proxy.
        Some(proxy) if proxy.scheme().is_none() => proxy_url(&format!("http://{proxy}")).map(Some),
        proxy => Ok(proxy),
    }
}

pub(super) fn origin(url: &Uri) -> String {
    format!("{}://{}", url.scheme_str().unwrap_or_default(), host_and_port(url))
}

pub(super) fn host_and_port(url: &Uri) -> String {
    format!("{}{}", url.host().unwrap_or_default(), url.port().map_or(String::new(), |port| format!(":{port}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_needs_a_scheme_a_host_and_a_port_that_is_a_number() {
        for text in
            ["https://a.test", "HTTPS://a.test:1/prefix/", "https://[::1]:6443", "https://[::1]", "http://a.test:"]
        {
            assert!(server_url(text).is_ok(), "{text}");
        }
        for text in
            ["", "a.test", "a.test:6443", "/path", "https://", "https://:1", "ftp://a.test", "https://a.test:99999"]
        {
            assert!(server_url(text).is_err(), "{text}");
        }
    }
}
