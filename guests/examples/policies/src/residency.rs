//! A placement that is labelled for a region goes only to members there.

use serde::Deserialize;
use wasmfleet_sdk::points::{FLEET_CLUSTERS, Member, Placing};
use wasmfleet_sdk::{Attachment, MetaExt, Module, Policy, Review, Verdict};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The label that holds the region, on both placements and MemberClusters.
    label: String,
}

pub fn add<'a>(module: Module<'a>, Config { label }: &'a Config) -> Module<'a> {
    let review = move |Review { object: mut members, context, .. }: Review<Vec<Member>, Placing>| {
        let Some(region) = context.placement.metadata.label(label) else { return Ok(Verdict::Allow) };
        members.retain(|member| member.labels.get(label).is_some_and(|theirs| theirs == region));
        Ok(Verdict::Change(members))
    };
    module.policy(Policy::new("residency", review).attach(Attachment::at(FLEET_CLUSTERS)))
}
