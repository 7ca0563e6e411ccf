//! A placement's policy snapshots. The latest also records the names that have taken effect, and any mistakes.

use std::collections::{BTreeMap, BTreeSet};

use fleet_rules::annotations::{self, ACCEPTED};
use fleet_rules::hub::mistakes::{self, Term};
use fleet_v1beta1::keys;
use fleet_v1beta1::placement::Placement;
use fleet_v1beta1::policy::Policy;
use fleet_v1beta1::snapshot::{HELD_WORDS, PolicySnapshot, PolicySnapshotSpec};
use serde_json::json;
use wasmfleet_sdk::{MetaExt, Result};

use crate::history::History;

pub struct PolicySnapshots<'a> {
    placement: &'a Placement,
    history: History<'a>,
    latest: Option<PolicySnapshot>,
}

impl<'a> PolicySnapshots<'a> {
    pub fn read(placement: &'a Placement) -> Result<Self> {
        let history = History::of_policy(placement)?;
        let latest = match history.latest() {
            Some(latest) => history.api().get(latest.name())?,
            None => None,
        };
        Ok(Self { placement, history, latest })
    }

    /// The terms of the last edit that took full effect.
    pub fn accepted(&self, terms: &[Term]) -> BTreeSet<String> {
        let Some(latest) = &self.latest else { return mistakes::accept_all(terms) };
        match latest.metadata.annotation(ACCEPTED) {
            Some(recorded) => annotations::split(Some(recorded)),
            // KubeFleet keeps no record, so only the generation tells whether the spec has been edited since.
            None if Some(latest.placement_generation()) == self.placement.metadata.generation => {
                mistakes::accept_all(terms)
            }
            None => BTreeSet::new(),
        }
    }

    /// Whether the placement's spec has changed since it was last acted on.
    pub fn is_edited(&self) -> bool {
        self.latest.as_ref().map(PolicySnapshot::placement_generation) != self.placement.metadata.generation
    }

    /// Whether the scheduler keeps a member because of the present mistakes, or has yet to say.
    pub fn may_hold_members(&self) -> bool {
        let verdict = self.latest.as_ref().and_then(|latest| latest.verdict(&self.placement.metadata));
        verdict.is_none_or(|verdict| verdict.message.contains(HELD_WORDS))
    }

    /// Returns the snapshot of the present policy.
    pub fn ensure(self, accepted: &BTreeSet<String>, mistakes: Option<String>) -> Result<PolicySnapshot> {
        let (placement, history) = (self.placement, self.history);
        let policy = placement.spec.policy.as_ref();
        // It is recorded under any type, so that the scheduler can refuse one that the type would ignore.
        let count = policy.and_then(|policy| policy.number_of_clusters);
        let mut wanted = BTreeMap::from([
            (keys::PLACEMENT_GENERATION, placement.metadata.generation.map(|generation| generation.to_string())),
            (keys::NUMBER_OF_CLUSTERS, count.map(|count| count.to_string())),
            (keys::MISTAKES, mistakes),
            (ACCEPTED, Some(annotations::join(accepted).unwrap_or_default())),
        ]);
        let policy_hash = Policy::hash(policy)?;
        let is_current = |latest: &PolicySnapshot| {
            latest.spec.policy_hash == policy_hash || Policy::is_equivalent(latest.spec.policy.as_ref(), policy)
        };
        let snapshot = if let Some(mut latest) = self.latest.filter(is_current) {
            history.label_latest(Some(&latest.metadata))?;
            wanted.retain(|key, value| latest.metadata.annotation(key) != value.as_deref());
            // One that KubeFleet has cut is not written for the record alone.
            let lacks_only_the_record = wanted.keys().eq([&ACCEPTED]) && latest.metadata.annotation(ACCEPTED).is_none();
            if !wanted.is_empty() && !lacks_only_the_record {
                let patch = json!({"metadata": {"annotations": wanted}});
                latest = history.api().merge_patch(latest.metadata.name(), &patch).stored()?;
            }
            latest
        } else {
            let index = history.next_index(|binding| &binding.scheduling_policy_snapshot_name)?;
            let annotations = wanted.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect();
            let metadata = history.new_metadata(format!("{}-{index}", placement.metadata.name()), &index, annotations);
            history.label_latest(None)?;
            let spec = PolicySnapshotSpec { policy: policy.cloned(), policy_hash };
            history.api().create(&PolicySnapshot { metadata, spec, status: None }).stored()?
        };
        history.prune(&snapshot.metadata)?;
        Ok(snapshot)
    }
}
