//! Keeps the values of Secrets out of a preview, wherever they have been copied to.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

const DATA: [&str; 2] = ["data", "stringData"];
/// A shorter value is only masked in its own Secret, since it would be found in ordinary words.
const SHORTEST_SOUGHT: usize = 4;
/// Of JSON inside strings inside JSON.
const DEEPEST_EMBEDDING: usize = 4;

/// Equal values get equal tags, so a diff shows which changed. The key never leaves the process.
fn tag(value: &str) -> String {
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    format!("(masked {:08x})", KEY.hash_one(value) as u32)
}

#[derive(Default)]
pub(super) struct Mask(BTreeSet<String>);

impl Mask {
    /// Learns the values of every Secret in this JSON.
    pub fn learn(&mut self, json: &str) {
        if let Some(mut value) = json.contains("Secret").then(|| serde_json::from_str(json).ok()).flatten() {
            each_secret_value(&mut value, 0, &mut |text| {
                let decoded =
                    STANDARD.decode(&*text).ok().and_then(|bytes| String::from_utf8(bytes).ok()).unwrap_or_default();
                let escaped = Value::from(decoded.trim()).to_string();
                let forms = [
                    text.clone(),
                    STANDARD.encode(&*text),
                    decoded.trim().into(),
                    escaped[1..escaped.len() - 1].into(),
                ];
                self.0.extend(
                    forms.into_iter().filter(|form| form.len() >= SHORTEST_SOUGHT && text.len() >= SHORTEST_SOUGHT),
                );
            });
        }
    }

    pub fn value(&self, mut value: Value) -> Value {
        each_secret_value(&mut value, 0, &mut |text| *text = tag(text));
        each_string(&mut value, &mut |text| *text = self.text(text));
        value
    }

    pub fn text(&self, text: &str) -> String {
        let mut found: Vec<_> = self.0.iter().filter(|secret| text.contains(*secret)).collect();
        found.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        found.into_iter().fold(text.into(), |text, secret| text.replace(secret, &tag(secret)))
    }
}

fn each_string(value: &mut Value, visit: &mut dyn FnMut(&mut String)) {
    match value {
        Value::String(text) => visit(text),
        Value::Array(items) => items.iter_mut().for_each(|item| each_string(item, visit)),
        Value::Object(members) => members.values_mut().for_each(|member| each_string(member, visit)),
        _ => {}
    }
}

fn each_secret_value(value: &mut Value, embedding: usize, visit: &mut dyn FnMut(&mut String)) {
    match value {
        Value::Object(members) => {
            let is_secret = members.get("kind").is_some_and(|kind| kind == "Secret");
            for (name, member) in members {
                match member {
                    _ if is_secret && DATA.contains(&name.as_str()) => each_string(member, visit),
                    // At the point `write`, where the body may be a patch, with no kind of its own.
                    Value::Object(body) if is_secret && name == "body" && !body.contains_key("kind") => {
                        body.iter_mut().for_each(|(name, part)| match DATA.contains(&name.as_str()) {
                            true => each_string(part, visit),
                            false => each_secret_value(part, embedding, visit),
                        });
                    }
                    Value::Array(patch) if is_secret && name == "body" => {
                        patch
                            .iter_mut()
                            .filter_map(|step| step.get_mut("value"))
                            .for_each(|value| each_string(value, visit));
                    }
                    _ => each_secret_value(member, embedding, visit),
                }
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| each_secret_value(item, embedding, visit)),
        Value::String(text) if text.contains("Secret") && text.contains("kind") => {
            match serde_json::from_str::<Value>(text) {
                Ok(mut inner) if embedding < DEEPEST_EMBEDDING => {
                    each_secret_value(&mut inner, embedding + 1, visit);
                    *text = inner.to_string();
                }
                // A manifest in YAML, or JSON that is cut short. It is masked whole.
                _ if text.to_ascii_lowercase().contains("data") => visit(text),
                _ => {}
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_secrets_values_are_masked_in_it_in_other_objects_in_annotations_and_in_copies() {
        let secret = json!({"kind": "Secret", "data": {"password": STANDARD.encode("hunter2\n"), "pin": "MQ=="}});
        let annotations = json!({"json": secret.to_string(), "yaml": "kind: Secret\nstringData: {a: in-yaml}"});
        let holder =
            json!({"metadata": {"annotations": annotations}, "manifests": [secret], "url": "db://me:hunter2@host"});
        let mut mask = Mask::default();
        mask.learn(&secret.to_string());
        let masked = mask.value(holder).to_string();
        for value in ["hunter2", "aHVudGVy", "MQ==", "in-yaml"] {
            assert!(!masked.contains(value), "{value} in {masked}");
        }
        assert!(masked.contains("password") && masked.contains("db://me:(masked"));
        assert!(tag("a") == tag("a") && tag("a") != tag("b"));
    }

    #[test]
    fn the_values_in_a_patch_of_a_secret_are_masked() {
        for body in [
            json!({"stringData": {"a": "hunter2"}}),
            json!([{"op": "add", "path": "/stringData", "value": {"a": "hunter2"}}]),
        ] {
            assert!(!Mask::default().value(json!({"kind": "Secret", "body": body})).to_string().contains("hunter2"));
        }
    }
}
