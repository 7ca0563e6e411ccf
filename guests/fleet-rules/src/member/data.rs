//! Data: what a member cannot get back from the hub, and whatever would take that along. Every read here is live.

use std::collections::BTreeSet;

use serde_json::Value;
use wasmfleet_sdk::{Api, Context, MetaExt, Metadata, OwnerReference, Result};

use super::merge_keys::Field;
use super::{Marks, containment};
use crate::json::{items, text};
use crate::{ResourceId, api_version, split_api_version};

const CLAIM: &str = "PersistentVolumeClaim";

/// Whether deleting an object of this kind can lose data, whatever else the member has.
pub fn is_storage(id: &ResourceId) -> bool {
    matches!(id.group_kind(), ("", CLAIM | "PersistentVolume"))
}

/// `ours` is the owner that is deleting it, and that has already deleted what else it could.
pub fn is_data(id: &ResourceId, live: &Value, ours: &OwnerReference, marks: &Marks) -> Result<bool> {
    if is_storage(id) {
        Ok(true)
    } else if containment::is_namespace(id) {
        Ok(!claims(&id.name)?.is_empty())
    } else if containment::is_definition(id) {
        has_instances_of_others(live, ours, marks)
    } else {
        owns_a_claim(id, live)
    }
}

/// Those that are not being deleted already.
fn claims(namespace: &str) -> Result<Vec<Metadata>> {
    let listed = Api::untyped("v1", CLAIM).within(Some(namespace)).live().list_view::<Metadata>("");
    let mut claims = listed.context("cannot look for claims")?;
    claims.retain(|claim| !claim.metadata.is_deleting());
    Ok(claims)
}

fn has_instances_of_others(definition: &Value, ours: &OwnerReference, marks: &Marks) -> Result<bool> {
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
    let is_ours_alone = |instance: &Metadata| {
        let works = instance.metadata.owner_references.iter().flatten().filter(|owner| marks.is_a_works(owner));
        works.map(|owner| &owner.name).eq([&ours.name])
    };
    Ok(instances.iter().any(|instance| !instance.metadata.is_deleting() && !is_ours_alone(instance)))
}

/// A StatefulSet may own its claims, and so may an operator's resource, directly or not. The garbage collector would
/// delete them with it.
pub fn owns_a_claim(id: &ResourceId, live: &Value) -> Result<bool> {
    let is_built_in = Field::of_kind(&id.api_version(), &id.kind).is_some();
    if id.namespace.is_empty() || (is_built_in && id.kind != "StatefulSet") {
        return Ok(false);
    }
    let claims = claims(&id.namespace)?.into_iter();
    let mut pending: Vec<_> = claims.flat_map(|claim| claim.metadata.owner_references.unwrap_or_default()).collect();
    let mut seen = BTreeSet::new();
    while let Some(owner) = pending.pop() {
        if live["metadata"]["uid"] == owner.uid {
            return Ok(true);
        }
        // A Pod's claim is its scratch space.
        if owner.kind != "Pod" && seen.insert(owner.uid.clone()) {
            pending.extend(owners_of(&owner, &id.namespace)?);
        }
    }
    Ok(false)
}

fn owners_of(owner: &OwnerReference, namespace: &str) -> Result<Vec<OwnerReference>> {
    let (group, version) = split_api_version(&owner.api_version);
    let [group, version, kind, name, namespace] =
        [group, version, &owner.kind, &owner.name, namespace].map(String::from);
    let id = ResourceId { group, version, kind, name, namespace };
    let Some(api) = id.live_api()? else { return Ok(Vec::new()) };
    let found = api.get_view::<Metadata>(&id.name).context(format_args!("cannot tell who owns {id}"))?;
    Ok(found.and_then(|found| found.metadata.owner_references).unwrap_or_default())
}
