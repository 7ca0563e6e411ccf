//! A guest cannot leave its rules.

use serde_json::json;

use super::{LOOPBACK, call, caller, refuses, rule, run, with};
use crate::support::assert_has;
use crate::support::kube::*;
use crate::support::service::Service;
use crate::support::stage::Stage;

#[tokio::test]
async fn nothing_is_sent_until_the_rule_that_the_refusal_names_is_added() {
    let (service, stage) = (Service::plain().await, caller("http-default", json!([])).await);
    let put = with(call("PUT", service.at("/v1/a?b=c")), "body", json!("hello"));
    let refusal = run(&stage, "key", json!([put])).await[0]["error"].as_str().unwrap().to_owned();
    assert_eq!(service.lines(), [""; 0]);

    let named = &refusal[refusal.find('{').unwrap()..=refusal.find('}').unwrap()];
    stage.edit(json!({"http": [serde_saphyr::from_str::<serde_json::Value>(named).unwrap()]})).await;
    stage.until_answers("key", json!([{"status": 200, "text": "fine"}])).await;
    let host = service.url.trim_start_matches("http://");
    assert_has(&service.received()[0], json!({"line": "PUT /v1/a?b=c", "body": "hello", "headers": {"host": host}}));
}

#[tokio::test]
async fn no_spelling_of_a_url_and_no_header_leads_outside_a_rule() {
    let (service, other) = (Service::plain().await, Service::plain().await);
    let stage = caller("http-escapes", json!([rule(&service)])).await;
    let get = |path: &str| call("GET", service.at(path));
    let header = |name: &str, value: &str| with(get("/v1/a"), "headers", json!({name: value}));
    let elsewhere = other.url.trim_start_matches("http://");
    let mut steps = vec![
        (get("/admin"), "denied", "spec.http"),
        (get("/v1"), "denied", "spec.http"),
        (get("/v10/a"), "denied", "spec.http"),
        (get("?/v1/"), "denied", "spec.http"),
        (call("PATCH", service.at("/v1/a")), "denied", "methods: [PATCH]"),
        (call("GET", other.at("/v1/a")), "denied", "spec.http"),
        (call("GET", service.at("/v1/a").replace("http:", "https:")), "denied", "spec.http"),
        (get(&format!("@{elsewhere}/v1/a")), "invalid", ""),
        (call("GET", service.at("/v1/a").replace("://", "://me:pw@")), "invalid", ""),
        (header("Host", elsewhere), "invalid", "cannot be set"),
        (header("X-Forwarded-Host", elsewhere), "invalid", "cannot be set"),
        (header("X-HTTP-Method-Override", "PATCH"), "invalid", "cannot be set"),
        (header("X-A", "b\r\nHost: c"), "invalid", "control character"),
    ];
    for path in [
        "../admin",
        "a/../../admin",
        "%2e%2e/admin",
        ".%2E/admin",
        "..%2fadmin",
        "..%5cadmin",
        "..;/admin",
        "%252e%252e/admin",
    ] {
        steps.push((get(&format!("/v1/{path}")), "invalid", "the URL is refused"));
    }
    refuses(&stage, "escapes", &steps).await;
    assert_eq!([service.lines(), other.lines()].concat(), [""; 0]);

    let targets = [other.at("/v1/a"), "/admin".into()];
    let answers = run(&stage, "redirects", targets.iter().map(|to| get(&format!("/v1/redirect?{to}"))).collect()).await;
    assert_has(&answers, json!([{"status": 307}, {"status": 307}]));
    assert!(service.lines().iter().all(|line| line.starts_with("GET /v1/redirect?")) && other.lines().is_empty());
}

#[tokio::test]
async fn a_granted_name_that_resolves_to_the_hosts_own_machine_is_refused() {
    let (service, stage) = (Service::plain().await, Stage::empty("http-egress", &[]).await);
    let by_name = service.at("/").replace("127.0.0.1", "localhost");
    stage.add_puppet("http-egress", json!({"http": [{"urls": [by_name, service.at("/")], "methods": ["GET"]}]})).await;
    let steps = [by_name, service.at("/")].map(|url| (call("GET", url), "denied", "--allow-egress"));
    refuses(&stage, "key", &steps).await;
    assert_eq!(service.lines(), [""; 0]);
}

