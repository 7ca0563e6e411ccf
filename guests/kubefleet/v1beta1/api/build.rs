//! Expands the files in schemas/ into one CustomResourceDefinition for each kind.
//!
//! The kinds share most of their schemas, and every version of a kind has the same one. The files are read as a single
//! YAML document, so that each can use the anchors of those before it.

use std::path::Path;
use std::{env, fs};

use serde_json::{Value, json};

const FILES: [&str; 9] =
    ["common", "members", "policies", "placements", "snapshots", "works", "overrides", "runs", "evictions"];

fn main() {
    println!("cargo::rerun-if-changed=schemas");
    let text =
        FILES.map(|name| fs::read_to_string(format!("schemas/{name}.yaml")).expect("the file is there")).concat();
    let document: Value = serde_saphyr::from_str(&text).unwrap_or_else(|error| panic!("{error}"));
    let out = env::var("OUT_DIR").expect("cargo sets it");
    for (kind, entry) in document.as_object().into_iter().flatten() {
        if kind.starts_with(char::is_uppercase) {
            let path = Path::new(&out).join(kind).with_extension("json");
            fs::write(path, definition(kind, entry).to_string()).expect("OUT_DIR is writable");
        }
    }
}

/// The last of an entry's `versions` is the stored one.
fn definition(kind: &str, entry: &Value) -> Value {
    let singular = kind.to_lowercase();
    let plural = match singular.strip_suffix('y') {
        Some(stem) => format!("{stem}ies"),
        None if singular.ends_with('s') => format!("{singular}es"),
        None => format!("{singular}s"),
    };
    let mut names = json!({"kind": kind, "listKind": format!("{kind}List"), "plural": plural, "singular": singular});
    for field in ["shortNames", "categories"].into_iter().filter(|field| entry[field].is_array()) {
        names[field] = entry[field].clone();
    }
    let mut schema = entry["schema"].clone();
    schema["type"] = json!("object");
    for (field, json_type) in [("apiVersion", "string"), ("kind", "string"), ("metadata", "object")] {
        schema["properties"][field] = json!({"type": json_type});
    }
    let served = entry["versions"].as_array().expect("each kind has versions");
    let version = |name: &Value| {
        let mut version = json!({"name": name, "served": true, "storage": Some(name) == served.last()});
        version["schema"]["openAPIV3Schema"] = schema.clone();
        if schema["properties"]["status"].is_object() {
            version["subresources"] = json!({"status": {}});
        }
        if entry["columns"].is_array() {
            version["additionalPrinterColumns"] = entry["columns"].clone();
        }
        version
    };
    let group = entry["group"].as_str().expect("each kind has a group");
    let versions: Vec<_> = served.iter().map(version).collect();
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {"group": group, "scope": entry["scope"], "names": names, "versions": versions},
    })
}
