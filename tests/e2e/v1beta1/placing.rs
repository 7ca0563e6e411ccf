//! Snapshots, and a placement's status.

use super::prelude::*;
use crate::support::v1beta1::{PLACEMENT_STATUS, POLICY_SNAPSHOT};

fn names(objects: &[Value]) -> Vec<&str> {
    objects.iter().map(|object| text(&object["metadata"]["name"])).collect()
}

#[tokio::test]
async fn a_placement_reaches_every_member_with_kubefleets_names_and_statuses_and_follows_each_change() {
    let fleet = Fleet::shared().await;
    in_both_scopes(async |scope| {
        let placement = fleet.placement(scope, "plain").await;
        let (name, kind) = (&placement.name, placement.kind().1);
        fleet.hub.create(DEPLOYMENT, &placement.inside("web"), deployment(&placement.inside("web"))).await;
        placement.create(json!({})).await;
        let placed = placement.until_complete(0).await;
        let mut finalizers: Vec<_> = items(&placed["metadata"]["finalizers"]).iter().map(text).collect();
        finalizers.sort();
        assert_eq!((finalizers, &placed["metadata"]["generation"]), (vec![&*key("crp-cleanup"), &key("scheduler-cleanup")], &json!(1)));
        let overall = [
            "Applied=True/ApplySucceeded",
            "Available=True/ResourceAvailable",
            "Overridden=True/NoOverrideSpecified",
            "RolloutStarted=True/RolloutStarted",
            "Scheduled=True/SchedulingPolicyFulfilled",
            "WorkSynchronized=True/WorkSynchronized",
        ];
        assert_eq!(verdicts(&placed["status"]), overall.map(|verdict| format!("{kind}{verdict}")));
        assert_has(&placed["status"]["placementStatuses"], json!(["a", "b", "c"].map(|it| json!({"clusterName": it, "observedResourceIndex": "0"}))));
        let on_member = [
            "Applied=True/AllWorkHaveBeenApplied",
            "Available=True/AllWorkAreAvailable",
            "Overridden=True/NoOverrideSpecified",
            "RolloutStarted=True/RolloutStarted",
            "Scheduled=True/Scheduled",
            "WorkSynchronized=True/AllWorkSynced",
        ];
        assert_eq!(verdicts(&placed["status"]["placementStatuses"][0]), on_member);
        fleet.hub.until_event(if scope == Scope::Cluster { "default" } else { name }, name, "PlacementRolloutCompleted").await;

        let owners = json!([{"apiVersion": PLACEMENT.0, "uid": placed["metadata"]["uid"], "controller": true, "blockOwnerDeletion": true}]);
        let snapshot = |suffix, index, annotations| {
            let labels = json!({key(index): "0", key("is-latest-snapshot"): "true"});
            json!([{"metadata": {"name": format!("{name}-{suffix}"), "labels": labels, "annotations": annotations, "ownerReferences": owners}}])
        };
        assert_has(&json!(placement.policy_snapshots().await), snapshot("0", "policy-index", json!({key("CRP-generation"): "1"})));
        let counts = json!({key("number-of-resource-snapshots"): "1", key("number-of-enveloped-object"): "0"});
        assert_has(&json!(placement.snapshots().await), snapshot("0-snapshot", "resource-index", counts));
        let binding = placement.binding("a").await;
        let spec = json!({"state": "Bound", "resourceSnapshotName": format!("{name}-0-snapshot"), "schedulingPolicySnapshotName": format!("{name}-0")});
        let metadata = json!({"finalizers": [key("scheduler-crb-cleanup"), key("work-cleanup")], "ownerReferences": null});
        assert_has(&binding, json!({"metadata": metadata, "spec": spec}));
        assert_eq!(text(&binding["metadata"]["name"]).strip_prefix(&format!("{name}-a-")).map(str::len), Some(8));

        let work = fleet.hub.get(WORK, &placement.work("a", "work")).await;
        let mut labels = json!({key("parent-CRP"): name, key("parent-resource-binding"): binding["metadata"]["name"], key("parent-resource-snapshot-index"): "0"});
        if scope == Scope::Namespaced {
            labels[key("parent-placement-namespace")] = json!(name);
        }
        assert_eq!((&work["metadata"]["labels"], &work["metadata"]["ownerReferences"]), (&labels, &Value::Null));
        let of_null = "74234e98afe7498fb5daf1f36ac2d78acc339464f950703b8c019892f982b90b";
        let stamp = json!({
            key("parent-resource-snapshot-name"): spec["resourceSnapshotName"],
            key("parent-cluster-resource-override-snapshot-hash"): of_null,
            key("parent-resource-override-snapshot-hash"): of_null,
        });
        assert_has(&work["metadata"]["annotations"], stamp);

        fleet.hub.patch_status(DEPLOYMENT, &placement.inside("web"), json!({"collisionCount": 0})).await;
        for (index, value) in [(1, "added"), (2, "edited")] {
            placement.put("c", value).await;
            placement.until_complete(index).await;
            assert_eq!(fleet.c.get(CONFIG_MAP, &placement.inside("c")).await["data"]["v"], value);
        }
        fleet.hub.delete(CONFIG_MAP, &placement.inside("c")).await;
        placement.until_complete(3).await;
        assert!(fleet.c.get(CONFIG_MAP, &placement.inside("c")).await.is_null());
    })
    .await;
}

