//! Deadlines, rollbacks and `wasmfleet rollout`.

use super::prelude::*;
use super::rolling::{images, set_image};
use super::staging::{external, stage};
use super::unaided::{changes, guarded};
use crate::support::proxy::Fault;
use crate::support::v1beta1::OVERRIDE;

async fn until_images(fleet: &Fleet, placement: &Placement, expected: [&str; 3]) {
    until(&format!("{expected:?}"), async || images(fleet, placement).await, |images| *images == expected).await;
}

async fn silence(fleet: &Fleet, member: &str) {
    fleet.hub.patch(MEMBER, member, json!({"spec": {"heartbeatPeriodSeconds": 1}})).await;
    let is_silent = |member: &Value| member.to_string().contains("has been silent");
    until("its silence", async || fleet.hub.get(MEMBER, member).await, is_silent).await;
}

#[tokio::test]
async fn pause_undo_and_retry_change_nothing_that_a_user_has_written() {
    let fleet = Fleet::shared().await;
    in_both_scopes(async |scope| {
        let placement = fleet.placement(scope, "by-command").await;
        set_image(&placement, "app:1").await;
        let created = placement.create(json!({"revisionHistoryLimit": 2})).await;
        placement.until_complete(0).await;
        assert_contains(placement.rollout(&["undo"]).await.unwrap_err(), "no snapshot before 0");

        placement.rollout(&["pause"]).await.unwrap();
        for (index, image) in [(1, "app:2"), (2, "app:3")] {
            set_image(&placement, image).await;
            fleet
                .hub
                .until(
                    placement.kind(),
                    &placement.key(),
                    json!({"status": {"observedResourceIndex": index.to_string()}}),
                )
                .await;
        }
        placement.until("RolloutStarted=False/RolloutPaused", "wasmfleet rollout resume").await;
        assert_contains(placement.rollout(&["status", "--watch=false"]).await.unwrap_err(), "The rollout is paused");
        assert_contains(placement.rollout(&["undo"]).await.unwrap_err(), "during a pause");
        assert_eq!(images(&fleet, &placement).await, ["app:1"; 3]);
        placement.rollout(&["resume"]).await.unwrap();
        assert_contains(placement.rollout(&["status"]).await.unwrap(), "Snapshot 2 is rolled out to 3 of 3 members");
        assert_eq!(images(&fleet, &placement).await, ["app:3"; 3]);
        placement.until_complete(2).await;

        set_image(&placement, "app:4").await;
        placement.until_complete(3).await;
        assert_contains(
            placement.rollout(&["undo", "--to-revision=9"]).await.unwrap_err(),
            "no snapshot 9; it has [2, 3]",
        );
        placement.rollout(&["undo"]).await.unwrap();
        assert_contains(placement.rollout(&["status"]).await.unwrap(), "the members are back on snapshot 2");
        assert_eq!(images(&fleet, &placement).await, ["app:3"; 3]);
        assert!(super::rolling::spans(&placement).await.concat().is_sorted());
        placement.until("RolloutStarted=False/RolledBack", "Snapshot 3 was undone").await;
        assert_contains(placement.rollout(&["undo"]).await.unwrap_err(), "taken back to 2 already");
        let history = placement.rollout(&["history"]).await.unwrap();
        let rows: Vec<Vec<_>> = history
            .lines()
            .map(|line| line.split("   ").map(str::trim).filter(|it| !it.is_empty()).collect())
            .collect();
        assert_eq!((&rows[1][2..], &rows[2][2..]), (&["Available", "a, b, c"][..], &["Undone"][..]));
        assert_contains(placement.rollout(&["history", "--revision=3"]).await.unwrap(), "/web   changed");

        placement.rollout(&["retry"]).await.unwrap();
        placement.until_complete(3).await;
        assert_eq!(images(&fleet, &placement).await, ["app:4"; 3]);
        let written = |it: &Value| json!([it["spec"], it["metadata"]["annotations"], it["metadata"]["labels"]]);
        assert_eq!(written(&placement.get().await), written(&created));
    })
    .await;
}

