//! The fields in which two states of an object differ, as `explain` shows them.

use std::sync::Arc;

use serde_json::Value;
use wasmfleet_clusters::{Change, Mutation, Object, Paths};

use super::credit::{Credit, Sent, is_within};
use crate::util::diff::differing_fields;
use crate::util::mask::Mask;

const MAX_FIELDS: usize = 20;
const MAX_VALUE_BYTES: usize = 100;
/// Fields that are left out of diffs, since they only identify the object or change with every write.
const BOOKKEEPING: [&str; 9] = [
    "/apiVersion",
    "/kind",
    "/metadata/name",
    "/metadata/namespace",
    "/metadata/uid",
    "/metadata/resourceVersion",
    "/metadata/generation",
    "/metadata/creationTimestamp",
    "/metadata/managedFields",
];

/// For a change that has triggered a reader of `paths`.
pub(super) fn fields(change: &Change, paths: &Paths, mask: Option<&Mask>) -> Vec<String> {
    let within = |paths: &Paths| compare(change, paths, mask, |_, _| Credit::Own);
    let fields = within(paths);
    // If none of its paths differs, the object has entered or left a selector.
    if fields.is_empty() { within(&Paths::whole()) } else { fields }
}

pub(super) fn written_fields(change: &Change, sent: &Sent, mask: Option<&Mask>) -> Vec<String> {
    let judge = sent.judge(change.old.as_ref().and_then(|old| old.version));
    if matches!(sent.mutation, Mutation::Replace(_)) && judge("", &Value::Null) == Credit::Other {
        return vec!["its fields are unknown, since the cache did not have the version that it replaced".into()];
    }
    compare(change, &Paths::whole(), mask, judge)
}

fn compare(
    change: &Change,
    paths: &Paths,
    mask: Option<&Mask>,
    credit: impl Fn(&str, &Value) -> Credit,
) -> Vec<String> {
    // Masked whole and then narrowed, since a part of a Secret does not say that it is one.
    let parse = |object: &Option<Arc<Object>>| -> Value {
        let whole = object.as_ref().and_then(|object| serde_json::from_str(&object.to_json()).ok()).unwrap_or_default();
        let whole = if let Some(mask) = mask { mask.value(whole) } else { whole };
        serde_json::from_str(&paths.select_from(&whole.to_string())).unwrap_or_default()
    };
    let (before, after) = (parse(&change.old), parse(&change.new));
    let mut fields = Vec::new();
    for (pointer, old, new) in differing_fields(&before, &after) {
        let doubt = match credit(&pointer, new) {
            _ if BOOKKEEPING.iter().any(|own| is_within(&pointer, own)) => continue,
            Credit::Other => continue,
            Credit::Own => "",
            Credit::Unsure => " (unless another writer removed it)",
        };
        fields.push(format!("{pointer}: {} → {}{doubt}", shown(old), shown(new)));
    }
    let more = fields.split_off(fields.len().min(MAX_FIELDS)).len();
    if more > 0 {
        fields.push(format!("and {more} more"));
    }
    fields
}

fn shown(value: &Value) -> String {
    match value.to_string() {
        _ if value.is_null() => "none".into(),
        text if text.len() > MAX_VALUE_BYTES => format!("{}…", &text[..text.floor_char_boundary(MAX_VALUE_BYTES)]),
        text => text,
    }
}
