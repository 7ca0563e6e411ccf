//! Keeps ordinary users away from what the fleet runs on.

use fleet_api::MemberCluster;
use fleet_rules::membership::{MEMBER_NAMESPACE_LABEL, member_of_namespace};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;
use serde_json::Value;
use wasmfleet_sdk::points::Admission;
use wasmfleet_sdk::{Api, Attachment, Policy, Review, Verdict, View};

const ADMIN_GROUPS: [&str; 2] = ["system:masters", "kubeadm:cluster-admins"];
const TRUSTED_GROUPS: [&str; 2] = ["system:serviceaccounts", "system:nodes"];
const TRUSTED_USERS: [&str; 3] = ["system:kube-scheduler", "system:kube-controller-manager", "aks-support"];
const FLEET_GROUPS: [&str; 5] = [
    "fleet.azure.com",
    "networking.fleet.azure.com",
    "multicluster.x-k8s.io",
    "cluster.kubernetes-fleet.io",
    "placement.kubernetes-fleet.io",
];
const WRITES: &[&str] = &["create", "update", "delete"];

/// The resources that a member may write in its own namespace, by group. A final + includes the status subresource.
const MEMBERS_OWN: [(&str, &str); 3] = [
    ("fleet.azure.com", "internalmemberclusters+"),
    ("multicluster.x-k8s.io", "works+"),
    (
        "networking.fleet.azure.com",
        "endpointsliceexports endpointsliceimports internalserviceexports+ internalserviceimports+",
    ),
];
const OTHER_CONTENTS: [(&str, &str); 10] = [
    (
        "",
        "bindings configmaps endpoints limitranges persistentvolumeclaims+ podtemplates replicationcontrollers+ resourcequotas+ secrets serviceaccounts services+",
    ),
    ("apps", "controllerrevisions daemonsets+ deployments+ statefulsets+"),
    ("authorization.k8s.io", "localsubjectaccessreviews+"),
    ("autoscaling", "horizontalpodautoscalers+"),
    ("batch", "cronjobs+ jobs+"),
    ("discovery.k8s.io", "endpointslices"),
    ("networking.k8s.io", "ingresses+ networkpolicies+"),
    ("policy", "poddisruptionbudgets+"),
    ("rbac.authorization.k8s.io", "roles rolebindings"),
    ("storage.k8s.io", "csistoragecapacities"),
];

pub fn policy(admins: &[String]) -> Policy<'_> {
    let member_namespaces = LabelSelector {
        match_labels: Some([(MEMBER_NAMESPACE_LABEL.into(), "true".into())].into()),
        match_expressions: None,
    };
    Policy::new("guard-rail", move |review| Ok(decide(admins, &review)))
        .attach(webhook("customresourcedefinition").rule(
            "apiextensions.k8s.io",
            &["customresourcedefinitions"],
            WRITES,
        ))
        .attach(webhook("v1alpha1.membercluster").rule(
            "fleet.azure.com",
            &["memberclusters", "memberclusters/status"],
            WRITES,
        ))
        .attach(webhook("namespace").rule("", &["namespaces"], WRITES).include_host())
        .attach(contents("fleetmembernamespacedresources").namespace_selector(&member_namespaces))
        // The host may itself run in one of these.
        .attach(contents("fleetsystemnamespacedresources").namespaces(&["fleet-system"]).include_host())
        .attach(
            contents("kubenamespacedresources")
                .namespaces(&["kube-system", "kube-public", "kube-node-lease"])
                .include_host(),
        )
}

fn webhook(name: &str) -> Attachment {
    crate::webhook(&format!("fleet.{name}.guardrail.validating"), "fleet-guard-rail-webhook-configuration")
        .ignore_failures()
        .timeout_seconds(1)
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

fn decide(admins: &[String], Review { object, context, .. }: &Review<Value, Admission>) -> Verdict {
    let user = context.user_info.username.as_deref().unwrap_or_default();
    let is_in =
        |groups: [&str; 2]| context.user_info.groups.iter().flatten().any(|group| groups.contains(&group.as_str()));
    let is_admin = admins.iter().any(|admin| admin == user) || is_in(ADMIN_GROUPS);
    let is_trusted = is_admin || is_in(TRUSTED_GROUPS) || TRUSTED_USERS.contains(&user);
    let (group, resource) = (context.resource.group.as_str(), context.resource.resource.as_str());
    let is_allowed = match (group, resource) {
        ("apiextensions.k8s.io", "customresourcedefinitions") => {
            is_admin || !FLEET_GROUPS.iter().any(|group| object["spec"]["group"] == *group)
        }
        _ if is_trusted => true,
        ("fleet.azure.com", "memberclusters") => {
            context.operation == "UPDATE" && protected_fields(object) == protected_fields(&context.old_object)
        }
        ("", "namespaces") => !crate::is_reserved(object["metadata"]["name"].as_str().unwrap_or_default()),
        ("", "events") => true,
        // A namespace selector does not keep cluster-scoped objects away.
        _ if context.namespace.is_empty() => true,
        _ => {
            let is_members_own = MEMBERS_OWN.iter().any(|(own, resources)| {
                *own == group && resources.split(' ').any(|own| own.trim_end_matches('+') == resource)
            });
            is_members_own
                && member_of_namespace(&context.namespace).is_some_and(|member| may_be_identity(user, member))
        }
    };
    let place = if context.namespace.is_empty() { String::new() } else { format!(" in {}", context.namespace) };
    if is_allowed {
        Verdict::Allow
    } else {
        Verdict::Deny(format!(
            "the user {user} may not {} these {resource}{place}, which the fleet depends on",
            context.operation.to_lowercase()
        ))
    }
}

/// The fields that ordinary users must not change: all except labels, annotations and server-set metadata.
fn protected_fields(member: &Value) -> [&Value; 4] {
    [&member["spec"], &member["status"], &member["metadata"]["finalizers"], &member["metadata"]["ownerReferences"]]
}

#[derive(Deserialize)]
struct Identity {
    spec: Value,
}

impl View for Identity {
    const FIELDS: &[&str] = &["/spec/identity/name"];
}

/// Whether the user is the member's identity. If that is unknown the answer is yes, because a member that is locked out
/// of its own namespace stops working.
fn may_be_identity(user: &str, member: &str) -> bool {
    let Ok(Some(Identity { spec })) = Api::<MemberCluster>::all().live().get_view(member) else { return true };
    spec["identity"]["name"] == user.strip_prefix("system:serviceaccount:fleet-system:").unwrap_or(user)
}
