//! The forms of a manifest: as it is hashed and compared, and as it is applied.

use fleet_rules::go_json::{encode, sha256};
use fleet_rules::json::{self, annotation, members, remove};
use fleet_rules::member::{hub_fields, last_applied};
use fleet_rules::{ResourceId, V1BETA1};
use serde_json::{Map, Value, json};
use wasmfleet_sdk::{OwnerReference, Result};

const RESERVED_KEYS: [&str; 3] = ["kubernetes.io/", "k8s.io/", "kubernetes-fleet.io/"];

/// Leaves out what each cluster has its own way, exactly as KubeFleet does.
pub fn normalised(mut object: Value) -> Value {
    json::strip(&mut object, &[]);
    remove(&mut object, "/metadata", &["name", "namespace", "generateName", "deletionGracePeriodSeconds"]);
    for template in ["/spec/template/metadata", "/spec/jobTemplate/spec/template/metadata"] {
        remove(&mut object, template, &["creationTimestamp"]);
    }
    let metadata = &mut object["metadata"];
    for field in ["labels", "annotations"] {
        let own =
            members(&metadata[field]).filter(|(key, _)| !RESERVED_KEYS.iter().any(|reserved| key.contains(reserved)));
        metadata[field] = own.map(|(key, value)| (key.clone(), value.clone())).collect::<Map<_, _>>().into();
    }
    for field in ["finalizers", "managedFields", "ownerReferences"] {
        metadata[field] = json!([]);
    }
    object
}

/// Without what is only true of the hub.
pub fn cleaned(manifest: &Value) -> Value {
    let mut object = manifest.clone();
    hub_fields::strip(&mut object, &ResourceId::of(manifest));
    let annotations = [
        V1BETA1.hash_annotation,
        V1BETA1.last_applied_annotation,
        "kubectl.kubernetes.io/last-applied-configuration",
        "deployment.kubernetes.io/revision",
    ];
    json::strip(&mut object, &annotations);
    remove(&mut object, "/metadata", &["ownerReferences"]);
    object
}

/// The object that the member is to have, without its last-applied annotation.
pub fn desired(manifest: &Value, ours: &OwnerReference) -> Result<Value> {
    let mut object = cleaned(manifest);
    last_applied::annotate(&mut object, V1BETA1.hash_annotation, &sha256(&encode(&normalised(manifest.clone()))))?;
    object["metadata"]["ownerReferences"] = json!([ours]);
    Ok(object)
}

/// Whether both come from the same manifest.
pub fn has_same_hash(one: &Value, other: &Value) -> bool {
    annotation(one, V1BETA1.hash_annotation) == annotation(other, V1BETA1.hash_annotation)
}

/// All of an object that a write is worth changing.
pub fn essence(object: &Value) -> Value {
    let mut essence = object.clone();
    json::strip(&mut essence, &[V1BETA1.last_applied_annotation]);
    essence
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_and_the_record_are_kubefleets() {
        let ours = OwnerReference {
            block_owner_deletion: Some(true),
            name: "demo-work".into(),
            uid: "00000000-0000-0000-0000-000000000001".into(),
            ..V1BETA1.applied_works.reference(&Default::default())
        };
        let hash = |manifest: &Value| {
            annotation(&desired(manifest, &ours).unwrap(), V1BETA1.hash_annotation).unwrap().to_owned()
        };
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "any"}, "spec": {}});
        assert_eq!(hash(&namespace), "08a19eb5a085293fdc5b9e252422e44002e5cfeea1ae3cb303ce1a6537d97c69");

        let metadata =
            json!({"name": "cfg", "namespace": "app", "labels": {"app": "web", "app.kubernetes.io/name": "web"}});
        let manifest = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"a": "x<y"}});
        assert_eq!(hash(&manifest), "b3f5501bd9e6fe5fab20badd3b7f2eb08028417c635ec2b44c4f931d13c69ef4");
        let mut object = desired(&manifest, &ours).unwrap();
        last_applied::add(&mut object, &Value::Null, &V1BETA1).unwrap();
        let recorded = annotation(&object, V1BETA1.last_applied_annotation).unwrap();
        assert!(recorded.len() == 462 && recorded.ends_with("0001\"}]}}\n"), "{recorded}");
    }
}
