//! The two conditions that a MemberCluster has only while its member is silent, or is two clusters.

use fleet_api::{HEARTBEAT, MemberCluster, MemberClusterStatus, UNIQUE, V1ALPHA1};
use fleet_rules::membership::liveness::{self, DUPLICATE_REASON, Liveness, SILENT_REASON};
use fleet_rules::membership::{AgentStatus, JOIN, MEMBER_AGENT};
use serde_json::Value;
use wasmfleet_sdk::conditions::{self, Stamp, Status};
use wasmfleet_sdk::{MetaExt, Next, Result};

use crate::api;

/// Sets or removes the two conditions in `status`, which is about to replace the member's.
pub fn check(member: &MemberCluster, status: &mut MemberClusterStatus, memo: Option<Value>) -> Result<Next> {
    let name = member.metadata.name();
    let agents = &status.report.agent_status;
    let is_joined = member.spec.shared.state == JOIN && AgentStatus::joined(agents, MEMBER_AGENT) == Some(Status::True);
    let had = |name| conditions::find(&member.status.conditions, name);
    let before = liveness::Member {
        name,
        heartbeat_seconds: member.spec.shared.heartbeat_seconds(),
        agents: &member.status.report.agent_status,
        silent_since: had(HEARTBEAT).map(|silent| silent.last_transition_time.0.as_second()),
        duplicate: had(UNIQUE).map(|duplicate| duplicate.message.as_str()),
    };
    let found =
        if is_joined { liveness::check(&V1ALPHA1, &before, agents, memo)? } else { Liveness::of_absent_member(name) };
    for (name, reason, message) in
        [(HEARTBEAT, SILENT_REASON, found.silence), (UNIQUE, DUPLICATE_REASON, found.duplicate)]
    {
        if let Some(message) = message {
            Stamp::of(&member.metadata).set(&mut status.conditions, name, Status::False, reason, &message);
        } else {
            status.conditions.retain(|condition| condition.type_ != name);
        }
    }
    Ok(found.next)
}

pub fn announce(member: &MemberCluster, before: &MemberClusterStatus) {
    for name in [HEARTBEAT, UNIQUE].iter().filter(|name| conditions::find(&before.conditions, name).is_none()) {
        if let Some(new) = conditions::find(&member.status.conditions, name) {
            api::<MemberCluster>(None).warning(&member.metadata, &new.reason, &new.message);
        }
    }
}
