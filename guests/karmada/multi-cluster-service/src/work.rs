//! Karmada's Work, the roles that it plays here, and how one is removed.

pub use karmada_api::Role;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wasmfleet_sdk::{Api, Error, MetaExt, ObjectMeta, Result, View, Write, resource, submit};

use crate::keys::{self, COLLECTORS, INSTRUCTION, MCS_NAME, MCS_NAMESPACE, OUR_COLLECTOR, SUPPRESSED};
use crate::status::Status;

pub const APPLIED: &str = "Applied";
/// On a Work that is being deleted, only while the member refuses that.
pub const REMOVED: &str = "Removed";
/// Everything except the status. Several controllers write a Work's conditions, and none should trigger another.
pub const TRIGGER_FIELDS: &[&str] =
    &["/metadata/generation", "/metadata/labels", "/metadata/annotations", "/metadata/finalizers"];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Work {
    pub metadata: ObjectMeta,
    #[serde(default)]
    pub spec: Spec,
    #[serde(default, skip_serializing)]
    pub status: Status,
}
resource!(Work, "work.karmada.io/v1alpha1", "works");

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Spec {
    pub workload: Workload,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub suspend_dispatching: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub preserve_resources_on_deletion: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Workload {
    pub manifests: Vec<Value>,
}

/// A Work with only the identity of its manifests, so that a change of endpoints triggers no controller that lists
/// Works.
#[derive(Deserialize)]
struct Outline(Work);

impl View for Outline {
    const FIELDS: &'static [&'static str] = &[
        "/metadata/labels",
        "/metadata/annotations",
        "/spec/workload/manifests/*/apiVersion",
        "/spec/workload/manifests/*/kind",
        "/spec/workload/manifests/*/metadata/name",
        "/spec/workload/manifests/*/metadata/namespace",
    ];
}

/// Outlines of the matching Works that belong to a member.
pub fn outlines(works: &Api<Work>, selector: &str) -> Result<Vec<Work>> {
    Ok(works
        .list_view::<Outline>(selector)?
        .into_iter()
        .map(|outline| outline.0)
        .filter(|work| work.cluster().is_some())
        .collect())
}

pub fn works_of(cluster: &str) -> Api<Work> {
    Api::namespaced(&keys::execution_space(cluster))
}

impl Work {
    pub fn cluster(&self) -> Option<&str> {
        keys::cluster_of(self.metadata.namespace())
    }

    pub fn manifest(&self) -> &Value {
        self.spec.workload.manifests.first().unwrap_or(&Value::Null)
    }

    pub fn role(&self) -> Role<'_> {
        Role::of(&self.metadata, self.manifest())
    }

    pub fn is_suppressed(&self) -> bool {
        self.spec.suspend_dispatching || self.metadata.label(INSTRUCTION) == Some(SUPPRESSED)
    }

    pub fn other_collectors(&self) -> Vec<&str> {
        let collectors = self.metadata.label(COLLECTORS).unwrap_or_default().split('.');
        collectors.filter(|collector| !matches!(*collector, "" | OUR_COLLECTOR)).collect()
    }

    /// A collected Work that another of Karmada's controllers wants too is left to that one.
    fn removal(&self) -> Write<Self> {
        let works = Api::namespaced(self.metadata.namespace());
        match self.other_collectors() {
            others if others.is_empty() => works.delete(&self.metadata),
            others => {
                let labels = json!({COLLECTORS: others.join("."), MCS_NAMESPACE: null, MCS_NAME: null});
                works.merge_patch(
                    self.metadata.name(),
                    &json!({"metadata": {"resourceVersion": self.metadata.resource_version, "labels": labels}}),
                )
            }
        }
    }
}

/// Removes the Works that are not going already. `confirm` runs first, if there are any, and checks the cause live.
pub fn remove<'a>(works: impl IntoIterator<Item = &'a Work>, confirm: impl FnOnce() -> Result<()>) -> Result<()> {
    let removals: Vec<_> = works.into_iter().filter(|work| !work.metadata.is_deleting()).map(Work::removal).collect();
    if !removals.is_empty() {
        confirm()?;
    }
    Error::gather(submit(removals).into_iter().filter_map(Result::err))
}
