//! The objects of a placed namespace that are the hub's own.

use serde_json::Value;

use crate::json::{annotation, items, members, text};
use crate::{ResourceId, split_api_version};

const SLICE_MANAGER: &str = "endpointslice.kubernetes.io/managed-by";
/// Each cluster runs these for itself.
const SLICE_CONTROLLERS: [&str; 4] = [
    "endpointslice-controller.k8s.io",
    "endpointslicemirroring-controller.k8s.io",
    "endpointslice-dispatch-controller.karmada.io",
    "endpointslice-controller.karmada.io",
];
const TOKEN_TYPE: &str = "kubernetes.io/service-account-token";

/// What every cluster makes for itself, unless a user has written it, and Helm's records of the hub's releases.
pub fn is_the_hubs_own(id: &ResourceId, object: &Value) -> bool {
    let labels = &object["metadata"]["labels"];
    match id.group_kind() {
        // This Service and its endpoints lead to the cluster's own API server.
        ("", "Service" | "Endpoints") | ("discovery.k8s.io", "EndpointSlice")
            if (id.namespace.as_str(), id.name.as_str()) == ("default", "kubernetes") =>
        {
            true
        }
        ("", "ConfigMap") => {
            id.name == "kube-root-ca.crt" || (labels["owner"] == "helm" && id.name.starts_with("sh.helm.release.v1."))
        }
        ("", "ServiceAccount") => is_untouched_default_account(object),
        ("", "Secret") if is_token(object) => {
            is_generated_token(&id.name, annotation(object, "kubernetes.io/service-account.name").unwrap_or_default())
        }
        ("", "Secret") => object["type"] == "helm.sh/release.v1",
        ("discovery.k8s.io", "EndpointSlice") => SLICE_CONTROLLERS.contains(&text(&labels[SLICE_MANAGER])),
        _ => false,
    }
}

/// The rule that KubeFleet and release 0.1 use instead of [`is_the_hubs_own`].
pub fn is_skipped_by_kubefleet(id: &ResourceId, object: &Value) -> bool {
    match id.group_kind() {
        ("", "ConfigMap") => id.name == "kube-root-ca.crt",
        ("", "ServiceAccount") => id.name == "default",
        ("", "Secret") => is_token(object),
        ("discovery.k8s.io", "EndpointSlice") => object["metadata"]["labels"][SLICE_MANAGER].is_string(),
        _ => false,
    }
}

pub fn is_token(secret: &Value) -> bool {
    secret["type"] == TOKEN_TYPE
}

/// Whether Kubernetes before 1.24 would have given this name to the account's token. Its suffixes have no vowels.
pub fn is_generated_token(name: &str, account: &str) -> bool {
    let suffix = name.strip_prefix(account).and_then(|rest| rest.strip_prefix("-token-"));
    suffix.is_some_and(|suffix| suffix.len() == 5 && suffix.chars().all(|c| "bcdfghjklmnpqrstvwxz2456789".contains(c)))
}

pub fn is_default_account(id: &ResourceId) -> bool {
    id.group_kind() == ("", "ServiceAccount") && id.name == "default"
}

/// Whether it is a namespace's `default` ServiceAccount, just as the cluster made it.
pub fn is_untouched_default_account(object: &Value) -> bool {
    is_default_account(&ResourceId::of(object))
        && object["automountServiceAccountToken"].is_null()
        && items(&object["imagePullSecrets"]).is_empty()
        && items(&object["secrets"]).iter().all(|secret| is_generated_token(text(&secret["name"]), "default"))
        && ["labels", "annotations"].iter().all(|field| members(&object["metadata"][field]).next().is_none())
}

/// What the hub's stock controllers generate from another object, as the member's will.
pub fn is_generated(id: &ResourceId, object: &Value) -> bool {
    let labels = &object["metadata"]["labels"];
    let generators: &[&str] = match id.group_kind() {
        ("apps", "ReplicaSet") => &["Deployment"],
        ("apps", "ControllerRevision") => &["StatefulSet", "DaemonSet"],
        ("batch", "Job") => &["CronJob"],
        ("", "PersistentVolumeClaim") | ("resource.k8s.io", "ResourceClaim") => &["Pod"],
        ("storage.k8s.io", "CSIStorageCapacity") => return labels["csi.storage.k8s.io/managed-by"].is_string(),
        // The label identifies generated Endpoints even when their Service is not in the cache.
        ("", "Endpoints") => return labels["endpoints.kubernetes.io/managed-by"] == "endpoint-controller",
        _ => return false,
    };
    controller_of(object)
        .is_some_and(|owner| (owner.group == id.group || owner.group.is_empty()) && generators.contains(&&*owner.kind))
}

/// Returns the controlling owner. Its namespace is empty, because an owner reference does not have one.
pub fn controller_of(object: &Value) -> Option<ResourceId> {
    let owner = items(&object["metadata"]["ownerReferences"]).iter().find(|owner| owner["controller"] == true)?;
    let (group, version) = split_api_version(text(&owner["apiVersion"]));
    let [group, version, kind, name] = [group, version, text(&owner["kind"]), text(&owner["name"])].map(String::from);
    Some(ResourceId { group, version, kind, name, namespace: String::new() })
}

/// Whether this could be a StatefulSet's claim, which is named `TEMPLATE-SET-ORDINAL` and mostly has no owner.
pub fn is_numbered_claim(id: &ResourceId) -> bool {
    let is_numbered = id.name.rsplit_once('-').is_some_and(|(_, ordinal)| ordinal.parse::<u32>().is_ok());
    is_numbered && id.group_kind() == ("", "PersistentVolumeClaim")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn stays(kind: &str, name: &str, mut object: Value) -> bool {
        object["apiVersion"] = json!(if kind == "EndpointSlice" { "discovery.k8s.io/v1" } else { "v1" });
        object["kind"] = json!(kind);
        object["metadata"]["name"] = json!(name);
        is_the_hubs_own(&ResourceId::of(&object), &object)
    }

    #[test]
    fn what_a_user_wrote_is_never_taken_for_the_hubs_own() {
        assert!(stays("ServiceAccount", "default", json!({"secrets": [{"name": "default-token-x7k2p"}]})));
        assert!(!stays("ServiceAccount", "default", json!({"imagePullSecrets": [{"name": "registry"}]})));
        let token =
            json!({"type": TOKEN_TYPE, "metadata": {"annotations": {"kubernetes.io/service-account.name": "ci"}}});
        assert!(stays("Secret", "ci-token-x7k2p", token.clone()) && !stays("Secret", "ci-token-admin", token));
        let slice = |manager| json!({"metadata": {"labels": {SLICE_MANAGER: manager}}});
        assert!(
            stays("EndpointSlice", "s", slice(SLICE_CONTROLLERS[0])) && !stays("EndpointSlice", "s", slice("staff"))
        );
    }

    #[test]
    fn helms_records_stay_in_either_of_its_stores() {
        assert!(stays("Secret", "any", json!({"type": "helm.sh/release.v1"})));
        let helms = json!({"metadata": {"labels": {"owner": "helm"}}});
        assert!(stays("ConfigMap", "sh.helm.release.v1.app.v1", helms.clone()) && !stays("ConfigMap", "app", helms));
    }
}
