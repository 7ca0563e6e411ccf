//! wasmfleet's own annotations, which mean the same in every fleet API.

use std::collections::{BTreeMap, BTreeSet};

/// With the value `true`, data may be deleted like anything else.
pub const DELETE_DATA: &str = "wasmfleet.dev/delete-data";
/// Set on an object that a member has kept. It names the Work that released the object.
pub const KEPT_FOR: &str = "wasmfleet.dev/kept-for";
/// The selectors and member names of the last edit that took full effect.
pub const ACCEPTED: &str = "wasmfleet.dev/accepted";
/// The fingerprints of what was placed under an earlier release's rules, and has not changed since.
pub const EARLIER_RULES: &str = "wasmfleet.dev/earlier-rules";
/// See [`Origins`].
pub const ORIGINS: &str = "wasmfleet.dev/origins";
/// `wasmfleet status` shows it, for a kind that has no conditions.
pub const WARNING: &str = "wasmfleet.dev/warning";

/// The items of a comma-separated value.
pub fn split(value: Option<&str>) -> BTreeSet<String> {
    value.unwrap_or_default().split(',').filter(|item| !item.is_empty()).map(Into::into).collect()
}

/// Joins the items with commas. Returns None if there are no items.
pub fn join(items: &BTreeSet<String>) -> Option<String> {
    (!items.is_empty()).then(|| items.iter().map(String::as_str).collect::<Vec<_>>().join(","))
}

/// Maps an object's fingerprint to the start of its uid on the hub. A manifest has no uid, so this is the only way to
/// tell a recreated object from an edited one.
pub type Origins = BTreeMap<String, String>;

pub fn origin_of(uid: &str) -> String {
    uid.chars().take(8).collect()
}

pub fn read_origins(value: Option<&str>) -> Origins {
    let pairs = value.unwrap_or_default().split(',').filter_map(|pair| pair.split_once('='));
    pairs.map(|(object, origin)| (object.into(), origin.into())).collect()
}

pub fn write_origins(origins: &Origins) -> Option<String> {
    join(&origins.iter().map(|(object, origin)| format!("{object}={origin}")).collect())
}
