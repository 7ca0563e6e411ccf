//! KubeFleet's two APIs, by the names that each gives to what both have.

use crate::Kind;

pub struct FleetApi {
    pub member_clusters: Kind,
    pub internal_member_clusters: Kind,
    /// The groups in which a member may do anything within its namespace on the hub. `""` stands for its Events.
    pub member_role: [&'static str; 4],
    pub works: Kind,
    pub work_finalizer: &'static str,
    pub applied_works: Kind,
    /// What to call an AppliedWork in a kubectl command.
    pub applied_work_resource: &'static str,
    pub field_manager: &'static str,
    pub hash_annotation: &'static str,
    pub last_applied_annotation: &'static str,
    /// What follows the JSON in that annotation.
    pub last_applied_suffix: &'static str,
    /// Whether a Work can adopt an object and is then the only Work that owns it. Otherwise Works adopt nothing, and
    /// share what they have in common.
    pub owns_exclusively: bool,
}

pub const V1ALPHA1: FleetApi = FleetApi {
    member_clusters: Kind::new("fleet.azure.com/v1alpha1", "MemberCluster", "memberclusters"),
    internal_member_clusters: Kind::new("fleet.azure.com/v1alpha1", "InternalMemberCluster", "internalmemberclusters"),
    member_role: ["fleet.azure.com", "", "networking.fleet.azure.com", "multicluster.x-k8s.io"],
    works: Kind::new("multicluster.x-k8s.io/v1alpha1", "Work", "works"),
    work_finalizer: "fleet.azure.com/work-cleanup",
    applied_works: Kind::new("multicluster.x-k8s.io/v1alpha1", "AppliedWork", "appliedworks"),
    applied_work_resource: "appliedwork",
    field_manager: "work-api-agent",
    hash_annotation: "fleet.azure.com/spec-hash",
    last_applied_annotation: "fleet.azure.com/last-applied-configuration",
    last_applied_suffix: "",
    owns_exclusively: false,
};

pub const V1BETA1: FleetApi = FleetApi {
    member_clusters: Kind::new("cluster.kubernetes-fleet.io/v1beta1", "MemberCluster", "memberclusters"),
    internal_member_clusters: Kind::new(
        "cluster.kubernetes-fleet.io/v1beta1",
        "InternalMemberCluster",
        "internalmemberclusters",
    ),
    member_role: ["cluster.kubernetes-fleet.io", "placement.kubernetes-fleet.io", "networking.fleet.azure.com", ""],
    works: Kind::new("placement.kubernetes-fleet.io/v1beta1", "Work", "works"),
    work_finalizer: "kubernetes-fleet.io/work-cleanup",
    applied_works: Kind::new("placement.kubernetes-fleet.io/v1beta1", "AppliedWork", "appliedworks"),
    applied_work_resource: "appliedworks.placement.kubernetes-fleet.io",
    field_manager: "work-api-agent",
    hash_annotation: "kubernetes-fleet.io/spec-hash",
    last_applied_annotation: "kubernetes-fleet.io/last-applied-configuration",
    last_applied_suffix: "\n",
    owns_exclusively: true,
};

impl FleetApi {
    /// The API that a hub may serve beside this one.
    pub fn other(&self) -> &'static Self {
        if self.works == V1ALPHA1.works { &V1BETA1 } else { &V1ALPHA1 }
    }
}
