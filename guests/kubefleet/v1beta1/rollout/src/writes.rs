//! Writing a rollout's steps to the bindings.

use std::collections::BTreeMap;

use fleet_rules::messages;
use fleet_v1beta1::binding::{Binding, State};
use fleet_v1beta1::placement::Placement;
use fleet_v1beta1::stage::{self, ROLLOUT_NOT_STARTED, ROLLOUT_STARTED};
use fleet_v1beta1::strategy::Bounds;
use serde_json::json;
use wasmfleet_sdk::conditions::Stamp;
use wasmfleet_sdk::{Error, MetaExt, Result, Write, log, submit, submit_stored};

use crate::plan::Plan;

const STARTED: &str = "The member is to have the latest snapshot";

fn send(writes: impl IntoIterator<Item = Write<Binding>>) -> Result<()> {
    Error::gather(submit(writes).into_iter().filter_map(Result::err))
}

/// A new way of applying reaches every member at once, whatever the bounds. Returns whether any binding lacked it.
pub fn spread_apply_strategy(placement: &Placement, bindings: &[Binding]) -> Result<bool> {
    // One that was never bound gets it along with its first snapshot.
    let lacks_it = |binding: &&Binding| {
        binding.was_ever_bound()
            && !binding.metadata.is_deleting()
            && binding.spec.apply_strategy.unwrap_or_default() != placement.spec.strategy.apply_strategy
    };
    let patch = json!({"spec": {"applyStrategy": placement.spec.strategy.apply_strategy.as_patch()}});
    let writes: Vec<_> =
        bindings.iter().filter(lacks_it).map(|it| it.api().merge_patch(it.metadata.name(), &patch)).collect();
    let has_any = !writes.is_empty();
    send(writes).map(|()| has_any)
}

/// None if the binding says so already.
fn report(binding: &Binding, has_started: bool, message: &str) -> Option<Write<Binding>> {
    let mut updated = binding.clone();
    let reason = if has_started { ROLLOUT_STARTED } else { ROLLOUT_NOT_STARTED };
    Stamp::of(&binding.metadata).set(
        &mut updated.status.conditions,
        ROLLOUT_STARTED,
        has_started.into(),
        reason,
        message,
    );
    (!stage::say_the_same(&updated.status, &binding.status)).then(|| binding.api().replace_status(&updated))
}

/// Each write and deletion fails if its binding has changed since it was read.
pub fn carry_out(placement: &Placement, plan: &Plan, snapshot: &str, bounds: Bounds) -> Result<()> {
    let updates = plan.update.iter().map(|binding| {
        let spec = json!({"state": State::Bound, "resourceSnapshotName": snapshot, "applyStrategy": placement.spec.strategy.apply_strategy.as_patch()});
        let patch = json!({"metadata": {"resourceVersion": binding.metadata.resource_version}, "spec": spec});
        binding.api().merge_patch(binding.metadata.name(), &patch)
    });
    let (updated, failed): (Vec<_>, Vec<_>) = submit_stored(updates).into_iter().partition(Result::is_ok);
    let updated: Vec<_> = updated.into_iter().flatten().collect();
    let mut errors: Vec<_> = failed.into_iter().filter_map(Result::err).collect();

    let deletions = submit(plan.delete.iter().map(|binding| binding.api().delete_if_unchanged(&binding.metadata)));
    let mut removed = Vec::new();
    for (binding, result) in plan.delete.iter().zip(deletions) {
        match result {
            Ok(()) if binding.was_ever_bound() => removed.push(&binding.spec.target_cluster),
            result => errors.extend(result.err()),
        }
    }
    if !removed.is_empty() {
        let message = format!("Removed from {}, which the policy no longer picks", messages::some(removed));
        log::info(&message);
        placement.api().normal(&placement.metadata, "Removed", &message);
    }

    let started =
        updated.iter().chain(plan.up_to_date.iter().copied()).filter_map(|binding| report(binding, true, STARTED));
    let waiting = plan.waiting.iter().filter_map(|binding| report(binding, false, &waiting_message(binding, bounds)));
    errors.extend(send(started.chain(waiting)).err());
    Error::gather(errors)
}

fn waiting_message(binding: &Binding, bounds: Bounds) -> String {
    if binding.spec.state == State::Scheduled {
        return format!("It waits for room, as maxSurge allows {} members at a time", bounds.target + bounds.max_surge);
    }
    let needed = bounds.target.saturating_sub(bounds.max_unavailable);
    format!("It waits, as maxUnavailable needs {needed} of the {} wanted members to stay available", bounds.target)
}

/// Tells the bindings that would have to move why none can.
pub fn refuse_all(bindings: &[Binding], snapshot: &str, cause: &Error) -> Result<()> {
    let wanted =
        bindings.iter().filter(|binding| binding.spec.state != State::Unscheduled && !binding.metadata.is_deleting());
    send(wanted.filter_map(|binding| {
        if binding.spec.resource_snapshot_name == snapshot {
            report(binding, true, &messages::with_warnings(STARTED, &[format!("no change is rolled out, as {cause}")]))
        } else {
            report(binding, false, &cause.to_string())
        }
    }))
}

/// Tells each binding that a policy keeps from being deleted why it stays.
pub fn report_refusals(bindings: &[Binding], refusals: &BTreeMap<&str, Error>) -> Result<()> {
    let dropped =
        bindings.iter().filter(|binding| binding.spec.state == State::Unscheduled && !binding.metadata.is_deleting());
    send(
        dropped.filter_map(|binding| {
            report(binding, false, &refusals.get(binding.spec.target_cluster.as_str())?.to_string())
        }),
    )
}
