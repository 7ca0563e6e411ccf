//! Picks each placement's members, and keeps one binding for each.

mod bindings;
mod deletion;
mod members;
mod plan;
mod schedule;
mod scores;

use fleet_rules::hub::policies;
use fleet_rules::hub::settings::{self, List};
use fleet_v1beta1::crds;
use fleet_v1beta1::kinds::{BINDINGS, MEMBERS, PLACEMENTS, POLICY_SNAPSHOTS};
use fleet_v1beta1::races::rerunning;
use serde::Deserialize;
use wasmfleet_sdk::k8s_openapi::api::core::v1::Namespace;
use wasmfleet_sdk::{Module, Permission, Result};

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
struct Config {
    required_policies: Option<List>,
}

wasmfleet_sdk::export!(module);

fn module(config: &Config) -> Result<Module<'_>> {
    let mut module = Module::new();
    for (kind, name) in PLACEMENTS.controllers("scheduler") {
        let required = settings::names(config.required_policies.clone());
        let controller = kind
            .controller(&name, rerunning(move |request| schedule::reconcile(&required, request)))
            .wake_on(&["/metadata/finalizers", "/metadata/labels", "/metadata/annotations"])
            .also_measured_as("scheduling", "scheduler");
        module = module.controller(controller);
    }
    for (kind, name) in BINDINGS.controllers("binding-cleanup") {
        module = module.controller(kind.controller(&name, rerunning(deletion::release_binding)).wake_on(&[]));
    }
    let module = [crds::PLACEMENTS, crds::POLICY_SNAPSHOTS, crds::BINDINGS]
        .into_iter()
        .flatten()
        .fold(module, Module::crd)
        .crd(crds::MEMBER_CLUSTER)
        .permit(PLACEMENTS.permission(&["get", "list", "patch"]))
        .permit(POLICY_SNAPSHOTS.permission(&["list"]))
        .permit(POLICY_SNAPSHOTS.permission(&["update"]).subresource("status"))
        .permit(BINDINGS.permission(&["list", "create", "patch", "delete"]))
        .permit(MEMBERS.permission(&["get", "list"]))
        .permit(Permission::to::<Namespace>(&["get"]))
        .metric(schedule::CYCLE_TIME);
    Ok(policies::open_all(module))
}