#[tokio::test]
async fn tls_is_checked_against_the_rules_own_ca() {
    let (service, other) = (Service::with_tls().await, Service::with_tls().await);
    let from_secret = json!({"namespace": "http-tls", "name": "ca", "key": "ca.crt"});
    let rules = json!([
        {"urls": [service.at("/inline/")], "methods": ["GET"], "ca": service.ca},
        {"urls": [service.at("/secret/")], "methods": ["GET"], "caSecretKeyRef": from_secret},
        {"urls": [service.at("/other/")], "methods": ["GET"], "ca": other.ca},
        {"urls": [service.at("/none/")], "methods": ["GET"]},
    ]);
    let stage = caller("http-tls", rules).await;
    stage.kube.create(SECRET, "http-tls/ca", json!({"stringData": {"ca.crt": service.ca}})).await;
    stage
        .script("key", ["/inline/", "/secret/", "/other/", "/none/"].map(|path| call("GET", service.at(path))).into())
        .await;
    let refused = json!({"case": "unreachable"});
    stage.until_answers("key", json!([{"status": 200}, {"status": 200}, refused, refused])).await;
    assert_eq!(service.count("GET /other/") + service.count("GET /none/"), 0);
}

#[tokio::test]
async fn a_faulty_rule_is_named_and_the_old_revision_serves_on() {
    let service = Service::plain().await;
    let stage = caller("http-faulty", json!([rule(&service)])).await;
    stage.edit(json!({"http": [{"urls": [service.at("/v1/*")], "methods": ["GET"]}]})).await;
    stage.until_module("Ready=False", "http[0]: urls[0]").await;
    assert_has(&run(&stage, "key", json!([call("GET", service.at("/v1/a"))])).await, json!([{"status": 200}]));
}

#[tokio::test]
async fn a_policy_calls_under_its_own_rules_and_not_under_those_of_who_asks() {
    let (service, stage) = (Service::plain().await, caller("http-policy", json!([])).await);
    let permissions = json!([stage.own_config_maps(), {"points": ["puppet/words"]}]);
    stage.edit(json!({"http": [rule(&service)], "permissions": permissions})).await;
    let script = json!({"steps": [call("POST", service.at("/v1/check"))], "deny": "the service says"});
    stage.add_policy("http-judge", script, json!({"point": "puppet/words"})).await;
    stage.script_with("key", json!([{"consult": "puppet/words"}]), json!({"again": "100ms"})).await;
    stage.until_answers("key", json!([{"case": "policy-failed"}])).await;
    assert_eq!(service.lines(), [""; 0]);
    stage.kube.patch(MODULE, "http-judge", json!({"spec": {"http": [rule(&service)]}})).await;
    let answers = stage.until_answers("key", json!([{"case": "refused"}])).await;
    crate::support::assert_contains(&answers[0]["error"], "fine");
}

#[tokio::test]
async fn the_review_of_a_dry_run_may_ask_a_service_but_not_change_it() {
    let (service, name) = (Service::plain().await, "http-review");
    let stage = Stage::empty(name, &[LOOPBACK]).await;
    let steps = [call("POST", service.at("/v1/question")), call("PUT", service.at("/v1/a"))];
    let secrets =
        json!({"namespaces": [name], "rules": [{"apiGroups": [""], "resources": ["secrets"], "verbs": ["create"]}]});
    let policies = json!([{"name": "puppet", "point": "admission", "match": secrets}]);
    let config = json!({"namespace": name, "policy": {"steps": steps}});
    stage.add_puppet(name, json!({"config": config, "http": [rule(&service)], "policies": policies})).await;
    stage.kube.until_refused(SECRET, &stage.key("a"), json!({}), "the review is of a dry run").await;
    assert_eq!((service.count("POST /v1/question"), service.count("PUT /v1/a")), (1, 0));
    stage.kube.create(SECRET, &stage.key("a"), json!({})).await;
    assert_eq!(service.count("PUT /v1/a"), 1);
}
