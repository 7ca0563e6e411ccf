//! Conditions on the three kinds. Others write there too, so a status is only ever patched.

use serde::Deserialize;
use serde_json::json;
use wasmfleet_sdk::{Api, Condition, MetaExt, Resource, Result};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Status {
    pub conditions: Vec<Condition>,
    /// Only a Cluster has this field.
    pub kubernetes_version: Option<String>,
}

/// Writes `next` if it differs from `current`, and returns whether it did. It fails if the object has changed.
pub fn write<K: Resource>(object: &K, current: &Status, next: &Status) -> Result<bool> {
    if (&current.conditions, &current.kubernetes_version) == (&next.conditions, &next.kubernetes_version) {
        return Ok(false);
    }
    let mut patch = json!({"metadata": {"resourceVersion": object.meta().resource_version}, "status": {"conditions": next.conditions}});
    if let Some(version) = &next.kubernetes_version {
        patch["status"]["kubernetesVersion"] = json!(version);
    }
    let api = Api::<K>::all().within(object.meta().namespace.as_deref());
    api.merge_patch(object.meta().name(), &patch).subresource("status").send().map(|()| true)
}
