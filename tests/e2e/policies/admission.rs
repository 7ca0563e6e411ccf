//! The point `admission`, through a real API server's chain.

use std::collections::BTreeSet;
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use wasmfleet_local::Port;

use crate::support::host::Host;
use crate::support::kube::*;
use crate::support::stage::Stage;
use crate::support::{assert_contains, assert_has, until};

fn on_secrets(namespace: &str) -> Value {
    json!({"point": "admission", "match": {"namespaces": [namespace], "rules": [{"apiGroups": [""], "resources": ["secrets"], "verbs": ["create", "delete"]}]}})
}

fn labelled() -> Value {
    json!({"metadata": {"labels": {"by": "user"}}})
}

/// Posts to the webhook as an API server would, and returns the whole HTTP answer.
async fn post(port: &Port, client_config: &Value, body: &[u8]) -> String {
    post_announcing(body.len(), port, client_config, body).await
}

async fn post_announcing(length: usize, port: &Port, client_config: &Value, body: &[u8]) -> String {
    let pem: k8s_openapi::ByteString = serde_json::from_value(client_config["caBundle"].clone()).unwrap();
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&pem.0).flatten());
    #[allow(deprecated, reason = "ring is the provider that kube uses, and a second would add a C build")]
    let connector = tokio_rustls::TlsConnector::from(Arc::new(
        rustls::ClientConfig::builder().with_root_certificates(roots).with_no_client_auth(),
    ));
    let mut stream = connector
        .connect(port.address.ip().into(), tokio::net::TcpStream::connect(port.address).await.unwrap())
        .await
        .unwrap();
    let url: http::Uri = client_config["url"].as_str().unwrap().parse().unwrap();
    let head = format!("POST {} HTTP/1.0\r\ncontent-length: {length}\r\n\r\n", url.path());
    stream.write_all(&[head.as_bytes(), body].concat()).await.unwrap();
    // TLS keeps back what the socket has no room for, and reading does not send it.
    stream.flush().await.unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).await.unwrap();
    answer
}

#[tokio::test]
async fn a_webhook_denies_mutates_monitors_and_fails_as_its_module_says_and_goes_with_it() {
    let stage = Stage::empty("gated", &[]).await;
    let (kube, key) = (&stage.kube, "gated/any");
    kube.create(SECRET, "gated/old", json!({})).await;
    stage.add_policy("gated", json!({"deny": "no secrets"}), on_secrets("gated")).await;
    assert_eq!(
        kube.until_refused(SECRET, key, labelled(), "the policy gated/puppet denies this: no secrets").await,
        403
    );
    assert_contains(kube.try_kubectl(&["delete", "secret", "old", "-n=gated"]).await.unwrap_err(), "no secrets");
    kube.admit(SECRET, "default/any", json!({})).await.unwrap();
    kube.delete(WEBHOOKS, "wasmfleet-100-gated").await;
    kube.until(
        WEBHOOKS,
        "wasmfleet-100-gated",
        json!({"webhooks": [{"failurePolicy": "Fail", "sideEffects": "None"}]}),
    )
    .await;

    let change = async |script: Value, settings: Value| {
        let mut attachment = on_secrets("gated");
        attachment.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
        attachment["name"] = json!("puppet");
        let script = json!({"deny": script["deny"], "set": script["set"], "steps": script["steps"]});
        stage
            .edit(json!({"config": {"policy": script}, "policies": [attachment], "probation": {"maxFailingKeys": 99}}))
            .await;
    };
    let (relabel, mutating) =
        (json!({"set": ["/metadata/labels/by", "policy"]}), json!({"webhook": {"mutating": true}}));
    change(relabel.clone(), mutating.clone()).await;
    kube.until_admitted(SECRET, key, labelled(), json!({"metadata": {"labels": {"by": "policy"}}})).await;
    kube.until_gone(WEBHOOKS, "wasmfleet-100-gated").await;
    for (script, settings, cause) in [
        (json!({"set": ["/metadata/name", "other"]}), mutating, "renames the object"),
        (relabel, json!({}), "does not set webhook.mutating"),
        (json!({"steps": ["spin"]}), json!({"timeoutSeconds": 2}), "the policy gated/puppet failed"),
    ] {
        change(script, settings).await;
        assert_eq!(kube.until_refused(SECRET, key, labelled(), cause).await, 500);
    }
    for (script, settings) in [
        (json!({"steps": [{"panic": "planted"}]}), json!({"failurePolicy": "Ignore"})),
        (json!({"deny": "no"}), json!({"monitor": true})),
    ] {
        change(script, settings).await;
        stage.until_module("Attached=True", "").await;
        stage.until_module("Ready=True", "").await;
        kube.until_admitted(SECRET, key, labelled(), labelled()).await;
    }
    kube.delete(MODULE, "gated").await;
    kube.until_gone(WEBHOOKS, "wasmfleet-100-gated").await;
}

