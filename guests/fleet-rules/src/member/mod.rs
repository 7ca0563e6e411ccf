//! A member's rules: how a manifest becomes an object, how that is updated, and whether it may be deleted.

pub mod autoscaling;
pub mod budget;
mod conflicts;
pub mod containment;
pub mod data;
pub mod hub_fields;
pub mod last_applied;
pub mod merge_keys;
pub mod own_fields;
pub mod patch;
pub mod removal;
pub mod secrets;
pub mod server_side;
pub mod update;

use serde_json::Value;
use wasmfleet_sdk::{Context, OwnerReference, Result};

pub fn owners(object: &Value) -> Result<Vec<OwnerReference>> {
    let owners: Option<_> =
        serde_json::from_value(object["metadata"]["ownerReferences"].clone()).context("ownerReferences")?;
    Ok(owners.unwrap_or_default())
}

/// The uid does not count, so an owner that was made again takes its predecessor's place.
pub fn is_same_owner(a: &OwnerReference, b: &OwnerReference) -> bool {
    (&a.api_version, &a.kind, &a.name) == (&b.api_version, &b.kind, &b.name)
}
