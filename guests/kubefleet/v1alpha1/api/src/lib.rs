//! The kinds, keys and hashes of KubeFleet's v1alpha1 API, which the fleet modules share.

pub mod hash;
mod member;
mod placement;
pub mod size;
mod work;

pub use fleet_rules::{ResourceId, api_version, split_api_version};
use serde::Deserialize;
use wasmfleet_sdk::{Cluster, Controller, Error, Metric, Permission, Result};

pub use crate::member::*;
pub use crate::placement::*;
pub use crate::work::*;

pub const FLEET_API: &str = "fleet.azure.com/v1alpha1";
pub const WORK_API: &str = "multicluster.x-k8s.io/v1alpha1";

pub const WORK_CLEANUP_FINALIZER: &str = "fleet.azure.com/work-cleanup";
pub const MANAGED_BY_LABEL: (&str, &str) = ("kubernetes.azure.com/managed-by", "fleet");
pub const MEMBER_NAMESPACE_LABEL: &str = "kubernetes-fleet.io/is-fleet-resource";
pub const LAST_UPDATE_ANNOTATION: &str = "work.fleet.azure.com/last-update-time";
pub const MANIFEST_HASH_ANNOTATION: &str = "fleet.azure.com/spec-hash";
pub const LAST_APPLIED_ANNOTATION: &str = "fleet.azure.com/last-applied-configuration";

/// How `work-applier` marks what it applies, as KubeFleet's member agent does.
pub const MARKS: fleet_rules::member::Marks = fleet_rules::member::Marks {
    field_manager: "work-api-agent",
    hash_annotation: MANIFEST_HASH_ANNOTATION,
    last_applied_annotation: LAST_APPLIED_ANNOTATION,
    owner: (WORK_API, "AppliedWork"),
};
/// The field manager of a placement's Works.
pub const PLACEMENT_CONTROLLER: &str = "cluster-placement-controller";

pub const JOINS: Metric = Metric::counter("join_result_counter", "Members that have joined.", &["result"]);
pub const LEAVES: Metric = Metric::counter("leave_result_counter", "Members that have left.", &["result"]);

pub mod crds {
    pub const MEMBER_CLUSTER: &str = include_str!("../crds/memberclusters.yaml");
    pub const INTERNAL_MEMBER_CLUSTER: &str = include_str!("../crds/internalmemberclusters.yaml");
    pub const PLACEMENT: &str = include_str!("../crds/clusterresourceplacements.yaml");
    pub const WORK: &str = include_str!("../crds/works.yaml");
    pub const APPLIED_WORK: &str = include_str!("../crds/appliedworks.yaml");
}

const MEMBER_NAMESPACE_PREFIX: &str = "fleet-member-";
const MAX_MEMBER_NAME_LEN: usize = 63 - MEMBER_NAMESPACE_PREFIX.len();

/// A member's namespace on the hub.
pub fn member_namespace(member: &str) -> String {
    format!("{MEMBER_NAMESPACE_PREFIX}{member}")
}

pub fn member_of_namespace(namespace: &str) -> Option<&str> {
    namespace.strip_prefix(MEMBER_NAMESPACE_PREFIX)
}

/// A member's name becomes part of its namespace's.
pub fn check_member_name(name: &str) -> Result<()> {
    let plain = name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
        && name.trim_matches('-') == name;
    if plain && (1..=MAX_MEMBER_NAME_LEN).contains(&name.len()) {
        return Ok(());
    }
    Err(Error::new(format!(
        "{name:?} cannot name a member: it takes 1 to {MAX_MEMBER_NAME_LEN} lower-case letters, digits and inner dashes"
    )))
}

/// A member's `memberName` setting, and with it the one namespace that the member may use on the hub.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Membership {
    pub name: String,
    pub namespace: String,
}

impl TryFrom<String> for Membership {
    type Error = Error;

    fn try_from(name: String) -> Result<Self> {
        check_member_name(&name).map(|()| Self { namespace: member_namespace(&name), name })
    }
}

impl Membership {
    /// What the member's host calls the hub, in `--cluster hub=KUBECONFIG`.
    const HUB: &str = "hub";

    pub fn api<K: wasmfleet_sdk::Resource>(&self) -> wasmfleet_sdk::Api<K> {
        wasmfleet_sdk::Api::namespaced(&self.namespace).on(&Cluster::named(Self::HUB))
    }

    pub fn on_hub(&self, permission: Permission) -> Permission {
        permission.on_cluster(Self::HUB).in_namespace(&self.namespace)
    }

    pub fn watching_hub<'a>(&self, controller: Controller<'a>) -> Controller<'a> {
        controller.on_cluster(Self::HUB).in_namespace(&self.namespace)
    }
}
