//! One entry of a placement's `resourceSelectors`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use wasmfleet_sdk::{Error, Result, Selector};

use crate::ResourceId;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ResourceSelector {
    pub group: String,
    pub version: String,
    pub kind: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label_selector: Option<LabelSelector>,
    /// The v1alpha1 API has only the default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selection_scope: Option<SelectionScope>,
}

/// What a selector of Namespaces brings along.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum SelectionScope {
    #[default]
    NamespaceWithResources,
    NamespaceOnly,
    /// What the placement's other selectors find in it.
    NamespaceWithResourceSelectors,
}

impl ResourceSelector {
    pub fn api_version(&self) -> String {
        crate::api_version(&self.group, &self.version)
    }

    /// None unless it selects Namespaces.
    pub fn namespace_scope(&self) -> Option<SelectionScope> {
        let is_namespace = [&self.group, &self.version, &self.kind] == ["", "v1", "Namespace"];
        is_namespace.then(|| self.selection_scope.unwrap_or_default())
    }

    pub fn labels(&self) -> Result<Selector> {
        self.label_selector.as_ref().map_or(Ok(Selector::default()), Selector::new).map_err(Error::terminal)
    }

    /// Whether it selects the object if the labels fit.
    pub fn may_select(&self, id: &ResourceId) -> bool {
        (&self.group, &self.kind) == (&id.group, &id.kind) && (self.name.is_empty() || self.name == id.name)
    }

    pub fn fits_labels_of(&self, object: &Value) -> Result<bool> {
        let labels: Option<_> = serde_json::from_value(object["metadata"]["labels"].clone())?;
        Ok(!self.name.is_empty() || self.labels()?.matches(&labels.unwrap_or_default()))
    }

    pub fn describe(&self) -> String {
        let kind = &self.kind;
        match self.labels().map(|labels| labels.to_string()).unwrap_or_default() {
            _ if !self.name.is_empty() => format!("{kind} {}", self.name),
            labels if labels.is_empty() => format!("any {kind}"),
            labels => format!("{kind} with {labels}"),
        }
    }
}
