//! The applier's patches. No model makes the patch again: what it leaves is checked against what was promised.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use fleet_api::V1ALPHA1;
use fleet_rules::json::{items, members};
use fleet_rules::member::last_applied;
use fleet_rules::member::merge_keys::Field;
use fleet_rules::member::patch::three_way;
use k8s_openapi::api::core::v1::PodTemplate;
use serde_json::{Value, json};
use wasmfleet_clusters::Mutation;

use crate::inputs::{damage, map, one_in, pick, up_to};
use crate::patches::simulated;

/// `[original, desired, current]`, which have much in common.
pub fn plain_case(rng: &mut Rng) -> String {
    let base = json!({"labels": map(rng, 1), "spec": map(rng, 3)});
    let versions = [(); 3].map(|()| {
        let mut version = base.clone();
        (0..rng.u8(..4)).for_each(|_| damage(rng, &mut version["spec"]));
        json_patch::merge(&mut version, &json!({"labels": one_in(rng, 2).then(|| map(rng, 1)), "spec": map(rng, 2)}));
        version
    });
    json!(versions).to_string()
}

/// Some of these, in any order.
fn some(rng: &mut Rng, least: usize, keys: &[&str], mut item: impl FnMut(&mut Rng, &str) -> Value) -> Value {
    let mut keys = keys.to_vec();
    if rng.bool() {
        rng.shuffle(&mut keys);
    }
    while keys.len() > least && !one_in(rng, 3) {
        keys.remove(rng.usize(..keys.len()));
    }
    keys.into_iter().map(|key| item(rng, key)).collect()
}

fn container(rng: &mut Rng, name: &str) -> Value {
    let port =
        |_: &mut Rng, port: &str| json!({"containerPort": port[3..].parse::<u16>().unwrap(), "protocol": port[..3]});
    // The API server moves items with the same key together, which the simulation does not.
    let ports = match one_in(rng, 8) {
        true => ["TCP53", "UDP53", "TCP80"].iter().map(|name| port(rng, name)).collect(),
        false => some(rng, 0, &["TCP53", "TCP81", "TCP80"], port),
    };
    json!({
        "name": name, "image": pick(rng, &["x", "y"]), "workingDir": rng.bool().then_some("/w"),
        "args": some(rng, 0, &["1", "2"], |_, argument| json!(argument)),
        "env": some(rng, 0, &["A", "B", "C", "D"], |rng, name| json!({"name": name, "value": pick(rng, &["", "1", "2"])})),
        "ports": ports,
        "imagePullPolicy": "Never", "terminationMessagePath": "/end", "terminationMessagePolicy": "File",
    })
}

/// Three valid PodTemplates, in which an API server has nothing to default.
pub fn templates(rng: &mut Rng) -> [Value; 3] {
    let volume = |rng: &mut Rng, name: &str| match rng.bool() {
        true => json!({"name": name, "emptyDir": {"medium": "Memory", "sizeLimit": rng.bool().then_some("1Mi")}}),
        false => json!({"name": name, "secret": {"secretName": pick(rng, &["x", "y"]), "defaultMode": 256}}),
    };
    [(); 3].map(|()| {
        let labels: Value = up_to(rng, 3, |rng| (pick(rng, &["a", "b", "c"]), pick(rng, &["1", "2"])));
        let finalizers = some(rng, 0, &["x.io/a", "x.io/b", "x.io/c"], |_, name| json!(name));
        let spec = json!({
            "containers": some(rng, 1, &["a", "b", "c"], container), "volumes": some(rng, 0, &["u", "v", "w"], volume),
            "dnsPolicy": "Default", "restartPolicy": "Never", "schedulerName": "s", "terminationGracePeriodSeconds": 1,
        });
        pruned(&json!({"template": {"metadata": {"labels": labels, "finalizers": finalizers}, "spec": spec}}))
    })
}

pub fn typed_case(rng: &mut Rng) -> String {
    json!(templates(rng)).to_string()
}

/// Without the members that are null or empty, which an API server may leave out or fill in.
pub fn pruned(value: &Value) -> Value {
    match value {
        Value::Object(all) => {
            let all = all.iter().map(|(name, member)| (name, pruned(member)));
            Some(all.filter(|(_, member)| !member.is_null()).collect::<Value>())
                .filter(|left| *left != json!({}))
                .into()
        }
        Value::Array(all) if !all.is_empty() => all.iter().map(pruned).collect(),
        Value::Array(_) => Value::Null,
        _ if value == "" => Value::Null,
        _ => value.clone(),
    }
}

pub fn pod_template() -> Field {
    Field::of_kind("v1", "PodTemplate").unwrap()
}

pub fn strategic(original: &Value, desired: &Value, current: &Value) -> Value {
    three_way(original, desired, current, pod_template()).into()
}

/// What is desired is there, what was dropped is gone, and the rest of `current` is as it was.
pub fn assert_merged([original, desired, current, after]: [&Value; 4], field: Field) {
    let named = [original, desired, current, after].into_iter().flat_map(members);
    for name in named.map(|(name, _)| name).collect::<BTreeSet<_>>() {
        let all @ [was, wanted, live, now] = [original, desired, current, after].map(|value| &value[name]);
        let (member, is_wanted) = (field.member(name), desired.get(name).is_some());
        let is_dropped = !is_wanted && original.get(name).is_some();
        let is_shared_map = is_dropped && matches!(name.as_str(), "labels" | "annotations");
        let expected = match (wanted, live) {
            _ if !is_wanted && field.has("retainKeys") => &Value::Null,
            (_, Value::Array(_)) if member.has("merge") && (wanted.is_array() || is_dropped) => {
                assert_list_merged([was, wanted, live, now].map(items), member);
                continue;
            }
            (_, Value::Object(_)) if (wanted.is_object() && !member.has("replace")) || is_shared_map => {
                assert_merged(all, member);
                continue;
            }
            _ if is_wanted || is_dropped => wanted,
            _ => live,
        };
        assert_eq!(pruned(now), pruned(expected), "at {name:?}");
    }
}

