//! What goes into the Secrets from which a host makes connections.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::kube::{Kube, SECRET};
use super::proxy::Proxy;

#[derive(Clone)]
pub struct Credentials {
    pub server: String,
    pub ca: String,
    pub token: String,
}

impl Credentials {
    /// Those of the plane's own host.
    pub fn of(kube: &Kube) -> Self {
        let kubeconfig: Value = serde_json::from_slice(&std::fs::read(&kube.host_kubeconfig).unwrap()).unwrap();
        let text = |pointer| kubeconfig.pointer(pointer).unwrap().as_str().unwrap().to_owned();
        let ca = String::from_utf8(STANDARD.decode(text("/clusters/0/cluster/certificate-authority-data")).unwrap());
        Self { server: text("/clusters/0/cluster/server"), ca: ca.unwrap(), token: text("/users/0/user/token") }
    }

    /// The proxy takes any token.
    pub fn through(proxy: &Proxy) -> Self {
        Self { server: proxy.url.clone(), ca: String::new(), token: "token-for-the-proxy".into() }
    }

    pub fn kubeconfig(&self) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "c", "cluster": {"server": self.server, "certificate-authority-data": STANDARD.encode(&self.ca)}}],
            "users": [{"name": "u", "user": {"token": self.token}}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "current-context": "c",
        })
    }
}

/// With these fields set in its first cluster and its first user.
pub fn changed(kubeconfig: &Value, cluster: Value, user: Value) -> Value {
    let mut kubeconfig = kubeconfig.clone();
    for (pointer, fields) in [("/clusters/0/cluster", cluster), ("/users/0/user", user)] {
        kubeconfig.pointer_mut(pointer).unwrap().as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    }
    kubeconfig
}

impl Kube {
    pub async fn put_kubeconfig(&self, key: &str, kubeconfig: impl ToString) {
        self.put(SECRET, key, json!({"stringData": {"kubeconfig": kubeconfig.to_string()}})).await;
    }

    pub async fn put_token(&self, key: &str, credentials: &Credentials) {
        self.put(SECRET, key, json!({"stringData": {"token": credentials.token, "caBundle": credentials.ca}})).await;
    }
}
