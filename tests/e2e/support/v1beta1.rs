//! The kinds of KubeFleet's current API.

use super::kube::Kind;

const CLUSTERS: &str = "cluster.kubernetes-fleet.io/v1beta1";
const PLACEMENTS: &str = "placement.kubernetes-fleet.io/v1beta1";

pub const MEMBER: Kind = Kind(CLUSTERS, "MemberCluster", "memberclusters");
pub const INTERNAL_MEMBER: Kind = Kind(CLUSTERS, "InternalMemberCluster", "internalmemberclusters");
pub const PROFILE: Kind = Kind("multicluster.x-k8s.io/v1alpha1", "ClusterProfile", "clusterprofiles");
pub const PLACEMENT_STATUS: Kind =
    Kind(PLACEMENTS, "ClusterResourcePlacementStatus", "clusterresourceplacementstatuses");
pub const APPLIED_WORK: Kind = Kind(PLACEMENTS, "AppliedWork", "appliedworks");
pub const BINDING: Kind = Kind(PLACEMENTS, "ClusterResourceBinding", "clusterresourcebindings");
pub const CLUSTER_ENVELOPE: Kind = Kind(PLACEMENTS, "ClusterResourceEnvelope", "clusterresourceenvelopes");
pub const ENVELOPE: Kind = Kind(PLACEMENTS, "ResourceEnvelope", "resourceenvelopes");
pub const PLACEMENT: Kind = Kind(PLACEMENTS, "ClusterResourcePlacement", "clusterresourceplacements");
pub const POLICY_SNAPSHOT: Kind =
    Kind(PLACEMENTS, "ClusterSchedulingPolicySnapshot", "clusterschedulingpolicysnapshots");
pub const SNAPSHOT: Kind = Kind(PLACEMENTS, "ClusterResourceSnapshot", "clusterresourcesnapshots");
pub const NAMESPACED_BINDING: Kind = Kind(PLACEMENTS, "ResourceBinding", "resourcebindings");
pub const NAMESPACED_PLACEMENT: Kind = Kind(PLACEMENTS, "ResourcePlacement", "resourceplacements");
pub const NAMESPACED_POLICY_SNAPSHOT: Kind = Kind(PLACEMENTS, "SchedulingPolicySnapshot", "schedulingpolicysnapshots");
pub const NAMESPACED_SNAPSHOT: Kind = Kind(PLACEMENTS, "ResourceSnapshot", "resourcesnapshots");
pub const WORK: Kind = Kind(PLACEMENTS, "Work", "works");
pub const EVICTION: Kind = Kind(PLACEMENTS, "ClusterResourcePlacementEviction", "clusterresourceplacementevictions");
pub const BUDGET: Kind =
    Kind(PLACEMENTS, "ClusterResourcePlacementDisruptionBudget", "clusterresourceplacementdisruptionbudgets");
pub const CLUSTER_OVERRIDE: Kind = Kind(PLACEMENTS, "ClusterResourceOverride", "clusterresourceoverrides");
pub const OVERRIDE: Kind = Kind(PLACEMENTS, "ResourceOverride", "resourceoverrides");
pub const CLUSTER_OVERRIDE_SNAPSHOT: Kind =
    Kind(PLACEMENTS, "ClusterResourceOverrideSnapshot", "clusterresourceoverridesnapshots");
pub const OVERRIDE_SNAPSHOT: Kind = Kind(PLACEMENTS, "ResourceOverrideSnapshot", "resourceoverridesnapshots");
pub const CLUSTER_RUN: Kind = Kind(PLACEMENTS, "ClusterStagedUpdateRun", "clusterstagedupdateruns");
pub const RUN: Kind = Kind(PLACEMENTS, "StagedUpdateRun", "stagedupdateruns");
pub const CLUSTER_STRATEGY: Kind = Kind(PLACEMENTS, "ClusterStagedUpdateStrategy", "clusterstagedupdatestrategies");
pub const STRATEGY: Kind = Kind(PLACEMENTS, "StagedUpdateStrategy", "stagedupdatestrategies");
pub const CLUSTER_REQUEST: Kind = Kind(PLACEMENTS, "ClusterApprovalRequest", "clusterapprovalrequests");
pub const REQUEST: Kind = Kind(PLACEMENTS, "ApprovalRequest", "approvalrequests");
