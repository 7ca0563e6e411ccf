//! Evictions, disruption budgets and drains.

use super::prelude::*;
use crate::policies::placements::attach;
use crate::support::proxy::{Fault, Seen};
use crate::support::v1beta1::{BUDGET, EVICTION};

const EXECUTED: &str = "Executed=True/ClusterResourcePlacementEvictionExecuted";
const BLOCKED: &str = "Executed=False/ClusterResourcePlacementEvictionNotExecuted";
const INVALID: &str = "Valid=False/ClusterResourcePlacementEvictionInvalid";

/// Returns the eviction's name.
async fn ask(hub: &Kube, placement: &str, member: &str) -> String {
    let name = format!("eviction-{}", fastrand::u64(..));
    hub.create(EVICTION, &name, json!({"spec": {"placementName": placement, "clusterName": member}})).await;
    name
}

async fn evict(placement: &Placement, member: &str, verdict: &str, text: &str) {
    let name = ask(&placement.hub, &placement.key(), member).await;
    placement.hub.until_message(EVICTION, &name, verdict, text).await;
}

/// A placement that is available on three played members, the first two of which are then cordoned.
async fn on_three(hub: &Kube, name: &str, more: Value, budget: Value) -> Placement {
    let members = ["a", "b", "c"].map(|letter| format!("{name}-{letter}"));
    for member in &members {
        hub.add_played_member(member, json!({}), json!({})).await;
    }
    let (placement, mut policy) = (Placement::new(hub, Scope::Cluster, name).await, among_played(name));
    json_patch::merge(&mut policy, &more);
    placement.create(json!({"policy": policy})).await;
    futures::future::join_all(members.iter().map(|member| placement.become_available(member))).await;
    placement.until_complete(0).await;
    hub.create(BUDGET, name, json!({"spec": budget})).await;
    for member in &members[..2] {
        let taints = ["played", "cordoned"].map(|key| json!({"key": key, "effect": "NoSchedule"}));
        hub.patch(MEMBER, member, json!({"spec": {"taints": taints}})).await;
    }
    placement
}

#[tokio::test]
async fn an_evicted_member_with_no_taint_is_picked_again_and_a_wrong_name_is_invalid() {
    let fleet = Fleet::shared().await;
    in_both_scopes(async |scope| {
        let placement = fleet.placement(scope, "evicted").await;
        placement.put("app", "0").await;
        placement.create(json!({})).await;
        placement.until_complete(0).await;
        let uid = async || fleet.a.get(CONFIG_MAP, &placement.inside("app")).await["metadata"]["uid"].take();
        let before = uid().await;
        evict(&placement, "a", EXECUTED, "no ClusterResourcePlacementDisruptionBudget specified").await;
        until("a new copy", uid, |uid| uid.is_string() && *uid != before).await;
        evict(&placement, "nobody", INVALID, "no binding to nobody").await;
    })
    .await;
    for placement in ["absent", "", "a/b/c", "../x", &"x".repeat(64)] {
        fleet
            .hub
            .until_message(EVICTION, &ask(&fleet.hub, placement, "a").await, INVALID, "There is no placement")
            .await;
    }
}

#[tokio::test]
async fn of_two_evictions_at_once_only_one_gets_the_last_of_a_budget() {
    let hub = Fleet::shared().await.hub;
    let placement = on_three(&hub, "spend", json!({}), json!({"minAvailable": 2})).await;
    let decided = async |member| {
        let name = ask(&hub, "spend", member).await;
        let eviction = hub.until_condition(EVICTION, &name, "Valid=True").await;
        text(&condition(&eviction["status"], "Executed")["status"]).to_owned()
    };
    let mut verdicts = futures::future::join_all(["spend-a", "spend-b"].map(decided)).await;
    verdicts.sort();
    assert_eq!(verdicts, ["False", "True"]);
    until("one binding to go", async || placement.bindings().await.len(), |count| *count == 2).await;
    hub.patch(BUDGET, "spend", json!({"spec": {"minAvailable": "10%"}})).await;
    evict(&placement, "spend-c", BLOCKED, "must give minAvailable as a number").await;
}

#[tokio::test]
async fn a_member_that_was_evicted_and_not_replaced_counts_as_unavailable() {
    let hub = Fleet::shared().await.hub;
    let three = json!({"placementType": "PickN", "numberOfClusters": 3});
    let placement = on_three(&hub, "short", three, json!({"maxUnavailable": 1})).await;
    evict(&placement, "short-a", EXECUTED, "availablePlacements: 3, totalPlacements: 3").await;
    until("its binding to go", async || placement.bindings().await.len(), |count| *count == 2).await;
    evict(&placement, "short-b", BLOCKED, "availablePlacements: 2, totalPlacements: 2").await;
}

