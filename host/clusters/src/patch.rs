//! The three kinds of patch, as an API server applies them. They come from guests, so a small
//! one must not be able to make a huge object.

use std::collections::{HashMap, HashSet};

use json_patch::{AddOperation, CopyOperation, MoveOperation, PatchOperation, ReplaceOperation};
use serde_json::{Map, Value};

/// The API server's own bounds. Each copy may double an object.
const MAX_OPERATIONS: usize = 10_000;
const MAX_COPIED_BYTES: usize = 3 << 20;
/// The deepest nesting that serde_json reads. Far deeper values overflow the stack when they are printed or dropped.
const MAX_DEPTH: usize = 127;

const ORDER: &str = "$setElementOrder/";
const REMOVALS: &str = "$deleteFromPrimitiveList/";

/// After an error, `target` may be half patched.
pub(crate) fn apply_operations(target: &mut Value, patch: Value) -> Result<(), String> {
    let operations: Vec<PatchOperation> = serde_json::from_value(patch).map_err(|error| error.to_string())?;
    if operations.len() > MAX_OPERATIONS {
        return Err(format!("a JSON patch may have {MAX_OPERATIONS} operations at most"));
    }
    let mut copied = 0;
    for operation in operations {
        let mut carried = |from: &str| target.pointer(from).inspect(|value| copied += value.to_string().len());
        let placed = match &operation {
            PatchOperation::Add(AddOperation { value, .. })
            | PatchOperation::Replace(ReplaceOperation { value, .. }) => Some(value),
            PatchOperation::Copy(CopyOperation { from, .. }) => carried(from.as_str()),
            // A move to a deeper place counts as a copy, since measuring its depth is as much work.
            PatchOperation::Move(MoveOperation { from, path }) if path.count() > from.count() => carried(from.as_str()),
            _ => None,
        };
        if copied > MAX_COPIED_BYTES {
            return Err(format!("a JSON patch may copy {MAX_COPIED_BYTES} bytes at most"));
        }
        if placed.is_some_and(|value| operation.path().count() + depth(value) > MAX_DEPTH) {
            return Err(format!("an object may be {MAX_DEPTH} levels deep at most"));
        }
        // The API server reads a missing member of an object as null.
        let read = match &operation {
            PatchOperation::Replace(_) => Some(operation.path()),
            PatchOperation::Copy(CopyOperation { from, .. }) => Some(&**from),
            _ => None,
        };
        let is_missing = |path: &json_patch::jsonptr::Pointer| {
            let parent = path.parent().and_then(|parent| target.pointer(parent.as_str()));
            parent.is_some_and(Value::is_object) && target.pointer(path.as_str()).is_none()
        };
        let is_null = read.is_some_and(is_missing);
        let operation = match operation {
            PatchOperation::Test(test) if test.value.is_null() && is_missing(&test.path) => continue,
            PatchOperation::Replace(ReplaceOperation { path, value }) if is_null => {
                PatchOperation::Add(AddOperation { path, value })
            }
            PatchOperation::Copy(CopyOperation { path, .. }) if is_null => {
                PatchOperation::Add(AddOperation { path, value: Value::Null })
            }
            other => other,
        };
        json_patch::patch_unsafe(target, &[operation]).map_err(|error| format!("at {}: {}", error.path, error.kind))?;
    }
    Ok(())
}

pub(crate) fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// RFC 7386, except that the API server also drops the null members within a list, unless that replaces an object.
pub(crate) fn apply_merge_patch(target: &mut Value, patch: &Value) {
    match (&mut *target, patch) {
        (Value::Object(fields), Value::Object(changes)) => {
            for (name, change) in changes {
                match change {
                    Value::Null => drop(fields.remove(name)),
                    _ => apply_merge_patch(fields.entry(name).or_insert(Value::Null), change),
                }
            }
        }
        (Value::Object(_), _) => target.clone_from(patch),
        _ => *target = without_null_members(patch),
    }
}

