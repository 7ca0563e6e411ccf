//! The four objects that a member needs on the hub.
//!
//! A MemberCluster of the same name in the other API needs the same Namespace, Role and RoleBinding. While both exist,
//! those serve both and are owned by both.

use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::api::rbac::v1::{PolicyRule, Role, RoleBinding, RoleRef, Subject};
use serde::Deserialize;
use serde_json::{Value, json};
use wasmfleet_sdk::{
    Api, Context, Error, MetaExt, Metadata, ObjectMeta, OwnerReference, Permission, Resource, Result, View, Write,
};

use super::{FIELD_MANAGER, MEMBER_NAMESPACE_LABEL, MemberSpec, member_namespace};
use crate::{FleetApi, V1ALPHA1};

const RBAC_GROUP: &str = "rbac.authorization.k8s.io";

pub struct Access<'a> {
    pub fleet: &'static FleetApi,
    /// The MemberCluster.
    pub member: &'a ObjectMeta,
    pub identity: &'a Subject,
}

#[derive(Deserialize)]
struct Namesake {
    spec: NamesakeSpec,
}

#[derive(Deserialize)]
struct NamesakeSpec {
    identity: Subject,
}

impl View for Namesake {
    const FIELDS: &[&str] = &["/spec/identity"];
}

pub fn permissions(fleet: &FleetApi) -> [Permission; 5] {
    [
        fleet.internal_member_clusters.permission(&["get", "create", "patch"]),
        Permission::to::<Namespace>(&["get", "list", "create", "patch"]),
        // The API server asks for escalate and bind, since a member's Role allows things that the module cannot do.
        Permission::to::<Role>(&["get", "create", "update", "escalate", "bind"]),
        Permission::to::<RoleBinding>(&["get", "create", "update", "delete"]),
        fleet.other().member_clusters.permission(&["get"]),
    ]
}

fn api<K: Resource>(namespace: Option<&str>) -> Api<K> {
    Api::all().within(namespace).managed_by(FIELD_MANAGER)
}

