//! Bugs of the host's own, planted through the failpoints of a debug build.

use std::path::PathBuf;

use serde_json::json;

use crate::support::kube::CONFIG_MAP;
use crate::support::proxy::{Fault, Seen};
use crate::support::stage::Stage;
use crate::support::{TIMEOUT, assert_contains, scratch};

async fn with_failpoints(name: &'static str) -> (Stage, PathBuf) {
    let (mut stage, folder) = (Stage::new(name).await, scratch(&format!("failpoints-{name}")));
    stage.restart(&[("WASMFLEET_FAILPOINTS", folder.to_str().unwrap())]).await;
    (stage, folder)
}

#[tokio::test]
async fn a_key_whose_reconcile_makes_the_host_panic_is_retried() {
    let (stage, folder) = with_failpoints("panicking-reconcile").await;
    for place in ["reconcile", "host-call"] {
        std::fs::write(folder.join(place), "").unwrap();
        stage.script(place, json!([{"get": {"name": "absent"}}])).await;
        stage.until_answers(place, json!([null])).await;
        assert_contains(stage.host.log(), &format!("the failpoint {place} was set"));
    }
}

#[tokio::test]
async fn a_panic_in_a_supervisor_drains_the_host() {
    let (mut stage, folder) = with_failpoints("panicking-supervisor").await;
    let is_write = |seen: &Seen| seen.writes("/panicking-supervisor/configmaps");
    let held = stage.proxy.inject(Fault::Hold, is_write);
    stage.script("writer", json!([{"create": {"body": {"metadata": {"name": "late"}}}}])).await;
    stage.proxy.until_seen(1, is_write).await;
    std::fs::write(folder.join("supervisor"), "").unwrap();
    stage.host.until_logged("the host has panicked, and stops").await;
    assert_eq!(stage.host.probe("/readyz").await.0, 503);
    drop(held);
    assert_eq!(stage.host.exit_within(TIMEOUT).await.unwrap().code(), Some(1));
    assert_eq!(stage.answers("writer"), [json!(["done"])]);
    assert!(stage.kube.get(CONFIG_MAP, &stage.key("late")).await.is_object());
}
