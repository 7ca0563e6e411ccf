//! Time, size and count.

use serde_json::json;

use super::{call, caller, refuses, rule, run, with};
use crate::support::service::Service;
use crate::support::{assert_has, until};

#[tokio::test]
async fn each_limit_is_named_when_a_request_passes_it() {
    let service = Service::plain().await;
    let stage = caller("http-limits", json!([rule(&service)])).await;
    stage.edit(json!({"limits": {"timeout": "2m"}})).await;
    let get = |path: &str| call("GET", service.at(path));
    let steps = [
        (with(get("/v1/silent"), "timeoutMs", json!(50)), "unreachable", "did not answer within 50ms"),
        (get("/v1/huge"), "invalid", "more than 8 MiB"),
        (get(&format!("/v1/a?{}", "a".repeat(8 << 10))), "invalid", "8192 bytes at most"),
    ];
    refuses(&stage, "sizes", &steps).await;
    refuses(&stage, "count", &[(with(get("/v1/often"), "before", json!(1000)), "invalid", "1000")]).await;
}

#[tokio::test]
async fn a_silent_service_holds_up_no_other_module_and_the_reconciles_timeout_ends_the_wait() {
    let service = Service::plain().await;
    let stage = caller("http-slow", json!([rule(&service)])).await;
    stage.add_neighbour("http-quick").await;
    for number in 0..40 {
        stage.script(&format!("key-{number}"), json!([call("GET", service.at("/v1/silent"))])).await;
    }
    until("every slot to wait", async || service.count("GET /v1/silent"), |count| *count >= 16).await;
    assert_has(&run(&stage, "http-quick/next", json!([{"get": {"name": "none"}}])).await, json!([null]));
    assert!((0..40).all(|number| stage.answers(&format!("key-{number}")).is_empty()));

    let stage = caller("http-timed", json!([rule(&service)])).await;
    stage.edit(json!({"limits": {"timeout": "1s"}})).await;
    stage.script("key", json!([call("GET", service.at("/v1/silent"))])).await;
    stage.host.until_logged("an HTTP request").await;
}
