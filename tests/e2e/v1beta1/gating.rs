//! The points fleet/scores, fleet/health and fleet/gate.

use super::prelude::*;
use super::rolling::{images, set_image};
use super::staging::{external, stage};
use super::unaided::{changes, guarded};
use crate::policies::examples::sample;
use crate::support::fleet::job;

/// The spec of a sample, with this config and this match.
pub fn example(name: &str, config: Value, matching: Value) -> Value {
    let mut spec = sample(name)["spec"].take();
    (spec["config"][name], spec["policies"][0]["match"]) = (config, matching);
    spec
}

pub fn frozen(member: &str) -> Value {
    let labels = json!({key("member-name"): member});
    json!([{"name": "long", "timeZone": "Asia/Tokyo", "from": "2000-01-01", "until": "2100-01-01", "memberLabels": labels}])
}

async fn suspend(cluster: &Kube, module: &str, is_suspended: bool) {
    cluster.patch(MODULE, module, json!({"spec": {"suspend": is_suspended}})).await;
    cluster.until_condition(MODULE, module, if is_suspended { "Ready=False" } else { "Ready=True" }).await;
}

async fn refuse_c(hub: &Kube, name: &str, matching: Value) {
    let puppet = std::fs::read(crate::support::guest("puppet")).unwrap();
    let source = hub.store(&crate::support::stage::digest(&puppet), &puppet).await;
    let config = json!({"namespace": "none", "policy": {"subject": "c", "set": ["/failures", ["not today"]]}});
    let policies = json!([{"name": "puppet", "point": "fleet/gate", "match": matching}]);
    let permissions = [crate::support::stage::config_maps_in("none")];
    hub.attach(name, json!({"source": source, "config": config, "permissions": permissions, "policies": policies}))
        .await;
}

#[tokio::test]
async fn what_a_gate_has_failed_stays_failed_when_the_members_that_lack_it_are_dropped() {
    let fleet = Fleet::shared().await;
    let placement = guarded(&fleet, Scope::Cluster, "vetoed", "1h", json!({"policy": fixed(&["a", "b", "c"])})).await;
    placement.annotate(json!({"wasmfleet.dev/on-failure": "Halt"})).await;
    refuse_c(&fleet.hub, "vetoed", placement.label().await).await;
    set_image(&placement, "app:2").await;
    placement.until("RolloutStarted=False/RolloutFailed", "not today").await;
    placement.edit(json!({"policy": fixed(&["a", "b"])})).await;
    fleet.c.until_gone(DEPLOYMENT, &placement.inside("web")).await;
    assert_contains(placement.rollout(&["status"]).await.unwrap_err(), "Snapshot 1 failed");
}

#[tokio::test]
async fn a_broken_member_goes_back_although_a_freeze_keeps_the_repair_from_it() {
    let fleet = Fleet::shared().await;
    let placement = guarded(&fleet, Scope::Cluster, "stranded", "1h", json!({})).await;
    set_image(&placement, "app:2-fails").await;
    placement.until("RolloutStarted=False", "On a: Deployment").await;
    fleet.hub.attach("stranded", example("freeze", frozen("a"), placement.label().await)).await;
    set_image(&placement, "app:3").await;
    placement.until("RolloutStarted=False/RolloutHeld", "A gate holds a").await;
    placement.annotate(json!({"wasmfleet.dev/progress-deadline": "3s"})).await;
    until("a to go back", async || images(&fleet, &placement).await, |images| images[0] == "app:1").await;
    placement.annotate(json!({"wasmfleet.dev/progress-deadline": "1h"})).await;
    placement.until_members(&["RolloutHeld", "AllWorkAreAvailable", "AllWorkAreAvailable"]).await;
    assert_eq!(images(&fleet, &placement).await, ["app:1", "app:3", "app:3"]);
}

