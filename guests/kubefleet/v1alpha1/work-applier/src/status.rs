//! A Work's status, from the outcomes of its manifests.

use std::collections::BTreeMap;

use fleet_api::{APPLIED, ManifestCondition, WorkStatus, size};
use fleet_rules::applier::outcome::Outcome;
use fleet_rules::member::update::ApplyAction;
use fleet_rules::messages;
use wasmfleet_sdk::Result;
use wasmfleet_sdk::conditions::{self, Stamp, Status};

const FAILED: &str = "appliedWorkFailed";
const MAX_SUMMARY_BYTES: usize = 4 << 10;

/// Whether the status says that the stamp's generation is applied.
pub fn is_applied(status: &WorkStatus, stamp: &Stamp) -> bool {
    reported(status, stamp) == Some(Status::True)
}

fn reported(status: &WorkStatus, stamp: &Stamp) -> Option<Status> {
    conditions::find(&status.conditions, APPLIED)
        .filter(|applied| applied.observed_generation == stamp.generation)
        .map(Status::of)
}

pub fn warning(status: &WorkStatus) -> Option<&str> {
    messages::warning_in(&conditions::find(&status.conditions, APPLIED)?.message)
}

fn reason(action: ApplyAction) -> &'static str {
    match action {
        ApplyAction::Unchanged => "ManifestNoChange",
        ApplyAction::Created => "ManifestCreated",
        ApplyAction::Patched => "ManifestThreeWayMergePatched",
        ApplyAction::AppliedOnTheServer => "ManifestServerSideApplied",
    }
}

/// `pruned` has the warnings about what has stayed on purpose, or else the reason why something could not go.
pub fn next(before: &WorkStatus, outcomes: &[Outcome], pruned: &Result<Vec<String>>, stamp: &Stamp) -> WorkStatus {
    let identified = before.manifest_conditions.iter().filter(|entry| !entry.identifier.kind.is_empty());
    let by_object: BTreeMap<_, _> = identified.map(|entry| (entry.identifier.identity(), entry)).collect();
    let same_generation = reported(before, stamp).is_some();

    // The hub leaves only so much room in a Work for these.
    let failures = outcomes.iter().filter(|outcome| outcome.result.is_err()).count();
    let max_message_bytes = size::MESSAGE_BYTES_EACH + size::MESSAGE_BYTES_SHARED / failures.max(1);

    let entry = |Outcome { id, result }: &Outcome| {
        let exact = before.manifest_conditions.get(id.ordinal).filter(|entry| entry.identifier == *id);
        let mut conditions =
            exact.or(by_object.get(&id.identity()).copied()).map(|entry| entry.conditions.clone()).unwrap_or_default();
        let was_applied = same_generation && conditions::status(&conditions, APPLIED) == Some(Status::True);
        let stamp = |generation| Stamp { generation, ..stamp.clone() };
        match result {
            // An unchanged manifest keeps its condition, to avoid a status write.
            Ok(applied) if applied.action == ApplyAction::Unchanged && was_applied => false,
            Ok(applied) => {
                let (generation, reason) = (applied.object["metadata"]["generation"].as_i64(), reason(applied.action));
                stamp(generation).set(&mut conditions, APPLIED, Status::True, reason, reason)
            }
            Err(error) => {
                let message = error.to_string();
                stamp(None).set(
                    &mut conditions,
                    APPLIED,
                    Status::False,
                    "appliedManifestFailed",
                    &message[..message.floor_char_boundary(max_message_bytes)],
                )
            }
        };
        ManifestCondition { identifier: id.clone(), conditions }
    };

    let mut conditions: Vec<_> = conditions::find(&before.conditions, APPLIED).into_iter().cloned().collect();
    let (applied, reason, message) = match (failures, pruned) {
        (0, Ok(warnings)) => {
            (true, "appliedWorkComplete", messages::with_warnings("Every manifest is applied", warnings))
        }
        (0, Err(error)) => (false, FAILED, error.to_string()),
        (failed, _) => {
            let message = format!("{failed} of {} manifests failed; see manifestConditions", outcomes.len());
            match pruned {
                Ok(warnings) => (false, FAILED, messages::with_warnings(&message, warnings)),
                Err(error) => (false, FAILED, format!("{message}. Also, {error}")),
            }
        }
    };
    // An equivalent message from an earlier agent is kept, to avoid a status write.
    if !(applied && is_applied(before, stamp) && warning(before) == messages::warning_in(&message)) {
        let message = &message[..message.floor_char_boundary(MAX_SUMMARY_BYTES)];
        stamp.set(&mut conditions, APPLIED, applied.into(), reason, message);
    }
    WorkStatus { conditions, manifest_conditions: outcomes.iter().map(entry).collect() }
}

#[cfg(test)]
mod tests {
    use fleet_api::WorkId;
    use fleet_rules::applier::outcome::Applied;

    use super::*;

    fn next(before: &WorkStatus, outcomes: &[Outcome], stamp: &Stamp) -> WorkStatus {
        super::next(before, outcomes, &Ok(Vec::new()), stamp)
    }

    fn outcome(ordinal: usize, name: &str, action: ApplyAction) -> Outcome {
        let id = WorkId { ordinal, kind: "Widget".into(), name: name.into(), ..Default::default() };
        Outcome { id, result: Ok(Applied { action, object: serde_json::json!({"metadata": {"generation": 3}}) }) }
    }

    #[test]
    fn a_reconcile_that_changes_nothing_leaves_the_status_as_it_is() {
        let first = next(&WorkStatus::default(), &[outcome(0, "a", ApplyAction::Created)], &Stamp::at(1, 1));
        assert_eq!(first.manifest_conditions[0].conditions[0].observed_generation, Some(3));
        assert_eq!(next(&first, &[outcome(0, "a", ApplyAction::Unchanged)], &Stamp::at(2, 1)), first);
    }

    #[test]
    fn a_work_is_not_applied_while_an_object_that_left_it_cannot_go() {
        let (stamp, refused) = (Stamp::at(1, 1), Err(wasmfleet_sdk::Error::new("cannot prune")));
        assert!(!is_applied(&super::next(&WorkStatus::default(), &[], &refused, &stamp), &stamp));
    }

    #[test]
    fn a_manifest_that_moves_keeps_its_transition_time() {
        let first = next(&WorkStatus::default(), &[outcome(0, "a", ApplyAction::Created)], &Stamp::at(1, 1));
        let second = next(
            &first,
            &[outcome(0, "b", ApplyAction::Created), outcome(1, "a", ApplyAction::Unchanged)],
            &Stamp::at(2, 2),
        );
        let seen: Vec<_> = second
            .manifest_conditions
            .iter()
            .map(|entry| &entry.conditions[0])
            .map(|c| (&*c.reason, c.last_transition_time.0.as_second()))
            .collect();
        assert_eq!(seen, [("ManifestCreated", 2), ("ManifestNoChange", 1)]);
    }
}
