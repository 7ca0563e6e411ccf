//! Writing a placement's status, and telling of the stages that it has passed.

use fleet_v1beta1::placement::{Placement, PlacementStatus};
use fleet_v1beta1::stage::{self, APPLIED, AVAILABLE, OVERRIDDEN, ROLLOUT_STARTED, SCHEDULED, WORK_SYNCHRONIZED};
use wasmfleet_sdk::Result;

/// The reason of each stage's Event.
const EVENTS: [(&str, &str); 5] = [
    (ROLLOUT_STARTED, "PlacementRolloutStarted"),
    (OVERRIDDEN, "PlacementOverriddenSucceeded"),
    (WORK_SYNCHRONIZED, "PlacementWorkSynchronized"),
    (APPLIED, "PlacementApplied"),
    (AVAILABLE, "PlacementAvailable"),
];

pub fn write(placement: &Placement, status: PlacementStatus) -> Result<()> {
    if stage::say_the_same(&status, &placement.status) {
        return Ok(());
    }
    let (api, metadata) = (placement.api(), &placement.metadata);
    let updated = Placement { metadata: metadata.clone(), spec: placement.spec.clone(), status };
    api.replace_status(&updated).quiet().send()?;

    let passed = |placement: &Placement, stage: &str| {
        let condition = stage::current(&placement.status.conditions, &placement.condition_type(stage), metadata);
        condition.filter(|condition| stage::is_true(condition)).map(|condition| condition.message.clone())
    };
    for (stage, reason) in EVENTS {
        if let (None, Some(message)) = (passed(placement, stage), passed(&updated, stage)) {
            api.normal(metadata, reason, &message);
        }
    }
    let chain = stage::chain(placement.spec.strategy.apply_strategy);
    let is_complete =
        |placement: &Placement| chain.iter().chain([&SCHEDULED]).all(|stage| passed(placement, stage).is_some());
    if is_complete(&updated) && !is_complete(placement) {
        api.normal(metadata, "PlacementRolloutCompleted", "Every picked member has the latest snapshot");
    }
    Ok(())
}
