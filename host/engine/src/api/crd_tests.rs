//! Checks that the Module's CRD and its Rust types agree. A field that only the types have would be pruned by the API
//! server, and one that only the CRD has would be ignored.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::*;

fn schema() -> Value {
    let crd: Value = serde_saphyr::from_str(include_str!("../../crds/modules.yaml")).unwrap();
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"].clone()
}

/// A value with every field of the schema, none of them empty. `choice` picks among the alternatives of each part.
fn sample(root: &Value, name: &str, schema: &Value, choice: usize) -> Value {
    let below = |name: &str, schema: &Value| sample(root, name, schema, choice);
    if let Some(values) = schema["enum"].as_array() {
        return values[choice % values.len()].clone();
    } else if let Some(fields) = schema["properties"].as_object() {
        let is_one_of = schema["maxProperties"] == 1;
        let chosen = fields.iter().enumerate().filter(|(index, _)| !is_one_of || *index == choice % fields.len());
        return chosen.map(|(_, (name, field))| (name.clone(), below(name, field))).collect();
    }
    let spec = &root["spec"]["properties"];
    match (name, schema["type"].as_str()) {
        (_, Some("array")) => json!([below("", &schema["items"])]),
        (_, Some("boolean")) => json!(true),
        (_, Some("integer")) => json!(1),
        // The status leaves these open, so that a later release can add to them.
        ("lastGoodIs", _) => json!(LastGoodIs::Unproven),
        ("revision", Some("object")) => below("", &spec["candidate"]),
        ("probation", _) => below("", &spec["probation"]),
        ("within", _) => {
            ["connections", "permissions", "http"].iter().map(|name| (*name, below("", &spec[name]))).collect()
        }
        (_, Some("object")) => json!({"name": "text"}),
        _ => json!("text"),
    }
}

/// What the types would lose of a Module, and which of their fields it leaves empty.
fn disagreements(root: &Value) -> Vec<String> {
    let mut found = Vec::new();
    for choice in 0..10 {
        let [spec, status] = ["spec", "status"].map(|part| sample(root, part, &root[part], choice));
        let given = json!({"metadata": {}, "spec": spec, "status": status});
        let module = match Module::deserialize(&given) {
            Ok(module) => module,
            Err(error) => return vec![error.to_string()],
        };
        let kept = json!({"metadata": {}, "spec": module.spec, "status": module.status});
        for (pointer, value, _) in crate::util::diff::differing_fields(&given, &kept) {
            // This default is left out when it is written.
            if *value != json!(FailurePolicy::Fail) {
                found.push(format!("{pointer} is not kept"));
            }
        }
        for line in format!("{:#?}\n{:#?}", module.spec, module.status).lines().map(str::trim) {
            let is_empty =
                ["None", "[]", "{}", "false", "0", "\"\""].iter().any(|empty| line.ends_with(&format!(": {empty},")));
            if is_empty && !["unreadable: None,", "calls: None,"].contains(&line) {
                found.push(format!("the CRD lacks {line}"));
            }
        }
    }
    found
}

#[test]
fn the_crd_and_the_types_have_the_same_fields() {
    assert_eq!(disagreements(&schema()), [""; 0]);
}

#[test]
fn a_field_that_only_one_of_them_has_is_caught() {
    for (part, field, planted, cause) in [
        ("spec", "later", json!({"type": "string"}), "/spec/later is not kept"),
        ("status", "later", json!({"type": "string"}), "/status/later is not kept"),
        ("spec", "logLevel", Value::Null, "the CRD lacks log_level"),
        ("status", "lastTrap", json!({"properties": {"time": null}}), "the CRD lacks time"),
        ("spec", "suspend", json!({"type": "string"}), "invalid type"),
    ] {
        let mut root = schema();
        json_patch::merge(&mut root, &json!({part: {"properties": {field: planted}}}));
        let found = disagreements(&root);
        assert!(found.iter().any(|line| line.contains(cause)), "{cause}: {found:?}");
    }
}

/// The variants that serde names when it meets an unknown one.
fn variants<T: DeserializeOwned>() -> Value {
    let error = serde_json::from_value::<T>(json!("?")).err().unwrap().to_string();
    error.split('`').skip(3).step_by(2).collect()
}

#[test]
fn the_crd_and_the_types_have_the_same_choices() {
    let root = schema();
    let spec = &root["spec"]["properties"];
    let status = &root["status"]["properties"];
    assert_eq!(spec["crds"]["enum"], variants::<CrdPolicy>());
    assert_eq!(spec["logLevel"]["enum"], variants::<LogLevel>());
    assert_eq!(spec["recording"]["properties"]["passes"]["enum"], variants::<Recorded>());
    assert_eq!(spec["policies"]["items"]["properties"]["failurePolicy"]["enum"], variants::<FailurePolicy>());
    assert_eq!(status["conditions"]["items"]["properties"]["status"]["enum"], variants::<Truth>());
    assert_eq!(status["history"]["items"]["properties"]["outcome"]["enum"], variants::<Outcome>());
    let mut sources: Vec<String> = serde_json::from_value(variants::<Source>()).unwrap();
    sources.sort();
    assert!(spec["source"]["properties"].as_object().unwrap().keys().eq(&sources));
}
