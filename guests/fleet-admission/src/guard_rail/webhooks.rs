//! The requests that the guard rail sees.

use fleet_rules::membership::MEMBER_NAMESPACE_LABEL;
use fleet_rules::{V1ALPHA1, V1BETA1};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use wasmfleet_sdk::Attachment;

const WRITES: &[&str] = &["create", "update", "delete"];

/// The resources that a member may write in its own namespace, by group. A final + includes the status subresource.
const MEMBERS_OWN: [(&str, &str); 5] = [
    ("fleet.azure.com", "internalmemberclusters+"),
    ("multicluster.x-k8s.io", "works+"),
    ("cluster.kubernetes-fleet.io", "internalmemberclusters+"),
    ("placement.kubernetes-fleet.io", "works+"),
    (
        "networking.fleet.azure.com",
        "endpointsliceexports endpointsliceimports internalserviceexports+ internalserviceimports+",
    ),
];
const OTHER_CONTENTS: [(&str, &str); 10] = [
    (
        "",
        "bindings configmaps endpoints limitranges persistentvolumeclaims+ pods+ podtemplates replicationcontrollers+ resourcequotas+ secrets serviceaccounts serviceaccounts/token services+",
    ),
    ("apps", "controllerrevisions daemonsets+ deployments+ replicasets+ statefulsets+"),
    ("authorization.k8s.io", "localsubjectaccessreviews+"),
    ("autoscaling", "horizontalpodautoscalers+"),
    ("batch", "cronjobs+ jobs+"),
    ("discovery.k8s.io", "endpointslices"),
    ("networking.k8s.io", "ingresses+ networkpolicies+"),
    ("policy", "poddisruptionbudgets+"),
    ("rbac.authorization.k8s.io", "roles rolebindings"),
    ("storage.k8s.io", "csistoragecapacities"),
];

pub fn is_members_own(group: &str, resource: &str) -> bool {
    let has_it = |resources: &str| resources.split(' ').any(|own| own.trim_end_matches('+') == resource);
    MEMBERS_OWN.iter().any(|(own, resources)| *own == group && has_it(resources))
}

pub fn all() -> [Attachment; 7] {
    let member_namespaces = LabelSelector {
        match_labels: Some([(MEMBER_NAMESPACE_LABEL.into(), "true".into())].into()),
        match_expressions: None,
    };
    let members = ["memberclusters", "memberclusters/status"];
    [
        webhook("customresourcedefinition").rule("apiextensions.k8s.io", &["customresourcedefinitions"], WRITES),
        webhook("v1alpha1.membercluster").rule(V1ALPHA1.member_clusters.group(), &members, WRITES),
        webhook("membercluster").rule(V1BETA1.member_clusters.group(), &members, WRITES),
        webhook("namespace").rule("", &["namespaces"], WRITES).include_host(),
        contents("fleetmembernamespacedresources").namespace_selector(&member_namespaces),
        // The host may itself run in one of these.
        contents("fleetsystemnamespacedresources").namespaces(&["fleet-system"]).include_host(),
        contents("kubenamespacedresources")
            .namespaces(&["kube-system", "kube-public", "kube-node-lease"])
            .include_host(),
    ]
}

fn webhook(name: &str) -> Attachment {
    crate::webhook(&format!("{name}.guardrail.validating"), "guard-rail").ignore_failures().timeout_seconds(1)
}

fn contents(name: &str) -> Attachment {
    OTHER_CONTENTS.iter().chain(&MEMBERS_OWN).fold(
        webhook(name).rule("*", &["*"], &["delete"]),
        |attachment, (group, resources)| {
            let listed = resources.split(' ').flat_map(|resource| match resource.strip_suffix('+') {
                Some(resource) => vec![resource.into(), format!("{resource}/status")],
                None => vec![resource.to_owned()],
            });
            attachment.rule(
                group,
                &listed.collect::<Vec<_>>().iter().map(String::as_str).collect::<Vec<_>>(),
                &["create", "update"],
            )
        },
    )
}
