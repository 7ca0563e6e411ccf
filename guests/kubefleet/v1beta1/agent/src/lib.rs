//! The member's side of membership: heartbeat, health and properties while it is joined, and the word that it has left.

mod namespaces;
mod properties;

use std::time::Duration;

use fleet_rules::V1BETA1;
use fleet_rules::membership::Membership;
use fleet_rules::membership::agent::{self, Faults};
use fleet_v1beta1::member::{MemberStatus, NAMESPACES_COLLECTED, PROPERTIES_COLLECTED, PROVIDER_STARTED};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Pod};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use wasmfleet_sdk::conditions::{self, Stamp, Status};
use wasmfleet_sdk::{Cluster, Error, Module, ObjectMeta, Permission, Result};

const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Config {
    member_name: Membership,
    #[serde(default)]
    property_provider: Provider,
    /// With the provider, false leaves out what is available, and so saves watching every Pod.
    #[serde(default = "yes")]
    report_available_resources: bool,
    /// The hub then schedules a ResourcePlacement only to members that have its namespace.
    #[serde(default)]
    collect_namespaces: bool,
}

/// KubeFleet's name for the provider is kept, although ours needs no Azure and reports no prices.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Provider {
    #[default]
    None,
    Azure,
}

fn yes() -> bool {
    true
}

wasmfleet_sdk::export!(module);

fn module(config: &Config) -> Result<Module<'_>> {
    if config.property_provider == Provider::None && (config.collect_namespaces || !config.report_available_resources) {
        return Err(Error::new("collectNamespaces and reportAvailableResources need propertyProvider: azure"));
    }
    let member = &config.member_name;
    let controller = V1BETA1
        .internal_member_clusters
        .controller("internal-member-cluster", move |request| {
            agent::reconcile(&V1BETA1, member, request, |internal, findings| observe(config, internal, findings))
        })
        .wake_on(&["/metadata/generation"])
        .event_source("v1beta1InternalMemberClusterController");
    // The permissions do not depend on the config, so that a change of the config is enough to turn the provider on.
    Ok(agent::module(&V1BETA1, member)
        .controller(member.watching_hub(controller))
        .permit(Permission::to::<Pod>(&["list"]))
        .permit(Permission::to::<Namespace>(&["list"]))
        .permit(Permission::to::<ConfigMap>(&["get"]).named(properties::CA_CONFIG_MAP))
        .permit(Permission::to_probe(&["/readyz", "/version"])))
}

fn probe(path: &str) -> Result<String> {
    match Cluster::Local.probe(path, PROBE_TIMEOUT)? {
        (200, body) => Ok(body),
        (code, _) => Err(Error::new(format!("the member's API server answers {path} with {code}"))),
    }
}

fn observe(config: &Config, internal: &ObjectMeta, findings: &mut Map<String, Value>) -> Faults {
    let health = probe("/readyz").err();
    let mut status: MemberStatus = serde_json::from_value(findings.clone().into()).unwrap_or_default();
    let collection = collect(config, internal, &mut status).err();
    if let Value::Object(updated) = json!(status) {
        *findings = updated;
    }
    Faults { health, collection }
}

/// After a failure the old values stay.
fn collect(config: &Config, internal: &ObjectMeta, status: &mut MemberStatus) -> Result<()> {
    let stamp = Stamp::of(internal);
    let collected = properties::collect(config, &stamp.now).map(|found| {
        status.properties = found.properties;
        status.resource_usage = found.resource_usage;
    });
    if config.property_provider == Provider::Azure {
        let message = "The property provider has started";
        if stamp.set(&mut status.conditions, PROVIDER_STARTED, Status::True, "Started", message) {
            config.member_name.api::<Value>(V1BETA1.internal_member_clusters).normal(internal, "Started", message);
        }
        let (reason, message) = match &collected {
            Ok(()) => ("PropertiesCollected", "The properties are up to date".into()),
            Err(error) => ("TimedOut", error.to_string()),
        };
        stamp.set(&mut status.conditions, PROPERTIES_COLLECTED, collected.is_ok().into(), reason, &message);
    } else {
        status.conditions.retain(|condition| condition.type_ == NAMESPACES_COLLECTED);
    }
    // KubeFleet's hub never drops this condition, and would schedule no ResourcePlacement here if the list stopped.
    if config.collect_namespaces || conditions::find(&status.conditions, NAMESPACES_COLLECTED).is_some() {
        namespaces::collect(status, &stamp)?;
    }
    collected
}
