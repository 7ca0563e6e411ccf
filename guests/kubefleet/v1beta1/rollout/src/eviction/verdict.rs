//! Whether an eviction may go ahead. A pure function of its inputs.

use fleet_v1beta1::binding::{Binding, State};
use fleet_v1beta1::eviction::{BudgetSpec, Eviction};
use fleet_v1beta1::keys;
use fleet_v1beta1::placement::Placement;
use fleet_v1beta1::policy::PlacementType;
use fleet_v1beta1::stage::{APPLIED, AVAILABLE};
use fleet_v1beta1::strategy::hundredths;
use wasmfleet_sdk::MetaExt;

// KubeFleet's tests compare these words, and those about a budget's numbers.
pub const IS_VALID: &str = "Eviction is valid";
const BUDGET: &str = "ClusterResourcePlacementDisruptionBudget";

#[derive(Debug)]
pub enum Verdict<'a> {
    Invalid(String),
    Blocked(String),
    /// There is nothing left to delete.
    Done(String),
    Allowed(&'a Binding, String),
}

/// The value of [`keys::EVICTING`]. With the eviction's own uid in it, it means nothing on a copy.
pub fn record(eviction: &Eviction, binding: &Binding) -> String {
    format!("{}/{}", eviction.metadata.uid(), binding.metadata.uid())
}

