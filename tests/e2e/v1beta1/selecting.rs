//! Which of the hub's objects a placement takes.

use super::prelude::*;
use crate::support::application::{claim, stateful_set};
use crate::support::proxy::Fault;

fn selected(placement: &Value) -> Vec<String> {
    items(&placement["status"]["selectedResources"])
        .iter()
        .map(|id| format!("{}/{}", text(&id["kind"]), text(&id["name"])))
        .collect()
}

#[tokio::test]
async fn each_selection_scope_takes_its_objects_in_kubefleets_order() {
    let hub = Fleet::shared().await.hub;
    let placement = Placement::new(&hub, Scope::Cluster, "scopes").await;
    placement.put("c", "1").await;
    for (kind, body) in [(ROLE, json!({})), (CLAIM, claim()), (SECRET, json!({}))] {
        hub.create(kind, "scopes/x", body).await;
    }
    let namespace =
        |name, scope| json!({"group": "", "version": "v1", "kind": "Namespace", "name": name, "selectionScope": scope});
    placement.create(json!({"policy": {"placementType": "PickN", "numberOfClusters": 0}})).await;
    let everything = ["Namespace/scopes", "Secret/x", "ConfigMap/c", "PersistentVolumeClaim/x", "Role/x"];
    for (selectors, expected) in [
        (json!([namespace("scopes", "NamespaceWithResources")]), &everything[..]),
        (json!([namespace("scopes", "NamespaceOnly")]), &everything[..1]),
        (json!([namespace("scopes", "NamespaceWithResourceSelectors"), by_name(SECRET, "x")]), &everything[..2]),
    ] {
        placement.edit(json!({"resourceSelectors": selectors})).await;
        until("the selection", async || selected(&placement.get().await), |selected| selected == expected).await;
    }
    placement.edit(json!({"resourceSelectors": [namespace("absent", "NamespaceWithResourceSelectors")]})).await;
    let words = "NamespaceWithResourceSelectors mode requires exactly one namespace, but no namespaces were selected";
    placement.until("Scheduled=False/InvalidResourceSelectors", words).await;
}

#[tokio::test]
async fn a_namespace_that_loses_its_label_leaves_an_empty_and_complete_placement() {
    let fleet = Fleet::shared().await;
    let placement = fleet.placement(Scope::Cluster, "unlabelled").await;
    fleet.hub.patch(NAMESPACE, "unlabelled", labelled("unlabelled")).await;
    placement.create(json!({"policy": fixed(&["a"]), "resourceSelectors": [by_label(NAMESPACE, "unlabelled")]})).await;
    placement.until_complete(0).await;
    fleet.hub.patch(NAMESPACE, "unlabelled", labelled("other")).await;
    assert!(selected(&placement.until_complete(1).await).is_empty());
    fleet.a.until_gone(NAMESPACE, "unlabelled").await;
}

#[tokio::test]
async fn a_kind_that_comes_later_is_selected_and_only_once_when_its_version_changes() {
    let fleet = Fleet::shared().await;
    let placement = fleet.placement(Scope::Cluster, "later").await;
    placement.create(json!({"policy": {"placementType": "PickN", "numberOfClusters": 0}})).await;
    placement.until("Scheduled=True", "").await;
    fleet.hub.create_crd(&widget_crd("later.test", &[])).await;
    fleet.hub.create(Kind("later.test/v1", "Widget", "widgets"), "later/w", json!({})).await;
    until(
        "the Widget",
        async || selected(&placement.get().await),
        |selected| selected == &["Namespace/later", "Widget/w"],
    )
    .await;

    let mut older = widget_crd("later.test", &[])["spec"]["versions"][0].take();
    let mut newer = older.clone();
    (newer["name"], newer["storage"], older["served"]) = (json!("v2"), json!(false), json!(false));
    fleet.hub.patch(CRD, "widgets.later.test", json!({"spec": {"versions": [older, newer]}})).await;
    let ids = json!([{"kind": "Namespace"}, {"kind": "Widget", "version": "v2"}]);
    fleet.hub.until(PLACEMENT, "later", json!({"status": {"selectedResources": ids}})).await;
}

#[tokio::test]
async fn bad_input_names_its_cause_and_what_is_placed_stays() {
    let fleet = Fleet::shared().await;
    in_both_scopes(async |scope| {
        let placement = fleet.placement(scope, "invalid").await;
        placement.put("c", "1").await;
        let original = placement.create(json!({"policy": fixed(&["a"])})).await["spec"].take();
        placement.until_complete(0).await;
        let uid = fleet.a.uid(CONFIG_MAP, &placement.inside("c")).await;
        let own = if scope == Scope::Cluster { by_name(NAMESPACE, &placement.name) } else { by_name(CONFIG_MAP, "c") };
        let misplaced = if scope == Scope::Cluster { by_name(CONFIG_MAP, "c") } else { by_name(NAMESPACE, "default") };
        let mut bad_labels = all_of(if scope == Scope::Cluster { NAMESPACE } else { CONFIG_MAP });
        bad_labels["labelSelector"] = json!({"matchExpressions": [{"key": "a", "operator": "Within"}]});
        let (selection, policy) = ("Scheduled=False/InvalidResourceSelectors", "Scheduled=False/SchedulingPolicyUnfulfilled");
        for (spec, stage, cause) in [
            (json!({"resourceSelectors": [own, own]}), selection, "as an earlier one does"),
            (json!({"resourceSelectors": [misplaced]}), selection, text(&misplaced["kind"])),
            (json!({"resourceSelectors": [bad_labels]}), selection, "Within"),
            (json!({"resourceSelectors": [by_name(Kind("v1", "Namespce", ""), "x")]}), selection, "Namespce"),
            (json!({"policy": {"clusterNames": null}}), policy, "PickFixed needs clusterNames"),
            (json!({"policy": {"numberOfClusters": 1}}), policy, "takes no numberOfClusters"),
            (json!({"strategy": {"rollingUpdate": {"maxUnavailable": "1"}}}), "Available=True", "without quotes"),
        ] {
            placement.edit(spec).await;
            placement.until(stage, cause).await;
            placement.edit(json!({"resourceSelectors": original["resourceSelectors"], "policy": {"clusterNames": ["a"], "numberOfClusters": null}, "strategy": null})).await;
            placement.until_complete(0).await;
        }
        assert!(fleet.a.is_intact(CONFIG_MAP, &placement.inside("c"), &uid).await);
    })
    .await;
}

