//! Reading the members, so that only the changes that can alter a decision trigger the scheduler.

use std::collections::BTreeSet;

use fleet_v1beta1::eligibility::{Member, ineligibility, is_silent, lacks_namespace};
use fleet_v1beta1::kinds::MEMBERS;
use fleet_v1beta1::member::{MemberCluster, property_pointer};
use fleet_v1beta1::policy::Policy;
use serde::Deserialize;
use serde_json::Value;
use wasmfleet_sdk::{Api, MetaExt, Result, View};

/// A read can name only so many paths.
const MAX_FOLLOWED_PROPERTIES: usize = 32;

/// Which changes of the members can alter the decisions.
#[derive(Clone, Copy, PartialEq)]
pub enum Interest {
    /// Every pick is made, so only the loss of a member counts.
    Existence,
    Suitability,
    /// The members are read from the API server, to confirm a removal.
    Confirmation,
}

#[derive(Deserialize)]
struct Facts(MemberCluster);

impl View for Facts {
    const FIELDS: &[&str] = &[
        "/metadata/labels",
        "/spec/taints",
        "/status/agentStatus",
        "/status/properties/*/value",
        "/status/resourceUsage",
    ];
}

#[derive(Deserialize)]
struct Namespaces(MemberCluster);

impl View for Namespaces {
    const FIELDS: &[&str] = &["/status/conditions", "/status/namespaces"];
}

fn api(interest: Interest, paths: &[String]) -> Api<Value> {
    let api = MEMBERS.api(None);
    match interest {
        Interest::Existence => api.wake_on(&[]),
        Interest::Suitability => api.wake_on(&paths.iter().map(String::as_str).collect::<Vec<_>>()),
        Interest::Confirmation => api.live(),
    }
}

/// `bound` names the members that have a binding, whose heartbeats change nothing.
pub fn read(
    policy: &Policy,
    namespace: Option<&str>,
    bound: &BTreeSet<&str>,
    interest: Interest,
) -> Result<Vec<Member>> {
    let mut paths: Vec<String> =
        ["/metadata/labels", "/spec/taints", "/status/agentStatus/*/conditions/*/status"].map(Into::into).into();
    match policy.property_names() {
        names if names.len() <= MAX_FOLLOWED_PROPERTIES => paths.extend(names.into_iter().map(property_pointer)),
        _ => paths.extend(["/status/properties/*/value", "/status/resourceUsage/*/*"].map(Into::into)),
    }
    let lacking = match namespace {
        Some(namespace) if interest != Interest::Existence => lacking(namespace, interest)?,
        _ => BTreeSet::new(),
    };
    let now = wasmfleet_sdk::now();
    let mut members = Vec::new();
    for Facts(mut cluster) in api(interest, &paths).list_view("")? {
        let name = cluster.metadata.name().to_owned();
        if interest == Interest::Suitability && is_silent(&cluster, &now) && !bound.contains(name.as_str()) {
            // Only a silent member's next heartbeat is waited for. It may have come since the list was read.
            let latest = MEMBERS.api::<Value>(None).wake_on(&["/status/agentStatus"]).get_view(&name)?;
            cluster = latest.map_or(cluster, |Facts(latest)| latest);
        }
        members.push(Member {
            ineligibility: ineligibility(&cluster, &now),
            lacks_namespace: lacking.contains(&name),
            cluster,
        });
    }
    Ok(members)
}

fn lacking(namespace: &str, interest: Interest) -> Result<BTreeSet<String>> {
    let paths = ["/status/conditions/*/type".into(), format!("/status/namespaces/{namespace}")];
    let members = api(interest, &paths).list_view("")?.into_iter().map(|Namespaces(member)| member);
    Ok(members
        .filter(|member| lacks_namespace(member, namespace))
        .map(|member| member.metadata.name().into())
        .collect())
}
