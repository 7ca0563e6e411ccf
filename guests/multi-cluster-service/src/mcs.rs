//! The MultiClusterService, and which members it means.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use wasmfleet_sdk::{Api, Error, MetaExt, ObjectMeta, Result, resource};

use crate::keys::{MCS_NAME, MCS_NAMESPACE};
use crate::member::{Cluster, Member};
use crate::status::Status;

pub const SERVICE_APPLIED: &str = "ServiceApplied";
pub const SLICES_DISPATCHED: &str = "EndpointSliceDispatched";
pub const SYNC_FAILED: &str = "SyncServiceWorkFailed";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MultiClusterService {
    pub metadata: ObjectMeta,
    /// Untyped, since a marker holds all of it.
    pub spec: Value,
    #[serde(default, skip_serializing)]
    pub status: Status,
}
resource!(MultiClusterService, "networking.karmada.io/v1alpha1", "multiclusterservices");

/// The fields of a list of clusters, in the newer spelling and the older.
#[derive(Clone, Copy)]
pub struct Side(&'static str, &'static str);
pub const PROVIDERS: Side = Side("providerClusters", "serviceProvisionClusters");
pub const CONSUMERS: Side = Side("consumerClusters", "serviceConsumptionClusters");

/// By name. None for one that is named and has no Cluster.
pub type Members = BTreeMap<String, Option<Member>>;

/// The namespace and name of a MultiClusterService.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reference<'a>(pub &'a str, pub &'a str);

impl<'a> Reference<'a> {
    pub fn on(work: &'a ObjectMeta) -> Option<Self> {
        Some(Self(work.label(MCS_NAMESPACE)?, work.label(MCS_NAME)?))
            .filter(|Self(namespace, name)| !namespace.is_empty() && !name.is_empty())
    }

    pub fn labels(self) -> BTreeMap<String, String> {
        [(MCS_NAMESPACE.into(), self.0.into()), (MCS_NAME.into(), self.1.into())].into()
    }

    pub fn selector(self) -> String {
        format!("{MCS_NAME}={},{MCS_NAMESPACE}={}", self.1, self.0)
    }

    /// None if it is gone, going or inactive.
    pub fn active(self, api: Api<MultiClusterService>) -> Result<Option<MultiClusterService>> {
        Ok(api
            .within(Some(self.0))
            .wake_on(&["/metadata/generation"])
            .get(self.1)?
            .filter(MultiClusterService::is_active))
    }
}

impl MultiClusterService {
    pub fn reference(&self) -> Reference<'_> {
        Reference(self.metadata.namespace(), self.metadata.name())
    }

    pub fn is_active(&self) -> bool {
        !self.metadata.is_deleting() && self.items("types").any(|kind| kind == "CrossCluster")
    }

    fn items(&self, field: &str) -> impl Iterator<Item = &Value> {
        self.spec[field].as_array().into_iter().flatten()
    }

    /// None means every cluster.
    fn named(&self, Side(newer, older): Side) -> Option<BTreeSet<&str>> {
        let newer: BTreeSet<_> =
            self.items(newer).map(|cluster| cluster["name"].as_str().unwrap_or_default()).collect();
        [newer, self.items(older).map(|name| name.as_str().unwrap_or_default()).collect()]
            .into_iter()
            .find(|names| !names.is_empty())
    }

    pub fn means(&self, side: Side, cluster: &str) -> bool {
        self.named(side).is_none_or(|names| names.contains(cluster))
    }

    /// Only the Clusters that a side means are read, so no other wakes the key.
    pub fn members(&self, side: Side, clusters: &Api<Cluster>) -> Result<Members> {
        // Karmada's own CRD leaves the names to a webhook.
        let get =
            |name: &str| if name.is_empty() || name.contains(['/', '%']) { Ok(None) } else { clusters.get_view(name) };
        match self.named(side) {
            Some(names) => names.into_iter().map(|name| Ok((name.into(), get(name)?))).collect(),
            None => Ok(clusters
                .list_view::<Member>("")?
                .into_iter()
                .map(|member| (member.name().into(), Some(member)))
                .collect()),
        }
    }

    /// Those of `members` that can take part. Each of the others gets a Warning, and keeps what it has.
    pub fn usable<'a>(&self, members: &'a Members) -> Vec<&'a str> {
        let is_usable = |(name, member): &(&String, &Option<Member>)| {
            let (reason, why) = match member {
                None => ("ClusterNotFound", "there is no such Cluster"),
                Some(member) if member.metadata.is_deleting() => ("ClusterNotFound", "it is being deleted"),
                Some(member) if !member.is_ready() => (SYNC_FAILED, "it is not ready"),
                Some(member) if member.lacks_slices() => ("APIIncompatible", "it does not serve EndpointSlices"),
                Some(_) => return true,
            };
            Api::<Self>::all().warning(&self.metadata, reason, &format!("The cluster {name} is skipped: {why}"));
            false
        };
        members.iter().filter(is_usable).map(|(name, _)| name.as_str()).collect()
    }

    /// Fails unless the API server has this very spec. Call it before deleting anything on the spec's word.
    pub fn confirm(&self) -> Result<()> {
        let live = Api::<Self>::namespaced(self.metadata.namespace()).live().get(self.metadata.name())?;
        let state = |mcs: &Self| (mcs.metadata.uid.clone(), mcs.metadata.generation);
        if live.as_ref().map(state) == Some(state(self)) { Ok(()) } else { Err(outdated("MultiClusterService")) }
    }
}

pub fn outdated(what: &str) -> Error {
    Error::new(format!("the {what} has changed since it was read"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_newer_spelling_wins_and_the_older_never_reads_as_every_cluster() {
        let providers = |spec: Value| {
            let mcs = MultiClusterService { metadata: ObjectMeta::default(), spec, status: Status::default() };
            mcs.named(PROVIDERS).map(|names| names.into_iter().collect::<String>())
        };
        assert_eq!(
            providers(json!({"serviceProvisionClusters": ["b", "a", "b"], "providerClusters": []})).unwrap(),
            "ab"
        );
        assert_eq!(
            providers(json!({"serviceProvisionClusters": ["b"], "providerClusters": [{"name": "c"}]})).unwrap(),
            "c"
        );
        assert_eq!(providers(json!({"consumerClusters": [{"name": "c"}]})), None);
    }
}
