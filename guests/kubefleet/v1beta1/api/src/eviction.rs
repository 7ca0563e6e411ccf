//! A ClusterResourcePlacementEviction, and a ClusterResourcePlacementDisruptionBudget.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::{Deserialize, Serialize};
use wasmfleet_sdk::conditions::{self, Status};
use wasmfleet_sdk::{Condition, ObjectMeta};

pub const VALID: &str = "Valid";
pub const EXECUTED: &str = "Executed";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Eviction {
    pub metadata: ObjectMeta,
    pub spec: EvictionSpec,
    #[serde(default)]
    pub status: EvictionStatus,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EvictionSpec {
    pub placement_name: String,
    pub cluster_name: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct EvictionStatus {
    pub conditions: Vec<Condition>,
}

impl Eviction {
    /// The namespace and the name of its placement. KubeFleet finds no placement by a name with a slash, so it cannot
    /// take one that is meant for a ResourcePlacement for the ClusterResourcePlacement of that name.
    pub fn placement(&self) -> ObjectMeta {
        let given = self.spec.placement_name.as_str();
        let (namespace, name) =
            given.split_once('/').map_or((None, given), |(namespace, name)| (Some(namespace), name));
        ObjectMeta { namespace: namespace.map(Into::into), name: Some(name.into()), ..Default::default() }
    }

    pub fn is_decided(&self) -> bool {
        let conditions = &self.status.conditions;
        conditions::status(conditions, VALID) == Some(Status::False) || conditions::find(conditions, EXECUTED).is_some()
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct Budget {
    pub metadata: ObjectMeta,
    pub spec: BudgetSpec,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BudgetSpec {
    pub min_available: Option<IntOrString>,
    pub max_unavailable: Option<IntOrString>,
}

impl BudgetSpec {
    /// Whether it has a meaning only beside a wanted number of members, which `PickAll` lacks.
    pub fn needs_a_count(&self) -> bool {
        self.max_unavailable.is_some() || matches!(self.min_available, Some(IntOrString::String(_)))
    }
}
