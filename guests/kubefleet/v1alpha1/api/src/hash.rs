//! The hashes of KubeFleet's v1alpha1 API.

use fleet_rules::go_json::{encode, sha256};
use serde_json::Value;

use crate::V1ALPHA1;

/// The hash of a manifest that has its owner reference.
pub fn of_manifest(manifest: &Value) -> String {
    let mut manifest = manifest.clone();
    fleet_rules::json::strip(&mut manifest, &[V1ALPHA1.hash_annotation, V1ALPHA1.last_applied_annotation]);
    sha256(&encode(&manifest))
}

/// The hash of a Work's `spec.workload`.
pub fn of_workload(manifests: &[Value]) -> String {
    let manifests: Vec<_> = manifests.iter().map(encode).collect();
    sha256(&format!(r#"{{"manifests":[{}]}}"#, manifests.join(",")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn config_map() -> Value {
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "cfg", "namespace": "app"}, "data": {"a": "x<y&z>é\n", "B": "1"}})
    }

    #[test]
    fn the_workload_hash_is_kubefleets() {
        let metadata = json!({"name": "app", "labels": {"kubernetes.io/metadata.name": "app"}});
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata, "spec": {"finalizers": ["kubernetes"]}});
        assert_eq!(
            of_workload(&[namespace, config_map()]),
            "84ad964b5d82c6457807e8a6b84f587a71edfb4c0cadc83d699695ddaa6ad6ff"
        );
    }

    #[test]
    fn the_manifest_hash_is_kubefleets_and_ignores_what_servers_and_the_applier_add() {
        let mut manifest = config_map();
        manifest["metadata"]["ownerReferences"] = json!([{
            "apiVersion": "multicluster.x-k8s.io/v1alpha1", "kind": "AppliedWork", "name": "demo",
            "uid": "00000000-0000-0000-0000-000000000001", "blockOwnerDeletion": false,
        }]);
        let expected = "b76d129335a2031db061f03fbeeed833a6244412f590faf467a5467bed527de7";
        assert_eq!(of_manifest(&manifest), expected);
        manifest["status"] = json!({"a": 1});
        manifest["metadata"]["uid"] = json!("u");
        manifest["metadata"]["annotations"] =
            json!({V1ALPHA1.hash_annotation: "h", V1ALPHA1.last_applied_annotation: "{}"});
        assert_eq!(of_manifest(&manifest), expected);
    }
}
