//! A policy is never absent by accident.

use serde_json::json;

use super::mechanism::{POINT, asking, until_error};
use crate::support::kube::*;
use crate::support::proxy::Fault;
use crate::support::stage::{Stage, config_maps_in, start_plane};
use crate::support::{assert_contains, assert_has, until};

async fn select(stage: &Stage, module: &str, label: &str) {
    stage.kube.patch(MODULE, module, json!({"metadata": {"labels": {"test": label}}})).await;
}

#[tokio::test]
async fn a_module_that_a_later_release_wrote_keeps_its_policies_through_a_restart_and_says_what_is_not_understood() {
    let plane = start_plane("later").await;
    let mut stage = Stage::on(Kube::of(&plane).await, "later", &[]).await;
    stage.add_puppet("later", json!({"permissions": [config_maps_in("later"), {"points": [POINT]}]})).await;
    stage.add_policy("later-p", json!({"append": " and checked"}), json!({"point": POINT})).await;
    stage.script("asks", json!([{"consult": POINT}])).await;
    stage.until_answers("asks", json!(["as it was and checked"])).await;

    let mut crd = stage.kube.get(CRD, "modules.wasmfleet.dev").await;
    let schema = crd.pointer_mut("/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties").unwrap();
    schema["policies"]["items"]["properties"]["later"] = json!({"type": "boolean"});
    stage.kube.patch(CRD, "modules.wasmfleet.dev", crd).await;
    let later = json!([{"name": "puppet", "point": POINT, "later": true}]);
    let edit = async || stage.kube.patch(MODULE, "later-p", json!({"spec": {"policies": later}})).await;
    until("the new field to be kept", edit, |module| module["spec"]["policies"] == later).await;
    stage.restart(&[]).await;
    stage.kube.until_message(MODULE, "later-p", "Ready=False/Unreadable", "unknown field `later`").await;
    stage.barrier().await;
    stage.until_answers("asks", json!(["as it was and checked"])).await;
    assert!(!stage.answers("asks").contains(&json!(["as it was"])));
    assert_contains(stage.kube.wasmfleet(&["status"]).await.unwrap(), "later-p: Unreadable");

    // With no earlier revision to serve, and a status that is not understood either, it fails closed.
    stage.host.stop().await;
    stage.kube.patch_status(MODULE, "later-p", json!({"active": {"revision": {"policies": later}}})).await;
    stage.start_again(&[]).await;
    until_error(&stage, "asks", "policy-failed", "later-p/puppet").await;
    let module = stage
        .kube
        .until(MODULE, "later-p", json!({"status": {"conditions": [{"type": "Ready"}, {"type": "Attached"}]}}))
        .await;
    assert_has(&module["status"]["active"]["revision"], json!({"policies": later}));
    assert!(!stage.answers("asks").contains(&json!(["as it was"])));
}

#[tokio::test]
async fn a_module_that_is_deselected_and_put_back_at_once_serves() {
    let stage = asking("flicker").await;
    stage.add_policy("flicker-p", json!({"append": " and checked"}), json!({"point": POINT})).await;
    stage.until_answers("asks", json!(["as it was and checked"])).await;
    // While its status write hangs, the supervisor does not see the Module leave.
    let held = stage.proxy.inject(Fault::Hold, |seen| seen.writes("/flicker-p/status"));
    stage.kube.patch(MODULE, "flicker-p", json!({"spec": {"logLevel": "Info"}})).await;
    until("the status write", async || held.has_struck(), |has_struck| *has_struck).await;
    for label in ["elsewhere", "flicker"] {
        let before = stage.answers("asks").pop();
        select(&stage, "flicker-p", label).await;
        until("another answer", async || stage.answers("asks").pop(), |latest| *latest != before).await;
    }
    drop(held);
    stage.edit(json!({"config": {"tag": "after"}})).await;
    stage.until_said("asks", json!({"tag": "after", "answers": ["as it was and checked"]})).await;
}

#[tokio::test]
async fn a_deselected_policy_fails_closed_even_after_a_restart_until_another_host_takes_it() {
    let mut stage = asking("stranded").await;
    stage.add_policy("stranded-p", json!({"deny": "no"}), json!({"point": POINT})).await;
    until_error(&stage, "asks", "refused", "").await;
    let before = stage.answers("asks").len();
    select(&stage, "stranded-p", "stranded-other").await;
    until_error(&stage, "asks", "policy-failed", "no longer selects").await;
    stage.kube.until_message(MODULE, "stranded-p", "Ready=False/Deselected", "fails its policies").await;
    stage.restart(&[]).await;
    stage.barrier().await;
    until_error(&stage, "asks", "policy-failed", "no longer selects").await;
    assert!(!stage.answers("asks")[before..].contains(&json!(["as it was"])));

    let _other = Stage::empty("stranded-other", &[]).await;
    stage.until_answers("asks", json!(["as it was"])).await;
    stage.kube.until_condition(MODULE, "stranded-p", "Ready=True").await;
}

#[tokio::test]
async fn a_policy_that_a_new_selector_leaves_out_fails_closed_also_after_a_further_restart() {
    let mut stage = asking("left-out").await;
    stage.add_policy("left-out-p", json!({"deny": "no"}), json!({"point": POINT})).await;
    until_error(&stage, "asks", "refused", "").await;
    stage.kube.patch(MODULE, "left-out", json!({"metadata": {"labels": {"kept": "yes"}}})).await;
    *stage.flags.last_mut().unwrap() += ",kept=yes";
    for _restart in 0..2 {
        stage.restart(&[]).await;
        stage.barrier().await;
        until_error(&stage, "asks", "policy-failed", "no longer selects").await;
        assert_ne!(stage.answers("asks").last(), Some(&json!(["as it was"])));
    }
    stage.kube.until_message(MODULE, "left-out-p", "Ready=False/Deselected", "fails its policies").await;
}
