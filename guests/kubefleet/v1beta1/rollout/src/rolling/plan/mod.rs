//! Which bindings move now. A pure function of its inputs.

#[cfg(test)]
mod tests;

use std::cell::LazyCell;
use std::collections::BTreeMap;

use fleet_v1beta1::binding::{Binding, State};
use fleet_v1beta1::stage::{
    self, APPLIED, AVAILABLE, BINDING_NOT_TRACKABLE, DIFF_REPORTED, OVERRIDDEN, ROLLOUT_STARTED, WORK_NOT_TRACKABLE,
    WORK_SYNCHRONIZED,
};
use fleet_v1beta1::strategy::Bounds;
use wasmfleet_sdk::{MetaExt, conditions};

use crate::removals::Removals;
use crate::target::Target;

pub struct Inputs<'a> {
    /// Those that come first move first.
    pub bindings: &'a [Binding],
    pub bounds: Bounds,
    /// By member. The binding of a member that has none is left as it is.
    pub targets: &'a BTreeMap<String, Target>,
    /// The name of the latest policy snapshot. A binding of another is waiting to be dropped, and is left as it is.
    pub policy: &'a str,
    pub removals: &'a Removals,
    /// In seconds since the epoch.
    pub now: i64,
    /// It is asked only about a member that the bounds would let move, or that is to replace another.
    pub may_move: &'a dyn Fn(&Binding) -> bool,
    /// A new member counts against `maxUnavailable` until it is ready.
    pub paces_new_members: bool,
}

#[derive(Default)]
pub struct Plan<'a> {
    /// These become `Bound`, to their targets.
    pub update: Vec<&'a Binding>,
    pub delete: Vec<&'a Binding>,
    pub waiting: Vec<&'a Binding>,
    pub up_to_date: Vec<&'a Binding>,
    /// When the first unavailable period ends.
    pub next_ready: Option<i64>,
}

/// When the binding counts as ready, if it has reported that it is.
pub fn ready_at(binding: &Binding, bounds: Bounds) -> Option<i64> {
    if binding.metadata.is_deleting() || binding.spec.state == State::Scheduled {
        return None;
    }
    if binding.verdict(DIFF_REPORTED) == Some(true) {
        return Some(i64::MIN);
    }
    let available = binding.current(AVAILABLE).filter(|available| stage::is_true(available))?;
    if bounds.unavailable_seconds == 0
        || ![BINDING_NOT_TRACKABLE, WORK_NOT_TRACKABLE].contains(&available.reason.as_str())
    {
        return Some(i64::MIN);
    }
    // The transition time is rounded down, so the period is only sure to be over a second later.
    Some(available.last_transition_time.0.as_second().saturating_add(bounds.unavailable_seconds).saturating_add(1))
}

/// One that is still being applied has failed too.
fn has_failed(binding: &Binding) -> bool {
    [OVERRIDDEN, WORK_SYNCHRONIZED, APPLIED, AVAILABLE].iter().any(|stage| binding.verdict(stage) == Some(false))
}

/// Its objects will not run on the member as things are.
fn is_broken(binding: &Binding) -> bool {
    [OVERRIDDEN, WORK_SYNCHRONIZED].iter().any(|stage| binding.verdict(stage) == Some(false))
        || (binding.verdict(APPLIED) == Some(false) && !binding.status.troubles.failed_placements.is_empty())
}

/// One that has been waiting was sound then. It needs a failure on record, and not just a report that is pending.
///
/// A broken policy can make every member look failed, so that counts only while enough others are ready.
fn has_nothing_to_lose(binding: &Binding, are_enough_ready: bool) -> bool {
    let has_waited =
        conditions::find(&binding.status.conditions, ROLLOUT_STARTED).is_some_and(|it| !stage::is_true(it));
    has_failed(binding)
        && (are_enough_ready || !binding.is_held_by_policy())
        && (!has_waited || is_broken(binding) || !binding.status.troubles.failed_placements.is_empty())
}

fn counts_as_surge(binding: &Binding) -> bool {
    match binding.spec.state {
        _ if binding.only_reports() => false,
        State::Bound => !is_broken(binding),
        State::Unscheduled => !has_failed(binding),
        State::Scheduled => false,
    }
}

pub fn plan<'a>(inputs: &Inputs<'a>) -> Plan<'a> {
    let Inputs { bindings, bounds, now, .. } = *inputs;
    let ready_times = || bindings.iter().filter_map(|binding| ready_at(binding, bounds));
    let must_stay_ready = bounds.target.saturating_sub(bounds.max_unavailable);
    let ready = ready_times().filter(|time| *time <= now).count();
    let mut allowance = ready.saturating_sub(must_stay_ready);
    // A bound above the number of members lets that many more move, ready or not.
    allowance += bounds.max_unavailable.saturating_sub(bounds.target);
    let mut room =
        (bounds.target + bounds.max_surge).saturating_sub(bindings.iter().filter(|it| counts_as_surge(it)).count());
    if inputs.paces_new_members {
        let is_under_way =
            |it: &&Binding| it.is_picked() && it.was_ever_bound() && ready_at(it, bounds).is_none_or(|time| time > now);
        room = room.min(bounds.max_unavailable.max(1).saturating_sub(bindings.iter().filter(is_under_way).count()));
    }
    let take_one = |left: &mut usize| left.checked_sub(1).inspect(|rest| *left = *rest).is_some();

    let mut plan = Plan { next_ready: ready_times().filter(|time| *time > now).min(), ..Plan::default() };
    let live = || bindings.iter().filter(|binding| !binding.metadata.is_deleting());
    for binding in live().filter(|binding| binding.spec.state == State::Unscheduled) {
        let member = binding.spec.target_cluster.as_str();
        let costs_nothing = !binding.was_ever_bound() || inputs.removals.departed.contains(member);
        if costs_nothing {
            // What it last reported must not pay for taking another member down.
            if ready_at(binding, bounds).is_some_and(|time| time <= now) {
                take_one(&mut allowance);
            }
            plan.delete.push(binding);
        }
    }
    // Otherwise a freeze, or a gate that is broken, would leave the objects on no member for as long as it lasts.
    let is_replacement_held =
        LazyCell::new(|| live().any(|it| it.spec.state == State::Scheduled && !(inputs.may_move)(it)));
    for binding in live().filter(|binding| binding.spec.state == State::Unscheduled && binding.was_ever_bound()) {
        let member = binding.spec.target_cluster.as_str();
        let is_removable = !inputs.removals.departed.contains(member) && !inputs.removals.refusals.contains_key(member);
        if is_removable && !*is_replacement_held && (bounds.target == 0 || take_one(&mut allowance)) {
            plan.delete.push(binding);
        }
    }
    for binding in live().filter(|binding| binding.spec.scheduling_policy_snapshot_name == inputs.policy) {
        let Some(target) = inputs.targets.get(&binding.spec.target_cluster) else { continue };
        let moves = match binding.spec.state {
            State::Unscheduled => continue,
            State::Bound if target.is_held_by(binding) => {
                plan.up_to_date.push(binding);
                continue;
            }
            State::Bound if has_nothing_to_lose(binding, ready >= must_stay_ready) => (inputs.may_move)(binding),
            State::Bound => allowance > 0 && (inputs.may_move)(binding) && take_one(&mut allowance),
            State::Scheduled => room > 0 && (inputs.may_move)(binding) && take_one(&mut room),
        };
        if moves { &mut plan.update } else { &mut plan.waiting }.push(binding);
    }
    plan
}
