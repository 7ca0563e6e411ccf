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
