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
pub const OVERRIDES: Pair = Pair {
    cluster: kind("ClusterResourceOverride", "clusterresourceoverrides"),
    namespaced: kind("ResourceOverride", "resourceoverrides"),
};
pub const OVERRIDE_SNAPSHOTS: Pair = Pair {
    cluster: kind("ClusterResourceOverrideSnapshot", "clusterresourceoverridesnapshots"),
    namespaced: kind("ResourceOverrideSnapshot", "resourceoverridesnapshots"),
};
pub const RUNS: Pair = Pair {
    cluster: kind("ClusterStagedUpdateRun", "clusterstagedupdateruns"),
    namespaced: kind("StagedUpdateRun", "stagedupdateruns"),
};
pub const RUN_STRATEGIES: Pair = Pair {
    cluster: kind("ClusterStagedUpdateStrategy", "clusterstagedupdatestrategies"),
    namespaced: kind("StagedUpdateStrategy", "stagedupdatestrategies"),
};
pub const APPROVAL_REQUESTS: Pair = Pair {
    cluster: kind("ClusterApprovalRequest", "clusterapprovalrequests"),
    namespaced: kind("ApprovalRequest", "approvalrequests"),
};
pub const EVICTIONS: Kind = kind("ClusterResourcePlacementEviction", "clusterresourceplacementevictions");
pub const BUDGETS: Kind = kind("ClusterResourcePlacementDisruptionBudget", "clusterresourceplacementdisruptionbudgets");

/// Where a reconcile's reads go. It plans from the cache, and asks the API server before it acts on the plan.
#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Cache,
    Server,
}

impl Source {
    pub fn of<K>(self, api: Api<K>) -> Api<K> {
        if self == Self::Server { api.live() } else { api }
    }
}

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
        self.within(relative.namespace.as_deref())
    }

    /// The namespaced kind in this namespace, or else the cluster-scoped one.
    pub fn within<K>(self, namespace: Option<&str>) -> Api<K> {
        if namespace.is_some() { self.namespaced } else { self.cluster }.api(namespace)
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
