use fleet_v1beta1::history::History;
use fleet_v1beta1::keys;
use fleet_v1beta1::stage::NO_REPORT;
use serde_json::{Value, json};

use super::v1beta1::{Report, Surroundings};
use super::*;

fn read<T: serde::de::DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(seconds).unwrap()
}

/// Given as `Type=Status/Reason`.
fn condition(verdict: &str, message: &str) -> Value {
    let parts: Vec<_> = verdict.split(['=', '/']).chain([""]).collect();
    json!({
        "type": parts[0], "status": parts[1], "reason": parts[2], "message": message,
        "observedGeneration": 1, "lastTransitionTime": at(0),
    })
}

fn entry(last: &str, message: &str) -> Value {
    let conditions = [condition("Scheduled=True", ""), condition("Applied=True", ""), condition(last, message)];
    json!({"clusterName": "a", "observedResourceIndex": "0", "conditions": conditions})
}

/// A scheduled placement with this one member.
fn object(entry: Value) -> Value {
    let status = json!({
        "conditions": [condition("ClusterResourcePlacementScheduled=True", "")],
        "selectedResources": [{"version": "v1", "kind": "Namespace", "name": "web"}],
        "placementStatuses": [entry],
    });
    json!({"metadata": {"name": "web", "generation": 1}, "spec": {}, "status": status})
}

#[derive(Default)]
struct Hub {
    /// Those of the latest snapshot.
    annotations: Value,
    run: Option<Value>,
    bindings: Vec<Value>,
    now: i64,
}

impl Hub {
    fn judge(&self, object: Value) -> Placement {
        let labels = json!({keys::RESOURCE_INDEX: "0", keys::IS_LATEST: "true", keys::PLACEMENT: "web"});
        let history = History::of(&[read(json!({"name": "s", "labels": labels, "annotations": self.annotations}))]);
        let (run, bindings) = (self.run.clone().map(read), read::<Vec<_>>(json!(self.bindings)));
        let around = Surroundings { history: &history, run: run.as_ref(), bindings: &bindings, now: at(self.now) };
        Report::of(read(object)).complete(&around).sum_up(&BTreeMap::new())
    }

    fn state(&self, entry: Value) -> State {
        self.judge(object(entry)).cells["a"].state
    }
}

fn with_failure(mut entry: Value, kind: &str, verdict: &str) -> Value {
    entry["failedPlacements"] =
        json!([{"version": "v1", "kind": kind, "name": "x", "condition": condition(verdict, "")}]);
    entry
}

fn with_drift(mut entry: Value, kind: &str) -> Value {
    entry["driftedPlacements"] = json!([{
        "version": "v1", "kind": kind, "name": "x", "observationTime": at(0), "firstDriftedObservedTime": at(0),
        "targetClusterObservedGeneration": 1,
        "observedDrifts": [{"path": "/metadata/annotations/copy", "valueInHub": "old", "valueInMember": "new"}],
    }]);
    entry
}

#[test]
fn a_cell_goes_by_the_first_stage_that_has_not_passed() {
    let refused = || entry("Applied=False", "cause");
    for (entry, state) in [
        (entry("Available=True", ""), State::Available),
        (entry("DiffReported=True", ""), State::Available),
        (entry("RolloutStarted=False/RolloutNotStartedYet", ""), State::Waiting),
        (entry("RolloutStarted=False/RolloutHeld", ""), State::Held),
        (entry("RolloutStarted=False/RolledBack", ""), State::Held),
        (entry("WorkSynchronized=Unknown", ""), State::RollingOut),
        (entry("Applied=False", NO_REPORT), State::RollingOut),
        (entry("Available=False", "0 of 2 Pods"), State::RollingOut),
        (entry("Overridden=False", "cause"), State::Failed),
        (refused(), State::Failed),
        (with_failure(entry("Available=False", ""), "Job", "Available=False/ManifestFailed"), State::Failed),
        (with_drift(entry("Available=True", ""), "Job"), State::Drifted),
        (with_drift(with_failure(refused(), "Job", "Applied=False/FoundDrifts"), "Job"), State::Drifted),
        (with_drift(with_failure(refused(), "Role", "Applied=False/ManifestApplyFailed"), "Job"), State::Failed),
    ] {
        assert_eq!(Hub::default().state(entry.clone()), state, "{entry}");
    }
}

#[test]
fn what_is_unavailable_has_failed_once_it_was_available_or_is_overdue_or_its_snapshot_has() {
    let unready = entry("Available=False", "0 of 2 Pods");
    let mut degraded = unready.clone();
    degraded["conditions"][2]["lastTransitionTime"] = json!(at(1));
    assert_eq!(Hub::default().state(degraded), State::Failed);
    assert_eq!(
        [600, 601].map(|now| Hub { now, ..Hub::default() }.state(unready.clone())),
        [State::RollingOut, State::Failed]
    );
    assert_eq!(Hub { annotations: json!({keys::FAILURE: "late"}), ..Hub::default() }.state(unready), State::Failed);
}

