//! A cluster's own admission, as the owner of a member might have set it up.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use k8s_openapi::ByteString;
use rustls::pki_types::PrivatePkcs8KeyDer;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::kube::{Kind, Kube};

const API: &str = "admissionregistration.k8s.io/v1";
pub const POLICY: Kind = Kind(API, "ValidatingAdmissionPolicy", "validatingadmissionpolicies");
pub const BINDING: Kind = Kind(API, "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings");
const MUTATING: Kind = Kind(API, "MutatingWebhookConfiguration", "mutatingwebhookconfigurations");

pub fn rule(kind: Kind, operations: &[&str]) -> Value {
    let group = kind.0.split_once('/').map_or("", |(group, _)| group);
    json!({"apiGroups": [group], "apiVersions": ["*"], "resources": [kind.2], "operations": operations})
}

impl Kube {
    /// Refuses what the rule matches and the expression does not allow.
    pub async fn refuse(&self, name: &str, rule: Value, expression: &str) {
        self.refuse_with(name, rule, json!({"expression": expression})).await;
    }

    pub async fn refuse_with(&self, name: &str, rule: Value, validation: Value) {
        let spec = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]});
        self.create(POLICY, name, json!({"spec": spec})).await;
        self.create(BINDING, name, json!({"spec": {"policyName": name, "validationActions": ["Deny"]}})).await;
    }

    pub async fn stop_refusing(&self, name: &str) {
        self.delete(BINDING, name).await;
    }

    /// Has the webhook `NAMESPACE.tests.example` on loopback apply a JSON patch in that namespace. With no patch it
    /// never answers. It serves until the result is dropped.
    pub async fn add_webhook(&self, namespace: &str, rule: Value, patch: Option<Value>) -> AbortOnDropHandle<()> {
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
        #[allow(deprecated, reason = "ring is the provider that kube uses, and a second would add a C build")]
        let config = rustls::ServerConfig::builder().with_no_client_auth();
        let tls = tokio_rustls::TlsAcceptor::from(Arc::new(
            config.with_single_cert(vec![identity.cert.der().clone()], key.into()).unwrap(),
        ));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let webhook = json!({
            "name": format!("{namespace}.tests.example"),
            "clientConfig": {"url": format!("https://{}", listener.local_addr().unwrap()), "caBundle": ByteString(identity.cert.pem().into())},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "rules": [rule],
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        });
        self.create(MUTATING, namespace, json!({"webhooks": [webhook]})).await;
        AbortOnDropHandle::new(tokio::spawn(async move {
            let mut connections = tokio::task::JoinSet::new();
            loop {
                let (handshake, patch) = (tls.accept(listener.accept().await.unwrap().0), patch.clone());
                let service = hyper::service::service_fn(move |request| review(request, patch.clone()));
                connections.spawn(async move {
                    let stream = TokioIo::new(handshake.await.ok()?);
                    hyper::server::conn::http1::Builder::new().serve_connection(stream, service).await.ok()
                });
            }
        }))
    }

    pub async fn remove_webhook(&self, namespace: &str) {
        self.delete(MUTATING, namespace).await;
    }
}

async fn review(
    request: http::Request<hyper::body::Incoming>,
    patch: Option<Value>,
) -> Result<http::Response<Full<Bytes>>, Infallible> {
    let Some(patch) = patch else { return std::future::pending().await };
    let mut review: Value = serde_json::from_slice(&request.into_body().collect().await.unwrap().to_bytes()).unwrap();
    let (uid, patch) = (review["request"].take()["uid"].take(), ByteString(patch.to_string().into()));
    review["response"] = json!({"uid": uid, "allowed": true, "patchType": "JSONPatch", "patch": patch});
    let answer = http::Response::builder().header("content-type", "application/json");
    Ok(answer.body(Full::from(review.to_string())).unwrap())
}
