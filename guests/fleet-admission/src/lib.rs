//! KubeFleet's admission webhooks for a hub, under their own names, so that they replace upstream's in place.
//!
//! One module serves both APIs, since their webhooks share the configurations.

mod guard_rail;
mod v1alpha1;
mod v1beta1;

use fleet_rules::hub::exclusions::is_system_namespace;
use fleet_rules::{V1ALPHA1, V1BETA1};
use serde::Deserialize;
use serde_json::Value;
use wasmfleet_sdk::points::{ADMISSION, Admission};
use wasmfleet_sdk::{Attachment, Error, Module, Policy, Result, Review, Verdict};

const CREATE: &[&str] = &["create"];
const CREATE_AND_UPDATE: &[&str] = &["create", "update"];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
struct Config {
    validation: bool,
    enable_workload: bool,
    #[serde(rename = "enablePDBs")]
    enable_pdbs: bool,
    networking_agents_enabled: bool,
    guard_rail: bool,
    whitelisted_users: Vec<String>,
    deny_modify_member_cluster_labels: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            validation: true,
            enable_workload: false,
            enable_pdbs: true,
            networking_agents_enabled: false,
            guard_rail: false,
            whitelisted_users: Vec::new(),
            deny_modify_member_cluster_labels: false,
        }
    }
}

wasmfleet_sdk::export!(module);

fn module(config: &Config) -> Result<Module<'_>> {
    if !config.validation && !config.guard_rail {
        return Err(Error::new("validation and guardRail are both off"));
    }
    let mut module = Module::new();
    if config.validation {
        let mut workloads = Policy::new("no-hub-workloads", |review| Ok(no_hub_workloads(config, &review)));
        if !config.enable_workload {
            workloads = workloads
                .attach(validating("pod").rule("", &["pods"], CREATE))
                .attach(validating("replicaset").rule("apps", &["replicasets"], CREATE));
        }
        if !config.enable_pdbs {
            workloads =
                workloads.attach(validating("poddisruptionbudget").rule("policy", &["poddisruptionbudgets"], CREATE));
        }
        let placements = Policy::new("valid-placements", v1alpha1::review).attach(
            validating("clusterresourceplacementv1alpha1").rule(
                "fleet.azure.com",
                &["clusterresourceplacements"],
                CREATE_AND_UPDATE,
            ),
        );
        module = v1beta1::add(module.policy(workloads).policy(placements), config);
    }
    if config.guard_rail {
        module = module.policy(guard_rail::policy(config));
    }
    // Validation needs them too: only a module with some permission on a cluster may see which kinds that serves.
    Ok([V1ALPHA1, V1BETA1].iter().fold(module, |module, api| module.permit(api.member_clusters.permission(&["get"]))))
}

fn webhook(name: &str, configuration: &str) -> Attachment {
    Attachment::at(ADMISSION)
        .webhook(&format!("fleet.{name}"), &format!("fleet-{configuration}-webhook-configuration"))
        .configuration_label("admissions.enforcer/disabled", "true")
}

fn validating(name: &str) -> Attachment {
    webhook(&format!("{name}.validating"), "validating")
}

/// Every fault is told at once.
fn verdict(faults: Vec<String>) -> Verdict {
    if faults.is_empty() { Verdict::Allow } else { Verdict::Deny(faults.join("; ")) }
}

fn no_hub_workloads(config: &Config, Review { context, .. }: &Review<Value, Admission>) -> Verdict {
    let resource = &context.resource.resource;
    let is_enabled = if context.resource.group == "policy" { config.enable_pdbs } else { config.enable_workload };
    if is_enabled || is_system_namespace(&context.namespace) {
        return Verdict::Allow;
    }
    Verdict::Deny(format!("a hub runs no {resource} outside the namespaces fleet-* and kube-*"))
}
