//! What each member is to get with a snapshot.

use std::collections::BTreeMap;

use fleet_v1beta1::binding::Binding;
use fleet_v1beta1::history::Entry;
use fleet_v1beta1::kinds::{MEMBERS, Source};
use fleet_v1beta1::placement::Placement;
use serde_json::Value;
use wasmfleet_sdk::{MetaExt, Metadata, Result};

use crate::outcomes;
use crate::overrides::{Found, Overrides};
use crate::target::Target;

pub enum Targets {
    /// By member. One that has no target yet keeps what it has.
    Found(BTreeMap<String, Target>),
    /// An override is about to get a snapshot.
    Pending,
    Refused(String),
}

pub fn find(
    placement: &Placement,
    snapshot: &Entry,
    is_going_back: bool,
    bindings: &[Binding],
    source: Source,
) -> Result<Targets> {
    let overrides = match Overrides::find(&placement.metadata, &snapshot.master, source)? {
        Found::Settled(overrides) => overrides,
        Found::Unsettled(_) => return Ok(Targets::Pending),
        Found::Unusable(cause) => return Ok(Targets::Refused(cause)),
    };
    if is_going_back && let Some(cause) = outcomes::lost_override(snapshot)? {
        return Ok(Targets::Refused(cause));
    }
    let apply_strategy = placement.spec.strategy.apply_strategy;
    let plain = Target { snapshot: snapshot.name().into(), overrides: Default::default(), apply_strategy };
    let members =
        if overrides.is_empty() { Vec::new() } else { source.of(MEMBERS.api::<Value>(None)).list_view("")? };
    let names: BTreeMap<_, _> =
        members.iter().map(|Metadata { metadata }| (metadata.name(), overrides.names_for(metadata))).collect();
    let is_outdated = !is_going_back && snapshot.is_outdated();
    let mut targets = BTreeMap::new();
    for binding in bindings {
        let member = &binding.spec.target_cluster;
        let target = match names.get(member.as_str()) {
            Some(names) => Target { overrides: names.clone(), ..plain.clone() },
            None if overrides.is_empty() => plain.clone(),
            // It has left the fleet.
            None => continue,
        };
        // An override may have gone together with what it withheld, which an outdated snapshot still holds.
        let loses_one = binding.spec.overrides.iter().any(|had| target.overrides.iter().all(|kept| kept != had));
        if !(is_outdated && loses_one) {
            targets.insert(member.clone(), target);
        }
    }
    Ok(Targets::Found(targets))
}
