//! A point that a controller opens, and what a policy may make of its object.

use anyhow::{anyhow, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::schema_cost;

const MAX_SCHEMA_BYTES: usize = 64 << 10;
const MAX_POINTERS: usize = 16;
/// The most checks that validating one change against its schema may take.
const MAX_CHECKS: usize = 4_000_000;
/// A check of a string reads all of it, so this much text counts as one more value.
const BYTES_PER_VALUE: usize = 64;
const SCHEMA_URL: &str = "urn:wasmfleet:point";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Point {
    pub name: String,
    pub schema: Value,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context_schema: Option<Value>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub identity: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub match_on: Option<String>,
}

pub(crate) struct CompiledPoint {
    schemas: boon::Schemas,
    root: boon::SchemaIndex,
    identity: Vec<String>,
    checks_per_value: usize,
    match_on: Option<String>,
}

impl Point {
    pub(crate) fn patterns(&self) -> usize {
        schema_cost::patterns(&self.schema)
    }

    pub(crate) fn compile(&self) -> anyhow::Result<CompiledPoint> {
        ensure!(
            self.name.contains('/') && self.name.len() <= 128,
            "its name must be like area/thing, in 128 bytes at most"
        );
        ensure!(self.schema.to_string().len() <= MAX_SCHEMA_BYTES, "its schema has more than {MAX_SCHEMA_BYTES} bytes");
        ensure!(self.identity.iter().all(|pointer| pointer.starts_with('/')), "its identity must be JSON pointers");
        ensure!(self.identity.len() <= MAX_POINTERS, "its identity may have {MAX_POINTERS} pointers");
        ensure!(
            self.match_on.iter().all(|pointer| pointer.starts_with("/object/") || pointer.starts_with("/context/")),
            "its matchOn must be a JSON pointer below /object or /context"
        );
        let checks_per_value = schema_cost::checks_per_value(&self.schema)?;
        let mut compiler = boon::Compiler::new();
        let mut schemas = boon::Schemas::new();
        // The default loader would let a guest's `$ref` read the host's files.
        compiler.use_loader(Box::new(boon::SchemeUrlLoader::new()));
        let invalid = |error| anyhow!("its schema is invalid: {error:#}");
        compiler.add_resource(SCHEMA_URL, self.schema.clone()).map_err(invalid)?;
        Ok(CompiledPoint {
            root: compiler.compile(SCHEMA_URL, &mut schemas).map_err(invalid)?,
            schemas,
            identity: self.identity.clone(),
            checks_per_value,
            match_on: self.match_on.clone(),
        })
    }
}

impl CompiledPoint {
    /// Whether attachments are matched against something in the question, and not against the reconciled object.
    pub fn matches_on_question(&self) -> bool {
        self.match_on.is_some()
    }

    /// The metadata that they are then matched against.
    pub fn matched_metadata<'a>(&self, object: &'a Value, context: &'a Value) -> Option<&'a Value> {
        let pointer = self.match_on.as_ref()?;
        match pointer.strip_prefix("/object") {
            Some(pointer) => object.pointer(pointer),
            None => context.pointer(pointer.strip_prefix("/context")?),
        }
    }

    pub fn check(&self, before: &Value, after: &Value) -> Result<(), String> {
        let text = after.to_string();
        let values = wasmfleet_sandbox::measure_json(&text).map_err(|cause| format!("its change {cause}"))?;
        if (values + text.len() / BYTES_PER_VALUE).saturating_mul(self.checks_per_value) > MAX_CHECKS {
            return Err(format!("its change would take more than {MAX_CHECKS} checks against the point's schema"));
        }
        self.schemas.validate(after, self.root).map_err(|error| {
            let first = std::iter::successors(Some(&error), |error| error.causes.first()).last().unwrap_or(&error);
            format!("its change breaks the point's schema {first}")
        })?;
        if self.identity.is_empty() {
            return Ok(());
        }
        let identities = |value: &Value| {
            let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter();
            items
                .map(|item| {
                    self.identity
                        .iter()
                        .map(|pointer| item.pointer(pointer).cloned().unwrap_or_default())
                        .collect::<Value>()
                        .to_string()
                })
                .collect::<Vec<_>>()
        };
        let mut unclaimed: std::collections::HashSet<_> = identities(before).into_iter().collect();
        match identities(after).into_iter().find(|identity| !unclaimed.remove(identity)) {
            Some(stranger) => Err(format!(
                "its change adds, repeats or renames something ({stranger}), and it may only edit or leave out"
            )),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn point(schema: Value) -> anyhow::Result<CompiledPoint> {
        Point { name: "a/b".into(), schema, context_schema: None, identity: vec!["/name".into()], match_on: None }
            .compile()
    }

    #[test]
    fn a_change_may_edit_and_leave_out_but_not_add_repeat_or_break_the_schema() {
        let point = point(json!({"type": "array", "items": {"properties": {"n": {"type": "integer"}}}})).unwrap();
        let check = |after| point.check(&json!([{"name": "a"}, {"name": "b"}]), &after);
        assert_eq!(check(json!([{"name": "b", "n": 1}])), Ok(()));
        for (after, cause) in [
            (json!([{"name": "c"}]), "\"c\""),
            (json!([{"name": "a"}, {"name": "a"}]), "repeats"),
            (json!([{"name": "a", "n": "1"}]), "/0/n"),
            (json!(null), "want array"),
        ] {
            assert!(check(after.clone()).unwrap_err().contains(cause), "{:?}", check(after));
        }
    }

    #[test]
    fn a_schema_cannot_refer_to_a_file() {
        let file = concat!("file://", env!("CARGO_MANIFEST_DIR"), "/../../wit/schemas.json#/$defs/strings");
        assert!(point(json!({"$ref": file})).is_err());
    }
}
