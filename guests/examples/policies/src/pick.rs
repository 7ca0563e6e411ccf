//! A placement that asks for N members gets those with the most room, and keeps the ones it has while they qualify.

use std::cmp::Ordering;
use std::num::NonZeroUsize;

use fleet_rules::{V1ALPHA1, V1BETA1};
use serde::Deserialize;
use serde_json::Value;
use wasmfleet_sdk::points::{FLEET_CLUSTERS, Member, Placing};
use wasmfleet_sdk::{Attachment, MetaExt, Module, ObjectMeta, Policy, Quantity, Result, Review, Verdict, View};

const COUNT: &str = "wasmfleet.dev/pick";
/// This policy runs after those that rule members out, which could otherwise leave fewer than N.
const ORDER: u16 = 900;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    resource: Resource,
    #[serde(default)]
    minimum: Quantity,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Resource {
    Cpu,
    Memory,
}

#[derive(Deserialize)]
struct Usage {
    metadata: ObjectMeta,
    #[serde(default)]
    status: Value,
}

impl View for Usage {
    const FIELDS: &[&str] = &["/status/resourceUsage/allocatable"];
}

pub fn add<'a>(module: Module<'a>, config: &'a Config) -> Module<'a> {
    let policy =
        Policy::new("pick", move |asked| review(config, asked)).attach(Attachment::at(FLEET_CLUSTERS).order(ORDER));
    let permissions = [V1ALPHA1, V1BETA1].map(|fleet| fleet.member_clusters.permission(&["list"]));
    permissions.into_iter().fold(module.policy(policy), Module::permit)
}

fn review(
    config: &Config,
    Review { object: members, context, .. }: Review<Vec<Member>, Placing>,
) -> Result<Verdict<Vec<Member>>> {
    let Some(count) = context.placement.metadata.annotation(COUNT) else { return Ok(Verdict::Allow) };
    let Ok(count) = count.parse::<NonZeroUsize>() else {
        return Ok(Verdict::Deny(format!("the annotation {COUNT} must be a number from 1, not {count:?}")));
    };
    // Only the current API's placements have this field, and there it has a default.
    let fleet = if context.placement.spec.get("revisionHistoryLimit").is_some() { V1BETA1 } else { V1ALPHA1 };
    let usages = fleet.member_clusters.api::<Value>(None).list_view::<Usage>("")?;
    let resource = match config.resource {
        Resource::Cpu => "cpu",
        Resource::Memory => "memory",
    };
    let room = |member: &Member| {
        let usage = usages.iter().find(|usage| usage.metadata.name() == member.name)?;
        Quantity::deserialize(&usage.status["resourceUsage"]["allocatable"][resource]).ok()
    };
    Ok(Verdict::Change(pick(members, room, &context.current_targets, config.minimum, count.get())))
}

fn pick(
    mut members: Vec<Member>,
    room: impl Fn(&Member) -> Option<Quantity>,
    current: &[String],
    minimum: Quantity,
    count: usize,
) -> Vec<Member> {
    let is_current = |member: &Member| current.contains(&member.name);
    // A member that has not reported its usage stays if it is a current target, and is not added otherwise.
    members.retain(|member| room(member).map_or(is_current(member), |room| room >= minimum));
    members.sort_by(|a, b| (is_current(b), room(b)).partial_cmp(&(is_current(a), room(a))).unwrap_or(Ordering::Equal));
    members.truncate(count);
    members
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn current_members_stay_while_they_qualify_or_are_unknown_and_the_roomiest_fill_up() {
        let picked = |current: &[&str], count| {
            let members = ["1", "2", "8", "4", "unknown"]
                .map(|name| Member::deserialize(json!({"name": name, "labels": {}})).unwrap());
            let current: Vec<_> = current.iter().map(ToString::to_string).collect();
            let picked = pick(members.into(), |member| member.name.parse().ok(), &current, "2".parse().unwrap(), count);
            picked.into_iter().map(|member| member.name).collect::<Vec<_>>()
        };
        assert_eq!(picked(&[], 9), ["8", "4", "2"]);
        assert_eq!(picked(&["1", "2", "unknown"], 3), ["2", "unknown", "8"]);
    }
}
