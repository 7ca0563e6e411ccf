//! The record of what was applied, which tells a field that a manifest has dropped from one that is the member's.

use fleet_api::{LAST_APPLIED_ANNOTATION, hash};
use serde_json::{Map, Value, json};
use wasmfleet_sdk::{Error, Result};

use crate::FIELD_MANAGER;
use crate::patch::{items, members};

/// The API server's bound on all of an object's annotations.
pub const MOST_ANNOTATION_BYTES: usize = 256 << 10;

pub fn annotate(object: &mut Value, key: &str, value: &str) -> Result<()> {
    match &mut object["metadata"]["annotations"] {
        annotations @ (Value::Null | Value::Object(_)) => annotations[key] = json!(value),
        _ => return Err(Error::new("its annotations are not a map")),
    }
    Ok(())
}

/// Returns whether it fits, also beside the annotations that only `live` has. If not, the annotation is empty.
pub fn add(object: &mut Value, live: &Value) -> Result<bool> {
    hash::remove(object, "/metadata/annotations", &[LAST_APPLIED_ANNOTATION]);
    let (encoded, ours) = (hash::encode(object), &object["metadata"]["annotations"]);
    let original = read(live);
    let stays = |key: &str| {
        key != LAST_APPLIED_ANNOTATION && ours[key].is_null() && original["metadata"]["annotations"][key].is_null()
    };
    let all = members(ours).chain(members(&live["metadata"]["annotations"]).filter(|(key, _)| stays(key)));
    let used: usize = all.map(|(key, value)| key.len() + value.as_str().map_or(0, str::len)).sum();
    let fits = used + LAST_APPLIED_ANNOTATION.len() + encoded.len() <= MOST_ANNOTATION_BYTES;
    annotate(object, LAST_APPLIED_ANNOTATION, if fits { &encoded } else { "" }).map(|()| fits)
}

/// With no readable record, nothing is known to have been ours, and so nothing is removed. For an object that was too
/// large for one, the server's own record of our fields stands in.
pub fn read(live: &Value) -> Value {
    match live["metadata"]["annotations"][LAST_APPLIED_ANNOTATION].as_str() {
        Some("") => {
            let mut fields = json!({});
            let ours = items(&live["metadata"]["managedFields"])
                .iter()
                .filter(|entry| entry["manager"] == FIELD_MANAGER && entry["subresource"].is_null());
            ours.for_each(|entry| unite(&mut fields, &entry["fieldsV1"]));
            outline(&fields)
        }
        recorded => {
            recorded.and_then(|text| serde_json::from_str(text).ok()).filter(Value::is_object).unwrap_or_default()
        }
    }
}

fn unite(fields: &mut Value, more: &Value) {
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
            Some(("f", name)) => drop(map.insert(name.into(), outline(inner))),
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

    #[test]
    fn an_empty_record_is_made_up_for_by_our_managed_fields_alone() {
        let entry = |manager, fields| json!({"manager": manager, "fieldsV1": fields});
        let managed = [
            entry(FIELD_MANAGER, json!({"f:data": {".": {}, "f:a": {}}})),
            entry(
                FIELD_MANAGER,
                json!({"f:data": {"f:b": {}}, "f:env": {r#"k:{"name":"X"}"#: {"f:name": {}, "f:value": {}}}}),
            ),
            entry("someone", json!({"f:data": {"f:theirs": {}}})),
        ];
        let live = |annotations| json!({"metadata": {"annotations": annotations, "managedFields": managed}});
        assert_eq!(
            read(&live(json!({LAST_APPLIED_ANNOTATION: ""}))),
            json!({"data": {"a": {}, "b": {}}, "env": [{"name": "X", "value": {}}]})
        );
        assert_eq!(read(&live(json!({}))), Value::Null);
    }
}