#[tokio::test]
async fn a_large_snapshot_is_split_and_a_lost_part_returns_and_no_object_moves_when_the_split_shifts() {
    let fleet = Fleet::shared().await;
    in_both_scopes(async |scope| {
        let placement = fleet.placement(scope, "split").await;
        let (name, large) = (&placement.name, "x".repeat(500 << 10));
        for object in ["b", "c", "d"] {
            placement.put(object, &large).await;
        }
        placement.create(json!({"policy": fixed(&["a"])})).await;
        placement.until_complete(0).await;
        let snapshots = placement.snapshots().await;
        assert_eq!(names(&snapshots), ["0-0", "0-1", "0-snapshot"].map(|suffix| format!("{name}-{suffix}")));
        assert_eq!(snapshots[2]["metadata"]["annotations"][key("number-of-resource-snapshots")], "3");
        fleet.hub.delete(placement.snapshot_kind(), &key_of(&snapshots[0])).await;
        let returned = fleet.hub.until(placement.snapshot_kind(), &key_of(&snapshots[0]), json!({})).await;
        assert!(returned["spec"] == snapshots[0]["spec"]);

        let uids = async || {
            futures::future::join_all(
                ["b", "c", "d"].map(async |it| fleet.a.uid(CONFIG_MAP, &placement.inside(it)).await),
            )
            .await
        };
        let before = uids().await;
        placement.put("a", &"x".repeat(600 << 10)).await;
        placement.until_complete(1).await;
        assert_eq!((uids().await, placement.works("a").await.len()), (before, 4));
        assert!(!fleet.a.get(CONFIG_MAP, &placement.inside("a")).await.is_null());
        placement.delete().await;
        fleet.hub.delete(NAMESPACE, name).await;
    })
    .await;
}

#[tokio::test]
async fn only_as_many_snapshots_are_kept_as_the_history_limit_says() {
    let fleet = Fleet::shared().await;
    in_both_scopes(async |scope| {
        let placement = fleet.placement(scope, "history").await;
        placement.create(json!({"policy": fixed(&["a"]), "revisionHistoryLimit": 1})).await;
        placement.until_complete(0).await;
        for (index, limit) in [(1, 1), (2, 2), (3, 2)] {
            placement.edit(json!({"revisionHistoryLimit": limit})).await;
            placement.until_complete(index - 1).await;
            placement.put("c", &index.to_string()).await;
            placement.until_complete(index).await;
            let snapshots = placement.snapshots().await;
            let latest: Vec<_> =
                snapshots.iter().map(|it| text(&it["metadata"]["labels"][key("is-latest-snapshot")])).collect();
            assert_eq!(latest, ["false", "true"][2 - limit..]);
        }
    })
    .await;
}

