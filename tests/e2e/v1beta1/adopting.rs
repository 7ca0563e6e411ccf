//! Taking over what a member has already.

use super::prelude::*;

#[tokio::test]
async fn when_to_take_over_decides_about_an_object_that_differs() {
    let fleet = Fleet::shared().await;
    let (a, work) = (&fleet.a, fleet.work("takeover").await);
    let theirs = a.create(CONFIG_MAP, "takeover/c", json!({"data": {"v": "member"}})).await;
    work.write(&[work.config_map("c", json!({"v": "hub"}))], json!({"whenToTakeOver": "Never"})).await;
    work.until_reasons("Applied", &["NotTakenOver"]).await;
    work.set_strategy(json!({"whenToTakeOver": "IfNoDiff"})).await;
    let entries = work.until_reasons("Applied", &["FailedToTakeOver"]).await;
    assert_eq!(
        entries[0]["diffDetails"]["observedDiffs"],
        json!([{"path": "/data/v", "valueInHub": "hub", "valueInMember": "member"}])
    );
    assert_eq!(a.get(CONFIG_MAP, "takeover/c").await, theirs);
    work.set_strategy(json!({"whenToTakeOver": "Always"})).await;
    work.until("Applied=True").await;
    let adopted = json!({"metadata": {"uid": theirs["metadata"]["uid"], "ownerReferences": [{"name": "takeover"}]}, "data": {"v": "hub"}});
    assert_has(&a.get(CONFIG_MAP, "takeover/c").await, adopted);

    // One that is corrected on the member is adopted with no change on the hub.
    a.create(CONFIG_MAP, "takeover/d", json!({"data": {"v": "member"}})).await;
    work.write(&[work.config_map("d", json!({"v": "hub"}))], json!({"whenToTakeOver": "IfNoDiff"})).await;
    work.until_reasons("Applied", &["FailedToTakeOver"]).await;
    a.patch(CONFIG_MAP, "takeover/d", json!({"data": {"v": "hub"}})).await;
    work.until("Applied=True").await;
}

#[tokio::test]
async fn a_co_owned_object_keeps_its_other_owner_and_outlives_the_work() {
    const WIDGET: Kind = Kind("shared.test/v1", "Widget", "widgets");
    let fleet = Fleet::shared().await;
    let (a, work) = (&fleet.a, fleet.work("co-owned").await);
    a.create_crd(&widget_crd("shared.test", &["v"])).await;
    let owner = a.create(CONFIG_MAP, "co-owned/owner", json!({})).await;
    let theirs = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": owner["metadata"]["uid"]});
    a.create(WIDGET, "co-owned/w", json!({"metadata": {"ownerReferences": [theirs]}})).await;
    work.write(&[WIDGET.object("co-owned/w", json!({"spec": {"v": "hub"}}))], json!({})).await;
    assert_contains(
        &work.until_reasons("Applied", &["FailedToTakeOver"]).await[0]["conditions"][0]["message"],
        "ConfigMap owner",
    );
    work.set_strategy(json!({"allowCoOwnership": true})).await;
    a.until(
        WIDGET,
        "co-owned/w",
        json!({"metadata": {"ownerReferences": [theirs, {"name": "co-owned"}]}, "spec": {"v": "hub"}}),
    )
    .await;
    work.delete().await;
    assert_has(
        &a.get(WIDGET, "co-owned/w").await["metadata"],
        json!({"ownerReferences": [theirs], "deletionTimestamp": null}),
    );
}

#[tokio::test]
async fn works_never_share_an_object_and_the_second_makes_it_when_the_first_has_gone() {
    let fleet = Fleet::shared().await;
    let (first, second) = (fleet.work("first").await, fleet.work("second").await);
    first.apply(&[first.config_map("c", json!({"v": "first"}))]).await;
    second.write(&[first.config_map("c", json!({"v": "second"}))], json!({"allowCoOwnership": true})).await;
    assert_contains(
        &second.until_reasons("Applied", &["FailedToTakeOver"]).await[0]["conditions"][0]["message"],
        "the Work first owns it",
    );
    first.delete().await;
    fleet.a.until(CONFIG_MAP, "first/c", json!({"data": {"v": "second"}})).await;
}

#[tokio::test]
async fn only_an_applied_work_with_no_work_is_set_aside() {
    let fleet = Fleet::shared().await;
    let (a, work) = (&fleet.a, fleet.work("aside").await);
    // The garbage collector leaves alone an object whose owner's kind it does not know.
    for (name, api_version) in [("old", "multicluster.x-k8s.io/v1alpha1"), ("foreign", "other.test/v1")] {
        let owner = json!({"apiVersion": api_version, "kind": "AppliedWork", "name": "gone", "uid": "00000000-0000-0000-0000-000000000001"});
        a.create(CONFIG_MAP, &work.inside(name), json!({"metadata": {"ownerReferences": [owner]}})).await;
    }
    work.write(&[work.config_map("old", json!({})), work.config_map("foreign", json!({}))], json!({})).await;
    work.until_reasons("Applied", &["Applied", "FailedToTakeOver"]).await;
    assert_has(&a.get(CONFIG_MAP, "aside/old").await["metadata"], json!({"ownerReferences": [{"name": "aside"}]}));
}

