//! A binding's status, from the reports on its Works.

use fleet_rules::messages;
use fleet_v1beta1::binding::{Binding, BindingStatus};
use fleet_v1beta1::stage::{
    APPLIED, AVAILABLE, BINDING_NOT_TRACKABLE, DIFF_REPORTED, NO_REPORT, OVERRIDDEN, ROLLOUT_STARTED,
    WORK_NOT_TRACKABLE, WORK_SYNCHRONIZED,
};
use fleet_v1beta1::troubles::{Diffed, Drifted, Failed, MAX_LISTED, PlacedObject, SHORTENED, Troubles};
use fleet_v1beta1::work::{ManifestCondition, Work};
use fleet_v1beta1::{MAX_OBJECT_BYTES, encoded_len};
use wasmfleet_sdk::Condition;
use wasmfleet_sdk::conditions::{self, Stamp, Status};

/// Some versions of KubeFleet's agent give the second.
const NOT_TRACKABLE: [&str; 2] = [WORK_NOT_TRACKABLE, "SomeManifestsAreNotAvailabilityTrackable"];
/// A message is repeated for each member in the placement's status.
const MAX_CAUSE_BYTES: usize = 1000;
/// The rest is for the binding's metadata, spec and conditions.
const MAX_LISTS_BYTES: usize = MAX_OBJECT_BYTES - (32 << 10);

/// What has become of the binding's Works in this reconcile.
pub enum Delivery {
    /// Nothing had to be written. It may have a warning.
    Complete(Option<String>),
    Written,
    NotRendered(String),
    Refused(String),
}

/// A condition's type, whether it holds, its reason and its message.
type Verdict = (&'static str, bool, &'static str, String);

pub fn next(binding: &Binding, delivery: &Delivery, works: &[Work], stamp: &Stamp) -> BindingStatus {
    let mut verdicts = verdicts(binding, delivery, works);
    if let Some(first_failure) = verdicts.iter().position(|(_, holds, ..)| !holds) {
        verdicts.truncate(first_failure + 1);
    }
    let mut troubles = Troubles::default();
    if let (Delivery::Complete(_), Some((last, _, _, message))) = (delivery, verdicts.last_mut()) {
        troubles = self::troubles(works, last);
        if fit(&mut troubles) {
            *message = messages::with_warnings(message, &[SHORTENED.into()]);
        }
    }
    // The time of a transition starts an unavailable period, so a new generation has to move it.
    let mut conditions: Vec<_> =
        conditions::find(&binding.status.conditions, ROLLOUT_STARTED).into_iter().cloned().collect();
    for (name, holds, reason, message) in verdicts {
        conditions.extend(binding.current(name).cloned());
        stamp.set(&mut conditions, name, holds.into(), reason, &message);
    }
    BindingStatus { conditions, troubles }
}

fn verdicts(binding: &Binding, delivery: &Delivery, works: &[Work]) -> Vec<Verdict> {
    let overridden = match delivery {
        Delivery::NotRendered(cause) => (OVERRIDDEN, false, "OverriddenFailed", cause.clone()),
        _ if !binding.spec.overrides.is_empty() => {
            (OVERRIDDEN, true, "OverriddenSucceeded", "The overrides are applied".into())
        }
        _ => (OVERRIDDEN, true, "NoOverrideSpecified", "No override applies".into()),
    };
    let synced = |warning: &[String]| {
        (WORK_SYNCHRONIZED, true, "AllWorkSynced", messages::with_warnings("The Works are up to date", warning))
    };
    let synchronized = match delivery {
        Delivery::Refused(cause) => (WORK_SYNCHRONIZED, false, "SyncWorkFailed", cause.clone()),
        Delivery::Complete(warning) => synced(warning.as_slice()),
        _ => synced(&[]),
    };
    let (stage, [in_progress, failed, passed], done) = if binding.spec.apply_strategy.unwrap_or_default().only_reports()
    {
        (
            DIFF_REPORTED,
            ["DiffReportInProgress", "NotAllWorkHaveDiffReported", "AllWorkHaveDiffReported"],
            "All objects are compared",
        )
    } else {
        (APPLIED, ["ApplyInProgress", "NotAllWorkHaveBeenApplied", "AllWorkHaveBeenApplied"], "All objects are applied")
    };
    if let Delivery::Written = delivery {
        return vec![overridden, synchronized, (stage, false, in_progress, NO_REPORT.into())];
    }
    let reports = works.iter().filter_map(|work| work.current(stage));
    let warnings: Vec<_> = reports.filter_map(|report| messages::warning_in(&report.message)).map(shorten).collect();
    let (holds, reason, message) =
        obstacle(works, stage).map_or((true, passed, done.into()), |cause| (false, failed, cause));
    let mut verdicts =
        vec![overridden, synchronized, (stage, holds, reason, messages::with_warnings(&message, &warnings))];
    if stage == APPLIED {
        let is_untrackable =
            |work: &Work| work.current(AVAILABLE).is_some_and(|it| NOT_TRACKABLE.contains(&it.reason.as_str()));
        verdicts.push(match obstacle(works, AVAILABLE) {
            Some(cause) => (AVAILABLE, false, "NotAllWorkAreAvailable", cause),
            None if works.iter().any(is_untrackable) => {
                (AVAILABLE, true, BINDING_NOT_TRACKABLE, "The objects that can tell are available".into())
            }
            None => (AVAILABLE, true, "AllWorkAreAvailable", "All objects are available".into()),
        });
    }
    verdicts
}

