//! An identity on one cluster, for use from another.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use wasmfleet_clusters::{Cluster, Objects};

use crate::target::Target;

const TOKEN_WAIT: Duration = Duration::from_secs(60);

/// A ServiceAccount with a token that does not expire.
pub struct Account {
    pub namespace: &'static str,
    pub name: String,
}

impl Account {
    fn secret(&self) -> String {
        format!("{}-token", self.name)
    }

    pub fn subject(&self) -> Value {
        json!({"kind": "ServiceAccount", "namespace": self.namespace, "name": self.name})
    }

    pub fn resources(&self) -> [Value; 2] {
        let Self { namespace, name } = self;
        let token = json!({"name": self.secret(), "namespace": namespace, "annotations": {"kubernetes.io/service-account.name": name}});
        [
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name, "namespace": namespace}}),
            json!({"apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/service-account-token", "metadata": token}),
        ]
    }

    /// The cluster's controller manager fills the Secret in.
    pub async fn token(&self, cluster: &Arc<Cluster>) -> Result<String> {
        let secrets = cluster.objects("v1", "Secret", Some(self.namespace)).await?;
        let name = self.secret();
        let began = Instant::now();
        loop {
            if let Some(token) = secrets.get::<Value>(&name).await?.unwrap_or_default()["data"]["token"].as_str() {
                return Ok(String::from_utf8(STANDARD.decode(token)?)?);
            }
            ensure!(
                began.elapsed() < TOKEN_WAIT,
                "no token was issued into the Secret {name}; is kube-controller-manager running?"
            );
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}

/// A cluster's address, trusted as the user's own kubeconfig trusts it.
pub struct Server {
    pub url: String,
    /// PEM. Empty means the system's roots.
    pub ca: String,
    pub insecure: bool,
    pub tls_name: Option<String>,
}

impl Server {
    pub async fn of(target: &Target, url: Option<&http::Uri>) -> Result<Self> {
        let config = target.source().load().await?.config;
        Ok(Self {
            url: url.unwrap_or(&config.cluster_url).to_string().trim_end_matches('/').into(),
            ca: config.root_cert.iter().flatten().map(|der| pem(der)).collect(),
            insecure: config.accept_invalid_certs,
            tls_name: config.tls_server_name,
        })
    }

    pub fn is_loopback(&self) -> bool {
        let url = self.url.parse::<http::Uri>().unwrap_or_default();
        let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
        host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    }

    pub fn kubeconfig(&self, name: &str, user: &str, token: &str) -> Result<String> {
        let mut cluster = json!({"server": self.url});
        if !self.ca.is_empty() {
            cluster["certificate-authority-data"] = json!(STANDARD.encode(&self.ca));
        }
        if self.insecure {
            cluster["insecure-skip-tls-verify"] = json!(true);
        }
        if let Some(name) = &self.tls_name {
            cluster["tls-server-name"] = json!(name);
        }
        Ok(serde_saphyr::to_string(&json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": user}}],
            "current-context": name,
        }))?)
    }
}

fn pem(der: &[u8]) -> String {
    let lines: Vec<_> = der.chunks(48).map(|line| STANDARD.encode(line)).collect();
    format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"))
}

pub fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

pub fn secret(namespace: &str, name: &str, entries: &[(&str, &str)]) -> Value {
    let data: serde_json::Map<_, _> =
        entries.iter().map(|(key, value)| (key.to_string(), json!(STANDARD.encode(value)))).collect();
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": namespace, "name": name}, "data": data})
}

pub async fn api_of(cluster: &Arc<Cluster>, object: &Value) -> wasmfleet_clusters::Result<Objects> {
    let text = |field: &str| object[field].as_str().unwrap_or_default();
    cluster.objects(text("apiVersion"), text("kind"), object["metadata"]["namespace"].as_str()).await
}

/// Creates each object, or sets its fields on the one that exists.
pub async fn put(cluster: &Arc<Cluster>, objects: &[Value]) -> Result<()> {
    for object in objects {
        let api = api_of(cluster, object).await?;
        if !api.create_if_absent(object).await? {
            api.merge(object["metadata"]["name"].as_str().unwrap_or_default(), object).await?;
        }
    }
    Ok(())
}