#[tokio::test]
async fn an_adopted_namespace_and_an_object_that_was_only_compared_outlive_their_placement() {
    let fleet = Fleet::shared().await;
    let a = &fleet.a;
    for (name, r#type, stays) in [("was-there", "ClientSideApply", false), ("was-compared", "ReportDiff", true)] {
        let placement = fleet.placement(Scope::Cluster, name).await;
        placement.put("c", "hub").await;
        a.namespace(name).await;
        a.create(CONFIG_MAP, &placement.inside("c"), json!({})).await;
        let (namespace, object) = (a.uid(NAMESPACE, name).await, a.uid(CONFIG_MAP, &placement.inside("c")).await);
        placement.create(json!({"policy": fixed(&["a"]), "strategy": {"applyStrategy": {"type": r#type}}})).await;
        placement.until(if stays { "DiffReported=True" } else { "Available=True" }, "").await;
        assert_has(&a.get(CONFIG_MAP, &placement.inside("c")).await["metadata"], json!({"ownerReferences": [{}]}));
        placement.delete().await;
        fleet.hub.until_gone(WORK, &placement.work("a", "work")).await;
        assert!(a.is_intact(NAMESPACE, name, &namespace).await);
        assert_eq!(a.is_intact(CONFIG_MAP, &placement.inside("c"), &object).await, stays);
        fleet
            .hub
            .until_event_saying("fleet-member-a", &format!("{name}-work"), "Kept", &format!("Namespace {name}"))
            .await;
    }
}

#[tokio::test]
async fn comparing_what_an_earlier_placement_left_does_not_make_it_the_new_ones_to_delete() {
    let fleet = Fleet::shared().await;
    let (hub, earlier) = (&fleet.hub, fleet.placement(Scope::Cluster, "audited").await);
    earlier.put("c", "1").await;
    earlier
        .create(json!({"policy": fixed(&["a"]), "strategy": {"deleteStrategy": {"propagationPolicy": "Abandon"}}}))
        .await;
    earlier.until_complete(0).await;
    let uid = fleet.a.uid(CONFIG_MAP, "audited/c").await;
    earlier.delete().await;
    hub.until_gone(PLACEMENT, "audited").await;
    for (name, take_over) in [("audited", "Never"), ("auditor", "Always")] {
        let audit = Placement { hub: hub.clone(), scope: Scope::Cluster, name: name.into() };
        let strategy = json!({"applyStrategy": {"type": "ReportDiff", "whenToTakeOver": take_over}});
        audit.create(json!({"policy": fixed(&["a"]), "strategy": strategy, "resourceSelectors": [by_name(NAMESPACE, "audited")]})).await;
        audit.until("DiffReported=True", "").await;
        audit.delete().await;
        hub.until_gone(WORK, &audit.work("a", "work")).await;
        assert!(fleet.a.is_intact(CONFIG_MAP, "audited/c", &uid).await, "{name}");
    }
}

#[tokio::test]
async fn a_members_own_object_is_not_recreated_when_the_hubs_is() {
    let fleet = Fleet::shared().await;
    let (hub, a, placement) = (&fleet.hub, &fleet.a, fleet.placement(Scope::Cluster, "original").await);
    a.namespace("original").await;
    a.create(DEPLOYMENT, "original/web", deployment("original/theirs")).await;
    let uid = a.uid(DEPLOYMENT, "original/web").await;
    hub.create(DEPLOYMENT, "original/web", deployment("original/web")).await;
    placement.create(json!({"policy": fixed(&["a"])})).await;
    placement.until("Applied=False", "field is immutable").await;
    // The Work is edited, so that it never lacks the manifest.
    let work = placement.work("a", "work");
    let origins = hub.get(WORK, &work).await["metadata"]["annotations"]["wasmfleet.dev/origins"].take();
    let change =
        json!({"workload": {"manifests": [NAMESPACE.object("original", json!({})), deployment("original/web")]}});
    hub.patch(WORK, &work, json!({"metadata": {"annotations": {"wasmfleet.dev/origins": text(&origins).replace('=', "=new")}}, "spec": change})).await;
    hub.until_condition(WORK, &work, "Applied=False").await;
    assert!(a.is_intact(DEPLOYMENT, "original/web", &uid).await);
}
