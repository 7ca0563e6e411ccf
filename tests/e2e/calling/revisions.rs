//! Requests in previews, on probation and on a standby.

use serde_json::{Value, json};

use super::credentials::with_token;
use super::{LOOPBACK, call, caller, rule, run, with};
use crate::operator::availability::{electing, standby};
use crate::support::kube::*;
use crate::support::service::Service;
use crate::support::stage::Stage;
use crate::support::{assert_contains, assert_has, until};

#[tokio::test]
async fn a_preview_sends_a_read_once_for_both_and_ends_at_any_other_request() {
    let service = Service::plain().await;
    let stage = caller("http-preview", json!([rule(&service)])).await;
    stage.edit(json!({"suspend": true})).await;
    stage.until_module("Ready=False/Suspended", "").await;
    stage.script("key", json!([call("GET", service.at("/v1/shared"))])).await;
    let candidate = async |steps: Value| {
        let config = json!({"namespace": stage.name, "onPass": steps});
        stage.edit(json!({"candidate": stage.puppet_spec(json!({"config": config, "http": [rule(&service)]}))})).await;
        let report = stage.kube.wasmfleet(&["diff", stage.name, "-o=json"]).await.unwrap();
        serde_json::from_str::<Value>(&report).unwrap()
    };
    assert_has(&candidate(json!([])).await, json!({"differences": [], "counts": {"covered": 1}}));
    assert_eq!(service.lines(), ["GET /v1/shared"]);

    let put = with(call("PUT", service.at("/v1/a")), "body", json!(r#"{"colour": "red", "password": "hunter2"}"#));
    let report = candidate(json!([put, {"create": {"body": {"metadata": {"name": "later"}}}}])).await;
    let listed = json!([{"object": format!("the request PUT {}", service.at("/v1/a"))}]);
    assert_has(&report, json!({"differences": listed, "counts": {"creates": 0, "failures": 0}}));
    assert_contains(&report["differences"][0]["diff"], "colour: red");
    assert!(!report.to_string().contains("hunter2"), "{report}");
    assert!(service.lines().iter().all(|line| line == "GET /v1/shared"), "{:?}", service.lines());
}

#[tokio::test]
async fn a_revision_is_rolled_back_before_it_sends_a_delete_that_the_last_good_one_would_not() {
    let service = Service::plain().await;
    let stage = caller("http-probation", json!([rule(&service)])).await;
    run(&stage, "key", json!([])).await;
    stage.until_module("Proven=True", "").await;
    stage.edit(json!({"config": {"onPass": [call("DELETE", service.at("/v1/zone"))]}})).await;
    stage.until_module("Ready=False/RolledBack", &service.at("/v1/zone")).await;
    assert_eq!(service.lines(), [""; 0]);

    stage.edit(json!({"config": {"tag": "harmless", "onPass": []}})).await;
    stage.until_module("Proven=Unknown/OnProbation", "").await;
    let agreed = json!([call("POST", service.at("/v1/notice")), call("DELETE", service.at("/v1/agreed"))]);
    assert_has(&run(&stage, "agreed", agreed).await, json!([{"status": 200}, {"status": 200}]));
    assert_eq!(service.lines(), ["POST /v1/notice", "DELETE /v1/agreed"]);
}

#[tokio::test]
async fn a_standby_sends_nothing_until_it_leads() {
    let (service, name) = (Service::plain().await, "http-standby");
    let mut stage =
        Stage::empty(name, &[&electing(name).each_ref().map(String::as_str)[..], &[LOOPBACK]].concat()).await;
    let secrets = json!({"apiGroups": [""], "resources": ["secrets"], "namespaces": [name], "verbs": ["list"]});
    stage.add_puppet(name, json!({"http": [rule(&service)], "permissions": [stage.own_config_maps(), secrets]})).await;
    run(&stage, "key", json!([call("GET", service.at("/v1/a")), call("PUT", service.at("/v1/a"))])).await;
    let (next, proxy) = standby(&stage, &[]).await;
    // The standby opens this watch only after it has been through the earlier key.
    stage.script("later", json!([{"list": {"kind": "Secret"}}])).await;
    proxy.until_seen(1, |seen| seen.watches("secrets")).await;
    assert_eq!(service.count("GET /v1/a"), stage.answers("key").len());
    assert_eq!(service.count("PUT /v1/a"), stage.answers("key").len());

    stage.host.stop().await;
    let before = stage.answers("key").len();
    until("the new leader's request", async || service.count("PUT /v1/a"), |count| *count > before).await;
    next.until_logged(": puppet ").await;
    stage.kube.until_condition(MODULE, name, "Ready=True").await;
}

/// A puppet that takes these steps in each reconcile, and has proven itself on one key.
async fn proven(name: &'static str, service: &Service, steps: Value) -> Stage {
    let stage = Stage::empty(name, &[LOOPBACK]).await;
    stage.script("key", json!([])).await;
    stage.add_puppet(name, json!({"config": {"namespace": name, "onPass": steps}, "http": [rule(service)]})).await;
    until("a reconcile", async || stage.answers("key").pop(), Option::is_some).await;
    stage.until_module("Proven=True", "").await;
    stage
}

#[tokio::test]
async fn a_revision_that_fails_after_a_login_is_rolled_back() {
    let service = Service::plain().await;
    let login = call("POST", service.at("/v1/login"));
    let stage = proven("http-blame", &service, json!([login])).await;
    stage.edit(json!({"config": {"onPass": [login, {"get": {"kind": "Secret", "name": "denied"}}]}})).await;
    stage.until_module("Ready=False/RolledBack", "secrets").await;
}

#[tokio::test]
async fn the_last_good_revision_sends_nothing_under_a_withdrawn_rule() {
    let service = Service::plain().await;
    let stage = proven("http-withdrawn", &service, json!([call("GET", service.at("/v1/old"))])).await;
    let sent = service.lines();
    stage.edit(json!({"http": [], "config": {"onPass": [{"panic": "on purpose"}]}})).await;
    stage.until_module("Ready=False/RolledBack", "on purpose").await;
    assert_eq!(service.lines(), sent);
}

#[tokio::test]
async fn a_preview_fails_a_candidate_whose_credential_is_missing() {
    let (service, name) = (Service::plain().await, "http-login");
    let steps = json!([call("GET", service.at("/v1/a"))]);
    let stage = proven(name, &service, steps.clone()).await;
    let candidate = json!({"config": {"namespace": name, "onPass": steps}, "http": [with_token(&service, name)]});
    stage.edit(json!({"candidate": stage.puppet_spec(candidate)})).await;
    let report = stage.kube.wasmfleet(&["diff", name, "-o=json"]).await.unwrap_or_else(|report| report);
    assert_contains(report, "the Secret http-login/login does not exist");
}