#[tokio::test]
async fn a_freeze_holds_its_member_and_a_gate_that_is_down_holds_all_and_rolls_none_back() {
    let fleet = Fleet::shared().await;
    let placement = guarded(&fleet, Scope::Cluster, "frozen", "1h", json!({})).await;
    fleet.hub.attach("frozen", example("freeze", frozen("a"), placement.label().await)).await;
    suspend(&fleet.hub, "frozen", true).await;
    set_image(&placement, "app:2").await;
    placement
        .until("RolloutStarted=False/RolloutHeld", "the policy frozen/freeze failed: its Module is suspended")
        .await;
    assert_eq!(images(&fleet, &placement).await, ["app:1"; 3]);

    suspend(&fleet.hub, "frozen", false).await;
    placement.until_members(&["RolloutHeld", "AllWorkAreAvailable", "AllWorkAreAvailable"]).await;
    placement
        .until("RolloutStarted=False/RolloutHeld", "A gate holds a until 2099-12-31T15:00:00Z: the freeze long is on")
        .await;
    assert_eq!(images(&fleet, &placement).await, ["app:1", "app:2", "app:2"]);

    // Without its gate, a placement that requires one does not move.
    placement.annotate(json!({"wasmfleet.dev/required-policies": "frozen/freeze"})).await;
    fleet.hub.delete(MODULE, "frozen").await;
    placement.until("Scheduled=False", "the required policy frozen/freeze is not attached").await;
    let says_so =
        |binding: &Value| text(&condition(&binding["status"], "RolloutStarted")["message"]).contains("required policy");
    until("the rollout to hold", async || placement.binding("a").await, says_so).await;
    placement.annotate(json!({"wasmfleet.dev/required-policies": null})).await;
    placement.until_complete(1).await;
}

#[tokio::test]
async fn a_gate_holds_a_run_by_its_placements_labels_and_one_that_fails_it_takes_its_members_back() {
    let fleet = Fleet::shared().await;
    let placement = fleet.placement(Scope::Namespaced, "gated-run").await;
    let stages = json!([stage("all", &["a", "b", "c"], json!({}))]);
    set_image(&placement, "app:1").await;
    placement.create(external(json!({}))).await;
    let matching = placement.label().await;
    fleet.hub.attach("gated-run", example("freeze", frozen("b"), matching.clone())).await;
    let run = placement.run("first", stages.clone(), json!({})).await;
    run.until("Progressing=False/UpdateRunWaiting", "A gate holds b").await;
    assert_eq!(images(&fleet, &placement).await, [json!("app:1"), Value::Null, Value::Null]);
    fleet.hub.delete(MODULE, "gated-run").await;
    placement.until_complete(0).await;

    refuse_c(&fleet.hub, "gated-run-puppet", matching).await;
    placement.annotate(json!({"wasmfleet.dev/on-failure": "Rollback"})).await;
    set_image(&placement, "app:2").await;
    placement.run("second", stages, json!({})).await.until("Succeeded=False", "a gate refused c: not today").await;
    assert_contains(placement.rollout(&["status"]).await.unwrap_err(), "error: Rolled back to snapshot 0");
    assert_eq!(changes(&fleet, DEPLOYMENT, &placement.inside("web")).await, [2, 2, 0]);
    assert!(super::rolling::spans(&placement).await[..2].concat().is_sorted());
}

#[tokio::test]
async fn pick_n_goes_by_the_scores_and_keeps_its_members_while_they_cannot_be_had() {
    let fleet = Fleet::shared().await;
    for (name, cost) in [("costly-1", "3"), ("costly-2", "1"), ("costly-3", "9")] {
        fleet.hub.add_played_member(name, json!({"cost": cost}), json!({})).await;
    }
    let placement = fleet.placement(Scope::Cluster, "costly").await;
    let mut policy = among_played("costly");
    (policy["placementType"], policy["numberOfClusters"]) = (json!("PickN"), json!(0));
    placement.create(json!({"policy": policy})).await;
    fleet.hub.attach("costly", example("cost", json!({"label": "cost"}), placement.label().await)).await;
    placement.annotate(json!({"wasmfleet.dev/required-policies": "cost"})).await;
    placement.edit(json!({"policy": {"numberOfClusters": 1}})).await;
    placement.until_picked(&["costly-2"]).await;
    placement.until("WorkSynchronized=True", "").await;
    assert_eq!(placement.binding("costly-2").await["spec"]["clusterDecision"]["clusterScore"]["affinityScore"], 100);

    suspend(&fleet.hub, "costly", true).await;
    placement.edit(json!({"policy": {"numberOfClusters": 2}})).await;
    placement.until("Scheduled=False", "the policy costly/cost failed").await;
    assert_has(&json!(placement.bindings().await), json!([{"spec": {"targetCluster": "costly-2", "state": "Bound"}}]));
    suspend(&fleet.hub, "costly", false).await;
    placement.until_picked(&["costly-1", "costly-2"]).await;
}

