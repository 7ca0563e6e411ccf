//! What it takes to become Proven.

use serde_json::{Value, json};

use super::rollback::{revision, with_key};
use crate::support::kube::*;
use crate::support::proxy::{Fault, Proxy};
use crate::support::stage::{Stage, config_maps_in, plane};
use crate::support::{assert_contains, condition};

fn at_once(mut spec: Value) -> Value {
    spec["probation"] = json!({"period": "1ms"});
    spec
}

async fn assert_unproven(stage: &Stage, cause: &str) {
    let module = stage.until_module("Tried=False", cause).await;
    assert_eq!(condition(&module["status"], "Proven")["status"], "Unknown");
}

#[tokio::test]
async fn a_slip_in_a_permission_is_evaluated_with_the_last_good_revisions_own_also_a_second_time() {
    let stage = Stage::empty("slip", &[]).await;
    let granting = |resource: &str| {
        let rule = json!({"apiGroups": ["apps"], "resources": [resource], "namespaces": ["slip"], "verbs": ["list"]});
        let config =
            json!({"namespace": "slip", "onPass": [{"list": {"apiVersion": "apps/v1", "kind": "StatefulSet"}}]});
        at_once(json!({"permissions": [stage.own_config_maps(), rule], "config": config}))
    };
    stage.script("key", json!([])).await;
    stage.add_puppet("slip", granting("statefulsets")).await;
    let good = stage.until_module("Proven=True", "").await["status"]["active"]["id"].take();
    for typo in ["statefulset", "statefullsets"] {
        stage.edit(granting(typo)).await;
        let module = stage.until_module("Ready=False/RolledBack", "statefulsets").await;
        assert_eq!(module["status"]["lastGood"]["id"], good);
        stage.until_module("Passing=False", "").await;
    }
}

#[tokio::test]
async fn a_first_revision_is_proven_only_once_its_keys_pass_and_so_is_one_that_fails_just_as_that_did() {
    let stage = Stage::empty("first", &[]).await;
    stage.script("key", json!([{"panic": "planted"}])).await;
    stage.add_puppet("first", at_once(json!({}))).await;
    assert_unproven(&stage, "planted").await;
    stage.edit(revision("second", json!([]))).await;
    assert_unproven(&stage, "no key has succeeded").await;
    let refusal = stage.kube.wasmfleet(&["rollback", "first", "--yes"]).await.unwrap_err();
    assert_contains(refusal, "serves, but fails, and stays on probation");
    assert_unproven(&stage, "planted").await;
    stage.script("key", json!([])).await;
    stage.until_module("Proven=True", "").await;
}

#[tokio::test]
async fn a_key_that_passed_before_and_fails_keeps_the_probation_open_whoever_is_to_blame() {
    let mut stage = with_key("unexplained").await;
    let patch = |body| json!([{"patch": {"name": "key", "body": body}}]);
    stage.script("other", json!([])).await;
    stage.script_with("writer", patch(json!({})), json!({"strict": ""})).await;
    stage.until_answers("writer", json!(["done"])).await;
    let refusals = stage.proxy.inject(Fault::Refuse(422), |seen| seen.writes("/configmaps/key"));
    stage.edit(at_once(revision("new", json!([])))).await;
    assert_unproven(&stage, "unexplained/writer").await;

    // A new host does not know how the key did before.
    stage.restart(&[]).await;
    stage.edit(revision("newer", json!([]))).await;
    assert_unproven(&stage, "unexplained/writer").await;
    drop(refusals);
    stage.script("writer", json!([])).await;
    stage.until_module("Proven=True", "").await;
}

#[tokio::test]
async fn a_dead_cluster_ends_the_probation_and_is_named_unless_only_the_new_revision_needs_it() {
    let far = Proxy::to(&plane().await.host_kubeconfig).await;
    let mut stage = Stage::empty("dead", &[&format!("--cluster=far={}", far.kubeconfig)]).await;
    let mut remote = config_maps_in("dead");
    remote["cluster"] = json!("far");
    let read_far = json!([{"get": {"cluster": "far", "name": "any"}}]);
    stage.script("near", json!([])).await;
    stage.script_with("far", read_far.clone(), json!({"strict": "", "again": "1s"})).await;
    stage.add_puppet("dead", json!({"permissions": [stage.own_config_maps(), remote]})).await;
    stage.until_module("Proven=True", "").await;

    let _dead = far.inject(Fault::Disconnect, |_| true);
    far.cut("");
    stage.until_module("Passing=False", "dead/far").await;
    stage.edit(at_once(revision("new", json!([])))).await;
    stage.until_module("Tried=Unknown/Outage", "dead/far").await;
    stage.until_module("Proven=True", "not tried: puppet dead/far: ").await;
    stage.restart(&[]).await;
    stage.barrier().await;
    assert_contains(stage.kube.wasmfleet(&["status", "dead"]).await.unwrap(), "not tried: puppet dead/far");

    stage.edit(revision("needy", read_far)).await;
    assert_unproven(&stage, "cluster far").await;
}

#[tokio::test]
async fn a_policy_that_loses_a_permission_is_rolled_back() {
    let stage = Stage::new("narrow-policy").await;
    let (name, script) = ("narrow-policy-p", json!({"steps": [{"list": {"namespace": "narrow-policy"}}]}));
    stage.add_policy(name, script, json!({"point": "write"})).await;
    stage.kube.until_condition(MODULE, name, "Proven=True").await;
    stage.script_with("writer", json!([{"patch": {"name": "writer", "body": {}}}]), json!({"again": "50ms"})).await;
    stage.until_answers("writer", json!(["done"])).await;
    stage.kube.patch(MODULE, name, json!({"spec": {"permissions": [config_maps_in("none")]}})).await;
    stage.kube.until_message(MODULE, name, "Ready=False/RolledBack", "configmaps").await;
}

#[tokio::test]
async fn a_revision_that_selects_nothing_any_more_is_proven_only_if_the_terms_allow_for_it() {
    let stage = with_key("emptied-out").await;
    let permissions = [stage.own_config_maps(), config_maps_in("emptied-otu")];
    stage.edit(at_once(json!({"config": {"namespace": "emptied-otu"}, "permissions": permissions}))).await;
    assert_unproven(&stage, "it selects no object, and the last good revision selects 1").await;
    stage.edit(json!({"probation": {"maxFailingKeys": 1}})).await;
    stage.until_module("Proven=True", "").await;
}
