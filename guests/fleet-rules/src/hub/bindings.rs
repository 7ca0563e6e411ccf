//! Bindings that name a placed ServiceAccount and stay behind, so that the account has fewer rights on a member.

use k8s_openapi::api::rbac::v1::Subject;
use serde::Deserialize;
use serde_json::Value;
use wasmfleet_sdk::{Api, MetaExt, ObjectMeta, View};

use super::exclusions::Exclusions;
use super::selection::Selection;
use crate::{Kind, ResourceId, messages};

const RBAC: &str = "rbac.authorization.k8s.io";
/// No placement can select these namespaces whole.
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
    status: PlacedStatus,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct PlacedStatus {
    selected_resources: Vec<ResourceId>,
}

impl View for Placed {
    const FIELDS: &[&str] = &["/status/selectedResources"];
}

/// Returns a warning about the bindings that no placement of these kinds has.
pub fn warning(selection: &Selection, exclusions: &Exclusions, placements: &[Kind]) -> Option<String> {
    let found = left_behind(selection, exclusions, placements);
    (!found.is_empty())
        .then(|| format!("these name a placed ServiceAccount, and stay on the hub: {}", messages::some(found)))
}

/// The result is only a warning, so errors from reading a kind are ignored.
fn left_behind(selection: &Selection, exclusions: &Exclusions, placements: &[Kind]) -> Vec<ResourceId> {
    let namespaces = &selection.whole_namespaces;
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
    for kind in placements {
        if found.is_empty() {
            break;
        }
        let others = kind.api::<Value>(None).list_view::<Placed>("").unwrap_or_default();
        found.retain(|id| others.iter().all(|other| !other.status.selected_resources.contains(id)));
    }
    found
}