#[test]
fn nothing_is_available_that_is_not_so_for_the_present_spec() {
    let well = object(entry("Available=True", ""));
    assert_eq!(Hub::default().judge(well.clone()).summary(), "available on 1 of 1");
    let scheduled = |verdict| json!([condition(&format!("ClusterResourcePlacementScheduled={verdict}"), "cause")]);
    for (pointer, value, state, summary) in [
        ("/metadata/generation", json!(2), State::Waiting, "available on 0 of 1"),
        ("/status/selectedResources", json!([]), State::Failed, "available on 0 of 1"),
        ("/status/conditions", scheduled("False/RemovalHeld"), State::Held, "available on 0 of 1"),
        ("/status/conditions", scheduled("False/InvalidResourceSelectors"), State::Failed, "available on 0 of 1"),
        ("/status/placementStatuses", json!([]), State::Waiting, "placed on no member"),
        (
            "/spec",
            json!({"policy": {"placementType": "PickN", "numberOfClusters": 3}}),
            State::Waiting,
            "available on 1 of 3",
        ),
    ] {
        let mut changed = well.clone();
        *changed.pointer_mut(pointer).unwrap() = value;
        let placement = Hub::default().judge(changed);
        assert_eq!((placement.state, placement.summary().as_str()), (state, summary), "{pointer}");
    }
    let outdated = Hub { annotations: json!({keys::DETECTION_TIME: ""}), ..Hub::default() };
    assert_eq!(outdated.judge(well).state, State::Waiting);
}

#[test]
fn a_member_that_a_run_has_not_reached_lacks_its_snapshot() {
    let mut external = object(entry("Available=True", ""));
    external["spec"] = json!({"strategy": {"type": "External"}});
    let states = |index: &str, verdict| {
        let status = json!({"resourceSnapshotIndexUsed": index, "conditions": [condition(verdict, "")]});
        let run = Some(json!({"metadata": {"name": "r"}, "spec": {}, "status": status}));
        let placement = Hub { run, ..Hub::default() }.judge(external.clone());
        (placement.state, placement.cells["a"].state)
    };
    assert_eq!(states("1", "Progressing=True"), (State::RollingOut, State::Waiting));
    assert_eq!(states("1", "Progressing=False/UpdateRunWaiting"), (State::Held, State::Held));
    assert_eq!(states("0", "Progressing=False/UpdateRunWaiting"), (State::Held, State::Available));
    assert_eq!(states("1", "Succeeded=False"), (State::Failed, State::Held));
    assert_eq!(states("0", "Succeeded=True"), (State::Available, State::Available));
}

#[test]
fn a_member_that_is_kept_by_a_mistake_is_shown_and_not_counted() {
    let mut held = object(entry("Available=True", ""));
    let message = "c is not a member, so nothing is removed from b";
    held["status"]["conditions"] = json!([condition("ClusterResourcePlacementScheduled=False", message)]);
    let bindings = vec![json!({"spec": {"state": "Bound", "targetCluster": "b", "resourceSnapshotName": "s"}})];
    let placement = Hub { bindings, ..Hub::default() }.judge(held);
    assert_eq!(placement.summary(), "available on 1 of 1");
    assert_eq!(placement.reasons(), [format!("held on b: {message}")]);
}

#[test]
fn after_a_rollback_it_is_said_whether_the_earlier_version_is_available() {
    let judge = |available| {
        let stages = ["Overridden=True", "WorkSynchronized=True", "Applied=True", available];
        let spec = json!({"state": "Bound", "targetCluster": "a", "resourceSnapshotName": "earlier"});
        let status = json!({"conditions": stages.map(|stage| condition(stage, "cause"))});
        let bindings = vec![json!({"metadata": {"generation": 1}, "spec": spec, "status": status})];
        Hub { bindings, ..Hub::default() }.judge(object(entry("RolloutStarted=False/RolledBack", "back")))
    };
    assert_eq!(judge("Available=True").long_summary(), "available on 0 of 1, and in an earlier version on 1");
    assert_eq!(judge("Available=False").long_summary(), "available on 0 of 1");
    assert_eq!(judge("Available=False").reasons()[1], "on a, its earlier version is not available: cause");
}

#[test]
fn what_the_hub_only_warns_of_is_not_available() {
    let state = |warning: &str| {
        let mut warned = object(entry("Available=True", ""));
        let available = condition("ClusterResourcePlacementAvailable=True", &format!("Available. Warning: {warning}"));
        warned["status"]["conditions"].as_array_mut().unwrap().push(available);
        Hub::default().judge(warned).state
    };
    assert_eq!(state("a has been silent for at least 1m: it has sent no heartbeat"), State::Silent);
    assert_eq!(state("two clusters run as a, whose kube-system namespaces differ"), State::Failed);
    assert_eq!(state("changes are not placed: no watch"), State::Held);
    assert_eq!(state("aa has been silent for at least 1m"), State::Available);
}

