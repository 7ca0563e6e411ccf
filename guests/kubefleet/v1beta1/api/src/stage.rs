//! The stages that a change passes on its way to a member. Each is a condition.

use fleet_rules::messages;
use serde::Serialize;
use serde_json::{Value, json};
use wasmfleet_sdk::conditions::{self, Status};
use wasmfleet_sdk::{Condition, ObjectMeta};

use crate::strategy::ApplyStrategy;

pub const SCHEDULED: &str = "Scheduled";
pub const ROLLOUT_STARTED: &str = "RolloutStarted";
pub const OVERRIDDEN: &str = "Overridden";
pub const WORK_SYNCHRONIZED: &str = "WorkSynchronized";
pub const APPLIED: &str = "Applied";
pub const AVAILABLE: &str = "Available";
pub const DIFF_REPORTED: &str = "DiffReported";
/// Those after `Scheduled`, under any strategy.
pub const ALL: [&str; 6] = [ROLLOUT_STARTED, OVERRIDDEN, WORK_SYNCHRONIZED, APPLIED, AVAILABLE, DIFF_REPORTED];

/// A placement's reason for not being `Scheduled` when its objects cannot be selected.
pub const INVALID_SELECTORS: &str = "InvalidResourceSelectors";
pub const ROLLOUT_NOT_STARTED: &str = "RolloutNotStartedYet";
// Further reasons for which a member lacks the latest snapshot.
pub const ROLLOUT_HELD: &str = "RolloutHeld";
pub const ROLLOUT_PAUSED: &str = "RolloutPaused";
pub const ROLLOUT_FAILED: &str = "RolloutFailed";
pub const ROLLED_BACK: &str = "RolledBack";
/// A placement's warning about a member that it has dropped has these words.
pub const LEFTOVER_WORDS: &str = "is no longer picked and still has the objects";
/// These begin the warning of a placement that keeps its last verdict, because it cannot take a snapshot or roll one out.
pub const STALLED_WORDS: [&str; 2] = ["changes are not placed", "no change is rolled out"];
/// A binding's message for a stage that is False only because the member has yet to answer.
pub const NO_REPORT: &str = "The member has not reported yet";
/// A placement's reason for not being `Scheduled` when a mistake keeps objects from being removed.
pub const REMOVAL_HELD: &str = "RemovalHeld";
/// A manifest's reason for not being available when waiting will not help.
pub const MANIFEST_FAILED: &str = "ManifestFailed";
/// A Work's reason for being available although some of its objects cannot say.
pub const WORK_NOT_TRACKABLE: &str = "WorkNotTrackable";
/// A binding's.
pub const BINDING_NOT_TRACKABLE: &str = "NotAllWorkAreAvailabilityTrackable";

/// The stages after `Scheduled`.
pub fn chain(strategy: ApplyStrategy) -> &'static [&'static str] {
    if strategy.only_reports() { &[ROLLOUT_STARTED, OVERRIDDEN, WORK_SYNCHRONIZED, DIFF_REPORTED] } else { &ALL[..5] }
}

/// The condition, if it is True or False at the object's generation.
pub fn current<'a>(conditions: &'a [Condition], name: &str, object: &ObjectMeta) -> Option<&'a Condition> {
    conditions::find(conditions, name).filter(|condition| {
        condition.observed_generation == object.generation && Status::of(condition) != Status::Unknown
    })
}

pub fn is_true(condition: &Condition) -> bool {
    Status::of(condition) == Status::True
}

/// Whether two statuses differ at most in how they word their successes. That is not worth a write.
pub fn say_the_same<T: Serialize + PartialEq>(one: &T, other: &T) -> bool {
    fn without_wording(mut value: Value) -> Value {
        if value["status"] == "True" && value["lastTransitionTime"].is_string() {
            value["message"] = json!(value["message"].as_str().and_then(messages::warning_in));
        }
        match value {
            Value::Object(fields) => fields.into_iter().map(|(name, field)| (name, without_wording(field))).collect(),
            Value::Array(items) => items.into_iter().map(without_wording).collect(),
            scalar => scalar,
        }
    }
    one == other || without_wording(json!(one)) == without_wording(json!(other))
}

#[cfg(test)]
mod tests {
    use wasmfleet_sdk::conditions::Stamp;

    use super::*;

    #[test]
    fn only_the_wording_of_a_success_does_not_count() {
        let with = |status, message| {
            let mut conditions = Vec::new();
            Stamp::at(0, 1).set(&mut conditions, APPLIED, status, "Reason", message);
            conditions
        };
        assert!(say_the_same(&with(Status::True, "Theirs"), &with(Status::True, "Ours")));
        assert!(!say_the_same(&with(Status::True, "Ours"), &with(Status::True, "Ours. Warning: kept")));
        assert!(!say_the_same(&with(Status::False, "One cause"), &with(Status::False, "Another")));
    }
}
