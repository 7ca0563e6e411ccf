//! The parts of a Work and an AppliedWork that have the same shape in both APIs.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use wasmfleet_sdk::{Condition, ObjectMeta};

use crate::ResourceId;

pub const APPLIED: &str = "Applied";

/// A Work without its manifests.
#[derive(Clone, Copy)]
pub struct WorkHead<'a> {
    pub metadata: &'a ObjectMeta,
    pub conditions: &'a [Condition],
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Workload {
    pub manifests: Vec<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkId {
    pub ordinal: usize,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub group: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub version: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub kind: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub resource: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
}

impl WorkId {
    pub fn object(&self) -> ResourceId {
        let Self { group, version, kind, namespace, name, .. } = self.clone();
        ResourceId { group, version, kind, name, namespace }
    }

    /// As [`ResourceId::identity`].
    pub fn identity(&self) -> [&str; 4] {
        [&self.group, &self.kind, &self.namespace, &self.name]
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AppliedWork {
    pub metadata: ObjectMeta,
    pub spec: AppliedWorkSpec,
    #[serde(default)]
    pub status: AppliedWorkStatus,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AppliedWorkSpec {
    pub work_name: String,
    pub work_namespace: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct AppliedWorkStatus {
    pub applied_resources: Vec<AppliedResource>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AppliedResource {
    #[serde(flatten)]
    pub id: WorkId,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub uid: String,
}
