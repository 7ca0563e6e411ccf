//! Handles Works that share an object. A lagging Work may write an older state and then drop the object, and objects
//! are not watched. So a Work that drops an object asks the others to resync.

use std::collections::BTreeSet;

use fleet_api::{AppliedWork, MARKS, ResourceId, WorkId};
use fleet_rules::member::containment;
use serde_json::{Value, json};
use wasmfleet_sdk::{Api, Context, MetaExt, Metadata, ObjectMeta, Result, View};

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

fn api() -> Api<AppliedWork> {
    Api::all().managed_by(MARKS.field_manager)
}

fn annotate(applied_work: &str, value: Value) -> Result<()> {
    match api().merge_patch(applied_work, &json!({"metadata": {"annotations": {LOOK_AGAIN: value}}})).send() {
        Err(error) if error.is_not_found() => Ok(()),
        answer => answer,
    }
}

fn others(than: &str) -> Result<Vec<AppliedWork>> {
    let mut all = api().cached().list("").context("cannot list the other Works")?;
    all.retain(|other| other.metadata.name() != than);
    Ok(all)
}

/// Call this after `leaver`'s last write to these objects and before it releases them, so that a crash cannot lose the
/// request. Returns whether other Works list any of them.
pub fn ask_others_to_resync(leaver: &str, objects: &[WorkId]) -> Result<bool> {
    let objects: BTreeSet<_> = objects.iter().map(WorkId::identity).collect();
    let mut has_asked = false;
    for other in others(leaver)? {
        if other.status.applied_resources.iter().any(|entry| objects.contains(&entry.id.identity())) {
            annotate(other.metadata.name(), json!("true")).context("cannot tell the Works that share its objects")?;
            has_asked = true;
        }
    }
    Ok(has_asked)
}

/// Whether another Work owns an object in this Namespace, or of this CRD.
pub fn is_used_by_others(leaver: &str, container: &ResourceId) -> Result<bool> {
    if !containment::is_container(container) {
        return Ok(false);
    }
    for other in others(leaver)? {
        for entry in &other.status.applied_resources {
            let object = entry.id.object();
            if containment::contains(container, &object, &entry.id.resource)
                && let Some(api) = object.live_api()?
                && let Some(Metadata { metadata: live }) = api.get_view(&object.name)?
                && live.owner_references.iter().flatten().any(|owner| owner.uid == other.metadata.uid())
            {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// Clears a resync request. Call this before reading the Work's objects, so that a later request triggers another
/// reconcile.
pub fn take_request(work: &str) -> Result<()> {
    match api().get_view::<Asked>(work)? {
        Some(asked) if asked.metadata.annotation(LOOK_AGAIN).is_some() => annotate(work, Value::Null),
        _ => Ok(()),
    }
}
