//! Freezes each placement's policy, objects and overrides in snapshots, and reports how far they have got.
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
mod override_snapshots;
mod override_warnings;
mod policy_snapshots;
mod publish;
mod resource_snapshots;
mod run_snapshots;
mod select;
mod survey;
mod terms;

use fleet_v1beta1::crds;
use fleet_v1beta1::kinds::{
    OVERRIDE_SNAPSHOTS, OVERRIDES, PLACEMENT_STATUSES, PLACEMENTS, POLICY_SNAPSHOTS, RESOURCE_SNAPSHOTS, RUNS,
};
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
    for (kind, name) in OVERRIDES.controllers("overrides") {
        let controller = kind.controller(&name, rerunning(override_snapshots::reconcile));
        module = module.controller(controller.max_backoff(config.max_backoff.0).event_source(EVENT_SOURCE));
    }
    for (kind, name) in RUNS.controllers("run-snapshots") {
        let controller = kind
            .controller(&name, rerunning(|request| run_snapshots::reconcile(config, request)))
            .wake_on(&["/status/conditions"])
            .max_backoff(config.max_backoff.0)
            .event_source(EVENT_SOURCE);
        module = module.controller(controller);
    }
    let pairs = [
        crds::PLACEMENTS,
        crds::POLICY_SNAPSHOTS,
        crds::RESOURCE_SNAPSHOTS,
        crds::BINDINGS,
        crds::ENVELOPES,
        crds::OVERRIDES,
        crds::OVERRIDE_SNAPSHOTS,
        crds::RUNS,
    ];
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
        .permit(OVERRIDES.permission(&["patch"]))
        .permit(OVERRIDES.permission(&["update"]).subresource("finalizers"))
        .permit(OVERRIDE_SNAPSHOTS.permission(&["create", "patch", "delete"]))
        .permit(RUNS.permission(&["update"]).subresource("status"))
        .permit(PLACEMENT_STATUSES.permission(&["create", "update"]))
        .permit(Permission::to_post_events())
        .metric(gather::STATUS_TIME))
}
