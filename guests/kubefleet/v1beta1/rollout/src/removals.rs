//! Whether members may lose a placement's objects.

use std::collections::{BTreeMap, BTreeSet};

use fleet_rules::hub::policies;
use fleet_v1beta1::binding::{Binding, State};
use fleet_v1beta1::kinds::{MEMBERS, Source};
use fleet_v1beta1::placement::Placement;
use serde_json::Value;
use wasmfleet_sdk::{MetaExt, Metadata, Result};

pub const NOT_PICKED: &str = "which the policy no longer picks";

#[derive(Default)]
pub struct Removals {
    /// The members that have left the fleet.
    pub departed: BTreeSet<String>,
    /// Those for which a policy forbids it, with its words.
    pub refusals: BTreeMap<String, String>,
}

impl Removals {
    /// For the members that the scheduler has dropped.
    pub fn of_dropped(placement: &Placement, bindings: &[Binding], source: Source) -> Result<Self> {
        let is_dropped = |binding: &&Binding| {
            binding.spec.state == State::Unscheduled && binding.was_ever_bound() && !binding.metadata.is_deleting()
        };
        let dropped: Vec<_> = bindings.iter().filter(is_dropped).map(|it| it.spec.target_cluster.as_str()).collect();
        Self::of(placement, &dropped, source)
    }

    pub fn of(placement: &Placement, members: &[&str], source: Source) -> Result<Self> {
        let mut removals = Self::default();
        if members.is_empty() {
            return Ok(removals);
        }
        let policies = placement.policies(&placement.picked_members(), &[]);
        for name in members {
            let Some(Metadata { metadata: member }) = source.of(MEMBERS.api::<Value>(None)).get_view(name)? else {
                removals.departed.insert(name.to_string());
                continue;
            };
            let answer = policies.as_ref().map_err(Clone::clone).and_then(|policies| {
                if policies.shape_manifests { policies.shape(&[], &member).map(drop) } else { Ok(()) }
            });
            match answer {
                Err(refusal) if refusal.is_terminal() || policies::is_denial(&refusal) => {
                    removals.refusals.insert(name.to_string(), refusal.to_string());
                }
                answer => answer?,
            }
        }
        Ok(removals)
    }
}
