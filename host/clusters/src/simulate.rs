//! What an API server would make of a write, worked out with no request. There is no admission, validation or
//! defaulting.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::patch::{Merge, apply_merge_patch, apply_operations, merge_by_keys};
use crate::write::Deletion;
use crate::{ApiError, Error, Mutation, Object, Result, Write};

/// What the server keeps whatever a write says.
const SERVER_FIELDS: [&str; 5] = ["uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp"];

fn refusal(code: u16, reason: &str, message: String) -> Error {
    Error::Api(ApiError { code, reason: reason.into(), message, details: None })
}

/// A Secret's `stringData` is never stored: it becomes part of `data`.
pub fn fold_string_data(object: &mut Value) {
    if object["apiVersion"] != "v1" || object["kind"] != "Secret" {
        return;
    }
    let plain = object.as_object_mut().and_then(|secret| secret.remove("stringData"));
    for (key, value) in plain.iter().filter_map(Value::as_object).flatten() {
        if !object["data"].is_object() {
            object["data"] = json!({});
        }
        object["data"][key] = value.as_str().map_or_else(|| value.clone(), |text| STANDARD.encode(text).into());
    }
}

impl Write {
    /// The object afterwards, or None if it has gone. `name` stands in for a generated one, and `now` is RFC 3339.
    pub fn simulate(&self, current: Option<&Object>, name: &str, now: &str) -> Result<Option<Object>> {
        let body: Value = serde_json::from_slice(&self.body()?).map_err(|error| Error::Invalid(error.to_string()))?;
        let subject = format!("{} {name:?}", self.resource.plural);
        let current = current.map(|object| serde_json::from_str::<Value>(&object.to_json())).transpose();
        let current = current.map_err(|error| Error::malformed("object", &error))?;
        let next = match (&self.mutation, current) {
            (Mutation::Create(_), Some(_)) if self.subresource.is_none() => {
                return Err(refusal(409, "AlreadyExists", format!("{subject} already exists")));
            }
            (Mutation::Create(_) | Mutation::Apply { .. }, None) if self.subresource.is_none() => {
                Some(self.created(body, name, now))
            }
            (_, None) => return Err(refusal(404, "NotFound", format!("{subject} not found"))),
            (Mutation::Delete(Deletion { uid, resource_version, .. }), Some(mut current)) => {
                check_preconditions(&json!({"uid": uid, "resourceVersion": resource_version}), &current, &subject)?;
                if current["metadata"]["deletionTimestamp"].is_null() {
                    current["metadata"]["deletionTimestamp"] = json!(now);
                }
                Some(current)
            }
            (_, Some(current)) => Some(self.updated(body, current, &subject)?),
        };
        let is_held = |object: &Value| {
            object["metadata"]["finalizers"].as_array().is_some_and(|finalizers| !finalizers.is_empty())
        };
        let next = next.filter(|next| next["metadata"]["deletionTimestamp"].is_null() || is_held(next));
        next.map(|next| Object::parse(&next.to_string(), &self.resource.kind)).transpose()
    }

    fn created(&self, mut object: Value, name: &str, now: &str) -> Value {
        let uid = format!("simulated-{}-{name}", self.resource.plural);
        json_patch::merge(
            &mut object,
            &json!({"metadata": {"name": name, "namespace": self.namespace, "uid": uid, "resourceVersion": "1", "generation": 1, "creationTimestamp": now}}),
        );
        fold_string_data(&mut object);
        object
    }

    fn updated(&self, body: Value, current: Value, subject: &str) -> Result<Value> {
        let mut next = current.clone();
        match (&self.mutation, self.subresource.as_deref()) {
            // Nothing is known of what it does, so the request itself stands for its effect.
            (_, Some(other)) if other != "status" => next[format!("(subresource {other})")] = body,
            (Mutation::Replace(_), _) => next = body,
            (Mutation::MergePatch(_), _) => apply_merge_patch(&mut next, &body),
            (Mutation::JsonPatch(_), _) => {
                apply_operations(&mut next, body).map_err(|cause| refusal(422, "Invalid", cause))?
            }
            (Mutation::StrategicPatch(_), _) => merge_by_keys(&mut next, &body, Merge::Strategic),
            _ => merge_by_keys(&mut next, &body, Merge::Apply),
        }
        if !next["metadata"].is_object() {
            return Err(refusal(422, "Invalid", format!("{subject} would have no metadata")));
        }
        // To the server, an update with the version 0 is one with none.
        if matches!(self.mutation, Mutation::Replace(_)) && next["metadata"]["resourceVersion"] == "0" {
            next["metadata"]["resourceVersion"] = Value::Null;
        }
        check_preconditions(&next["metadata"], &current, subject)?;
        fold_string_data(&mut next);

        // Most kinds that have a status have it as a subresource.
        let (mut next, status) = match self.subresource.as_deref() {
            Some("status") => (current.clone(), next.get("status").cloned()),
            _ => (next, current.get("status").cloned()),
        };
        set(&mut next, "status", status);
        for field in SERVER_FIELDS {
            set(&mut next["metadata"], field, current["metadata"].get(field).cloned());
        }
        let bumped = |field: &str| {
            current["metadata"][field]
                .to_string()
                .trim_matches('"')
                .parse::<u64>()
                .ok()
                .map(|number| number.saturating_add(1))
        };
        if next != current {
            next["metadata"]["resourceVersion"] = json!(bumped("resourceVersion").unwrap_or(1).to_string());
        }
        if next["spec"] != current["spec"] {
            set(&mut next["metadata"], "generation", bumped("generation").map(Into::into));
        }
        Ok(next)
    }
}

