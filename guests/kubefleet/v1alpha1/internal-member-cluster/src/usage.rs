//! The member's CPU and memory, summed over all its Nodes.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wasmfleet_sdk::{Error, Quantity, Result, Time, View};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct NodeResources {
    status: NodeStatus,
}

impl View for NodeResources {
    const FIELDS: &[&str] = &["/status/capacity", "/status/allocatable"];
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeStatus {
    capacity: Amounts,
    allocatable: Amounts,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
struct Amounts {
    cpu: Quantity,
    memory: Quantity,
}

pub fn sum(nodes: &[NodeResources], now: &Time) -> Result<Value> {
    let total = |of: fn(&NodeStatus) -> Amounts| {
        let add = |sum: Amounts, more: Amounts| {
            Some(Amounts { cpu: sum.cpu.checked_add(more.cpu)?, memory: sum.memory.checked_add(more.memory)? })
        };
        let total = nodes.iter().map(|node| of(&node.status)).try_fold(Amounts::default(), add);
        total.ok_or_else(|| Error::new("the Nodes' resources are too large to add up"))
    };
    Ok(
        json!({"capacity": total(|node| node.capacity)?, "allocatable": total(|node| node.allocatable)?, "observationTime": now}),
    )
}

#[cfg(test)]
mod tests {
    use wasmfleet_sdk::conditions::Stamp;

    use super::*;

    #[test]
    fn only_cpu_and_memory_are_summed_and_a_node_may_lack_both() {
        let nodes = json!([
            {"status": {"capacity": {"cpu": "2", "memory": "1Gi", "pods": "110"}}},
            {"status": {"capacity": {"cpu": "500m", "memory": "1Gi"}}},
            {},
        ]);
        let usage = sum(&serde_json::from_value::<Vec<_>>(nodes).unwrap(), &Stamp::at(0, 1).now).unwrap();
        assert_eq!(usage["capacity"], json!({"cpu": "2500m", "memory": "2Gi"}));
        assert_eq!(usage["allocatable"], json!({"cpu": "0", "memory": "0"}));
    }
}