fn shorten(message: &str) -> String {
    message[..message.floor_char_boundary(MAX_CAUSE_BYTES)].into()
}

fn failure<'a>(entry: &'a ManifestCondition, stage: &str) -> Option<&'a Condition> {
    conditions::find(&entry.conditions, stage).filter(|condition| Status::of(condition) == Status::False)
}

/// Why not every Work has passed the stage.
fn obstacle(works: &[Work], stage: &str) -> Option<String> {
    let failed: Vec<_> = works.iter().filter(|work| work.verdict(stage) == Some(false)).collect();
    let entries = failed.iter().flat_map(|work| &work.status.manifest_conditions);
    let mut failures = entries.filter_map(|entry| Some((entry.identifier.object(), failure(entry, stage)?)));
    let Some((object, condition)) = failures.next() else {
        let of_work = failed.first().and_then(|work| work.current(stage));
        let unreported = works.iter().any(|work| work.verdict(stage).is_none()).then(|| NO_REPORT.into());
        return of_work.map(|condition| shorten(messages::without_warnings(&condition.message))).or(unreported);
    };
    let cause = if object.kind.is_empty() {
        shorten(&condition.message)
    } else {
        shorten(&format!("{object}: {}", condition.message))
    };
    Some(match failures.count() {
        0 => cause,
        more => format!("{cause} (and {more} more)"),
    })
}

/// `last` is the last stage that the binding has reached.
fn troubles(works: &[Work], last: &str) -> Troubles {
    let mut troubles = Troubles::default();
    let all_have = |stage, verdict: fn(Option<bool>) -> bool| works.iter().all(|work| verdict(work.verdict(stage)));
    let (lists_failed, lists_diffed, lists_drifted) = match last {
        DIFF_REPORTED => (false, all_have(DIFF_REPORTED, |it| it == Some(true)), false),
        APPLIED if all_have(APPLIED, |it| it.is_some()) => (true, true, true),
        AVAILABLE => (all_have(AVAILABLE, |it| it.is_some()), false, true),
        _ => return troubles,
    };
    for work in works {
        let has_failed = lists_failed && [APPLIED, AVAILABLE].iter().any(|stage| work.verdict(stage) == Some(false));
        for entry in &work.status.manifest_conditions {
            let object = || PlacedObject { id: entry.identifier.object(), envelope: work.envelope() };
            let failure = failure(entry, APPLIED).or(failure(entry, AVAILABLE)).filter(|_| has_failed);
            troubles
                .failed_placements
                .extend(failure.map(|condition| Failed { object: object(), condition: condition.clone() }));
            troubles.drifted_placements.extend(entry.drift_details.clone().filter(|_| lists_drifted).map(|details| {
                Drifted {
                    object: object(),
                    observation_time: details.observation_time,
                    first_drifted_observed_time: details.first_drifted_observed_time,
                    target_cluster_observed_generation: details.observed_in_member_cluster_generation,
                    observed_drifts: details.observed_drifts,
                }
            }));
            troubles.diffed_placements.extend(entry.diff_details.clone().filter(|_| lists_diffed).map(|details| {
                Diffed {
                    object: object(),
                    observation_time: details.observation_time,
                    first_diffed_observed_time: details.first_diffed_observed_time,
                    target_cluster_observed_generation: details.observed_in_member_cluster_generation,
                    observed_diffs: details.observed_diffs,
                }
            }));
        }
    }
    troubles.failed_placements.sort_by_cached_key(|it| it.object.sort_key());
    troubles.drifted_placements.sort_by_cached_key(|it| it.object.sort_key());
    troubles.diffed_placements.sort_by_cached_key(|it| it.object.sort_key());
    troubles
}