#[tokio::test]
async fn of_two_snapshots_that_are_labelled_latest_the_older_loses_the_label() {
    let fleet = Fleet::shared().await;
    let placement = fleet.placement(Scope::Cluster, "two-latest").await;
    placement.create(json!({"policy": fixed(&["a"])})).await;
    placement.until_complete(0).await;
    placement.put("c", "1").await;
    placement.edit(json!({"policy": fixed(&["a", "b"])})).await;
    placement.until_complete(1).await;
    let labelled = |value| json!({"metadata": {"labels": {key("is-latest-snapshot"): value}}});
    for (kind, name) in [(POLICY_SNAPSHOT, "two-latest-0"), (SNAPSHOT, "two-latest-0-snapshot")] {
        fleet.hub.patch(kind, name, labelled("true")).await;
        fleet.hub.until(kind, name, labelled("false")).await;
    }
    placement.put("c", "2").await;
    placement.until_complete(2).await;
    assert_eq!(fleet.b.get(CONFIG_MAP, "two-latest/c").await["data"]["v"], "2");
}

#[tokio::test]
async fn quick_edits_share_one_snapshot_whose_deadline_survives_a_restart() {
    let mut fleet = Solo::new("paced").await;
    let (hub, detection) = (&fleet.hub.clone(), key("next-resource-snapshot-candidate-detection-time"));
    let placement = fleet.place("paced").await;
    hub.configure("fleet-placement", json!({"resourceChangesCollectionDuration": "60s"})).await;
    let detected = async || hub.get(SNAPSHOT, "paced-0-snapshot").await["metadata"]["annotations"][&detection].take();
    placement.put("app", "undone").await;
    until("the change to be noted", &detected, Value::is_string).await;
    placement.put("app", "0").await;
    until("the note to go", &detected, Value::is_null).await;

    for value in ["1", "2", "3"] {
        placement.put("app", value).await;
    }
    let waiting = placement.until("Scheduled=True", "a change waits for the next snapshot").await;
    assert_eq!(waiting["status"]["observedResourceIndex"], "0");
    let noted = until("the change to be noted", &detected, Value::is_string).await;
    fleet.restart_hub().await;
    hub.configure("fleet-placement", json!({"resourceChangesCollectionDuration": "5s"})).await;
    placement.until_complete(1).await;
    assert_eq!(fleet.member.get(CONFIG_MAP, "paced/app").await["data"]["v"], "3");
    assert_eq!(detected().await, noted);
    assert!(
        seconds(&hub.get(SNAPSHOT, "paced-1-snapshot").await["metadata"]["creationTimestamp"]) >= seconds(&noted) + 5
    );

    // An edit of the placement itself waits for nothing, or a member that it adds would get what it drops.
    hub.configure("fleet-placement", json!({"resourceChangesCollectionDuration": "60s"})).await;
    let alone =
        json!({"group": "", "version": "v1", "kind": "Namespace", "name": "paced", "selectionScope": "NamespaceOnly"});
    placement.edit(json!({"resourceSelectors": [alone]})).await;
    assert_eq!(placement.until("Scheduled=True", "").await["status"]["observedResourceIndex"], "2");
}

