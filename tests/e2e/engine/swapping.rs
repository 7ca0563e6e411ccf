//! Revisions that come and go.

use serde_json::{Value, json};

use crate::support::kube::*;
use crate::support::proxy::Fault;
use crate::support::stage::{Stage, digest};
use crate::support::{assert_has, guest, until};

/// A valid component that exports nothing.
const OTHER_WORLD: &[u8] = b"\0asm\x0d\0\x01\0";

/// Specs that do not load, each with the reason and the cause that the status must give.
async fn bad_revisions(stage: &Stage) -> Vec<(Value, &'static str, &'static str)> {
    let stored = async |bytes: &[u8]| json!({"source": stage.kube.store(&digest(bytes), bytes).await});
    let truncated = &std::fs::read(guest("puppet")).unwrap()[..5000];
    vec![
        (json!({"source": {"builtin": "absent"}}), "UnknownBuiltin", "no builtin module \"absent\""),
        (
            json!({"source": {"stored": {"digest": digest(b"never uploaded")}}}),
            "SourceUnavailable",
            "not stored in this cluster",
        ),
        (
            json!({"source": stage.kube.store(&digest(b"other bytes"), OTHER_WORLD).await}),
            "SourceUnavailable",
            "is damaged",
        ),
        (stored(b"#!/bin/sh").await, "InvalidComponent", "not a WebAssembly component"),
        (stored(b"\0asm\x01\0\0\0").await, "InvalidComponent", "core module"),
        (stored(truncated).await, "InvalidComponent", "does not compile"),
        (stored(OTHER_WORLD).await, "InvalidComponent", "not built for a world"),
        (json!({"config": {"namespace": stage.name, "colour": "red"}}), "DescribeFailed", "unknown field `colour`"),
        (json!({"config": {"namespace": 7}}), "DescribeFailed", "namespace: invalid type"),
        (json!({"permissions": []}), "PrimaryUnusable", "list configmaps in namespace"),
        (json!({"permissions": [{"resources": ["pods"], "verbs": ["get"]}]}), "InvalidSpec", "permissions[0]"),
        (json!({"limits": {"memory": "1Ki"}}), "InvalidSpec", "limits.memory"),
    ]
}

#[tokio::test]
async fn a_module_that_does_not_load_at_start_up_names_the_cause_and_stops_no_other() {
    let mut stage = Stage::new("bad-start").await;
    stage.host.stop().await;
    let bad = bad_revisions(&stage).await;
    for (index, (spec, ..)) in bad.iter().enumerate() {
        stage.add_module(&format!("bad-start-{index}"), stage.puppet_spec(spec.clone())).await;
    }
    stage.restart(&[]).await;
    for (index, (_, reason, cause)) in bad.iter().enumerate() {
        let module = stage
            .kube
            .until_message(MODULE, &format!("bad-start-{index}"), &format!("Ready=False/{reason}"), cause)
            .await;
        assert!(module["status"]["active"].is_null());
    }
    stage.barrier().await;
}

#[tokio::test]
async fn a_swap_that_does_not_load_changes_nothing_but_the_status_even_across_a_restart() {
    let mut stage = Stage::new("bad-swap").await;
    let active = stage.until_module("Ready=True", "").await["status"]["active"].clone();
    stage.script("idle", json!([])).await;
    stage.until_answers("idle", json!([])).await;

    for (overrides, reason, cause) in bad_revisions(&stage).await {
        let mut patch = stage.puppet_spec(overrides);
        // A merge patch has to undo the previous case by name.
        for (map, keys) in [("source", &["builtin", "stored"][..]), ("config", &["colour"]), ("limits", &["memory"])] {
            keys.iter().for_each(|key| patch[map][key] = patch[map][key].clone());
        }
        stage.edit(patch).await;
        let module = stage.until_module(&format!("Ready=False/{reason}"), cause).await;
        assert_eq!(module["status"]["active"], active);
        stage.barrier().await;
    }
    assert_eq!(stage.answers("idle").len(), 1);

    stage.restart(&[]).await;
    stage.barrier().await;
    assert_eq!(stage.until_module("Ready=False", "stays active").await["status"]["active"], active);
}

#[tokio::test]
async fn a_key_never_runs_in_two_revisions_at_once_and_other_keys_do_not_wait_for_it() {
    let stage = Stage::empty("overlap", &["--request-timeout=2m"]).await;
    stage.add_puppet("overlap", json!({"config": {"namespace": "overlap", "tag": "old"}})).await;
    let held = stage.proxy.inject(Fault::Hold, |seen| seen.path.ends_with("/gate"));
    stage.script("slow", json!([{"get": {"name": "gate", "live": true}}])).await;
    stage.script("quick", json!([])).await;
    stage.proxy.until_seen(1, |seen| seen.path.ends_with("/gate")).await;

    stage.edit(json!({"config": {"tag": "new"}})).await;
    stage.until_said("quick", json!({"at": "end", "tag": "new"})).await;
    stage.barrier().await;
    drop(held);
    let said = until("both reconciles", async || stage.said("slow"), |said| said.len() >= 4).await;
    let step = |at, tag| json!({"at": at, "tag": tag});
    assert_has(
        &json!(said),
        json!([step("begin", "old"), step("end", "old"), step("begin", "new"), step("end", "new")]),
    );
}

#[tokio::test]
async fn a_withdrawn_permission_takes_effect_with_the_swap() {
    let stage = Stage::new("withdrawn").await;
    stage.script("reader", json!([{"get": {"name": "absent"}}])).await;
    stage.until_answers("reader", json!([null])).await;
    let mut list_only = stage.own_config_maps();
    list_only["verbs"] = json!(["list"]);
    stage.edit(json!({"permissions": [list_only]})).await;
    stage.until_answers("reader", json!([{"case": "denied"}])).await;
}

#[tokio::test]
async fn a_suspended_module_runs_nothing_and_catches_up_when_it_is_resumed() {
    let stage = Stage::new("suspended").await;
    stage.script("goes", json!([])).await;
    stage.until_answers("goes", json!([])).await;
    stage.edit(json!({"suspend": true})).await;
    stage.until_module("Ready=False/Suspended", "").await;

    stage.script("comes", json!([])).await;
    stage.kube.delete(CONFIG_MAP, "suspended/goes").await;
    until("both keys to wait", async || stage.host.metric("workqueue_depth", "").await, |depth| *depth == Some(2.0))
        .await;
    assert_eq!(stage.host.reconciles("puppet").await, 1.0);
    stage.edit(json!({"suspend": false})).await;
    stage.until_answers("comes", json!([])).await;
    stage.until_said("goes", json!({"at": "deleted"})).await;
}

#[tokio::test]
async fn deleting_a_module_stops_it_and_touches_nothing_that_it_made() {
    let stage = Stage::new("deleted").await;
    stage
        .script_with("maker", json!([{"create": {"body": {"metadata": {"name": "made"}}}}]), json!({"again": "20ms"}))
        .await;
    let made = stage.kube.uid(CONFIG_MAP, "deleted/made").await;
    stage.kube.delete(MODULE, "deleted").await;
    stage.host.until_logged("the module has stopped").await;
    let reconciles = stage.said("maker").len();
    stage.add_neighbour("deleted-neighbour").await;
    assert_eq!((stage.said("maker").len(), stage.kube.uid(CONFIG_MAP, "deleted/made").await), (reconciles, made));

    stage.add_puppet("deleted", json!({})).await;
    stage.barrier().await;
}
