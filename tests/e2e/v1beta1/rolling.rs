//! The rolling update.

use super::prelude::*;

const AVAILABLE: &str = "AllWorkAreAvailable";
const UNAVAILABLE: &str = "NotAllWorkAreAvailable";
const WAITING: &str = "RolloutNotStartedYet";

pub async fn set_image(placement: &Placement, image: &str) {
    placement
        .hub
        .put(DEPLOYMENT, &placement.inside("web"), with_image(deployment(&placement.inside("web")), image))
        .await;
}

pub async fn images(fleet: &Fleet, placement: &Placement) -> Vec<Value> {
    let image = async |member: &Kube| {
        let found = member.get(DEPLOYMENT, &placement.inside("web")).await;
        found["spec"]["template"]["spec"]["containers"][0]["image"].clone()
    };
    futures::future::join_all(fleet.members().map(image)).await
}

/// When each binding began its present rollout, and when it became available.
pub async fn spans(placement: &Placement) -> Vec<[i64; 2]> {
    let span = |binding: &Value| {
        ["Overridden", "Available"].map(|stage| seconds(&condition(&binding["status"], stage)["lastTransitionTime"]))
    };
    placement.bindings().await.iter().map(span).collect()
}

#[tokio::test]
async fn a_bad_image_stops_at_one_member_and_its_repair_goes_there_first() {
    let fleet = Fleet::shared().await;
    in_both_scopes(async |scope| {
        let placement = fleet.placement(scope, "bad-image").await;
        set_image(&placement, "app:1").await;
        placement.create(json!({"revisionHistoryLimit": 1})).await;
        placement.until_complete(0).await;

        set_image(&placement, "app:2-fails").await;
        let blocked = placement.until_members(&[UNAVAILABLE, WAITING, WAITING]).await;
        assert_eq!(blocked["status"]["placementStatuses"][2]["observedResourceIndex"], "1");
        placement
            .until(
                "RolloutStarted=False/RolloutNotStartedYet",
                &format!("On a: Deployment {}", placement.inside("web")),
            )
            .await;
        assert_eq!(images(&fleet, &placement).await, ["app:2-fails", "app:1", "app:1"]);

        // A member that is applying its objects in another way has not failed.
        placement.edit(json!({"strategy": {"applyStrategy": {"whenToApply": "IfNotDrifted"}}})).await;
        for member in ["b", "c"] {
            let is_reported = |binding: &Value| {
                binding["metadata"]["generation"] != 2
                    && condition(&binding["status"], "Available")["observedGeneration"]
                        == binding["metadata"]["generation"]
            };
            until("a report under the new strategy", async || placement.binding(member).await, is_reported).await;
        }
        assert_eq!(images(&fleet, &placement).await, ["app:2-fails", "app:1", "app:1"]);

        set_image(&placement, "app:3").await;
        placement.until_complete(2).await;
        assert_eq!(images(&fleet, &placement).await, ["app:3"; 3]);
        assert!(spans(&placement).await.concat().is_sorted(), "{:?}", spans(&placement).await);
    })
    .await;
}

#[tokio::test]
async fn a_change_that_cannot_be_tracked_waits_a_period_on_each_member_however_often_they_report() {
    const PERIOD: i64 = 3;
    let fleet = Fleet::shared().await;
    in_both_scopes(async |scope| {
        let placement = fleet.placement(scope, "untracked").await;
        fleet
            .hub
            .create(JOB, &placement.inside("j"), crate::support::fleet::job(&placement.inside("j"), "job:1"))
            .await;
        placement.create(json!({"strategy": {"rollingUpdate": {"unavailablePeriodSeconds": PERIOD}}})).await;
        placement.until_complete(0).await;
        placement.put("c", "1").await;
        let keep_reporting = async {
            for round in 0.. {
                fleet.hub.annotate(WORK, &placement.work("a", "work"), "tests/round", &round.to_string()).await;
                tokio::time::sleep(std::time::Duration::from_millis(500)).await;
            }
        };
        tokio::select! {
            _ = placement.until_complete(1) => {}
            () = keep_reporting => {}
        }
        let spans = spans(&placement).await;
        assert!(spans.windows(2).all(|pair| pair[1][0] >= pair[0][1] + PERIOD), "{spans:?}");
    })
    .await;
}

