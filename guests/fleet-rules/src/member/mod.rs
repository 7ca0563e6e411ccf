//! A member's rules: how a manifest becomes an object, how that is updated, and whether it may be deleted.

pub mod budget;
mod conflicts;
pub mod containment;
pub mod data;
mod hub_fields;
pub mod last_applied;
pub mod merge_keys;
pub mod own_fields;
pub mod patch;
pub mod plan;
pub mod removal;
pub mod secrets;
pub mod update;

use serde_json::Value;
use wasmfleet_sdk::{Context, OwnerReference, Result};

/// How an applier marks the objects that it has applied. Each fleet API has names of its own.
pub struct Marks {
    pub field_manager: &'static str,
    pub hash_annotation: &'static str,
    pub last_applied_annotation: &'static str,
    /// The API version and the kind of the record that owns a Work's objects.
    pub owner: (&'static str, &'static str),
}

impl Marks {
    pub fn is_a_works(&self, owner: &OwnerReference) -> bool {
        (owner.api_version.as_str(), owner.kind.as_str()) == self.owner
    }

    /// KubeFleet's hash of a manifest that has its owner reference.
    pub fn hash(&self, manifest: &Value) -> String {
        let mut manifest = manifest.clone();
        crate::json::strip(&mut manifest, &[self.hash_annotation, self.last_applied_annotation]);
        crate::go_json::sha256(&crate::go_json::encode(&manifest))
    }
}

pub fn owners(object: &Value) -> Result<Vec<OwnerReference>> {
    let owners: Option<_> =
        serde_json::from_value(object["metadata"]["ownerReferences"].clone()).context("ownerReferences")?;
    Ok(owners.unwrap_or_default())
}

/// The uid does not count, so an owner that was made again takes its predecessor's place.
pub fn is_same_owner(a: &OwnerReference, b: &OwnerReference) -> bool {
    (&a.api_version, &a.kind, &a.name) == (&b.api_version, &b.kind, &b.name)
}

#[cfg(test)]
const TEST_MARKS: Marks = Marks {
    field_manager: "applier",
    hash_annotation: "hash",
    last_applied_annotation: "last-applied",
    owner: ("fleet.test/v1", "AppliedWork"),
};