fn set(map: &mut Value, key: &str, value: Option<Value>) {
    match (map.as_object_mut(), value) {
        (Some(map), Some(value)) => drop(map.insert(key.into(), value)),
        (Some(map), None) => drop(map.remove(key)),
        (None, _) => {}
    }
}

fn check_preconditions(given: &Value, current: &Value, subject: &str) -> Result<()> {
    for field in ["uid", "resourceVersion"] {
        if given[field].is_string() && given[field] != current["metadata"][field] {
            return Err(refusal(409, "Conflict", format!("{subject} has been modified")));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::{Kind, Resource};

    fn after(mutation: Mutation, subresource: Option<&str>, current: &Value) -> Result<Value> {
        let resource = Resource {
            kind: Kind::new("v1", "Thing"),
            plural: "things".into(),
            namespaced: false,
            preferred: true,
            verbs: vec![],
        };
        let write = Write {
            subresource: subresource.map(Into::into),
            ..Write::new(Arc::new(resource), None, Some("a"), mutation)
        };
        let current = Some(current.clone()).filter(|current| !current.is_null()).map(Object::of);
        Ok(write
            .simulate(current.as_ref(), "a", "now")?
            .map_or(Value::Null, |object| serde_json::from_str(&object.to_json()).unwrap()))
    }

    fn thing() -> Value {
        let spec = json!({"ports": [{"port": 1, "to": 1}, {"port": 2}], "plain": [1]});
        json!({"metadata": {"name": "a", "uid": "u", "resourceVersion": "7", "generation": 1, "finalizers": ["f"]}, "spec": spec, "status": {"n": 1}})
    }

    #[test]
    fn conflicts_and_absences_are_the_servers() {
        let code = |mutation, current: &Value| after(mutation, None, current).unwrap_err().code();
        assert_eq!(code(Mutation::Create(thing().to_string()), &thing()), Some(409));
        assert_eq!(code(Mutation::MergePatch(r#"{"metadata":{"resourceVersion":"6"}}"#.into()), &thing()), Some(409));
        assert_eq!(code(Mutation::MergePatch("{}".into()), &Value::Null), Some(404));
        assert_eq!(code(Mutation::MergePatch("[]".into()), &thing()), Some(422));
    }

    #[test]
    fn only_a_secrets_string_data_becomes_data() {
        for (kind, data) in
            [("Secret", json!({"a": "Yg==", "c": "ZA=="})), ("Other", json!({"a": "YQ==", "c": "ZA=="}))]
        {
            let mut object =
                json!({"apiVersion": "v1", "kind": kind, "data": {"a": "YQ==", "c": "ZA=="}, "stringData": {"a": "b"}});
            fold_string_data(&mut object);
            assert_eq!((&object["data"], object["stringData"].is_null()), (&data, kind == "Secret"));
        }
    }

    #[test]
    fn spec_and_status_are_written_apart() {
        let both = || Mutation::MergePatch(r#"{"spec":{"plain":[2]},"status":{"n":2}}"#.into());
        let summary = |object: Value| {
            json!([
                object["spec"]["plain"],
                object["status"]["n"],
                object["metadata"]["generation"],
                object["metadata"]["resourceVersion"]
            ])
        };
        assert_eq!(summary(after(both(), None, &thing()).unwrap()), json!([[2], 1, 2, "8"]));
        assert_eq!(summary(after(both(), Some("status"), &thing()).unwrap()), json!([[1], 2, 1, "8"]));
    }

    #[test]
    fn the_resource_version_0_is_no_precondition_of_an_update() {
        let mut changed = thing();
        changed["metadata"]["resourceVersion"] = json!("0");
        changed["spec"] = json!({"n": 2});
        assert_eq!(after(Mutation::Replace(changed.to_string()), None, &thing()).unwrap()["spec"], changed["spec"]);
    }

    #[test]
    fn a_deleted_object_goes_with_its_last_finalizer() {
        let deletion = Mutation::Delete(Deletion::default());
        let held = after(deletion, None, &thing()).unwrap();
        assert_eq!(held["metadata"]["deletionTimestamp"], "now");
        assert_eq!(
            after(Mutation::MergePatch(r#"{"metadata":{"finalizers":null}}"#.into()), None, &held).unwrap(),
            Value::Null
        );
    }

    #[test]
    fn a_strategic_patch_merges_by_the_key_in_its_directives() {
        let patch = json!({"spec": {"$setElementOrder/ports": [{"port": 1}, {"port": 3}], "ports": [{"port": 1, "new": 1}, {"port": 3}, {"port": 2, "$patch": "delete"}]}});
        let ports = &after(Mutation::StrategicPatch(patch.to_string()), None, &thing()).unwrap()["spec"]["ports"];
        assert_eq!(*ports, json!([{"port": 1, "to": 1, "new": 1}, {"port": 3}]));
    }

    #[test]
    fn an_object_that_is_too_deep_to_read_is_not_taken_to_be_absent() {
        let deep = (0..200).fold(thing(), |inner, _| json!({"spec": inner}));
        assert_eq!(after(Mutation::MergePatch("{}".into()), None, &deep).unwrap_err().code(), None);
    }
}
