//! The kinds, keys and hashes of KubeFleet's v1alpha1 API, which the fleet modules share.

pub mod hash;
mod member;
mod placement;
pub mod size;
mod work;

pub use fleet_rules::{ResourceId, V1ALPHA1, api_version};

pub use crate::member::*;
pub use crate::placement::*;
pub use crate::work::*;

pub const FLEET_API: &str = V1ALPHA1.member_clusters.api_version;
pub const WORK_API: &str = V1ALPHA1.works.api_version;

pub const WORK_CLEANUP_FINALIZER: &str = V1ALPHA1.work_finalizer;
pub const MANAGED_BY_LABEL: (&str, &str) = ("kubernetes.azure.com/managed-by", "fleet");
/// On a Work, the name of its placement.
pub const PLACEMENT_LABEL: &str = "work.fleet.azure.com/placement-name";
pub const LAST_UPDATE_ANNOTATION: &str = "work.fleet.azure.com/last-update-time";
/// The field manager of a placement's Works.
pub const PLACEMENT_CONTROLLER: &str = "cluster-placement-controller";

pub mod crds {
    pub const MEMBER_CLUSTER: &str = include_str!("../crds/memberclusters.yaml");
    pub const INTERNAL_MEMBER_CLUSTER: &str = include_str!("../crds/internalmemberclusters.yaml");
    pub const PLACEMENT: &str = include_str!("../crds/clusterresourceplacements.yaml");
    pub const WORK: &str = include_str!("../crds/works.yaml");
    pub const APPLIED_WORK: &str = include_str!("../crds/appliedworks.yaml");
}
