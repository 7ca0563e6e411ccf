//! Finds fields set on a member that conflict with a manifest's, so that merging the two would be invalid.

use serde_json::Value;

use super::merge_keys::Field;
use crate::json::{items, members};

/// At most one of each of these may be set: a variable's source, and the action of a probe or a hook.
const UNIONS: [&[&str]; 2] = [&["value", "valueFrom"], &["exec", "httpGet", "tcpSocket", "grpc", "sleep"]];

/// Adds to `original` whatever of `live` conflicts with `desired`. A three-way patch then removes it, as one of ours.
pub fn take_ownership(original: &mut Value, desired: &Value, live: &Value, field: Field) {
    if original.is_null() {
        *original = Value::Object(Default::default());
    }
    let Value::Object(original) = original else { return };
    for union in UNIONS.iter().filter(|union| union.iter().any(|name| !desired[name].is_null())) {
        for name in union.iter().filter(|name| desired[name].is_null() && !live[name].is_null()) {
            original.insert((*name).into(), live[name].clone());
        }
    }
    for (name, wanted) in members(desired) {
        let member = field.member(name);
        // These maps have users' keys, which may well be `value` or `exec`.
        let is_free_form = ["data", "binaryData", "stringData", "labels", "annotations"].contains(&name.as_str());
        match (wanted, &live[name]) {
            (Value::Object(_), theirs @ Value::Object(_)) if !is_free_form => {
                take_ownership(original.entry(name).or_insert(Value::Null), wanted, theirs, member);
            }
            (Value::Array(wanted), Value::Array(theirs)) if !member.key.is_empty() => {
                let mut recorded = original.get(name).map(items).unwrap_or_default().to_vec();
                take_ownership_of_items(&mut recorded, wanted, theirs, member);
                original.insert(name.clone(), recorded.into());
            }
            _ => {}
        }
    }
}

fn take_ownership_of_items(original: &mut Vec<Value>, desired: &[Value], live: &[Value], field: Field) {
    for theirs in live {
        let is_same = |item: &Value| item[field.key] == theirs[field.key];
        // Ports merge by their number, yet their names have to be unique too.
        let is_namesake = |item: &Value| field.key.to_lowercase().ends_with("port") && item["name"] == theirs["name"];
        let has_unique_name = theirs["name"].is_string() || field.key == "port";
        match desired.iter().find(|item| is_same(item)) {
            Some(wanted) => {
                let index = original.iter().position(is_same).unwrap_or_else(|| {
                    original.push(serde_json::json!({field.key: theirs[field.key]}));
                    original.len() - 1
                });
                take_ownership(&mut original[index], wanted, theirs, field);
            }
            None if has_unique_name && desired.iter().any(is_namesake) && !original.iter().any(is_same) => {
                original.push(theirs.clone());
            }
            None => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::member::patch::three_way;

    fn patch_of_container(desired: Value, live: Value) -> Value {
        let pod = |mut container: Value| {
            container["name"] = json!("app");
            json!({"spec": {"containers": [container]}})
        };
        let (desired, live, field) = (pod(desired), pod(live), Field::of_kind("v1", "Pod").unwrap());
        let mut original = desired.clone();
        take_ownership(&mut original, &desired, &live, field);
        json!(three_way(&original, &desired, &live, field))["spec"]["containers"][0].take()
    }

    #[test]
    fn a_port_that_has_taken_our_name_goes_and_another_stays() {
        let patch = patch_of_container(
            json!({"ports": [{"name": "http", "containerPort": 80}]}),
            json!({"ports": [{"name": "http", "containerPort": 83}, {"name": "theirs", "containerPort": 84}]}),
        );
        let steps = json!([{"name": "http", "containerPort": 80}, {"containerPort": 83, "$patch": "delete"}]);
        assert_eq!(patch["ports"], steps);
    }

    #[test]
    fn the_other_member_of_a_union_goes() {
        let patch = patch_of_container(
            json!({"env": [{"name": "A", "valueFrom": {}}], "livenessProbe": {"httpGet": {}}}),
            json!({"env": [{"name": "A", "value": "1"}], "livenessProbe": {"exec": {}, "periodSeconds": 1}}),
        );
        assert_eq!(patch["env"], json!([{"name": "A", "value": null, "valueFrom": {}}]));
        assert_eq!(patch["livenessProbe"], json!({"exec": null, "httpGet": {}}));
    }
}
