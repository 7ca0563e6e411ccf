use fleet_rules::membership::{AgentStatus, MemberSpec};
use k8s_openapi::api::rbac::v1::Subject;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use wasmfleet_sdk::{Condition, ObjectMeta, resource};

use crate::FLEET_API;

/// A MemberCluster has these two conditions only while they are False.
pub const HEARTBEAT: &str = "Heartbeat";
pub const UNIQUE: &str = "Unique";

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
