//! What a hub's object carries that is only true of the hub. It stays in the Work and its hashes, and off the member.

use serde_json::{Value, json};

use crate::ResourceId;
use crate::hub::stays_behind::is_generated_token;
use crate::json::{annotation, items_mut, remove, text};

const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
/// Each asks a controller of the object's own cluster to fill in its `caBundle`.
const CA_INJECTIONS: [&str; 4] = [
    "cert-manager.io/inject-ca-from",
    "cert-manager.io/inject-ca-from-secret",
    "cert-manager.io/inject-apiserver-ca",
    "service.beta.openshift.io/inject-cabundle",
];
const BOUND_BY_CONTROLLER: &str = "pv.kubernetes.io/bound-by-controller";

/// The annotations that controllers compute for a kind. The member's own controllers write them again.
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
            "pv.kubernetes.io/migrated-to",
            PROVISIONED_BY,
            "volume.kubernetes.io/provisioner-deletion-secret-name",
            "volume.kubernetes.io/provisioner-deletion-secret-namespace",
        ],
        _ => &[],
    }
}

/// Removes the hub-only fields. Call it on the last applied manifest too, or the patch would delete those fields from
/// the member's object.
pub fn strip(object: &mut Value, id: &ResourceId) {
    let (group, kind) = id.group_kind();
    let bound_by_controller = !object["metadata"]["annotations"][BOUND_BY_CONTROLLER].is_null();
    if (group, kind) == ("", "PersistentVolume") {
        reserve_volume(object);
    }
    if CA_INJECTIONS.iter().any(|key| annotation(object, key).is_some()) {
        strip_ca_bundles(object);
    }
    remove(object, "/metadata", &["finalizers", "deletionGracePeriodSeconds"]);
    remove(object, "/metadata/annotations", computed_annotations(group, kind));
    match (group, kind) {
        ("", "Namespace") => remove(object, "/spec", &["finalizers"]),
        ("", "PersistentVolumeClaim") if bound_by_controller => remove(object, "/spec", &["volumeName"]),
        ("", "Pod") => remove(object, "/spec", &["nodeName", "priority", "preemptionPolicy", "overhead"]),
        ("", "ServiceAccount") => {
            if let Some(Value::Array(secrets)) = object.get_mut("secrets") {
                secrets.retain(|secret| !is_generated_token(text(&secret["name"]), &id.name));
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

/// A volume stays reserved for the claim of the same name. A disk that the hub uses too is never the member's to
/// delete.
fn reserve_volume(volume: &mut Value) {
    remove(volume, "/spec/claimRef", &["uid", "resourceVersion"]);
    let spec = &volume["spec"];
    if annotation(volume, PROVISIONED_BY).is_some() || (spec["csi"].is_object() && spec["claimRef"].is_object()) {
        // With this annotation, the member's controller could take the reservation off again.
        remove(volume, "/metadata/annotations", &[BOUND_BY_CONTROLLER]);
        if let Some(Value::Object(spec)) = volume.get_mut("spec") {
            spec.insert("persistentVolumeReclaimPolicy".into(), json!("Retain"));
        }
    }
}

fn strip_ca_bundles(object: &mut Value) {
    for webhook in items_mut(object, "/webhooks") {
        remove(webhook, "/clientConfig", &["caBundle"]);
    }
    remove(object, "/spec/conversion/webhook/clientConfig", &["caBundle"]);
    if object["kind"] == "APIService" {
        remove(object, "/spec", &["caBundle"]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stripped(kind: &str, mut object: Value) -> Value {
        let group = if kind == "Job" { "batch" } else { "" };
        strip(
            &mut object,
            &ResourceId { group: group.into(), kind: kind.into(), name: "a".into(), ..Default::default() },
        );
        object
    }

    #[test]
    fn a_claim_loses_the_volume_that_the_hub_chose_and_a_volume_stays_reserved() {
        let bound = |spec: &Value| json!({"metadata": {"annotations": {BOUND_BY_CONTROLLER: "yes"}}, "spec": spec});
        let (claim, volume) =
            (json!({"volumeName": "v"}), json!({"claimRef": {"name": "c", "uid": "u", "resourceVersion": "1"}}));
        assert_eq!(stripped("PersistentVolumeClaim", json!({"spec": claim}))["spec"], claim);
        assert_eq!(stripped("PersistentVolumeClaim", bound(&claim))["spec"], json!({}));
        assert_eq!(stripped("PersistentVolume", json!({"spec": volume}))["spec"], json!({"claimRef": {"name": "c"}}));
        let disk = json!({"csi": {}, "claimRef": {"name": "c", "uid": "u"}, "persistentVolumeReclaimPolicy": "Delete"});
        let spec = json!({"csi": {}, "claimRef": {"name": "c"}, "persistentVolumeReclaimPolicy": "Retain"});
        assert_eq!(stripped("PersistentVolume", bound(&disk)), json!({"metadata": {"annotations": {}}, "spec": spec}));
    }

    #[test]
    fn a_ca_bundle_goes_only_if_it_was_injected() {
        let webhooks = |annotations| {
            let object =
                json!({"metadata": {"annotations": annotations}, "webhooks": [{"clientConfig": {"caBundle": "x"}}]});
            stripped("Webhooks", object)["webhooks"][0]["clientConfig"].take()
        };
        assert_eq!(webhooks(json!({})), json!({"caBundle": "x"}));
        assert_eq!(webhooks(json!({CA_INJECTIONS[0]: "app/serving"})), json!({}));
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
