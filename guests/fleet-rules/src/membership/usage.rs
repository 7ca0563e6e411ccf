//! The member's CPU and memory, summed over all its Nodes.

use k8s_openapi::api::core::v1::Node;
use serde::{Deserialize, Serialize};
use wasmfleet_sdk::{Api, Error, ObjectMeta, Quantity, Result, View};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct NodeResources {
    pub metadata: ObjectMeta,
    status: Resources,
}

impl View for NodeResources {
    const FIELDS: &[&str] =
        &["/status/capacity", "/status/allocatable", "/metadata/labels/beta.kubernetes.io~1instance-type"];
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Resources {
    pub capacity: Amounts,
    pub allocatable: Amounts,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Amounts {
    pub cpu: Quantity,
    pub memory: Quantity,
}

impl Amounts {
    pub fn sum(mut all: impl Iterator<Item = Self>) -> Result<Self> {
        let add = |sum: Self, more: Self| {
            Some(Self { cpu: sum.cpu.checked_add(more.cpu)?, memory: sum.memory.checked_add(more.memory)? })
        };
        all.try_fold(Self::default(), add).ok_or_else(|| Error::new("the resources are too large to add up"))
    }
}

/// The read is untracked, so a change to a Node is reported with the next heartbeat.
pub fn nodes() -> Result<Vec<NodeResources>> {
    Api::<Node>::all().cached().list_view("")
}

pub fn sum(nodes: &[NodeResources]) -> Result<Resources> {
    Ok(Resources {
        capacity: Amounts::sum(nodes.iter().map(|node| node.status.capacity))?,
        allocatable: Amounts::sum(nodes.iter().map(|node| node.status.allocatable))?,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_cpu_and_memory_are_summed_and_a_node_may_lack_both() {
        let nodes = json!([
            {"status": {"capacity": {"cpu": "2", "memory": "1Gi", "pods": "110"}}},
            {"status": {"capacity": {"cpu": "500m", "memory": "1Gi"}}},
            {},
        ]);
        let usage = sum(&serde_json::from_value::<Vec<_>>(nodes).unwrap()).unwrap();
        assert_eq!(json!(usage.capacity), json!({"cpu": "2500m", "memory": "2Gi"}));
        assert_eq!(json!(usage.allocatable), json!({"cpu": "0", "memory": "0"}));
    }
}
