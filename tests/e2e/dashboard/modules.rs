//! The pages about Modules.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use crate::support::dashboard::Dashboard;
use crate::support::kube::{MODULE, SECRET};
use crate::support::stage::Stage;

#[tokio::test]
async fn a_module_shows_its_failing_keys_their_reconciles_its_preview_and_its_canary() {
    let stage = Stage::empty("seen", &[]).await;
    let secrets =
        json!({"apiGroups": [""], "resources": ["secrets"], "verbs": ["get", "list", "watch"], "namespaces": ["seen"]});
    let spec = |config| json!({"permissions": [stage.own_config_maps(), secrets], "config": config});
    stage.kube.create(SECRET, "seen/s", json!({"stringData": {"k": "hunter2"}})).await;
    stage.put("output", json!({})).await;
    stage.script("key", json!([{"get": {"kind": "Secret", "name": "s"}}])).await;
    stage.add_puppet("seen", spec(json!({"namespace": "seen", "tag": "in-the-config"}))).await;
    stage.until_module("Proven=True", "").await;
    let mut dashboard = Dashboard::start("modules", &stage.kube.kubeconfig, &[]).await;
    dashboard.visit("modules").await;
    dashboard.until("#module-seen", "seen serving").await;

    stage.script("bad", json!([{"panic": "<b>bold</b>"}])).await;
    dashboard.until("#module-seen", "seen failing").await;
    dashboard.click("#module-seen a").await;
    dashboard.until("#keys", "seen/bad puppet Trapped").await;
    assert!(!dashboard.until("main", "<b>bold</b>").await.contains("in-the-config"));
    dashboard.click("#keys tbody a").await;
    dashboard.until("main", "result was stopped: the guest trapped").await;
    dashboard.visit("explain?module=seen&key=seen/key").await;
    let explained = dashboard.until("main", "read get Secret seen/s: found").await;
    assert!(
        explained.contains("masked-")
            && !explained.contains("hunter2")
            && !explained.contains(&STANDARD.encode("hunter2")),
        "{explained}"
    );
    dashboard.photograph("explain").await;
    dashboard.visit("module?name=seen").await;
    dashboard.tab_to("#explain input[name=key]").await;
    dashboard.type_text("absent").await;
    dashboard.press_enter().await;
    dashboard.until(".notice", "seen has no key absent").await;

    dashboard.visit("module?name=seen").await;
    let writing = spec(
        json!({"namespace": "seen", "onPass": [{"patch": {"name": "output", "body": {"data": {"new": "field"}}}}]}),
    );
    stage.edit(json!({"candidate": stage.puppet_spec(writing)})).await;
    dashboard.until("#preview", "+ new: field").await;
    stage.edit(json!({"config": {"tag": "next"}, "probation": {"period": "1h", "steps": ["25%", "60%"]}})).await;
    dashboard.until("#probation", "it serves 25% of the steps 25%, 60%").await;
    dashboard.until("#revisions", "was good").await;
    dashboard.photograph("module").await;
    stage.script("bad", json!([])).await;
    dashboard.until("#keys", "No key is reported as failing").await;

    let attachment = json!({"point": "write", "monitor": true, "match": {"modules": ["nobody"]}});
    stage.add_policy("seen-policy", json!({}), attachment.clone()).await;
    dashboard.visit("modules").await;
    dashboard.until("#policies", "puppet write monitors is skipped if it fails seen-policy").await;
    dashboard.photograph("modules").await;
    let enforcing = json!({"name": "puppet", "point": "write", "match": attachment["match"]});
    stage.kube.patch(MODULE, "seen-policy", json!({"spec": {"policies": [enforcing]}})).await;
    dashboard.until("#policies", "puppet write enforces blocks if it fails seen-policy").await;
    dashboard.visit("module?name=seen-polcy").await;
    dashboard.until("main", "did you mean seen-policy?").await;
    dashboard.finish();
}
