//! One step of a rolling update: forward to the latest snapshot, or back from it.

use std::cell::RefCell;
use std::collections::BTreeMap;

use fleet_v1beta1::binding::{Binding, State};
use fleet_v1beta1::keys;
use fleet_v1beta1::kinds::Source;
use fleet_v1beta1::rollback::Terms;
use fleet_v1beta1::stage::{self, AVAILABLE, ROLLED_BACK, ROLLOUT_FAILED, ROLLOUT_HELD, ROLLOUT_PAUSED};
use wasmfleet_sdk::{MetaExt, Result};

use super::plan::{self, Inputs};
use super::targets::{self, Targets};
use super::{Pass, Step, writes};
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
    let fail = |cause: &str| match source {
        Source::Cache => Ok(Step::NeedsLiveReads),
        Source::Server => outcomes::record_failure(placement, history, latest, cause, terms).map(|()| Step::Done(None)),
    };
    let (pause, is_going_back) = (history.pause(), snapshot.index != latest.index);
    // What has been available everywhere is no longer being rolled out, whatever befalls it later.
    let can_fail = pause.is_none() && !latest.is_retired() && latest.available_at().is_none();
    let changed: Vec<_> = bindings.iter().filter(|binding| can_fail && binding.is_bound_to(latest.name())).collect();
    if let Some(cause) = memo.find_failure(&placement.metadata, &changed, terms.deadline)? {
        return fail(&cause);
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
        answers.borrow_mut().insert(binding.spec.target_cluster.clone(), answer.clone());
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
    let plan = plan::plan(&inputs);

    let (mut holds, mut until) = (BTreeMap::new(), plan.next_ready);
    for (member, answer) in answers.take() {
        let answer = match answer {
            Answer::Fail(cause) if can_fail => return fail(&cause),
            // With no new snapshot there is nothing to give up, so the member just waits.
            Answer::Fail(cause) => Answer::retry(format!("It waits, since {cause}"), now),
            other => other,
        };
        if let Answer::Hold { message, until: end } = answer {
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