#[tokio::test]
async fn an_interrupted_eviction_spares_the_next_binding_and_a_drain_removes_all_that_may_go() {
    let mut fleet = Solo::new("drain").await;
    let (hub, member) = (&fleet.hub.clone(), &fleet.member.clone());
    let placement = fleet.place("drained").await;
    let first = placement.binding("solo").await["metadata"]["uid"].take();
    let refusal =
        fleet.proxy.inject(Fault::Refuse(500), |seen| seen.resource() == "clusterresourceplacementevictions/status");
    let name = ask(hub, "drained", "solo").await;
    let uids = async || placement.bindings().await.iter().map(|it| it["metadata"]["uid"].clone()).collect::<Vec<_>>();
    let second = until("a new binding", &uids, |uids| uids.len() == 1 && uids[0] != first).await;
    fleet.hub_host.kill();
    drop(refusal);
    fleet.start_hub().await;
    hub.until_condition(EVICTION, &name, EXECUTED).await;
    placement.until_complete(0).await;
    assert_eq!(uids().await, second);
    let labels = format!(r#"isCompleted="true",isValid="true",name="{name}""#);
    until(
        "its metric",
        async || fleet.hub_host.metric("fleet_workload_eviction_complete", &labels).await,
        Option::is_some,
    )
    .await;

    attach(hub, json!({"deny": "not now"}), json!({"point": "fleet/manifests"})).await;
    evict(&placement, "solo", BLOCKED, "not now").await;
    hub.delete(MODULE, "scripted").await;
    let is_deletion = |seen: &Seen| seen.method == "DELETE" && seen.resource() == "clusterresourcebindings";
    let refusal = fleet.proxy.inject(Fault::Refuse(403), is_deletion);
    evict(&placement, "solo", BLOCKED, "cannot be deleted").await;
    drop(refusal);

    // A namespace with one placement of its own, and one within it that names its member.
    let inner = Placement::new(hub, Scope::Namespaced, "inner").await;
    let outer = Placement { hub: hub.clone(), scope: Scope::Cluster, name: inner.name.clone() };
    let mut namespace = by_name(NAMESPACE, &inner.name);
    namespace["selectionScope"] = json!("NamespaceOnly");
    outer.create(json!({"resourceSelectors": [namespace]})).await;
    outer.until_complete(0).await;
    inner.put("app", "0").await;
    inner.create(json!({"policy": fixed(&["solo"])})).await;
    inner.until_complete(0).await;
    hub.create(BUDGET, "drained", json!({"spec": {"minAvailable": 1}})).await;

    assert_contains(hub.wasmfleet(&["drain", "sloo"]).await.unwrap_err(), "no member sloo");
    hub.create(BUDGET, "draned", json!({"spec": {"minAvailable": 1}})).await;
    hub.until_event_saying("default", "draned", "Unmatched", "no ClusterResourcePlacement draned").await;
    let plan = hub.wasmfleet(&["drain", "solo", "--dry-run"]).await.unwrap();
    assert_contains(&plan, "evict inner-rp/inner-rp");
    assert_contains(&plan, "protect nothing, since no placement has their name: draned\n");
    assert!(hub.get(MEMBER, "solo").await["spec"]["taints"].is_null());
    let blocked = hub.wasmfleet(&["drain", "solo"]).await.unwrap_err();
    for cause in
        ["is PickFixed", "drained: Eviction is blocked by", "has minAvailable: 1", "namespace of inner-rp/inner-rp"]
    {
        assert_contains(&blocked, cause);
    }
    assert!(!member.get(CONFIG_MAP, &inner.inside("app")).await.is_null());

    inner.delete().await;
    hub.until_gone(inner.kind(), &inner.key()).await;
    assert_contains(hub.wasmfleet(&["uncordon", "solo"]).await.unwrap(), "is uncordoned");
    inner.create(json!({})).await;
    inner.until_complete(0).await;
    hub.delete(BUDGET, "drained").await;
    assert_contains(hub.wasmfleet(&["drain", "solo"]).await.unwrap(), "[1/3] inner-rp/inner-rp is evicted");
    assert!(hub.list(WORK, Some("fleet-member-solo")).await.is_empty());
    member.until_gone(CONFIG_MAP, "drained/app").await;
    hub.wasmfleet(&["uncordon", "solo"]).await.unwrap();
    member.until(CONFIG_MAP, "drained/app", json!({})).await;
}

#[tokio::test]
async fn a_drain_leaves_a_placement_that_would_return_and_refuses_a_member_that_is_leaving() {
    let hub = Fleet::shared().await.hub;
    hub.add_played_member("stays", json!({}), json!({})).await;
    let (placement, mut policy) = (Placement::new(&hub, Scope::Cluster, "stays").await, among_played("stays"));
    policy["tolerations"] = json!([{"operator": "Exists"}]);
    placement.create(json!({"policy": policy})).await;
    placement.become_available("stays").await;
    let binding = placement.binding("stays").await["metadata"].take();
    assert_contains(hub.wasmfleet(&["drain", "stays"]).await.unwrap_err(), "stays: it tolerates the taint");
    assert!(hub.is_intact(BINDING, text(&binding["name"]), text(&binding["uid"])).await);
    hub.delete(MEMBER, "stays").await;
    assert_contains(hub.wasmfleet(&["drain", "stays"]).await.unwrap_err(), "is leaving the fleet");
}
