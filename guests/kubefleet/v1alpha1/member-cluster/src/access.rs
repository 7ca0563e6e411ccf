//! The four objects that a member needs on the hub.

use fleet_api::{InternalMemberCluster, MemberCluster, MemberSpec, member_namespace};
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::api::rbac::v1::{PolicyRule, Role, RoleBinding, RoleRef, Subject};
use serde_json::json;
use wasmfleet_sdk::{Context, Error, MetaExt, Metadata, ObjectMeta, OwnerReference, Resource, Result, Write, owners};

use crate::{NAMESPACE_LABEL, api};

const RBAC_GROUP: &str = "rbac.authorization.k8s.io";

pub fn ensure(member: &MemberCluster, internal: Option<&InternalMemberCluster>, spec: &MemberSpec) -> Result<()> {
    let name = member.metadata.name();
    let (namespace, role) = (member_namespace(name), format!("fleet-role-{name}"));
    ensure_namespace(member, &namespace)?;
    ensure_role(member, owned_by(member, Some(&namespace), &role))?;
    ensure_binding(member, owned_by(member, Some(&namespace), &format!("fleet-rolebinding-{name}")), role)?;
    match internal {
        Some(internal) => update_spec(member, internal, spec),
        None => {
            let metadata = owned_by(member, Some(&namespace), name);
            create(member, &InternalMemberCluster { metadata, spec: spec.clone(), status: Default::default() })
        }
    }
}

/// Gives the member's InternalMemberCluster this spec.
pub fn update_spec(member: &MemberCluster, internal: &InternalMemberCluster, spec: &MemberSpec) -> Result<()> {
    if internal.spec == *spec {
        return Ok(());
    }
    // A patch, since a replace would conflict with the heartbeats.
    let internals = api::<InternalMemberCluster>(Some(internal.metadata.namespace()));
    send_with_event(member, internals.merge_patch(internal.metadata.name(), &json!({"spec": spec})), "SpecUpdated")
}

fn ensure_namespace(member: &MemberCluster, name: &str) -> Result<()> {
    let (namespaces, labels) = (api::<Namespace>(None), [(NAMESPACE_LABEL.to_owned(), "true".to_owned())]);
    match namespaces.get_view::<Metadata>(name)?.map(|live| live.metadata) {
        None => {
            let metadata = ObjectMeta { labels: Some(labels.into()), ..owned_by(member, None, name) };
            create(member, &Namespace { metadata, ..Default::default() })
        }
        Some(live) => {
            // A terminating namespace is labelled too, because the label is what gets its Works released.
            if live.label(NAMESPACE_LABEL).is_none_or(str::is_empty) {
                send_with_event(
                    member,
                    namespaces.merge_patch(name, &json!({"metadata": {"labels": {NAMESPACE_LABEL: "true"}}})),
                    "Patched",
                )?;
            }
            if live.is_deleting() {
                return Err(Error::new(format!(
                    "the namespace {name} is being deleted, and is made again once it has gone"
                ))
                .terminal());
            }
            Ok(())
        }
    }
}

fn ensure_role(member: &MemberCluster, metadata: ObjectMeta) -> Result<()> {
    let (roles, rules) = (api::<Role>(metadata.namespace.as_deref()), Some(member_rules()));
    match roles.get(metadata.name())? {
        None => create(member, &Role { metadata, rules }),
        Some(live) if live.rules != rules => send_with_event(member, roles.replace(&Role { rules, ..live }), "Updated"),
        Some(_) => Ok(()),
    }
}

fn ensure_binding(member: &MemberCluster, metadata: ObjectMeta, role: String) -> Result<()> {
    let bindings = api::<RoleBinding>(metadata.namespace.as_deref());
    let role_ref = RoleRef { api_group: RBAC_GROUP.into(), kind: "Role".into(), name: role };
    let subjects = Some(vec![as_stored(&member.spec.identity)]);
    match bindings.get(metadata.name())? {
        None => create(member, &RoleBinding { metadata, role_ref, subjects }),
        // The roleRef cannot be changed.
        Some(live) if live.role_ref != role_ref => {
            bindings.delete_if_unchanged(&live.metadata).send()?;
            let metadata =
                ObjectMeta { labels: live.metadata.labels, annotations: live.metadata.annotations, ..metadata };
            send_with_event(member, bindings.create(&RoleBinding { metadata, role_ref, subjects }), "Updated")
        }
        Some(live) if live.subjects != subjects => {
            send_with_event(member, bindings.replace(&RoleBinding { subjects, ..live }), "Updated")
        }
        Some(_) => Ok(()),
    }
}

/// All that a member may do on the hub.
fn member_rules() -> Vec<PolicyRule> {
    let rule = |group: &str, resource: &str, verbs: &[&str]| PolicyRule {
        api_groups: Some(vec![group.into()]),
        resources: Some(vec![resource.into()]),
        verbs: verbs.iter().map(ToString::to_string).collect(),
        ..Default::default()
    };
    vec![
        rule("fleet.azure.com", "*", &["*"]),
        rule("", "events", &["get", "list", "update", "patch", "watch", "create"]),
        rule("networking.fleet.azure.com", "*", &["*"]),
        rule("multicluster.x-k8s.io", "*", &["*"]),
    ]
}

/// The subject as the API server stores it, so that it compares equal to what is read back.
fn as_stored(subject: &Subject) -> Subject {
    let given = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());
    let default_group = matches!(subject.kind.as_str(), "User" | "Group").then(|| RBAC_GROUP.to_owned());
    Subject {
        api_group: given(&subject.api_group).or(default_group),
        namespace: given(&subject.namespace),
        ..subject.clone()
    }
}

fn owned_by(member: &MemberCluster, namespace: Option<&str>, name: &str) -> ObjectMeta {
    let owner = OwnerReference { controller: Some(true), ..owners::reference(member) };
    ObjectMeta {
        name: Some(name.into()),
        namespace: namespace.map(Into::into),
        owner_references: Some(vec![owner]),
        ..Default::default()
    }
}

fn create<K: Resource>(member: &MemberCluster, object: &K) -> Result<()> {
    send_with_event(member, api::<K>(None).create(object), "Created")
}

/// Sends the write, and then tells of it in an Event whose reason is the kind and `what`.
fn send_with_event<K: Resource>(member: &MemberCluster, write: Write<K>, what: &str) -> Result<()> {
    write.send().context(format_args!("cannot write the member's {}", K::KIND))?;
    let message = format!("The member's {} is in place", K::KIND);
    api::<MemberCluster>(None).normal(&member.metadata, &format!("{}{what}", K::KIND), &message);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_identity_is_compared_with_the_servers_defaults_filled_in() {
        let stored = |kind: &str| {
            as_stored(&Subject { kind: kind.into(), api_group: Some(String::new()), ..Default::default() }).api_group
        };
        assert_eq!(stored("User").as_deref(), Some(RBAC_GROUP));
        assert_eq!(stored("Group").as_deref(), Some(RBAC_GROUP));
        assert_eq!(stored("ServiceAccount"), None);
    }
}
