//! The MultiClusterService, and which members it selects.

use std::collections::BTreeMap;

use fleet_rules::annotations::ACCEPTED;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use wasmfleet_sdk::{Api, Error, MetaExt, ObjectMeta, Result, resource};

use crate::keys::{MCS_NAME, MCS_NAMESPACE};
use crate::member::{Cluster, Member};
use crate::sides::{Side, Sides};
use crate::status::Status;

pub const SERVICE_APPLIED: &str = "ServiceApplied";
pub const SLICES_DISPATCHED: &str = "EndpointSliceDispatched";
/// This condition is set on a marker Work, and only while it is False.
pub const SLICES_COLLECTED: &str = "EndpointSliceCollected";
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

/// Members by name. The value is None if the spec names a member that has no Cluster.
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

    /// Reads the MultiClusterService. Returns None if it is missing, terminating or inactive.
    pub fn active(self, api: Api<MultiClusterService>) -> Result<Option<MultiClusterService>> {
        Ok(api
            .within(Some(self.0))
            .wake_on(&["/metadata/generation", "/metadata/annotations"])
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

    /// Returns an error for a Service that must never be shared, because every cluster has its own.
    pub fn refusal(&self) -> Option<Error> {
        let (namespace, name) = (self.metadata.namespace(), self.metadata.name());
        (namespace.starts_with("kube-") || (namespace, name) == ("default", "kubernetes")).then(|| {
            Error::new(format!("the Service {namespace}/{name} belongs to each cluster itself, and cannot be shared"))
                .terminal()
        })
    }

    /// The providers and consumers in effect. They are those of the spec, unless the spec has a mistake.
    pub fn accepted(&self) -> Option<Sides> {
        serde_json::from_str(self.metadata.annotation(ACCEPTED)?).ok()
    }

    /// The names that match no Cluster, and that came with an edit which would remove something.
    pub fn mistakes(&self) -> Result<Vec<String>> {
        let (Some(accepted), written) = (self.accepted(), Sides::of(&self.spec)) else { return Ok(Vec::new()) };
        let mut mistakes = Vec::new();
        for name in written.suspects(&accepted) {
            if find(&Api::all(), name)?.is_none() {
                mistakes.push(name.clone());
            }
        }
        Ok(mistakes)
    }

    /// Every controller uses the accepted annotation, so none can act on an edit before it has been checked.
    fn sides(&self) -> Sides {
        self.accepted().unwrap_or_else(|| Sides::of(&self.spec))
    }

    pub fn selects(&self, side: Side, cluster: &str) -> bool {
        self.sides().names(side).is_none_or(|names| names.contains(cluster))
    }

    /// Only the Clusters on this side are read, so that changes to others trigger no reconcile.
    pub fn members(&self, side: Side, clusters: &Api<Cluster>) -> Result<Members> {
        match self.sides().names(side) {
            Some(names) => names.iter().map(|name| Ok((name.clone(), find(clusters, name)?))).collect(),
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

    /// Fails unless a live read shows the same spec. Call it before deleting anything because of the spec.
    pub fn confirm(&self) -> Result<()> {
        let live = Api::<Self>::namespaced(self.metadata.namespace()).live().get(self.metadata.name())?;
        let state = |mcs: &Self| (mcs.metadata.uid.clone(), mcs.metadata.generation, mcs.accepted());
        if live.as_ref().map(state) == Some(state(self)) { Ok(()) } else { Err(outdated("MultiClusterService")) }
    }
}

fn find(clusters: &Api<Cluster>, name: &str) -> Result<Option<Member>> {
    // Karmada's own CRD leaves the names to a webhook.
    if name.is_empty() || name.contains(['/', '%']) { Ok(None) } else { clusters.get_view(name) }
}

pub fn outdated(what: &str) -> Error {
    Error::new(format!("the {what} has changed since it was read"))
}
