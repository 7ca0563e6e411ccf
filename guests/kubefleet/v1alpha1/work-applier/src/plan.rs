//! What to do about one manifest, given the live object.

use fleet_api::{ResourceId, V1ALPHA1, hash};
use fleet_rules::annotations::KEPT_FOR;
use fleet_rules::applier::step::Plan;
use fleet_rules::hub::stays_behind::is_untouched_default_account;
use fleet_rules::json::{annotation, is_deleting};
use fleet_rules::member::update::Update;
use fleet_rules::member::{hub_fields, is_same_owner, last_applied, owners};
use serde_json::{Value, json};
use wasmfleet_sdk::{Error, OwnerReference, Result};

/// Edits made on the member stay until the manifest changes. `keep_replicas` is called only before an update, with the
/// desired and the live object.
pub fn plan(
    manifest: &Value,
    ours: &OwnerReference,
    live: Option<Value>,
    keep_replicas: impl FnOnce(&mut Value, &Value) -> Result<()>,
) -> Result<Plan> {
    let fleet = &V1ALPHA1;
    let mut desired = with_owner(manifest, ours)?;
    let manifest_hash = hash::of_manifest(&desired);
    hub_fields::strip(&mut desired, &ResourceId::of(manifest));
    last_applied::annotate(&mut desired, fleet.hash_annotation, &manifest_hash)?;
    let to_create = |mut object: Value| last_applied::add(&mut object, &Value::Null, fleet).map(|_| object);
    let Some(live) = live else { return to_create(desired).map(Plan::Create) };

    let live_owners = owners(&live)?;
    let works: Vec<_> = live_owners.iter().filter(|owner| fleet.applied_works.is_kind_of(owner)).collect();
    if works.is_empty() && annotation(&live, KEPT_FOR).is_none() && !is_untouched_default_account(&live) {
        return Err(Error::new("it exists on the member and no Work owns it, so it is left as it is"));
    }
    if is_deleting(&live) {
        return Err(Error::new("it is being deleted on the member, and is made again once it has gone"));
    }
    // The hash covers the owner, so an object that two Works share carries the hash of whichever wrote last. That one
    // may have left since, and then only the record names it.
    let live_hash = &live["metadata"]["annotations"][fleet.hash_annotation];
    let hashed_with =
        |owner: &OwnerReference| with_owner(manifest, owner).is_ok_and(|owned| *live_hash == hash::of_manifest(&owned));
    let is_unchanged = || {
        *live_hash == manifest_hash
            || works.iter().copied().any(hashed_with)
            || owners(&last_applied::read(&live, fleet)).is_ok_and(|recorded| recorded.iter().any(hashed_with))
    };
    if works.iter().any(|owner| owner.uid == ours.uid) && is_unchanged() {
        return Ok(Plan::Keep(live));
    }

    let replacement = to_create(desired.clone())?;
    keep_replicas(&mut desired, &live)?;
    let merged = owners(&desired)?.into_iter().fold(live_owners, merge_owner);
    desired["metadata"]["ownerReferences"] = json!(merged);
    Ok(Plan::Update(Box::new(Update::new(desired, json!(merged), replacement, live, fleet)?)))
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
    use fleet_rules::member::last_applied::MAX_ANNOTATION_BYTES;
    use fleet_rules::member::update::Patch;

    use super::*;

    fn plan(manifest: Value, ours: &OwnerReference, live: Option<Value>) -> Result<Plan> {
        super::plan(&manifest, ours, live, |_, _| Ok(()))
    }

    fn update(manifest: Value, ours: &OwnerReference, live: Value) -> Update {
        let Ok(Plan::Update(update)) = plan(manifest, ours, Some(live)) else { panic!("not updated") };
        *update
    }

    fn first_patch(manifest: Value, ours: &OwnerReference, live: Value) -> Value {
        let Patch::Strategic(patch) = update(manifest, ours, live).patches.remove(0) else { panic!("not strategic") };
        patch
    }

    fn owner(name: &str) -> OwnerReference {
        OwnerReference {
            api_version: V1ALPHA1.applied_works.api_version.into(),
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
        let patch = first_patch(manifest("y"), &owner("one"), live);
        assert_eq!((&patch["data"], &patch["metadata"]["resourceVersion"]), (&json!({"k": "y"}), &Value::Null));
    }

    #[test]
    fn a_second_work_joins_the_owners_and_then_both_rest() {
        let mut live = created("x");
        let mut patch = first_patch(manifest("x"), &owner("two"), live.clone());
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
        assert!(matches!(plan(manifest("y"), &owner("two"), Some(live)), Ok(Plan::Update(_))));
    }

    #[test]
    fn an_object_too_large_for_its_record_is_applied_on_the_server() {
        let large = "x".repeat(MAX_ANNOTATION_BYTES);
        assert_eq!(created(&large)["metadata"]["annotations"][V1ALPHA1.last_applied_annotation], "");
        assert!(matches!(update(manifest(&large), &owner("one"), created("x")).server_side, Some((None, _))));
    }

    #[test]
    fn an_object_that_was_kept_is_taken_up_and_loses_its_mark() {
        let mut live = created("x");
        live["metadata"]["ownerReferences"] = Value::Null;
        live["metadata"]["annotations"][KEPT_FOR] = json!("one");
        let patch = first_patch(manifest("x"), &owner("one"), live);
        assert_eq!(patch["metadata"]["annotations"].get(KEPT_FOR), Some(&Value::Null));
        assert_eq!(patch["metadata"]["ownerReferences"][0]["name"], "one");
    }

    #[test]
    fn the_second_try_has_only_what_the_hub_changed() {
        let (mut live, mut changed) = (created("x"), manifest("x"));
        live["data"]["k"] = json!("edited");
        changed["data"]["added"] = json!("1");
        let data = |patch: &Patch| match patch {
            Patch::Strategic(body) | Patch::Merge(body) => body["data"].clone(),
        };
        let tries: Vec<_> = update(changed, &owner("one"), live).patches.iter().map(data).collect();
        assert_eq!(tries, [json!({"k": "x", "added": "1"}), json!({"added": "1"})]);
    }
}
