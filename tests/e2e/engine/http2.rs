//! Many watches on few connections.

use serde_json::{Value, json};

use crate::support::kube::*;
use crate::support::relay::Relay;
use crate::support::stage::{Stage, config_maps_in, plane, start_plane_with};
use crate::support::until;

/// A puppet that also reaches its own cluster through a relay, as `far`. There each object has a watch of its own.
async fn with_relay(kube: Kube, name: &'static str, flags: &[&str]) -> (Stage, Relay) {
    let relay = Relay::to(&kube.host_kubeconfig).await;
    let far = format!("--cluster=far={}", relay.kubeconfig);
    let stage = Stage::on(kube, name, &[flags, &[&far, "--watch-timeout=10m"]].concat()).await;
    let mut remote = config_maps_in(name);
    remote["cluster"] = json!("far");
    stage.add_puppet(name, json!({"permissions": [stage.own_config_maps(), remote]})).await;
    (stage, relay)
}

/// Returns once a reader of so many objects has a working watch of each, as it shows by seeing the last arrive.
async fn watch_objects(stage: &Stage, count: usize) {
    let reads: Vec<_> = (0..count).map(|n| json!({"get": {"cluster": "far", "name": format!("o{n}")}})).collect();
    stage.script("reader", json!(reads)).await;
    let mut answers = vec![Value::Null; count];
    stage.until_answers("reader", json!(answers)).await;
    stage.put(&format!("o{}", count - 1), json!({"data": {"v": "1"}})).await;
    answers[count - 1] = json!({"v": "1"});
    stage.until_answers("reader", json!(answers)).await;
}

#[tokio::test]
async fn more_watches_than_a_connection_carries_share_a_few_and_a_silent_one_is_replaced() {
    let (stage, relay) = with_relay(plane().await, "lanes", &[]).await;
    watch_objects(&stage, 120).await;
    assert!(relay.accepted() <= 10, "{} connections", relay.accepted());

    // The first connection carries the requests, and all of them succeed, so only a ping can tell.
    relay.silence(1);
    assert!(relay.silent() >= 2);
    until("the host to close them", async || relay.silent(), |silent| *silent == 0).await;
    stage.put("o0", json!({"data": {"v": "2"}})).await;
    until("the change", async || stage.answers("reader").pop().unwrap(), |answers| answers[0]["v"] == "2").await;
}

#[tokio::test]
async fn a_server_that_allows_few_streams_and_sheds_connections_serves_every_watch_and_fails_no_request() {
    let plane =
        start_plane_with("few-streams", &["--http2-max-streams-per-connection=12", "--goaway-chance=0.02"]).await;
    let (stage, relay) = with_relay(Kube::of(&plane).await, "few-streams", &["--request-timeout=5s"]).await;
    watch_objects(&stage, 30).await;

    let before = relay.accepted();
    let patch = json!({"cluster": "far", "name": "o29", "body": {"data": {"v": "1"}}});
    stage.script("writer", json!([{"flood": [600, patch]}])).await;
    until("the writes", async || stage.answers("writer"), |answers| !answers.is_empty()).await;
    assert_eq!(stage.answers("writer")[0], json!(["done"]));
    assert!(relay.accepted() > before, "the server has shed no connection");
}