#[test]
fn the_bindings_stand_in_for_a_status_that_is_shortened_or_awaits_the_scheduler() {
    let stages = ["Overridden=True", "WorkSynchronized=True", "Applied=True", "Available=True"];
    let status = with_drift(json!({"conditions": stages.map(|stage| condition(stage, ""))}), "Job");
    let spec = json!({"state": "Bound", "targetCluster": "a", "resourceSnapshotName": "s"});
    let hub = Hub {
        bindings: vec![json!({"metadata": {"generation": 1}, "spec": spec, "status": status})],
        ..Hub::default()
    };
    let mut large = object(entry("Available=True", ""));
    let started = condition("ClusterResourcePlacementRolloutStarted=True", fleet_v1beta1::troubles::SHORTENED);
    large["status"]["conditions"].as_array_mut().unwrap().push(started);
    assert!(Report::of(read(large.clone())).needs_bindings);
    assert_eq!(hub.judge(large.clone()).cells["a"].state, State::Drifted);
    large["status"] = json!({});
    assert_eq!(hub.judge(large).summary(), "available on 0 of 1");
}

#[test]
fn a_longer_deadline_is_waited_for() {
    let mut slow = object(entry("Available=False", "1 of 20 Pods"));
    slow["metadata"]["annotations"] = json!({keys::PROGRESS_DEADLINE: "1h"});
    let state = |now| Hub { now, ..Hub::default() }.judge(slow.clone()).state;
    assert_eq!([state(3600), state(3601)], [State::RollingOut, State::Failed]);
}

#[test]
fn a_run_that_is_under_way_counts_before_a_newer_one_that_is_only_planned() {
    let rank = |created, verdict| {
        let status = json!({"conditions": [condition(verdict, "")]});
        v1beta1::runs::rank(&read(
            json!({"metadata": {"creationTimestamp": at(created)}, "spec": {}, "status": status}),
        ))
    };
    assert!(rank(0, "Progressing=False") > rank(1, "Initialized=True"));
    assert!(rank(0, "Succeeded=True") < rank(1, "Initialized=True"));
}

#[test]
fn under_v1alpha1_an_edit_is_no_failure_and_a_silent_member_needs_no_works() {
    let placement = |scheduled, applied: &str| {
        let conditions = [condition(scheduled, ""), condition("Applied=Unknown", applied)];
        let status = json!({"conditions": conditions, "targetClusters": ["a", "b"]});
        read(json!({"metadata": {"name": "web", "generation": 1}, "spec": {"resourceSelectors": []}, "status": status}))
    };
    assert_eq!(v1alpha1::read(&placement("Scheduled=Unknown", ""), &[]).state, State::RollingOut);
    let silence = "b has been silent for at least 1m";
    let silent = placement("Scheduled=True", silence);
    assert!(!v1alpha1::needs_works(&silent));
    assert_eq!(v1alpha1::read(&silent, &[]).sum_up(&BTreeMap::new()).summary(), "available on 1 of 2");
    assert!(v1alpha1::needs_works(&placement("Scheduled=True", &format!("{}. {silence}", fleet_api::NOT_ALL_APPLIED))));
}

#[test]
fn no_field_of_a_secret_is_in_a_diff() {
    let diff = |kind| {
        Hub::default().judge(object(with_drift(entry("Available=True", ""), kind))).cells["a"].troubles[0].diff()
    };
    assert_eq!(diff("ConfigMap"), "@@ /metadata/annotations/copy\n- old\n+ new");
    assert_eq!(diff("Secret"), "@@ /metadata/annotations/copy\n- (hidden)\n+ (hidden)");
}

#[test]
fn under_v1alpha1_each_members_work_says_how_it_is() {
    let conditions = [condition("Scheduled=True", ""), condition("Applied=False", "")];
    let status = json!({"conditions": conditions, "targetClusters": ["a", "b", "c", "d"]});
    let placement =
        json!({"metadata": {"name": "web", "generation": 1}, "spec": {"resourceSelectors": []}, "status": status});
    let work = |member: &str, generation: u8, verdict| {
        let metadata = json!({"namespace": format!("fleet-member-{member}"), "generation": generation});
        read(json!({"metadata": metadata, "status": {"conditions": [condition(verdict, "")]}}))
    };
    let works = [work("a", 1, "Applied=True"), work("b", 2, "Applied=True"), work("c", 1, "Applied=False")];
    let states: Vec<_> = v1alpha1::read(&read(placement), &works).cells.values().map(|cell| cell.state).collect();
    assert_eq!(states, [State::Available, State::RollingOut, State::Failed, State::Waiting]);
}
