//! Handles Works that share an object. A lagging Work may write an older state and then drop the object, and that
//! need not trigger the others. So a Work that drops an object asks the others to resync.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use wasmfleet_sdk::{Api, Context, MetaExt, Metadata, ObjectMeta, Result, View};

use crate::member::containment;
use crate::work::{AppliedWork, WorkId};
use crate::{FleetApi, ResourceId};

/// Requests a resync. It stays on the AppliedWork until its Work's next reconcile.
const LOOK_AGAIN: &str = "wasmfleet.dev/look-again";

#[derive(serde::Deserialize)]
struct Asked {
    metadata: ObjectMeta,
}

impl View for Asked {
    /// A user's release also triggers a reconcile, as does a warning that was written while the Work seemed to be gone.
    const FIELDS: &[&str] = &[
        "/metadata/annotations/wasmfleet.dev~1look-again",
        "/metadata/annotations/wasmfleet.dev~1prune",
        "/metadata/annotations/wasmfleet.dev~1delete-data",
        "/metadata/annotations/wasmfleet.dev~1warning",
    ];
}

fn api(fleet: &FleetApi) -> Api<AppliedWork> {
    fleet.applied_works.api(None).managed_by(fleet.field_manager)
}

fn annotate(fleet: &FleetApi, applied_work: &str, value: Value) -> Result<()> {
    match api(fleet).merge_patch(applied_work, &json!({"metadata": {"annotations": {LOOK_AGAIN: value}}})).send() {
        Err(error) if error.is_not_found() => Ok(()),
        answer => answer,
    }
}

fn others(fleet: &FleetApi, than: &str) -> Result<Vec<AppliedWork>> {
    let mut all = api(fleet).cached().list("").context("cannot list the other Works")?;
    all.retain(|other| other.metadata.name() != than);
    Ok(all)
}

/// Call this after `leaver`'s last write to these objects and before it releases them, so that a crash cannot lose the
/// request. Returns whether other Works list any of them.
pub(super) fn ask_others_to_resync(fleet: &FleetApi, leaver: &str, objects: &[WorkId]) -> Result<bool> {
    let objects: BTreeSet<_> = objects.iter().map(WorkId::identity).collect();
    let mut has_asked = false;
    for other in others(fleet, leaver)? {
        if other.status.applied_resources.iter().any(|entry| objects.contains(&entry.id.identity())) {
            annotate(fleet, other.metadata.name(), json!("true"))
                .context("cannot tell the Works that share its objects")?;
            has_asked = true;
        }
    }
    Ok(has_asked)
}

/// A member can serve both APIs at once.
fn of_the_other_api(fleet: &FleetApi) -> Result<Vec<AppliedWork>> {
    match api(fleet.other()).cached().list("") {
        Err(error) if error.is_unknown_kind() => Ok(Vec::new()),
        listed => listed.context("cannot list the other API's Works"),
    }
}

/// Whether another Work, of either API, owns an object in this Namespace, or of this CRD.
pub(super) fn is_used_by_others(fleet: &FleetApi, leaver: &str, container: &ResourceId) -> Result<bool> {
    if !containment::is_container(container) {
        return Ok(false);
    }
    for other in others(fleet, leaver)?.into_iter().chain(of_the_other_api(fleet)?) {
        for entry in &other.status.applied_resources {
            let object = entry.id.object();
            if containment::contains(container, &object, &entry.id.resource) && is_owned_by(fleet, &object, &other)? {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

fn is_owned_by(fleet: &FleetApi, object: &ResourceId, owner: &AppliedWork) -> Result<bool> {
    let Some(api) = object.live_api()? else { return Ok(false) };
    if fleet.owns_exclusively {
        // The container waits for this object, so its leaving has to trigger a reconcile.
        super::pruning::watch(object);
    }
    let live = api.get_view::<Metadata>(&object.name)?.and_then(|live| live.metadata.owner_references);
    Ok(live.iter().flatten().any(|reference| reference.uid == owner.metadata.uid()))
}

/// Clears a resync request. Call this before reading the Work's objects, so that a later request triggers another
/// reconcile.
pub fn take_request(fleet: &FleetApi, work: &str) -> Result<()> {
    match api(fleet).get_view::<Asked>(work)? {
        Some(asked) if asked.metadata.annotation(LOOK_AGAIN).is_some() => annotate(fleet, work, Value::Null),
        _ => Ok(()),
    }
}
