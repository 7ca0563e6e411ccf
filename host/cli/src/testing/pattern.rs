//! Matching an object against a part of it.

use serde_json::{Value, json};

/// Whether `value` has all that `pattern` has.
pub fn has(value: &Value, pattern: &Value) -> bool {
    shaped_like(value, pattern) == *pattern
}

/// The parts of `value` that `pattern` speaks of. Null stands for absent. Lists go item by item, and conditions by
/// type.
pub fn shaped_like(value: &Value, pattern: &Value) -> Value {
    match (value, pattern) {
        (Value::Object(_) | Value::Null, Value::Object(wanted)) if !(value.is_null() && wanted.is_empty()) => {
            let member = |(name, pattern): (&String, &Value)| match (name.as_str(), &value[name], pattern) {
                ("conditions", Value::Array(held), Value::Array(wanted)) if !wanted.is_empty() => {
                    let of_type = |wanted| {
                        held.iter().find(|held| held["type"] == Value::get(wanted, "type").cloned().unwrap_or_default())
                    };
                    (
                        name.clone(),
                        wanted.iter().filter_map(|wanted| Some(shaped_like(of_type(wanted)?, wanted))).collect(),
                    )
                }
                (_, member, _) => (name.clone(), shaped_like(member, pattern)),
            };
            wanted.iter().map(member).collect()
        }
        (Value::Array(items), Value::Array(_)) => {
            items.iter().enumerate().map(|(index, item)| shaped_like(item, &pattern[index])).collect()
        }
        (Value::Number(held), Value::Number(wanted))
            if (held.is_f64() || wanted.is_f64()) && held.as_f64() == wanted.as_f64() =>
        {
            pattern.clone()
        }
        // The API server drops most empty lists and maps.
        (Value::Null, Value::Array(_) | Value::Object(_)) if *pattern == json!([]) || *pattern == json!({}) => {
            pattern.clone()
        }
        _ => value.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_needs_its_own_fields_whole_lists_and_the_conditions_that_it_names() {
        let value =
            json!({"a": 1, "list": [{"x": 1, "y": 2}], "conditions": [{"type": "A"}, {"type": "B", "status": "True"}]});
        for met in [
            json!({"a": 1.0, "b": null}),
            json!({"list": [{"x": 1}]}),
            json!({"conditions": [{"type": "B", "status": "True"}]}),
            json!({"none": {"deeper": null}, "empty": []}),
        ] {
            assert!(has(&value, &met), "{met}");
        }
        for unmet in [
            json!({"a": null}),
            json!({"a": "1"}),
            json!({"list": []}),
            json!({"list": [{}, {}]}),
            json!({"conditions": [{"type": "C"}]}),
            json!({"none": {"x": 1}}),
        ] {
            assert!(!has(&value, &unmet), "{unmet}");
        }
        assert!(!has(&json!(9007199254740992u64), &json!(9007199254740993u64)));
    }
}
