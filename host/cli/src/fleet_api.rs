//! KubeFleet's two APIs, and which of them a hub serves.

use std::sync::Arc;

use anyhow::Result;
use clap::ValueEnum;
use serde::Deserialize;
use wasmfleet_clusters::{Cluster, Error, Kind};
use wasmfleet_engine::KindCondition;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, ValueEnum)]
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
