//! The taint that keeps new placements off a member. It is the one that KubeFleet's kubectl plugin uses.

use std::sync::Arc;

use anyhow::Result;
use serde_json::{Value, json};
use wasmfleet_clusters::{Cluster, Objects};

use crate::api::{self, FleetApi, text};

pub(crate) const KEY: &str = "cordon-key";
const VALUE: &str = "cordon-value";

pub async fn member(hub: &Arc<Cluster>, name: &str) -> Result<(Objects, Value)> {
    let kind = FleetApi::V1beta1.members();
    let members = api::current(hub, &kind.api_version, &kind.kind, None).await?;
    let member = api::existing(&members, name, "the hub has no member").await?;
    Ok((members, member))
}

pub fn is_tolerated_by(toleration: &Value) -> bool {
    match text(&toleration["operator"]) {
        "Exists" => ["", KEY].contains(&text(&toleration["key"])),
        _ => toleration["key"] == KEY && toleration["value"] == VALUE,
    }
}

/// Returns whether that is a change.
pub async fn set(hub: &Arc<Cluster>, name: &str, is_cordoned: bool) -> Result<bool> {
    let cordon = json!({"key": KEY, "value": VALUE, "effect": "NoSchedule"});
    loop {
        let (members, member) = member(hub, name).await?;
        let mut taints = member["spec"]["taints"].as_array().cloned().unwrap_or_default();
        if taints.contains(&cordon) == is_cordoned {
            return Ok(false);
        }
        taints.retain(|taint| *taint != cordon);
        taints.extend(is_cordoned.then(|| cordon.clone()));
        let metadata = json!({"resourceVersion": member["metadata"]["resourceVersion"]});
        let taints = Some(taints).filter(|taints| !taints.is_empty());
        match members.merge(name, &json!({"metadata": metadata, "spec": {"taints": taints}})).await {
            // A heartbeat came in between.
            Err(error) if error.code() == Some(409) => {}
            written => return Ok(written.map(|_| true)?),
        }
    }
}
