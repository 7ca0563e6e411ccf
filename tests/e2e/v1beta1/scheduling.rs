//! Picking members. Most tests play their own, which only their placements tolerate.

use super::prelude::*;

/// A policy for the test's own members, with these further fields in its required term.
fn among(test: &str, mut policy: Value, mut term: Value) -> Value {
    term["labelSelector"]["matchLabels"]["test"] = json!(test);
    policy["affinity"]["clusterAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] =
        json!({"clusterSelectorTerms": [term]});
    if policy["tolerations"].is_null() {
        policy["tolerations"] = json!([{"key": "played", "operator": "Exists"}]);
    }
    policy
}

fn pick(count: usize) -> Value {
    json!({"placementType": "PickN", "numberOfClusters": count})
}

fn property(name: &str, value: &str) -> Value {
    json!({"properties": {name: {"value": value, "observationTime": "2026-01-01T00:00:00Z"}}})
}

async fn set_taints(hub: &Kube, member: &str, keys: &[&str]) {
    let taints: Vec<_> = keys.iter().map(|key| json!({"key": key, "effect": "NoSchedule"})).collect();
    hub.patch(MEMBER, member, json!({"spec": {"taints": taints}})).await;
}

/// A placement whose bindings stay as the scheduler leaves them.
async fn scheduled_only(hub: &Kube, scope: Scope, name: &str, policy: Value) -> Placement {
    let placement = Placement::new(hub, scope, name).await;
    placement.create(json!({"policy": policy, "strategy": {"type": "External"}})).await;
    placement
}

#[tokio::test]
async fn pick_n_follows_its_count_on_one_policy_snapshot_and_reports_what_is_lacking() {
    let fleet = Fleet::shared().await;
    for name in ["lacking-1", "lacking-2"] {
        fleet.hub.add_played_member(name, json!({}), Value::Null).await;
    }
    in_both_scopes(async |scope| {
        let placement = fleet.placement(scope, "counted").await;
        placement.put("c", "1").await;
        placement.create(json!({"policy": pick(1)})).await;
        for (count, picked) in [(1, &["c"][..]), (2, &["b", "c"]), (1, &["c"]), (0, &[])] {
            placement.edit(json!({"policy": pick(count)})).await;
            placement.until_picked(picked).await;
            until("the bindings", async || placement.bindings().await.len(), |bindings| *bindings == count).await;
        }
        assert_eq!(
            verdicts(&placement.get().await["status"]),
            [format!("{}Scheduled=True/SchedulingPolicyFulfilled", placement.kind().1)]
        );
        assert_eq!(placement.policy_snapshots().await.len(), 1);
        fleet.c.until_gone(CONFIG_MAP, &placement.inside("c")).await;

        placement.edit(json!({"policy": pick(5)})).await;
        placement.until("Scheduled=False/SchedulingPolicyUnfulfilled", "").await;
        let available = "AllWorkAreAvailable";
        placement.until_members(&[available, available, available, "ScheduleFailed", "ScheduleFailed"]).await;
        assert_eq!(placement.until_complete(0).await["status"]["placementStatuses"][3]["clusterName"], Value::Null);
    })
    .await;
}

#[tokio::test]
async fn pick_fixed_ignores_taints_and_waits_for_a_silent_member() {
    let hub = Fleet::shared().await.hub;
    hub.add_played_member("fixed-tainted", json!({}), json!({})).await;
    hub.add_played_member("fixed-silent", json!({}), Value::Null).await;
    hub.report_for("fixed-silent", 360, json!({})).await;
    let placement =
        scheduled_only(&hub, Scope::Cluster, "fixed", fixed(&["fixed-tainted", "fixed-silent", "fixed-unknown"])).await;
    assert_has(&placement.until_picked(&["fixed-tainted"]).await["status"], json!({"placementStatuses": [{}, {}, {}]}));
    placement.until("Scheduled=False", "fixed-unknown").await;
    hub.report_for("fixed-silent", 0, json!({})).await;
    placement.until_picked(&["fixed-tainted", "fixed-silent"]).await;
}

#[tokio::test]
async fn required_terms_filter_by_labels_and_properties_and_sorters_give_scores() {
    let hub = Fleet::shared().await.hub;
    for (name, value) in [("props-a", "10"), ("props-b", "20"), ("props-c", "100"), ("props-d", "many")] {
        hub.add_played_member(name, json!({"size": value}), property("props.test/size", value)).await;
    }
    let expression = |operator| json!({"propertySelector": {"matchExpressions": [{"name": "props.test/size", "operator": operator, "values": ["20"]}]}});
    let [a, b, c] = ["props-a", "props-b", "props-c"];
    for (operator, picked) in
        [("Gt", &[c][..]), ("Ge", &[b, c]), ("Eq", &[b]), ("Ne", &[a, c]), ("Lt", &[a]), ("Le", &[a, b])]
    {
        let name = format!("props-{}", operator.to_lowercase());
        scheduled_only(&hub, Scope::Cluster, &name, among("props", json!({}), expression(operator)))
            .await
            .until_picked(picked)
            .await;
    }
    let invalid =
        scheduled_only(&hub, Scope::Cluster, "props-invalid", among("props", json!({}), expression("Above"))).await;
    invalid.until("Scheduled=False/SchedulingPolicyUnfulfilled", "Above").await;

    for (order, scores) in [("Descending", [0, 11, 100]), ("Ascending", [100, 89, 0])] {
        let mut policy = among("props", pick(4), json!({}));
        let preferred =
            json!([{"weight": 100, "preference": {"propertySorter": {"name": "props.test/size", "sortOrder": order}}}]);
        policy["affinity"]["clusterAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"] = preferred;
        let placement = scheduled_only(&hub, Scope::Namespaced, &order.to_lowercase(), policy).await;
        placement.until_picked(&[a, b, c, "props-d"]).await;
        for (member, score) in [a, b, c].into_iter().zip(scores) {
            assert_eq!(
                placement.binding(member).await["spec"]["clusterDecision"]["clusterScore"],
                json!({"affinityScore": score, "priorityScore": 0})
            );
        }
    }

    let labelled = among("props", json!({}), json!({"labelSelector": {"matchLabels": {"size": "10"}}}));
    let placement = scheduled_only(&hub, Scope::Cluster, "props-label", labelled).await;
    placement.until_picked(&[a]).await;
    hub.patch(MEMBER, b, json!({"metadata": {"labels": {"size": "10"}}})).await;
    placement.until_picked(&[a, b]).await;
    hub.report_for(a, 0, property("props.test/size", "1k")).await;
    Placement { name: "props-gt".into(), ..placement }.until_picked(&[a, c]).await;

    let no_terms = json!({"affinity": {"clusterAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"clusterSelectorTerms": []}}}});
    scheduled_only(&hub, Scope::Cluster, "props-none", no_terms).await.until_picked(&["a", "b", "c"]).await;
}

#[tokio::test]
async fn picks_are_spread_and_an_edit_with_the_same_outcome_unschedules_nothing() {
    let hub = Fleet::shared().await.hub;
    for (name, region) in [("spread-a", "east"), ("spread-b", "east"), ("spread-c", "west")] {
        hub.add_played_member(name, json!({"spread.test/region": region, "spread.test/zone": "east"}), json!({})).await;
    }
    hub.add_played_member("spread-d", json!({"spread.test/zone": "west"}), Value::Null).await;
    let spread = |count, key, when| {
        let mut policy = among("spread", pick(count), json!({}));
        policy["topologySpreadConstraints"] =
            json!([{"topologyKey": format!("spread.test/{key}"), "whenUnsatisfiable": when}]);
        policy
    };
    for (name, policy, picked) in [
        ("spread-even", spread(2, "region", "DoNotSchedule"), &["spread-b", "spread-c"][..]),
        ("spread-strict", spread(2, "zone", "DoNotSchedule"), &["spread-c"]),
        ("spread-anyway", spread(2, "zone", "ScheduleAnyway"), &["spread-b", "spread-c"]),
    ] {
        scheduled_only(&hub, Scope::Cluster, name, policy).await.until_picked(picked).await;
    }

    let placement = scheduled_only(&hub, Scope::Cluster, "spread-edited", spread(3, "region", "DoNotSchedule")).await;
    for when in ["DoNotSchedule", "ScheduleAnyway"] {
        placement.edit(json!({"policy": spread(3, "region", when)})).await;
        placement.until_picked(&["spread-a", "spread-b", "spread-c"]).await;
    }
    // Being unscheduled and picked again would have taken two writes.
    let once = json!({"metadata": {"generation": 2}, "spec": {"state": "Scheduled", "schedulingPolicySnapshotName": "spread-edited-1"}});
    assert_has(&json!(placement.bindings().await), json!([once, once, once]));
}

#[tokio::test]
async fn a_taint_keeps_a_member_out_until_it_is_tolerated_or_removed() {
    let hub = Fleet::shared().await.hub;
    for (name, taint) in [("taints-a", "one"), ("taints-b", "other")] {
        hub.add_played_member(name, json!({}), Value::Null).await;
        set_taints(&hub, name, &["played", taint]).await;
        hub.report_for(name, 0, json!({})).await;
    }
    let placement = scheduled_only(&hub, Scope::Cluster, "taints", among("taints", json!({}), json!({}))).await;
    placement.until_picked(&[]).await;
    placement.edit(json!({"policy": {"tolerations": [{"key": "played"}, {"key": "one", "operator": "Exists"}]}})).await;
    placement.until_picked(&["taints-a"]).await;
    set_taints(&hub, "taints-b", &["played"]).await;
    placement.until_picked(&["taints-a", "taints-b"]).await;
}

#[tokio::test]
async fn an_edit_judges_each_member_again_by_the_users_rules_alone_and_can_be_undone() {
    let hub = Fleet::shared().await.hub;
    hub.add_played_member("edited-a", json!({"tier": "1"}), json!({})).await;
    hub.add_played_member("edited-b", json!({}), json!({})).await;
    let all = among("edited", json!({}), json!({}));
    let placement = scheduled_only(&hub, Scope::Cluster, "edited", all.clone()).await;
    placement.until_picked(&["edited-a", "edited-b"]).await;
    let before: Vec<_> =
        placement.bindings().await.into_iter().map(|mut binding| binding["metadata"]["uid"].take()).collect();
    let binding = |index: usize, state, previous: Value| json!({"metadata": {"uid": before[index], "annotations": previous}, "spec": {"state": state}});

    hub.report_for("edited-a", 360, json!({})).await;
    placement
        .edit(json!({"policy": among("edited", json!({}), json!({"labelSelector": {"matchLabels": {"tier": "1"}}}))}))
        .await;
    placement.until_picked(&["edited-a"]).await;
    let unscheduled = binding(1, "Unscheduled", json!({key("previous-binding-state"): "Scheduled"}));
    assert_has(&json!(placement.bindings().await), json!([binding(0, "Scheduled", Value::Null), unscheduled]));
    placement.edit(json!({"policy": all})).await;
    placement.until_picked(&["edited-a", "edited-b"]).await;
    assert_has(
        &json!(placement.bindings().await),
        json!([binding(0, "Scheduled", Value::Null), binding(1, "Scheduled", Value::Null)]),
    );

    hub.delete(BINDING, &key_of(&placement.binding("edited-b").await)).await;
    until(
        "another binding",
        async || placement.bindings().await,
        |all| all.len() == 2 && all[1]["metadata"]["uid"] != before[1],
    )
    .await;
}

#[tokio::test]
async fn a_member_that_is_being_deleted_stays_picked_and_is_replaced_once_it_has_gone() {
    let hub = Fleet::shared().await.hub;
    for name in ["going-a", "going-b"] {
        hub.add_played_member(name, json!({}), json!({})).await;
    }
    let placement = scheduled_only(&hub, Scope::Cluster, "going", among("going", pick(1), json!({}))).await;
    placement.until_picked(&["going-b"]).await;
    hub.delete(MEMBER, "going-b").await;
    hub.until(INTERNAL_MEMBER, "fleet-member-going-b/going-b", json!({"spec": {"state": "Leave"}})).await;
    placement.edit(json!({"revisionHistoryLimit": 5})).await;
    placement.until_picked(&["going-b"]).await;
    let left = json!({"agentStatus": [{"type": "MemberAgent", "conditions": [reported("Joined", "False", 2)]}]});
    hub.patch_status(INTERNAL_MEMBER, "fleet-member-going-b/going-b", left).await;
    placement.until_picked(&["going-a"]).await;
}

#[tokio::test]
async fn a_namespaced_placement_goes_only_where_its_namespace_is_reported() {
    let hub = Fleet::shared().await.hub;
    let collected = |namespace: &str| json!({"conditions": [reported("NamespaceCollectionSucceeded", "True", 1)], "namespaces": {namespace: ""}});
    hub.add_played_member("collect-a", json!({}), collected("collect-rp")).await;
    hub.add_played_member("collect-b", json!({}), collected("other")).await;
    let placement = scheduled_only(&hub, Scope::Namespaced, "collect", among("collect", json!({}), json!({}))).await;
    placement.until_picked(&["collect-a"]).await;
    hub.report_for("collect-b", 0, collected("collect-rp")).await;
    placement.until_picked(&["collect-a", "collect-b"]).await;
}

#[tokio::test]
async fn a_bound_member_stays_whatever_becomes_of_it_even_across_a_restart() {
    let mut fleet = Solo::new("staying").await;
    let hub = &fleet.hub.clone();
    hub.add_played_member("staying-a", json!({}), json!({})).await;
    let mut placed = Vec::new();
    for (name, policy) in [
        ("all", among("staying", json!({}), json!({}))),
        ("n", among("staying", pick(1), json!({}))),
        ("fixed", fixed(&["staying-a"])),
    ] {
        let placement = scheduled_only(hub, Scope::Cluster, &format!("staying-{name}"), policy).await;
        placement.until_picked(&["staying-a"]).await;
        placed.push((placement.bindings().await, placement));
    }
    set_taints(hub, "staying-a", &["played", "new"]).await;
    hub.patch(MEMBER, "staying-a", labelled("other")).await;
    hub.report_for("staying-a", 360, json!({})).await;
    fleet.restart_hub().await;
    for (bindings, placement) in placed {
        placement.edit(json!({"revisionHistoryLimit": 5})).await;
        placement.until_picked(&["staying-a"]).await;
        assert_eq!(placement.bindings().await, bindings);
    }
    hub.patch_status(
        INTERNAL_MEMBER,
        "fleet-member-staying-a/staying-a",
        json!({"agentStatus": [{"type": "MemberAgent", "conditions": [reported("Joined", "False", 1)]}]}),
    )
    .await;
    hub.delete(MEMBER, "staying-a").await;
    hub.until_gone(MEMBER, "staying-a").await;
}

#[tokio::test]
async fn a_mistake_and_its_undoing_do_not_cost_a_member_that_was_tainted_meanwhile_its_binding() {
    let hub = Fleet::shared().await.hub;
    hub.add_played_member("undone-a", json!({}), json!({})).await;
    let placement = Placement::new(&hub, Scope::Cluster, "undone").await;
    let right = among("undone", json!({"clusterNames": null}), json!({}));
    placement.create(json!({"policy": right})).await;
    placement.until_members(&["NotAllWorkHaveBeenApplied"]).await;
    let uid = placement.binding("undone-a").await["metadata"]["uid"].take();
    set_taints(&hub, "undone-a", &["played", "later"]).await;
    for (wrong, cause) in [
        (json!({"clusterNames": ["undone-a"]}), "takes no clusterNames"),
        (among("undoen", json!({}), json!({})), "undoen"),
    ] {
        placement.edit(json!({"policy": wrong})).await;
        placement.until("Scheduled=False", cause).await;
        placement.edit(json!({"policy": right})).await;
        placement.until_picked(&["undone-a"]).await;
        assert_has(&placement.binding("undone-a").await, json!({"metadata": {"uid": uid}, "spec": {"state": "Bound"}}));
    }
}

#[tokio::test]
async fn a_count_without_its_placement_type_picks_no_member() {
    let hub = Fleet::shared().await.hub;
    let placement = scheduled_only(&hub, Scope::Cluster, "typeless", json!({"numberOfClusters": 1})).await;
    placement.until("Scheduled=False/SchedulingPolicyUnfulfilled", "PickAll takes no numberOfClusters").await;
    assert_eq!(placement.bindings().await, [Value::Null; 0]);
}
