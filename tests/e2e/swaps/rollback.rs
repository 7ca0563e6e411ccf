//! Probation, and going back.

use serde_json::{Value, json};

use crate::support::proxy::Fault;
use crate::support::stage::Stage;
use crate::support::{assert_contains, assert_has, condition, until};

pub async fn with_key(name: &'static str) -> Stage {
    let stage = Stage::new(name).await;
    stage.script("key", json!([])).await;
    stage.until_answers("key", json!([])).await;
    stage.until_module("Proven=True", "").await;
    stage
}

pub fn revision(tag: &str, steps: Value) -> Value {
    json!({"config": {"tag": tag, "onPass": steps}})
}

#[tokio::test]
async fn a_revision_that_traps_spins_or_fails_is_rolled_back_and_stays_so_without_an_edit_of_the_spec() {
    let mut stage = with_key("rolled-back").await;
    let good = stage.active().await["id"].take();
    for (step, cause) in [
        (json!({"panic": "planted"}), "planted"),
        (json!("spin"), "time"),
        (json!({"poll": {"name": "absent", "live": true}}), "time"),
        (json!({"delete": {"kind": "Secret", "name": "any"}}), "secrets"),
    ] {
        let mut spec = revision("bad", json!([step]));
        spec["limits"] = json!({"timeout": "3s"});
        let edited = stage.edit(spec).await;
        let module = stage.until_module("Ready=False/RolledBack", cause).await;
        assert_eq!((&module["spec"], &module["status"]["active"]["id"]), (&edited["spec"], &good));
        stage.barrier().await;
    }
    assert_eq!(stage.host.metric("wasmfleet_rollbacks_total", "failures").await, Some(4.0));
    stage.kube.until_event("default", "rolled-back", "RolledBack").await;

    let attempts = |stage: &Stage| stage.said("key").iter().filter(|said| said["tag"] == "bad").count();
    let before = attempts(&stage);
    stage.restart(&[]).await;
    stage.barrier().await;
    assert_eq!(attempts(&stage), before);
    assert_contains(stage.kube.wasmfleet(&["status", "rolled-back"]).await.unwrap(), "RolledBack");
    stage.kube.wasmfleet(&["rollback", "rolled-back"]).await.unwrap();
    assert_has(
        &stage.until_module("Proven=True", "").await,
        json!({"spec": {"config": {"tag": null}}, "status": {"active": {"id": good}}}),
    );
}

#[tokio::test]
async fn neither_an_outage_nor_a_key_that_failed_before_nor_failures_within_the_threshold_are_held_against_a_revision()
{
    let stage = with_key("acquitted").await;
    stage.script("broken", json!([{"panic": "in every revision"}])).await;
    stage.until_module("Passing=False", "in every revision").await;
    let outage = stage.proxy.inject(Fault::Refuse(500), |seen| seen.path.ends_with("/gate"));
    let mut spec = revision("new", json!([{"get": {"name": "gate", "live": true}}]));
    spec["probation"] = json!({"period": "1ms"});
    stage.edit(spec).await;
    until(
        "many failures",
        async || stage.said("key").iter().filter(|said| said["tag"] == "new").count(),
        |reconciles| *reconciles > 8,
    )
    .await;
    stage.until_module("Proven=Unknown/OnProbation", "").await;
    drop(outage);
    let proven = stage.until_module("Proven=True", "").await;
    assert_has(&proven["status"], json!({"lastGood": {"revision": {"config": {"tag": "new"}}}, "rejected": null}));

    let mut spec = revision("tolerated", json!([{"panic": "planted"}]));
    spec["probation"] = json!({"maxFailingKeys": 1});
    stage.edit(spec).await;
    assert_eq!(condition(&stage.until_module("Proven=True", "").await["status"], "Ready")["status"], "True");

    for (flags, tag) in
        [(vec![], json!("new")), (vec!["--to", proven["status"]["history"][0]["id"].as_str().unwrap()], json!(null))]
    {
        stage.kube.wasmfleet(&[&["rollback", "acquitted"], &flags[..]].concat()).await.unwrap();
        assert_eq!(stage.active().await["revision"]["config"]["tag"], tag);
    }
    assert_contains(
        stage.kube.wasmfleet(&["rollback", "acquitted", "--to=absent"]).await.unwrap_err(),
        "no revision absent",
    );
}

#[tokio::test]
async fn a_rollback_does_not_bring_back_a_permission_that_the_spec_has_withdrawn() {
    let stage = Stage::new("narrowed").await;
    stage.script("key", json!([{"get": {"name": "absent"}}])).await;
    stage.until_answers("key", json!([null])).await;
    let mut spec = revision("bad", json!([{"panic": "planted"}]));
    spec["permissions"] = json!([stage.own_config_maps()]);
    spec["permissions"][0]["verbs"] = json!(["list"]);
    stage.edit(spec).await;
    stage.until_module("Ready=False/RolledBack", "").await;
    stage.until_answers("key", json!([{"case": "denied"}])).await;
}

#[tokio::test]
async fn a_host_that_is_killed_at_any_step_of_a_swap_comes_back_with_exactly_one_revision_serving() {
    let mut stage = with_key("killed").await;
    stage.edit(json!({"probation": {"period": "1ms"}})).await;
    let mut serving = String::new();
    // Before it has read the spec, before it has recorded anything, and after it has recorded the swap.
    for (round, (step, is_good)) in [0, 1, 2].into_iter().flat_map(|step| [(step, true), (step, false)]).enumerate() {
        let tag = round.to_string();
        let held = stage.proxy.inject(Fault::Disconnect, move |seen| step == 1 && seen.writes("/killed/status"));
        if step == 0 {
            stage.host.kill();
        }
        stage.edit(revision(&tag, if is_good { json!([]) } else { json!([{"panic": "planted"}]) })).await;
        match step {
            1 => stage.until_said("key", json!({"tag": tag})).await,
            2 => drop(stage.until_module(if is_good { "Ready=True" } else { "Ready=False" }, "").await),
            _ => {}
        }
        stage.host.kill();
        drop(held);
        stage.start_again(&[]).await;
        stage.until_module(if is_good { "Proven=True" } else { "Ready=False/RolledBack" }, "").await;
        serving = if is_good { tag } else { serving };
        stage.barrier().await;
        assert_eq!(stage.said("barrier").pop().unwrap()["tag"], serving);
        assert_eq!(stage.active().await["revision"]["config"]["tag"], serving);
    }
}

#[tokio::test]
async fn a_refusal_of_a_write_that_the_last_good_revision_would_make_too_is_not_held_against_a_revision() {
    let stage = with_key("same-write").await;
    let patch = |body| json!([{"patch": {"name": "key", "body": body}}]);
    let mut spec = revision("old", patch(json!({})));
    spec["probation"] = json!({"period": "1ms"});
    stage.edit(spec).await;
    stage.until_module("Proven=True", "").await;

    let is_patch = |seen: &crate::support::proxy::Seen| seen.writes("/configmaps/key");
    let refusals = stage.proxy.inject(Fault::Refuse(403), is_patch);
    stage.edit(revision("new", patch(json!({})))).await;
    stage.proxy.until_seen(stage.proxy.count(is_patch) + 8, is_patch).await;
    drop(refusals);
    stage.until_module("Proven=True", "").await;

    let _refusals = stage.proxy.inject(Fault::Refuse(403), is_patch);
    stage.edit(revision("other", patch(json!({"data": {"more": "1"}})))).await;
    stage.until_module("Ready=False/RolledBack", "").await;
}
