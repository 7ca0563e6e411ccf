//! Turning an object into a Work's manifest.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use wasmfleet_sdk::{MetaExt, ObjectMeta};

use crate::keys::{
    ANNOTATION_RECORD, CONFLICT, LABEL_RECORD, MANAGED, OLD_WORK_ID, TEMPLATE_UID, WORK_ID, WORK_NAME, WORK_NAMESPACE,
};

/// What belongs to the cluster that an object is in.
pub const LOCAL_METADATA: [&str; 10] = [
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "generation",
    "managedFields",
    "resourceVersion",
    "selfLink",
    "uid",
    "ownerReferences",
    "finalizers",
];

/// Identifies a manifest's object. Missing fields are empty strings.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Identity<'a> {
    pub api_version: &'a str,
    pub kind: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
}

impl<'a> Identity<'a> {
    pub fn of(object: &'a Value) -> Self {
        let [api_version, kind, namespace, name] =
            [&object["apiVersion"], &object["kind"], &object["metadata"]["namespace"], &object["metadata"]["name"]]
                .map(|value| value.as_str().unwrap_or_default());
        Self { api_version, kind, namespace, name }
    }

    pub fn is_complete(self) -> bool {
        ![self.api_version, self.kind, self.name].contains(&"")
    }

    pub fn is_service(self) -> bool {
        (self.api_version, self.kind) == ("v1", "Service")
    }
}

/// An object's `labels` or `annotations`.
pub fn entries(object: &Value, field: &str) -> BTreeMap<String, Value> {
    object["metadata"][field]
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect()
}

/// `object` must have a complete identity. Preparing a manifest again changes nothing.
pub fn prepare(object: &Value, work: &ObjectMeta) -> Value {
    let (mut labels, mut annotations) = (entries(object, "labels"), entries(object, "annotations"));
    if let Some(uid) = object["metadata"].get("uid") {
        annotations.entry(TEMPLATE_UID.into()).or_insert(uid.clone());
    }
    labels.retain(|key, _| ![OLD_WORK_ID, WORK_NAMESPACE, WORK_NAME].contains(&key.as_str()));
    labels.extend([(MANAGED.into(), json!("true")), (WORK_ID.into(), json!(work.label(WORK_ID)))]);
    annotations.extend([(WORK_NAMESPACE.into(), json!(work.namespace())), (WORK_NAME.into(), json!(work.name()))]);
    annotations.extend(work.annotation(CONFLICT).map(|resolution| (CONFLICT.into(), json!(resolution))));
    let record =
        |entries: &BTreeMap<String, Value>| json!(entries.keys().map(String::as_str).collect::<Vec<_>>().join(","));
    annotations.extend([(LABEL_RECORD.into(), record(&labels)), (ANNOTATION_RECORD.into(), Value::Null)]);
    annotations.insert(ANNOTATION_RECORD.into(), record(&annotations));

    let mut manifest = object.clone();
    remove(&mut manifest, &["status"]);
    remove(&mut manifest["metadata"], &LOCAL_METADATA);
    manifest["metadata"]["labels"] = json!(labels);
    manifest["metadata"]["annotations"] = json!(annotations);
    manifest
}

pub fn remove(map: &mut Value, keys: &[&str]) {
    if let Some(map) = map.as_object_mut() {
        map.retain(|key, _| !keys.contains(&key.as_str()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_manifest_loses_what_is_the_hubs_and_records_its_own_keys() {
        let work: ObjectMeta =
            serde_json::from_value(json!({"name": "w", "namespace": "n", "labels": {WORK_ID: "1"}})).unwrap();
        let service = json!({
            "apiVersion": "v1", "kind": "Service", "status": {},
            "metadata": {"name": "s", "uid": "u", "finalizers": ["f"], "labels": {"app": "a", OLD_WORK_ID: "0"}},
            "spec": {"ports": [{"nodePort": 30000}]},
        });
        let manifest = prepare(&service, &work);
        let annotations = json!({
            TEMPLATE_UID: "u", WORK_NAME: "w", WORK_NAMESPACE: "n",
            LABEL_RECORD: format!("app,{MANAGED},{WORK_ID}"),
            ANNOTATION_RECORD: format!("{ANNOTATION_RECORD},{LABEL_RECORD},{TEMPLATE_UID},{WORK_NAME},{WORK_NAMESPACE}"),
        });
        let metadata =
            json!({"name": "s", "labels": {"app": "a", MANAGED: "true", WORK_ID: "1"}, "annotations": annotations});
        assert_eq!(
            manifest,
            json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"ports": [{"nodePort": 30000}]}})
        );
        assert_eq!(prepare(&manifest, &work), manifest);
    }
}
