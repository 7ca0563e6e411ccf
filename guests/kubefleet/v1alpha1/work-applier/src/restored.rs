//! A Work that has been restored with its old placement as owner.

use fleet_api::PLACEMENT_CONTROLLER;
use fleet_rules::applier::Applier;
use serde::Deserialize;
use wasmfleet_sdk::{MetaExt, ObjectMeta, Result, View};

#[derive(Deserialize)]
struct Managed {
    metadata: ObjectMeta,
}

impl View for Managed {
    const FIELDS: &[&str] = &["/metadata/creationTimestamp", "/metadata/managedFields"];
}

/// Whether the Work is safe from garbage collection. A Work restored with an owner that no longer exists is about to be
/// collected, and that must not delete the objects that it lists.
pub fn is_safe_from_collection(applier: Applier, work: &ObjectMeta) -> Result<bool> {
    if work.owner_references.iter().flatten().next().is_none() || work.generation > Some(1) {
        return Ok(true);
    }
    let live = applier.works().live().get_view::<Managed>(work.name())?.map(|live| live.metadata);
    let Some(live) = live.filter(|live| live.uid == work.uid) else { return Ok(false) };
    // A restored object may bring its older entries along. The server notes a writer just before it notes the creation.
    let earliest = live.creation_timestamp.as_ref().map(|created| created.0.as_second() - 1);
    Ok(live.managed_fields.iter().flatten().any(|entry| {
        entry.manager.as_deref() == Some(PLACEMENT_CONTROLLER)
            && entry.time.as_ref().map(|time| time.0.as_second()) >= earliest
            && entry.fields_v1.as_ref().is_some_and(|fields| fields.0["f:metadata"].get("f:ownerReferences").is_some())
    }))
}
