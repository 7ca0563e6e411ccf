//! Three-way patches. With no strategies, as for a custom resource, the result is a JSON merge patch.

use serde_json::{Map, Value, json};

use super::merge_keys::Field;
use crate::json::{items, members};

type Patch = Map<String, Value>;

/// Sets what differs between `desired` and `current`, removes what `original` had and `desired` has dropped, and
/// leaves the rest of `current` alone.
pub fn three_way(original: &Value, desired: &Value, current: &Value, field: Field) -> Patch {
    let mut patch = Patch::new();
    for (key, wanted) in members(desired) {
        let member = field.member(key);
        match (wanted, &current[key]) {
            (Value::Object(_), live @ Value::Object(_)) if !member.has("replace") => {
                put_unless_empty(&mut patch, key, three_way(&original[key], wanted, live, member));
            }
            (Value::Array(wanted), Value::Array(live)) if member.has("merge") => {
                merge_list(&mut patch, key, items(&original[key]), wanted, live, member)
            }
            (wanted, live) if wanted != live => {
                patch.insert(key.clone(), wanted.clone());
            }
            _ => {}
        }
    }
    for (key, dropped) in members(original).filter(|(key, _)| desired.get(key).is_none()) {
        let member = field.member(key);
        match &current[key] {
            Value::Null => {}
            // Others keep entries of their own in these, so only ours go.
            Value::Array(live) if member.has("merge") => merge_list(&mut patch, key, items(dropped), &[], live, member),
            live @ Value::Object(_) if matches!(key.as_str(), "labels" | "annotations") => {
                put_unless_empty(&mut patch, key, three_way(dropped, &Value::Null, live, member));
            }
            _ => {
                patch.insert(key.clone(), Value::Null);
            }
        }
    }
    // The members of a union exclude each other, so the others go even if the server filled them in.
    if field.has("retainKeys") && (!patch.is_empty() || members(current).any(|(key, _)| desired[key].is_null())) {
        patch.insert(
            "$retainKeys".into(),
            members(desired).filter(|(_, value)| !value.is_null()).map(|(key, _)| json!(key)).collect(),
        );
    }
    patch
}

fn merge_list(patch: &mut Patch, name: &str, original: &[Value], desired: &[Value], current: &[Value], field: Field) {
    let id = |item: &Value| if field.key.is_empty() { item.clone() } else { item[field.key].clone() };
    let find = |list: &[Value], item: &Value| list.iter().position(|other| id(other) == id(item));
    let mut dropped = original
        .iter()
        .filter(|item| find(desired, item).is_none() && find(current, item).is_some())
        .map(id)
        .peekable();
    if field.key.is_empty() {
        let added: Vec<_> = desired.iter().filter(|item| !current.contains(item)).collect();
        if !added.is_empty() {
            patch.insert(name.into(), json!(added));
        }
        if dropped.peek().is_some() {
            patch.insert(format!("$deleteFromPrimitiveList/{name}"), dropped.collect());
        }
        return;
    }
    // One port number for both TCP and UDP is a repeated key, and merging by it would garble the two.
    let is_keyed = |list: &[Value]| {
        list.iter().enumerate().all(|(index, item)| !id(item).is_null() && find(list, item) == Some(index))
    };
    if !is_keyed(desired) || !is_keyed(current) {
        if desired != current {
            patch.insert(name.into(), replacing(desired));
        }
        return;
    }

    let changed = |item: &Value| {
        let Some(live) = find(current, item) else { return Some(item.clone()) };
        let mut change =
            three_way(find(original, item).map_or(&Value::Null, |index| &original[index]), item, &current[live], field);
        (!change.is_empty()).then(|| {
            change.insert(field.key.into(), id(item));
            change.into()
        })
    };
    let steps: Vec<_> = desired
        .iter()
        .filter_map(changed)
        .chain(dropped.map(|id| json!({field.key: id, "$patch": "delete"})))
        .collect();
    let is_in_order = desired.iter().map(|item| find(current, item)).is_sorted();
    if !desired.is_empty() && (!steps.is_empty() || !is_in_order) {
        patch.insert(
            format!("$setElementOrder/{name}"),
            desired.iter().map(|item| json!({field.key: id(item)})).collect(),
        );
    }
    if !steps.is_empty() {
        patch.insert(name.into(), steps.into());
    }
}

/// A merged list's patch that makes it exactly these items.
pub fn replacing(items: &[Value]) -> Value {
    items.iter().cloned().chain([json!({"$patch": "replace"})]).collect()
}

fn put_unless_empty(patch: &mut Patch, key: &str, inner: Patch) {
    if !inner.is_empty() {
        patch.insert(key.into(), inner.into());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_fields_win_dropped_ones_go_and_foreign_ones_stay() {
        let original = json!({"labels": {"ours": "1"}, "spec": {"kept": 1, "dropped": {"a": 1}, "list": [1]}});
        let desired = json!({"spec": {"kept": 1, "list": [1, 2], "same": true, "unset": null}});
        let current = json!({"labels": {"ours": "1", "theirs": "1"}, "spec": {"kept": 9, "dropped": {"a": 1}, "list": [1], "same": true, "theirs": 1}});
        assert_eq!(
            json!(three_way(&original, &desired, &current, Field::default())),
            json!({"labels": {"ours": null}, "spec": {"kept": 1, "dropped": null, "list": [1, 2]}})
        );
    }
}
