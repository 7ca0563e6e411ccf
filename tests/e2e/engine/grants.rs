//! A guest can do what its Module grants, and no more.

use serde_json::json;

use crate::support::assert_contains;
use crate::support::host::file;
use crate::support::kube::*;
use crate::support::stage::{Stage, plane};

#[tokio::test]
async fn whatever_is_not_granted_is_denied_and_never_sent() {
    let own = json!({"apiGroups": [""], "resources": ["configmaps"], "namespaces": ["denied"], "verbs": ["list"]});
    let stage = Stage::with_spec("denied", json!({"permissions": [own]})).await;
    stage.until_module("Authorized=True", "").await;
    let steps = json!([
        {"get": {"name": "x", "live": true}},
        {"list": {"namespace": "default"}},
        {"list": {"namespace": ""}},
        {"list": {"kind": "Secret"}},
        {"list": {"cluster": "hub"}},
        {"create": {"body": {"metadata": {"name": "x"}}}},
        {"patch": {"name": "x", "body": {}}},
        {"delete": {"name": "x"}},
        {"probe": "/readyz"},
        {"consult": "somewhere"},
    ]);
    let denials = vec![json!({"case": "denied"}); steps.as_array().unwrap().len()];
    let requests_before = stage.proxy.seen().len();
    stage.script("eager", steps).await;
    stage.script("noisy", json!([{"event": "Unasked"}])).await;
    let answers = stage.until_answers("eager", json!(denials)).await;
    assert_contains(&answers[3]["error"], "list secrets in namespace denied");
    stage.host.until_logged("an Event was dropped").await;

    let mut sent = stage.proxy.seen().split_off(requests_before);
    sent.retain(|seen| {
        let is_own = seen.watches("denied/configmaps") || seen.checks("denied/configmaps");
        seen.path.starts_with("/api/v1/") && !is_own || seen.path == "/readyz"
    });
    assert!(sent.is_empty(), "{sent:?}");
}

#[tokio::test]
async fn a_wildcard_reaches_all_but_modules_and_the_hosts_own_secrets() {
    let stage = Stage::empty("wildcard", &["--namespace=wildcard"]).await;
    let rules = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}, {"nonResourceURLs": ["/version"], "verbs": ["get"]}, {"points": ["puppet/words"]}]);
    stage.add_puppet("wildcard", json!({"permissions": rules})).await;
    for key in ["wildcard/hosts-own", "default/anyones"] {
        stage.kube.create(SECRET, key, json!({"metadata": {"labels": {"wildcard": ""}}})).await;
    }
    let module = json!({"apiVersion": MODULE.0, "kind": "Module", "namespace": "", "name": "wildcard", "body": {"spec": {"suspend": true}}});
    let secrets = |live| json!({"list": {"kind": "Secret", "namespace": "", "selector": "wildcard", "live": live}});
    let steps = json!([secrets(false), secrets(true), {"get": {"kind": "Secret", "name": "hosts-own"}}, {"list": module}, {"patch": module}, {"probe": "/version"}, {"consult": "puppet/words"}]);
    stage.script("eager", steps).await;
    stage
        .until_answers(
            "eager",
            json!([["anyones"], ["anyones"], {"case": "denied"}, [], {"case": "denied"}, 200, "as it was"]),
        )
        .await;
}

#[tokio::test]
async fn a_grant_that_the_hosts_rbac_cannot_honour_is_reported_until_that_is_fixed() {
    let kube = plane().await;
    let rules = |verbs: &[&str]| {
        let modules = json!({"apiGroups": ["wasmfleet.dev"], "resources": ["*"], "verbs": ["*"]});
        json!({"rules": [modules, {"apiGroups": [""], "resources": ["configmaps"], "verbs": verbs}]})
    };
    kube.create(CLUSTER_ROLE, "narrow", rules(&["list"])).await;
    let binding = json!({"roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "narrow"}, "subjects": [{"kind": "User", "name": "narrow"}]});
    kube.create(CLUSTER_ROLE_BINDING, "narrow", binding).await;
    let mut kubeconfig: serde_json::Value =
        serde_json::from_slice(&std::fs::read(&kube.host_kubeconfig).unwrap()).unwrap();
    kubeconfig["users"][0]["user"]["as"] = json!("narrow");

    let mut stage = Stage::empty("narrow", &["--discovery-period=500ms"]).await;
    stage.proxy = crate::support::proxy::Proxy::to(&file("narrow.kubeconfig", kubeconfig.to_string())).await;
    stage.restart(&[]).await;
    let own =
        json!({"apiGroups": [""], "resources": ["configmaps"], "namespaces": ["narrow"], "verbs": ["get", "list"]});
    stage.add_module("narrow", stage.puppet_spec(json!({"permissions": [own]}))).await;
    stage.until_module("Authorized=False/HostForbidden", "watch configmaps in namespace narrow").await;
    stage.until_module("Synced=False", r#"cannot watch resource "configmaps""#).await;

    kube.patch(CLUSTER_ROLE, "narrow", rules(&["get", "list", "watch"])).await;
    stage.until_module("Authorized=True", "").await;
    stage.barrier().await;
}
