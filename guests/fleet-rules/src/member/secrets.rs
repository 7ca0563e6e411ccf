//! A Secret's values belong in its data, and in no annotation, status, Event or log.

use k8s_openapi::ByteString;
use serde::Deserialize;
use serde_json::{Value, json};
use wasmfleet_sdk::Error;

use crate::json::{members, text};

const FIELDS: [&str; 2] = ["data", "stringData"];
/// A shorter value would be found in ordinary words.
const MIN_REDACTED_LEN: usize = 4;

fn is_secret(object: &Value) -> bool {
    object["apiVersion"] == "v1" && object["kind"] == "Secret"
}

/// Empties each value and keeps its key, which is all that a later patch needs. Returns whether there was any.
pub fn blank(object: &mut Value) -> bool {
    if !is_secret(object) {
        return false;
    }
    let mut found = false;
    for field in &FIELDS {
        for value in object.get_mut(field).and_then(Value::as_object_mut).into_iter().flat_map(|map| map.values_mut()) {
            found |= *value != "";
            *value = json!("");
        }
    }
    found
}

/// Returns the Secret's values, both in base64 and decoded, for [`redact`].
pub fn values(object: &Value) -> Vec<String> {
    if !is_secret(object) {
        return Vec::new();
    }
    let mut values = Vec::new();
    for field in &FIELDS {
        for (_, value) in members(&object[field]) {
            let other = match *field {
                "data" => ByteString::deserialize(value).map(|bytes| String::from_utf8_lossy(&bytes.0).into()).ok(),
                _ => json!(ByteString(text(value).into())).as_str().map(String::from),
            };
            values.extend(other.into_iter().chain([text(value).to_owned()]));
        }
    }
    values.retain(|value| value.len() >= MIN_REDACTED_LEN);
    values
}

/// A webhook or an admission policy may quote what it refuses.
pub fn redact(error: Error, values: &[String]) -> Error {
    let message = error.to_string();
    let hidden = values.iter().fold(message.clone(), |message, value| message.replace(value, "[redacted]"));
    if hidden == message { error } else { Error::new(hidden) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_hidden_in_either_spelling_and_its_key_stays() {
        let mut secret = json!({"apiVersion": "v1", "kind": "Secret", "data": {"k": "aHVudGVyMg=="}});
        let refusal = Error::new("no aHVudGVyMg==, which is hunter2");
        assert_eq!(redact(refusal, &values(&secret)).to_string(), "no [redacted], which is [redacted]");
        assert!(blank(&mut secret) && !blank(&mut secret));
        assert_eq!(secret["data"], json!({"k": ""}));
    }
}
