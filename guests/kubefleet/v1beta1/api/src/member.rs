//! A MemberCluster.

use std::collections::BTreeMap;

use fleet_rules::json::members;
use fleet_rules::membership::AgentStatus;
use k8s_openapi::api::rbac::v1::Subject;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use wasmfleet_sdk::{Condition, ObjectMeta, Quantity};

pub const PROVIDER_STARTED: &str = "ClusterPropertyProviderStarted";
pub const PROPERTIES_COLLECTED: &str = "ClusterPropertyCollectionSucceeded";
pub const NAMESPACES_COLLECTED: &str = "NamespaceCollectionSucceeded";
pub const VERSION_PROPERTY: &str = "k8s.io/k8s-version";
pub const CA_PROPERTY: &str = "k8s.io/cluster-certificate-authority-data";
/// A property with this prefix is read from `resourceUsage`.
pub const RESOURCE_PREFIX: &str = "resources.kubernetes-fleet.io/";

/// Every field has a default, so that views can be read as this type too.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct MemberCluster {
    pub metadata: ObjectMeta,
    pub spec: MemberClusterSpec,
    pub status: MemberStatus,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct MemberClusterSpec {
    pub identity: Subject,
    pub heartbeat_period_seconds: Option<i32>,
    pub taints: Vec<Taint>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

/// An InternalMemberCluster has the same.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct MemberStatus {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub agent_status: Vec<AgentStatus>,
    #[serde(skip_serializing_if = "Value::is_null")]
    pub resource_usage: Value,
    #[serde(skip_serializing_if = "Value::is_null")]
    pub properties: Value,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub namespaces: BTreeMap<String, String>,
}

pub enum Property {
    Missing,
    /// It is there, and is no quantity.
    Unreadable,
    Value(Quantity),
}

/// The part of `resourceUsage` and the resource that a name after [`RESOURCE_PREFIX`] stands for.
pub(crate) fn resource_property(name: &str) -> Option<(&str, &str)> {
    match name.split_once('-')? {
        ("total", resource) => Some(("capacity", resource)),
        (part @ ("allocatable" | "available"), resource) => Some((part, resource)),
        _ => None,
    }
}

/// The JSON pointer of a property's value in a MemberCluster.
pub fn property_pointer(name: &str) -> String {
    let escaped = |part: &str| part.replace('~', "~0").replace('/', "~1");
    match name.strip_prefix(RESOURCE_PREFIX).and_then(resource_property) {
        Some((part, resource)) => format!("/status/resourceUsage/{part}/{}", escaped(resource)),
        None => format!("/status/properties/{}/value", escaped(name)),
    }
}

impl MemberStatus {
    /// By the names that [`Self::property`] takes.
    pub fn all_properties(&self) -> BTreeMap<String, String> {
        let reported = members(&self.properties).map(|(name, property)| (name.clone(), &property["value"]));
        let parts = [("capacity", "total"), ("allocatable", "allocatable"), ("available", "available")];
        let resources = parts.into_iter().flat_map(|(part, word)| {
            members(&self.resource_usage[part])
                .map(move |(name, value)| (format!("{RESOURCE_PREFIX}{word}-{name}"), value))
        });
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
        reported.chain(resources).map(|(name, value)| (name, text(value))).collect()
    }

    pub fn property(&self, name: &str) -> Property {
        let value = match name.strip_prefix(RESOURCE_PREFIX).and_then(resource_property) {
            Some((part, resource)) => &self.resource_usage[part][resource],
            None => &self.properties[name]["value"],
        };
        if value.is_null() {
            return Property::Missing;
        }
        Quantity::deserialize(value).map_or(Property::Unreadable, Property::Value)
    }
}
