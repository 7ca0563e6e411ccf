//! Turns each binding into Works in its member's namespace, and folds what the member reports into the binding.

mod back_reporting;
mod deletion;
mod generate;
mod layout;
mod overriding;
mod render;
mod status;
mod sync;
mod works;

use std::time::Duration;

use fleet_rules::hub::policies;
use fleet_rules::hub::settings::List;
use fleet_v1beta1::crds;
use fleet_v1beta1::kinds::{BINDINGS, MEMBERS, OVERRIDE_SNAPSHOTS, PLACEMENTS, RESOURCE_SNAPSHOTS, WORKS};
use fleet_v1beta1::races::rerunning;
use k8s_openapi::api::core::v1::Namespace;
use serde::Deserialize;
use wasmfleet_sdk::{Module, Permission, Result};

const EVENT_SOURCE: &str = "work-generator";
const MAX_BACKOFF: Duration = Duration::from_secs(15);

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
struct Config {
    required_policies: Option<List>,
    /// A placement's `reportBackStrategy` takes effect.
    enable_status_back_reporting: bool,
}

wasmfleet_sdk::export!(module);

fn module(config: &Config) -> Result<Module<'_>> {
    let mut module = Module::new();
    for (kind, name) in BINDINGS.controllers("works") {
        let controller = kind.controller(&name, rerunning(|request| generate::reconcile(config, request)));
        module = module.controller(controller.max_backoff(MAX_BACKOFF).event_source(EVENT_SOURCE));
    }
    if config.enable_status_back_reporting {
        module = back_reporting::add(module);
    }
    let module = [crds::PLACEMENTS, crds::RESOURCE_SNAPSHOTS, crds::OVERRIDE_SNAPSHOTS, crds::BINDINGS]
        .into_iter()
        .flatten()
        .fold(module, Module::crd)
        .crd(crds::MEMBER_CLUSTER)
        .crd(crds::WORK)
        .permit(PLACEMENTS.permission(&["get"]))
        .permit(RESOURCE_SNAPSHOTS.permission(&["get"]))
        .permit(OVERRIDE_SNAPSHOTS.permission(&["get"]))
        .permit(BINDINGS.permission(&["get", "list", "patch"]))
        .permit(BINDINGS.permission(&["update"]).subresource("status"))
        .permit(WORKS.permission(&["get", "list", "create", "patch", "delete"]))
        .permit(MEMBERS.permission(&["get"]))
        .permit(Permission::to::<Namespace>(&["get"]))
        .permit(Permission::to_post_events());
    Ok(policies::open_all(module))
}
