//! Turns each ClusterResourcePlacement into one Work for each member that it selects, and gathers what they report.
//!
//! Delivering and gathering are separate controllers, so that a member's report does not cause all the selected objects
//! to be read again.

mod clusters;
mod config;
mod deliver;
mod draft;
mod gather;
mod works;

use fleet_api::{ClusterResourcePlacement, PLACEMENT_CONTROLLER, Work, crds};
use fleet_rules::hub::policies;
use fleet_rules::{Kind, messages};
use wasmfleet_sdk::conditions::{self, Stamp, Status};
use wasmfleet_sdk::{Api, Condition, Controller, Module, Permission, Resource, Result};

use crate::config::Config;

const SCHEDULED: &str = "Scheduled";
const PLACEMENTS: Kind =
    Kind::new(ClusterResourcePlacement::API_VERSION, ClusterResourcePlacement::KIND, ClusterResourcePlacement::PLURAL);

wasmfleet_sdk::export!(module);

fn module(config: &Config) -> Result<Module<'_>> {
    let deliver = Controller::with_requests("deliver", |request| deliver::reconcile(config, request)).wake_on(&[
        "/metadata/generation",
        "/metadata/labels",
        "/metadata/annotations",
    ]);
    let gather = Controller::with_requests("gather", gather::reconcile)
        .wake_on(&["/status/conditions", "/status/targetClusters"]);
    let module = [deliver, gather].into_iter().fold(Module::new(), |module, controller| {
        let controller =
            controller.max_backoff(config.max_backoff.0).event_source("cluster-resource-placement-controller");
        module
            .controller(controller.also_measured_as("fleet_workload", "cluster-resource-placement-controller-v1alpha1"))
    });
    let module = module
        // Anything can be placed, so anything must be readable.
        .permit(Permission::to_resources("*", &["*"], &["get", "list"]))
        .permit(Permission::to_replace_status::<ClusterResourcePlacement>())
        .permit(Permission::to::<Work>(&["create", "patch", "delete"]))
        .permit(Permission::to_post_events().in_namespace("default"))
        .crd(crds::PLACEMENT)
        .crd(crds::MEMBER_CLUSTER)
        .crd(crds::WORK)
        .overview::<ClusterResourcePlacement>()
        .metric(gather::APPLIED_PLACEMENTS)
        .metric(gather::FAILED_PLACEMENTS);
    Ok(policies::open(module))
}

fn api<K: Resource>(namespace: Option<&str>) -> Api<K> {
    Api::all().within(namespace).managed_by(PLACEMENT_CONTROLLER)
}

/// Writes the status if it differs, and leaves `placement` as it then stands.
fn write_status(placement: &mut ClusterResourcePlacement, status: fleet_api::PlacementStatus) -> Result<()> {
    if status != placement.status {
        *placement = api(None).replace_status(&ClusterResourcePlacement { status, ..placement.clone() }).stored()?;
    }
    Ok(())
}

/// Sets a condition to True. An existing message with the same reason and warnings is kept, to avoid a status write.
fn set_plain(conditions: &mut Vec<Condition>, stamp: &Stamp, name: &str, reason: &str, message: &str) -> bool {
    let says_the_same =
        |old: &&Condition| old.reason == reason && messages::warning_in(&old.message) == messages::warning_in(message);
    let kept = conditions::find(conditions, name).filter(says_the_same).map(|old| old.message.clone());
    stamp.set(conditions, name, Status::True, reason, kept.as_deref().unwrap_or(message))
}