#[tokio::test]
async fn a_deadline_alone_halts_and_a_mistyped_annotation_rolls_nothing_out() {
    let fleet = Fleet::shared().await;
    let placement = guarded(&fleet, Scope::Cluster, "halted", "3s", json!({})).await;
    placement.annotate(json!({"wasmfleet.dev/on-failure": "rollback"})).await;
    set_image(&placement, "app:2-fails").await;
    placement.until("RolloutStarted=False", "must be Rollback or Halt, not \"rollback\"").await;
    assert_eq!(images(&fleet, &placement).await, ["app:1"; 3]);

    placement.annotate(json!({"wasmfleet.dev/on-failure": null})).await;
    placement.until("RolloutStarted=False/RolloutFailed", "Snapshot 1 failed, so no further member gets it").await;
    // Wider bounds would let the others have it, had it not failed.
    placement.edit(json!({"strategy": {"rollingUpdate": {"maxUnavailable": 3}}})).await;
    placement.until("RolloutStarted=False/RolloutFailed", "").await;
    placement.annotate(json!({"wasmfleet.dev/on-failure": "Rollback"})).await;
    until_images(&fleet, &placement, ["app:1"; 3]).await;
    assert_eq!(changes(&fleet, DEPLOYMENT, &placement.inside("web")).await, [2, 0, 0]);
}

#[tokio::test]
async fn a_pause_keeps_a_dropped_member_and_undo_skips_what_never_worked() {
    let fleet = Fleet::shared().await;
    let placement = fleet.placement(Scope::Cluster, "never-worked").await;
    set_image(&placement, "app:1-fails").await;
    placement.create(json!({"policy": fixed(&["a", "b"])})).await;
    placement.until("Available=False", "").await;
    set_image(&placement, "app:2").await;
    placement.until_complete(1).await;
    let typo = json!({"resourceSelectors": [by_name(NAMESPACE, "never-wroked")]});
    fleet.hub.create(PLACEMENT, "never-wroked", json!({"spec": typo})).await;
    assert_contains(fleet.hub.wasmfleet(&["rollout", "status", "never-wroked"]).await.unwrap_err(), "matches nothing");
    assert_contains(placement.rollout(&["undo"]).await.unwrap_err(), "no snapshot before 1 was available everywhere");

    placement.rollout(&["pause"]).await.unwrap();
    placement.edit(json!({"policy": fixed(&["a"])})).await;
    set_image(&placement, "app:3").await;
    placement.until("RolloutStarted=False/RolloutPaused", "").await;
    assert_has(
        &placement.binding("b").await,
        json!({"metadata": {"deletionTimestamp": null}, "spec": {"state": "Unscheduled"}}),
    );
    placement.rollout(&["resume"]).await.unwrap();
    fleet.b.until_gone(DEPLOYMENT, &placement.inside("web")).await;
}

#[tokio::test]
async fn a_change_that_an_override_no_longer_fits_fails_by_the_deadline() {
    let fleet = Fleet::shared().await;
    let placement = fleet.placement(Scope::Cluster, "unfitting").await;
    fleet.hub.create(CONFIG_MAP, &placement.inside("tuned"), json!({"data": {"old": "1"}})).await;
    let patches = json!([{"op": "remove", "path": "/data/old"}]);
    let rule = json!({"clusterSelector": {"clusterSelectorTerms": []}, "jsonPatchOverrides": patches});
    let spec = json!({"resourceSelectors": [by_name(CONFIG_MAP, "tuned")], "policy": {"overrideRules": [rule]}});
    fleet.hub.create(OVERRIDE, &placement.inside("tune"), json!({"spec": spec})).await;
    placement.create(json!({})).await;
    placement.until_complete(0).await;
    placement.annotate(json!({"wasmfleet.dev/on-failure": "Rollback", "wasmfleet.dev/progress-deadline": "3s"})).await;
    fleet.hub.patch(CONFIG_MAP, &placement.inside("tuned"), json!({"data": {"old": null, "new": "1"}})).await;
    placement.until("RolloutStarted=False/RolledBack", "/data/old").await;
}

#[tokio::test]
async fn status_does_not_take_the_last_snapshot_for_a_change_that_the_hub_has_not_seen() {
    let mut fleet = Solo::new("unseen").await;
    let placement = fleet.place("unseen").await;
    assert_contains(placement.rollout(&["status"]).await.unwrap(), "Snapshot 0 is rolled out");
    fleet.hub_host.stop().await;
    placement.put("app", "changed").await;
    assert_contains(placement.rollout(&["status", "--watch=false"]).await.unwrap_err(), "Waiting for the hub");
    fleet.start_hub().await;
    assert_contains(placement.rollout(&["status"]).await.unwrap(), "Snapshot 1 is rolled out");
}

