//! The observations in a manifest's entry: its drifts, its diffs, and the status that is reported back.

use std::time::Duration;

use fleet_rules::ResourceId;
use fleet_rules::modules::is_module;
use fleet_v1beta1::troubles::Difference;
use fleet_v1beta1::work::{BackReportedStatus, DiffDetails, DriftDetails, ManifestCondition};
use serde_json::{Value, json};
use wasmfleet_sdk::Time;

use crate::finding::Finding;

const OMITTED: &str = "(omitted)";

/// The entry without conditions, with all that is observed as being new.
pub fn observe(Finding { id, object, verdict, .. }: &Finding, mirrors: bool, now: &Time) -> ManifestCondition {
    let mut entry = ManifestCondition { identifier: id.clone(), ..Default::default() };
    let generation = object.as_ref().map(|object| object["metadata"]["generation"].as_i64().unwrap_or_default());
    if !verdict.differences.is_empty() && verdict.reason.is_about_drift() {
        entry.drift_details = Some(DriftDetails {
            observation_time: now.clone(),
            first_drifted_observed_time: now.clone(),
            observed_in_member_cluster_generation: generation.unwrap_or_default(),
            observed_drifts: verdict.differences.clone(),
        });
    } else if !verdict.differences.is_empty() {
        entry.diff_details = Some(DiffDetails {
            observation_time: now.clone(),
            first_diffed_observed_time: now.clone(),
            observed_in_member_cluster_generation: generation,
            observed_diffs: verdict.differences.clone(),
        });
    }
    if let Some(object) = object.as_ref().filter(|object| verdict.reason.is_applied() && !object["status"].is_null())
        && let Some(status) = reported_status(object, mirrors)
    {
        entry.back_reported_status = Some(BackReportedStatus {
            observation_time: now.clone(),
            observed_status: json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "status": status}),
        });
    }
    entry
}

/// A Module always reports its active revision, since the hub has no other way to learn what a member runs.
fn reported_status(object: &Value, mirrors: bool) -> Option<Value> {
    let active = &object["status"]["active"];
    if mirrors {
        Some(object["status"].clone())
    } else if is_module(&ResourceId::of(object)) && active.is_object() {
        Some(json!({"active": {"id": active["id"], "digest": active["digest"]}}))
    } else {
        None
    }
}

pub fn trim(entry: &mut ManifestCondition) {
    entry.back_reported_status = None;
    let drifts = entry.drift_details.iter_mut().map(|details| &mut details.observed_drifts);
    for differences in drifts.chain(entry.diff_details.iter_mut().map(|details| &mut details.observed_diffs)) {
        let path = match differences.len() {
            1 => differences[0].path.clone(),
            count => format!("{} and {} more path(s)", differences[0].path, count - 1),
        };
        *differences = vec![Difference { path, value_in_hub: OMITTED.into(), value_in_member: OMITTED.into() }];
    }
}

/// What was observed before keeps its times, so that it causes no write.
pub fn keep_times(entry: &mut ManifestCondition, old: &ManifestCondition, max_age: Duration) {
    if let (Some(new), Some(old)) = (&mut entry.drift_details, &old.drift_details) {
        new.first_drifted_observed_time = old.first_drifted_observed_time.clone();
        let is_same = DriftDetails { observation_time: old.observation_time.clone(), ..new.clone() } == *old;
        renew(&mut new.observation_time, &old.observation_time, is_same, max_age);
    }
    if let (Some(new), Some(old)) = (&mut entry.diff_details, &old.diff_details) {
        new.first_diffed_observed_time = old.first_diffed_observed_time.clone();
        let is_same = DiffDetails { observation_time: old.observation_time.clone(), ..new.clone() } == *old;
        renew(&mut new.observation_time, &old.observation_time, is_same, max_age);
    }
    if let (Some(new), Some(old)) = (&mut entry.back_reported_status, &old.back_reported_status) {
        renew(&mut new.observation_time, &old.observation_time, new.observed_status == old.observed_status, max_age);
    }
}

/// `time` is now. Times have whole seconds, and a new observation must have a later one.
fn renew(time: &mut Time, old: &Time, is_same: bool, max_age: Duration) {
    let after = |wait| Time(old.0.checked_add(wait).unwrap_or(old.0));
    if !is_same {
        *time = after(Duration::from_secs(1)).max(time.clone());
    } else if *time < after(max_age) {
        *time = old.clone();
    }
}
