//! Generates work-applier's table of patch strategies from a real API server's OpenAPI.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use crate::support::stage::plane;
use crate::support::{items, repository};

const TABLE: &str = "guests/fleet-rules/merge-keys.json";
const BUILT_IN: &str = "io.k8s.api.";
const STRATEGY: &str = "x-kubernetes-patch-strategy";

fn type_of(field: &Value) -> Option<&str> {
    field["$ref"].as_str().or(field["items"]["$ref"].as_str())?.strip_prefix("#/definitions/")
}

/// A status is never applied.
fn fields(definition: &Value) -> impl Iterator<Item = (&String, &Value)> {
    definition["properties"].as_object().into_iter().flatten().filter(|(name, _)| *name != "status")
}

fn table(definitions: &Map<String, Value>) -> String {
    let own = || {
        definitions.iter().filter(|(name, definition)| {
            (name.starts_with(BUILT_IN) || name.ends_with(".ObjectMeta"))
                && !(name.ends_with("List") && definition["properties"]["items"].is_object())
                && !name.ends_with("Status")
        })
    };
    let matters = |field: &Value, leading: &BTreeSet<&str>| {
        field[STRATEGY].is_string() || type_of(field).is_some_and(|name| leading.contains(name))
    };
    let mut leading = BTreeSet::new();
    while let Some((name, _)) = own().find(|(name, definition)| {
        !leading.contains(name.as_str()) && fields(definition).any(|(_, field)| matters(field, &leading))
    }) {
        leading.insert(name.as_str());
    }

    let short =
        |name: &str| name.trim_start_matches(BUILT_IN).trim_start_matches("io.k8s.apimachinery.pkg.apis.").to_owned();
    let (mut kinds, mut types) = (Vec::new(), Vec::new());
    for (name, definition) in own().filter(|(name, _)| leading.contains(name.as_str())) {
        for served in items(&definition["x-kubernetes-group-version-kind"]) {
            let [group, version, kind] = ["group", "version", "kind"].map(|part| served[part].as_str().unwrap());
            kinds.push(format!(
                "\"{} {kind}\": {}",
                format!("{group}/{version}").trim_start_matches('/'),
                json!(short(name))
            ));
        }
        let entry = |(name, field): (&String, &Value)| {
            let inner = json!(type_of(field).filter(|name| leading.contains(name)).map(short));
            let parts = [
                ("strategy", field[STRATEGY].clone()),
                ("key", field["x-kubernetes-patch-merge-key"].clone()),
                ("type", inner),
            ];
            (name.clone(), parts.into_iter().filter(|(_, value)| !value.is_null()).collect::<Value>())
        };
        types.push(format!(
            "{}: {}",
            json!(short(name)),
            fields(definition).filter(|(_, field)| matters(field, &leading)).map(entry).collect::<Value>()
        ));
    }
    format!("{{\"kinds\": {{\n{}\n}}, \"types\": {{\n{}\n}}}}\n", kinds.join(",\n"), types.join(",\n"))
}

#[tokio::test]
async fn the_table_of_merge_keys_is_the_api_servers() {
    let openapi: Value = serde_json::from_str(&plane().await.kubectl(&["get", "--raw", "/openapi/v2"]).await).unwrap();
    let (path, current) = (repository().join(TABLE), table(openapi["definitions"].as_object().unwrap()));
    if std::env::var_os("WASMFLEET_REGENERATE").is_some() {
        std::fs::write(&path, &current).unwrap();
    }
    assert!(
        std::fs::read_to_string(&path).unwrap() == current,
        "{TABLE} is outdated: WASMFLEET_REGENERATE=1 make e2e ONLY=merge_keys"
    );
}
