//! The JSON documents that cross the WIT, as `wit/schemas.json` has them.

use std::path::Path;

use serde_json::{Value, json};

use super::planted;
use super::schema::{Author, changes, resolved};
use crate::releases::{assert_caught, assert_kept, document, releases, repository};

/// What a policy is shown. Guests write all the others.
const SHOWN: [&str; 4] = ["admissionObject", "admissionContext", "writeObject", "writeContext"];

fn schemas(folder: &Path) -> Value {
    document(&folder.join("wit/schemas.json"))
}

fn breaks(old: &Value, new: &Value) -> Vec<String> {
    let compare = |(name, was): (&String, &Value)| {
        let author = if SHOWN.contains(&name.as_str()) { Author::Host } else { Author::User };
        match &new["$defs"][name] {
            Value::Null => vec![format!("{name} has gone")],
            is => changes(name, &resolved(was, old), &resolved(is, new), author),
        }
    };
    old["$defs"].as_object().unwrap().iter().flat_map(compare).collect()
}

#[test]
fn what_guests_write_is_still_taken_and_what_they_are_shown_is_still_there() {
    for release in releases() {
        assert_kept(&release, &breaks(&schemas(&release), &schemas(repository())));
    }
}

fn with(name: &str, patch: Value) -> Vec<String> {
    let old = schemas(&repository().join("tests/compat/golden/0.1"));
    breaks(&old, &planted(&old, "/$defs", &json!({name: patch})))
}

#[test]
fn a_breaking_change_to_a_document_is_caught() {
    let property = |name: &str, patch: Value| json!({"properties": {name: patch}});
    for (name, patch, cause) in [
        ("queryOptions", Value::Null, "queryOptions has gone"),
        ("controller", property("wakeOn", Value::Null), "description.controllers[*].wakeOn has gone"),
        ("controller", json!({"required": ["name", "primary", "selector"]}), "controller: required was"),
        ("controller", property("primary", json!({"$ref": "#/$defs/metric"})), "primary.apiVersion has gone"),
        ("description", property("metrics", json!({"maxItems": 8})), "metrics: maxItems was 64"),
        ("description", json!({"anyOf": [{"required": ["controllers"]}]}), "description: anyOf was"),
        ("description", property("crds", json!({"items": {"type": "object"}})), "crds[*]: type was"),
        ("attachment", property("match", json!({"additionalProperties": false})), "additionalProperties was null"),
        ("strings", json!({"items": {"minLength": 1}}), "permission.apiGroups[*]: minLength"),
        ("writeContext", property("namespace", Value::Null), "writeContext.namespace has gone"),
        ("writeContext", json!({"required": ["module"]}), "writeContext: required was"),
        ("writeObject", property("kind", json!({"type": ["string", "null"]})), "writeObject.kind: type was"),
        (
            "writeObject",
            property("verb", json!({"enum": ["create", "update", "patch", "delete", "evict"]})),
            "verb: enum",
        ),
    ] {
        assert_caught(&with(name, patch), cause);
    }
}

#[test]
fn a_document_may_gain_fields() {
    let zone = json!({"zone": {"type": "string"}});
    for (name, patch) in [
        ("lockOptions", json!({"properties": zone, "required": ["zone"]})),
        ("controller", json!({"properties": zone, "required": ["name"]})),
        ("writeContext", json!({"properties": zone, "required": ["module", "controller", "name", "zone"]})),
    ] {
        assert_eq!(with(name, patch), [""; 0]);
    }
}
