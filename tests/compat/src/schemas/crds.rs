//! The Module and every other kind that the host or a bundled module installs.

use std::path::Path;

use serde_json::{Value, json};

use super::planted;
use super::schema::{Author, changes};
use crate::releases::{assert_caught, assert_kept, document, entries, objects, releases, repository};
use wasmfleet_engine::crd_incompatibility;

fn current() -> Vec<Value> {
    let generated = fleet_v1beta1::crds::all().map(|crd| serde_json::from_str(crd).unwrap());
    ["guests", "host"].iter().flat_map(|folder| crds_below(&repository().join(folder))).chain(generated).collect()
}

fn crds_below(folder: &Path) -> Vec<Value> {
    if folder.ends_with("crds") {
        return entries(folder).iter().map(|file| document(file)).collect();
    }
    entries(folder).iter().filter(|path| path.is_dir()).flat_map(|path| crds_below(path)).collect()
}

fn released(release: &Path) -> Vec<Value> {
    objects(&release.join("stored/crds.jsonl"))
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The host's own test says whether it would upgrade the CRD at all. A release has to keep more than that.
fn breaks(old: &Value, current: &[Value]) -> Vec<String> {
    let name = old["metadata"]["name"].as_str().unwrap();
    let Some(new) = current.iter().find(|new| new["metadata"]["name"] == name) else {
        return vec![format!("{name} has gone")];
    };
    let mut found = Vec::from_iter(crd_incompatibility(old, new).map(|cause| format!("{name}: {cause}")));
    for names in ["shortNames", "categories"] {
        let lost =
            list(&old["spec"]["names"][names]).iter().filter(|one| !list(&new["spec"]["names"][names]).contains(one));
        found.extend(lost.map(|one| format!("{name} is no longer called {one}")));
    }
    for was in list(&old["spec"]["versions"]) {
        for is in list(&new["spec"]["versions"]).iter().filter(|is| is["name"] == was["name"]) {
            let [was, is] = [was, is].map(|version| &version["schema"]["openAPIV3Schema"]);
            found.extend(changes(name, was, is, Author::User));
        }
    }
    found
}

#[test]
fn every_crd_takes_and_keeps_what_it_did_in_each_release() {
    let current = current();
    for release in releases() {
        assert_kept(&release, &released(&release).iter().flat_map(|old| breaks(old, &current)).collect::<Vec<_>>());
    }
}

const VERSION: &str = "/spec/versions/0";
const SPEC: &str = "/spec/versions/0/schema/openAPIV3Schema/properties/spec";

fn with_modules(pointer: &str, patch: &Value) -> Vec<String> {
    let crds = released(&repository().join("tests/compat/golden/0.1"));
    let old = crds.iter().find(|crd| crd["spec"]["names"]["kind"] == "Module").unwrap();
    breaks(old, &[planted(old, pointer, patch)])
}

fn field(path: &str) -> String {
    path.split('.').fold(SPEC.into(), |pointer, name| format!("{pointer}/properties/{name}"))
}

#[test]
fn a_breaking_change_to_a_crd_is_caught() {
    for (pointer, patch, cause) in [
        ("/metadata".into(), json!({"name": "plugins.wasmfleet.dev"}), "modules.wasmfleet.dev has gone"),
        ("/spec".into(), json!({"scope": "Namespaced"}), "it changes /spec/scope"),
        (VERSION.into(), json!({"name": "v1"}), "it lacks the version v1alpha1"),
        (VERSION.into(), json!({"subresources": null}), "status subresource"),
        (SPEC.into(), json!({"properties": {"suspend": null}}), "spec.suspend has gone"),
        (SPEC.into(), json!({"required": ["source", "limits"]}), "newly requires \"limits\""),
        (SPEC.into(), json!({"x-kubernetes-validations": [{"rule": "has(self.limits)"}]}), "validations was null"),
        (field("suspend"), json!({"type": "string"}), "the type of v1alpha1.spec.suspend"),
        (field("crds"), json!({"enum": ["Create", "Skip"]}), "fewer values"),
        (field("crds"), json!({"default": "Adopt"}), "spec.crds: default was \"Create\""),
        (field("config"), json!({"x-kubernetes-preserve-unknown-fields": null}), "spec.config.*"),
        (field("source"), json!({"x-kubernetes-map-type": null}), "map-type was \"atomic\""),
        (field("permissions"), json!({"maxItems": 64}), "spec.permissions: maxItems was 256"),
        (
            field("permissions"),
            json!({"items": {"properties": {"cluster": {"maxLength": 8}}}}),
            "[*].cluster: maxLength",
        ),
        (field("limits.concurrency"), json!({"minimum": 2}), "concurrency: minimum was 1"),
        (field("limits.timeout"), json!({"pattern": "^[0-9]+s$"}), "timeout: pattern was"),
    ] {
        assert_caught(&with_modules(&pointer, &patch), cause);
    }
}

#[test]
fn a_crd_may_gain_fields_values_and_room() {
    for (pointer, patch) in [
        (SPEC.into(), json!({"description": "Reworded", "properties": {"zone": {"type": "string", "maxLength": 8}}})),
        (
            SPEC.into(),
            json!({"required": ["source", "zone"], "properties": {"zone": {"type": "string", "default": "a"}}}),
        ),
        (field("crds"), json!({"enum": ["Create", "Adopt", "Skip", "Check"]})),
        (field("permissions"), json!({"maxItems": 512})),
        (field("limits.timeout"), json!({"pattern": null})),
    ] {
        assert_eq!(with_modules(&pointer, &patch), [""; 0]);
    }
}
