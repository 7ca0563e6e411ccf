//! From an object of the hub to a manifest: what stays behind, what is cleaned off, and in which order they go.

use fleet_api::ResourceId;
use fleet_api::hash::{remove, strip};
use serde::Deserialize;
use serde_json::Value;
use wasmfleet_sdk::{ObjectMeta, View};

const KIND_ORDER: [&str; 32] = [
    "PriorityClass",
    "Namespace",
    "NetworkPolicy",
    "ResourceQuota",
    "LimitRange",
    "PodDisruptionBudget",
    "ServiceAccount",
    "Secret",
    "ConfigMap",
    "StorageClass",
    "PersistentVolume",
    "PersistentVolumeClaim",
    "CustomResourceDefinition",
    "ClusterRole",
    "ClusterRoleBinding",
    "Role",
    "RoleBinding",
    "Service",
    "DaemonSet",
    "Pod",
    "ReplicationController",
    "ReplicaSet",
    "Deployment",
    "HorizontalPodAutoscaler",
    "StatefulSet",
    "Job",
    "CronJob",
    "IngressClass",
    "Ingress",
    "APIService",
    "MutatingWebhookConfiguration",
    "ValidatingWebhookConfiguration",
];

/// What every cluster makes for itself in a namespace. Endpoints also depend on their Service, which the caller knows.
pub fn is_per_cluster(id: &ResourceId, object: &Value) -> bool {
    match (id.group.as_str(), id.kind.as_str()) {
        ("", "ConfigMap") => id.name == "kube-root-ca.crt",
        ("", "ServiceAccount") => id.name == "default",
        ("", "Secret") => object["type"] == "kubernetes.io/service-account-token",
        ("discovery.k8s.io", "EndpointSlice") => {
            object["metadata"]["labels"]["endpointslice.kubernetes.io/managed-by"].is_string()
        }
        _ => false,
    }
}

/// What the hub's stock controllers generate from another object, as the member's will.
pub fn is_generated(id: &ResourceId, object: &Value) -> bool {
    let generators: &[&str] = match (id.group.as_str(), id.kind.as_str()) {
        ("apps", "ReplicaSet") => &["Deployment"],
        ("apps", "ControllerRevision") => &["StatefulSet", "DaemonSet"],
        ("batch", "Job") => &["CronJob"],
        ("", "PersistentVolumeClaim") | ("resource.k8s.io", "ResourceClaim") => &["Pod"],
        ("storage.k8s.io", "CSIStorageCapacity") => {
            return object["metadata"]["labels"]["csi.storage.k8s.io/managed-by"].is_string();
        }
        // The label shows it even while the cache has yet to show its Service, or has already lost it.
        ("", "Endpoints") => {
            return object["metadata"]["labels"]["endpoints.kubernetes.io/managed-by"] == "endpoint-controller";
        }
        _ => return false,
    };
    object["metadata"]["ownerReferences"].as_array().into_iter().flatten().any(|owner| {
        let (group, _) = fleet_api::split_api_version(owner["apiVersion"].as_str().unwrap_or_default());
        owner["controller"] == true
            && (group == id.group || group.is_empty())
            && generators.iter().any(|kind| owner["kind"] == *kind)
    })
}

/// Whether this could be a StatefulSet's claim, which is named `TEMPLATE-SET-ORDINAL` and mostly has no owner.
pub fn is_numbered_claim(id: &ResourceId) -> bool {
    let is_numbered = id.name.rsplit_once('-').is_some_and(|(_, ordinal)| ordinal.parse::<u32>().is_ok());
    is_numbered && (id.group.as_str(), id.kind.as_str()) == ("", "PersistentVolumeClaim")
}

/// Who wrote a claim's spec. It is all that still tells once the StatefulSet has gone, and only a live read has it.
#[derive(Deserialize)]
pub struct Authorship {
    pub metadata: ObjectMeta,
}

