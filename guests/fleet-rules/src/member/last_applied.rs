//! The record of what was applied, which tells a field that a manifest has dropped from one that is the member's.

use serde_json::{Map, Value, json};
use wasmfleet_sdk::{Error, Result};

use super::secrets;
use crate::FleetApi;
use crate::go_json::encode;
use crate::json::{annotation, items, members, remove};

/// The API server's bound on all of an object's annotations.
pub const MAX_ANNOTATION_BYTES: usize = 256 << 10;

pub fn annotate(object: &mut Value, key: &str, value: &str) -> Result<()> {
    match &mut object["metadata"]["annotations"] {
        annotations @ (Value::Null | Value::Object(_)) => annotations[key] = json!(value),
        _ => return Err(Error::new("its annotations are not a map")),
    }
    Ok(())
}

/// Adds the last-applied annotation, and returns whether it fits within the size limit, counting the annotations that
/// only `live` has. If it does not fit, the annotation is left empty.
pub fn add(object: &mut Value, live: &Value, fleet: &FleetApi) -> Result<bool> {
    let record = fleet.last_applied_annotation;
    remove(object, "/metadata/annotations", &[record]);
    let mut recorded = object.clone();
    secrets::blank(&mut recorded);
    let encoded = encode(&recorded) + fleet.last_applied_suffix;
    let ours = &object["metadata"]["annotations"];
    let original = read(live, fleet);
    let stays = |key: &str| key != record && ours[key].is_null() && original["metadata"]["annotations"][key].is_null();
    let all = members(ours).chain(members(&live["metadata"]["annotations"]).filter(|(key, _)| stays(key)));
    let used: usize = all.map(|(key, value)| key.len() + value.as_str().map_or(0, str::len)).sum();
    // KubeFleet's current agent records a Secret whole, and has to choose the same kind of write if it comes back.
    let length = if fleet.owns_exclusively && recorded != *object { encode(object).len() + 1 } else { encoded.len() };
    let fits = used + record.len() + length <= MAX_ANNOTATION_BYTES;
    annotate(object, record, if fits { &encoded } else { "" }).map(|()| fits)
}

/// A merge patch that takes a Secret's values out of its record, if KubeFleet or an earlier release left them there.
pub fn redaction(live: &Value, fleet: &FleetApi) -> Option<Value> {
    if live["kind"] != "Secret" {
        return None;
    }
    let recorded = annotation(live, fleet.last_applied_annotation)?;
    let mut recorded = serde_json::from_str(recorded).ok()?;
    secrets::blank(&mut recorded).then(|| {
        let annotations = json!({fleet.last_applied_annotation: encode(&recorded)});
        json!({"metadata": {"resourceVersion": live["metadata"]["resourceVersion"], "annotations": annotations}})
    })
}

/// Returns the last applied manifest. Without a readable one no field is known to be ours, so none is removed. If the
/// object was too large for the annotation, our `managedFields` are used instead.
pub fn read(live: &Value, fleet: &FleetApi) -> Value {
    // Server-side apply leaves a hash and no record.
    let unrecorded = annotation(live, fleet.hash_annotation).filter(|_| fleet.owns_exclusively).map(|_| "");
    match annotation(live, fleet.last_applied_annotation).or(unrecorded) {
        Some("") => {
            let mut fields = json!({});
            let ours = items(&live["metadata"]["managedFields"])
                .iter()
                .filter(|entry| entry["manager"] == fleet.field_manager && entry["subresource"].is_null());
            for entry in ours {
                unite(&mut fields, &entry["fieldsV1"]);
            }
            outline(&fields)
        }
        recorded => {
            recorded.and_then(|text| serde_json::from_str(text).ok()).filter(Value::is_object).unwrap_or_default()
        }
    }
}

/// Adds the fields of one `fieldsV1` set to another.
pub(super) fn unite(fields: &mut Value, more: &Value) {
    for (key, inner) in members(more) {
        if fields[key].is_null() {
            fields[key] = json!({});
        }
        unite(&mut fields[key], inner);
    }
}

/// An object with the fields and list items of a `fieldsV1` set, and `{}` for each value.
fn outline(fields: &Value) -> Value {
    let (mut map, mut list) = (Map::new(), Vec::new());
    for (step, inner) in members(fields) {
        match step.split_once(':') {
            Some(("f", name)) => {
                map.insert(name.into(), outline(inner));
            }
            Some(("v", value)) => list.extend(serde_json::from_str(value).ok()),
            Some(("k", keys)) => {
                let item = outline(inner).as_object().cloned().unwrap_or_default();
                list.push(Value::Object(
                    item.into_iter().chain(serde_json::from_str::<Map<_, _>>(keys).unwrap_or_default()).collect(),
                ));
            }
            _ => {}
        }
    }
    if list.is_empty() { map.into() } else { list.into() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::V1ALPHA1;

    #[test]
    fn an_empty_record_is_made_up_for_by_our_managed_fields_alone() {
        let entry = |manager, fields| json!({"manager": manager, "fieldsV1": fields});
        let managed = [
            entry(V1ALPHA1.field_manager, json!({"f:data": {".": {}, "f:a": {}}})),
            entry(
                V1ALPHA1.field_manager,
                json!({"f:data": {"f:b": {}}, "f:env": {r#"k:{"name":"X"}"#: {"f:name": {}, "f:value": {}}}}),
            ),
            entry("someone", json!({"f:data": {"f:theirs": {}}})),
        ];
        let live = |annotations| json!({"metadata": {"annotations": annotations, "managedFields": managed}});
        assert_eq!(
            read(&live(json!({V1ALPHA1.last_applied_annotation: ""})), &V1ALPHA1),
            json!({"data": {"a": {}, "b": {}}, "env": [{"name": "X", "value": {}}]})
        );
        assert_eq!(read(&live(json!({})), &V1ALPHA1), Value::Null);
    }
}
