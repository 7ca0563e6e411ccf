//! The hub's side of membership: gives each MemberCluster its namespace and access, mirrors what it reports, sees it
//! off when it is deleted, and publishes its ClusterProfile.

mod joining;
mod leaving;
mod profile;
mod status;

use fleet_rules::V1BETA1;
use fleet_rules::membership::liveness::SILENCE;
use fleet_rules::membership::{JOINS, LEAVES, access, release};
use fleet_v1beta1::crds;
use fleet_v1beta1::kinds::{MEMBERS, WORKS};
use fleet_v1beta1::races::rerunning;
use k8s_openapi::api::core::v1::Namespace;
use serde::Deserialize;
use wasmfleet_sdk::{Module, Period, Permission, Result};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
struct Config {
    /// A member has only joined once its two networking agents have too.
    networking_agents_enabled: bool,
    /// How long a deleted MemberCluster waits for its member to say that it has left.
    force_delete_wait_time: Period,
    #[serde(rename = "enableClusterInventoryAPIs")]
    publishes_profiles: bool,
    /// A profile is unhealthy after this long without a heartbeat, or after two periods if that is longer.
    cluster_unhealthy_threshold: Period,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            networking_agents_enabled: false,
            force_delete_wait_time: Period::seconds(15 * 60),
            publishes_profiles: true,
            cluster_unhealthy_threshold: Period::seconds(60),
        }
    }
}

wasmfleet_sdk::export!(module);

fn module(config: &Config) -> Result<Module<'_>> {
    let members = MEMBERS
        .controller("member-cluster", rerunning(|request| joining::reconcile(config, request)))
        .wake_on(&["/metadata/generation", "/metadata/finalizers", "/metadata/labels/kubernetes-fleet.io~1member-name"])
        .event_source("mcv1beta1");
    let module = access::permissions(&V1BETA1)
        .into_iter()
        .fold(Module::new(), Module::permit)
        .controller(members)
        .controller(release::terminating_namespaces(&V1BETA1))
        .permit(MEMBERS.permission(&["get", "list", "patch"]))
        .permit(MEMBERS.permission(&["update"]).subresource("status"))
        .permit(V1BETA1.internal_member_clusters.permission(&["delete"]))
        .permit(Permission::to::<Namespace>(&["delete"]))
        .permit(WORKS.permission(&["list", "patch", "delete"]))
        .permit(Permission::to_post_events().in_namespace("default"))
        .crd(crds::MEMBER_CLUSTER)
        .crd(crds::INTERNAL_MEMBER_CLUSTER)
        .crd(crds::WORK)
        .overview_of_kind(MEMBERS.api_version, MEMBERS.name)
        .metric(SILENCE)
        .metric(JOINS)
        .metric(LEAVES);
    Ok(profile::add(module, config))
}