#[tokio::test]
async fn a_policy_that_denies_everything_cannot_block_modules_or_the_hosts_namespace() {
    let stage = Stage::empty("lockout", &["--namespace=lockout"]).await;
    let marked = json!({"metadata": {"labels": {"lockout": "yes"}}});
    let everything = json!({"rules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}], "objectSelector": {"matchLabels": marked["metadata"]["labels"]}});
    stage.add_policy("lockout", json!({"deny": "nothing"}), json!({"point": "admission", "match": everything})).await;
    stage.kube.until_refused(CONFIG_MAP, "default/any", marked.clone(), "nothing").await;
    stage.kube.until_refused(CLUSTER_ROLE, "any", marked.clone(), "nothing").await;
    stage.kube.create(CONFIG_MAP, "lockout/repair", marked.clone()).await;
    stage.kube.patch(MODULE, "lockout", marked.clone()).await;
    stage.kube.delete(MODULE, "lockout").await;
    stage.kube.until_admitted(CONFIG_MAP, "default/any", marked, json!({})).await;
}

#[tokio::test]
async fn the_certificate_is_rotated_with_no_failed_request() {
    let stage = Stage::empty("renewed", &["--namespace=renewed-host", "--webhook-cert-lifetime=48s"]).await;
    stage.add_policy("renewed", json!({"deny": "answered"}), on_secrets("renewed")).await;
    stage.kube.until_refused(SECRET, "renewed/any", json!({}), "answered").await;
    let mut bundles = BTreeSet::new();
    let ask = async || {
        assert_contains(stage.kube.admit(SECRET, "renewed/any", json!({})).await.unwrap_err().1, "answered");
        bundles.insert(
            stage.kube.get(WEBHOOKS, "wasmfleet-100-renewed").await["webhooks"][0]["clientConfig"]["caBundle"]
                .to_string(),
        );
        bundles.len()
    };
    // The third bundle no longer has the first certificate.
    until("two renewals", ask, |bundles| *bundles >= 3).await;
}

#[tokio::test]
async fn every_replica_answers_with_the_given_certificate_and_refuses_a_review_that_is_oversized_or_malformed() {
    let ports = [Port::reserve().unwrap(), Port::reserve().unwrap()];
    let common = [
        "--namespace=replicated-host",
        "--webhook-cert-secret=issued",
        &format!("--webhook-url=https://{}", ports[0].address),
    ];
    let bind = |port: &Port| format!("--webhook-bind-address={}", port.address);
    let stage = Stage::empty("replicated", &[&common[..], &[&bind(&ports[0])]].concat()).await;
    let mut attachment = on_secrets("replicated");
    attachment["name"] = json!("puppet");
    stage
        .add_puppet(
            "replicated",
            json!({"config": {"namespace": "replicated", "policy": {"deny": "answered"}}, "policies": [attachment]}),
        )
        .await;
    stage.until_module("Attached=False/WebhookFailed", "replicated-host/issued: it does not exist").await;
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    stage.kube.namespace("replicated-host").await;
    let data = json!({"tls.crt": issued.cert.pem(), "ca.crt": issued.cert.pem(), "tls.key": issued.signing_key.serialize_pem()});
    stage.kube.create(SECRET, "replicated-host/issued", json!({"stringData": data})).await;
    stage.kube.until_refused(SECRET, "replicated/any", json!({}), "answered").await;

    let second = Host::start(
        "replicated-2",
        &stage.kube.host_kubeconfig,
        &[&common[..], &[&bind(&ports[1]), "--module-selector=test=replicated"]].concat(),
    );
    second.until_logged("the revision is active").await;
    second.until_logged("serving admission webhooks").await;
    let config = stage.kube.get(WEBHOOKS, "wasmfleet-100-replicated").await["webhooks"][0]["clientConfig"].take();
    let request = json!({
        "uid": "u", "operation": "CREATE", "object": {}, "userInfo": {},
        "kind": {"group": "", "version": "v1", "kind": "Secret"},
        "resource": {"group": "", "version": "v1", "resource": "secrets"},
    });
    let review =
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}).to_string();
    for port in &ports {
        let answer = post(port, &config, review.as_bytes()).await;
        let expected =
            json!({"kind": "AdmissionReview", "response": {"uid": "u", "allowed": false, "status": {"code": 403}}});
        assert_has(&serde_json::from_str(answer.split_once("\r\n\r\n").unwrap().1).unwrap(), expected);
    }
    assert_contains(post(&ports[0], &config, b"{}").await, "400 Bad Request");
    assert_contains(post(&ports[0], &config, &vec![b' '; (7 << 20) + 1]).await, "413 Payload Too Large");
    assert_contains(post_announcing(2, &ports[0], &config, b"{").await, "the review did not arrive within 10s");
}

#[tokio::test]
async fn admission_stays_responsive_while_controllers_saturate_the_host() {
    let stage = Stage::with_spec("saturated", json!({"limits": {"timeout": "100s"}})).await;
    stage.add_policy("saturated-policy", json!({"deny": "answered"}), on_secrets("saturated")).await;
    stage.kube.until_refused(SECRET, "saturated/any", json!({}), "answered").await;
    for index in 0..32 {
        stage.script(&format!("spins-{index}"), json!(["spin"])).await;
    }
    until(
        "every place to be taken",
        async || stage.host.metric("workqueue_depth", "\"saturated\"").await,
        |depth| *depth == Some(16.0),
    )
    .await;
    let ended = stage.host.reconciles("puppet").await;
    for _ in 0..15 {
        assert_contains(
            stage.kube.admit(SECRET, "saturated/any", json!({})).await.unwrap_err().1,
            "denies this: answered",
        );
    }
    assert_eq!(stage.host.reconciles("puppet").await, ended, "a review has waited for a reconcile to end");
}
