//! The patches that previews and replays apply with no API server.

use fastrand::Rng;
use serde_json::{Value, json};
use wasmfleet_clusters::{Kind, Mutation, Object, Resource, Result, Write};

use crate::inputs::{damage, map, one_in, pick, pointer, up_to, value};

/// The object after the write, as the host works it out.
pub fn simulated(current: &Value, mutation: Mutation) -> Result<Value> {
    let text = |value: &Value| value.as_str().unwrap_or("none").to_owned();
    let (kind, name) = (Kind::new(text(&current["apiVersion"]), text(&current["kind"])), "any");
    let current = Object::parse_whole(&current.to_string(), &kind)?;
    let resource = Resource { kind, plural: "things".into(), namespaced: false, preferred: true, verbs: vec![] };
    let next = Write::new(resource.into(), None, Some(name), mutation).simulate(Some(&current), name, "now")?;
    Ok(next.map_or(Value::Null, |next| serde_json::from_str(&next.to_json()).unwrap()))
}

/// A JSON patch within the spec. Each operation is made for what those before it have left.
pub fn operations(rng: &mut Rng, spec: &Value) -> Value {
    let mut object = json!({"spec": spec});
    let operation = |rng: &mut Rng| {
        let spec = object["spec"].clone();
        let mut place = |ends: &[&str]| match pointer(rng, &spec) + pick(rng, ends) {
            below if below.is_empty() => "/spec/a".to_owned(),
            below => format!("/spec{below}"),
        };
        let (old, new) = (place(&[""]), place(&["", "", "/-", "/b", "/1"]));
        let operation = match pick(rng, &["add", "remove", "replace", "test", "copy", "move"]) {
            "add" => json!({"op": "add", "path": new, "value": value(rng, 1)}),
            "remove" => json!({"op": "remove", "path": old}),
            "test" if !one_in(rng, 4) => json!({"op": "test", "path": old, "value": object.pointer(&old)}),
            op @ ("replace" | "test") => json!({"op": op, "path": old, "value": value(rng, 1)}),
            op => json!({"op": op, "from": old, "path": new}),
        };
        let _may_fail = json_patch::patch(&mut object, &[serde_json::from_value(operation.clone()).unwrap()]);
        operation
    };
    up_to(rng, 3, operation)
}

/// `[type, spec, patch]`
pub fn case(rng: &mut Rng) -> String {
    let (kind, spec) = (pick(rng, &["merge", "json", "strategic", "apply"]), map(rng, 3));
    let (spec, mut patch) = match kind {
        "json" => (spec.clone(), operations(rng, &spec)),
        "strategic" if rng.bool() => {
            let [original, desired, current] = crate::three_way::templates(rng);
            (current.clone(), json!({"spec": crate::three_way::strategic(&original, &desired, &current)}))
        }
        _ => (spec, json!({"metadata": {"name": "any"}, "spec": map(rng, 3)})),
    };
    while one_in(rng, 3) {
        damage(rng, &mut patch);
    }
    json!([kind, spec, patch]).to_string()
}

/// RFC 7386, and what the API server adds for lists.
fn merged(target: &Value, patch: &Value) -> Value {
    let changes = match patch {
        Value::Object(changes) => changes,
        Value::Array(items) if !target.is_object() => {
            return items.iter().map(|item| merged(&Value::Null, item)).collect();
        }
        _ => return patch.clone(),
    };
    let kept = fleet_rules::json::members(target).filter(|(name, _)| !changes.contains_key(*name));
    let set = changes.iter().filter(|(_, change)| !change.is_null());
    let set = set.map(|(name, change)| (name, merged(&target[name], change)));
    kept.map(|(name, member)| (name, member.clone())).chain(set).collect()
}

pub fn check(text: &str) -> bool {
    let Ok((kind, spec, patch)) = serde_json::from_str::<(String, Value, Value)>(text) else { return false };
    let current = json!({"apiVersion": "v1", "kind": "Thing", "metadata": {"name": "any", "uid": "u"}, "spec": spec});
    let (body, mut by_library) = (patch.to_string(), current.clone());
    // With no directive and no list, every kind of merge is the same.
    let is_plain = !body.replace("$ref", "").contains(['$', '[']);
    let mutation = match kind.as_str() {
        "merge" => Mutation::MergePatch(body),
        "json" => Mutation::JsonPatch(body),
        "strategic" => Mutation::StrategicPatch(body),
        _ => Mutation::Apply { object: body, force: true },
    };
    let Ok(after) = simulated(&current, mutation) else {
        let is_harmless = patch.as_object().is_some_and(|members| members.keys().eq(["spec"]));
        assert!(!(is_harmless && (kind == "merge" || kind == "strategic")), "it is refused");
        return false;
    };
    assert_eq!(after["metadata"]["uid"], "u");
    if kind == "json" {
        if json_patch::patch(&mut by_library, &serde_json::from_value::<json_patch::Patch>(patch).unwrap()).is_ok() {
            assert_eq!(after["spec"], by_library["spec"]);
        }
    } else if kind == "merge" || is_plain {
        assert_eq!(after["spec"], merged(&current, &patch)["spec"]);
    }
    true
}
