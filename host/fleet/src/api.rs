//! KubeFleet's two APIs, and which of them a hub serves.

use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use clap::ValueEnum;
pub use fleet_rules::json::{items, text};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use wasmfleet_clusters::text::suggestion;
use wasmfleet_clusters::{Cluster, Error, Form, Kind, Objects};
use wasmfleet_engine::KindCondition;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum FleetApi {
    V1beta1,
    V1alpha1,
}

impl FleetApi {
    pub fn name(self) -> &'static str {
        match self {
            Self::V1beta1 => "v1beta1",
            Self::V1alpha1 => "v1alpha1",
        }
    }

    /// The kind of its MemberClusters, by which a hub is known to serve it.
    pub fn members(self) -> Kind {
        let group = match self {
            Self::V1beta1 => "cluster.kubernetes-fleet.io",
            Self::V1alpha1 => "fleet.azure.com",
        };
        Kind { api_version: format!("{group}/{}", self.name()), kind: "MemberCluster".into() }
    }

    pub async fn served_by(hub: &Arc<Cluster>) -> Result<Vec<Self>> {
        let mut served = Vec::new();
        for api in Self::value_variants() {
            match hub.resolve(&api.members(), None).await {
                Err(Error::UnknownKind(_)) => {}
                found => served.push(found.map(|_| *api)?),
            }
        }
        Ok(served)
    }

    /// When a preset's modules of this API are wanted, if no flag says so. The hub's CRDs decide, for its
    /// members too, and with neither API's it is v1alpha1.
    pub fn default_conditions(self, is_member: bool) -> Vec<KindCondition> {
        let condition = |api: Self, is_served| KindCondition {
            cluster: is_member.then(|| "hub".into()),
            kind: api.members(),
            is_served,
        };
        let as_fallback = (self == Self::V1alpha1).then(|| condition(Self::V1beta1, false));
        [condition(self, true)].into_iter().chain(as_fallback).collect()
    }
}

pub const PLACEMENT_API: &str = "placement.kubernetes-fleet.io/v1beta1";

/// A kind of the current API, for a command that has no meaning in v1alpha1.
pub async fn current(hub: &Arc<Cluster>, api_version: &str, kind: &str, namespace: Option<&str>) -> Result<Objects> {
    hub.objects(api_version, kind, namespace).await.map_err(|error| match error {
        Error::UnknownKind(_) => {
            anyhow!("the cluster has no {kind} of {api_version}; this needs a hub with --fleet-api v1beta1")
        }
        other => other.into(),
    })
}

/// Fails with the `complaint` and the name, and suggests another.
pub async fn existing<T: DeserializeOwned>(objects: &Objects, name: &str, complaint: &str) -> Result<T> {
    match objects.get(name).await? {
        Some(object) => Ok(object),
        None => bail!("{complaint} {name}{}", similar(objects, name).await),
    }
}

/// A [`suggestion`] among the objects. One who may not list them gets none.
pub async fn similar(objects: &Objects, name: &str) -> String {
    let all = objects.list_objects(Form::Metadata).await.unwrap_or_default();
    suggestion(name, all.iter().map(|object| object.key.name()))
}

/// The condition of this type in an object's status, or null.
pub fn condition<'a>(object: &'a Value, name: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == name).unwrap_or(&Value::Null)
}