#[tokio::test]
async fn a_member_does_not_count_for_a_snapshot_only_if_it_was_silent_all_along() {
    let fleet = Fleet::shared().await;
    fleet.hub.add_played_member("quiet-1", json!({}), json!({})).await;
    let strategy = json!({"rollingUpdate": {"maxUnavailable": 2}});
    let placement = fleet.placement(Scope::Cluster, "outlasted").await;
    placement.create(json!({"policy": fixed(&["a", "quiet-1"]), "strategy": strategy})).await;
    fleet.a.until(NAMESPACE, "outlasted", json!({})).await;
    fleet.hub.report_for("quiet-1", 0, json!({})).await;
    silence(&fleet, "quiet-1").await;

    placement.put("app", "changed").await;
    let history = async || placement.rollout(&["history"]).await.unwrap();
    let history = until("a snapshot to be available", history, |it| it.contains("Available   a")).await;
    assert_contains(history.lines().nth(1).unwrap(), "Replaced");
}

/// A member's heartbeats and its reports on Works come from different modules, so one can stop without the other.
#[tokio::test]
async fn silent_members_that_still_report_do_not_pass_a_snapshot_halfway() {
    let (fleet, members) = (Fleet::shared().await, ["mute-1", "mute-2"]);
    for member in members {
        fleet.hub.add_played_member(member, json!({}), Value::Null).await;
        fleet.hub.report_for(member, 10, json!({})).await;
    }
    let strategy = json!({"rollingUpdate": {"maxUnavailable": 1, "unavailablePeriodSeconds": 1}});
    let placement = fleet.placement(Scope::Cluster, "halfway").await;
    placement.create(json!({"policy": fixed(&members), "strategy": strategy})).await;
    for member in members {
        placement.become_available(member).await;
    }
    placement.until_complete(0).await;
    tokio::join!(silence(&fleet, members[0]), silence(&fleet, members[1]));

    placement.put("app", "second edition").await;
    let has_it = |works: &Vec<Value>| json!(works).to_string().contains("second edition");
    let snapshot = async || fleet.hub.get(SNAPSHOT, "halfway-1-snapshot").await;
    let has_passed = |snapshot: &Value| snapshot["metadata"]["annotations"]["wasmfleet.dev/available-at"].is_string();
    for member in members {
        until(&format!("the edit to reach {member}"), async || placement.works(member).await, has_it).await;
        assert!(!has_passed(&snapshot().await));
        placement.become_available(member).await;
    }
    until("the snapshot to pass", snapshot, has_passed).await;
}

#[tokio::test]
async fn a_run_that_fails_takes_its_members_back_and_its_snapshot_is_not_tried_again() {
    let fleet = Fleet::shared().await;
    in_both_scopes(async |scope| {
        let placement = fleet.placement(scope, "run-back").await;
        let stages = json!([stage("one", &["a", "b"], json!({"maxConcurrency": 2})), stage("two", &["c"], json!({}))]);
        set_image(&placement, "app:1").await;
        placement.create(external(json!({}))).await;
        placement.run("good", stages.clone(), json!({})).await.until("Succeeded=True", "").await;
        placement.until_complete(0).await;

        set_image(&placement, "app:2-fails").await;
        let run = placement.run("bad", stages.clone(), json!({})).await;
        let annotations = json!({"wasmfleet.dev/on-failure": "Rollback", "wasmfleet.dev/progress-deadline": "3s"});
        fleet.hub.patch(run.kind(), &run.key(""), json!({"metadata": {"annotations": annotations}})).await;
        run.until("Succeeded=False/UpdateRunFailed", "Rolled back to snapshot 0, since snapshot 1 failed").await;
        assert_contains(placement.rollout(&["status"]).await.unwrap_err(), "error: Rolled back to snapshot 0");
        assert_eq!(images(&fleet, &placement).await, ["app:1"; 3]);
        placement
            .run("again", stages.clone(), json!({}))
            .await
            .until("Succeeded=False", "wasmfleet rollout retry")
            .await;
        assert_eq!(changes(&fleet, DEPLOYMENT, &placement.inside("web")).await, [2, 2, 0]);

        set_image(&placement, "app:3").await;
        placement.rollout(&["pause"]).await.unwrap();
        let run = placement.run("repair", stages, json!({})).await;
        run.until("Progressing=False/UpdateRunWaiting", "The rollout is paused").await;
        placement.rollout(&["resume"]).await.unwrap();
        assert_contains(placement.rollout(&["status"]).await.unwrap(), "Snapshot 2 is rolled out to 3 of 3");
        placement.until_complete(2).await;
        placement.rollout(&["undo"]).await.unwrap();
        assert_contains(placement.rollout(&["status"]).await.unwrap(), "back on snapshot 0");
        assert_eq!(images(&fleet, &placement).await, ["app:1"; 3]);
    })
    .await;
}

