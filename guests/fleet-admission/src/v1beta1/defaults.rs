//! The defaults of a ClusterResourcePlacement. The controllers assume the same ones where they are absent.

use fleet_rules::json::{is_deleting, items_mut};
use fleet_v1beta1::policy::DO_NOT_SCHEDULE;
use fleet_v1beta1::strategy::{ApplyStrategy, RollingUpdate};
use serde_json::{Value, json};
use wasmfleet_sdk::points::Admission;
use wasmfleet_sdk::{Result, Review, Verdict};

pub fn review(Review { mut object, .. }: Review<Value, Admission>) -> Result<Verdict> {
    // The schema has not been checked yet, and will refuse an object without a spec.
    if is_deleting(&object) || !object["spec"].is_object() {
        return Ok(Verdict::Allow);
    }
    fill_in(&mut object["spec"]);
    Ok(Verdict::Change(object))
}

pub fn fill_in(spec: &mut Value) {
    let strategy = json!({"type": "RollingUpdate", "applyStrategy": ApplyStrategy::default()});
    fill(spec, &json!({"policy": {"placementType": "PickAll"}, "revisionHistoryLimit": 10, "strategy": strategy}));
    for constraint in items_mut(spec, "/policy/topologySpreadConstraints") {
        fill(constraint, &json!({"maxSkew": 1, "whenUnsatisfiable": DO_NOT_SCHEDULE}));
    }
    for toleration in items_mut(spec, "/policy/tolerations") {
        fill(toleration, &json!({"operator": "Equal"}));
    }
    if spec["strategy"]["type"] == "RollingUpdate" {
        fill(spec, &json!({"strategy": {"rollingUpdate": RollingUpdate::default()}}));
    }
    if spec["strategy"]["applyStrategy"]["type"] == "ServerSideApply" {
        fill(spec, &json!({"strategy": {"applyStrategy": {"serverSideApplyConfig": {"force": false}}}}));
    }
}

/// What is there stays, even if it has the wrong type.
fn fill(value: &mut Value, defaults: &Value) {
    match (value, defaults) {
        (absent @ Value::Null, _) => *absent = defaults.clone(),
        (Value::Object(fields), Value::Object(defaults)) => {
            for (name, default) in defaults {
                fill(fields.entry(name).or_insert(Value::Null), default);
            }
        }
        _ => {}
    }
}
