//! Deleting placements, and what no mistake may delete.

use super::prelude::*;

#[tokio::test]
async fn deleting_a_placement_takes_its_snapshots_bindings_and_workloads_and_waits_for_no_member() {
    let fleet = Fleet::shared().await;
    fleet.hub.add_played_member("absent", json!({}), json!({})).await;
    in_both_scopes(async |scope| {
        let (hub, placement) = (&fleet.hub, fleet.placement(scope, "deleted").await);
        placement.put("c", "1").await;
        placement.create(json!({"policy": fixed(&["a", "absent"])})).await;
        let placed = placement.until_members(&["AllWorkAreAvailable", "NotAllWorkHaveBeenApplied"]).await;
        hub.patch(WORK, &placement.work("absent", "work"), json!({"metadata": {"finalizers": [key("work-cleanup")]}}))
            .await;
        let finalizers = [items(&placed["metadata"]["finalizers"]), &[json!("tests/hold")]].concat();
        hub.patch(placement.kind(), &placement.key(), json!({"metadata": {"finalizers": finalizers}})).await;
        placement.delete().await;
        hub.until(placement.kind(), &placement.key(), json!({"metadata": {"finalizers": ["tests/hold"]}})).await;
        until("the bindings to go", async || placement.bindings().await, Vec::is_empty).await;
        assert_eq!((placement.snapshots().await, placement.policy_snapshots().await), (vec![], vec![]));
        fleet.a.until_gone(CONFIG_MAP, &placement.inside("c")).await;
        assert!(hub.get(WORK, &placement.work("absent", "work")).await["metadata"]["deletionTimestamp"].is_string());
    })
    .await;
}

#[tokio::test]
async fn an_abandoned_placement_leaves_its_workloads_however_it_is_deleted_and_takes_them_up_again() {
    let fleet = Fleet::shared().await;
    in_both_scopes(async |scope| {
        let (hub, placement) = (&fleet.hub, fleet.placement(scope, "abandoned").await);
        placement.put("c", "1").await;
        let stable = Kind("placement.kubernetes-fleet.io/v1", placement.kind().1, placement.kind().2);
        let mut uids = Vec::new();
        for (propagation, kind) in [("Background", placement.kind()), ("Foreground", stable), ("Background", NAMESPACE)]
        {
            placement
                .create(
                    json!({"policy": fixed(&["a"]), "strategy": {"deleteStrategy": {"propagationPolicy": "Abandon"}}}),
                )
                .await;
            placement.until_complete(0).await;
            uids.push(fleet.a.uid(CONFIG_MAP, &placement.inside("c")).await);
            match (kind.1, scope) {
                ("Namespace", Scope::Cluster) => break,
                ("Namespace", Scope::Namespaced) => hub.delete(NAMESPACE, &placement.name).await,
                _ => hub.delete_in(propagation, kind, &placement.key()).await,
            }
            hub.until_gone(placement.kind(), &placement.key()).await;
            assert_eq!(placement.works("a").await, [Value::Null; 0]);
            let record = placement.work("a", "work").replace("fleet-member-a/", "");
            until(
                "the member to note it",
                async || fleet.a.get(APPLIED_WORK, &record).await,
                |it| it.to_string().contains("the Work has gone"),
            )
            .await;
            assert!(fleet.a.is_intact(CONFIG_MAP, &placement.inside("c"), &uids[0]).await);
        }
        assert!(uids.iter().all(|uid| *uid == uids[0]));
    })
    .await;
}