impl View for Authorship {
    const FIELDS: &[&str] =
        &["/metadata/managedFields/*/manager", "/metadata/managedFields/*/fieldsV1/f:spec/f:accessModes"];
}

impl Authorship {
    pub fn is_by_controller(&self) -> bool {
        self.metadata.managed_fields.iter().flatten().any(|entry| {
            entry.manager.as_deref() == Some("kube-controller-manager")
                && entry.fields_v1.as_ref().is_some_and(|fields| !fields.0["f:spec"].is_null())
        })
    }
}

/// The result feeds the hashes, so these rules are KubeFleet's to the letter.
pub fn clean(mut object: Value) -> Value {
    strip(&mut object, &["kubectl.kubernetes.io/last-applied-configuration"]);
    remove(&mut object, "/metadata", &["ownerReferences"]);
    if object["apiVersion"] == "v1" && object["kind"] == "Service" {
        if object["spec"]["clusterIP"].as_str().is_some_and(|address| address != "None") {
            remove(&mut object, "/spec", &["clusterIP", "clusterIPs"]);
        }
        remove(&mut object, "/spec", &["healthCheckNodePort"]);
        for port in object.pointer_mut("/spec/ports").and_then(Value::as_array_mut).into_iter().flatten() {
            remove(port, "", &["nodePort"]);
        }
    }
    if object["apiVersion"] == "batch/v1" && object["kind"] == "Job" && object["spec"]["manualSelector"] != true {
        for labels in ["/spec/selector/matchLabels", "/spec/template/metadata/labels"] {
            remove(&mut object, labels, &["controller-uid", "batch.kubernetes.io/controller-uid"]);
        }
        remove(&mut object, "/spec/template/metadata", &["creationTimestamp"]);
    }
    object
}

/// Manifests are sorted by this.
pub fn order(id: &ResourceId) -> (usize, String, String) {
    let address = format!("{}/{}", id.namespace, id.name);
    match KIND_ORDER.iter().position(|kind| *kind == id.kind) {
        Some(rank) => (rank, id.api_version(), address),
        None => (KIND_ORDER.len(), format!("{}/{}, Kind={}", id.group, id.version, id.kind), address),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_service_loses_what_the_hub_allocated_and_a_headless_one_stays_headless() {
        let cleaned = |ip: &str| {
            let spec = json!({"clusterIP": ip, "clusterIPs": [ip], "healthCheckNodePort": 1, "ports": [{"port": 80, "nodePort": 2}]});
            clean(json!({"apiVersion": "v1", "kind": "Service", "metadata": {}, "spec": spec}))["spec"].clone()
        };
        assert_eq!(cleaned("10.0.0.1"), json!({"ports": [{"port": 80}]}));
        assert_eq!(cleaned("None"), json!({"clusterIP": "None", "clusterIPs": ["None"], "ports": [{"port": 80}]}));
    }

    #[test]
    fn a_job_loses_its_generated_selector_and_keeps_a_manual_one() {
        let cleaned = |manual: bool| {
            let spec = json!({"manualSelector": manual, "selector": {"matchLabels": {"controller-uid": "u"}}});
            clean(json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {}, "spec": spec}))["spec"]["selector"]
                .clone()
        };
        assert_eq!(cleaned(false), json!({"matchLabels": {}}));
        assert_eq!(cleaned(true), json!({"matchLabels": {"controller-uid": "u"}}));
    }

    #[test]
    fn ranked_kinds_go_first_and_the_rest_by_group_version_and_kind() {
        let id = |(api_version, kind, name): (&str, &str, &str)| {
            ResourceId::of(&json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}))
        };
        let sorted = [
            ("v1", "Namespace", "z"),
            ("a.io/v1", "Service", "z"),
            ("v1", "Service", "a"),
            ("v1", "Service", "b"),
            ("v1", "Endpoints", "a"),
            ("a.io/v1", "Apple", "a"),
        ];
        assert!(sorted.map(id).is_sorted_by_key(order));
    }
}
