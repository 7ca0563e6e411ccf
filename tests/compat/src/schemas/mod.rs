//! Fails on a change to a schema that would refuse, lose or alter what was written for an earlier release.

mod chart;
mod crds;
mod documents;
mod schema;

use serde_json::Value;

/// A copy with this merge patch applied at the pointer.
fn planted(document: &Value, pointer: &str, patch: &Value) -> Value {
    let mut changed = document.clone();
    json_patch::merge(changed.pointer_mut(pointer).unwrap_or_else(|| panic!("no {pointer}")), patch);
    assert_ne!(changed, *document, "{patch} changes nothing at {pointer}");
    changed
}
