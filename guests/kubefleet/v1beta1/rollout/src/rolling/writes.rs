//! Writing a rolling update's steps to the bindings.

use std::collections::BTreeMap;

use fleet_rules::messages;
use fleet_v1beta1::binding::{Binding, State};
use fleet_v1beta1::placement::Placement;
use serde_json::json;
use wasmfleet_sdk::{Error, MetaExt, Result};

use super::plan::{Inputs, Plan};
use crate::removals::NOT_PICKED;
use crate::target::{self, Notice, send};

pub const STARTED: &str = "The member is to have the latest snapshot";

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

/// `notice` is for the bindings that have their target. `why_held` is asked about those that wait.
pub fn carry_out(
    placement: &Placement,
    plan: &Plan,
    inputs: &Inputs,
    notice: &Notice,
    why_held: impl Fn(&Binding) -> Option<Notice>,
) -> Result<()> {
    let targets = inputs.targets;
    let why = |binding| why_held(binding).unwrap_or_else(|| Notice::waiting(waiting_message(binding, inputs)));
    let started = plan.update.iter().chain(&plan.up_to_date).map(|it| (*it, &targets[&it.spec.target_cluster]));
    let waiting = plan.waiting.iter().filter_map(|binding| why(binding).write(binding));
    let results = [target::bind(started, notice), target::unbind(placement, &plan.delete, NOT_PICKED), send(waiting)];
    Error::gather(results.into_iter().filter_map(Result::err))
}

fn waiting_message(binding: &Binding, Inputs { bounds, paces_new_members, .. }: &Inputs) -> String {
    if binding.spec.state == State::Scheduled && *paces_new_members {
        return format!("It waits for its turn, as maxUnavailable allows {} at a time", bounds.max_unavailable.max(1));
    } else if binding.spec.state == State::Scheduled {
        return format!("It waits for room, as maxSurge allows {} members at a time", bounds.target + bounds.max_surge);
    }
    let needed = bounds.target.saturating_sub(bounds.max_unavailable);
    format!("It waits, as maxUnavailable needs {needed} of the {} wanted members to stay available", bounds.target)
}

/// Tells the bindings that would have to move why none can. Without a `snapshot`, that is all of them.
pub fn refuse_all(bindings: &[Binding], snapshot: Option<&str>, cause: &str) -> Result<()> {
    let wanted = bindings.iter().filter(|binding| binding.is_picked());
    send(wanted.filter_map(|binding| {
        if snapshot == Some(&binding.spec.resource_snapshot_name) {
            Notice::started(messages::with_warnings(
                STARTED,
                &[format!("{}, as {cause}", fleet_v1beta1::stage::STALLED_WORDS[1])],
            ))
            .write(binding)
        } else {
            Notice::waiting(cause).write(binding)
        }
    }))
}

/// Tells each binding that a policy keeps from being deleted why it stays.
pub fn report_refusals(bindings: &[Binding], refusals: &BTreeMap<String, String>) -> Result<()> {
    let dropped =
        bindings.iter().filter(|binding| binding.spec.state == State::Unscheduled && !binding.metadata.is_deleting());
    send(dropped.filter_map(|binding| Notice::waiting(refusals.get(&binding.spec.target_cluster)?).write(binding)))
}
