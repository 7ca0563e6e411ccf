//! Turns each ClusterResourcePlacement into one Work for each member that it selects, and gathers what they report.
//!
//! Delivering and gathering are two controllers, so that a member's report does not cost a pass over all the objects.

mod clusters;
mod deliver;
mod exclusions;
mod gather;
mod manifest;
mod selection;
mod works;

use std::time::Duration;

use fleet_api::{ClusterResourcePlacement, Work, crds};
use wasmfleet_sdk::{Api, Controller, Module, Permission, Resource, Result};

use crate::exclusions::Exclusions;

const FIELD_MANAGER: &str = "cluster-placement-controller";
const SCHEDULED: &str = "Scheduled";
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

wasmfleet_sdk::export!(module);

fn module(exclusions: &Exclusions) -> Result<Module<'_>> {
    let deliver = Controller::new("deliver", |placement| deliver::reconcile(exclusions, placement))
        .wake_on(&["/metadata/generation"]);
    let gather =
        Controller::new("gather", gather::reconcile).wake_on(&["/status/conditions", "/status/targetClusters"]);
    let module = [deliver, gather].into_iter().fold(Module::new(), |module, controller| {
        module.controller(controller.max_backoff(LONGEST_BACKOFF).event_source("cluster-resource-placement-controller"))
    });
    Ok(module
        // Anything can be placed, so anything must be readable.
        .permit(Permission::to_resources("*", &["*"], &["get", "list"]))
        .permit(Permission::to_replace_status::<ClusterResourcePlacement>())
        .permit(Permission::to::<Work>(&["create", "patch", "delete"]))
        .permit(Permission::to_post_events().in_namespace("default"))
        .crd(crds::PLACEMENT)
        .crd(crds::MEMBER_CLUSTER)
        .crd(crds::WORK)
        .metric(gather::APPLIED_PLACEMENTS)
        .metric(gather::FAILED_PLACEMENTS))
}

fn api<K: Resource>(namespace: Option<&str>) -> Api<K> {
    Api::all().within(namespace).managed_by(FIELD_MANAGER)
}

/// Writes the status if it differs, and leaves `placement` as it then stands.
fn write_status(placement: &mut ClusterResourcePlacement, status: fleet_api::PlacementStatus) -> Result<()> {
    if status != placement.status {
        *placement = api(None).replace_status(&ClusterResourcePlacement { status, ..placement.clone() }).stored()?;
    }
    Ok(())
}
