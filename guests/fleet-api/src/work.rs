use serde::{Deserialize, Serialize};
use serde_json::Value;
use wasmfleet_sdk::{Api, Cluster, Condition, Error, ObjectMeta, Result, resource};

use crate::{ResourceId, WORK_API, split_api_version};

pub const APPLIED: &str = "Applied";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Work {
    pub metadata: ObjectMeta,
    #[serde(default)]
    pub spec: WorkSpec,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<WorkStatus>,
}
resource!(Work, WORK_API, "works");

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkSpec {
    pub workload: Workload,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Workload {
    pub manifests: Vec<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct WorkStatus {
    pub conditions: Vec<Condition>,
    pub manifest_conditions: Vec<ManifestCondition>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ManifestCondition {
    pub identifier: WorkId,
    pub conditions: Vec<Condition>,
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
resource!(AppliedWork, WORK_API, "appliedworks");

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

impl ResourceId {
    /// Live access to this object on the local cluster, at whichever version serves it now.
    /// None means that a fresh discovery has no version of its kind, so that the object cannot exist.
    pub fn live_api(&self) -> Result<Option<Api<Value>>> {
        let served = match Cluster::Local.resolve(&self.api_version(), &self.kind) {
            Err(error) if error.is_unknown_kind() => {
                let same_kind =
                    |kind: &str, api_version: &str| kind == self.kind && split_api_version(api_version).0 == self.group;
                let discovery = Cluster::Local.discover()?;
                if discovery.failed_groups.contains(&self.group) {
                    return Err(Error::new(format!("the API group {} does not answer", self.group)));
                }
                discovery.resources.into_iter().find(|other| same_kind(&other.kind.kind, &other.kind.api_version))
            }
            served => Some(served?),
        };
        let namespace = |namespaced: bool| self.namespace().filter(|_| namespaced);
        Ok(served.map(|served| {
            Api::untyped(&served.kind.api_version, &self.kind).within(namespace(served.namespaced)).live()
        }))
    }
}
