//! Compares two JSON Schemas. A keyword that it cannot reason about has to stay as it is.

use serde_json::{Map, Value, json};

#[derive(Clone, Copy, PartialEq)]
pub enum Author {
    /// The new schema has to take all that the old one took.
    User,
    /// The new schema may add fields, and otherwise allow only what the old one allowed.
    Host,
}

/// These say nothing of a value, or are followed by [`changes`] itself.
const NO_RULES: [&str; 8] = ["$defs", "$ref", "$schema", "title", "description", "properties", "items", "default"];

fn set(value: &Value) -> &[Value] {
    value.as_array().map_or(if value.is_null() { &[] } else { std::slice::from_ref(value) }, Vec::as_slice)
}

fn is_within(some: &Value, all: &Value) -> bool {
    set(some).iter().all(|one| set(all).contains(one))
}

/// Whether this keyword of `to` refuses something that `from` takes.
fn is_tighter(keyword: &str, from: &Value, to: &Value) -> bool {
    let (was, is) = (&from[keyword], &to[keyword]);
    match keyword {
        _ if was == is || NO_RULES.contains(&keyword) => false,
        "additionalProperties" => *is == false,
        "x-kubernetes-preserve-unknown-fields" => false,
        "x-kubernetes-validations" => !is_within(is, was),
        "required" => {
            let is_filled_in = |name: &Value| !to["properties"][name.as_str().unwrap()]["default"].is_null();
            !set(is).iter().all(|name| set(was).contains(name) || is_filled_in(name))
        }
        _ if was.is_null() => true,
        "type" => {
            !set(was).iter().all(|one| is_within(one, is) || (one == "integer" && is_within(&json!("number"), is)))
        }
        "enum" | "anyOf" => !is_within(was, is),
        "maximum" | "maxLength" | "maxItems" | "maxProperties" => is.as_f64() < was.as_f64(),
        "minimum" | "minLength" | "minItems" | "minProperties" => is.as_f64() > was.as_f64(),
        _ => true,
    }
}

fn keys(object: &Value) -> impl Iterator<Item = &String> {
    object.as_object().into_iter().flat_map(Map::keys)
}

/// A copy with what each `$ref` points to in its place.
pub fn resolved(schema: &Value, root: &Value) -> Value {
    let Some(keywords) = schema.as_object() else { return schema.clone() };
    let target = schema["$ref"].as_str().map(|to| root.pointer(&to[1..]).expect("a $ref leads nowhere"));
    let mut whole = target.map_or(json!({}), |target| resolved(target, root));
    keywords.iter().for_each(|(keyword, value)| whole[keyword] = resolved(value, root));
    whole
}

pub fn changes(path: &str, old: &Value, new: &Value, author: Author) -> Vec<String> {
    let (from, to) = if author == Author::User { (old, new) } else { (new, old) };
    // Dropping one of these changes how an object is pruned, defaulted or merged.
    let is_behaviour = |keyword: &&String| {
        (keyword.starts_with("x-kubernetes-") && *keyword != "x-kubernetes-validations") || *keyword == "nullable"
    };
    let tighter = keys(to).filter(|keyword| is_tighter(keyword, from, to)).map(String::as_str);
    let dropped = keys(old).filter(is_behaviour).filter(|keyword| new[keyword].is_null()).map(String::as_str);
    let changed = tighter.chain(dropped).chain((old["default"] != new["default"]).then_some("default"));
    let mut found: Vec<_> =
        changed.map(|keyword| format!("{path}: {keyword} was {}, and is {}", old[keyword], new[keyword])).collect();
    for name in keys(&old["properties"]) {
        match &new["properties"][name] {
            Value::Null => found.push(format!("{path}.{name} has gone")),
            kept => found.extend(changes(&format!("{path}.{name}"), &old["properties"][name], kept, author)),
        }
    }
    for part in ["items", "additionalProperties"] {
        // What `from` closes has no values to compare.
        if (old[part].is_object() || new[part].is_object()) && from[part] != false {
            found.extend(changes(&format!("{path}[*]"), &old[part], &new[part], author));
        }
    }
    found
}
