//! Reading the members, so that only the changes that can alter a decision trigger the scheduler.

use std::collections::BTreeSet;

use fleet_rules::membership::{AgentStatus, HEALTHY, JOINED, MEMBER_AGENT};
use fleet_v1beta1::kinds::MEMBERS;
use fleet_v1beta1::member::{MemberCluster, NAMESPACES_COLLECTED, property_pointer};
use fleet_v1beta1::policy::Policy;
use serde::Deserialize;
use serde_json::Value;
use wasmfleet_sdk::conditions::{self, Status};
use wasmfleet_sdk::{Api, MetaExt, Result, Time, View};

/// A member is eligible for this long after its last heartbeat, and after it has become unhealthy.
const GRACE_SECONDS: i64 = 300;
/// A read can name only so many paths.
const MAX_FOLLOWED_PROPERTIES: usize = 32;

pub struct Member {
    pub cluster: MemberCluster,
    /// Why it gets no new placements, if it does not.
    pub ineligibility: Option<&'static str>,
    /// It reports its namespaces, and the placement's is not among them.
    pub lacks_namespace: bool,
}

impl Member {
    pub fn name(&self) -> &str {
        self.cluster.metadata.name()
    }
}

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
    let lacks_it = |member: &MemberCluster| {
        conditions::find(&member.status.conditions, NAMESPACES_COLLECTED).is_some()
            && !member.status.namespaces.contains_key(namespace)
    };
    let members = api(interest, &paths).list_view("")?.into_iter().map(|Namespaces(member)| member);
    Ok(members.filter(lacks_it).map(|member| member.metadata.name().into()).collect())
}

fn is_recent(time: &Time, now: &Time) -> bool {
    now.0.as_second() - time.0.as_second() <= GRACE_SECONDS
}

fn is_silent(member: &MemberCluster, now: &Time) -> bool {
    !AgentStatus::heartbeat(&member.status.agent_status).is_some_and(|last| is_recent(last, now))
}

fn ineligibility(member: &MemberCluster, now: &Time) -> Option<&'static str> {
    let agent = AgentStatus::find(&member.status.agent_status, MEMBER_AGENT);
    let reported = agent.map_or(&[][..], |agent| &agent.conditions);
    let is_healthy = conditions::find(reported, HEALTHY)
        .is_some_and(|healthy| Status::of(healthy) == Status::True || is_recent(&healthy.last_transition_time, now));
    if member.metadata.is_deleting() {
        Some("is leaving the fleet")
    } else if conditions::status(reported, JOINED) != Some(Status::True) {
        Some("has not joined")
    } else if is_silent(member, now) {
        Some("has sent no heartbeat for five minutes")
    } else if !is_healthy {
        Some("is not healthy")
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use wasmfleet_sdk::conditions::Stamp;

    use super::*;

    #[test]
    fn a_member_is_eligible_for_five_minutes_after_its_heartbeat_and_after_falling_ill() {
        let at = |heartbeat, ill_since: Option<i64>| {
            let mut agent = AgentStatus { r#type: MEMBER_AGENT.into(), ..Default::default() };
            agent.last_received_heartbeat = Some(Stamp::at(heartbeat, 1).now);
            Stamp::at(0, 1).set(&mut agent.conditions, JOINED, Status::True, "Joined", "");
            Stamp::at(ill_since.unwrap_or(0), 1).set(
                &mut agent.conditions,
                HEALTHY,
                ill_since.is_none().into(),
                "Said",
                "",
            );
            let mut member = MemberCluster::default();
            member.status.agent_status.push(agent);
            ineligibility(&member, &Stamp::at(1000, 1).now).is_none()
        };
        assert_eq!(
            [at(700, None), at(699, None), at(1000, Some(700)), at(1000, Some(699))],
            [true, false, true, false]
        );
    }
}