#[tokio::test]
async fn a_job_that_fails_rolls_back_and_a_health_policy_that_is_down_neither_does_that_nor_hurries_a_change() {
    let fleet = Fleet::shared().await;
    let placement = guarded(&fleet, Scope::Cluster, "judged", "1h", json!({})).await;
    let bystander = guarded(&fleet, Scope::Cluster, "unjudged", "1h", json!({})).await;
    // A match by namespace would take in every cluster-scoped object, and so the other tests' Namespaces.
    let matching = json!({"objectSelector": {"matchLabels": {"test": "judged"}}});
    for member in fleet.members() {
        member.patch(DEPLOYMENT, &placement.inside("web"), labelled("judged")).await;
        member.attach("judged", example("readiness", json!({}), matching.clone())).await;
    }
    let key = placement.inside("migrate");
    let mut failing = job(&key, "job:fails");
    failing["metadata"]["labels"] = json!({"test": "judged"});
    fleet.hub.create(JOB, &key, failing).await;
    placement.until("RolloutStarted=False", "On a: Job judged/migrate: it has not completed").await;
    // The member's own controller gives the Job up.
    fleet.a.patch(JOB, &key, json!({"spec": {"activeDeadlineSeconds": 1}})).await;
    placement.until("RolloutStarted=False/RolledBack", "on a, Job judged/migrate: Failed is True").await;
    fleet.a.until_gone(JOB, &key).await;
    assert!(fleet.b.get(JOB, &key).await.is_null());
    assert_contains(fleet.a.wasmfleet(&["explain", "judged", &key]).await.unwrap(), "about Job judged/migrate on a");
    fleet.hub.delete(JOB, &key).await;
    placement.until_complete(2).await;

    for member in fleet.members() {
        suspend(member, "judged", true).await;
    }
    placement.until_members(&["NotAllWorkAreAvailable"; 3]).await;
    set_image(&placement, "app:2").await;
    placement.until_members(&["RolloutNotStartedYet"; 3]).await;
    placement.annotate(json!({"wasmfleet.dev/progress-deadline": "1s"})).await;
    placement.edit(json!({"strategy": {"rollingUpdate": {"maxUnavailable": 6}}})).await;
    placement.until("Available=False", "its health is unknown, since the policy judged/readiness failed").await;
    let heartbeat =
        async || seconds(&fleet.hub.get(MEMBER, "a").await["status"]["agentStatus"][0]["lastReceivedHeartbeat"]);
    let began = heartbeat().await;
    until("the deadline to pass", &heartbeat, |now| *now > began + 10).await;
    assert_eq!(condition(&bystander.binding("a").await["status"], "Available")["status"], "True");
    placement.annotate(json!({"wasmfleet.dev/progress-deadline": "1h"})).await;
    for member in fleet.members() {
        member.delete(MODULE, "judged").await;
    }
    placement.until_complete(3).await;
}

#[tokio::test]
async fn a_policy_for_manifests_is_matched_against_the_placements_labels() {
    let fleet = Fleet::shared().await;
    let placement = guarded(&fleet, Scope::Cluster, "matched", "1h", json!({})).await;
    let policies = json!([{"name": "overrides", "point": "fleet/manifests", "match": placement.label().await}]);
    let config = json!({"overrides": [{"memberLabels": {key("member-name"): "a"}, "registry": "mirror.test"}]});
    fleet
        .hub
        .attach("matched", json!({"source": {"builtin": "example-policies"}, "config": config, "policies": policies}))
        .await;
    until(
        "the policy's change",
        async || images(&fleet, &placement).await,
        |images| images[0] == "mirror.test/library/app:1",
    )
    .await;
}
