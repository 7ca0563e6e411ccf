//! Joining and leaving, on the hub and on the member.

pub mod access;
pub mod agent;
pub mod liveness;
mod names;
pub mod release;
pub mod report;
pub mod usage;

use serde::{Deserialize, Serialize};
use wasmfleet_sdk::conditions::{self, Status};
use wasmfleet_sdk::{Condition, Metric, Time};

pub use self::names::*;

pub const JOIN: &str = "Join";
pub const LEAVE: &str = "Leave";
pub const MEMBER_AGENT: &str = "MemberAgent";
pub const JOINED: &str = "Joined";
pub const HEALTHY: &str = "Healthy";
/// The field manager of what the hub makes for a member.
pub const FIELD_MANAGER: &str = "member-cluster-controller";
pub const JOINS: Metric = Metric::counter("join_result_counter", "Members that have joined.", &["result"]);
pub const LEAVES: Metric = Metric::counter("leave_result_counter", "Members that have left.", &["result"]);
/// In the message of a member agent's `Joined`, this is followed by the uid of its cluster's `kube-system` namespace.
const REPORTED_BY: &str = "Reported by the cluster ";
const ALL_AGENTS: [&str; 3] = [MEMBER_AGENT, "MultiClusterServiceAgent", "ServiceExportImportAgent"];

/// What the hub tells a member.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MemberSpec {
    /// [`JOIN`] or [`LEAVE`]. The schema takes any text.
    pub state: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub heartbeat_period_seconds: Option<i32>,
}

impl MemberSpec {
    pub fn heartbeat_seconds(&self) -> i32 {
        self.heartbeat_period_seconds.filter(|seconds| *seconds > 0).unwrap_or(60)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct AgentStatus {
    pub r#type: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_received_heartbeat: Option<Time>,
}

impl AgentStatus {
    pub fn find<'a>(agents: &'a [Self], name: &str) -> Option<&'a Self> {
        agents.iter().find(|agent| agent.r#type == name)
    }

    /// The status of an agent's `Joined` condition, if it has reported one.
    pub fn joined(agents: &[Self], name: &str) -> Option<Status> {
        conditions::status(&Self::find(agents, name)?.conditions, JOINED)
    }

    /// True if all the expected agents have joined, False if all have left, and otherwise Unknown.
    pub fn all_joined(agents: &[Self], with_networking: bool) -> Status {
        let expected = &ALL_AGENTS[..if with_networking { ALL_AGENTS.len() } else { 1 }];
        let all_are = |status: &Status| expected.iter().all(|name| Self::joined(agents, name) == Some(*status));
        [Status::True, Status::False].into_iter().find(all_are).unwrap_or(Status::Unknown)
    }

    /// The time of the member agent's last heartbeat, by its own clock.
    pub fn heartbeat(agents: &[Self]) -> Option<&Time> {
        Self::find(agents, MEMBER_AGENT)?.last_received_heartbeat.as_ref()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_heartbeat_period_that_is_missing_or_not_positive_is_a_minute() {
        let seconds = |given| MemberSpec { state: JOIN.into(), heartbeat_period_seconds: given }.heartbeat_seconds();
        assert_eq!([None, Some(0), Some(-1), Some(5)].map(seconds), [60, 60, 60, 5]);
    }
}
