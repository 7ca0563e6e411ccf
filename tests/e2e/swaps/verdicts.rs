//! The exit codes of `deploy` and `status`.

use serde_json::{Value, json};

use super::rollback::with_key;
use crate::support::host::file;
use crate::support::kube::*;
use crate::support::stage::Stage;
use crate::support::{assert_contains, condition, guest, scratch};

async fn deploy(stage: &Stage, tag: &str, steps: Value, flags: &[&str]) -> Result<String, String> {
    let config = json!({"namespace": stage.name, "tag": tag, "onPass": steps});
    let (config, label) = (file(&format!("{}.yaml", stage.name), config.to_string()), format!("test={}", stage.name));
    let arguments = ["deploy", &guest("puppet"), "--name", stage.name, "--config", &config, "--label", &label, "--yes"];
    stage.kube.wasmfleet(&[&arguments, flags].concat()).await
}

#[tokio::test]
async fn deploy_fails_with_the_cause_of_a_rollback_and_so_does_status_if_asked() {
    let stage = with_key("exit-codes").await;
    let status = async || stage.kube.wasmfleet(&["status", "exit-codes", "--exit-code"]).await;
    stage.until_module("Authorized=True", "").await;
    status().await.unwrap();
    // The failure takes a moment, so that the revision is seen to serve first.
    stage.edit(json!({"limits": {"timeout": "2s"}})).await;
    let failure = deploy(&stage, "bad", json!(["spin"]), &[]).await.unwrap_err();
    assert_contains(&failure, "was rolled back");
    assert_contains(&failure, "time limit");
    assert_contains(status().await.unwrap_err(), "Module exit-codes (Ready is False)");
    stage.kube.wasmfleet(&["status", "exit-codes"]).await.unwrap();

    assert_contains(deploy(&stage, "good", json!([]), &[]).await.unwrap(), "on probation");
    assert_eq!(stage.said("key").last().unwrap()["tag"], "good");
    status().await.unwrap();
}

#[tokio::test]
async fn deploy_fails_for_a_first_revision_whose_keys_fail_and_with_wait_returns_only_once_proven() {
    let stage = Stage::empty("waiting", &[]).await;
    stage.script("key", json!([])).await;
    assert_contains(deploy(&stage, "bad", json!([{"panic": "planted"}]), &[]).await.unwrap_err(), "planted");

    stage.edit(json!({"probation": {"period": "5s"}})).await;
    deploy(&stage, "good", json!([]), &["--wait"]).await.unwrap();
    assert_eq!(condition(&stage.kube.get(MODULE, "waiting").await["status"], "Proven")["status"], "True");
}

#[tokio::test]
async fn deploy_warns_of_a_resource_that_is_not_served_and_of_a_permission_withdrawn() {
    let stage = Stage::empty("warned", &[]).await;
    let permissions = |resource| json!([stage.own_config_maps(), {"apiGroups": ["apps"], "resources": [resource], "verbs": ["list"]}]);
    stage.script("key", json!([])).await;
    let config = json!({"namespace": "warned", "onPass": [{"list": {"apiVersion": "apps/v1", "kind": "StatefulSet"}}]});
    stage.add_puppet("warned", json!({"permissions": permissions("statefulsets"), "config": config})).await;
    stage.until_module("Proven=True", "").await;

    let folder = scratch("warned");
    std::fs::copy(guest("puppet"), folder.join("module.wasm")).unwrap();
    let spec = json!({"config": config, "permissions": permissions("statefulset")});
    std::fs::write(folder.join("module.yaml"), MODULE.object("warned", json!({"spec": spec})).to_string()).unwrap();
    let said =
        stage.kube.wasmfleet(&["deploy", folder.join("module.wasm").to_str().unwrap(), "--yes"]).await.unwrap_err();
    assert_contains(&said, "warning: a permission names statefulset.apps, which this cluster does not serve");
    assert!(
        said.lines().any(|line| line.contains("withdraws a permission") && line.contains("statefulsets")),
        "{said}"
    );
    assert_contains(&said, "was rolled back");
}
