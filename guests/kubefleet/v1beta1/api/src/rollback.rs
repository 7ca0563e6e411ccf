//! When a rollout has failed for want of progress, and what follows a failure.

use std::time::Duration;

use serde::Deserialize;
use serde_json::json;
use wasmfleet_sdk::{MetaExt, ObjectMeta, Period};

use crate::keys::{ON_FAILURE, PACE_NEW_MEMBERS, PROGRESS_DEADLINE};

pub const ROLLBACK: &str = "Rollback";
const HALT: &str = "Halt";
/// As a Deployment's.
pub const DEFAULT_DEADLINE: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Terms {
    pub rolls_back: bool,
    /// How long a member may stay unavailable.
    pub deadline: Option<Duration>,
}

impl Terms {
    /// Each annotation is taken from the first object that has it. Fails with a message for the user.
    pub fn of(objects: &[&ObjectMeta]) -> Result<Self, String> {
        // Whoever mistypes one would rely on a rollback that never comes.
        let letters = |key: &str| key.replace(['-', '_'], "").to_lowercase();
        for key in objects.iter().flat_map(|object| object.annotations.iter().flatten()).map(|(key, _)| key) {
            let known = [ON_FAILURE, PROGRESS_DEADLINE, PACE_NEW_MEMBERS];
            if let Some(meant) = known.iter().find(|known| *known != key && letters(known) == letters(key)) {
                return Err(format!("the annotation {key} is spelled {meant}"));
            }
        }
        let given = |key| objects.iter().find_map(|object| object.annotation(key));
        if let Some(other) = given(PACE_NEW_MEMBERS).filter(|value| !["true", "false"].contains(value)) {
            return Err(format!("the annotation {PACE_NEW_MEMBERS} must be true or false, not {other:?}"));
        }
        let rolls_back = match given(ON_FAILURE) {
            None | Some(HALT) => false,
            Some(ROLLBACK) => true,
            Some(other) => {
                return Err(format!("the annotation {ON_FAILURE} must be {ROLLBACK} or {HALT}, not {other:?}"));
            }
        };
        let deadline = given(PROGRESS_DEADLINE).map(|text| Period::deserialize(json!(text))).transpose();
        let deadline = deadline.map_err(|cause| format!("in the annotation {PROGRESS_DEADLINE}, {cause}"))?;
        Ok(Self { rolls_back, deadline: deadline.map(|period| period.0).or(rolls_back.then_some(DEFAULT_DEADLINE)) })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn terms(annotations: &[Value]) -> Result<(bool, Option<u64>), String> {
        let objects: Vec<ObjectMeta> =
            annotations.iter().map(|it| serde_json::from_value(json!({"annotations": it})).unwrap()).collect();
        let terms = Terms::of(&objects.iter().collect::<Vec<_>>())?;
        Ok((terms.rolls_back, terms.deadline.map(|deadline| deadline.as_secs())))
    }

    #[test]
    fn a_runs_annotations_come_before_its_placements_and_a_typo_is_named() {
        let placement = json!({ON_FAILURE: "Rollback", PROGRESS_DEADLINE: "2m"});
        assert_eq!(terms(&[json!({})]), Ok((false, None)));
        assert_eq!(terms(&[json!({ON_FAILURE: "Rollback"})]), Ok((true, Some(600))));
        assert_eq!(terms(&[json!({ON_FAILURE: "Halt"}), placement]), Ok((false, Some(120))));
        assert!(terms(&[json!({ON_FAILURE: "rollback"})]).unwrap_err().contains("not \"rollback\""));
        assert!(terms(&[json!({"wasmfleet.dev/onFailure": "Rollback"})]).unwrap_err().contains(ON_FAILURE));
        assert!(terms(&[json!({PACE_NEW_MEMBERS: "yes"})]).unwrap_err().contains("true or false"));
        assert!(terms(&[json!({PROGRESS_DEADLINE: "600"})]).unwrap_err().contains("\"600\" is not a duration"));
    }
}
