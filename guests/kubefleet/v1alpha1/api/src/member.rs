use k8s_openapi::api::rbac::v1::Subject;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use wasmfleet_sdk::conditions::{self, Status};
use wasmfleet_sdk::{Condition, ObjectMeta, Time, resource};

use crate::FLEET_API;

pub const JOIN: &str = "Join";
pub const LEAVE: &str = "Leave";
pub const MEMBER_AGENT: &str = "MemberAgent";
pub const JOINED: &str = "Joined";
/// A MemberCluster has these two conditions only while they are False.
pub const HEARTBEAT: &str = "Heartbeat";
pub const UNIQUE: &str = "Unique";
/// In the message of a member agent's `Joined`, this is followed by the uid of its cluster's `kube-system` namespace.
pub const REPORTED_BY: &str = "Reported by the cluster ";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MemberCluster {
    pub metadata: ObjectMeta,
    pub spec: MemberClusterSpec,
    #[serde(default)]
    pub status: MemberClusterStatus,
}
resource!(MemberCluster, FLEET_API, "memberclusters");

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MemberClusterSpec {
    #[serde(flatten)]
    pub shared: MemberSpec,
    pub identity: Subject,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MemberClusterStatus {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    #[serde(flatten)]
    pub report: MemberReport,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InternalMemberCluster {
    pub metadata: ObjectMeta,
    pub spec: MemberSpec,
    #[serde(default)]
    pub status: MemberReport,
}
resource!(InternalMemberCluster, FLEET_API, "internalmemberclusters");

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

/// What a member tells the hub.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct MemberReport {
    /// Untyped, so that the hub copies it unchanged.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource_usage: Option<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub agent_status: Vec<AgentStatus>,
}

impl MemberReport {
    pub fn agent(&self, name: &str) -> Option<&AgentStatus> {
        self.agent_status.iter().find(|agent| agent.r#type == name)
    }

    /// The status of an agent's `Joined` condition, if it has reported one.
    pub fn joined(&self, agent: &str) -> Option<Status> {
        conditions::status(&self.agent(agent)?.conditions, JOINED)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_heartbeat_period_that_is_missing_or_not_positive_is_a_minute() {
        let seconds = |given| MemberSpec { state: JOIN.into(), heartbeat_period_seconds: given }.heartbeat_seconds();
        assert_eq!([None, Some(0), Some(-1), Some(5)].map(seconds), [60, 60, 60, 5]);
    }
}