#[tokio::test]
async fn a_placement_that_cannot_be_acted_on_says_why_and_cuts_no_snapshot() {
    let hub = Fleet::shared().await.hub;
    hub.namespace("oversized").await;
    hub.create(
        ENVELOPE,
        "oversized/e",
        json!({"data": {"big": CONFIG_MAP.object("oversized/c", json!({"data": {"v": "x".repeat(1410 << 10)}}))}}),
    )
    .await;
    let mut alone = by_name(NAMESPACE, "fleet-system");
    alone["selectionScope"] = json!("NamespaceOnly");
    for (kind, key, selector, cause) in [
        (PLACEMENT, "reserved", by_name(NAMESPACE, "fleet-system"), "fleet-system"),
        (PLACEMENT, "reserved-alone", alone, "fleet-system"),
        (NAMESPACED_PLACEMENT, "kube-system/secrets", all_of(SECRET), "is reserved"),
        (PLACEMENT, &"n".repeat(64), by_name(NAMESPACE, "oversized"), "63 characters"),
        (PLACEMENT, "oversized", by_name(NAMESPACE, "oversized"), "the selection is too large"),
    ] {
        hub.create(kind, key, json!({"spec": {"resourceSelectors": [selector]}})).await;
        let refused =
            hub.until_message(kind, key, &format!("{}Scheduled=False/InvalidResourceSelectors", kind.1), cause).await;
        assert_has(&refused["status"], json!({"conditions": [{}], "observedResourceIndex": null}));
        hub.delete(kind, key).await;
        hub.until_gone(kind, key).await;
    }
    hub.delete(NAMESPACE, "oversized").await;

    let placement = Placement::new(&hub, Scope::Cluster, "dotted").await;
    hub.create(PLACEMENT, "with.dot", json!({"spec": {"resourceSelectors": [by_name(NAMESPACE, &placement.name)]}}))
        .await;
    hub.until_message(PLACEMENT, "with.dot", "ClusterResourcePlacementScheduled=False", "must have no dot").await;
}

#[tokio::test]
async fn a_hub_that_runs_workloads_leaves_behind_what_they_generate_but_no_claim_that_is_placed() {
    let fleet = Solo::new("workloads").await;
    let (hub, placement) = (&fleet.hub, Placement::new(&fleet.hub, Scope::Cluster, "workloads").await);
    hub.create(CLAIM, "workloads/placed", claim()).await;
    placement.create(json!({"policy": {"placementType": "PickN", "numberOfClusters": 0}})).await;
    placement.until("Scheduled=True", "").await;
    hub.configure("fleet-placement", json!({"enableWorkload": true})).await;
    hub.create(DEPLOYMENT, "workloads/web", deployment("workloads/web")).await;
    hub.create(STATEFUL_SET, "workloads/db", stateful_set("workloads/db")).await;
    hub.create(CLAIM, "workloads/new", claim()).await;
    hub.until(CLAIM, "workloads/data-db-0", json!({})).await;
    hub.until(
        DEPLOYMENT,
        "workloads/web",
        json!({"metadata": {"annotations": {"deployment.kubernetes.io/revision": "1"}}}),
    )
    .await;
    placement.put("last", "1").await;
    let mut found = until(
        "the last object",
        async || selected(&placement.get().await),
        |all| all.contains(&"ConfigMap/last".into()),
    )
    .await;
    found.sort();
    assert_eq!(
        found,
        ["ConfigMap/last", "Deployment/web", "Namespace/workloads", "PersistentVolumeClaim/placed", "StatefulSet/db"]
    );
    assert!(!json!(placement.snapshots().await).to_string().contains("deployment.kubernetes.io/revision"));
}

#[tokio::test]
async fn no_snapshot_is_cut_while_the_api_group_of_a_selected_object_does_not_answer() {
    let mut fleet = Solo::new("mute").await;
    let (hub, placement) = (&fleet.hub.clone(), Placement::new(&fleet.hub, Scope::Cluster, "mute").await);
    hub.create_crd(&widget_crd("mute.test", &[])).await;
    hub.create(Kind("mute.test/v1", "Widget", "widgets"), "mute/w", json!({})).await;
    placement.create(json!({"policy": {"placementType": "PickN", "numberOfClusters": 0}})).await;
    let placed = until("the Widget", async || placement.get().await, |it| selected(it).len() == 2).await;
    let before = placement.snapshots().await;
    let outage = fleet.proxy.inject(Fault::FailGroup("mute.test"), |_| true);
    fleet.restart_hub().await;
    let stalled = placement.until("Scheduled=True", "mute.test").await;
    assert_eq!((selected(&stalled), placement.snapshots().await), (selected(&placed), before));
    drop(outage);
}
