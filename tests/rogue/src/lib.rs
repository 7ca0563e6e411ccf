//! A guest for the tests of the host's guards. It uses the WIT directly, since the SDK would not make most of its
//! calls.
//!
//! As with the puppet, each ConfigMap with the label `rogue` holds the steps of its own reconcile.
#![cfg(target_family = "wasm")]

mod outside;
mod step;
mod text;

use serde_json::{Value, json};

use crate::bindings::exports::wasmfleet::guest::{module, reconciler, reviewer};
use crate::bindings::wasmfleet::guest::report::{Level, log};
use crate::text::spell;

#[allow(unsafe_code, reason = "generated")]
mod bindings {
    use super::Rogue;

    // Borrowed arguments let a list name the same bytes many times over.
    wit_bindgen::generate!({
        path: "../../wit",
        world: "controller-and-policy",
        ownership: Borrowing { duplicate_if_necessary: true },
    });
    export!(Rogue);
}

struct Rogue;

fn parse(json: &str) -> Value {
    serde_json::from_str(json).unwrap_or_default()
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

impl module::Guest for Rogue {
    /// The members of `describe` in the config take the place of the usual ones. Each is spelt into JSON.
    fn describe(config: String) -> Result<String, String> {
        let config = parse(&config);
        if let Some(refusal) = config.get("refuse") {
            return Err(spell(refusal, 0));
        }
        let (primary, namespaces) = (json!({"apiVersion": "v1", "kind": "ConfigMap"}), [&config["namespace"]]);
        let usual = json!({
            "controllers": [{"name": "rogue", "primary": primary, "namespaces": namespaces, "selector": "rogue"}],
            "policies": ["rogue"],
            "points": [{"name": "rogue/any", "schema": {}}],
        });
        let given = config["describe"].as_object().cloned().unwrap_or_default();
        let usual = usual.as_object().into_iter().flatten().filter(|(name, _)| !given.contains_key(*name));
        let usual = usual.map(|(name, value)| format!("{name:?}:{value}"));
        let members: Vec<_> =
            usual.chain(given.iter().map(|(name, value)| format!("{name:?}:{}", spell(value, 0)))).collect();
        Ok(format!("{{{}}}", members.join(",")))
    }
}

impl reconciler::Guest for Rogue {
    /// Takes the config's `steps` and then the object's, and logs each answer with the object's `mark`.
    fn reconcile(request: reconciler::Request) -> Result<reconciler::Success, reconciler::Failure> {
        let (config, object) = (parse(&request.config), parse(request.object.as_deref().unwrap_or_default()));
        let steps = parse(object["data"]["steps"].as_str().unwrap_or_default());
        let mut success = reconciler::Success { again_in_ms: None, memo: None, options: None };
        let mut last = Value::Null;
        for (index, step) in items(&config["steps"]).iter().chain(items(&steps)).enumerate() {
            match step["do"].as_str() {
                Some("fail") => {
                    let (message, within_ms) = (spell(&step["text"], 0), step["within"].as_u64());
                    return Err(reconciler::Failure {
                        message,
                        terminal: within_ms.is_none(),
                        within_ms,
                        options: None,
                    });
                }
                // A dry run's log is dropped, so this is how an answer gets out of one.
                Some("tell") => {
                    return Err(reconciler::Failure {
                        message: last.to_string(),
                        terminal: true,
                        within_ms: None,
                        options: None,
                    });
                }
                Some("memo") => success.memo = Some(spell(&step["text"], 0)),
                _ => {
                    last = step::take(step, request.namespace.as_deref().unwrap_or_default());
                    let line = json!({"mark": object["data"]["mark"], "step": index, "answer": last});
                    log(Level::Info, &format!("rogue {line}"), &[]);
                }
            }
        }
        Ok(success)
    }
}

impl reviewer::Guest for Rogue {
    /// Follows `review` in the object that it is asked about, or else in the config.
    fn review(request: reviewer::Request) -> Result<reviewer::Verdict, String> {
        let (config, object) = (parse(&request.config), parse(&request.object));
        let script = object.get("review").unwrap_or(&config["review"]);
        let namespace = config["namespace"].as_str().unwrap_or_default();
        let answers: Value = items(&script["steps"]).iter().map(|step| step::take(step, namespace)).collect();
        Ok(match (script.get("deny"), script.get("change")) {
            (Some(reason), _) => reviewer::Verdict::Deny(spell(reason, 0)),
            (_, Some(object)) => reviewer::Verdict::Change(spell(object, 0)),
            _ if script["tell"] == true => {
                let cases: Vec<_> = items(&answers).iter().map(|answer| &answer["case"]).collect();
                reviewer::Verdict::Deny(json!({"cases": cases, "context": parse(&request.context)}).to_string())
            }
            _ => reviewer::Verdict::Allow,
        })
    }
}
