//! The facts about a member by which placements can filter and sort.

use std::collections::BTreeMap;

use fleet_rules::json::text;
use fleet_rules::membership::usage::{self, Amounts, NodeResources};
use fleet_v1beta1::member::{CA_PROPERTY, VERSION_PROPERTY};
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use serde::Deserialize;
use serde_json::{Value, json};
use wasmfleet_sdk::{Api, MetaExt, Quantity, Result, Time, View};

use crate::{Config, Provider};

pub const CA_CONFIG_MAP: &str = "kube-root-ca.crt";
const INSTANCE_TYPE: &str = "beta.kubernetes.io/instance-type";

pub struct Collected {
    pub properties: Value,
    pub resource_usage: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodRequests {
    spec: PodSpec,
    status: Value,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct PodSpec {
    node_name: String,
    containers: Vec<Option<Container>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Container {
    resources: Requests,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Requests {
    requests: Amounts,
}

impl View for PodRequests {
    const FIELDS: &[&str] = &["/spec/nodeName", "/spec/containers/*/resources/requests", "/status/phase"];
}

/// The reads are untracked, so a change is reported with the next heartbeat.
pub fn collect(config: &Config, now: &Time) -> Result<Collected> {
    let nodes = usage::nodes()?;
    let sums = usage::sum(&nodes)?;
    let mut resource_usage = json!({"capacity": sums.capacity, "allocatable": sums.allocatable});
    if config.report_available_resources {
        resource_usage["available"] = json!(available(sums.allocatable, &Api::<Pod>::all().cached().list_view("")?)?);
    }
    let mut values = BTreeMap::from([("kubernetes-fleet.io/node-count".to_owned(), nodes.len().to_string())]);
    if config.property_provider == Provider::Azure {
        values.extend(sizes(&nodes));
        let version: Value = serde_json::from_str(&crate::probe("/version")?)?;
        values.insert(VERSION_PROPERTY.into(), text(&version["gitVersion"]).into());
        let published = Api::<ConfigMap>::namespaced("kube-system").live().get(CA_CONFIG_MAP)?;
        values.extend(published.and_then(|map| map.data?.remove("ca.crt")).map(|ca| (CA_PROPERTY.into(), ca)));
    } else {
        resource_usage["observationTime"] = json!(now);
    }
    let properties = values.into_iter().map(|(name, value)| (name, json!({"value": value, "observationTime": now})));
    Ok(Collected { properties: properties.collect(), resource_usage })
}

fn available(allocatable: Amounts, pods: &[PodRequests]) -> Result<Amounts> {
    let runs = |pod: &&PodRequests| {
        !pod.spec.node_name.is_empty() && !["Succeeded", "Failed"].contains(&text(&pod.status["phase"]))
    };
    let containers = pods.iter().filter(runs).flat_map(|pod| pod.spec.containers.iter().flatten());
    let requested = Amounts::sum(containers.map(|container| container.resources.requests))?;
    let left =
        |all: Quantity, used| all.checked_sub(used).filter(|left| *left > Quantity::default()).unwrap_or_default();
    Ok(Amounts { cpu: left(allocatable.cpu, requested.cpu), memory: left(allocatable.memory, requested.memory) })
}

fn sizes(nodes: &[NodeResources]) -> impl Iterator<Item = (String, String)> {
    let mut counts = BTreeMap::<_, usize>::new();
    for node in nodes {
        *counts
            .entry(node.metadata.label(INSTANCE_TYPE).filter(|size| !size.is_empty()).unwrap_or("undefined"))
            .or_default() += 1;
    }
    counts.into_iter().map(|(size, count)| (format!("kubernetes.azure.com/vm-sizes/{size}/count"), count.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_bound_pods_that_have_not_finished_take_anything_and_nothing_is_negative() {
        let pod = |node: &str, phase: &str| {
            let container = json!({"resources": {"requests": {"cpu": "500m", "memory": "1Gi"}}});
            json!({"spec": {"nodeName": node, "containers": [container, {}]}, "status": {"phase": phase}})
        };
        let pods = json!([
            pod("n", "Running"),
            pod("n", "Pending"),
            pod("", "Pending"),
            pod("n", "Succeeded"),
            pod("n", "Failed")
        ]);
        let allocatable = serde_json::from_value(json!({"cpu": "3", "memory": "1Gi"})).unwrap();
        let left = available(allocatable, &serde_json::from_value::<Vec<_>>(pods).unwrap()).unwrap();
        assert_eq!(json!(left), json!({"cpu": "2", "memory": "0"}));
    }
}
