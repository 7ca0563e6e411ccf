//! PickN: the best members for a shortfall, or the worst of an excess.

use fleet_v1beta1::binding::{Decision, Score, State};
use fleet_v1beta1::eligibility::Member;
use wasmfleet_sdk::Result;

use super::{Candidates, Inputs, Standing, picked};
use crate::scores::{self, Spread};

/// Returns the new picks, and those that were outscored, best first. An excess is taken out of `candidates.kept`.
pub fn pick<'a>(
    inputs: &Inputs<'a>,
    standing: &Standing,
    candidates: &mut Candidates<'a>,
) -> Result<(Vec<Decision>, Vec<Decision>)> {
    let wanted = inputs.policy.number_of_clusters.unwrap_or_default();
    if candidates.kept.len() >= wanted {
        // Nothing is scored afresh. Those that the rollout has not reached go first, and then the lowest as picked.
        candidates.kept.sort_by_key(|(member, binding)| {
            (binding.spec.state == State::Bound, binding.spec.cluster_decision.cluster_score, member.name())
        });
        candidates.kept.drain(..candidates.kept.len() - wanted);
        candidates.refused.clear();
        return Ok(Default::default());
    }

    let mut affinities = scores::affinities(inputs.policy, inputs.members)?;
    (inputs.rescore)(&candidates.open, &mut affinities)?;
    let constraints = &inputs.policy.topology_spread_constraints;
    let mut spreads: Vec<_> = constraints.iter().map(|constraint| Spread::new(constraint, inputs.members)).collect();
    let count = |spreads: &mut Vec<Spread>, member: &Member| {
        for spread in spreads {
            spread.count(member);
        }
    };
    for (member, _) in &candidates.kept {
        count(&mut spreads, member);
    }
    let (mut picks, mut ranked, mut violations) = (Vec::new(), Vec::new(), Vec::new());
    while candidates.kept.len() + picks.len() < wanted {
        // Without constraints a pick changes no score, so the first ranking serves for all.
        if picks.is_empty() || !spreads.is_empty() {
            ranked.clear();
            violations.clear();
            for member in &candidates.open {
                match spreads.iter().map(|spread| spread.score(member)).sum() {
                    Ok(spread) => ranked.push((Score { spread, affinity: affinities[member.name()] }, *member)),
                    Err(key) => violations.push((member.name(), key)),
                }
            }
            ranked
                .sort_by_key(|(score, member)| (*score, standing.obsolete.contains_key(member.name()), member.name()));
        }
        let Some((score, best)) = ranked.pop() else { break };
        candidates.open.retain(|member| member.name() != best.name());
        count(&mut spreads, best);
        picks.push(picked(best.name(), Some(score)));
    }
    for (name, key) in violations {
        candidates.refused.insert(name, format!("{name} would spread the picks too unevenly over {key}"));
    }
    let outscored = ranked.into_iter().rev().map(|(score, member)| Decision {
        cluster_name: member.name().into(),
        selected: false,
        reason: format!(
            "{} is outscored, with the spread score {} and the affinity score {}",
            member.name(),
            score.spread,
            score.affinity
        ),
        cluster_score: Some(score),
    });
    Ok((picks, outscored.collect()))
}
