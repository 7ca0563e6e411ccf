//! Credentials reach the service, and nobody else.

use serde_json::{Value, json};

use super::{call, caller, refuses, rule, run, with};
use crate::authoring::debugging::{saved_recording, until_explained};
use crate::support::host::wasmfleet;
use crate::support::kube::*;
use crate::support::service::Service;
use crate::support::stage::Stage;
use crate::support::{assert_contains, assert_has, until};

pub fn with_token(service: &Service, namespace: &str) -> Value {
    let mut rule = rule(service);
    let secret = json!({"namespace": namespace, "name": "login", "key": "token"});
    rule["headers"] = json!([{"name": "Authorization", "prefix": "Bearer ", "secretKeyRef": secret}]);
    rule
}

async fn set_token(stage: &Stage, token: &str) {
    stage.kube.put(SECRET, &stage.key("login"), json!({"stringData": {"token": token}})).await;
}

#[tokio::test]
async fn the_host_adds_a_credential_that_the_guest_never_sees() {
    let service = Service::plain().await;
    let open = json!({"urls": [service.at("/open/")], "methods": ["GET"]});
    let stage = caller("http-token", json!([with_token(&service, "http-token"), open])).await;
    let echo = with(call("GET", service.at("/v1/echo")), "headers", json!({"authorization": "forged"}));
    refuses(&stage, "key", &[(echo.clone(), "bad-connection", "http-token/login")]).await;
    assert_eq!(service.lines(), [""; 0]);

    set_token(&stage, "first-hunter2\n").await;
    let answers = stage.until_answers("key-0", json!([{"status": 200}])).await;
    assert_has(&service.received()[0], json!({"headers": {"authorization": "Bearer first-hunter2"}}));
    assert_contains(&answers[0]["text"], "Bearer redacted");
    assert_contains(&answers[0]["headers"], "Bearer redacted");

    set_token(&stage, "second-hunter2").await;
    let latest = async || service.received().pop().unwrap()["headers"]["authorization"].take();
    until("the new token", latest, |sent| sent == "Bearer second-hunter2").await;

    let steps = json!([call("GET", service.at("/open/echo")), {"get": {"kind": "Secret", "name": "login"}}]);
    assert_has(&run(&stage, "others", steps).await, json!([{"status": 200}, {"case": "denied"}]));
    let open = service.received().into_iter().find(|request| request["line"] == "GET /open/echo").unwrap();
    assert_eq!(open["headers"]["authorization"], Value::Null);
    assert!(!stage.host.log().contains("hunter2"));
}

#[tokio::test]
async fn explain_and_a_recording_have_the_requests_masked_and_a_replay_sends_nothing() {
    let service = Service::plain().await;
    let stage = caller("http-taped", json!([with_token(&service, "http-taped")])).await;
    set_token(&stage, "hunter2-of-the-host").await;
    stage.edit(json!({"recording": {"passes": "All"}})).await;
    stage.script("plain", json!([call("GET", service.at("/v1/echo")), call("PUT", service.at("/v1/a"))])).await;
    let explained = until_explained(&stage, "plain", "recording").await;
    assert_contains(&explained, &format!("read GET {}: HTTP 200", service.at("/v1/echo")));
    assert_contains(&explained, &format!("wrote PUT {}: HTTP 200", service.at("/v1/a")));
    let plain = saved_recording(&stage, "plain").await;

    stage.script("login", json!([call("POST", service.at("/v1/login"))])).await;
    let explained = explained + &until_explained(&stage, "login", "recording").await;
    let login = saved_recording(&stage, "login").await;
    let recorded = [&plain, &login].map(|path| std::fs::read_to_string(path).unwrap()).concat();
    assert_contains(&recorded, "access_token");
    for secret in ["hunter2", "the-token", "the-cookie"] {
        assert!(!recorded.contains(secret) && !explained.contains(secret), "{secret} in {explained}{recorded}");
    }

    stage.edit(json!({"suspend": true})).await;
    stage.until_module("Ready=False/Suspended", "").await;
    let sent = service.lines();
    assert_contains(wasmfleet(&["replay", &plain]).await.unwrap(), "The same calls, and the same result.");
    let case: Value = serde_saphyr::from_str(&wasmfleet(&["replay", &plain, "--as-case"]).await.unwrap()).unwrap();
    assert_eq!(case["requests"], json!([{"method": "PUT", "url": service.at("/v1/a")}]));
    assert_eq!(service.lines(), sent);
}
