//! Reads a Module that this host does not wholly understand, such as one that a later release has written.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{ADMISSION, Attachment, LastGoodIs, Module, Spec, Status};

/// Unparsed, so that one field which is nested too deeply does not spoil the others.
type Fields<'a> = BTreeMap<String, &'a RawValue>;

fn fields(json: Option<&RawValue>) -> Fields<'_> {
    json.and_then(|json| serde_json::from_str(json.get()).ok()).unwrap_or_default()
}

fn parse<T: DeserializeOwned>(json: Option<&&RawValue>) -> Option<T> {
    serde_json::from_str(json?.get()).ok()
}

/// Adds to `base` each field that leaves it readable. Also returns the error of the first field that did not.
fn readable_part<T: DeserializeOwned>(mut base: Value, fields: &Fields) -> (Option<T>, Option<String>) {
    let mut first_fault = None;
    for (name, json) in fields {
        let mut wider = base.clone();
        let added = serde_json::from_str(json.get()).and_then(|value| {
            wider[name] = value;
            T::deserialize(&wider)
        });
        match added {
            Ok(_) => base = wider,
            Err(error) => drop(first_fault.get_or_insert(format!("{name}: {error}"))),
        }
    }
    (T::deserialize(base).ok(), first_fault)
}

/// The members of `json` that can be read.
fn salvaged<T: DeserializeOwned + Default>(json: Option<&&RawValue>) -> T {
    readable_part(json!({}), &fields(json.copied())).0.unwrap_or_default()
}

/// An attachment that cannot be read keeps its identity and loses its settings, so that it blocks everything at its
/// point. A webhook has to name its resources, so at admission the readable part of its match is kept.
fn attachment(json: &RawValue) -> Attachment {
    serde_json::from_str(json.get()).unwrap_or_else(|_| {
        let given = fields(Some(json));
        let mut attachment = Attachment {
            name: parse(given.get("name")).unwrap_or_default(),
            point: parse(given.get("point")).unwrap_or_default(),
            ..Attachment::default()
        };
        if attachment.point == ADMISSION {
            attachment.r#match = salvaged(given.get("match"));
            attachment.webhook = salvaged(given.get("webhook"));
        }
        attachment
    })
}

fn status(json: Option<&&RawValue>) -> Status {
    parse(json).unwrap_or_else(|| {
        let (mut status, given): (Status, _) = (salvaged(json), fields(json.copied()));
        let revisions = &mut status.revisions;
        let is_lost = given.contains_key("lastGood") || (given.contains_key("active") && revisions.active.is_none());
        // The next revision must not be mistaken for a first one, which may delete freely.
        if is_lost && revisions.last_good.is_none() {
            revisions.last_good_is = Some(LastGoodIs::Unreadable);
        }
        status
    })
}

/// The first of `given` that has a value which `read` has lost.
fn unknown_field<'a>(given: &'a Fields, read: &Value) -> Option<&'a String> {
    let is_lost = |name: &str, json: &RawValue| read.get(name).is_none() && !["null", "[]", "{}"].contains(&json.get());
    given.iter().find(|(name, json)| is_lost(name, json)).map(|(name, _)| name)
}

fn spec(json: Option<&RawValue>) -> Result<Spec, String> {
    let given = fields(json);
    let (mut spec, fault) = match json.and_then(|json| serde_json::from_str::<Spec>(json.get()).ok()) {
        Some(spec) => (spec, None),
        None => {
            let (spec, fault) = readable_part(json!({"source": {"builtin": ""}}), &given);
            (spec.ok_or("it has no spec")?, Some(fault.unwrap_or("source: it is missing".into())))
        }
    };
    let unknown = unknown_field(&given, &json!(spec)).map(|name| format!("{name}: this host has no such field"));
    spec.unreadable = fault.or(unknown).map(|fault| format!("this host cannot read spec.{fault}"));
    if spec.unreadable.is_some() {
        let policies = given.get("policies").and_then(|json| serde_json::from_str::<Vec<&RawValue>>(json.get()).ok());
        spec.revision.policies = policies.unwrap_or_default().into_iter().map(attachment).collect();
    }
    Ok(spec)
}

impl Module {
    /// Keeps what can be read. If that is not the whole spec, [`Spec::unreadable`] says why.
    pub fn read(json: &str) -> Result<Self, String> {
        let given: Fields = serde_json::from_str(json).map_err(|error| error.to_string())?;
        Ok(Self {
            metadata: parse(given.get("metadata")).ok_or("its metadata is malformed")?,
            spec: spec(given.get("spec").copied())?,
            status: status(given.get("status")),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(mut spec: Value, status: Value) -> Module {
        spec["source"] = json!({"builtin": "b"});
        Module::read(&json!({"metadata": {"name": "m"}, "spec": spec, "status": status}).to_string()).unwrap()
    }

    #[test]
    fn a_spec_that_is_understood_is_whole() {
        let spec = json!({"config": {}, "permissions": [], "limits": {}, "probation": {}, "suspend": false});
        assert_eq!(read(spec, json!({})).spec.unreadable, None);
    }

    #[test]
    fn whatever_is_not_understood_is_named_and_every_attachment_is_kept() {
        let known = json!({"name": "p", "point": "write", "monitor": true});
        let deep = (0..200).fold(json!(1), |inner, _| json!({"a": inner}));
        for (field, value) in [("later", json!({"a": 1})), ("logLevel", json!("Trace")), ("config", deep)] {
            let spec = read(json!({field: value, "policies": [known], "suspend": true}), json!({})).spec;
            assert!(spec.unreadable.unwrap().contains(&format!("spec.{field}")));
            assert_eq!((json!(spec.revision.policies), spec.suspend), (json!([known]), true));
        }
        let later = json!({"name": "q", "point": "write", "monitor": true, "match": {"later": 1}});
        let spec = read(json!({"policies": [known, later]}), json!({})).spec;
        assert!(spec.unreadable.unwrap().contains("spec.policies"));
        assert_eq!(json!(spec.revision.policies), json!([known, {"name": "q", "point": "write"}]));
    }

    #[test]
    fn a_webhook_that_is_not_understood_can_still_be_registered() {
        let rules = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["create"]}]);
        let known =
            json!({"name": "p", "point": "admission", "match": {"rules": rules}, "webhook": {"mutating": true}});
        let mut later = known.clone();
        (later["match"]["later"], later["failurePolicy"]) = (json!(1), json!("Ignore"));
        let policies = read(json!({"policies": [later]}), json!({})).spec.revision.policies;
        assert_eq!(json!(policies), json!([known]));
        Attachment::validate_all(&policies).unwrap();
    }

    #[test]
    fn a_revision_that_is_not_understood_is_remembered_as_having_been_there() {
        let record = json!({"id": "a", "digest": "", "since": "", "revision": {"source": {"later": {}}}});
        for status in [json!({"lastGood": record}), json!({"active": record})] {
            assert_eq!(read(json!({}), status).status.revisions.last_good_is, Some(LastGoodIs::Unreadable));
        }
    }

    #[test]
    fn a_status_loses_only_the_fields_that_are_not_understood() {
        let module = read(json!({}), json!({"history": [{"outcome": "Later"}], "host": {"name": "h"}}));
        assert_eq!((module.spec.unreadable, module.status.host.unwrap().name), (None, "h".into()));
    }
}
