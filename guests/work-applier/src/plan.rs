//! What to do about one manifest, given the live object.

use fleet_api::{MANIFEST_HASH_ANNOTATION, ResourceId, WORK_API, hash};
use serde_json::{Value, json};
use wasmfleet_sdk::{Context, Error, OwnerReference, Result};

use crate::merge_keys::Field;
use crate::{hub_fields, last_applied, patch};

#[derive(Debug, PartialEq)]
pub enum Plan {
    /// With the live object. Edits made on the member stay until the manifest changes.
    Keep(Value),
    Create(Value),
    Patch(Patch),
    /// For an object too large to carry its last applied state. An apply removes only what an earlier apply set, so a
    /// patch goes first if the manifest has dropped something.
    ServerSide(Option<Patch>, Value),
}

#[derive(Debug, PartialEq)]
pub enum Patch {
    Strategic(Value),
    Merge(Value),
}

/// `is_autoscaled` is only asked if the answer matters.
pub fn plan(
    manifest: Value,
    ours: &OwnerReference,
    live: Option<Value>,
    is_autoscaled: impl FnOnce() -> Result<bool>,
) -> Result<Plan> {
    let (id, mut desired) = (ResourceId::of(&manifest), with_owner(&manifest, ours)?);
    let manifest_hash = hash::of_manifest(&desired);
    hub_fields::strip(&mut desired, &id.api_version(), &id.kind);
    last_applied::annotate(&mut desired, MANIFEST_HASH_ANNOTATION, &manifest_hash)?;
    let Some(live) = live else {
        last_applied::add(&mut desired, &Value::Null)?;
        return Ok(Plan::Create(desired));
    };

    let live_owners = owners(&live)?;
    let works: Vec<_> = live_owners.iter().filter(|owner| is_applied_work(owner)).collect();
    if works.is_empty() {
        return Err(Error::new("it exists on the member and no Work owns it, so it is left as it is"));
    }
    if live["metadata"]["deletionTimestamp"].is_string() {
        return Err(Error::new("it is being deleted on the member, and is made again once it has gone"));
    }
    // The hash covers the owner, so an object that two Works share carries the hash of whichever wrote last. That one
    // may have left since, and then only the record names it.
    let live_hash = &live["metadata"]["annotations"][MANIFEST_HASH_ANNOTATION];
    let hashed_with = |owner: &OwnerReference| {
        with_owner(&manifest, owner).is_ok_and(|owned| *live_hash == hash::of_manifest(&owned))
    };
    let is_unchanged = || {
        *live_hash == manifest_hash
            || works.iter().copied().any(hashed_with)
            || owners(&last_applied::read(&live)).is_ok_and(|recorded| recorded.iter().any(hashed_with))
    };
    if works.iter().any(|owner| owner.uid == ours.uid) && is_unchanged() {
        return Ok(Plan::Keep(live));
    }

    // An autoscaler does not scale from or to zero, so that stays the hub's to do.
    let replicas = |object: &Value| object["spec"]["replicas"].as_u64().filter(|count| *count > 0);
    if let (Some(wanted), Some(running)) = (replicas(&desired), replicas(&live))
        && wanted != running
        && is_autoscaled()?
    {
        desired["spec"]["replicas"] = json!(running);
    }
    let merged = owners(&desired)?.into_iter().fold(live_owners.clone(), merge_owner);
    desired["metadata"]["ownerReferences"] = json!(merged);
    update(&id, desired, &live, merged != live_owners)
}

