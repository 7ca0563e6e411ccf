//! The name of an object of any kind.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use wasmfleet_sdk::{Api, Cluster, Error, Result};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct ResourceId {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub group: String,
    pub version: String,
    pub kind: String,
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
}

impl ResourceId {
    /// Fields that the object lacks are left empty.
    pub fn of(object: &Value) -> Self {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let api_version = text(&object["apiVersion"]);
        let (group, version) = split_api_version(&api_version);
        let (name, namespace) = (text(&object["metadata"]["name"]), text(&object["metadata"]["namespace"]));
        Self { group: group.into(), version: version.into(), kind: text(&object["kind"]), name, namespace }
    }

    pub fn api_version(&self) -> String {
        api_version(&self.group, &self.version)
    }

    pub fn namespace(&self) -> Option<&str> {
        Some(self.namespace.as_str()).filter(|namespace| !namespace.is_empty())
    }

    /// Identifies the object regardless of its API version.
    pub fn identity(&self) -> [&str; 4] {
        [&self.group, &self.kind, &self.namespace, &self.name]
    }

    /// A short hash of [`Self::identity`].
    pub fn fingerprint(&self) -> String {
        crate::go_json::fingerprint(&serde_json::json!(self.identity()))
    }

    /// What a selector has to select for this object to be placed: its Namespace, or else itself.
    pub fn root(&self) -> Self {
        match self.namespace() {
            Some(name) => Self { version: "v1".into(), kind: "Namespace".into(), name: name.into(), ..Self::default() },
            None => self.clone(),
        }
    }

    /// The group and the kind, to match on.
    pub fn group_kind(&self) -> (&str, &str) {
        (&self.group, &self.kind)
    }

    /// Tracked access to this object's kind in its namespace, on the local cluster.
    pub fn api(&self) -> Api<Value> {
        Api::untyped(&self.api_version(), &self.kind).within(self.namespace())
    }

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
        let namespace = |namespaced: bool| if namespaced { self.namespace() } else { None };
        Ok(served.map(|served| {
            Api::untyped(&served.kind.api_version, &self.kind).within(namespace(served.namespaced)).live()
        }))
    }
}

impl fmt::Display for ResourceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace() {
            Some(namespace) => write!(f, "{} {namespace}/{}", self.kind, self.name),
            None => write!(f, "{} {}", self.kind, self.name),
        }
    }
}

pub fn api_version(group: &str, version: &str) -> String {
    if group.is_empty() { version.into() } else { format!("{group}/{version}") }
}

/// The group and the version.
pub fn split_api_version(api_version: &str) -> (&str, &str) {
    api_version.split_once('/').unwrap_or(("", api_version))
}
