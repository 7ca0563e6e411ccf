//! A guest's Events and metrics.

use serde_json::json;

use crate::support::kube::*;
use crate::support::stage::{Stage, config_maps_in};
use crate::support::{assert_has, until};

#[tokio::test]
async fn repeated_events_are_merged_into_one_and_limited() {
    let events = json!({"apiGroups": [""], "resources": ["events"], "verbs": ["create"]});
    let mut stage = Stage::with_spec("events", json!({"permissions": [config_maps_in("events"), events]})).await;
    stage.script("noisy", json!(vec![json!({"event": "Again"}); 200])).await;
    stage.host.until_reconciles("puppet", 1.0).await;
    // The drain sends whatever Events are left.
    stage.host.stop().await;
    let merged = json!({"count": 25, "type": "Warning", "source": {"component": "puppet"}, "involvedObject": {"kind": "ConfigMap"}});
    assert_has(&json!(stage.kube.events("events", "noisy", "Again").await), json!([merged]));
}

#[tokio::test]
async fn a_gauge_is_served_under_its_own_name_and_goes_with_its_key() {
    let stage = Stage::new("gauges").await;
    for (name, level) in [("one", 1.5), ("two", 2.0)] {
        stage.script(name, json!([{"measure": [name, level]}])).await;
    }
    let total = async || stage.host.metric("puppet_level", "").await;
    until("both series", total, |total| *total == Some(3.5)).await;
    stage.kube.delete(CONFIG_MAP, "gauges/two").await;
    until("one series to go", total, |total| *total == Some(1.5)).await;
}
