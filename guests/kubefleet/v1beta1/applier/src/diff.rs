//! The differences between two objects, in KubeFleet's order and notation.

use std::collections::BTreeSet;

use fleet_rules::json::members;
use fleet_v1beta1::troubles::{Difference, MAX_LISTED};
use serde_json::{Number, Value};

const REDACTED: &str = "(redacted for security reasons)";

pub fn between(hub: &Value, member: &Value) -> Vec<Difference> {
    let mut found = Vec::new();
    walk("", Some(hub), Some(member), &mut found);
    found.truncate(MAX_LISTED);
    if hub["apiVersion"] == "v1" && hub["kind"] == "Secret" {
        for difference in
            found.iter_mut().filter(|it| it.path.starts_with("/data") || it.path.starts_with("/stringData"))
        {
            for value in
                [&mut difference.value_in_hub, &mut difference.value_in_member].into_iter().filter(|it| !it.is_empty())
            {
                *value = REDACTED.into();
            }
        }
    }
    found
}

fn walk(path: &str, hub: Option<&Value>, member: Option<&Value>, found: &mut Vec<Difference>) {
    match (hub, member) {
        (Some(Value::Object(hub)), Some(Value::Object(member))) => {
            for key in hub.keys().chain(member.keys()).collect::<BTreeSet<_>>() {
                walk(
                    &format!("{path}/{}", key.replace('~', "~0").replace('/', "~1")),
                    hub.get(key),
                    member.get(key),
                    found,
                );
            }
        }
        (Some(Value::Array(hub)), Some(Value::Array(member))) => {
            // As the steps of a JSON patch that removes the surplus, these all have the same index.
            for _ in member.len()..hub.len() {
                walk(&format!("{path}/{}", member.len()), hub.get(member.len()), None, found);
            }
            for (index, (hub, member)) in hub.iter().zip(member).enumerate() {
                walk(&format!("{path}/{index}"), Some(hub), Some(member), found);
            }
            for surplus in member.iter().skip(hub.len()) {
                walk(&format!("{path}/-"), None, Some(surplus), found);
            }
        }
        (Some(Value::Number(hub)), Some(Value::Number(member))) if hub.as_f64() == member.as_f64() => {}
        _ if hub == member => {}
        _ => found.push(Difference {
            path: path.into(),
            value_in_hub: hub.map(|value| print(value, integer_or_float)).unwrap_or_default(),
            value_in_member: member.map(|value| print(value, float)).unwrap_or_default(),
        }),
    }
}

/// As Go's `%v`.
fn print(value: &Value, number: fn(&Number) -> String) -> String {
    match value {
        Value::Null => "<nil>".into(),
        Value::Bool(holds) => holds.to_string(),
        Value::String(text) => text.clone(),
        Value::Number(value) => number(value),
        Value::Array(items) => {
            format!("[{}]", items.iter().map(|item| print(item, number)).collect::<Vec<_>>().join(" "))
        }
        Value::Object(_) => {
            let mut entries: Vec<_> = members(value).collect();
            entries.sort_by_key(|(key, _)| *key);
            let entries: Vec<_> =
                entries.into_iter().map(|(key, value)| format!("{key}:{}", print(value, number))).collect();
            format!("map[{}]", entries.join(" "))
        }
    }
}

fn integer_or_float(number: &Number) -> String {
    if number.is_f64() { float(number) } else { number.to_string() }
}

fn float(number: &Number) -> String {
    let value = number.as_f64().unwrap_or_default();
    let scientific = format!("{value:e}");
    match scientific.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((digits, exponent)) if !(-4..6).contains(&exponent) => format!("{digits}e{exponent:+03}"),
        _ => value.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn listed(hub: Value, member: Value) -> Vec<String> {
        between(&hub, &member)
            .iter()
            .map(|it| format!("{} {}|{}", it.path, it.value_in_hub, it.value_in_member))
            .collect()
    }

    #[test]
    fn paths_come_in_order_and_lists_report_their_surplus() {
        let hub = json!({"b": ["x", "y", "z"], "a/~": {"k": [true, null]}, "c": [1], "d": 1.0});
        let member = json!({"b": ["w"], "c": [1, 2, {}], "d": 1, "B": ""});
        let expected =
            ["/B |", "/a~1~0 map[k:[true <nil>]]|", "/b/1 y|", "/b/1 y|", "/b/0 x|w", "/c/- |2", "/c/- |map[]"];
        assert_eq!(listed(hub, member), expected);
    }

    #[test]
    fn a_members_numbers_are_floats() {
        let found = listed(json!([2_000_000, 0.5, 1e-5, 1]), json!([1_000_000, 1_234_567, 0.0001, 999_999]));
        assert_eq!(found, ["/0 2000000|1e+06", "/1 0.5|1.234567e+06", "/2 1e-05|0.0001", "/3 1|999999"]);
    }

    #[test]
    fn a_secrets_values_are_redacted() {
        let hub = json!({"apiVersion": "v1", "kind": "Secret", "stringData": {"a": "b"}});
        let member = json!({"apiVersion": "v1", "kind": "Secret", "data": {"a": "Yw=="}});
        assert_eq!(listed(hub, member), [format!("/data |{REDACTED}"), format!("/stringData {REDACTED}|")]);
    }
}
