//! The chart's values and their defaults. An end-to-end test checks that the templates still heed them.

use std::path::Path;

use serde_json::{Value, json};

use super::planted;
use super::schema::{Author, changes, resolved};
use crate::releases::{assert_caught, assert_kept, document, releases, repository, text};

/// The changes that users gain by. The changelog must have the step for each, which names the value.
const ANNOUNCED: [(&str, &str); 1] = [("resources.limits.memory", r#"was "1536Mi" by default, and is "3Gi""#)];

fn chart(folder: &Path) -> Value {
    let schema = document(&folder.join("values.schema.json"));
    json!({"schema": resolved(&schema, &schema), "defaults": document(&folder.join("values.yaml"))})
}

fn other_defaults(path: &str, old: &Value, new: &Value) -> Vec<String> {
    match old.as_object().filter(|members| !members.is_empty()) {
        Some(members) => {
            members.iter().flat_map(|(name, was)| other_defaults(&format!("{path}.{name}"), was, &new[name])).collect()
        }
        None => Vec::from_iter((old != new).then(|| format!("{path} was {old} by default, and is {new}"))),
    }
}

fn breaks(old: &Value, new: &Value) -> Vec<String> {
    let mut found = changes("values", &old["schema"], &new["schema"], Author::User);
    found.extend(other_defaults("values", &old["defaults"], &new["defaults"]));
    found
}

#[test]
fn the_chart_takes_the_values_of_each_release_and_has_their_defaults() {
    for release in releases() {
        let mut found = breaks(&chart(&release.join("chart")), &chart(&repository().join("deploy/chart")));
        for (value, change) in ANNOUNCED {
            assert!(text(&repository().join("CHANGELOG.md")).contains(&format!("`{value}`")), "{value} has no step");
            found.retain(|other| *other != format!("values.{value} {change}"));
        }
        assert_kept(&release, &found);
    }
}

fn with(pointer: &str, patch: Value) -> Vec<String> {
    let old = chart(&repository().join("tests/compat/golden/0.1/chart"));
    breaks(&old, &planted(&old, pointer, &patch))
}

#[test]
fn a_breaking_change_to_the_values_is_caught() {
    for (pointer, patch, cause) in [
        ("/schema/properties", json!({"replicas": null, "replicaCount": {}}), "values.replicas has gone"),
        ("/schema", json!({"required": ["role", "image", "global"]}), "values: required was"),
        ("/schema/properties/role", json!({"enum": ["hub", "member"]}), "values.role: enum was"),
        ("/schema/properties/replicas", json!({"minimum": 1}), "values.replicas: minimum was 0"),
        ("/schema/properties/cache/properties/sizeLimit", json!({"type": "string"}), "sizeLimit: type was"),
        (
            "/schema/properties/modules/additionalProperties/properties",
            json!({"crds": null}),
            "modules[*].crds has gone",
        ),
        ("/schema/properties/affinity", json!({"additionalProperties": {"type": "string"}}), "affinity[*]: type"),
        ("/defaults/rbac", json!({"create": false}), "values.rbac.create was true by default"),
        ("/defaults/nodeSelector", json!({"pool": "system"}), "values.nodeSelector was {} by default"),
    ] {
        assert_caught(&with(pointer, patch), cause);
    }
}

#[test]
fn the_chart_may_gain_values() {
    let schema = json!({"properties": {"log": {"properties": {"colour": {"type": "boolean"}}}}});
    assert_eq!(with("", json!({"schema": schema, "defaults": {"log": {"colour": false}}})), [""; 0]);
}
