//! `PickN` prefers the members that cost less.

use serde::Deserialize;
use wasmfleet_sdk::points::{Candidate, FLEET_SCORES};
use wasmfleet_sdk::{Attachment, Module, Policy, Review, Verdict, log};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The label of MemberClusters that holds a number.
    label: String,
    /// What the cheapest member gains. A placement's own preferences weigh up to 100 each.
    #[serde(default = "hundred")]
    weight: u16,
}

fn hundred() -> u16 {
    100
}

pub fn add<'a>(module: Module<'a>, config: &'a Config) -> Module<'a> {
    let review = move |Review { object: mut candidates, .. }: Review<Vec<Candidate>>| {
        let costs: Vec<_> = candidates.iter().map(|candidate| cost(candidate, &config.label)).collect();
        for (candidate, points) in candidates.iter_mut().zip(points(&costs, config.weight)) {
            candidate.score += points;
        }
        Ok(Verdict::Change(candidates))
    };
    module.policy(Policy::new("cost", review).attach(Attachment::at(FLEET_SCORES)))
}

/// One mistyped label must not stop all scheduling, so it counts as none.
fn cost(candidate: &Candidate, label: &str) -> Option<f64> {
    let given = candidate.labels.get(label)?;
    let cost = given.parse().ok().filter(|cost: &f64| cost.is_finite());
    if cost.is_none() {
        log::warn(format!("the label {label} of {} is {given:?}, which is no number", candidate.name));
    }
    cost
}

/// From `weight` for the cheapest down to 1 for the dearest, so that any known cost beats an unknown one.
fn points(costs: &[Option<f64>], weight: u16) -> Vec<i32> {
    let known = || costs.iter().flatten().copied();
    let (lowest, highest) = (known().fold(f64::INFINITY, f64::min), known().fold(f64::NEG_INFINITY, f64::max));
    let share = |cost: f64| if lowest < highest { (highest - cost) / (highest - lowest) } else { 1.0 };
    let points = |cost| ((f64::from(weight) * share(cost)).round() as i32).max(weight.min(1).into());
    costs.iter().map(|cost| cost.map_or(0, points)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cheapest_gains_the_weight_and_an_unknown_cost_least() {
        assert_eq!(points(&[Some(0.3), Some(0.1), None, Some(0.2)], 100), [1, 100, 0, 50]);
        assert_eq!(points(&[Some(7.0), None], 10), [10, 0]);
    }
}