#[tokio::test]
async fn moving_to_other_members_keeps_within_the_surge_and_never_drops_below_the_target() {
    let hub = Fleet::shared().await.hub;
    let [old, new] = [["move-a", "move-b", "move-c"], ["move-d", "move-e", "move-f"]];
    for name in [old, new].concat() {
        hub.add_played_member(name, json!({}), json!({})).await;
    }
    in_both_scopes(async |scope| {
        let placement = Placement::new(&hub, scope, "move").await;
        let delivered = async || {
            let mut bindings = placement.bindings().await;
            bindings
                .retain(|it| it["spec"]["resourceSnapshotName"] != "" && it["metadata"]["deletionTimestamp"].is_null());
            bindings.iter().map(|it| text(&it["spec"]["targetCluster"]).replace("move-", "")).collect::<String>()
        };
        placement
            .create(json!({"policy": fixed(&old), "strategy": {"rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}}}))
            .await;
        futures::future::join_all(old.map(|member| placement.become_available(member))).await;
        placement.until_complete(0).await;

        placement.edit(json!({"policy": fixed(&new)})).await;
        let unreported = "NotAllWorkHaveBeenApplied";
        for (member, reasons, expected) in [
            ("move-d", [unreported, WAITING, WAITING], "abcd"),
            ("move-e", [AVAILABLE, unreported, WAITING], "bcde"),
            ("move-f", [AVAILABLE, AVAILABLE, unreported], "cdef"),
        ] {
            placement.until_members(&reasons).await;
            assert_eq!(delivered().await, expected);
            placement.become_available(member).await;
        }
        until("the last old binding to go", delivered, |members| members == "def").await;
    })
    .await;
}

#[tokio::test]
async fn shrinking_to_none_needs_no_available_member() {
    let fleet = Fleet::shared().await;
    in_both_scopes(async |scope| {
        let placement = fleet.placement(scope, "to-none").await;
        set_image(&placement, "app:fails").await;
        placement.create(json!({"policy": {"placementType": "PickN", "numberOfClusters": 2}})).await;
        placement.until_members(&[UNAVAILABLE; 2]).await;
        placement.edit(json!({"policy": {"numberOfClusters": 0}})).await;
        until("the bindings to go", async || placement.bindings().await, Vec::is_empty).await;
        fleet.c.until_gone(DEPLOYMENT, &placement.inside("web")).await;
    })
    .await;
}

#[tokio::test]
async fn a_new_apply_strategy_reaches_every_member_at_once_even_in_a_blocked_update() {
    let fleet = Fleet::shared().await;
    in_both_scopes(async |scope| {
        let placement = fleet.placement(scope, "switch").await;
        set_image(&placement, "app:1").await;
        placement.create(json!({"strategy": {"rollingUpdate": {"maxUnavailable": 0}}})).await;
        placement.until_complete(0).await;
        set_image(&placement, "app:2").await;
        placement.until_members(&[WAITING; 3]).await;

        placement.edit(json!({"strategy": {"applyStrategy": {"type": "ReportDiff"}}})).await;
        for member in ["a", "b", "c"] {
            fleet.hub.until_condition(WORK, &placement.work(member, "work"), "DiffReported=True").await;
        }
        placement.edit(json!({"strategy": {"rollingUpdate": {"maxUnavailable": 1}}})).await;
        let status = placement.until("DiffReported=True/DiffReportingCompleted", "these differ").await["status"].take();
        let stages = json!(
            ["Scheduled", "RolloutStarted", "Overridden", "WorkSynchronized", "DiffReported"]
                .map(|it| json!({"type": it}))
        );
        let diffed = json!([{"name": "web", "observedDiffs": [{"valueInHub": "app:2", "valueInMember": "app:1"}]}]);
        assert_has(&status["placementStatuses"][2], json!({"conditions": stages, "diffedPlacements": diffed}));
        assert_eq!(items(&status["conditions"]).len(), 5);
        assert_eq!(images(&fleet, &placement).await, ["app:1"; 3]);
    })
    .await;
}
