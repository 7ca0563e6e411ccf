//! Moves each placement's bindings to its latest resource snapshot, within `maxUnavailable` and `maxSurge`.

mod plan;
mod roll;
mod writes;

use fleet_rules::hub::policies;
use fleet_v1beta1::crds;
use fleet_v1beta1::kinds::{BINDINGS, MEMBERS, PLACEMENTS, POLICY_SNAPSHOTS, RESOURCE_SNAPSHOTS};
use fleet_v1beta1::placement::INTENT;
use fleet_v1beta1::races::rerunning;
use wasmfleet_sdk::{Module, NoConfig, Permission, Result};

wasmfleet_sdk::export!(module);

fn module(_: &NoConfig) -> Result<Module<'_>> {
    let mut module = Module::new();
    for (kind, name) in PLACEMENTS.controllers("rollout") {
        module = module.controller(
            kind.controller(&name, rerunning(roll::reconcile)).wake_on(&INTENT).event_source("rollout-controller"),
        );
    }
    let module = [crds::PLACEMENTS, crds::POLICY_SNAPSHOTS, crds::RESOURCE_SNAPSHOTS, crds::BINDINGS]
        .into_iter()
        .flatten()
        .fold(module, Module::crd)
        .crd(crds::MEMBER_CLUSTER)
        .permit(PLACEMENTS.permission(&["get", "list"]))
        .permit(POLICY_SNAPSHOTS.permission(&["list"]))
        .permit(RESOURCE_SNAPSHOTS.permission(&["list"]))
        .permit(BINDINGS.permission(&["list", "patch", "delete"]))
        .permit(BINDINGS.permission(&["update"]).subresource("status"))
        .permit(MEMBERS.permission(&["get"]))
        .permit(Permission::to_post_events());
    Ok(policies::open(module))
}
