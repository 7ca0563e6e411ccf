//! A placement's `placementStatuses`.

use std::collections::BTreeMap;

use fleet_v1beta1::binding::{Binding, Decision, State};
use fleet_v1beta1::placement::{ClusterStatus, PlacementStatus};
use fleet_v1beta1::snapshot;
use fleet_v1beta1::stage::{self, APPLIED, AVAILABLE, DIFF_REPORTED, ROLLOUT_STARTED, SCHEDULED};
use wasmfleet_sdk::conditions::{Stamp, Status};
use wasmfleet_sdk::{Condition, MetaExt};

use super::{Inputs, wording};

/// An entry that is being written, with the conditions that it had before.
struct Entry<'a> {
    status: ClusterStatus,
    before: &'a [Condition],
    stamp: &'a Stamp,
}

impl Entry<'_> {
    fn add(&mut self, name: &str, status: Status, reason: &str, message: &str) {
        self.status.conditions.extend(self.before.iter().find(|old| old.type_ == name).cloned());
        self.stamp.set(&mut self.status.conditions, name, status, reason, message);
    }

    fn add_unknown(&mut self, stage: &str) {
        self.add(stage, Status::Unknown, wording(stage).unknown, "There is no report yet");
    }

    fn copy(&mut self, condition: &Condition) {
        self.add(&condition.type_, Status::of(condition), &condition.reason, &condition.message);
    }
}

pub fn entries(inputs: &Inputs, before: &PlacementStatus, stamp: &Stamp) -> Vec<ClusterStatus> {
    let is_present = |binding: &&Binding| {
        !binding.metadata.is_deleting()
            && binding.spec.state != State::Unscheduled
            && binding.spec.scheduling_policy_snapshot_name == inputs.policy.metadata.name()
    };
    let bindings: BTreeMap<_, _> =
        inputs.bindings.iter().filter(is_present).map(|binding| (&binding.spec.target_cluster, binding)).collect();
    let (named, nameless): (Vec<_>, Vec<_>) =
        before.placement_statuses.iter().partition(|old| old.cluster_name.is_some());
    let named: BTreeMap<_, _> = named.into_iter().map(|old| (old.cluster_name.as_ref(), old)).collect();
    let (picked, others): (Vec<&Decision>, Vec<_>) =
        inputs.policy.decisions().iter().partition(|decision| decision.selected);

    let mut entries = Vec::new();
    for decision in &picked {
        let status = ClusterStatus { cluster_name: Some(decision.cluster_name.clone()), ..Default::default() };
        let before_conditions = named.get(&Some(&decision.cluster_name)).map_or(&[][..], |old| &old.conditions);
        let mut entry = Entry { status, before: before_conditions, stamp };
        entry.add(SCHEDULED, Status::True, SCHEDULED, &decision.reason);
        match bindings.get(&decision.cluster_name) {
            Some(binding) => follow(inputs, binding, before.observed_resource_index.as_deref(), &mut entry),
            None => entry.add_unknown(ROLLOUT_STARTED),
        }
        entries.push(entry.status);
    }
    let wanted = inputs.policy.policy().count().unwrap_or_default();
    for (index, decision) in others.iter().take(wanted.saturating_sub(picked.len())).enumerate() {
        let before = nameless.get(index).map_or(&[][..], |old| &old.conditions);
        let mut entry = Entry { status: ClusterStatus::default(), before, stamp };
        entry.add(SCHEDULED, Status::False, "ScheduleFailed", &decision.reason);
        entries.push(entry.status);
    }
    entries
}

fn follow(inputs: &Inputs, binding: &Binding, latest_index: Option<&str>, entry: &mut Entry) {
    let strategy = &inputs.placement.spec.strategy;
    let snapshot = &binding.spec.resource_snapshot_name;
    if strategy.is_external() {
        let known = inputs.snapshots.iter().find(|(name, _)| name == snapshot);
        entry.status.observed_resource_index = known.map(|(_, index)| index.clone());
        return walk(binding, stage::chain(strategy.apply_strategy), entry);
    }
    entry.status.observed_resource_index = latest_index.map(Into::into);
    let latest = latest_index.map(|index| snapshot::part_name(inputs.placement.metadata.name(), index, 0));
    if latest.as_ref() != Some(snapshot) {
        match binding.current(ROLLOUT_STARTED).filter(|condition| !stage::is_true(condition)) {
            Some(waiting) => entry.copy(waiting),
            None => entry.add_unknown(ROLLOUT_STARTED),
        }
    } else if binding.spec.apply_strategy.unwrap_or_default() != strategy.apply_strategy {
        // Its conditions are about another way of applying.
        entry.add_unknown(ROLLOUT_STARTED);
    } else {
        walk(binding, stage::chain(strategy.apply_strategy), entry);
    }
}

/// Copies the binding's stages, up to the first that has not passed.
fn walk(binding: &Binding, chain: &[&str], entry: &mut Entry) {
    for stage in chain {
        let Some(condition) = binding.current(stage) else { return entry.add_unknown(stage) };
        entry.copy(condition);
        let (has_passed, troubles) = (stage::is_true(condition), &binding.status.troubles);
        match (*stage, has_passed) {
            (ROLLOUT_STARTED, true) => {
                entry.status.applicable_cluster_resource_overrides = binding.spec.overrides.cluster.clone();
                entry.status.applicable_resource_overrides = binding.spec.overrides.namespaced.clone();
            }
            (APPLIED | AVAILABLE, true) => {
                entry.status.troubles.drifted_placements = troubles.drifted_placements.clone()
            }
            (APPLIED | AVAILABLE, false) => entry.status.troubles = troubles.clone(),
            (DIFF_REPORTED, true) => entry.status.troubles.diffed_placements = troubles.diffed_placements.clone(),
            _ => {}
        }
        if !has_passed {
            return;
        }
    }
}
