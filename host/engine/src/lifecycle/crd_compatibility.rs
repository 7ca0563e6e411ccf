//! Whether objects that were stored under one CRD are still whole and valid under another.

use serde_json::Value;

/// The first thing that replacing `live` by `carried` would break.
pub fn crd_incompatibility(live: &Value, carried: &Value) -> Option<String> {
    if let Some(field) =
        ["/spec/scope", "/spec/names/kind"].iter().find(|field| live.pointer(field) != carried.pointer(field))
    {
        return Some(format!("it changes {field}"));
    }
    versions(live).filter(|version| version["served"] == true).find_map(|old| {
        let name = old["name"].as_str().unwrap_or_default();
        match versions(carried).find(|new| new["name"] == old["name"] && new["served"] == true) {
            None => Some(format!("it lacks the version {name}")),
            Some(new) if old["subresources"]["status"].is_null() != new["subresources"]["status"].is_null() => {
                Some(format!("it changes the status subresource of {name}"))
            }
            Some(new) => broken_field(&old["schema"]["openAPIV3Schema"], &new["schema"]["openAPIV3Schema"], name, true),
        }
    })
}

fn versions(crd: &Value) -> impl Iterator<Item = &Value> {
    crd["spec"]["versions"].as_array().into_iter().flatten()
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Stored objects are pruned to the schema, so a lost field is lost data.
fn broken_field(old: &Value, new: &Value, path: &str, is_root: bool) -> Option<String> {
    let keeps_unknown = |schema: &Value| schema["x-kubernetes-preserve-unknown-fields"] == true;
    let has_default = |name: &&Value| name.as_str().is_some_and(|name| !new["properties"][name]["default"].is_null());
    if keeps_unknown(old) && !keeps_unknown(new) {
        return Some(format!("it lacks the field {path}.*"));
    } else if !new["type"].is_null()
        && new["type"] != old["type"]
        && (old["type"] != "integer" || new["type"] != "number")
    {
        return Some(format!("it changes the type of {path}"));
    } else if let Some(name) =
        items(&new["required"]).iter().find(|name| !items(&old["required"]).contains(name) && !has_default(name))
    {
        return Some(format!("it newly requires {name} in {path}"));
    } else if new["enum"].is_array()
        && (old["enum"].is_null() || items(&old["enum"]).iter().any(|value| !items(&new["enum"]).contains(value)))
    {
        return Some(format!("it allows fewer values for {path}"));
    }
    let implicit = |name: &str| is_root && matches!(name, "apiVersion" | "kind" | "metadata");
    let named = old["properties"].as_object().into_iter().flatten().filter(|(name, _)| !implicit(name));
    let named = named.map(|(name, old)| (format!("{path}.{name}"), old, &new["properties"][name]));
    let unnamed = ["items", "additionalProperties"].map(|part| (format!("{path}[*]"), &old[part], &new[part]));
    named.chain(unnamed).filter(|(_, old, _)| old.is_object()).find_map(|(path, old, kept)| match kept {
        Value::Null => (!keeps_unknown(new)).then(|| format!("it lacks the field {path}")),
        kept => broken_field(old, kept, &path, false),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn crd(version: &str, item: Value) -> Value {
        json!({"spec": {"versions": [{"name": version, "served": true, "schema": {"openAPIV3Schema": {"properties": {"list": {"items": item}}}}}]}})
    }

    #[test]
    fn gaining_is_compatible_and_losing_or_tightening_is_not() {
        let a = json!({"type": "string", "enum": ["x", "y"]});
        let against =
            |version, item| crd_incompatibility(&crd("v1", json!({"properties": {"a": a}})), &crd(version, item));
        assert_eq!(
            against("v1", json!({"properties": {"a": {"type": "string"}, "b": {"default": 1}}, "required": ["b"]})),
            None
        );
        for (version, item, cause) in [
            ("v2", json!({"properties": {"a": a}}), "it lacks the version v1"),
            ("v1", json!({"properties": {}}), "it lacks the field v1.list[*].a"),
            ("v1", json!({"properties": {"a": {"type": "integer"}}}), "it changes the type of v1.list[*].a"),
            ("v1", json!({"properties": {"a": a}, "required": ["a"]}), "it newly requires \"a\" in v1.list[*]"),
            (
                "v1",
                json!({"properties": {"a": {"type": "string", "enum": ["x"]}}}),
                "it allows fewer values for v1.list[*].a",
            ),
        ] {
            assert_eq!(against(version, item).as_deref(), Some(cause));
        }
    }
}
