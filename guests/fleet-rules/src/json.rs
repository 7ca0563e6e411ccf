//! Reading and trimming objects that have no type. What is absent is empty.

use serde_json::Value;

const SERVER_SET_METADATA: [&str; 7] =
    ["resourceVersion", "generation", "uid", "selfLink", "creationTimestamp", "deletionTimestamp", "managedFields"];

/// Removes the status, the metadata that a server sets, and these annotations, with their map if that empties it.
pub fn strip(object: &mut Value, annotations: &[&str]) {
    remove(object, "", &["status"]);
    remove(object, "/metadata", &SERVER_SET_METADATA);
    remove(object, "/metadata/annotations", annotations);
    if object["metadata"]["annotations"].as_object().is_none_or(|left| left.is_empty()) {
        remove(object, "/metadata", &["annotations"]);
    }
}

/// Removes keys from the map at `pointer`, if there is one.
pub fn remove(object: &mut Value, pointer: &str, keys: &[&str]) {
    if let Some(Value::Object(map)) = object.pointer_mut(pointer) {
        map.retain(|key, _| !keys.contains(&key.as_str()));
    }
}

pub fn members(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The items of the list at `pointer`.
pub fn items_mut<'a>(object: &'a mut Value, pointer: &str) -> &'a mut [Value] {
    object.pointer_mut(pointer).and_then(Value::as_array_mut).map_or(&mut [], Vec::as_mut_slice)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn annotation<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][key].as_str()
}

pub fn is_deleting(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}
