//! Freezes each placement's policy and objects in snapshots, and reports how far they have got.
//!
//! Selecting and gathering are separate controllers, so that a member's report does not cause all the selected objects
//! to be read again.

mod config;
mod draft;
mod fold;
mod gather;
mod history;
mod lossy_v1;
mod namespace_status;
mod policy_snapshots;
mod publish;
mod resource_snapshots;
mod select;
mod terms;

use fleet_v1beta1::crds;
use fleet_v1beta1::kinds::{PLACEMENT_STATUSES, PLACEMENTS, POLICY_SNAPSHOTS, RESOURCE_SNAPSHOTS};
use fleet_v1beta1::races::rerunning;
use wasmfleet_sdk::{Module, Permission, Result};

use crate::config::Config;

const EVENT_SOURCE: &str = "placement-controller";
/// The `controller` labels of KubeFleet's metrics, for the two kinds of placement.
const METRIC_NAMES: [&str; 2] = ["cluster-resource-placement-controller-v1beta1", "resource-placement-controller"];

wasmfleet_sdk::export!(module);

fn module(config: &Config) -> Result<Module<'_>> {
    let mut module = Module::new();
    for (kind, name) in PLACEMENTS.controllers("select") {
        let controller = kind
            .controller(&name, rerunning(|request| select::reconcile(config, request)))
            .wake_on(&["/metadata/generation", "/metadata/finalizers", "/metadata/labels", "/metadata/annotations"])
            .max_backoff(config.max_backoff.0)
            .event_source(EVENT_SOURCE)
            .also_measured_as("fleet_workload", "resource-change-controller");
        module = module.controller(controller).overview_of_kind(kind.api_version, kind.name);
    }
    for ((kind, name), measured_as) in PLACEMENTS.controllers("gather").into_iter().zip(METRIC_NAMES) {
        let controller = kind
            .controller(&name, rerunning(gather::reconcile))
            .wake_on(&["/metadata/generation", "/status"])
            .max_backoff(config.max_backoff.0)
            .event_source(EVENT_SOURCE)
            .also_measured_as("fleet_workload", measured_as);
        module = module.controller(controller);
    }
    let pairs = [crds::PLACEMENTS, crds::POLICY_SNAPSHOTS, crds::RESOURCE_SNAPSHOTS, crds::BINDINGS, crds::ENVELOPES];
    Ok(pairs
        .into_iter()
        .flatten()
        .fold(module, Module::crd)
        .crd(crds::PLACEMENT_STATUS)
        .crd(crds::MEMBER_CLUSTER)
        // Anything can be placed, so anything must be readable.
        .permit(Permission::to_resources("*", &["*"], &["get", "list"]))
        .permit(PLACEMENTS.permission(&["patch"]))
        .permit(PLACEMENTS.permission(&["update"]).subresource("status"))
        // Some clusters ask for this from whoever sets `blockOwnerDeletion`.
        .permit(PLACEMENTS.permission(&["update"]).subresource("finalizers"))
        .permit(POLICY_SNAPSHOTS.permission(&["create", "patch", "delete"]))
        .permit(RESOURCE_SNAPSHOTS.permission(&["create", "patch", "delete"]))
        .permit(PLACEMENT_STATUSES.permission(&["create", "update"]))
        .permit(Permission::to_post_events())
        .metric(gather::STATUS_TIME))
}
