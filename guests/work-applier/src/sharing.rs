//! Works that share an object. One that lags may write an older state and then leave, and objects are not watched. So
//! whichever leaves asks the others to look again.

use std::collections::BTreeMap;

use fleet_api::{AppliedWork, WorkId};
use serde_json::{Value, json};
use wasmfleet_sdk::{Api, Context, MetaExt, ObjectMeta, Result, View};

use crate::FIELD_MANAGER;

/// On an AppliedWork, until its Work's next pass.
const LOOK_AGAIN: &str = "wasmfleet.dev/look-again";

#[derive(serde::Deserialize)]
struct Asked {
    metadata: ObjectMeta,
}

impl View for Asked {
    const FIELDS: &[&str] = &["/metadata/annotations/wasmfleet.dev~1look-again"];
}

fn api() -> Api<AppliedWork> {
    Api::all().managed_by(FIELD_MANAGER)
}

fn annotate(applied_work: &str, value: Value) -> Result<()> {
    match api().merge_patch(applied_work, &json!({"metadata": {"annotations": {LOOK_AGAIN: value}}})).send() {
        Err(error) if error.is_not_found() => Ok(()),
        answer => answer,
    }
}

/// Before `leaver` lets go of these objects, so that no crash loses the request. It writes to them no more. Returns
/// those that others list too.
pub fn ask_others_to_look_again<'a>(
    leaver: &str,
    objects: impl Iterator<Item = &'a WorkId>,
) -> Result<Vec<&'a WorkId>> {
    let (objects, mut shared) = (BTreeMap::from_iter(objects.map(|id| (id.identity(), id))), BTreeMap::new());
    let context = "cannot tell the Works that share its objects";
    for other in api().cached().list("").context(context)?.iter().filter(|other| other.metadata.name() != leaver) {
        let listed = other.status.applied_resources.iter();
        let common: Vec<&WorkId> = listed.filter_map(|entry| objects.get(&entry.id.identity()).copied()).collect();
        if !common.is_empty() {
            annotate(other.metadata.name(), json!("true")).context(context)?;
        }
        shared.extend(common.into_iter().map(|id| (id.identity(), id)));
    }
    Ok(shared.into_values().collect())
}

/// Before the Work's objects are read. Returns whether there was one. A later request wakes the Work.
pub fn take_request(work: &str) -> Result<bool> {
    match api().get_view::<Asked>(work)? {
        Some(asked) if asked.metadata.annotation(LOOK_AGAIN).is_some() => annotate(work, Value::Null).map(|()| true),
        _ => Ok(false),
    }
}
