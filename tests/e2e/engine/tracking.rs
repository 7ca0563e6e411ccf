//! What a reconcile reads is what triggers it.

use serde_json::json;

use crate::support::host::{file, wasmfleet};
use crate::support::kube::*;
use crate::support::stage::Stage;
use crate::support::{guest, until};

#[tokio::test]
async fn a_key_runs_again_when_what_it_read_appears_changes_or_goes() {
    let stage = Stage::new("reads").await;
    stage.script("reader", json!([{"get": {"name": "target"}}, {"list": {"selector": "picked=yes"}}])).await;
    stage.until_answers("reader", json!([null, []])).await;
    stage.put("target", json!({"data": {"v": "1"}})).await;
    stage.until_answers("reader", json!([{"v": "1"}, []])).await;
    stage.put("target", json!({"data": {"v": "2"}})).await;
    stage.until_answers("reader", json!([{"v": "2"}, []])).await;
    for (picked, listed) in [("yes", json!(["other"])), ("no", json!([]))] {
        stage.put("other", json!({"metadata": {"labels": {"picked": picked}}})).await;
        stage.until_answers("reader", json!([{"v": "2"}, listed])).await;
    }
    stage.kube.delete(CONFIG_MAP, "reads/target").await;
    stage.until_answers("reader", json!([null, []])).await;
}

#[tokio::test]
async fn a_key_sleeps_through_changes_to_what_it_did_not_ask_to_be_triggered_by() {
    let stage = Stage::with_spec("asleep", json!({"limits": {"concurrency": 1}})).await;
    stage.put("target", json!({"data": {"watched": "1"}})).await;
    stage
        .script(
            "reader",
            json!([{"get": {"name": "target", "wakeOn": ["/data/watched"]}}, {"get": {"name": "live", "live": true}}]),
        )
        .await;
    stage.until_answers("reader", json!([{"watched": "1"}, null])).await;
    stage.put("target", json!({"data": {"ignored": "1"}})).await;
    stage.put("live", json!({})).await;
    stage.barrier().await;
    assert_eq!(stage.said("reader").len(), 2, "one reconcile, with its beginning and its end");
    stage.put("target", json!({"data": {"watched": "2"}})).await;
    stage.until_answers("reader", json!([{"watched": "2", "ignored": "1"}, null])).await;
}

#[tokio::test]
async fn a_key_is_triggered_when_an_unknown_kind_comes_and_is_told_when_it_goes() {
    let stage = Stage::empty("kinds", &["--discovery-period=500ms"]).await;
    let widgets = json!({"apiGroups": ["kinds.test"], "resources": ["widgets"], "verbs": ["list"]});
    stage.add_puppet("kinds", json!({"permissions": [stage.own_config_maps(), widgets]})).await;
    let script = json!([{"list": {"apiVersion": "kinds.test/v1", "kind": "Widget"}}]);
    stage.script("reader", script.clone()).await;
    stage.until_answers("reader", json!([{"case": "unknown-kind"}])).await;
    stage.kube.create_crd(&widget_crd("kinds.test", &[])).await;
    stage.until_answers("reader", json!([[]])).await;

    stage.kube.delete(CRD, "widgets.kinds.test").await;
    stage.script_with("reader", script, json!({"again": "200ms"})).await;
    stage.until_answers("reader", json!([{"case": "unknown-kind"}])).await;
}

#[tokio::test]
async fn an_object_that_leaves_the_selector_gets_a_last_reconcile_and_more_only_while_it_holds_the_finalizer() {
    let stage = Stage::with_spec("leaving", json!({"limits": {"concurrency": 1}})).await;
    for (name, finalizers) in [("free", json!([])), ("held", json!(["puppet.test/held"]))] {
        stage.put(name, json!({"metadata": {"finalizers": finalizers}})).await;
        stage.script(name, json!([])).await;
        stage.barrier().await;
        let before = stage.answers(name).len();
        stage.put(name, json!({"metadata": {"labels": {"puppet": null}}})).await;
        stage.barrier().await;
        stage.put(name, json!({"data": {"later": "edit"}})).await;
        stage.barrier().await;
        assert_eq!(stage.answers(name).len() - before, if name == "held" { 2 } else { 1 }, "{name}");
        assert!(!stage.said(name).iter().any(|said| said["at"] == "deleted"));
    }
    stage.kube.delete(CONFIG_MAP, "leaving/barrier").await;
    stage.until_said("barrier", json!({"at": "deleted"})).await;
}

#[tokio::test]
async fn a_timer_runs_the_key_again_with_its_memo_until_a_swap_drops_that() {
    let stage = Stage::new("timed").await;
    stage.script_with("ticker", json!([]), json!({"again": "50ms"})).await;
    stage.until_said("ticker", json!({"at": "begin", "answers": 3})).await;
    stage.edit(json!({"config": {"tag": "new"}})).await;
    stage.until_said("ticker", json!({"at": "begin", "tag": "new", "answers": null})).await;
}

#[tokio::test]
async fn the_example_controller_copies_a_config_map_and_fixes_the_copy() {
    let stage = Stage::empty("example", &[]).await;
    let deploy = [
        "deploy",
        &guest("rust-controller"),
        "--config",
        &file("example.yaml", "namespace: example"),
        "--name=example",
        "--label=test=example",
        "--yes",
        "--kubeconfig",
        &stage.kube.kubeconfig,
    ];
    wasmfleet(&deploy).await.unwrap();
    stage.put("source", json!({"metadata": {"labels": {"example.wasmfleet.dev/copy": ""}}, "data": {"v": "1"}})).await;
    let copied = async |value| stage.kube.until(CONFIG_MAP, "example/source-copy", json!({"data": {"v": value}})).await;
    copied("1").await;
    stage.put("source", json!({"data": {"v": "2"}})).await;
    copied("2").await;
    stage.put("source-copy", json!({"data": {"v": "edited"}})).await;
    let first = copied("2").await;
    stage.kube.delete(CONFIG_MAP, "example/source-copy").await;
    until("a new copy", async || copied("2").await, |copy| copy["metadata"]["uid"] != first["metadata"]["uid"]).await;
    stage.kube.delete(CONFIG_MAP, "example/source").await;
    stage.kube.until_gone(CONFIG_MAP, "example/source-copy").await;
}
