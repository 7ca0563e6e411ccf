//! Bindings that name a placed ServiceAccount and stay behind, so that the account has fewer rights on a member.

use std::collections::BTreeSet;

use fleet_api::{ClusterResourcePlacement, ResourceId};
use fleet_rules::hub::exclusions::Exclusions;
use fleet_rules::member::containment::is_namespace;
use k8s_openapi::api::rbac::v1::Subject;
use serde::Deserialize;
use wasmfleet_sdk::{Api, MetaExt, ObjectMeta, View};

use crate::selection::Selection;

const RBAC: &str = "rbac.authorization.k8s.io";
/// No placement can select these.
const RESERVED: [&str; 4] = ["default", "kube-node-lease", "kube-public", "kube-system"];

#[derive(Deserialize)]
struct Binding {
    metadata: ObjectMeta,
    #[serde(default)]
    subjects: Vec<Subject>,
}

impl View for Binding {
    const FIELDS: &[&str] = &["/subjects"];
}

#[derive(Deserialize)]
struct Placed {
    #[serde(default)]
    status: fleet_api::PlacementStatus,
}

impl View for Placed {
    const FIELDS: &[&str] = &["/status/selectedResources"];
}

/// The result is only a warning, so errors from reading a kind are ignored.
pub fn left_behind(selection: &Selection, exclusions: &Exclusions) -> Vec<ResourceId> {
    let namespaces: BTreeSet<_> =
        selection.placed().filter(|(id, _)| is_namespace(id)).map(|(id, _)| &id.name).collect();
    let version = format!("{RBAC}/v1");
    if namespaces.is_empty() || exclusions.skips_kind(&version, "RoleBinding") {
        return Vec::new();
    }
    let names_placed_account = |binding: &Binding| {
        let mut accounts = binding.subjects.iter().filter(|subject| subject.kind == "ServiceAccount");
        accounts.any(|account| account.namespace.as_ref().is_some_and(|namespace| namespaces.contains(namespace)))
    };
    let places =
        RESERVED.map(|namespace| ("RoleBinding", Some(namespace))).into_iter().chain([("ClusterRoleBinding", None)]);
    let mut found = Vec::new();
    for (kind, namespace) in places {
        let bindings = Api::untyped(&version, kind).within(namespace).list_view::<Binding>("").unwrap_or_default();
        found.extend(bindings.iter().filter(|binding| names_placed_account(binding)).map(|binding| ResourceId {
            group: RBAC.into(),
            version: "v1".into(),
            kind: kind.into(),
            name: binding.metadata.name().into(),
            namespace: binding.metadata.namespace().into(),
        }));
    }
    found.retain(|id| !selection.places(id));
    if found.iter().any(|id| id.namespace.is_empty()) {
        let others = Api::<ClusterResourcePlacement>::all().list_view::<Placed>("").unwrap_or_default();
        found.retain(|id| others.iter().all(|other| !other.status.selected_resources.contains(id)));
    }
    found
}
