//! Answers each ConfigMap's question. It is for the world `controller` alone, with no SDK.
#![cfg_attr(not(target_family = "wasm"), allow(dead_code, reason = "a native build exports nothing"))]

use exports::wasmfleet::guest::module;
use exports::wasmfleet::guest::reconciler::{self, Failure, Request, Success};
use serde_json::{Value, json};
use wasmfleet::guest::report::{Level, log};
use wasmfleet::guest::types::{Cluster, Kind};
use wasmfleet::guest::write::{Change, Operation, submit};

wit_bindgen::generate!({path: "../../../../../wit", world: "controller"});

struct Guest;
#[cfg(target_family = "wasm")]
export!(Guest);

fn parse(json: &str) -> Value {
    serde_json::from_str(json).unwrap_or_default()
}

impl module::Guest for Guest {
    fn describe(config: String) -> Result<String, String> {
        let namespaces = json!([parse(&config)["namespace"]]);
        let primary = json!({"apiVersion": "v1", "kind": "ConfigMap"});
        let description = json!({
            "controllers": [{"name": "answer", "primary": primary, "namespaces": namespaces, "selector": "ask"}],
            "permissions": [{"apiGroups": [""], "resources": ["configmaps"], "namespaces": namespaces, "verbs": ["list", "patch"]}],
        });
        Ok(description.to_string())
    }
}

impl reconciler::Guest for Guest {
    fn reconcile(request: Request) -> Result<Success, Failure> {
        assert!(parse(&request.config)["crash"] != true);
        if let Some(question) = parse(&request.object.unwrap_or_default())["data"]["question"].as_str() {
            let operation = Operation {
                cluster: Cluster::Local,
                kind: Kind { api_version: "v1".into(), kind: "ConfigMap".into() },
                namespace: request.namespace,
                name: Some(request.name),
                subresource: None,
                field_manager: None,
                change: Change::MergePatch(json!({"data": {"answer": format!("rust heard {question}")}}).to_string()),
                fields: Vec::new(),
                options: None,
            };
            if let Err(error) = submit(&[operation]).remove(0) {
                return Err(Failure { message: error.to_string(), terminal: false, within_ms: None, options: None });
            }
            log(Level::Info, &format!("rust answered {question}"), &[]);
        }
        Ok(Success { again_in_ms: None, memo: None, options: None })
    }
}
