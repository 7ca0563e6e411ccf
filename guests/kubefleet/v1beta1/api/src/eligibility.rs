//! Whether a member is in a state to get new placements.

use fleet_rules::membership::{AgentStatus, HEALTHY, JOINED, MEMBER_AGENT};
use wasmfleet_sdk::conditions::{self, Status};
use wasmfleet_sdk::{MetaExt, Time};

use crate::member::{MemberCluster, NAMESPACES_COLLECTED};

/// A member is eligible for this long after its last heartbeat, and after it has become unhealthy.
const GRACE_SECONDS: i64 = 300;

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

pub fn lacks_namespace(member: &MemberCluster, namespace: &str) -> bool {
    conditions::find(&member.status.conditions, NAMESPACES_COLLECTED).is_some()
        && !member.status.namespaces.contains_key(namespace)
}

fn is_recent(time: &Time, now: &Time) -> bool {
    now.0.as_second() - time.0.as_second() <= GRACE_SECONDS
}

pub fn is_silent(member: &MemberCluster, now: &Time) -> bool {
    !AgentStatus::heartbeat(&member.status.agent_status).is_some_and(|last| is_recent(last, now))
}

pub fn ineligibility(member: &MemberCluster, now: &Time) -> Option<&'static str> {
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
