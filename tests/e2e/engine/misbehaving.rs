//! A guest that misbehaves fails its own reconcile and no other.

use serde_json::json;

use crate::support::kube::*;
use crate::support::proxy::Fault;
use crate::support::stage::Stage;
use crate::support::{assert_contains, assert_has, host, until};

#[tokio::test]
async fn a_panic_reaches_the_log_and_the_status_and_other_keys_carry_on() {
    let stage = Stage::new("panics").await;
    stage.script("bad", json!([{"panic": "the teapot is empty"}])).await;
    let module = stage.until_module("Passing=False/Trapped", "the teapot is empty").await;
    assert_has(&module["status"]["lastTrap"], json!({"controller": "puppet", "key": "panics/bad"}));
    assert_contains(&module["status"]["lastTrap"]["message"], "panicked at tests/puppet/src/step.rs");
    stage.host.until_logged("the teapot is empty").await;
    assert_contains(
        host::wasmfleet(&["status", "panics", "--kubeconfig", &stage.kube.kubeconfig]).await.unwrap(),
        "the teapot is empty",
    );
    stage.barrier().await;

    stage.script("bad", json!([])).await;
    let module = stage.until_module("Passing=True", "").await;
    assert_contains(&module["status"]["lastTrap"]["message"], "the teapot is empty");
}

#[tokio::test]
async fn a_guest_that_eats_memory_is_stopped_at_its_limit() {
    let stage = Stage::with_spec("glutton", json!({"limits": {"memory": "32Mi"}})).await;
    stage.script("bad", json!(["eat"])).await;
    stage.until_module("Passing=False/Trapped", "memory limit of 32 MiB").await;
    stage.barrier().await;
}

#[tokio::test]
async fn on_one_thread_a_spinning_and_a_waiting_guest_stop_at_the_deadline_and_the_rest_carries_on() {
    let mut stage = Stage::empty("deadline", &[]).await;
    stage.restart(&[("TOKIO_WORKER_THREADS", "1")]).await;
    let probe = json!({"nonResourceURLs": ["/livez"], "verbs": ["get"]});
    stage
        .add_puppet("deadline", json!({"permissions": [stage.own_config_maps(), probe], "limits": {"timeout": "3s"}}))
        .await;
    stage.add_neighbour("deadline-neighbour").await;

    let _hang = stage.proxy.inject(Fault::Hold, |seen| seen.path == "/livez");
    stage.script("waits", json!([{"probe": "/livez"}])).await;
    stage.script("spins", json!(["spin"])).await;
    stage.host.until_logged("still running at its time limit of 3s").await;
    stage.host.until_logged("still waiting in read.probe at its time limit of 3s").await;

    // From here on it spins for longer than the test waits, so nothing can slip into a pause between two reconciles.
    stage.edit(json!({"config": {"tag": "endless"}, "limits": {"timeout": "1h"}})).await;
    stage.until_said("spins", json!({"at": "begin", "tag": "endless"})).await;
    stage.script("deadline-neighbour/fine", json!([{"get": {"name": "fine", "live": true}}])).await;
    stage.until_answers("fine", json!([{}])).await;
    stage.barrier().await;
    assert_eq!(stage.host.probe("/readyz").await.0, 200);
}

#[tokio::test]
async fn a_key_that_keeps_triggering_itself_is_slowed_and_reported() {
    let stage = Stage::new("restless").await;
    stage.script("bad", json!(["stamp"])).await;
    stage.until_module("Passing=False/SelfWaking", "restless/bad").await;
    let slowed = async || stage.host.metric("wasmfleet_slowed_passes_total", "").await;
    until("the waits to grow", slowed, |slowed| *slowed >= Some(5.0)).await;
    assert!(stage.answers("bad").len() < 40, "{} reconciles", stage.answers("bad").len());
}

#[tokio::test]
async fn a_failing_key_backs_off_and_is_named_until_it_recovers() {
    let stage = Stage::new("failing").await;
    stage.script_with("bad", json!([{"patch": {"name": "absent", "body": {}}}]), json!({"strict": ""})).await;
    stage.until_module("Passing=False/Failed", r#"puppet failing/bad: configmaps "absent" not found"#).await;
    stage.put("absent", json!({})).await;
    stage.until_module("Passing=True", "").await;
    assert!(stage.answers("bad").len() < 20, "{} reconciles", stage.answers("bad").len());
}

#[tokio::test]
async fn a_guest_cannot_flood_the_log_nor_forge_a_line_in_it() {
    let stage = Stage::new("flood").await;
    stage.script("bad", json!([{"log": ["noise\nforged", 50_000]}])).await;
    stage.host.until_reconciles("puppet", 1.0).await;
    let log = stage.host.log();
    assert_contains(&log, "logs too much");
    assert!((1000..10_000).contains(&log.matches(r"noise\nforged").count()));
    assert!(!log.lines().any(|line| line.starts_with("forged")));
}

#[tokio::test]
async fn a_guest_that_hangs_or_reads_in_describe_does_not_load() {
    let stage = Stage::empty("describing", &[]).await;
    for (name, step, cause) in [
        ("describing", json!("spin"), "time limit"),
        ("describing-too", json!({"list": {}}), "describe cannot reach a cluster"),
    ] {
        let spec = json!({"config": {"namespace": "describing", "onDescribe": [step]}, "limits": {"timeout": "2s"}});
        stage.add_module(name, stage.puppet_spec(spec)).await;
        stage.kube.until_message(MODULE, name, "Ready=False/DescribeFailed", cause).await;
    }
}

#[tokio::test]
async fn waiting_behind_a_spinning_key_does_not_count_against_another_keys_time() {
    let stage = Stage::with_spec("queued", json!({"limits": {"timeout": "5s", "concurrency": 1}})).await;
    let held = stage.proxy.inject(Fault::Hold, |seen| seen.path.ends_with("/gate"));
    stage.script("good", json!([{"get": {"name": "gate", "live": true}}])).await;
    stage.proxy.until_seen(1, |seen| seen.path.ends_with("/gate")).await;
    stage.script("spins", json!(["spin"])).await;
    stage.until_said("spins", json!({"at": "begin"})).await;
    drop(held);
    stage.until_answers("good", json!([null])).await;
    assert_eq!(stage.said("good").len(), 2, "its first reconcile reached its end");
}

#[tokio::test]
async fn no_reconcile_finds_what_an_earlier_one_left_in_memory() {
    let stage = Stage::new("scribbled").await;
    for name in ["first", "second", "third"] {
        stage.script(name, json!(["scribble", "scribble"])).await;
        stage.until_answers(name, json!([1, 7 * ((1 << 14) + 1)])).await;
    }
}
