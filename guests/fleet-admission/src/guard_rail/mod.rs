//! Keeps ordinary users away from what the fleet runs on.

mod members;
mod webhooks;

use fleet_rules::hub::exclusions::is_system_namespace;
use fleet_rules::json::text;
use fleet_rules::membership::member_of_namespace;
use serde::Deserialize;
use serde_json::Value;
use wasmfleet_sdk::points::Admission;
use wasmfleet_sdk::{Policy, Review, Verdict};

use self::members::Needs;
use crate::Config;

const MASTERS: &str = "system:masters";
const ADMIN_GROUPS: [&str; 2] = [MASTERS, "kubeadm:cluster-admins"];
const TRUSTED_GROUPS: [&str; 2] = ["system:serviceaccounts", "system:nodes"];
const TRUSTED_USERS: [&str; 3] = ["system:kube-scheduler", "system:kube-controller-manager", "aks-support"];
const FLEET_GROUPS: [&str; 5] = [
    "fleet.azure.com",
    "networking.fleet.azure.com",
    "multicluster.x-k8s.io",
    "cluster.kubernetes-fleet.io",
    "placement.kubernetes-fleet.io",
];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request {
    #[serde(flatten)]
    admission: Admission,
    #[serde(default)]
    request_kind: Value,
}

pub fn policy(config: &Config) -> Policy<'_> {
    let policy = Policy::new("guard-rail", move |review| Ok(decide(config, &review)));
    webhooks::all().into_iter().fold(policy, Policy::attach)
}

fn decide(config: &Config, Review { object, context: request, .. }: &Review<Value, Request>) -> Verdict {
    let context = &request.admission;
    let user = context.user_info.username.as_deref().unwrap_or_default();
    let is_in =
        |groups: &[&str]| context.user_info.groups.iter().flatten().any(|group| groups.contains(&group.as_str()));
    let is_admin = config.whitelisted_users.iter().any(|admin| admin == user) || is_in(&ADMIN_GROUPS);
    let is_trusted = is_admin || is_in(&TRUSTED_GROUPS) || TRUSTED_USERS.contains(&user);
    let (group, resource) = (context.resource.group.as_str(), context.resource.resource.as_str());
    let is_allowed = match (group, resource) {
        ("apiextensions.k8s.io", "customresourcedefinitions") => {
            is_admin || !FLEET_GROUPS.iter().any(|group| object["spec"]["group"] == *group)
        }
        ("cluster.kubernetes-fleet.io", "memberclusters") => {
            match members::v1beta1(object, context, config.deny_modify_member_cluster_labels && !is_in(&[MASTERS])) {
                Needs::Nothing => true,
                Needs::Trust => is_trusted,
                Needs::Denial(words) => return Verdict::Deny(words.into()),
            }
        }
        _ if is_trusted => true,
        ("fleet.azure.com", "memberclusters") => members::is_open_in_v1alpha1(object, context),
        ("", "namespaces") => !is_system_namespace(text(&object["metadata"]["name"])),
        ("" | "events.k8s.io", "events") => true,
        // A namespace selector does not keep cluster-scoped objects away.
        _ if context.namespace.is_empty() => true,
        _ => {
            webhooks::is_members_own(group, resource)
                && member_of_namespace(&context.namespace)
                    .is_some_and(|member| members::may_be_identity(user, member, group))
        }
    };
    if is_allowed { Verdict::Allow } else { Verdict::Deny(denial(user, request)) }
}

/// KubeFleet's tests compare these words.
fn denial(user: &str, Request { admission, request_kind }: &Request) -> String {
    let Admission { operation, sub_resource, namespace, name, user_info, .. } = admission;
    let groups = match user_info.groups.as_deref().unwrap_or_default() {
        many if many.len() > 10 => format!("{},......", many[..3].join(", ")),
        few => few.join(" "),
    };
    let [group, version, kind] = ["group", "version", "kind"].map(|field| text(&request_kind[field]));
    format!(
        "user: '{user}' in 'groups: [{groups}]' is not allowed to {operation} resource {group}/{version}, Kind={kind}/{sub_resource}: {namespace}/{name}"
    )
}
