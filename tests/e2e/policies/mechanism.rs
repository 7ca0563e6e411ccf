//! Attaching, ordering, failing and swapping, at a controller's own point and at `write`.

use serde_json::{Value, json};

use crate::support::kube::*;
use crate::support::stage::{Stage, config_maps_in};
use crate::support::{assert_contains, until};

pub const POINT: &str = "puppet/words";

/// The key `asks` consults the point about the words "as it was".
pub async fn asking(name: &'static str) -> Stage {
    let stage = Stage::with_spec(name, json!({"permissions": [config_maps_in(name), {"points": [POINT]}]})).await;
    stage.script("asks", json!([{"consult": POINT}])).await;
    stage.until_answers("asks", json!(["as it was"])).await;
    stage
}

pub async fn until_error(stage: &Stage, key: &str, case: &str, cause: &str) {
    let fits = |answer: &Value| answer["case"] == case && answer["error"].to_string().contains(cause);
    until(cause, async || stage.answers(key).pop().unwrap_or_default()[0].take(), fits).await;
}

async fn attach(stage: &Stage, module: &str, mut attachment: Value) {
    (attachment["name"], attachment["point"]) =
        (json!("puppet"), attachment.get("point").cloned().unwrap_or(json!(POINT)));
    stage.kube.patch(MODULE, module, json!({"spec": {"policies": [attachment]}})).await;
}

#[tokio::test]
async fn policies_run_in_order_where_they_match_and_each_change_to_them_or_their_reads_triggers_the_asker() {
    let stage = asking("ordered").await;
    stage.add_policy("ordered-a", json!({"append": " a"}), json!({"point": POINT})).await;
    stage.add_policy("ordered-b", json!({"append": " b"}), json!({"point": POINT, "order": 1})).await;
    stage.until_answers("asks", json!(["as it was b a"])).await;
    attach(&stage, "ordered-b", json!({"point": "puppet/word"})).await;
    stage.kube.until_message(MODULE, "ordered-b", "Ready=False/UnknownPoint", "stays active").await;
    for (matched, words) in [
        (json!({"modules": ["other"]}), "as it was a"),
        (json!({"modules": ["ordered"]}), "as it was a b"),
        (json!({"objectSelector": {"matchLabels": {"a": "b"}}}), "as it was a"),
    ] {
        attach(&stage, "ordered-b", json!({"match": matched})).await;
        stage.until_answers("asks", json!([words])).await;
    }

    let script = json!({"deny": "it reads", "steps": [{"get": {"namespace": "ordered", "name": "rules"}}]});
    stage.kube.patch(MODULE, "ordered-a", json!({"spec": {"config": {"policy": script}}})).await;
    until_error(&stage, "asks", "refused", "the policy ordered-a/puppet denies this: it reads [null]").await;
    stage.put("rules", json!({"data": {"rule": "strict"}})).await;
    until_error(&stage, "asks", "refused", "strict").await;
    attach(&stage, "ordered-a", json!({"monitor": true})).await;
    stage.until_answers("asks", json!(["as it was"])).await;
    assert_contains(&stage.kube.until_event("ordered", "asks", "PolicyReport").await["message"], "would deny this");

    attach(&stage, "ordered-a", json!({})).await;
    until_error(&stage, "asks", "refused", "").await;
    stage.kube.delete(MODULE, "ordered-a").await;
    stage.until_answers("asks", json!(["as it was"])).await;
}

#[tokio::test]
async fn a_policy_that_gives_no_verdict_is_a_failure_unless_its_module_ignores_those() {
    let stage = asking("faulty").await;
    for (script, cause) in [
        (json!({"steps": ["spin"]}), "time"),
        (json!({"steps": [{"panic": "planted"}]}), "planted"),
        (json!({"set": ["", 7]}), "breaks the point's schema"),
        (json!({"steps": [{"delete": {"namespace": "faulty", "name": "asks"}}]}), "neither write"),
        (json!({"steps": [{"list": {"namespace": "default"}}]}), "configmaps"),
    ] {
        let seconds = if cause == "time" { 2 } else { 30 };
        stage.add_policy("faulty-policy", script, json!({"point": POINT, "timeoutSeconds": seconds})).await;
        until_error(&stage, "asks", "policy-failed", cause).await;
        attach(&stage, "faulty-policy", json!({"timeoutSeconds": 2, "failurePolicy": "Ignore"})).await;
        stage.until_answers("asks", json!(["as it was"])).await;
        stage.kube.delete(MODULE, "faulty-policy").await;
    }

    stage.add_module("faulty-name", stage.puppet_spec(json!({"config": {"namespace": "none"}, "permissions": [config_maps_in("none")], "policies": [{"name": "absent", "point": POINT}]}))).await;
    stage.kube.until_message(MODULE, "faulty-name", "Ready=False/UnknownPolicy", "it has puppet").await;
    until_error(&stage, "asks", "policy-failed", "faulty-name/absent").await;
    attach(&stage, "faulty-name", json!({"point": "puppet/word"})).await;
    stage.kube.until_message(MODULE, "faulty-name", "Attached=False/UnknownPoint", POINT).await;
    attach(&stage, "faulty-name", json!({"point": "writes"})).await;
    stage.kube.until_message(MODULE, "faulty-name", "Ready=False/InvalidSpec", "there is no point").await;
}

