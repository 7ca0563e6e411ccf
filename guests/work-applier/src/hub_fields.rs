//! What a hub's object carries that is only true of the hub. It stays in the Work and its hashes, and off the member.

use fleet_api::hash::remove;
use fleet_api::split_api_version;
use serde_json::Value;

const BOUND_BY_CONTROLLER: &str = "pv.kubernetes.io/bound-by-controller";

/// By group and kind. The member's own controllers write theirs.
fn computed_annotations(group: &str, kind: &str) -> &'static [&'static str] {
    match (group, kind) {
        ("apps", "Deployment" | "ReplicaSet") => &[
            "deployment.kubernetes.io/revision",
            "deployment.kubernetes.io/revision-history",
            "deployment.kubernetes.io/desired-replicas",
            "deployment.kubernetes.io/max-replicas",
        ],
        ("apps", "DaemonSet") => &["deprecated.daemonset.template.generation"],
        ("batch", "Job") => &["batch.kubernetes.io/job-tracking"],
        ("", "ConfigMap" | "Endpoints") => &["control-plane.alpha.kubernetes.io/leader"],
        ("", "PersistentVolumeClaim") => &[
            BOUND_BY_CONTROLLER,
            "pv.kubernetes.io/bind-completed",
            "pv.kubernetes.io/migrated-to",
            "volume.kubernetes.io/selected-node",
            "volume.kubernetes.io/storage-provisioner",
            "volume.beta.kubernetes.io/storage-provisioner",
            "volume.kubernetes.io/storage-resizer",
        ],
        ("", "PersistentVolume") => &[
            BOUND_BY_CONTROLLER,
            "pv.kubernetes.io/migrated-to",
            "pv.kubernetes.io/provisioned-by",
            "volume.kubernetes.io/provisioner-deletion-secret-name",
            "volume.kubernetes.io/provisioner-deletion-secret-namespace",
        ],
        _ => &[],
    }
}

/// For a manifest, and alike for the last applied one: what is left out must not read as dropped.
pub fn strip(object: &mut Value, api_version: &str, kind: &str) {
    let (group, _) = split_api_version(api_version);
    let bound_by_controller = !object["metadata"]["annotations"][BOUND_BY_CONTROLLER].is_null();
    remove(object, "/metadata", &["finalizers", "deletionGracePeriodSeconds"]);
    remove(object, "/metadata/annotations", computed_annotations(group, kind));
    match (group, kind) {
        ("", "Namespace") => remove(object, "/spec", &["finalizers"]),
        ("", "PersistentVolumeClaim") if bound_by_controller => remove(object, "/spec", &["volumeName"]),
        ("", "PersistentVolume") if bound_by_controller => remove(object, "/spec", &["claimRef"]),
        ("", "PersistentVolume") => remove(object, "/spec/claimRef", &["uid", "resourceVersion"]),
        ("", "Pod") => remove(object, "/spec", &["nodeName", "priority", "preemptionPolicy", "overhead"]),
        ("", "ServiceAccount") => {
            let prefix = format!("{}-token-", object["metadata"]["name"].as_str().unwrap_or_default());
            let is_generated = |secret: &Value| {
                secret["name"]
                    .as_str()
                    .and_then(|name| name.strip_prefix(&prefix))
                    .is_some_and(|suffix| suffix.len() == 5)
            };
            if let Some(Value::Array(secrets)) = object.get_mut("secrets") {
                secrets.retain(|secret| !is_generated(secret));
            }
        }
        ("batch", "Job") if object["spec"]["manualSelector"] != true => {
            remove(object, "/spec", &["selector"]);
            remove(object, "/metadata/labels", &["controller-uid", "batch.kubernetes.io/controller-uid"]);
        }
        ("rbac.authorization.k8s.io", "ClusterRole") if object["aggregationRule"].is_object() => {
            remove(object, "", &["rules"])
        }
        _ => {}
    }
}

/// The hub fills in a Service's `ipFamilies`, but a user may have chosen them too. So a new Service is tried with them
/// first, and an existing one keeps its own. Returns whether there were any.
pub fn strip_ip_families(object: &mut Value, api_version: &str, kind: &str) -> bool {
    let spec =
        object.get_mut("spec").and_then(Value::as_object_mut).filter(|_| (api_version, kind) == ("v1", "Service"));
    spec.and_then(|spec| spec.remove("ipFamilies")).is_some()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn stripped(kind: &str, mut object: Value) -> Value {
        strip(&mut object, if kind == "Job" { "batch/v1" } else { "v1" }, kind);
        object
    }

    #[test]
    fn a_binding_that_the_user_made_stays_and_one_that_the_hub_made_goes() {
        let bound = |spec: &Value| json!({"metadata": {"annotations": {BOUND_BY_CONTROLLER: "yes"}}, "spec": spec});
        let (claim, volume) =
            (json!({"volumeName": "v"}), json!({"claimRef": {"name": "c", "uid": "u", "resourceVersion": "1"}}));
        assert_eq!(stripped("PersistentVolumeClaim", json!({"spec": claim}))["spec"], claim);
        assert_eq!(stripped("PersistentVolumeClaim", bound(&claim))["spec"], json!({}));
        assert_eq!(stripped("PersistentVolume", json!({"spec": volume}))["spec"], json!({"claimRef": {"name": "c"}}));
        assert_eq!(stripped("PersistentVolume", bound(&volume)), json!({"metadata": {"annotations": {}}, "spec": {}}));
    }

    #[test]
    fn only_generated_tokens_selectors_and_scheduling_go() {
        let account =
            json!({"metadata": {"name": "a"}, "secrets": [{"name": "a-token-x7k2p"}, {"name": "a-token-registry"}]});
        assert_eq!(stripped("ServiceAccount", account)["secrets"], json!([{"name": "a-token-registry"}]));
        let job = |manual| json!({"metadata": {"labels": {"controller-uid": "u"}}, "spec": {"manualSelector": manual, "selector": {}}});
        assert_eq!(stripped("Job", job(true)), job(true));
        assert_eq!(stripped("Job", job(false)), json!({"metadata": {"labels": {}}, "spec": {"manualSelector": false}}));
        assert_eq!(
            stripped("Pod", json!({"spec": {"nodeName": "n", "priority": 1, "hostname": "h"}})),
            json!({"spec": {"hostname": "h"}})
        );
    }
}
