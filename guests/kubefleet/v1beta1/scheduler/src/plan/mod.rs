//! Which members a placement is to have, given those that it has. A pure function of its inputs.

mod pick_n;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use fleet_v1beta1::binding::{Binding, Decision, Score, State};
use fleet_v1beta1::eligibility::Member;
use fleet_v1beta1::filters::Filters;
use fleet_v1beta1::policy::{PlacementType, Policy};
use wasmfleet_sdk::{MetaExt, Result};

use crate::scores::Affinities;

/// How many members that were passed over are explained.
const MAX_UNSELECTED: usize = 20;

pub struct Inputs<'a> {
    pub policy: &'a Policy,
    /// The names of the snapshots that have this policy, the latest first. An edit that is undone thus moves nothing.
    pub snapshots: &'a [String],
    /// Sorted by name.
    pub members: &'a [Member],
    pub bindings: &'a [Binding],
    /// A mistake in the placement forbids dropping a member.
    pub is_held: bool,
    /// Lets policies change the affinity scores of the members that could be picked.
    pub rescore: &'a dyn Fn(&[&Member], &mut Affinities) -> Result<()>,
}

#[derive(Default)]
pub struct Plan<'a> {
    /// The new picks, each with the binding to use again if it has one.
    pub picks: Vec<(Decision, Option<&'a Binding>)>,
    pub unschedule: Vec<&'a Binding>,
    /// The bindings that would be unscheduled but for a mistake.
    pub held: Vec<&'a Binding>,
    /// The selected ones come first.
    pub decisions: Vec<Decision>,
    /// How many members the policy asks for and does not have.
    pub shortfall: usize,
}

/// A placement's bindings that are not being deleted, by their member.
#[derive(Default)]
pub struct Standing<'a> {
    /// These were made for the present policy, and are never judged again.
    pub current: BTreeMap<&'a str, &'a Binding>,
    pub obsolete: BTreeMap<&'a str, &'a Binding>,
    unscheduled: BTreeMap<&'a str, &'a Binding>,
    /// A second one for the same member, as after a create whose answer was lost.
    surplus: Vec<&'a Binding>,
}

impl<'a> Standing<'a> {
    pub fn new(bindings: &'a [Binding], snapshots: &[String]) -> Self {
        let mut live: Vec<_> = bindings.iter().filter(|binding| !binding.metadata.is_deleting()).collect();
        // Of two for one member, the one that has delivered something is kept.
        live.sort_by_key(|binding| !binding.was_ever_bound());
        let mut standing = Self::default();
        for binding in live {
            let member = binding.spec.target_cluster.as_str();
            if binding.spec.state == State::Unscheduled {
                standing.unscheduled.entry(member).or_insert(binding);
            } else if standing.has(member) {
                standing.surplus.extend(Some(binding).filter(|binding| !binding.was_ever_bound()));
            } else if snapshots.contains(&binding.spec.scheduling_policy_snapshot_name) {
                standing.current.insert(member, binding);
            } else {
                standing.obsolete.insert(member, binding);
            }
        }
        standing
    }

    fn has(&self, member: &str) -> bool {
        self.current.contains_key(member) || self.obsolete.contains_key(member)
    }
}

/// The members that a policy type chooses among.
struct Candidates<'a> {
    /// Those that keep their current binding, unless there are too many.
    kept: Vec<(&'a Member, &'a Binding)>,
    open: Vec<&'a Member>,
    /// Why each of the others is passed over.
    refused: BTreeMap<&'a str, String>,
}

fn picked(member: &str, score: Option<Score>) -> Decision {
    let scores = score.filter(|score| *score != Score::default());
    let scores = scores
        .map(|score| format!(", with the spread score {} and the affinity score {}", score.spread, score.affinity));
    let reason = format!("{member} is picked{}", scores.unwrap_or_default());
    Decision { cluster_name: member.into(), selected: true, reason, cluster_score: score }
}

fn passed_over(member: &str, reason: String) -> Decision {
    Decision { cluster_name: member.into(), selected: false, reason, cluster_score: None }
}