#[tokio::test]
async fn a_denial_never_reads_as_allow_in_a_swap_a_suspension_or_a_restart() {
    let mut stage = asking("steadfast").await;
    stage.add_policy("steadfast-z", json!({"deny": "0"}), json!({"point": POINT})).await;
    until_error(&stage, "asks", "refused", "").await;
    let start = stage.answers("asks").len();
    stage.script_with("asks", json!([{"consult": POINT}]), json!({"again": "20ms"})).await;
    let edit = async |stage: &Stage, spec| stage.kube.patch(MODULE, "steadfast-z", json!({"spec": spec})).await;
    for round in 1..5 {
        edit(&stage, json!({"config": {"policy": {"deny": format!("round {round}")}}})).await;
        until_error(&stage, "asks", "refused", &format!("round {round}")).await;
        let before = stage.answers("asks").len();
        stage.restart(&[]).await;
        until("more reconciles", async || stage.answers("asks").len(), |reconciles| *reconciles > before + 5).await;
    }
    edit(&stage, json!({"suspend": true})).await;
    until_error(&stage, "asks", "policy-failed", "suspended").await;
    assert_eq!(stage.answers("asks").split_off(start).iter().find(|answers| answers[0].is_string()), None);
}

#[tokio::test]
async fn a_policy_is_shadowed_diffed_and_rolled_back_like_a_controller() {
    let stage = asking("reviewed").await;
    stage.add_policy("reviewed-policy", json!({"append": " old"}), json!({"point": POINT})).await;
    stage.until_answers("asks", json!(["as it was old"])).await;
    let mut candidate = stage.kube.get(MODULE, "reviewed-policy").await["status"]["active"]["revision"].take();
    candidate["config"]["policy"] = json!({"deny": "stricter"});
    stage.kube.patch(MODULE, "reviewed-policy", json!({"spec": {"candidate": candidate}})).await;
    stage.kube.until(MODULE, "reviewed-policy", json!({"status": {"candidate": {"changes": 1}}})).await;
    assert_contains(stage.kube.wasmfleet(&["diff", "reviewed-policy"]).await.unwrap(), "+denied: stricter");
    assert_eq!(stage.answers("asks").pop(), Some(json!(["as it was old"])));

    stage
        .kube
        .patch(
            MODULE,
            "reviewed-policy",
            json!({"spec": {"candidate": null, "config": {"policy": {"steps": [{"panic": "planted"}]}}}}),
        )
        .await;
    stage.kube.until_message(MODULE, "reviewed-policy", "Ready=False/RolledBack", "planted").await;
    stage.until_answers("asks", json!(["as it was old"])).await;
}

#[tokio::test]
async fn a_write_policy_stops_the_writes_that_it_matches_and_never_the_hosts_own() {
    let stage = Stage::new("guarded").await;
    stage.put("kept", json!({})).await;
    let rule = json!({"apiGroups": ["*"], "resources": ["*"], "verbs": ["delete"]});
    stage
        .add_policy(
            "guarded-policy",
            json!({"deny": "not today"}),
            json!({"point": "write", "match": {"rules": [rule]}}),
        )
        .await;
    stage.script("writes", json!([{"delete": {"name": "kept"}}, {"patch": {"name": "kept", "body": {}}}])).await;
    stage.until_answers("writes", json!([{"case": "refused"}, "done"])).await;
    assert_contains(
        &stage.kube.until_event("guarded", "writes", "PolicyDenied").await["message"],
        "guarded-policy/puppet denies this: not today",
    );

    attach(&stage, "guarded-policy", json!({"point": "write"})).await;
    stage.until_answers("writes", json!([{"case": "refused"}, {"case": "refused"}])).await;
    stage.kube.until_condition(MODULE, "guarded-policy", "Ready=True").await;
    stage.kube.patch(MODULE, "guarded-policy", json!({"spec": {"config": {"policy": {"deny": null, "set": ["/name", "other"]}}, "probation": {"maxFailingKeys": 9}}})).await;
    until_error(&stage, "writes", "policy-failed", "only be allowed or denied").await;
    assert_eq!(stage.proxy.count(|seen| seen.method == "DELETE"), 0);
    stage.kube.delete(MODULE, "guarded-policy").await;
    stage.kube.until_gone(CONFIG_MAP, "guarded/kept").await;
}