fn update(id: &ResourceId, mut desired: Value, live: &Value, changes_owners: bool) -> Result<Plan> {
    let (api_version, mut original) = (id.api_version(), last_applied::read(live));
    hub_fields::strip(&mut original, &api_version, &id.kind);
    for object in [&mut original, &mut desired] {
        hub_fields::strip_ip_families(object, &api_version, &id.kind);
    }
    let fits = last_applied::add(&mut desired, live)?;
    let strategies = Field::of_kind(&api_version, &id.kind);
    let patch_from = |original: &Value| {
        let mut body = json!(patch::three_way(original, &desired, live, strategies.unwrap_or_default()));
        hash::remove(&mut body, "/metadata", &["ownerReferences", "$setElementOrder/ownerReferences"]);
        // Owners are written as a whole list, so another Work's change to it meanwhile must fail this write.
        if changes_owners {
            let owners = &desired["metadata"]["ownerReferences"];
            body["metadata"]["ownerReferences"] =
                strategies.map_or(owners.clone(), |_| patch::replacing(patch::items(owners)));
            body["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
        }
        if strategies.is_some() { Patch::Strategic(body) } else { Patch::Merge(body) }
    };
    let patch = patch_from(&original);
    if fits {
        return Ok(Plan::Patch(patch));
    }
    let removals = Some(patch).filter(|patch| *patch != patch_from(&Value::Null));
    desired["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
    Ok(Plan::ServerSide(removals, desired))
}

pub fn owners(object: &Value) -> Result<Vec<OwnerReference>> {
    let owners: Option<_> =
        serde_json::from_value(object["metadata"]["ownerReferences"].clone()).context("ownerReferences")?;
    Ok(owners.unwrap_or_default())
}

/// The uid does not count, so an AppliedWork that was made again takes its predecessor's place.
pub fn is_same_owner(a: &OwnerReference, b: &OwnerReference) -> bool {
    (&a.api_version, &a.kind, &a.name) == (&b.api_version, &b.kind, &b.name)
}

fn is_applied_work(owner: &OwnerReference) -> bool {
    owner.api_version == WORK_API && owner.kind == "AppliedWork"
}

fn merge_owner(mut owners: Vec<OwnerReference>, owner: OwnerReference) -> Vec<OwnerReference> {
    match owners.iter_mut().find(|known| is_same_owner(known, &owner)) {
        Some(known) => *known = owner,
        None => owners.push(owner),
    }
    owners
}

fn with_owner(manifest: &Value, owner: &OwnerReference) -> Result<Value> {
    let mut owned = manifest.clone();
    owned["metadata"]["ownerReferences"] = json!(merge_owner(owners(manifest)?, owner.clone()));
    Ok(owned)
}

#[cfg(test)]
mod tests {
    use fleet_api::LAST_APPLIED_ANNOTATION;

    use super::*;
    use crate::last_applied::MOST_ANNOTATION_BYTES;

    fn plan(manifest: Value, ours: &OwnerReference, live: Option<Value>) -> Result<Plan> {
        super::plan(manifest, ours, live, || Ok(false))
    }

    fn owner(name: &str) -> OwnerReference {
        OwnerReference {
            api_version: WORK_API.into(),
            kind: "AppliedWork".into(),
            name: name.into(),
            uid: format!("uid-{name}"),
            ..Default::default()
        }
    }

    fn manifest(data: &str) -> Value {
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"k": data}})
    }

    fn created(data: &str) -> Value {
        let Ok(Plan::Create(mut object)) = plan(manifest(data), &owner("one"), None) else { panic!("not created") };
        object["metadata"]["resourceVersion"] = json!("7");
        object
    }

    #[test]
    fn an_object_that_no_work_owns_is_never_adopted() {
        assert!(plan(manifest("x"), &owner("one"), Some(manifest("x"))).is_err());
    }

    #[test]
    fn a_members_edit_stays_until_the_manifest_changes() {
        let mut live = created("x");
        live["data"]["k"] = json!("edited");
        assert!(matches!(plan(manifest("x"), &owner("one"), Some(live.clone())), Ok(Plan::Keep(_))));
        let Ok(Plan::Patch(Patch::Strategic(patch))) = plan(manifest("y"), &owner("one"), Some(live)) else {
            panic!("not patched")
        };
        assert_eq!((&patch["data"], &patch["metadata"]["resourceVersion"]), (&json!({"k": "y"}), &Value::Null));
    }

    #[test]
    fn a_second_work_joins_the_owners_and_then_both_rest() {
        let mut live = created("x");
        let Ok(Plan::Patch(Patch::Strategic(mut patch))) = plan(manifest("x"), &owner("two"), Some(live.clone()))
        else {
            panic!("not patched")
        };
        assert_eq!(patch["metadata"]["resourceVersion"], "7");
        assert_eq!(patch["metadata"]["ownerReferences"].as_array_mut().unwrap().pop().unwrap()["$patch"], "replace");
        assert_eq!(owners(&patch).unwrap(), [owner("one"), owner("two")]);
        for field in ["ownerReferences", "annotations"] {
            live["metadata"][field] = patch["metadata"][field].clone();
        }
        for name in ["one", "two"] {
            assert!(matches!(plan(manifest("x"), &owner(name), Some(live.clone())), Ok(Plan::Keep(_))), "{name}");
        }
    }

    #[test]
    fn a_members_edit_stays_when_the_work_that_wrote_last_leaves() {
        let mut live = created("x");
        live["metadata"]["ownerReferences"] = json!([owner("two")]);
        live["data"]["k"] = json!("edited");
        assert!(matches!(plan(manifest("x"), &owner("two"), Some(live.clone())), Ok(Plan::Keep(_))));
        assert!(matches!(plan(manifest("y"), &owner("two"), Some(live)), Ok(Plan::Patch(_))));
    }

    #[test]
    fn an_object_too_large_for_its_record_is_applied_on_the_server() {
        let large = "x".repeat(MOST_ANNOTATION_BYTES);
        assert_eq!(created(&large)["metadata"]["annotations"][LAST_APPLIED_ANNOTATION], "");
        assert!(matches!(plan(manifest(&large), &owner("one"), Some(created("x"))), Ok(Plan::ServerSide(None, _))));
    }
}
