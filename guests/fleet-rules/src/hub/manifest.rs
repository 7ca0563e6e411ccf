//! From an object of the hub to a manifest: what is cleaned off, and in which order manifests go.

use serde_json::Value;

use super::authorship::Written;
use super::stays_behind;
use crate::ResourceId;
use crate::json::{items_mut, remove, strip};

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

/// Removes the fields that the hub filled in, and keeps all that a user wrote.
pub fn clean(mut object: Value, written: &Written) -> Value {
    strip_filled_in(&mut object, written);
    clean_any_kind(object)
}

/// Cleans an object exactly as KubeFleet and release 0.1 do, because the result goes into KubeFleet's hashes.
pub fn clean_as_kubefleet(mut object: Value) -> Value {
    if ResourceId::of(&object).group_kind() == ("", "Service") {
        strip_filled_in(&mut object, &Written::default());
    }
    clean_any_kind(object)
}

/// Removes the addresses, ports, classes and tokens that the hub chose. A member chooses its own.
pub fn strip_filled_in(object: &mut Value, written: &Written) {
    let filled_in = match ResourceId::of(object).group_kind() {
        ("", "Service") => {
            if object["spec"]["clusterIP"] != "None" && !written.has("clusterIP") && !written.has("clusterIPs") {
                remove(object, "/spec", &["clusterIP", "clusterIPs"]);
            }
            for port in items_mut(object, "/spec/ports").iter_mut().filter(|port| !written.has_node_port(port)) {
                remove(port, "", &["nodePort"]);
            }
            "healthCheckNodePort"
        }
        ("", "PersistentVolumeClaim") => "storageClassName",
        ("networking.k8s.io", "Ingress") => "ingressClassName",
        ("", "Secret") if stays_behind::is_token(object) => return strip_token(object),
        _ => return,
    };
    if !written.has(filled_in) {
        remove(object, "/spec", &[filled_in]);
    }
}

/// An earlier release placed the hub's default class. Taking it off would leave the member's Ingress with none, so it
/// stays for as long as the hub's has it.
pub fn keep_placed_class(manifest: &mut Value, on_the_hub: &Value, placed: &Value) {
    let class = &on_the_hub["spec"]["ingressClassName"];
    if manifest["kind"] == "Ingress" && class.is_string() && placed["spec"]["ingressClassName"] == *class {
        manifest["spec"]["ingressClassName"] = class.clone();
    }
}

/// The user asked for a token, and each cluster issues its own. The hub's must never reach a member.
fn strip_token(secret: &mut Value) {
    remove(secret, "/data", &["token", "ca.crt", "service-ca.crt", "namespace"]);
    if crate::json::members(&secret["data"]).next().is_none() {
        remove(secret, "", &["data"]);
    }
    remove(secret, "/metadata/annotations", &["kubernetes.io/service-account.uid"]);
    let usage = ["kubernetes.io/legacy-token-last-used", "kubernetes.io/legacy-token-invalid-since"];
    remove(secret, "/metadata/labels", &usage);
}

fn clean_any_kind(mut object: Value) -> Value {
    strip(&mut object, &["kubectl.kubernetes.io/last-applied-configuration"]);
    remove(&mut object, "/metadata", &["ownerReferences"]);
    if object["apiVersion"] == "batch/v1" && object["kind"] == "Job" && object["spec"]["manualSelector"] != true {
        for labels in ["/spec/selector/matchLabels", "/spec/template/metadata/labels"] {
            remove(&mut object, labels, &["controller-uid", "batch.kubernetes.io/controller-uid"]);
        }
        remove(&mut object, "/spec/template/metadata", &["creationTimestamp"]);
    }
    object
}

pub type Rank = (usize, String, String);

/// Manifests are sorted by this.
pub fn order(id: &ResourceId) -> Rank {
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
            clean_as_kubefleet(json!({"apiVersion": "v1", "kind": "Service", "metadata": {}, "spec": spec}))["spec"]
                .clone()
        };
        assert_eq!(cleaned("10.0.0.1"), json!({"ports": [{"port": 80}]}));
        assert_eq!(cleaned("None"), json!({"clusterIP": "None", "clusterIPs": ["None"], "ports": [{"port": 80}]}));
    }

    #[test]
    fn a_job_loses_its_generated_selector_and_keeps_a_manual_one() {
        let cleaned = |manual: bool| {
            let spec = json!({"manualSelector": manual, "selector": {"matchLabels": {"controller-uid": "u"}}});
            clean_as_kubefleet(json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {}, "spec": spec}))["spec"]["selector"]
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
