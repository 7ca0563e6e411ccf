//! What simulated members report on their Works.

use std::collections::HashMap;
use std::convert::Infallible;

use anyhow::{Result, bail};
use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};

use crate::api::{Api, Watch, name, text};
use crate::members::{OBJECTS_IN_A_PLACEMENT, V1ALPHA1, V1BETA1, condition, time, with};

pub const REPORTS_AT_ONCE: usize = 16;

/// Of a Namespace and the ConfigMaps in it, each with the `conditions` for its manifest.
fn manifests(namespace: &str, objects: usize, conditions: &Value) -> Value {
    let manifest = |ordinal: usize| {
        let id = match ordinal {
            0 => json!({"kind": "Namespace", "resource": "namespaces", "name": namespace}),
            _ => {
                json!({"kind": "ConfigMap", "resource": "configmaps", "namespace": namespace, "name": format!("settings-{ordinal}")})
            }
        };
        json!({"identifier": with(id, json!({"ordinal": ordinal, "version": "v1"})), "conditions": conditions})
    };
    (0..objects).map(manifest).collect()
}

/// For v1alpha1. `second` keeps members' reports from being equal, which a cache could share.
pub async fn report_applied(api: &Api, namespace: &str, work: &str, second: usize) -> Result<()> {
    let since = time(second);
    let status = json!({
        "conditions": [condition("Applied", "appliedWorkComplete", &since)],
        "manifestConditions": manifests(work, OBJECTS_IN_A_PLACEMENT, &json!([condition("Applied", "ManifestCreated", &since)])),
    });
    api.brief().patch(&format!("{}/{work}/status", V1ALPHA1.works_in(namespace)), &json!({"status": status})).await
}

/// For v1beta1. It reports each generation of each Work in the watch as available, with so many objects.
pub async fn keep_reporting(api: &Api, works: Watch, objects: usize) -> Result<Infallible> {
    let next = async |(mut works, mut reported): (Watch, HashMap<String, Value>)| loop {
        let work = works.next().await?.object;
        let generation = &work["metadata"]["generation"];
        if reported.insert(text(&work["metadata"]["uid"]).into(), generation.clone()).as_ref() != Some(generation) {
            return Ok(Some((work, (works, reported))));
        }
    };
    let report = async |(second, work): (usize, Result<Value>)| {
        let work = work?;
        let observed = json!({"observedGeneration": work["metadata"]["generation"]});
        let both = |applied, available| {
            let one = |(name, reason)| with(condition(name, reason, &time(second)), observed.clone());
            json!([("Applied", applied), ("Available", available)].map(one))
        };
        let namespace = name(&work).trim_end_matches("-work");
        let status = json!({
            "conditions": both("AllManifestsApplied", "AllManifestsAvailable"),
            "manifestConditions": manifests(namespace, objects, &both("Applied", "Available")),
        });
        let path = format!("{}/{}/status", V1BETA1.works_in(text(&work["metadata"]["namespace"])), name(&work));
        api.brief().patch(&path, &json!({"status": status})).await
    };
    let changed = futures::stream::try_unfold((works, HashMap::new()), next).enumerate();
    changed.map(Ok).try_for_each_concurrent(REPORTS_AT_ONCE, &report).await?;
    bail!("the watch of Works has ended")
}
