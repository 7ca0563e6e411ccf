use fleet_rules::work::WorkId;
use fleet_v1beta1::troubles::Difference;
use serde_json::json;
use wasmfleet_sdk::Error;

use super::*;

const MAX_AGE: Duration = Duration::from_secs(900);

fn finding(reason: Reason, values: &[&str]) -> Finding {
    let difference =
        |value: &&str| Difference { path: "/data/a".into(), value_in_member: value.to_string(), ..Default::default() };
    Finding::new(
        WorkId { kind: "ConfigMap".into(), name: "c".into(), ..Default::default() },
        Some(json!({"apiVersion": "v1", "kind": "ConfigMap"})),
        reason.saying("").with(values.iter().map(difference).collect()),
    )
}

fn at(seconds: i64, before: &WorkStatus, finding: Finding) -> WorkStatus {
    next(
        &Work { status: before.clone(), ..Default::default() },
        &[finding],
        &Ok(vec![]),
        &Stamp::at(seconds, 1),
        MAX_AGE,
    )
}

fn times(status: &WorkStatus) -> [i64; 2] {
    let details = status.manifest_conditions[0].drift_details.as_ref().unwrap();
    [&details.first_drifted_observed_time, &details.observation_time].map(|time| time.0.as_second())
}

#[test]
fn a_drift_keeps_its_first_time_and_is_renewed_when_it_changes_or_grows_old() {
    let drifted = |value| finding(Reason::FoundDrifts, &[value]);
    let first = at(10, &WorkStatus::default(), drifted("x"));
    assert_eq!(at(909, &first, drifted("x")), first);
    assert_eq!(times(&at(910, &first, drifted("x"))), [10, 910]);
    assert_eq!(times(&at(10, &first, drifted("y"))), [10, 11]);
    assert_eq!(at(20, &first, finding(Reason::Applied, &[])).manifest_conditions[0].drift_details, None);
}

#[test]
fn a_trimmed_status_is_not_written_again() {
    let large = "x".repeat(MAX_OBJECT_BYTES / 2);
    let drifted = || finding(Reason::FoundDrifts, &[&large, &large, ""]);
    let trimmed = at(10, &WorkStatus::default(), drifted());
    assert_eq!(conditions::status(&trimmed.conditions, "StatusTrimmed"), Some(Status::True));
    let drifts = &trimmed.manifest_conditions[0].drift_details.as_ref().unwrap().observed_drifts;
    assert_eq!(
        json!(drifts),
        json!([{"path": "/data/a and 2 more path(s)", "valueInHub": "(omitted)", "valueInMember": "(omitted)"}])
    );
    assert_eq!(at(20, &trimmed, drifted()), trimmed);
}

#[test]
fn a_work_is_not_applied_while_a_dropped_object_cannot_be_removed() {
    let pruned = Err(Error::new("cannot remove RoleBinding app/admin"));
    let status = next(&Work::default(), &[finding(Reason::Applied, &[])], &pruned, &Stamp::at(0, 1), MAX_AGE);
    let [applied] = &status.conditions[..] else { panic!("{status:?}") };
    assert!(Status::of(applied) == Status::False && applied.message.contains("RoleBinding app/admin"), "{applied:?}");
}
