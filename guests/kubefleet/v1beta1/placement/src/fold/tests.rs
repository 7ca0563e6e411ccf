use fleet_v1beta1::troubles::Drifted;
use serde_json::{Value, json};

use super::*;

/// A binding to snapshot `index` whose stages have these verdicts, in the order of the chain.
fn binding(member: &str, index: u8, verdicts: &[bool]) -> Binding {
    let mut binding: Binding = serde_json::from_value(json!({
        "metadata": {"name": member, "generation": 1},
        "spec": {
            "state": "Bound",
            "targetCluster": member,
            "schedulingPolicySnapshotName": "app-0",
            "resourceSnapshotName": format!("app-{index}-snapshot"),
        },
    }))
    .unwrap();
    for (stage, verdict) in stage::ALL.iter().zip(verdicts) {
        Stamp::at(0, 1).set(
            &mut binding.status.conditions,
            stage,
            (*verdict).into(),
            "Reported",
            &format!("{stage} said so"),
        );
    }
    binding
}

fn placement(strategy: Value) -> Placement {
    serde_json::from_value(json!({"metadata": {"name": "app", "generation": 1}, "spec": {"strategy": strategy}}))
        .unwrap()
}

/// The status for snapshot 1, with a decision for each binding's member.
fn folded(placement: &Placement, bindings: &[Binding]) -> PlacementStatus {
    let decision = |binding: &Binding| json!({"clusterName": binding.spec.target_cluster, "selected": true});
    let status = json!({"targetClusters": bindings.iter().map(decision).collect::<Value>()});
    let policy = json!({"metadata": {"name": "app-0"}, "spec": {"policyHash": ""}, "status": status});
    let policy = serde_json::from_value(policy).unwrap();
    let snapshots = [0, 1].map(|index| (format!("app-{index}-snapshot"), index.to_string()));
    let mut status = PlacementStatus { observed_resource_index: Some("1".into()), ..Default::default() };
    let inputs = Inputs { placement, policy: &policy, bindings, snapshots: &snapshots, member_warnings: &[] };
    fold(&inputs, &mut status, &Stamp::at(1, 1));
    status
}

fn last_reason(strategy: Value, bindings: &[Binding]) -> String {
    folded(&placement(strategy), bindings).conditions.pop().unwrap().reason
}

#[test]
fn the_chain_stops_at_the_first_stage_that_some_member_has_not_passed_and_unknown_outranks_false() {
    let complete = binding("a", 1, &[true; 5]);
    let with = |other| last_reason(json!({}), &[complete.clone(), other]);
    assert_eq!(with(binding("b", 1, &[true; 5])), "ResourceAvailable");
    assert_eq!(with(binding("b", 1, &[true, true, true, false])), "ApplyFailed");
    assert_eq!(with(binding("b", 1, &[true; 3])), "ApplyPending");
    let both = [binding("a", 1, &[true, true, true, false]), binding("b", 1, &[true; 3])];
    assert_eq!(last_reason(json!({}), &both), "ApplyPending");
}

#[test]
fn success_on_an_older_snapshot_or_under_another_strategy_counts_for_nothing() {
    assert_eq!(last_reason(json!({}), &[binding("a", 0, &[true; 5])]), "RolloutStartedUnknown");
    let guarded = json!({"applyStrategy": {"whenToApply": "IfNotDrifted"}});
    assert_eq!(last_reason(guarded, &[binding("a", 1, &[true; 5])]), "RolloutStartedUnknown");
}

#[test]
fn a_halted_rollout_names_the_member_that_halts_it() {
    let bindings = [binding("a", 0, &[false]), binding("b", 1, &[true, true, true, true, false])];
    let message = folded(&placement(json!({})), &bindings).conditions.remove(0).message;
    assert_eq!(message, "Started on 1 of 2 members, and not on a. On b: Available said so");
}

#[test]
fn an_external_placement_has_an_index_only_when_all_members_agree() {
    let external = placement(json!({"type": "External"}));
    let split = folded(&external, &[binding("a", 0, &[true; 5]), binding("b", 1, &[true; 5])]);
    assert_eq!((split.observed_resource_index, split.conditions.len()), (None, 1));
    let agreed = folded(&external, &[binding("a", 0, &[true; 5]), binding("b", 0, &[true; 5])]);
    assert_eq!((agreed.observed_resource_index, agreed.conditions.len()), (Some("0".into()), 5));
}

#[test]
fn a_status_that_is_too_large_loses_the_ends_of_its_lists_and_says_so() {
    let drifted: Drifted = serde_json::from_value(json!({
        "kind": "ConfigMap",
        "observationTime": "2026-01-01T00:00:00Z",
        "firstDriftedObservedTime": "2026-01-01T00:00:00Z",
        "targetClusterObservedGeneration": 0,
        "observedDrifts": [{"path": "/data", "valueInHub": "x".repeat(10_000)}],
    }))
    .unwrap();
    let mut bindings = ["a", "b"].map(|member| binding(member, 1, &[true; 5]));
    for binding in &mut bindings {
        binding.status.troubles.drifted_placements = vec![drifted.clone(); MAX_LISTED];
    }
    let placement = placement(json!({}));
    let mut status = folded(&placement, &bindings);
    fit(&placement, &mut status);
    assert!(encoded_len(&status) <= MAX_OBJECT_BYTES && status.conditions[0].message.contains(SHORTENED));
    assert_eq!(status.placement_statuses[1].troubles.drifted_placements.len(), 50);
}