/// Returns whether the lists had to be cut shorter than the schema asks.
fn fit(troubles: &mut Troubles) -> bool {
    let mut most = MAX_LISTED;
    troubles.truncate(most);
    while encoded_len(troubles) > MAX_LISTS_BYTES {
        most /= 2;
        troubles.truncate(most);
    }
    most < MAX_LISTED
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn conditions(verdicts: &[(&str, bool, &str)]) -> Vec<Condition> {
        let mut all = Vec::new();
        for (name, holds, reason) in verdicts {
            Stamp::at(0, 1).set(&mut all, name, (*holds).into(), reason, "the cause");
        }
        all
    }

    fn work(verdicts: &[(&str, bool, &str)]) -> Work {
        let entry = json!({"identifier": {"kind": "Job", "name": "j"}, "conditions": conditions(verdicts)});
        let status = json!({"conditions": conditions(verdicts), "manifestConditions": [entry]});
        serde_json::from_value(json!({"metadata": {"generation": 1}, "status": status})).unwrap()
    }

    fn binding(generation: i64, status: Value) -> Binding {
        serde_json::from_value(json!({"metadata": {"generation": generation}, "status": status})).unwrap()
    }

    fn last(delivery: Delivery, works: &[Work]) -> (String, String, usize) {
        let status = next(&binding(1, json!({})), &delivery, works, &Stamp::at(0, 1));
        let last = status.conditions.last().unwrap().clone();
        (last.reason, last.message, status.troubles.failed_placements.len())
    }

    #[test]
    fn nothing_follows_the_first_failure_and_lists_need_every_verdict() {
        let (failed, complete) = (work(&[(APPLIED, false, "R")]), || Delivery::Complete(None));
        let untrackable = work(&[(APPLIED, true, "R"), (AVAILABLE, true, NOT_TRACKABLE[1])]);
        let unready = work(&[(APPLIED, true, "R"), (AVAILABLE, false, "R")]);
        for (delivery, works, reason, message, listed) in [
            (Delivery::Refused("why".into()), vec![failed.clone()], "SyncWorkFailed", "why", 0),
            (Delivery::Written, vec![failed.clone()], "ApplyInProgress", NO_REPORT, 0),
            (complete(), vec![untrackable.clone(), work(&[])], "NotAllWorkHaveBeenApplied", NO_REPORT, 0),
            (complete(), vec![failed.clone(), work(&[])], "NotAllWorkHaveBeenApplied", "Job j: the cause", 0),
            (complete(), vec![failed, unready.clone()], "NotAllWorkHaveBeenApplied", "Job j: the cause", 2),
            (complete(), vec![unready, untrackable.clone()], "NotAllWorkAreAvailable", "Job j: the cause", 1),
            (complete(), vec![untrackable], BINDING_NOT_TRACKABLE, "The objects that can tell are available", 0),
        ] {
            assert_eq!(last(delivery, &works), (reason.into(), message.into(), listed));
        }
    }

    #[test]
    fn a_transition_time_moves_with_the_generation_and_not_with_each_report() {
        let works = [work(&[(APPLIED, true, "R"), (AVAILABLE, true, "R")])];
        let at = |seconds, generation, status| {
            next(&binding(generation, status), &Delivery::Complete(None), &works, &Stamp::at(seconds, generation))
        };
        let first = at(10, 1, json!({}));
        assert_eq!(at(20, 1, json!(first)), first);
        assert_eq!(at(30, 2, json!(first)).conditions[3].last_transition_time, Stamp::at(30, 2).now);
    }
}
