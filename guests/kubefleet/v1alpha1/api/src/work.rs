use fleet_rules::work::WorkHead;
pub use fleet_rules::work::{APPLIED, WorkId, Workload};
use serde::{Deserialize, Serialize};
use wasmfleet_sdk::{Condition, ObjectMeta, resource};

use crate::WORK_API;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Work {
    pub metadata: ObjectMeta,
    #[serde(default)]
    pub spec: WorkSpec,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<WorkStatus>,
}
resource!(Work, WORK_API, "works");

impl Work {
    pub fn head(&self) -> WorkHead<'_> {
        let conditions = self.status.as_ref().map_or(&[][..], |status| &status.conditions);
        WorkHead { metadata: &self.metadata, conditions }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkSpec {
    pub workload: Workload,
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