fn assert_list_merged(lists @ [_, desired, _, after]: [&[Value]; 4], field: Field) {
    let id = |item: &Value| if field.key.is_empty() { item.to_string() } else { item[field.key].to_string() };
    let [was, wanted, live, now] = lists.map(|list| list.iter().map(id).collect::<Vec<_>>());
    let repeats = |ids: &[String]| (1..ids.len()).any(|index| ids[..index].contains(&ids[index]));
    if !field.key.is_empty() && (repeats(&wanted) || repeats(&live)) {
        return assert_eq!(pruned(&json!(after)), pruned(&json!(desired)), "a list with a repeated key is replaced");
    }
    for key in wanted.iter().chain(&live).chain(&now).collect::<BTreeSet<_>>() {
        let all @ [old, new, running, left] =
            lists.map(|list| list.iter().find(|item| id(item) == *key).unwrap_or(&Value::Null));
        match (new, running) {
            (Value::Object(_), Value::Object(_)) => assert_merged(all, field),
            (Value::Null, _) if old.is_null() => assert_eq!(pruned(left), pruned(running), "their item {key}"),
            _ => assert_eq!(pruned(left), pruned(new), "our item {key}, of {was:?}"),
        }
    }
    if !field.key.is_empty() {
        assert!(now.iter().filter(|key| wanted.contains(key)).eq(&wanted), "{now:?} is not in the order of {wanted:?}");
    }
}

fn versions(text: &str) -> Option<[Value; 3]> {
    serde_json::from_str::<[Value; 3]>(text).ok().filter(|versions| versions.iter().all(Value::is_object))
}

pub fn check_plain(text: &str) -> bool {
    let Some([original, desired, current]) = versions(text) else { return false };
    let mut after = current.clone();
    json_patch::merge(&mut after, &three_way(&original, &desired, &current, Field::default()).into());
    assert_merged([&original, &desired, &current, &after], Field::default());
    assert_eq!(json!(three_way(&desired, &desired, &after, Field::default())), json!({}), "the next patch");
    true
}

pub fn check_typed(text: &str) -> bool {
    let Some([original, desired, current]) = versions(text) else { return false };
    let patch = strategic(&original, &desired, &current);
    let is_template = |version: &Value| {
        let typed = serde_json::from_value::<PodTemplate>(version.clone());
        typed.is_ok_and(|typed| json!({"template": typed.template}) == *version && pruned(version) == *version)
    };
    if text.contains('$') || ![&original, &desired, &current].into_iter().all(is_template) {
        return false;
    }
    let after = simulated(&current, Mutation::StrategicPatch(patch.to_string())).unwrap();
    let after = json!({"template": after["template"]});
    assert_merged([&original, &desired, &current, &after], pod_template());
    assert_eq!(strategic(&desired, &desired, &after), json!({}), "the next patch");
    true
}

pub fn fields_case(rng: &mut Rng) -> String {
    if one_in(rng, 3) { templates(rng)[0].to_string() } else { map(rng, 3).to_string() }
}

/// The `fieldsV1` of a value whose lists are keyed by name, and the outline that it stands for.
fn field_set(value: &Value) -> (Value, Value) {
    let named = items(value).iter().filter(|item| item["name"].is_string()).map(|item| {
        let (fields, mut outline) = field_set(item);
        outline["name"] = item["name"].clone();
        (format!("k:{}", json!({"name": item["name"]})), (fields, outline))
    });
    let named: BTreeMap<_, _> = named.collect();
    if !named.is_empty() {
        let fields = named.iter().map(|(step, (fields, _))| (step, fields.clone())).collect();
        return (fields, named.into_values().map(|(_, outline)| outline).collect());
    }
    let (mut fields, mut outline) = (json!({".": {}}), json!({}));
    for (name, member) in members(value) {
        (fields[format!("f:{name}")], outline[name]) = field_set(member);
    }
    (fields, outline)
}

/// What the applier takes to have been applied, for an object that was too large to carry its record.
pub fn outline(managed_fields: &Value) -> Value {
    last_applied::read(
        &json!({"metadata": {"annotations": {V1ALPHA1.last_applied_annotation: ""}, "managedFields": managed_fields}}),
        &V1ALPHA1,
    )
}

pub fn check_fields(text: &str) -> bool {
    let Ok(value) = serde_json::from_str::<Value>(text) else { return false };
    let entry = |manager, fields| json!({"manager": manager, "fieldsV1": fields});
    let (fields, expected) = field_set(&value);
    assert_eq!(
        outline(&json!([entry("another", json!({"f:theirs": {}})), entry(V1ALPHA1.field_manager, fields)])),
        expected
    );
    // The input itself, as a set that may be malformed.
    let entry = entry(V1ALPHA1.field_manager, value);
    assert_eq!(outline(&json!([entry, entry])), outline(&json!([entry])));
    true
}
