//! KubeFleet's admission webhooks for a hub, under their own names, so that they replace upstream's in place.

mod guard_rail;
mod placements;

use serde::Deserialize;
use serde_json::Value;
use wasmfleet_sdk::points::{ADMISSION, Admission};
use wasmfleet_sdk::{Attachment, Error, Module, Permission, Policy, Result, Review, Verdict};

const VALIDATION: &str = "fleet-validating-webhook-configuration";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
struct Config {
    validation: bool,
    guard_rail: bool,
    whitelisted_users: Vec<String>,
}

impl Default for Config {
    fn default() -> Self {
        Self { validation: true, guard_rail: false, whitelisted_users: Vec::new() }
    }
}

wasmfleet_sdk::export!(module);

fn module(config: &Config) -> Result<Module<'_>> {
    if !config.validation && !config.guard_rail {
        return Err(Error::new("validation and guardRail are both off"));
    }
    let mut module = Module::new();
    if config.validation {
        let workloads = Policy::new("no-hub-workloads", no_hub_workloads)
            .attach(webhook("fleet.pod.validating", VALIDATION).rule("", &["pods"], &["create"]))
            .attach(webhook("fleet.replicaset.validating", VALIDATION).rule("apps", &["replicasets"], &["create"]));
        let placements = Policy::new("valid-placements", placements::review).attach(
            webhook("fleet.clusterresourceplacementv1alpha1.validating", VALIDATION).rule(
                "fleet.azure.com",
                &["clusterresourceplacements"],
                &["create", "update"],
            ),
        );
        module = module.policy(workloads).policy(placements);
    }
    if config.guard_rail {
        module = module.policy(guard_rail::policy(&config.whitelisted_users));
    }
    // Validation needs it too: only a module with some permission on a cluster may see which kinds that serves.
    Ok(module.permit(Permission::to::<fleet_api::MemberCluster>(&["get"])))
}

fn webhook(name: &str, configuration: &str) -> Attachment {
    Attachment::at(ADMISSION).webhook(name, configuration).configuration_label("admissions.enforcer/disabled", "true")
}

fn is_reserved(namespace: &str) -> bool {
    namespace.starts_with("fleet-") || namespace.starts_with("kube-")
}

fn no_hub_workloads(Review { context, .. }: Review<Value, Admission>) -> Result<Verdict> {
    Ok(match is_reserved(&context.namespace) {
        true => Verdict::Allow,
        false => Verdict::Deny(format!(
            "a hub runs no {} outside the namespaces fleet-* and kube-*",
            context.resource.resource
        )),
    })
}