impl Access<'_> {
    /// `stored` is the spec of the InternalMemberCluster, if that exists.
    pub fn ensure(&self, stored: Option<&MemberSpec>, spec: &MemberSpec) -> Result<()> {
        let name = self.member.name();
        let namespace = member_namespace(name);
        let role = api::<Role>(Some(&namespace)).get(&self.role_name())?;
        let other_identity = if role.as_ref().is_some_and(|role| self.serves_other_api(role)) {
            self.namesake(self.fleet.other().member_clusters.api(None))?
        } else {
            None
        };
        self.ensure_namespace(&namespace, other_identity.is_some())?;
        self.ensure_role(&namespace, role, other_identity.is_some())?;
        self.ensure_binding(&namespace, other_identity)?;
        match stored {
            Some(stored) => self.update_spec(stored, spec),
            None => {
                let internal = json!({"metadata": self.new_metadata(Some(&namespace), name), "spec": spec});
                self.send_with_event(self.internals().create(&internal), "InternalMemberCluster", "Created")
            }
        }
    }

    /// Gives the member's InternalMemberCluster this spec.
    pub fn update_spec(&self, stored: &MemberSpec, spec: &MemberSpec) -> Result<()> {
        if stored == spec {
            return Ok(());
        }
        // A patch, since a replace would conflict with the heartbeats.
        let patch = self.internals().merge_patch(self.member.name(), &json!({"spec": spec}));
        self.send_with_event(patch, "InternalMemberCluster", "SpecUpdated")
    }

    /// Whether a live read finds a MemberCluster of this name in the other API.
    pub fn is_shared(&self) -> Result<bool> {
        Ok(self.namesake(self.fleet.other().member_clusters.api(None).live())?.is_some())
    }

    fn namesake(&self, members: Api<Value>) -> Result<Option<Subject>> {
        match members.get_view::<Namesake>(self.member.name()) {
            Err(error) if error.is_unknown_kind() => Ok(None),
            found => Ok(found?.map(|namesake| namesake.spec.identity)),
        }
    }

    /// The Role tells whether to look for a namesake, since asking for a kind that is not served costs a discovery.
    fn serves_other_api(&self, role: &Role) -> bool {
        let group = self.fleet.other().member_clusters.group();
        role.rules.iter().flatten().any(|rule| rule.api_groups.iter().flatten().any(|named| named == group))
    }

    fn role_name(&self) -> String {
        format!("fleet-role-{}", self.member.name())
    }

    fn internals(&self) -> Api<Value> {
        self.fleet.internal_member_clusters.api(Some(&member_namespace(self.member.name()))).managed_by(FIELD_MANAGER)
    }

    fn ensure_namespace(&self, name: &str, is_shared: bool) -> Result<()> {
        let namespaces = api::<Namespace>(None);
        let Some(Metadata { metadata: live }) = namespaces.get_view(name)? else {
            let labels = [(MEMBER_NAMESPACE_LABEL.to_owned(), "true".to_owned())];
            let metadata = ObjectMeta { labels: Some(labels.into()), ..self.new_metadata(None, name) };
            return self.create(&Namespace { metadata, ..Default::default() });
        };
        let mut changes = serde_json::Map::new();
        // A terminating namespace is labelled too, because the label is what gets its Works released.
        if live.label(MEMBER_NAMESPACE_LABEL).is_none_or(str::is_empty) {
            changes.insert("labels".into(), json!({MEMBER_NAMESPACE_LABEL: "true"}));
        }
        let owned = self.co_owned(&live, is_shared);
        if owned != live {
            changes.insert("ownerReferences".into(), json!(owned.owner_references));
            changes.insert("resourceVersion".into(), json!(live.resource_version));
        }
        if !changes.is_empty() {
            self.send_with_event(namespaces.merge_patch(name, &json!({"metadata": changes})), "Namespace", "Patched")?;
        }
        if live.is_deleting() {
            let cause = format!("the namespace {name} is being deleted, and is made again once it has gone");
            return Err(Error::new(cause).terminal());
        }
        Ok(())
    }

    fn ensure_role(&self, namespace: &str, live: Option<Role>, is_shared: bool) -> Result<()> {
        let rules = Some(rules(self.fleet, is_shared));
        let Some(live) = live else {
            return self.create(&Role { metadata: self.new_metadata(Some(namespace), &self.role_name()), rules });
        };
        let wanted = Role { metadata: self.co_owned(&live.metadata, is_shared), rules };
        if wanted == live {
            return Ok(());
        }
        self.send_with_event(api::<Role>(Some(namespace)).replace(&wanted), "Role", "Updated")
    }

    fn ensure_binding(&self, namespace: &str, other_identity: Option<Subject>) -> Result<()> {
        let bindings = api::<RoleBinding>(Some(namespace));
        let metadata = self.new_metadata(Some(namespace), &format!("fleet-rolebinding-{}", self.member.name()));
        let role_ref = RoleRef { api_group: RBAC_GROUP.into(), kind: "Role".into(), name: self.role_name() };
        let mut subjects: Vec<_> = other_identity.iter().chain([self.identity]).map(as_stored).collect();
        // Both APIs' controllers have to arrive at the same list.
        subjects.sort_by_cached_key(|subject| json!(subject).to_string());
        subjects.dedup();
        let subjects = Some(subjects);
        let Some(live) = bindings.get(metadata.name())? else {
            return self.create(&RoleBinding { metadata, role_ref, subjects });
        };
        // The roleRef cannot be changed.
        if live.role_ref != role_ref {
            bindings.delete_if_unchanged(&live.metadata).send()?;
            let metadata =
                ObjectMeta { labels: live.metadata.labels, annotations: live.metadata.annotations, ..metadata };
            let replacement = bindings.create(&RoleBinding { metadata, role_ref, subjects });
            return self.send_with_event(replacement, "RoleBinding", "Updated");
        }
        let wanted =
            RoleBinding { metadata: self.co_owned(&live.metadata, other_identity.is_some()), role_ref, subjects };
        if wanted == live {
            return Ok(());
        }
        self.send_with_event(bindings.replace(&wanted), "RoleBinding", "Updated")
    }

    /// Joins the owners of an object that would otherwise be collected along with the namesake.
    fn co_owned(&self, live: &ObjectMeta, is_shared: bool) -> ObjectMeta {
        let mut metadata = live.clone();
        if let Some(owners) = &mut metadata.owner_references
            && is_shared
            && owners.iter().any(|owner| self.fleet.other().member_clusters.is_kind_of(owner))
            && owners.iter().all(|owner| owner.uid != self.member.uid())
        {
            owners.push(self.fleet.member_clusters.reference(self.member));
        }
        metadata
    }

    fn new_metadata(&self, namespace: Option<&str>, name: &str) -> ObjectMeta {
        let owner = OwnerReference { controller: Some(true), ..self.fleet.member_clusters.reference(self.member) };
        ObjectMeta {
            name: Some(name.into()),
            namespace: namespace.map(Into::into),
            owner_references: Some(vec![owner]),
            ..Default::default()
        }
    }

    fn create<K: Resource>(&self, object: &K) -> Result<()> {
        self.send_with_event(api::<K>(None).create(object), K::KIND, "Created")
    }

    /// Sends the write, and then tells of it in an Event whose reason is the kind and `what`.
    fn send_with_event<K>(&self, write: Write<K>, kind: &str, what: &str) -> Result<()> {
        write.send().context(format_args!("cannot write the member's {kind}"))?;
        let message = format!("The member's {kind} is in place");
        self.fleet.member_clusters.api::<Value>(None).normal(self.member, &format!("{kind}{what}"), &message);
        Ok(())
    }
}

/// All that a member may do on the hub.
fn rules(fleet: &FleetApi, is_shared: bool) -> Vec<PolicyRule> {
    let mut groups = fleet.member_role.to_vec();
    if is_shared {
        groups = V1ALPHA1.member_role.to_vec();
        groups.extend(V1ALPHA1.other().member_role.iter().filter(|group| !V1ALPHA1.member_role.contains(group)));
    }
    let rule = |group: &str| {
        let (resource, verbs): (_, &[&str]) = match group {
            "" => ("events", &["get", "list", "update", "patch", "watch", "create"]),
            _ => ("*", &["*"]),
        };
        PolicyRule {
            api_groups: Some(vec![group.into()]),
            resources: Some(vec![resource.into()]),
            verbs: verbs.iter().map(ToString::to_string).collect(),
            ..Default::default()
        }
    };
    groups.into_iter().map(rule).collect()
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
