//! What a guest's JSON Schema costs. The validator recurses and cannot be interrupted, so this is bounded beforehand.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

const MAX_DEPTH: usize = 64;
const MAX_PARTS: usize = 50_000;
/// Each would let a `$ref` lead somewhere else than to its JSON pointer from the root.
const REDIRECTS: [&str; 5] = ["$id", "$anchor", "$dynamicRef", "$recursiveRef", "$schema"];
const DRAFTS: [&str; 3] = ["/draft/2020-12/", "/draft/2019-09/", "/draft-07/"];

/// The most checks that one value of an object can be put through.
pub(super) fn checks_per_value(schema: &Value) -> Result<usize> {
    if let Some(draft) = schema["$schema"].as_str() {
        ensure!(DRAFTS.iter().any(|known| draft.contains(known)), "its $schema must be draft 7 or later");
    }
    Walk { root: schema, parts: 0 }.checks(schema, 0)
}

/// Counts the schema's regular expressions, each of which may compile to as much as 10 MB.
pub(super) fn patterns(schema: &Value) -> usize {
    match schema {
        Value::Array(items) => items.iter().map(patterns).sum(),
        Value::Object(members) => {
            usize::from(schema["pattern"].is_string())
                + schema["patternProperties"].as_object().map_or(0, |patterns| patterns.len())
                + members.values().map(patterns).sum::<usize>()
        }
        _ => 0,
    }
}

struct Walk<'a> {
    root: &'a Value,
    parts: usize,
}

impl Walk<'_> {
    /// Goes through the schema as if each `$ref` were written out. Whatever it does not know counts as a check.
    fn checks(&mut self, part: &Value, depth: usize) -> Result<usize> {
        self.parts += 1;
        ensure!(depth <= MAX_DEPTH, "its schema refers to itself, or is nested deeper than {MAX_DEPTH} levels");
        ensure!(self.parts <= MAX_PARTS, "its schema has more than {MAX_PARTS} parts once each $ref is written out");
        let members = match part {
            Value::Object(members) => members,
            Value::Array(items) => return items.iter().map(|item| self.checks(item, depth + 1)).sum(),
            _ => return Ok(1),
        };
        let mut checks = 1;
        for (name, member) in members {
            checks += match (name.as_str(), member) {
                ("$ref", Value::String(reference)) => {
                    let pointer = reference.strip_prefix('#').filter(|pointer| !pointer.contains('%'));
                    let target = pointer.and_then(|pointer| self.root.pointer(pointer));
                    self.checks(target.context("each $ref of its schema must be like #/$defs/name")?, depth + 1)?
                }
                (name, Value::String(_)) if REDIRECTS.contains(&name) && (depth > 0 || name.ends_with("Ref")) => {
                    bail!("its schema may not use {name}")
                }
                (_, Value::String(_)) => 0,
                // A value is under one property at most, and meets a definition only by a `$ref`.
                ("properties" | "$defs" | "definitions", Value::Object(schemas)) => {
                    let mut most = 0;
                    for schema in schemas.values() {
                        most = most.max(self.checks(schema, depth + 2)?);
                    }
                    if name == "properties" { most } else { 0 }
                }
                // The members of these can have any name, which must not be mistaken for a keyword.
                ("patternProperties" | "dependentSchemas" | "dependencies", Value::Object(schemas)) => {
                    schemas.values().map(|schema| self.checks(schema, depth + 2)).sum::<Result<usize>>()?
                }
                _ => self.checks(member, depth + 1)?,
            };
        }
        Ok(checks)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_meets_one_property_and_every_alternative() {
        let word = json!({"$ref": "#/$defs/word"});
        let cost = |mut schema: Value| {
            schema["$defs"] = json!({"word": {"type": "string"}});
            checks_per_value(&schema).unwrap()
        };
        assert_eq!(cost(json!({"properties": {"a": word, "b": word, "c": word}})), 3);
        assert_eq!(cost(json!({"anyOf": [word, word, word]})), 7);
        assert_eq!(cost(json!({"dependentSchemas": {"$defs": {"anyOf": [word, word, word]}}})), 8);
    }

    #[test]
    fn a_reference_that_could_lead_elsewhere_is_refused() {
        for schema in [
            json!({"items": {"$ref": "#"}}),
            json!({"$ref": "#name"}),
            json!({"$ref": "#/$defs/%61", "$defs": {"%61": {}, "a": {}}}),
            json!({"$ref": "https://json-schema.org/draft/2020-12/schema"}),
            json!({"$dynamicRef": "#"}),
            json!({"items": {"$id": "urn:other"}}),
            json!({"$schema": "http://json-schema.org/draft-04/schema#"}),
        ] {
            assert!(checks_per_value(&schema).is_err(), "{schema}");
        }
    }
}
