//! Takes members off a snapshot that has failed or was undone, where no rolling update moves them on: under staged runs,
//! and while a gate holds a newer snapshot.

use std::collections::BTreeMap;

use fleet_v1beta1::binding::{Binding, State};
use fleet_v1beta1::kinds::Source;
use fleet_v1beta1::stage::{ROLLED_BACK, ROLLOUT_HELD, ROLLOUT_PAUSED, ROLLOUT_STARTED};
use wasmfleet_sdk::{MetaExt, Result};

use super::plan::{self, Inputs};
use super::targets::{self, Targets};
use super::{Pass, Step, writes};
use crate::removals::Removals;
use crate::target::{self, Notice, Target, send};

const GONE_BACK: &str = "The member has gone back to an earlier snapshot";
const REFUSAL_WORDS: &str = "It cannot go back";

#[derive(Default)]
struct Retreat {
    bound: Vec<Binding>,
    /// These two are by member.
    targets: BTreeMap<String, Target>,
    refusals: BTreeMap<String, String>,
    /// No member is dropped on the way back.
    removals: Removals,
}

impl Retreat {
    fn of(pass: &Pass, bindings: &[Binding], is_meant: impl Fn(&Binding) -> bool, source: Source) -> Result<Self> {
        let mut retreat = Self::default();
        for retired in pass.history.entries.iter().filter(|entry| entry.returns_to().is_some()) {
            let leaving: Vec<_> =
                bindings.iter().filter(|it| it.is_bound_to(retired.name()) && is_meant(it)).cloned().collect();
            let found = match pass.history.destination(retired) {
                _ if leaving.is_empty() => continue,
                Ok(destination) => targets::find(pass.placement, destination, true, &leaving, source)?,
                Err(cause) => Targets::Refused(cause),
            };
            for binding in &leaving {
                let (member, apply_strategy) =
                    (binding.spec.target_cluster.clone(), binding.spec.apply_strategy.unwrap_or_default());
                match &found {
                    Targets::Found(found) => {
                        retreat
                            .targets
                            .extend(found.get(&member).map(|it| (member, Target { apply_strategy, ..it.clone() })));
                    }
                    Targets::Refused(cause) => {
                        drop(retreat.refusals.insert(member, format!("{REFUSAL_WORDS}, as {cause}")))
                    }
                    Targets::Pending => {}
                }
            }
        }
        if !(retreat.targets.is_empty() && retreat.refusals.is_empty()) {
            retreat.bound =
                bindings.iter().filter(|it| it.is_picked() && it.spec.state == State::Bound).cloned().collect();
        }
        Ok(retreat)
    }

    fn inputs<'a>(&'a self, pass: &'a Pass, is_paused: bool) -> Result<Inputs<'a>> {
        Ok(Inputs {
            bindings: &self.bound,
            bounds: pass.placement.spec.strategy.rolling_update.bounds(self.bound.len())?,
            targets: &self.targets,
            policy: pass.policy.metadata.name(),
            removals: &self.removals,
            now: pass.now,
            may_move: if is_paused { &|_| false } else { &|_| true },
            paces_new_members: false,
        })
    }
}

pub fn under_runs(pass: &Pass, bindings: &[Binding], source: Source) -> Result<Step> {
    let history = pass.history;
    // A stop may have come between moving a member and reporting that, which its Works wait for.
    let retired = history.entries.iter().filter(|entry| entry.returns_to().is_some());
    let destinations: Vec<_> = retired.filter_map(|entry| history.destination(entry).ok()).collect();
    let is_unreported = |it: &&Binding| {
        it.current(ROLLOUT_STARTED).is_none() && destinations.iter().any(|to| it.is_bound_to(to.name()))
    };
    send(bindings.iter().filter(is_unreported).filter_map(|binding| Notice::started(GONE_BACK).write(binding)))?;

    // A retry ends the way back of those that were waiting for their turn.
    let has_stayed = |binding: &&Binding| {
        let said = binding.current(ROLLOUT_STARTED).filter(|_| binding.is_picked());
        said.is_some_and(|it| {
            [ROLLED_BACK, ROLLOUT_PAUSED].contains(&it.reason.as_str()) || it.message.starts_with(REFUSAL_WORDS)
        }) && history.named(&binding.spec.resource_snapshot_name).is_some_and(|entry| entry.returns_to().is_none())
    };
    send(
        bindings
            .iter()
            .filter(has_stayed)
            .filter_map(|binding| Notice::started("The member keeps its snapshot").write(binding)),
    )?;

    let retreat = Retreat::of(pass, bindings, |_| true, source)?;
    if retreat.bound.is_empty() {
        return Ok(Step::Done(None));
    }
    let paused = history.pause().map(|message| Notice { reason: ROLLOUT_PAUSED, message });
    let inputs = retreat.inputs(pass, paused.is_some())?;
    let plan = plan::plan(&inputs);
    if source == Source::Cache && !plan.update.is_empty() {
        return Ok(Step::NeedsLiveReads);
    }
    let waiting =
        paused.unwrap_or(Notice { reason: ROLLED_BACK, message: "It goes back once maxUnavailable allows".into() });
    writes::carry_out(pass.placement, &plan, &inputs, &Notice::started(GONE_BACK), |_| Some(waiting.clone()))?;
    send(
        retreat.bound.iter().filter_map(|it| Notice::waiting(retreat.refusals.get(&it.spec.target_cluster)?).write(it)),
    )?;
    Ok(Step::Done(plan.next_ready))
}

/// The message with which a gate holds the member.
pub fn hold_on(binding: &Binding) -> Option<&str> {
    binding.current(ROLLOUT_STARTED).filter(|it| it.reason == ROLLOUT_HELD).map(|it| it.message.as_str())
}

/// None if no member that a gate holds can go back now.
pub fn from_behind_a_gate(pass: &Pass, bindings: &[Binding], source: Source) -> Result<Option<Step>> {
    let retreat = Retreat::of(pass, bindings, |binding| hold_on(binding).is_some(), source)?;
    let plan = plan::plan(&retreat.inputs(pass, pass.history.pause().is_some())?);
    if plan.update.is_empty() {
        return Ok(None);
    } else if source == Source::Cache {
        return Ok(Some(Step::NeedsLiveReads));
    }
    let moves = plan.update.iter().map(|it| (*it, &retreat.targets[&it.spec.target_cluster]));
    target::bind(moves, &Notice { reason: ROLLED_BACK, message: GONE_BACK.into() })?;
    Ok(Some(Step::Done(None)))
}