#[tokio::test]
async fn a_mistyped_selector_member_or_label_removes_nothing_until_it_is_corrected() {
    let fleet = Fleet::shared().await;
    fleet.hub.patch(MEMBER, "b", json!({"metadata": {"labels": {"typo.test/env": "prod"}}})).await;
    let required = |value| {
        let terms = json!({"clusterSelectorTerms": [{"labelSelector": {"matchLabels": {"typo.test/env": value}}}]});
        json!({"policy": {"affinity": {"clusterAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}}})
    };
    let selecting = |name| json!({"policy": fixed(&["b"]), "resourceSelectors": [by_name(NAMESPACE, name)]});
    let mistype = async |(name, right, wrong, cause): (&str, Value, Value, &str)| {
        let placement = fleet.placement(Scope::Cluster, name).await;
        placement.put("c", "1").await;
        placement.create(right.clone()).await;
        placement.until_complete(0).await;
        let uid = fleet.b.uid(CONFIG_MAP, &placement.inside("c")).await;
        placement.edit(wrong).await;
        placement.until("Scheduled=False", cause).await;
        assert_eq!(placement.binding("b").await["spec"]["state"], "Bound");
        placement.edit(right).await;
        placement.until("Scheduled=True", "").await;
        placement.until_complete(0).await;
        assert!(fleet.b.is_intact(CONFIG_MAP, &placement.inside("c"), &uid).await, "{name}");
    };
    let mistakes = [
        ("typo-selector", selecting("typo-selector"), selecting("typo-selectr"), "typo-selectr"),
        (
            "typo-member",
            json!({"policy": fixed(&["a", "b"])}),
            json!({"policy": fixed(&["a", "b-"])}),
            "b- in clusterNames matches no member",
        ),
        ("typo-label", required("prod"), required("prd"), "prd"),
    ];
    futures::future::join_all(mistakes.map(mistype)).await;
}

#[tokio::test]
async fn data_is_kept_and_taken_up_again_and_goes_only_when_released() {
    let fleet = Fleet::shared().await;
    let (hub, a, placement) = (&fleet.hub, &fleet.a, fleet.placement(Scope::Cluster, "data").await);
    hub.fill_application("data").await;
    let spec = json!({"policy": fixed(&["a"]), "strategy": {"applyStrategy": {"whenToTakeOver": "Never"}}});
    placement.create(spec.clone()).await;
    placement.until_complete(0).await;
    let kept =
        [(NAMESPACE, "data", a.uid(NAMESPACE, "data").await), (CLAIM, "data/data", a.uid(CLAIM, "data/data").await)];
    placement.delete().await;
    hub.until_gone(WORK, &placement.work("a", "work")).await;
    assert!(a.get(DEPLOYMENT, "data/web").await.is_null());
    hub.until_event_saying("fleet-member-a", "data-work", "Kept", "wasmfleet.dev/delete-data=true").await;

    hub.until_gone(PLACEMENT, "data").await;
    placement.create(spec).await;
    placement.until_complete(0).await;
    for (kind, key, uid) in &kept {
        assert!(a.is_intact(*kind, key, uid).await);
    }
    hub.annotate(PLACEMENT, "data", "wasmfleet.dev/delete-data", "true").await;
    placement.delete().await;
    a.until_gone(NAMESPACE, "data").await;
    a.until_gone(APPLIED_WORK, "data-work").await;
}

#[tokio::test]
async fn a_namespace_waits_for_the_objects_of_other_placements() {
    let fleet = Fleet::shared().await;
    let (hub, a, outer) = (&fleet.hub, &fleet.a, fleet.placement(Scope::Cluster, "team").await);
    let mut namespace = by_name(NAMESPACE, "team");
    namespace["selectionScope"] = json!("NamespaceOnly");
    outer.create(json!({"policy": fixed(&["a"]), "resourceSelectors": [namespace]})).await;
    let inner = Placement { hub: hub.clone(), scope: Scope::Namespaced, name: "team".into() };
    inner.put("c", "1").await;
    inner.create(json!({"policy": fixed(&["a"])})).await;
    inner.until_complete(0).await;
    let uid = a.uid(CONFIG_MAP, "team/c").await;
    outer.delete().await;
    hub.until_gone(WORK, &outer.work("a", "work")).await;
    assert!(a.is_intact(CONFIG_MAP, "team/c", &uid).await);
    assert_eq!(a.get(NAMESPACE, "team").await["metadata"]["deletionTimestamp"], Value::Null);
    inner.delete().await;
    a.until_gone(NAMESPACE, "team").await;
}

#[tokio::test]
async fn a_restored_work_and_a_placement_whose_contents_come_late_prune_nothing() {
    let fleet = Fleet::shared().await;
    let (hub, placement) = (&fleet.hub, fleet.placement(Scope::Cluster, "restored").await);
    placement.put("c", "1").await;
    placement
        .create(json!({"policy": fixed(&["a"]), "strategy": {"deleteStrategy": {"propagationPolicy": "Abandon"}}}))
        .await;
    placement.until_complete(0).await;
    let (work, uid) = (placement.work("a", "work"), fleet.a.uid(CONFIG_MAP, "restored/c").await);
    let backup = hub.get(WORK, &work).await;
    placement.delete().await;
    hub.until_gone(PLACEMENT, "restored").await;
    hub.delete(CONFIG_MAP, "restored/c").await;

    let metadata = json!({"labels": backup["metadata"]["labels"], "annotations": backup["metadata"]["annotations"]});
    hub.create(WORK, &work, json!({"metadata": metadata, "spec": backup["spec"]})).await;
    hub.until_condition(WORK, &work, "Applied=True").await;
    placement.create(json!({"policy": fixed(&["a"])})).await;
    placement
        .until("Available=True", "inherited from an earlier Work of this name, and kept: ConfigMap restored/c")
        .await;
    placement.put("c", "1").await;
    placement.until_complete(1).await;
    assert!(fleet.a.is_intact(CONFIG_MAP, "restored/c", &uid).await);
}

#[tokio::test]
async fn the_crds_that_own_workloads_are_guarded() {
    let Fleet { hub, a, .. } = Fleet::shared().await;
    for (cluster, kind) in [
        (&hub, PLACEMENT),
        (&hub, NAMESPACED_PLACEMENT),
        (&hub, BINDING),
        (&hub, ENVELOPE),
        (&hub, WORK),
        (&a, APPLIED_WORK),
    ] {
        assert_contains(
            cluster.until_undeletable(CRD, &format!("{}.placement.kubernetes-fleet.io", kind.2)).await,
            "allow-deletion",
        );
    }
}

#[tokio::test]
async fn a_missing_policy_does_not_release_the_hold_on_a_mistyped_member() {
    let fleet = Fleet::shared().await;
    let placement = fleet.placement(Scope::Cluster, "still-held").await;
    placement.create(json!({"policy": fixed(&["a", "b"])})).await;
    placement.until_complete(0).await;
    placement.edit(json!({"policy": fixed(&["a", "b-"])})).await;
    placement.until("Scheduled=False", "nothing is removed from b").await;
    for (required, cause) in [("absent", "the required policy absent"), ("", "nothing is removed from b.")] {
        fleet.hub.annotate(PLACEMENT, "still-held", "wasmfleet.dev/required-policies", required).await;
        placement.until("Scheduled=False", cause).await;
    }
    assert_eq!(placement.binding("b").await["spec"]["state"], "Bound");
}

/// KubeFleet's own CRDs are like this, and kubectl prefers `v1`.
#[tokio::test]
async fn a_placement_still_abandons_when_a_write_through_v1_has_dropped_its_delete_strategy() {
    let mut fleet = Solo::new("lossy").await;
    let (hub, member) = (&fleet.hub.clone(), &fleet.member.clone());
    let crd = format!("{}.placement.kubernetes-fleet.io", PLACEMENT.2);
    let stable = Kind("placement.kubernetes-fleet.io/v1", PLACEMENT.1, PLACEMENT.2);
    let whole = hub.get(CRD, &crd).await["spec"]["versions"].take();
    let mut lossy = whole.clone();
    let v1 = lossy.as_array_mut().unwrap().iter_mut().find(|version| version["name"] == "v1").unwrap();
    let fields = v1.pointer_mut("/schema/openAPIV3Schema/properties/spec/properties/strategy/properties").unwrap();
    fields.as_object_mut().unwrap().retain(|field, _| field != "deleteStrategy" && field != "reportBackStrategy");
    hub.patch(CRD, &crd, json!({"spec": {"versions": lossy}})).await;

    let propagation = |policy| json!({"strategy": {"deleteStrategy": {"propagationPolicy": policy}}});
    let placed = futures::future::join_all(["lossy-kept", "lossy-removed"].map(|name| fleet.place(name))).await;
    for placement in &placed {
        placement.edit(propagation("Abandon")).await;
        placement.until("Scheduled=True", "drops strategy.deleteStrategy").await;
        hub.patch(stable, &placement.name, labelled("lossy")).await;
        placement.until("Scheduled=True", "it still abandons").await;
    }
    placed[1].edit(json!({"strategy": {"reportBackStrategy": {"type": "Mirror", "destination": "WorkAPI"}}})).await;
    placed[1].edit(propagation("Delete")).await;
    placed[1].until("Scheduled=True", "drops strategy.reportBackStrategy").await;
    hub.until(PLACEMENT, "lossy-removed", json!({"metadata": {"annotations": null}})).await;
    let uid = member.uid(CONFIG_MAP, "lossy-kept/app").await;

    // The hub's host sees neither deletion happen.
    fleet.hub_host.stop().await;
    for placement in &placed {
        hub.delete(stable, &placement.name).await;
    }
    fleet.start_hub().await;
    for placement in &placed {
        hub.until_gone(PLACEMENT, &placement.name).await;
    }
    member.until_gone(CONFIG_MAP, "lossy-removed/app").await;
    let record = async || member.get(APPLIED_WORK, "lossy-kept-work").await;
    until("the member to note it", record, |it| it.to_string().contains("the Work has gone")).await;
    assert!(member.is_intact(CONFIG_MAP, "lossy-kept/app", &uid).await);
    hub.patch(CRD, &crd, json!({"spec": {"versions": whole}})).await;
}

#[tokio::test]
async fn a_binding_without_a_placement_stays_until_it_is_deleted_and_then_goes() {
    let hub = Fleet::shared().await.hub;
    for name in ["orphan-kept", "orphan-deleted"] {
        let metadata = json!({"labels": {key("parent-CRP"): "orphan"}, "finalizers": [key("scheduler-crb-cleanup")]});
        let spec = json!({
            "state": "Bound",
            "targetCluster": "a",
            "resourceSnapshotName": "orphan-0-snapshot",
            "schedulingPolicySnapshotName": "orphan-0",
            "clusterDecision": {"clusterName": "a", "selected": true, "reason": "picked"},
        });
        hub.create(BINDING, name, json!({"metadata": metadata, "spec": spec})).await;
    }
    let uid = hub.uid(BINDING, "orphan-kept").await;
    hub.delete(BINDING, "orphan-deleted").await;
    hub.until_gone(BINDING, "orphan-deleted").await;
    assert!(hub.is_intact(BINDING, "orphan-kept", &uid).await);
}
