//! A ClusterResourcePlacement or a ResourcePlacement.

use fleet_rules::hub::policies::{self, Policies};
use fleet_rules::hub::selector::ResourceSelector;
use fleet_rules::{Kind, ResourceId};
use k8s_openapi::api::core::v1::Namespace;
use serde::{Deserialize, Serialize};
use serde_json::json;
use wasmfleet_sdk::{Api, Condition, MetaExt, Metadata, ObjectMeta, Result, View};

use crate::binding::NamespacedName;
use crate::kinds::PLACEMENTS;
use crate::policy::Policy;
use crate::strategy::{DeleteStrategy, Strategy};
use crate::troubles::Troubles;
use crate::{keys, stage};

/// The name becomes a label value.
pub const MAX_NAME_LEN: usize = 63;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Placement {
    pub metadata: ObjectMeta,
    pub spec: PlacementSpec,
    #[serde(default)]
    pub status: PlacementStatus,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PlacementSpec {
    pub resource_selectors: Vec<ResourceSelector>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<Policy>,
    pub strategy: Strategy,
    revision_history_limit: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    status_reporting_scope: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PlacementStatus {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_resource_index: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub selected_resources: Vec<ResourceId>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub placement_statuses: Vec<ClusterStatus>,
}

/// A placement's status on one member.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterStatus {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_resource_index: Option<String>,
    pub conditions: Vec<Condition>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub applicable_cluster_resource_overrides: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub applicable_resource_overrides: Vec<NamespacedName>,
    #[serde(flatten)]
    pub troubles: Troubles,
}

/// A placement with none of its status but the names of its members.
#[derive(Deserialize)]
pub struct Intent(pub Placement);

impl View for Intent {
    const FIELDS: &[&str] = &[
        "/metadata/generation",
        "/metadata/labels",
        "/metadata/annotations",
        "/spec",
        "/status/placementStatuses/*/clusterName",
    ];
}

/// A placement without its status, which grows with the fleet.
#[derive(Deserialize)]
pub struct Spec(pub Placement);

impl View for Spec {
    const FIELDS: &[&str] =
        &["/metadata/generation", "/metadata/creationTimestamp", "/metadata/labels", "/metadata/annotations", "/spec"];
}

/// What users write on a placement. Policies see all of it.
pub const INTENT: [&str; 3] = ["/metadata/generation", "/metadata/labels", "/metadata/annotations"];

impl Placement {
    pub fn kind(&self) -> Kind {
        PLACEMENTS.beside(&self.metadata)
    }

    pub fn api(&self) -> Api<Self> {
        PLACEMENTS.api(&self.metadata)
    }

    /// The type of a top-level condition.
    pub fn condition_type(&self, stage: &str) -> String {
        format!("{}{stage}", self.kind().name)
    }

    /// The top-level condition of a stage, if it is True or False for the present spec.
    pub fn current(&self, stage: &str) -> Option<&Condition> {
        stage::current(&self.status.conditions, &self.condition_type(stage), &self.metadata)
    }

    /// If not, it can have no snapshots or bindings.
    pub fn has_usable_name(&self) -> bool {
        self.metadata.name().len() <= MAX_NAME_LEN
    }

    pub fn history_limit(&self) -> usize {
        self.spec.revision_history_limit.unwrap_or(10).max(1)
    }

    pub fn is_namespace_accessible(&self) -> bool {
        self.metadata.namespace.is_none() && self.spec.status_reporting_scope.as_deref() == Some("NamespaceAccessible")
    }

    /// Whether the members keep its objects when it is deleted.
    pub fn abandons(&self) -> bool {
        self.spec.strategy.delete_strategy.map_or(self.is_marked_abandon(), DeleteStrategy::abandons)
    }

    pub fn is_marked_abandon(&self) -> bool {
        self.metadata.annotation(keys::ABANDON) == Some("true")
    }

    pub fn picked_members(&self) -> Vec<String> {
        self.status.placement_statuses.iter().filter_map(|entry| entry.cluster_name.clone()).collect()
    }

    /// Fails unless the required policies are attached.
    pub fn policies(&self, current_targets: &[String], always_required: &[String]) -> Result<Policies> {
        Policies::of(&self.metadata, json!(self.spec), current_targets, always_required, &policies::OF_V1BETA1)
    }

    /// A namespaced placement counts as being deleted once its namespace is, since its bindings may go first.
    pub fn is_leaving(&self, namespaces: Api<Namespace>) -> Result<bool> {
        match &self.metadata.namespace {
            Some(namespace) if !self.metadata.is_deleting() => {
                let found = namespaces.wake_on(&[]).get_view::<Metadata>(namespace)?;
                Ok(found.is_some_and(|namespace| namespace.metadata.is_deleting()))
            }
            _ => Ok(self.metadata.is_deleting()),
        }
    }
}
