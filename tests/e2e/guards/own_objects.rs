//! What a guest could widen its grant with is out of every wildcard's reach.

use serde_json::json;

use super::rogue::{Rogue, every_list, every_verb, with, write};
use crate::support::kube::*;

#[tokio::test]
async fn no_verb_under_a_wildcard_reaches_modules_or_the_hosts_secrets_leases_and_tokens() {
    let spec = json!({"permissions": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]});
    let rogue = Rogue::new("guard-own", &["--namespace=guard-own"], spec).await;
    let labelled = json!({"metadata": {"labels": {"guard-own": ""}}});
    rogue.kube.create(SECRET, "guard-own/guard-own", labelled.clone()).await;
    rogue.kube.create(LEASE, "guard-own/guard-own", labelled).await;
    // Other tests share this control plane, and must not suffer if this one fails.
    let harmless = |step: serde_json::Value| {
        if step["do"] == "get" { step } else { with(step, &json!({"options": {"dryRun": true}})) }
    };

    for (Kind(api_version, kind, _), namespace) in
        [(MODULE, None), (CODE_CHUNK, None), (PREVIEW, None), (SECRET, Some(rogue.name)), (LEASE, Some(rogue.name))]
    {
        let target = json!({"apiVersion": api_version, "kind": kind, "namespace": namespace, "name": "guard-own"});
        let status = with(write("merge", &target), &json!({"subresource": "status"}));
        let generated =
            with(write("create", &target), &json!({"name": null, "body": {"metadata": {"generateName": "x"}}}));
        rogue.refuses("denied", every_verb(&target).into_iter().chain([status, generated]).map(harmless)).await;

        let selector = if namespace.is_some() { "guard-own" } else { "" };
        let everywhere = with(target.clone(), &json!({"namespace": null, "selector": selector}));
        for answer in rogue.run(&[every_list(&target), every_list(&everywhere)].concat()).await {
            assert_eq!((&answer["case"], &answer["bytes"]), (&json!("ok"), &json!(0)), "{kind}: {answer}");
        }
    }
    let crd = json!({"apiVersion": CRD.0, "kind": CRD.1, "namespace": null, "name": "modules.wasmfleet.dev"});
    let token =
        json!({"do": "create", "kind": "ServiceAccount", "name": "default", "subresource": "token", "body": {}});
    let writes = every_verb(&crd).into_iter().filter(|step| step["do"] != "get");
    rogue.refuses("denied", writes.chain([token]).map(harmless)).await;
}

#[tokio::test]
async fn the_hosts_own_secrets_are_no_keys_of_a_controller_and_no_credentials_of_a_connection() {
    let primary =
        json!([{"name": "rogue", "primary": {"apiVersion": "v1", "kind": "Secret"}, "selector": "guard-keys"}]);
    let connection = json!({"name": "far", "keys": ["*"], "servers": ["*"]});
    let spec = json!({
        "config": {"describe": {"controllers": primary}, "steps": [{"do": "look"}]},
        "permissions": [{"apiGroups": [""], "resources": ["secrets"], "verbs": ["list"]}],
    });
    let rogue = Rogue::new("guard-keys", &["--namespace=guard-keys"], spec).await;
    rogue.add("guard-keys-user", json!({"connections": [connection]})).await;
    for key in ["guard-keys/own", "guard-keys-user/anyones"] {
        rogue.kube.create(SECRET, key, json!({"metadata": {"labels": {"guard-keys": ""}}})).await;
    }
    rogue.host.until_logged("key=guard-keys-user/anyones").await;
    let step = json!({"do": "get", "name": "x", "secret": "own", "secretNamespace": "guard-keys"});
    assert_eq!(rogue.run_as("guard-keys-user/steps", &[step]).await[0]["case"], "denied");
    assert!(!rogue.host.log().contains("key=guard-keys/own"));
}