fn without_null_members(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(without_null_members).collect(),
        Value::Object(members) => {
            let kept = members.iter().filter(|(_, member)| !member.is_null());
            kept.map(|(name, member)| (name, without_null_members(member))).collect()
        }
        _ => value.clone(),
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Merge {
    Strategic,
    Apply,
}

fn is_directive(name: &str) -> bool {
    matches!(name, "$patch" | "$retainKeys") || name.starts_with(ORDER) || name.starts_with(REMOVALS)
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// There is no schema: a list merges by the key that the patch's own directives give away, or else by `name`.
pub(crate) fn merge_by_keys(target: &mut Value, patch: &Value, merge: Merge) {
    let Some(changes) = patch.as_object() else { return target.clone_from(patch) };
    let mut fields = match target.take() {
        Value::Object(fields) if !changes.contains_key("$patch") => fields,
        _ => Map::new(),
    };
    if let Some(kept) = patch["$retainKeys"].as_array() {
        let kept: HashSet<_> = kept.iter().filter_map(Value::as_str).collect();
        fields.retain(|name, _| kept.contains(name.as_str()));
    }
    if patch["$patch"] == "delete" {
        *target = fields.into();
        return;
    }
    for (name, change) in changes {
        match (name.strip_prefix(ORDER).or(name.strip_prefix(REMOVALS)), change) {
            // Directives may come without a change to their list.
            (Some(name), _) if !changes.contains_key(name) => {
                if let Some(items) = fields.get_mut(name)
                    && items.is_array()
                {
                    merge_list(items, patch, name, merge);
                }
            }
            _ if is_directive(name) => {}
            (_, Value::Null) => drop(fields.remove(name)),
            (_, Value::Array(_)) => merge_list(fields.entry(name).or_insert(Value::Null), patch, name, merge),
            _ => merge_by_keys(fields.entry(name).or_insert(Value::Null), change, merge),
        }
    }
    *target = fields.into();
}

/// `parent` is the patch of the object that has this list.
fn merge_list(target: &mut Value, parent: &Value, name: &str, merge: Merge) {
    let changes = list(&parent[name]);
    let order = parent[format!("{ORDER}{name}")].as_array();
    let removals = parent[format!("{REMOVALS}{name}")].as_array();
    let (directives, changes): (Vec<_>, Vec<_>) = changes.iter().partition(|item| !item["$patch"].is_null());
    let hint = order.and_then(|order| order.first()).or(directives.first().copied());
    let key =
        hint.and_then(|hint| hint.as_object()?.keys().find(|key| !is_directive(key))).map_or("name", String::as_str);
    let id = |item: &Value| if item.is_object() { item[key].to_string() } else { item.to_string() };

    let is_declared = order.is_some() || removals.is_some() || (name == "finalizers" && merge == Merge::Strategic);
    let has_id = |item: &&Value| !item[key].is_null() || (is_declared && !item.is_object());
    let changed: HashSet<_> = changes.iter().copied().map(id).collect();
    let merges = (is_declared || changes.len() + directives.len() > 0)
        && changes.iter().chain(&directives).all(has_id)
        && changed.len() == changes.len();
    let items = match target.as_array_mut() {
        Some(items) if merges => items,
        _ => {
            *target = changes.into_iter().cloned().collect();
            return;
        }
    };

    // When it is given an order, the API server counts as many new items among the old as the patch has deleted.
    let before_deletions = (order.is_some() && !directives.is_empty()).then_some(items.len());
    let removed: HashSet<_> = directives.into_iter().chain(removals.into_iter().flatten()).map(id).collect();
    items.retain(|item| !removed.contains(&id(item)));
    let known = places(items.iter(), id);
    let old = before_deletions.unwrap_or(items.len());
    for change in &changes {
        match known.get(&id(change)) {
            Some(place) => merge_by_keys(&mut items[*place], change, merge),
            None => items.push((*change).clone()),
        }
    }
    if merge == Merge::Strategic {
        let ranks = order.map_or_else(|| places(changes, id), |order| places(order, id));
        *items = reordered(std::mem::take(items), old, |item| ranks.get(&id(item)).copied());
    }
}

/// Where each id comes first.
fn places<'a>(items: impl IntoIterator<Item = &'a Value>, id: impl Fn(&Value) -> String) -> HashMap<String, usize> {
    let mut places = HashMap::new();
    for (place, item) in items.into_iter().enumerate() {
        places.entry(id(item)).or_insert(place);
    }
    places
}

/// Sorts the ranked items by rank. An unranked item stays ahead of each of the first `old` items that it preceded.
fn reordered(items: Vec<Value>, old: usize, rank: impl Fn(&Value) -> Option<usize>) -> Vec<Value> {
    let (mut ranked, others): (Vec<_>, Vec<_>) =
        items.into_iter().enumerate().partition(|(_, item)| rank(item).is_some());
    ranked.sort_by_cached_key(|(_, item)| rank(item));
    let mut others = others.into_iter().peekable();
    let mut all = Vec::new();
    for (place, item) in ranked {
        all.extend(std::iter::from_fn(|| others.next_if(|(other, _)| place < old && *other < place)));
        all.push((place, item));
    }
    all.into_iter().chain(others).map(|(_, item)| item).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn strategic(mut target: Value, patch: Value) -> Value {
        merge_by_keys(&mut target, &patch, Merge::Strategic);
        target
    }

    #[test]
    fn finalizers_are_added_and_removed_one_by_one() {
        let after = |patch| strategic(json!({"finalizers": ["a", "b"]}), patch)["finalizers"].take();
        assert_eq!(after(json!({"finalizers": ["c"]})), json!(["c", "a", "b"]));
        assert_eq!(after(json!({"$deleteFromPrimitiveList/finalizers": ["a"]})), json!(["b"]));
    }

    #[test]
    fn a_list_takes_the_order_that_the_patch_gives() {
        let named = |names: &str| names.chars().map(|name| json!({"name": name})).collect::<Value>();
        let after = strategic(json!({"env": named("axb")}), json!({"$setElementOrder/env": named("ba")}));
        assert_eq!(after["env"], named("xba"));
    }

    #[test]
    fn a_dollar_alone_makes_no_directive() {
        assert_eq!(strategic(json!({}), json!({"$ref": 1, "$retainKeys": ["$ref"]})), json!({"$ref": 1}));
    }

    #[test]
    fn a_missing_member_is_null_to_a_json_patch() {
        let mut target = json!({});
        let patch = json!([{"op": "test", "path": "/a", "value": null}, {"op": "replace", "path": "/a", "value": 1}]);
        assert_eq!((apply_operations(&mut target, patch), target), (Ok(()), json!({"a": 1})));
    }

    #[test]
    fn a_small_json_patch_cannot_make_a_huge_or_endless_object() {
        let refusal = |round: Value| {
            let patch = list(&round).iter().cycle().take(3000).cloned().collect();
            apply_operations(&mut json!({"a": [1]}), patch).unwrap_err()
        };
        assert!(refusal(json!([{"op": "copy", "from": "/a", "path": "/a/-"}])).contains("bytes at most"));
        let wrap = json!([
            {"op": "add", "path": "/b", "value": []},
            {"op": "move", "from": "/a", "path": "/b/0"},
            {"op": "move", "from": "/b", "path": "/a"},
        ]);
        assert!(refusal(wrap).contains("levels deep"));
    }

    #[test]
    fn an_item_that_comes_as_another_goes_is_put_after_those_of_others() {
        let env = json!([{"name": "new"}, {"name": "old", "$patch": "delete"}]);
        let patch = json!({"$setElementOrder/env": [{"name": "new"}], "env": env});
        let after = strategic(json!({"env": [{"name": "old"}, {"name": "theirs"}]}), patch);
        assert_eq!(after["env"], json!([{"name": "theirs"}, {"name": "new"}]));
    }

    #[test]
    fn a_merge_patch_drops_null_members_within_a_list_too() {
        let mut target = json!({});
        apply_merge_patch(&mut target, &json!({"a": [null, {"b": null}]}));
        assert_eq!(target, json!({"a": [null, {}]}));
    }
}
