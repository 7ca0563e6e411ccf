//! Writing a rolling update's steps to the bindings.

use std::collections::BTreeMap;

use fleet_rules::messages;
use fleet_v1beta1::binding::{Binding, State};
use fleet_v1beta1::placement::Placement;
use fleet_v1beta1::strategy::Bounds;
use serde_json::json;
use wasmfleet_sdk::{Error, MetaExt, Result};

use super::plan::Plan;
use crate::removals::NOT_PICKED;
use crate::target::{self, Target, report, send};

const STARTED: &str = "The member is to have the latest snapshot";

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

pub fn carry_out(placement: &Placement, plan: &Plan, targets: &BTreeMap<String, Target>, bounds: Bounds) -> Result<()> {
    let started = plan.update.iter().chain(&plan.up_to_date).map(|it| (*it, &targets[&it.spec.target_cluster]));
    let waiting = plan.waiting.iter().filter_map(|binding| report(binding, false, &waiting_message(binding, bounds)));
    let results = [target::bind(started, STARTED), target::unbind(placement, &plan.delete, NOT_PICKED), send(waiting)];
    Error::gather(results.into_iter().filter_map(Result::err))
}

fn waiting_message(binding: &Binding, bounds: Bounds) -> String {
    if binding.spec.state == State::Scheduled {
        return format!("It waits for room, as maxSurge allows {} members at a time", bounds.target + bounds.max_surge);
    }
    let needed = bounds.target.saturating_sub(bounds.max_unavailable);
    format!("It waits, as maxUnavailable needs {needed} of the {} wanted members to stay available", bounds.target)
}

/// Tells the bindings that would have to move why none can.
pub fn refuse_all(bindings: &[Binding], snapshot: &str, cause: &str) -> Result<()> {
    let wanted =
        bindings.iter().filter(|binding| binding.spec.state != State::Unscheduled && !binding.metadata.is_deleting());
    send(wanted.filter_map(|binding| {
        if binding.spec.resource_snapshot_name == snapshot {
            report(binding, true, &messages::with_warnings(STARTED, &[format!("no change is rolled out, as {cause}")]))
        } else {
            report(binding, false, cause)
        }
    }))
}

/// Tells each binding that a policy keeps from being deleted why it stays.
pub fn report_refusals(bindings: &[Binding], refusals: &BTreeMap<String, String>) -> Result<()> {
    let dropped =
        bindings.iter().filter(|binding| binding.spec.state == State::Unscheduled && !binding.metadata.is_deleting());
    send(dropped.filter_map(|binding| report(binding, false, refusals.get(&binding.spec.target_cluster)?)))
}
