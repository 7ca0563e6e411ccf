//! How two JSON values differ.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};

/// A unified diff. Null stands for nothing at all.
pub fn yaml_diff(before: &Value, after: &Value) -> String {
    let yaml = |value: &Value| {
        if value.is_null() { String::new() } else { serde_saphyr::to_string(value).unwrap_or_default() }
    };
    let (before, after) = (yaml(before), yaml(after));
    similar::TextDiff::configure()
        .timeout(Duration::from_millis(200))
        .diff_lines(&before, &after)
        .unified_diff()
        .to_string()
}

/// The JSON pointer of each leaf that differs, with its two values. Null stands for absent.
pub fn differing_fields<'a>(before: &'a Value, after: &'a Value) -> Vec<(String, &'a Value, &'a Value)> {
    let below = |part: &str, before, after| {
        let part = part.replace('~', "~0").replace('/', "~1");
        differing_fields(before, after)
            .into_iter()
            .map(move |(rest, before, after)| (format!("/{part}{rest}"), before, after))
    };
    let names = |value: &'a Value| value.as_object().into_iter().flat_map(|members| members.keys());
    let fields: Vec<_> = match (before, after) {
        _ if before == after => return Vec::new(),
        (Value::Object(_) | Value::Null, Value::Object(_) | Value::Null) => {
            let names: BTreeSet<_> = names(before).chain(names(after)).collect();
            names.into_iter().flat_map(|name| below(name, &before[name], &after[name])).collect()
        }
        (Value::Array(old), Value::Array(new)) => (0..old.len().max(new.len()))
            .flat_map(|index| below(&index.to_string(), &before[index], &after[index]))
            .collect(),
        _ => Vec::new(),
    };
    if fields.is_empty() { vec![(String::new(), before, after)] } else { fields }
}

/// The steps of a JSON patch that replace whole members of the object at `pointer`. Members that neither value has
/// stay, so the patch keeps what its author cannot read.
pub fn member_patch(pointer: &str, before: &Value, after: &Value) -> Vec<Value> {
    let members = |object: &Value| object.as_object().cloned().unwrap_or_default();
    let mut steps = Vec::new();
    for (name, value) in members(after) {
        if before[&name] != value {
            steps.push(json!({"op": "add", "path": format!("{pointer}/{name}"), "value": value}));
        }
    }
    for name in members(before).keys() {
        if after[name].is_null() {
            steps.push(json!({"op": "remove", "path": format!("{pointer}/{name}")}));
        }
    }
    steps
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_difference_is_named_down_to_its_leaf() {
        let (before, after) =
            (json!({"a/b": [1, {"c": 2}], "same": 1}), json!({"a/b": [1, {"c": 3}], "new": {}, "same": 1}));
        let fields: Vec<_> =
            differing_fields(&before, &after).iter().map(|(at, old, new)| format!("{at} {old} {new}")).collect();
        assert_eq!(fields, ["/a~1b/1/c 2 3", "/new null {}"]);
    }
}
