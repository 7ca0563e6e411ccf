//! An object without what differs between two runs of the same story.

use serde_json::{Value, json};

const COUNTERS: [&str; 5] =
    ["resourceVersion", "generation", "wasmfleet.dev/work-generation", "observedGeneration", "managedFields"];
const ALLOCATED: [&str; 2] = ["clusterIP", "clusterIPs"];
/// They cover a uid.
const HASHES: [&str; 2] = ["fleet.azure.com/spec-hash", "wasmfleet.dev/origins"];
/// Each says what the latest attempt had left to do for a manifest that is applied.
const HISTORY: [&str; 4] =
    ["ManifestCreated", "ManifestThreeWayMergePatched", "ManifestServerSideApplied", "ManifestNoChange"];

pub fn steady(value: &Value) -> Value {
    match value {
        Value::Object(fields) => fields
            .iter()
            .filter(|(name, _)| !COUNTERS.iter().chain(&ALLOCATED).chain(&HASHES).any(|varying| varying == name))
            .map(|(name, value)| (name.clone(), in_order(name, steady(value))))
            .collect(),
        Value::Array(items) => items.iter().map(steady).collect(),
        Value::String(text) if HISTORY.contains(&text.as_str()) => json!("(applied)"),
        Value::String(text) if is_uid(text) => json!("(a uid)"),
        Value::String(text) if text.parse::<k8s_openapi::jiff::Timestamp>().is_ok() => json!("(a time)"),
        Value::String(text) if text.starts_with('{') => {
            serde_json::from_str(text).map_or(json!(text), |it| steady(&it))
        }
        other => other.clone(),
    }
}

/// These lists are sets, in the order in which their items came.
fn in_order(name: &str, mut value: Value) -> Value {
    if let (Value::Array(items), "conditions" | "finalizers") = (&mut value, name) {
        items.sort_by_key(|item| item.get("type").unwrap_or(item).to_string());
    }
    value
}

fn is_uid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
}
