//! A member's autoscaler decides the replicas of its target.

use k8s_openapi::api::autoscaling::v2::{CrossVersionObjectReference, HorizontalPodAutoscaler};
use serde::Deserialize;
use serde_json::{Value, json};
use wasmfleet_sdk::{Api, Result, View};

use crate::{ResourceId, split_api_version};

#[derive(Deserialize)]
struct Autoscaler {
    spec: Scaled,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Scaled {
    scale_target_ref: CrossVersionObjectReference,
}

impl View for Autoscaler {
    const FIELDS: &[&str] = &["/spec/scaleTargetRef"];
}

/// Gives `desired` the live replicas if an autoscaler has set them. `autoscalers` is read only if the counts differ.
pub fn keep_replicas(desired: &mut Value, live: &Value, autoscalers: Api<HorizontalPodAutoscaler>) -> Result<()> {
    // An autoscaler does not scale from or to zero, so that stays the hub's to do.
    let replicas = |object: &Value| object["spec"]["replicas"].as_u64().filter(|count| *count > 0);
    let object = ResourceId::of(live);
    let (Some(wanted), Some(running), Some(namespace)) = (replicas(desired), replicas(live), object.namespace()) else {
        return Ok(());
    };
    let scales_it = |autoscaler: &Autoscaler| {
        let target = &autoscaler.spec.scale_target_ref;
        let (group, _) = split_api_version(target.api_version.as_deref().unwrap_or_default());
        [group, &target.kind, &target.name] == [&object.group, &object.kind, &object.name]
    };
    if wanted != running && autoscalers.within(Some(namespace)).list_view("")?.iter().any(scales_it) {
        desired["spec"]["replicas"] = json!(running);
    }
    Ok(())
}