#[tokio::test]
async fn the_status_is_copied_into_the_placed_namespace_which_cannot_change() {
    let fleet = Fleet::shared().await;
    let (hub, placement) = (&fleet.hub, fleet.placement(Scope::Cluster, "copied").await);
    placement.put("c", "1").await;
    placement.put("d", "1").await;
    placement.create(json!({"policy": fixed(&["a"]), "statusReportingScope": "NamespaceAccessible"})).await;
    let mut status = placement.until_complete(0).await["status"].take();
    status["conditions"]
        .as_array_mut()
        .unwrap()
        .retain(|condition| condition["type"] != "ClusterResourcePlacementStatusSynced");
    for _ in 0..2 {
        until(
            "the copy",
            async || hub.get(PLACEMENT_STATUS, "copied/copied").await,
            |copy| copy["sourceStatus"] == status,
        )
        .await;
        hub.delete(PLACEMENT_STATUS, "copied/copied").await;
    }

    hub.namespace("copied-other").await;
    placement.edit(json!({"resourceSelectors": [by_name(NAMESPACE, "copied-other")]})).await;
    placement.until("Scheduled=False/InvalidResourceSelectors", "the namespace cannot change").await;
    placement.edit(json!({"resourceSelectors": [by_name(NAMESPACE, "copied")]})).await;
    placement.until_complete(0).await;

    hub.delete(NAMESPACE, "copied").await;
    assert_eq!(placement.until_complete(1).await["status"]["selectedResources"], Value::Null);
    placement.until("StatusSynced=False/StatusSyncFailed", "").await;
    hub.until_gone(NAMESPACE, "copied").await;
    hub.namespace("copied").await;
    placement.until_complete(2).await;
    placement.until("StatusSynced=True/StatusSyncSucceeded", "").await;
}

#[tokio::test]
async fn a_failure_on_one_member_is_listed_under_it_and_a_drift_reaches_the_placement() {
    let fleet = Fleet::shared().await;
    in_both_scopes(async |scope| {
        let placement = fleet.placement(scope, "failing").await;
        placement.put("c", "hub").await;
        fleet.a.ensure_namespace(&placement.name).await;
        fleet.a.create(CONFIG_MAP, &placement.inside("c"), json!({"immutable": true})).await;
        placement.create(json!({"policy": fixed(&["a", "b"]), "strategy": {"applyStrategy": {"whenToApply": "IfNotDrifted"}}})).await;
        placement.until("Applied=False/ApplyFailed", "field is immutable").await;
        let status = placement.until_members(&["NotAllWorkHaveBeenApplied", "AllWorkAreAvailable"]).await["status"].take();
        assert!(condition(&status, &format!("{}Available", placement.kind().1)).is_null());
        let failed = json!([{"version": "v1", "kind": "ConfigMap", "name": "c", "condition": {"reason": "ManifestApplyFailed"}}]);
        assert_has(&status["placementStatuses"], json!([{"failedPlacements": failed}, {"failedPlacements": null}]));
        let shown = fleet.hub.wasmfleet(&["status"]).await.unwrap_or_else(|shown| shown);
        assert_contains(shown, &format!("{}: failed on a: ConfigMap {}", placement.key(), placement.inside("c")));

        fleet.a.delete(CONFIG_MAP, &placement.inside("c")).await;
        fleet.b.patch(CONFIG_MAP, &placement.inside("c"), json!({"data": {"v": "edited"}})).await;
        let status = placement.until_members(&["AllWorkAreAvailable", "NotAllWorkHaveBeenApplied"]).await["status"].take();
        let drifted = json!([{"name": "c", "observedDrifts": [{"path": "/data/v", "valueInHub": "hub", "valueInMember": "edited"}]}]);
        assert_has(&status["placementStatuses"][1]["driftedPlacements"], drifted);
    })
    .await;
}

#[tokio::test]
async fn an_external_strategy_cuts_no_snapshot_and_binds_nothing() {
    let fleet = Fleet::shared().await;
    in_both_scopes(async |scope| {
        let placement = fleet.placement(scope, "external").await;
        placement.create(json!({"strategy": {"type": "External"}})).await;
        placement.until("RolloutStarted=Unknown/RolloutControlledByExternalController", "").await;
        assert_eq!((placement.snapshots().await, placement.works("a").await), (vec![], vec![]));
        assert_eq!(placement.binding("a").await["spec"]["state"], "Scheduled");
    })
    .await;
}
