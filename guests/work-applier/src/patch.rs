//! Three-way JSON merge patches. Maps are merged, and lists are replaced whole.

use serde_json::{Map, Value};

/// Sets what differs between `desired` and `current`, removes what `original` had and `desired` has dropped, and
/// leaves the rest of `current` alone.
pub fn three_way(original: &Value, desired: &Value, current: &Value) -> Value {
    let mut patch = Map::new();
    let members = |value| Value::as_object(value).into_iter().flatten();
    for (key, wanted) in members(desired) {
        if wanted.is_object() && current[key].is_object() {
            patch.extend(unless_empty(key, three_way(&original[key], wanted, &current[key])));
        } else if *wanted != current[key] {
            patch.insert(key.clone(), wanted.clone());
        }
    }
    for (key, dropped) in members(original).filter(|(key, _)| desired.get(key).is_none() && current.get(key).is_some())
    {
        // Others keep their own keys in these two, so only ours go.
        if matches!(key.as_str(), "labels" | "annotations") && dropped.is_object() && current[key].is_object() {
            patch.extend(unless_empty(key, three_way(dropped, &Value::Null, &current[key])));
        } else {
            patch.insert(key.clone(), Value::Null);
        }
    }
    Value::Object(patch)
}

fn unless_empty(key: &str, patch: Value) -> Option<(String, Value)> {
    patch.as_object().is_some_and(|members| !members.is_empty()).then(|| (key.into(), patch))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn our_fields_win_dropped_ones_go_and_foreign_ones_stay() {
        let original = json!({"labels": {"ours": "1"}, "spec": {"kept": 1, "dropped": {"a": 1}, "list": [1]}});
        let desired = json!({"spec": {"kept": 1, "list": [1, 2], "same": true, "unset": null}});
        let current = json!({"labels": {"ours": "1", "theirs": "1"}, "spec": {"kept": 9, "dropped": {"a": 1}, "list": [1], "same": true, "theirs": 1}});
        assert_eq!(
            three_way(&original, &desired, &current),
            json!({"labels": {"ours": null}, "spec": {"kept": 1, "dropped": null, "list": [1, 2]}})
        );
    }
}
