//! Lets policies say whether an applied object is available.

use serde::Deserialize;
use serde_json::{Value, json};
use wasmfleet_sdk::points::{self, FLEET_HEALTH, Health, HealthState};
use wasmfleet_sdk::{Module, Permission, Result};

use crate::availability::Availability;
use crate::finding::Finding;

pub fn open(module: Module<'_>) -> Module<'_> {
    module
        .permit(Permission::to_consult(&[FLEET_HEALTH]))
        .point(include_str!("../../../../fleet-rules/points/health.json"))
}

/// Returns whether every question had an answer. An object without one is not available yet.
pub fn ask_policies(member: &str, findings: &mut [Finding]) -> Result<bool> {
    if points::attached(FLEET_HEALTH)?.is_empty() {
        return Ok(true);
    }
    let mut failure = None;
    // A policy need not be permitted to read Secrets.
    for finding in findings.iter_mut().filter(|finding| finding.id.object().group_kind() != ("", "Secret")) {
        let (Some(object), Some(availability)) = (&finding.object, &mut finding.availability) else { continue };
        let context = json!({"cluster": member, "subject": format!("{} on {member}", finding.id.object())});
        // One failure stands for the rest, since each could take the policy's whole timeout.
        *availability = match failure.clone().map_or_else(|| ask(object, availability, &context), Err) {
            Ok(answer) => answer,
            Err(denial) if fleet_rules::hub::policies::is_denial(&denial) => Availability::NotYet(denial.to_string()),
            Err(error) => Availability::NotYet(format!("its health is unknown, since {}", failure.insert(error))),
        };
    }
    Ok(failure.is_none())
}

fn ask(object: &Value, built_in: &Availability, context: &Value) -> Result<Availability> {
    let (state, reason) = match built_in {
        Availability::Available => (HealthState::Available, ""),
        Availability::NotYet(lacking) => (HealthState::NotYet, lacking.as_str()),
        Availability::Failed(cause) => (HealthState::Failed, cause.as_str()),
        Availability::NotTrackable => (HealthState::Unknown, ""),
    };
    let mut question = object.clone();
    question["health"] = json!({"state": state, "reason": reason});
    let Health { state, mut reason, .. } =
        Health::deserialize(&points::consult(FLEET_HEALTH, &question, context)?["health"])?;
    if reason.is_empty() {
        reason = format!("a policy at {FLEET_HEALTH} says {state:?}");
    }
    Ok(match state {
        HealthState::Available => Availability::Available,
        HealthState::NotYet => Availability::NotYet(reason),
        HealthState::Failed => Availability::Failed(reason),
        HealthState::Unknown => Availability::NotTrackable,
    })
}