#[tokio::test]
async fn a_retry_half_way_back_leaves_no_member_waiting_under_runs() {
    let fleet = Fleet::shared().await;
    let placement = fleet.placement(Scope::Cluster, "half-back").await;
    let stages = json!([stage("all", &["a", "b", "c"], json!({"maxConcurrency": 3}))]);
    set_image(&placement, "app:1-fails").await;
    placement.create(external(json!({}))).await;
    let first = placement.run("first", stages.clone(), json!({})).await;
    until_images(&fleet, &placement, ["app:1-fails"; 3]).await;
    fleet.hub.delete(first.kind(), &first.key("")).await;
    set_image(&placement, "app:2").await;
    placement.run("second", stages, json!({})).await.until("Succeeded=True", "").await;

    placement.rollout(&["undo", "--to-revision=0"]).await.unwrap();
    let waits = |binding: &Value| condition(&binding["status"], "RolloutStarted")["reason"] == "RolledBack";
    until("c to wait for its turn", async || placement.binding("c").await, waits).await;
    placement.rollout(&["retry"]).await.unwrap();
    let has_started = |binding: &Value| condition(&binding["status"], "RolloutStarted")["status"] == "True";
    until("c to wait no more", async || placement.binding("c").await, has_started).await;
}

#[tokio::test]
async fn going_back_never_delivers_what_a_deleted_override_withheld() {
    let fleet = Fleet::shared().await;
    let placement = fleet.placement(Scope::Cluster, "withheld-back").await;
    fleet.hub.create(SECRET, &placement.inside("key"), json!({"stringData": {"k": "v"}})).await;
    let rule = json!({"clusterSelector": {"clusterSelectorTerms": [{"labelSelector": named(&["b"])}]}, "overrideType": "Delete"});
    let spec = json!({"resourceSelectors": [by_name(SECRET, "key")], "policy": {"overrideRules": [rule]}});
    fleet.hub.create(OVERRIDE, &placement.inside("withhold"), json!({"spec": spec})).await;
    fleet.hub.until(crate::support::v1beta1::OVERRIDE_SNAPSHOT, &placement.inside("withhold-0"), json!({})).await;
    placement.create(json!({})).await;
    placement.until_complete(0).await;
    fleet.hub.delete(SECRET, &placement.inside("key")).await;
    placement.until_complete(1).await;
    fleet.hub.delete(OVERRIDE, &placement.inside("withhold")).await;
    fleet.hub.until_gone(OVERRIDE, &placement.inside("withhold")).await;

    placement.rollout(&["undo"]).await.unwrap();
    placement.until("RolloutStarted=False", "could deliver what that withheld").await;
    assert!(!json!(placement.works("b").await).to_string().contains("Secret"));
}

#[tokio::test]
async fn neither_a_silent_member_nor_an_outage_of_the_hub_runs_the_deadline_down() {
    const DEADLINE: u64 = 12;
    let mut fleet = Solo::new("excused").await;
    let placement = fleet.place("excused").await;
    placement
        .annotate(
            json!({"wasmfleet.dev/on-failure": "Rollback", "wasmfleet.dev/progress-deadline": format!("{DEADLINE}s")}),
        )
        .await;
    // The test decides when a Service becomes available, by giving it its address.
    let spec = json!({"type": "LoadBalancer", "ports": [{"port": 80}]});
    let ready = async |member: &Kube, name: &str| {
        member
            .patch_status(SERVICE, &placement.inside(name), json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}))
            .await;
    };
    let outlast = || tokio::time::sleep(std::time::Duration::from_secs(DEADLINE + 4));
    for (index, name) in [(1, "silent"), (2, "refused"), (3, "stopped")] {
        fleet.hub.create(SERVICE, &placement.inside(name), json!({"spec": spec})).await;
        placement.until("Available=False", &format!("{name}: its load balancer has no address")).await;
        match name {
            "silent" => {
                fleet.member_host.stop().await;
                tokio::join!(outlast(), ready(&fleet.member, name));
                fleet.start_member().await;
            }
            "refused" => {
                let _outages = [&fleet.proxy, &fleet.to_hub].map(|proxy| proxy.inject(Fault::Refuse(503), |_| true));
                tokio::join!(outlast(), ready(&fleet.member, name));
            }
            _ => {
                fleet.hub_host.stop().await;
                outlast().await;
                fleet.start_hub().await;
                fleet.heartbeats(1).await;
                ready(&fleet.member, name).await;
            }
        }
        placement.until_complete(index).await;
    }
    assert!(fleet.hub.events("default", "excused", "RolledBack").await.is_empty());
}