/// `narrow` lets policies leave out some of the members that could be picked, or have been.
pub fn plan<'a>(inputs: &Inputs<'a>, narrow: impl FnOnce(&mut Vec<&'a Member>) -> Result<()>) -> Result<Plan<'a>> {
    let policy = inputs.policy;
    let standing = Standing::new(inputs.bindings, inputs.snapshots);
    let mut candidates = candidates(inputs, &standing, narrow)?;
    let open = candidates.open.iter();
    let (picks, outscored) = match policy.placement_type {
        PlacementType::PickAll => {
            (open.map(|member| picked(member.name(), Some(Score::default()))).collect(), Vec::new())
        }
        PlacementType::PickFixed => (open.map(|member| picked(member.name(), None)).collect(), Vec::new()),
        PlacementType::PickN => pick_n::pick(inputs, &standing, &mut candidates)?,
    };

    let kept = candidates.kept.iter().map(|(member, binding)| Decision {
        cluster_name: member.name().into(),
        selected: true,
        ..binding.spec.cluster_decision.clone()
    });
    let mut plan = Plan { decisions: kept.chain(picks.iter().cloned()).collect(), ..Plan::default() };
    let selected: BTreeSet<_> = plan.decisions.iter().map(|decision| decision.cluster_name.clone()).collect();
    for (member, binding) in
        standing.current.iter().chain(&standing.obsolete).filter(|(member, _)| !selected.contains(**member))
    {
        // A member that has gone loses nothing with its binding.
        let has_objects = binding.was_ever_bound() && inputs.members.iter().any(|known| known.name() == *member);
        if inputs.is_held && has_objects { &mut plan.held } else { &mut plan.unschedule }.push(binding);
    }
    plan.unschedule.extend(&standing.surplus);
    let kept = candidates.kept.iter().zip(&plan.decisions);
    let behind = kept.filter(|((_, binding), _)| binding.spec.scheduling_policy_snapshot_name != inputs.snapshots[0]);
    plan.picks.extend(behind.map(|((_, binding), decision)| (decision.clone(), Some(*binding))));
    for decision in picks {
        let member = decision.cluster_name.as_str();
        let reused = standing.obsolete.get(member).or(standing.unscheduled.get(member)).copied();
        plan.picks.push((decision, reused));
    }

    if policy.placement_type == PlacementType::PickFixed {
        let names = policy.distinct_names();
        plan.shortfall = names.len() - selected.len();
        plan.decisions.sort_by_key(|decision| names.iter().position(|name| *name == decision.cluster_name));
        let missing = names.iter().filter(|name| !selected.contains(**name));
        let (known, unknown): (Vec<&str>, Vec<_>) = missing.partition(|name| candidates.refused.contains_key(**name));
        plan.decisions.extend(known.into_iter().map(|name| passed_over(name, candidates.refused[name].clone())));
        plan.decisions.extend(unknown.into_iter().map(|name| passed_over(name, format!("{name} is not a member"))));
    } else {
        plan.shortfall = policy.number_of_clusters.unwrap_or_default().saturating_sub(selected.len());
        plan.decisions.sort_by(|one, other| one.cluster_name.cmp(&other.cluster_name));
        let refused = candidates.refused.into_iter().map(|(name, reason)| passed_over(name, reason));
        plan.decisions.extend(outscored.into_iter().chain(refused).take(MAX_UNSELECTED));
    }
    Ok(plan)
}

fn candidates<'a>(
    inputs: &Inputs<'a>,
    standing: &Standing<'a>,
    narrow: impl FnOnce(&mut Vec<&'a Member>) -> Result<()>,
) -> Result<Candidates<'a>> {
    let (policy, filters) = (inputs.policy, Filters::new(inputs.policy)?);
    let is_fixed = policy.placement_type == PlacementType::PickFixed;
    let (mut passing, mut refused) = (Vec::new(), BTreeMap::new());
    for member in inputs.members {
        let name = member.name();
        let refusal = match standing.has(name) {
            _ if is_fixed && !policy.cluster_names.iter().any(|listed| listed == name) => continue,
            true if is_fixed || standing.current.contains_key(name) => None,
            false if is_fixed => member.ineligibility.map(|cause| format!("{name} {cause}")),
            has_binding => filters.refusal(member, has_binding),
        };
        match refusal {
            Some(reason) => drop(refused.insert(name, reason)),
            None => passing.push(member),
        }
    }
    let mut left_out: BTreeSet<_> = passing.iter().map(|member| member.name()).collect();
    narrow(&mut passing)?;
    let (mut kept, mut open) = (Vec::new(), Vec::new());
    for member in passing {
        left_out.remove(member.name());
        match standing.current.get(member.name()) {
            Some(binding) => kept.push((member, *binding)),
            None => open.push(member),
        }
    }
    refused
        .extend(left_out.into_iter().map(|name| (name, format!("{name} is left out by a policy at fleet/clusters"))));
    Ok(Candidates { kept, open, refused })
}
