//! Takes the members of a placement with staged runs off a snapshot that has failed or was undone. Only runs move them
//! forward.

use std::collections::BTreeMap;

use fleet_v1beta1::binding::{Binding, State};
use fleet_v1beta1::kinds::Source;
use fleet_v1beta1::stage::{ROLLOUT_PAUSED, ROLLOUT_STARTED};
use wasmfleet_sdk::{MetaExt, Result};

use super::plan::{self, Inputs};
use super::targets::{self, Targets};
use super::{Pass, Step, writes};
use crate::removals::Removals;
use crate::target::{Notice, Target, send};

const GONE_BACK: &str = "The member has gone back to an earlier snapshot";

pub fn step(pass: &Pass, bindings: &[Binding], source: Source) -> Result<Step> {
    let Pass { placement, policy, history, now, .. } = *pass;
    let bound: Vec<_> = bindings.iter().filter(|it| it.is_picked() && it.spec.state == State::Bound).cloned().collect();
    let (mut targets, mut refusals) = (BTreeMap::new(), BTreeMap::new());
    for retired in history.entries.iter().filter(|entry| entry.returns_to().is_some()) {
        let destination = history.destination(retired);
        if let Ok(destination) = destination {
            // A stop may have come between moving a member and reporting that, which its Works wait for.
            let unreported =
                bound.iter().filter(|it| it.is_bound_to(destination.name()) && it.current(ROLLOUT_STARTED).is_none());
            send(unreported.filter_map(|binding| Notice::started(GONE_BACK).write(binding)))?;
        }
        let leaving: Vec<_> = bound.iter().filter(|binding| binding.is_bound_to(retired.name())).cloned().collect();
        let found = match destination {
            _ if leaving.is_empty() => continue,
            Ok(destination) => targets::find(placement, destination, true, &leaving, source)?,
            Err(cause) => Targets::Refused(cause),
        };
        for binding in &leaving {
            let member = binding.spec.target_cluster.clone();
            match &found {
                Targets::Found(found) => {
                    let apply_strategy = binding.spec.apply_strategy.unwrap_or_default();
                    targets.extend(found.get(&member).map(|it| (member, Target { apply_strategy, ..it.clone() })));
                }
                Targets::Refused(cause) => drop(refusals.insert(member, format!("It cannot go back, as {cause}"))),
                Targets::Pending => {}
            }
        }
    }
    if targets.is_empty() && refusals.is_empty() {
        return Ok(Step::Done(None));
    }
    let paused = history.pause().map(|message| Notice { reason: ROLLOUT_PAUSED, message });
    let inputs = Inputs {
        bindings: &bound,
        bounds: placement.spec.strategy.rolling_update.bounds(bound.len())?,
        targets: &targets,
        policy: policy.metadata.name(),
        removals: &Removals::default(),
        now,
        may_move: &|_| paused.is_none(),
        paces_new_members: false,
    };
    let plan = plan::plan(&inputs);
    if source == Source::Cache && !plan.update.is_empty() {
        return Ok(Step::NeedsLiveReads);
    }
    writes::carry_out(placement, &plan, &inputs, &Notice::started(GONE_BACK), |_| paused.clone())?;
    send(bound.iter().filter_map(|it| Notice::waiting(refusals.get(&it.spec.target_cluster)?).write(it)))?;
    Ok(Step::Done(plan.next_ready))
}
