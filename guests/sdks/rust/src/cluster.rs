use std::collections::BTreeMap;
use std::time::Duration;

use crate::Result;
pub use crate::host::read::{ApiResource, Discovery};
pub use crate::host::types::{Cluster, SecretKey};
use crate::host::{read, types};

impl SecretKey {
    /// One key of a Secret in the host's own cluster.
    pub fn new(namespace: &str, name: &str, key: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into(), key: key.into() }
    }
}

/// The less usual parts of [`Cluster::endpoint`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct EndpointOptions {
    /// An `http`, `https` or `socks5` URL.
    pub proxy_url: Option<String>,
    /// Sent to an HTTP proxy.
    pub proxy_headers: BTreeMap<String, String>,
    /// Needs [`Connection::allow_insecure`](crate::Connection::allow_insecure).
    pub skip_tls_checks: bool,
}

impl Cluster {
    /// The current context of a kubeconfig in a Secret. It needs a [`Connection`](crate::Connection).
    pub fn kubeconfig(secret: SecretKey) -> Self {
        Self::Kubeconfig(secret)
    }

    /// An API server with a token and a CA from Secrets. It needs a [`Connection`](crate::Connection).
    pub fn endpoint(url: &str, token: SecretKey, ca: Option<SecretKey>, options: &EndpointOptions) -> Self {
        let options = serde_json::json!({
            "proxyURL": options.proxy_url,
            "proxyHeaders": options.proxy_headers,
            "insecureSkipTLSVerify": options.skip_tls_checks,
        });
        Self::Endpoint(types::Endpoint { url: url.into(), token, ca, options: Some(options.to_string()) })
    }

    /// A cluster named by the host's `--cluster` flag.
    pub fn named(name: impl Into<String>) -> Self {
        Self::Named(name.into())
    }

    /// The kinds that it serves. The key is enqueued when they change.
    pub fn discover(&self) -> Result<Discovery> {
        Ok(read::discover(self)?)
    }

    /// How it serves one kind.
    pub fn resolve(&self, api_version: &str, kind: &str) -> Result<ApiResource> {
        Ok(read::resolve(self, &types::Kind { api_version: api_version.into(), kind: kind.into() })?)
    }

    /// The HTTP status and body of a path such as `/version`.
    pub fn probe(&self, path: &str, timeout: Duration) -> Result<(u16, String)> {
        let response = read::probe(self, path, timeout.as_millis().try_into().unwrap_or(u32::MAX))?;
        Ok((response.status, response.body))
    }
}