pub fn judge<'a>(
    eviction: &Eviction,
    placement: Option<&Placement>,
    bindings: &'a [Binding],
    budget: Option<&BudgetSpec>,
) -> Verdict<'a> {
    let (name, member) = (&eviction.spec.placement_name, &eviction.spec.cluster_name);
    let recorded = eviction.metadata.annotation(keys::EVICTING).filter(|it| it.starts_with(eviction.metadata.uid()));
    if recorded.is_some_and(|uids| bindings.iter().all(|it| record(eviction, it) != uids || it.metadata.is_deleting()))
    {
        return Verdict::Done(format!("The binding to {member} is deleted"));
    }
    let Some(placement) = placement.filter(|placement| !placement.metadata.is_deleting()) else {
        return Verdict::Invalid(format!("There is no placement {name}, or it is being deleted"));
    };
    let policy = placement.spec.policy.clone().unwrap_or_default();
    if policy.placement_type == PlacementType::PickFixed {
        return Verdict::Invalid(format!("The placement {name} is PickFixed. Take {member} out of its clusterNames"));
    }
    let binding = match bindings.iter().filter(|it| it.spec.target_cluster == *member).collect::<Vec<_>>()[..] {
        [] => return Verdict::Invalid(format!("The placement {name} has no binding to {member}")),
        [binding] => binding,
        _ => {
            return Verdict::Invalid(format!(
                "The placement {name} has several bindings to {member}, as while one is replaced"
            ));
        }
    };
    if binding.metadata.is_deleting() {
        return Verdict::Done(format!("The binding to {member} is being deleted already"));
    }
    let was_bound =
        binding.spec.state == State::Unscheduled && binding.metadata.annotation(keys::PREVIOUS_STATE) == Some("Bound");
    if binding.spec.state != State::Bound && !was_bound {
        return Verdict::Blocked(format!("The rollout has not reached {member} yet"));
    }
    let has_failed = [APPLIED, AVAILABLE].iter().any(|stage| binding.verdict(stage) == Some(false))
        && !binding.status.troubles.failed_placements.is_empty();
    if has_failed || binding.only_reports() {
        return Verdict::Allowed(binding, format!("Eviction is allowed, as the objects are not available on {member}"));
    }
    let Some(budget) = budget else {
        return Verdict::Allowed(binding, format!("Eviction is allowed, no {BUDGET} specified"));
    };
    if policy.count().is_none() && budget.needs_a_count() {
        return Verdict::Blocked(format!(
            "The placement is PickAll, so its {BUDGET} must give minAvailable as a number"
        ));
    }

    let wanted = policy.count().unwrap_or_default();
    let members = |given| hundredths(given, wanted).map(|hundredths| hundredths.div_ceil(100) as usize);
    let available =
        bindings.iter().filter(|it| it.verdict(AVAILABLE) == Some(true) && !it.metadata.is_deleting()).count();
    let is_allowed = match (&budget.min_available, &budget.max_unavailable) {
        (Some(least), _) => members(least).is_some_and(|least| available > least),
        // A member that was evicted and not replaced is unavailable too.
        (None, Some(most)) => members(most).is_some_and(|most| most > wanted.max(bindings.len()) - available),
        (None, None) => return Verdict::Blocked(format!("The {BUDGET} has neither minAvailable nor maxUnavailable")),
    };
    let numbers =
        format!("by specified {BUDGET}, availablePlacements: {available}, totalPlacements: {}", bindings.len());
    if is_allowed {
        Verdict::Allowed(binding, format!("Eviction is allowed {numbers}"))
    } else if let Some(least) = budget.min_available.as_ref().and_then(members)
        && least > wanted.max(bindings.len())
    {
        Verdict::Blocked(format!("Eviction is blocked {numbers}. It asks for {least} members, which cannot be met"))
    } else {
        Verdict::Blocked(format!("Eviction is blocked {numbers}"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use wasmfleet_sdk::conditions::Stamp;

    use super::*;

    fn read<T: serde::de::DeserializeOwned>(value: Value) -> T {
        serde_json::from_value(value).unwrap()
    }

    /// The member `0` is evicted. Each letter is a binding: available, unready, failed, scheduled or deleting.
    fn verdict(policy: Value, letters: &str, budget: Value, record: Option<&str>) -> String {
        let binding = |(index, letter): (usize, char)| {
            let (state, stamp) = (if letter == 's' { "Scheduled" } else { "Bound" }, Stamp::at(0, 1));
            let metadata = json!({"uid": index.to_string(), "generation": 1, "deletionTimestamp": (letter == 'd').then_some(&stamp.now)});
            let mut binding: Binding =
                read(json!({"metadata": metadata, "spec": {"state": state, "targetCluster": index.to_string()}}));
            stamp.set(&mut binding.status.conditions, AVAILABLE, "ad".contains(letter).into(), "Reported", "");
            if letter == 'f' {
                binding
                    .status
                    .troubles
                    .failed_placements
                    .push(read(json!({"condition": binding.status.conditions[0]})));
            }
            binding
        };
        let bindings: Vec<_> = letters.chars().enumerate().map(binding).collect();
        let metadata = json!({"uid": "own", "annotations": record.map(|record| json!({keys::EVICTING: record}))});
        let eviction = read(json!({"metadata": metadata, "spec": {"placementName": "web", "clusterName": "0"}}));
        let placement = read(json!({"metadata": {}, "spec": {"policy": policy}}));
        let verdict = judge(&eviction, Some(&placement), &bindings, read::<Option<_>>(budget).as_ref());
        let shown = format!("{verdict:?}");
        if shown.contains("cannot be met") { "Impossible" } else { shown.split('(').next().unwrap() }.into()
    }

    #[test]
    fn a_budget_counts_what_is_available_now() {
        let three = json!({"placementType": "PickN", "numberOfClusters": 3});
        for (letters, budget, expected) in [
            ("aaa", json!({"minAvailable": 2}), "Allowed"),
            ("aad", json!({"minAvailable": 2}), "Blocked"),
            ("aaa", json!({"minAvailable": 7}), "Impossible"),
            ("aaa", json!({"minAvailable": "67%"}), "Blocked"),
            ("aaa", json!({"maxUnavailable": "1%"}), "Allowed"),
            ("aa", json!({"maxUnavailable": 1}), "Blocked"),
            ("aaas", json!({"maxUnavailable": 1}), "Blocked"),
            ("uaa", json!({"minAvailable": 2}), "Blocked"),
            ("faa", json!({"minAvailable": 2}), "Allowed"),
            ("aaa", json!({}), "Blocked"),
            ("saa", json!(null), "Blocked"),
            ("daa", json!({}), "Done"),
            ("", json!(null), "Invalid"),
        ] {
            assert_eq!(verdict(three.clone(), letters, budget.clone(), None), expected, "{letters} {budget}");
        }
        assert_eq!(verdict(json!(null), "aaa", json!({"maxUnavailable": 3}), None), "Blocked");
        assert_eq!(verdict(json!({"placementType": "PickFixed"}), "aaa", json!(null), None), "Invalid");
    }

    #[test]
    fn only_its_own_record_of_a_binding_that_has_gone_ends_an_eviction() {
        let verdicts =
            ["own/gone", "own/0", "other/gone"].map(|record| verdict(json!(null), "a", json!(null), Some(record)));
        assert_eq!(verdicts, ["Done", "Allowed", "Allowed"]);
    }
}
