//! The order in which kinds are applied, so that what an object needs is there before it.

use fleet_rules::work::WorkId;

const WAVES: [&[&str]; 6] = [
    &["namespaces", "priorityclasses"],
    &[
        "networkpolicies",
        "resourcequotas",
        "limitranges",
        "poddisruptionbudgets",
        "serviceaccounts",
        "secrets",
        "configmaps",
        "storageclasses",
        "persistentvolumes",
        "persistentvolumeclaims",
        "customresourcedefinitions",
        "ingressclasses",
    ],
    &["clusterroles", "roles"],
    &["clusterrolebindings", "rolebindings"],
    &[
        "services",
        "daemonsets",
        "pods",
        "replicationcontrollers",
        "replicasets",
        "deployments",
        "horizontalpodautoscalers",
        "statefulsets",
        "jobs",
        "cronjobs",
        "ingresses",
    ],
    &["apiservices", "validatingwebhookconfigurations", "mutatingwebhookconfigurations"],
];

pub fn of(id: &WorkId) -> usize {
    // A custom resource's group needs a dot, and cannot end like Kubernetes' own without approval.
    let is_built_in = !id.group.contains('.') || id.group.ends_with(".k8s.io");
    WAVES.iter().position(|wave| is_built_in && wave.contains(&id.resource.as_str())).unwrap_or(WAVES.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_counts_only_in_a_built_in_group() {
        let wave = |group: &str, resource: &str| {
            of(&WorkId { group: group.into(), resource: resource.into(), ..Default::default() })
        };
        assert_eq!(
            [wave("", "namespaces"), wave("rbac.authorization.k8s.io", "roles"), wave("apps", "deployments")],
            [0, 2, 4]
        );
        assert_eq!(wave("serving.knative.dev", "services"), 6);
    }
}
