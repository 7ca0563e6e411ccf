//! Telling a Work that the hub's controllers have written from one that has been restored from a backup.

use serde::Deserialize;
use wasmfleet_sdk::{MetaExt, ObjectMeta, Result, View};

use super::Applier;

#[derive(Deserialize)]
struct Managed {
    metadata: ObjectMeta,
}

impl View for Managed {
    const FIELDS: &[&str] = &["/metadata/creationTimestamp", "/metadata/managedFields"];
}

/// Whether the Work has changed since it was created, or one of these managers has set this field of its metadata.
/// If not, a hub that does not know it may be about to delete or rewrite it, and that must not delete its objects.
pub fn is_taken_up(applier: Applier, work: &ObjectMeta, managers: &[&str], field: &str) -> Result<bool> {
    if work.generation > Some(1) {
        return Ok(true);
    }
    let live = applier.works().live().get_view::<Managed>(work.name())?.map(|live| live.metadata);
    let Some(live) = live.filter(|live| live.uid == work.uid) else { return Ok(false) };
    // A restored object may bring its older entries along. The server notes a writer just before it notes the creation.
    let earliest = live.creation_timestamp.as_ref().map(|created| created.0.as_second() - 1);
    Ok(live.managed_fields.iter().flatten().any(|entry| {
        entry.manager.as_deref().is_some_and(|manager| managers.contains(&manager))
            && entry.time.as_ref().map(|time| time.0.as_second()) >= earliest
            && entry.fields_v1.as_ref().is_some_and(|fields| fields.0["f:metadata"].get(format!("f:{field}")).is_some())
    }))
}
