//! The two hashes, over the very bytes that Go's `encoding/json` writes. A single different byte would have every
//! object of a fleet that KubeFleet built patched again.

use std::fmt::Write;

use serde_json::{Number, Value};
use sha2::{Digest, Sha256};

use crate::{LAST_APPLIED_ANNOTATION, MANIFEST_HASH_ANNOTATION};

const SERVER_SET_METADATA: [&str; 7] =
    ["resourceVersion", "generation", "uid", "selfLink", "creationTimestamp", "deletionTimestamp", "managedFields"];

/// The hash of a Work's `spec.workload`.
pub fn of_workload(manifests: &[Value]) -> String {
    let manifests: Vec<_> = manifests.iter().map(encode).collect();
    sha256(&format!(r#"{{"manifests":[{}]}}"#, manifests.join(",")))
}

/// The hash of a manifest that has its AppliedWork's owner reference.
pub fn of_manifest(manifest: &Value) -> String {
    let mut manifest = manifest.clone();
    strip(&mut manifest, &[MANIFEST_HASH_ANNOTATION, LAST_APPLIED_ANNOTATION]);
    sha256(&encode(&manifest))
}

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

fn sha256(text: &str) -> String {
    format!("{:x}", Sha256::digest(text))
}

pub fn encode(value: &Value) -> String {
    let mut out = String::new();
    write_value(value, &mut out);
    out
}

fn write_value(value: &Value, out: &mut String) {
    match value {
        Value::Null | Value::Bool(_) => out.push_str(&value.to_string()),
        Value::Number(number) => out.push_str(&encode_number(number)),
        Value::String(text) => write_string(text, out),
        Value::Array(items) => {
            out.push('[');
            for (index, item) in items.iter().enumerate() {
                out.push_str(if index > 0 { "," } else { "" });
                write_value(item, out);
            }
            out.push(']');
        }
        Value::Object(members) => {
            // Sorted here, since any crate in a build can switch serde_json to insertion order.
            let mut members: Vec<_> = members.iter().collect();
            members.sort_by_key(|(key, _)| *key);
            out.push('{');
            for (index, (key, member)) in members.into_iter().enumerate() {
                out.push_str(if index > 0 { "," } else { "" });
                write_string(key, out);
                out.push(':');
                write_value(member, out);
            }
            out.push('}');
        }
    }
}

fn encode_number(number: &Number) -> String {
    let float = number.as_f64().unwrap_or_default();
    // Go reads `-0` as the integer 0.
    if let Some(integer) = number.as_i64().or((float == 0.0).then_some(0)) {
        return integer.to_string();
    }
    let laid_out = match float.abs() {
        1e21.. => format!("{float:e}").replace('e', "e+"),
        ..1e-6 => format!("{float:e}"),
        _ => float.to_string(),
    };
    // Of two shortest forms that are equally near, Rust takes the greater. Go takes the even one, as serde_json does.
    let last_digit = |text: &str| text.split('e').next().and_then(|digits| digits.rfind(|c| matches!(c, '1'..='9')));
    let even = Value::from(float).to_string();
    match (last_digit(&laid_out), last_digit(&even)) {
        (Some(ours), Some(theirs)) => [&laid_out[..ours], &even[theirs..=theirs], &laid_out[ours + 1..]].concat(),
        _ => laid_out,
    }
}

fn write_string(text: &str, out: &mut String) {
    out.push('"');
    for character in text.chars() {
        match character {
            '"' | '\\' => out.extend(['\\', character]),
            '\u{8}' => out.push_str(r"\b"),
            '\t' => out.push_str(r"\t"),
            '\n' => out.push_str(r"\n"),
            '\u{c}' => out.push_str(r"\f"),
            '\r' => out.push_str(r"\r"),
            '\0'..'\u{20}' | '<' | '>' | '&' | '\u{2028}' | '\u{2029}' => {
                write!(out, r"\u{:04x}", u32::from(character)).expect("a String takes any write");
            }
            _ => out.push(character),
        }
    }
    out.push('"');
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn config_map() -> Value {
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "cfg", "namespace": "app"}, "data": {"a": "x<y&z>é\n", "B": "1"}})
    }

    #[test]
    fn values_are_encoded_byte_for_byte_as_go_does() {
        let input = r#"{"s":"\b\f\u0001\u2028/","n":[1.0,0.5,1e21,1e20,0.000001,1e-7,9007199254740993,9223372036854775808],"e":{},"z":null}"#;
        assert_eq!(
            encode(&serde_json::from_str(input).unwrap()),
            r#"{"e":{},"n":[1,0.5,1e+21,100000000000000000000,0.000001,1e-7,9007199254740993,9223372036854776000],"s":"\b\f\u0001\u2028/","z":null}"#
        );
    }

    #[test]
    fn a_tie_rounds_to_even_and_zero_has_no_sign() {
        let numbers = serde_json::from_str("[1125899906842624.25,1125899906842624.75,-0]").unwrap();
        assert_eq!(encode(&numbers), "[1125899906842624.2,1125899906842624.8,0]");
    }

    #[test]
    fn the_workload_hash_is_kubefleets() {
        let metadata = json!({"name": "app", "labels": {"kubernetes.io/metadata.name": "app"}});
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata, "spec": {"finalizers": ["kubernetes"]}});
        assert_eq!(
            of_workload(&[namespace, config_map()]),
            "84ad964b5d82c6457807e8a6b84f587a71edfb4c0cadc83d699695ddaa6ad6ff"
        );
    }

    #[test]
    fn the_manifest_hash_is_kubefleets_and_ignores_what_servers_and_the_applier_add() {
        let mut manifest = config_map();
        manifest["metadata"]["ownerReferences"] = json!([{
            "apiVersion": "multicluster.x-k8s.io/v1alpha1", "kind": "AppliedWork", "name": "demo",
            "uid": "00000000-0000-0000-0000-000000000001", "blockOwnerDeletion": false,
        }]);
        let expected = "b76d129335a2031db061f03fbeeed833a6244412f590faf467a5467bed527de7";
        assert_eq!(of_manifest(&manifest), expected);
        manifest["status"] = json!({"a": 1});
        manifest["metadata"]["uid"] = json!("u");
        manifest["metadata"]["annotations"] = json!({MANIFEST_HASH_ANNOTATION: "h", LAST_APPLIED_ANNOTATION: "{}"});
        assert_eq!(of_manifest(&manifest), expected);
    }
}
