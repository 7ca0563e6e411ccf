//! One step of a rolling update: forward to the latest snapshot, or back from it.

use std::cell::RefCell;
use std::collections::BTreeMap;

use fleet_v1beta1::binding::{Binding, State};
use fleet_v1beta1::history::Entry;
use fleet_v1beta1::keys;
use fleet_v1beta1::kinds::Source;
use fleet_v1beta1::rollback::Terms;
use fleet_v1beta1::stage::{self, AVAILABLE, ROLLED_BACK, ROLLOUT_FAILED, ROLLOUT_HELD, ROLLOUT_PAUSED};
use wasmfleet_sdk::{MetaExt, Result};

use super::plan::{self, Inputs};
use super::targets::{self, Targets};
use super::{Pass, Step, retreat, writes};
use crate::failure::Memo;
use crate::gate::{Answer, Done, Gate};
use crate::outcomes;
use crate::removals::Removals;
use crate::target::{Notice, Target};

pub fn step(pass: &Pass, gate: &Gate, memo: &mut Memo, bindings: &[Binding], source: Source) -> Result<Step> {
    let Pass { placement, policy, history, latest, now } = *pass;
    let wanted = Some(latest.name()).filter(|_| !latest.is_retired());
    let refuse = |cause: &str| writes::refuse_all(bindings, wanted, cause).map(|()| Step::Done(None));
    let picked = || bindings.iter().filter(|binding| binding.spec.state != State::Unscheduled).count();
    let bounds = placement.spec.strategy.rolling_update.bounds(policy.policy().count().unwrap_or_else(picked));
    let (bounds, terms, snapshot) =
        match (bounds.map_err(|it| it.to_string()), Terms::of(&[&placement.metadata]), history.destination(latest)) {
            (Ok(bounds), Ok(terms), Ok(snapshot)) => (bounds, terms, snapshot),
            (Err(cause), ..) | (_, Err(cause), _) | (.., Err(cause)) => return refuse(&cause),
        };
    let fail_on = |entry, cause: &str| match source {
        Source::Cache => Ok(Step::NeedsLiveReads),
        Source::Server => outcomes::record_failure(placement, history, entry, cause, terms).map(|()| Step::Done(None)),
    };
    let fail = |cause: &str| fail_on(latest, cause);
    let (pause, is_going_back) = (history.pause(), snapshot.index != latest.index);
    // What has been available everywhere is no longer being rolled out, whatever befalls it later.
    let is_on_trial = |entry: &Entry| pause.is_none() && !entry.is_retired() && entry.available_at().is_none();
    let can_fail = is_on_trial(latest);
    // An earlier snapshot is still on trial on a member that a gate keeps from the latest.
    let on_trial = |binding: &Binding| {
        let entry =
            history.named(&binding.spec.resource_snapshot_name).filter(|it| binding.is_picked() && is_on_trial(it));
        entry.filter(|entry| entry.index == latest.index || retreat::hold_on(binding).is_some())
    };
    let changed: Vec<_> = bindings.iter().filter(|binding| on_trial(binding).is_some()).collect();
    if let Some((binding, cause)) = memo.find_failure(&placement.metadata, &changed, terms.deadline)? {
        return fail_on(on_trial(binding).unwrap_or(latest), &cause);
    }
    if let Some(step) = retreat::from_behind_a_gate(pass, bindings, source)? {
        return Ok(step);
    }
    // A user may ask for the rollback after the failure.
    if let Some(cause) = latest.failure()
        && terms.rolls_back
        && !is_going_back
        && pause.is_none()
        && history.last_good().is_some()
    {
        return fail(cause);
    }

    let retirement = latest.retirement();
    let targets = match targets::find(placement, snapshot, is_going_back, bindings, source)? {
        Targets::Found(targets) => targets,
        Targets::Pending => return Ok(Step::Done(None)),
        Targets::Refused(cause) => {
            return refuse(
                &latest
                    .failure()
                    .map_or(cause.clone(), |why| format!("snapshot {} failed: {why}. But {cause}", latest.index)),
            );
        }
    };
    let reason = if is_going_back { ROLLED_BACK } else { ROLLOUT_FAILED };
    let retired = retirement.map(|message| Notice { reason, message });
    let paused = pause.map(|message| Notice { reason: ROLLOUT_PAUSED, message });
    let (done, answers) = (done(bindings, &targets), RefCell::new(BTreeMap::new()));
    let may_move = |binding: &Binding| {
        // A member that replaces another must not have to wait for what the others have had all along.
        let joins_the_others = !binding.was_ever_bound() && snapshot.available_at().is_some();
        if (paused.is_some() && !joins_the_others) || snapshot.is_retired() {
            return false;
        }
        // No gate may stand in the way of going back.
        if is_going_back && binding.was_ever_bound() && !binding.is_bound_to(snapshot.name()) {
            return true;
        }
        let answer = gate.ask(binding, snapshot.name(), &done);
        let shown = retreat::hold_on(binding).map(String::from);
        answers.borrow_mut().insert(binding.spec.target_cluster.clone(), (answer.clone(), shown));
        answer == Answer::Allow
    };
    let removals = Removals::of_dropped(placement, bindings, source)?;
    let inputs = Inputs {
        bindings,
        bounds,
        targets: &targets,
        policy: policy.metadata.name(),
        removals: &removals,
        now,
        may_move: &may_move,
        paces_new_members: placement.metadata.annotation(keys::PACE_NEW_MEMBERS) == Some("true"),
    };
    let mut plan = plan::plan(&inputs);
    plan.delete.retain(|it| {
        paused.is_none() || !it.was_ever_bound() || removals.departed.contains(it.spec.target_cluster.as_str())
    });

    let (mut holds, mut until) = (BTreeMap::new(), plan.next_ready);
    for (member, (answer, shown)) in answers.take() {
        let answer = match answer {
            Answer::Fail(cause) if can_fail => return fail(&cause),
            // With no new snapshot there is nothing to give up, so the member just waits.
            Answer::Fail(cause) => Answer::retry(format!("It waits, since {cause}"), now),
            other => other,
        };
        if let Answer::Hold { message, until: end } = answer.steady(shown.as_deref()) {
            holds.insert(member, Notice { reason: ROLLOUT_HELD, message });
            until = Some(until.map_or(end, |until| until.min(end)));
        }
    }
    if source == Source::Cache && !(plan.update.is_empty() && plan.delete.is_empty()) {
        return Ok(Step::NeedsLiveReads);
    }
    // A member that has gone back lacks the latest snapshot, and its placement must not pass for done.
    let notice = retired.clone().filter(|_| is_going_back).unwrap_or_else(|| Notice::started(writes::STARTED));
    let why_held =
        |binding: &Binding| holds.get(&binding.spec.target_cluster).or(paused.as_ref()).or(retired.as_ref()).cloned();
    writes::carry_out(placement, &plan, &inputs, &notice, why_held)?;
    writes::report_refusals(bindings, &removals.refusals)?;
    Ok(Step::Done(until))
}

fn done(bindings: &[Binding], targets: &BTreeMap<String, Target>) -> Vec<Done> {
    let done = |binding: &Binding| {
        let name = &binding.spec.target_cluster;
        let available = binding.current(AVAILABLE).filter(|available| stage::is_true(available))?;
        let has_target = binding.is_picked() && targets.get(name)?.is_held_by(binding);
        has_target.then(|| Done { name: name.clone(), since: available.last_transition_time.clone() })
    };
    bindings.iter().filter_map(done).collect()
}
