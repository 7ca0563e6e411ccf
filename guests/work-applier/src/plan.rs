//! What to do about one manifest, given the live object.

use fleet_api::{LAST_APPLIED_ANNOTATION, MANIFEST_HASH_ANNOTATION, WORK_API, hash};
use serde_json::{Value, json};
use wasmfleet_sdk::{Context, Error, OwnerReference, Result};

use crate::patch;

/// The API server's bound on all of an object's annotations.
const MOST_ANNOTATION_BYTES: usize = 256 << 10;

#[derive(Debug, PartialEq)]
pub enum Plan {
    /// With the live object. Edits made on the member stay until the manifest changes.
    Keep(Value),
    Create(Value),
    /// A JSON merge patch.
    Patch(Value),
    /// For an object too large to carry its last applied state.
    ServerSide(Value),
}

pub fn plan(manifest: Value, ours: &OwnerReference, live: Option<Value>) -> Result<Plan> {
    let mut desired = with_owner(&manifest, ours)?;
    let manifest_hash = hash::of_manifest(&desired);
    annotate(&mut desired, MANIFEST_HASH_ANNOTATION, &manifest_hash)?;
    let Some(live) = live else {
        add_last_applied(&mut desired)?;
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
    // The hash covers the owner, so an object that two Works share carries the hash of whichever wrote last.
    let live_hash = &live["metadata"]["annotations"][MANIFEST_HASH_ANNOTATION];
    let hashed_with = |owner: &&OwnerReference| {
        with_owner(&manifest, owner).is_ok_and(|owned| *live_hash == hash::of_manifest(&owned))
    };
    if works.iter().any(|owner| owner.uid == ours.uid) && (*live_hash == manifest_hash || works.iter().any(hashed_with))
    {
        return Ok(Plan::Keep(live));
    }

    let merged = owners(&desired)?.into_iter().fold(live_owners.clone(), merge_owner);
    desired["metadata"]["ownerReferences"] = json!(merged);
    let fits = add_last_applied(&mut desired)?;
    let mut body = if fits { patch::three_way(&last_applied(&live), &desired, &live) } else { desired };
    // Owners are written as a whole list, so another Work's change to it meanwhile must fail this write.
    if merged != live_owners || !fits {
        body["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
    }
    Ok(if fits { Plan::Patch(body) } else { Plan::ServerSide(body) })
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

fn annotate(object: &mut Value, key: &str, value: &str) -> Result<()> {
    match &mut object["metadata"]["annotations"] {
        annotations @ (Value::Null | Value::Object(_)) => annotations[key] = json!(value),
        _ => return Err(Error::new("its annotations are not a map")),
    }
    Ok(())
}

/// Returns whether it fits. If not, the annotation is empty.
fn add_last_applied(object: &mut Value) -> Result<bool> {
    hash::remove(object, "/metadata/annotations", &[LAST_APPLIED_ANNOTATION]);
    let encoded = hash::encode(object);
    let others = object["metadata"]["annotations"].as_object().into_iter().flatten();
    let used: usize = others.map(|(key, value)| key.len() + value.as_str().map_or(0, str::len)).sum();
    let fits = used + LAST_APPLIED_ANNOTATION.len() + encoded.len() <= MOST_ANNOTATION_BYTES;
    annotate(object, LAST_APPLIED_ANNOTATION, if fits { &encoded } else { "" }).map(|()| fits)
}

/// Without a readable record, nothing is known to have been ours, and so nothing is removed.
fn last_applied(live: &Value) -> Value {
    let recorded = live["metadata"]["annotations"][LAST_APPLIED_ANNOTATION].as_str();
    recorded.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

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
        let Ok(Plan::Patch(patch)) = plan(manifest("y"), &owner("one"), Some(live)) else { panic!("not patched") };
        assert_eq!((&patch["data"], &patch["metadata"]["resourceVersion"]), (&json!({"k": "y"}), &Value::Null));
    }

    #[test]
    fn a_second_work_joins_the_owners_and_then_both_rest() {
        let mut live = created("x");
        let Ok(Plan::Patch(patch)) = plan(manifest("x"), &owner("two"), Some(live.clone())) else {
            panic!("not patched")
        };
        assert_eq!(patch["metadata"]["resourceVersion"], "7");
        assert_eq!(owners(&patch).unwrap(), [owner("one"), owner("two")]);
        for field in ["ownerReferences", "annotations"] {
            live["metadata"][field] = patch["metadata"][field].clone();
        }
        for name in ["one", "two"] {
            assert!(matches!(plan(manifest("x"), &owner(name), Some(live.clone())), Ok(Plan::Keep(_))), "{name}");
        }
    }

    #[test]
    fn an_object_too_large_for_its_record_is_applied_on_the_server() {
        let large = "x".repeat(MOST_ANNOTATION_BYTES);
        assert_eq!(created(&large)["metadata"]["annotations"][LAST_APPLIED_ANNOTATION], "");
        assert!(matches!(plan(manifest(&large), &owner("one"), Some(created("x"))), Ok(Plan::ServerSide(_))));
    }
}
