//! The kinds, keys and hashes of KubeFleet's current API, which its modules share.
//!
//! Everything is read and written as `v1beta1`, since KubeFleet's own CRDs give `v1` fewer fields.

pub mod binding;
pub mod eligibility;
pub mod eviction;
pub mod filters;
pub mod history;
pub mod keys;
pub mod kinds;
pub mod labels;
pub mod member;
pub mod overrides;
pub mod placement;
pub mod policy;
pub mod races;
pub mod rollback;
pub mod run;
pub mod snapshot;
pub mod stage;
pub mod strategy;
pub mod troubles;
pub mod validation;
pub mod work;

/// What an object may encode to, so that etcd still takes it with its `managedFields`.
pub const MAX_OBJECT_BYTES: usize = 1_415_578;

pub fn encoded_len(value: &impl serde::Serialize) -> usize {
    serde_json::to_string(value).map_or(0, |json| json.len())
}

/// Each is a CustomResourceDefinition as JSON.
pub mod crds {
    macro_rules! crd {
        ($kind:literal) => {
            include_str!(concat!(env!("OUT_DIR"), "/", $kind, ".json"))
        };
    }

    pub const MEMBER_CLUSTER: &str = crd!("MemberCluster");
    pub const INTERNAL_MEMBER_CLUSTER: &str = crd!("InternalMemberCluster");
    pub const CLUSTER_PROFILE: &str = crd!("ClusterProfile");
    pub const PLACEMENTS: [&str; 2] = [crd!("ClusterResourcePlacement"), crd!("ResourcePlacement")];
    pub const PLACEMENT_STATUS: &str = crd!("ClusterResourcePlacementStatus");
    pub const POLICY_SNAPSHOTS: [&str; 2] = [crd!("ClusterSchedulingPolicySnapshot"), crd!("SchedulingPolicySnapshot")];
    pub const RESOURCE_SNAPSHOTS: [&str; 2] = [crd!("ClusterResourceSnapshot"), crd!("ResourceSnapshot")];
    pub const BINDINGS: [&str; 2] = [crd!("ClusterResourceBinding"), crd!("ResourceBinding")];
    pub const ENVELOPES: [&str; 2] = [crd!("ClusterResourceEnvelope"), crd!("ResourceEnvelope")];
    pub const OVERRIDES: [&str; 2] = [crd!("ClusterResourceOverride"), crd!("ResourceOverride")];
    pub const OVERRIDE_SNAPSHOTS: [&str; 2] =
        [crd!("ClusterResourceOverrideSnapshot"), crd!("ResourceOverrideSnapshot")];
    pub const RUNS: [&str; 2] = [crd!("ClusterStagedUpdateRun"), crd!("StagedUpdateRun")];
    pub const RUN_STRATEGIES: [&str; 2] = [crd!("ClusterStagedUpdateStrategy"), crd!("StagedUpdateStrategy")];
    pub const APPROVAL_REQUESTS: [&str; 2] = [crd!("ClusterApprovalRequest"), crd!("ApprovalRequest")];
    pub const EVICTION: &str = crd!("ClusterResourcePlacementEviction");
    pub const BUDGET: &str = crd!("ClusterResourcePlacementDisruptionBudget");
    pub const WORK: &str = crd!("Work");
    pub const APPLIED_WORK: &str = crd!("AppliedWork");

    pub fn all() -> impl Iterator<Item = &'static str> {
        let single = [
            MEMBER_CLUSTER,
            INTERNAL_MEMBER_CLUSTER,
            CLUSTER_PROFILE,
            PLACEMENT_STATUS,
            EVICTION,
            BUDGET,
            WORK,
            APPLIED_WORK,
        ];
        let pairs = [
            PLACEMENTS,
            POLICY_SNAPSHOTS,
            RESOURCE_SNAPSHOTS,
            BINDINGS,
            ENVELOPES,
            OVERRIDES,
            OVERRIDE_SNAPSHOTS,
            RUNS,
            RUN_STRATEGIES,
            APPROVAL_REQUESTS,
        ];
        pairs.into_iter().flatten().chain(single)
    }
}
