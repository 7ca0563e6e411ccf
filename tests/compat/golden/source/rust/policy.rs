//! Denies the forbidden question. It is for the world `policy` alone, with no SDK.
#![cfg_attr(not(target_family = "wasm"), allow(dead_code, reason = "a native build exports nothing"))]

use exports::wasmfleet::guest::module;
use exports::wasmfleet::guest::reviewer::{self, Request, Verdict};
use serde_json::{Value, json};

wit_bindgen::generate!({path: "../../../../../wit", world: "policy"});

struct Guest;
#[cfg(target_family = "wasm")]
export!(Guest);

fn parse(json: &str) -> Value {
    serde_json::from_str(json).unwrap_or_default()
}

impl module::Guest for Guest {
    fn describe(config: String) -> Result<String, String> {
        let rule = json!({"apiGroups": [""], "resources": ["configmaps"], "verbs": ["create"]});
        let matching = json!({"namespaces": [parse(&config)["namespace"]], "rules": [rule]});
        let attachment = json!({"name": "judge", "point": "admission", "timeoutSeconds": 30, "match": matching});
        Ok(json!({"policies": ["judge"], "attachments": [attachment]}).to_string())
    }
}

impl reviewer::Guest for Guest {
    fn review(request: Request) -> Result<Verdict, String> {
        let is_forbidden = parse(&request.object)["data"]["question"] == "forbidden";
        Ok(if is_forbidden { Verdict::Deny("rust says no".into()) } else { Verdict::Allow })
    }
}
