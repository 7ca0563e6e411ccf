//! The API's kinds. Most come in pairs of the same shape: one cluster-scoped and one namespaced.

use fleet_rules::{Kind, ResourceId, V1BETA1};
use wasmfleet_sdk::{Api, MetaExt, ObjectMeta, Permission};

use crate::keys;

const fn kind(name: &'static str, plural: &'static str) -> Kind {
    Kind::new(V1BETA1.works.api_version, name, plural)
}

pub const MEMBERS: Kind = V1BETA1.member_clusters;
pub const WORKS: Kind = V1BETA1.works;
pub const PLACEMENT_STATUSES: Kind = kind("ClusterResourcePlacementStatus", "clusterresourceplacementstatuses");
pub const PLACEMENTS: Pair = Pair {
    cluster: kind("ClusterResourcePlacement", "clusterresourceplacements"),
    namespaced: kind("ResourcePlacement", "resourceplacements"),
};
pub const POLICY_SNAPSHOTS: Pair = Pair {
    cluster: kind("ClusterSchedulingPolicySnapshot", "clusterschedulingpolicysnapshots"),
    namespaced: kind("SchedulingPolicySnapshot", "schedulingpolicysnapshots"),
};
pub const RESOURCE_SNAPSHOTS: Pair = Pair {
    cluster: kind("ClusterResourceSnapshot", "clusterresourcesnapshots"),
    namespaced: kind("ResourceSnapshot", "resourcesnapshots"),
};
pub const BINDINGS: Pair = Pair {
    cluster: kind("ClusterResourceBinding", "clusterresourcebindings"),
    namespaced: kind("ResourceBinding", "resourcebindings"),
};
pub const ENVELOPES: Pair = Pair {
    cluster: kind("ClusterResourceEnvelope", "clusterresourceenvelopes"),
    namespaced: kind("ResourceEnvelope", "resourceenvelopes"),
};

#[derive(Clone, Copy)]
pub struct Pair {
    pub cluster: Kind,
    pub namespaced: Kind,
}

impl Pair {
    pub fn both(self) -> [Kind; 2] {
        [self.cluster, self.namespaced]
    }

    pub fn includes(self, object: &ResourceId) -> bool {
        self.both().iter().any(|kind| object.group_kind() == (kind.group(), kind.name))
    }

    /// The kind that has the same scope as `relative`.
    pub fn beside(self, relative: &ObjectMeta) -> Kind {
        if relative.namespace.is_some() { self.namespaced } else { self.cluster }
    }

    /// That kind, in the namespace of `relative` if it has one.
    pub fn api<K>(self, relative: &ObjectMeta) -> Api<K> {
        self.beside(relative).api(relative.namespace.as_deref())
    }

    pub fn permission(self, verbs: &[&str]) -> Permission {
        Permission::to_resources(self.cluster.group(), &[self.cluster.plural, self.namespaced.plural], verbs)
    }

    /// Gives the two controllers of a job their names.
    pub fn controllers(self, job: &str) -> [(Kind, String); 2] {
        [(self.cluster, format!("cluster-{job}")), (self.namespaced, format!("namespaced-{job}"))]
    }
}

/// The label selector for a placement's snapshots and bindings.
pub fn children_of(placement: &ObjectMeta) -> String {
    format!("{}={}", keys::PLACEMENT, placement.name())
}
