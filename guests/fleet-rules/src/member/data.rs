//! Data: what a member cannot get back from the hub, and whatever would take that along. Every read here is live.

use std::collections::BTreeSet;

use serde_json::Value;
use wasmfleet_sdk::{Api, Context, MetaExt, Metadata, ObjectMeta, OwnerReference, Result};

use super::containment;
use super::merge_keys::Field;
use crate::json::{items, text};
use crate::modules::is_module;
use crate::{ResourceId, api_version, split_api_version};

const CLAIM: &str = "PersistentVolumeClaim";

/// Whether deleting an object of this kind can lose data, whatever else the member has.
pub fn is_storage(id: &ResourceId) -> bool {
    matches!(id.group_kind(), ("", CLAIM | "PersistentVolume"))
}

/// The caller has already deleted what it could of the object's contents.
pub fn is_data(id: &ResourceId, live: &Value) -> Result<bool> {
    if is_storage(id) {
        Ok(true)
    } else if containment::is_namespace(id) {
        Ok(!claims(Some(&id.name))?.is_empty())
    } else if containment::is_definition(id) {
        has_instances(live)
    } else {
        owns_a_claim(id, live)
    }
}

/// Lists the PersistentVolumeClaims that are not already being deleted.
fn claims(namespace: Option<&str>) -> Result<Vec<Metadata>> {
    let listed = Api::untyped("v1", CLAIM).within(namespace).live().list_view::<Metadata>("");
    let mut claims = listed.context("cannot look for claims")?;
    claims.retain(|claim| !claim.metadata.is_deleting());
    Ok(claims)
}

fn has_instances(definition: &Value) -> Result<bool> {
    let spec = &definition["spec"];
    let served = items(&spec["versions"]).iter().filter(|version| version["served"] == true);
    // The stored version needs no conversion webhook, which may have been deleted a moment ago.
    let Some(version) = served.max_by_key(|version| version["storage"] == true) else {
        // Its objects cannot be listed, so there may be some.
        return Ok(true);
    };
    let api = Api::untyped(&api_version(text(&spec["group"]), text(&version["name"])), text(&spec["names"]["kind"]));
    let is_established = items(&definition["status"]["conditions"])
        .iter()
        .any(|condition| condition["type"] == "Established" && condition["status"] == "True");
    let instances = match api.live().list_view::<Metadata>("") {
        Err(error) if error.is_unknown_kind() && !is_established => Vec::new(),
        listed => listed.context("cannot look for its objects")?,
    };
    Ok(instances.iter().any(|instance| !instance.metadata.is_deleting()))
}

/// A StatefulSet may own its claims, and an operator's resource may own a StatefulSet or a whole Namespace. The garbage
/// collector would delete the claims with it.
pub fn owns_a_claim(id: &ResourceId, live: &Value) -> Result<bool> {
    let is_built_in = Field::of_kind(&id.api_version(), &id.kind).is_some();
    if is_built_in && id.kind != "StatefulSet" {
        return Ok(false);
    }
    // Walk up from each PersistentVolumeClaim to every object whose deletion would cascade to it.
    let mut pending: Vec<_> = claims(id.namespace())?.into_iter().map(|claim| claim.metadata).collect();
    let mut seen = BTreeSet::new();
    while let Some(dependent) = pending.pop() {
        let owners = dependent.owner_references.iter().flatten();
        if owners.clone().any(|owner| live["metadata"]["uid"] == owner.uid) {
            return Ok(true);
        }
        // A Pod's claim is its scratch space.
        let mut above: Vec<_> =
            owners.filter(|owner| owner.kind != "Pod").map(|owner| id_of(owner, &dependent)).collect();
        if id.namespace.is_empty() && !dependent.namespace().is_empty() {
            above.push(ResourceId { namespace: dependent.namespace().into(), ..ResourceId::default() }.root());
        }
        // The installer of Modules may read no other kinds.
        above.retain(|owner| {
            !is_module(id) || matches!(owner.group_kind(), ("", "Namespace") | ("apps", "StatefulSet"))
        });
        for owner in above.into_iter().filter(|owner| seen.insert(owner.clone())) {
            if let Some(api) = owner.live_api()? {
                let found =
                    api.get_view::<Metadata>(&owner.name).context(format_args!("cannot tell who owns {owner}"))?;
                pending.extend(found.map(|found| found.metadata));
            }
        }
    }
    Ok(false)
}

fn id_of(owner: &OwnerReference, dependent: &ObjectMeta) -> ResourceId {
    let (group, version) = split_api_version(&owner.api_version);
    let [group, version, kind, name, namespace] =
        [group, version, &owner.kind, &owner.name, dependent.namespace()].map(String::from);
    ResourceId { group, version, kind, name, namespace }
}
