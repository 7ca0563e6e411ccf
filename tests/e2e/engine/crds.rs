//! The CRDs that a module carries.

use serde_json::{Value, json};

use crate::support::fleet::HUB_MODULES;
use crate::support::host::Host;
use crate::support::kube::*;
use crate::support::stage::Stage;
use crate::support::{condition, control_plane, until};

/// Swaps in a puppet that carries a CRD with these fields, and returns the fields that the cluster then has.
async fn carry(stage: &Stage, policy: &str, fields: &[&str]) -> Vec<String> {
    let group = format!("{}.test", stage.name);
    stage.edit(json!({"crds": policy, "config": {"crd": widget_crd(&group, fields).to_string()}})).await;
    stage.until_module("Ready=True", "").await;
    let crd = stage.kube.get(CRD, &format!("widgets.{group}")).await;
    let properties = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"];
    properties.as_object().into_iter().flatten().map(|(name, _)| name.clone()).collect()
}

#[tokio::test]
async fn a_carried_crd_is_installed_and_upgraded_but_never_downgraded_or_deleted() {
    let stage = Stage::new("carried").await;
    assert_eq!(carry(&stage, "Skip", &["a"]).await, [""; 0]);
    assert_eq!(carry(&stage, "Create", &["a"]).await, ["a"]);
    assert_eq!(carry(&stage, "Create", &["a", "b"]).await, ["a", "b"]);
    stage.edit(json!({"config": {"crd": widget_crd("carried.test", &["b", "c"]).to_string()}})).await;
    stage.until_module("Ready=False/CRDFailed", "it lacks the field v1.spec.a").await;
    stage.barrier().await;
    // Going back to a revision that has served must stay possible.
    assert_eq!(carry(&stage, "Create", &["a"]).await, ["a", "b"]);
    stage.kube.delete(MODULE, "carried").await;
    stage.host.until_logged("the module has stopped").await;
    assert_eq!(stage.kube.get(CRD, "widgets.carried.test").await["metadata"]["name"], "widgets.carried.test");
}

#[tokio::test]
async fn someone_elses_crd_is_updated_only_when_it_is_adopted() {
    let stage = Stage::new("adopted").await;
    stage.kube.create_crd(&widget_crd("adopted.test", &["a"])).await;
    assert_eq!(carry(&stage, "Create", &["a", "b"]).await, ["a"]);
    assert_eq!(carry(&stage, "Adopt", &["a", "b"]).await, ["a", "b"]);
}

#[tokio::test]
async fn one_invalid_crd_refuses_the_revision_and_installs_none() {
    let stage = Stage::new("half").await;
    let mut invalid = widget_crd("half-bad.test", &[]);
    invalid["spec"]["scope"] = json!("Everywhere");
    stage.edit(json!({"config": {"crd": format!("{}\n---\n{invalid}", widget_crd("half-good.test", &[]))}})).await;
    stage.until_module("Ready=False/CRDFailed", "widgets.half-bad.test").await;
    assert_eq!(stage.kube.get(CRD, "widgets.half-good.test").await, Value::Null);
}

#[tokio::test]
async fn a_module_cannot_change_the_crd_that_another_installed() {
    let stage = Stage::new("owned").await;
    let config = json!({"namespace": "owned", "crd": widget_crd("owned.test", &["a"]).to_string()});
    stage.add_puppet("owned-first", json!({"config": config})).await;
    assert_eq!(carry(&stage, "Create", &["a", "b"]).await, ["a"]);
}

#[tokio::test]
async fn an_update_keeps_the_conversion_that_the_cluster_has() {
    let stage = Stage::new("converted").await;
    let mut crd = widget_crd("converted.test", &["a"]);
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": {"url": "https://127.0.0.1:1"}});
    crd["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": webhook});
    stage.kube.create_crd(&crd).await;
    assert_eq!(carry(&stage, "Adopt", &["a", "b"]).await, ["a", "b"]);
    assert_eq!(stage.kube.get(CRD, "widgets.converted.test").await["spec"]["conversion"], crd["spec"]["conversion"]);
}

#[tokio::test]
async fn a_carried_crd_that_is_deleted_is_put_back() {
    let stage = Stage::empty("put-back", &["--discovery-period=1s"]).await;
    stage.add_puppet("put-back", json!({})).await;
    carry(&stage, "Create", &["a"]).await;
    for _ in 0..2 {
        until_made_anew(&stage.kube, "widgets.put-back.test").await;
    }
}

#[tokio::test]
async fn the_crd_of_modules_is_put_back_with_the_presets() {
    let plane = control_plane("own-crds", 0).await;
    let kube = Kube::of(&plane).await;
    let host = Host::start("own-crds", &kube.host_kubeconfig, &["--preset=hub"]).ready().await;
    let uid = kube.until_condition(MODULE, "work-propagation", "Ready=True").await["metadata"]["uid"].take();
    until_made_anew(&kube, "modules.wasmfleet.dev").await;
    let modules = async || kube.try_list(MODULE, None, "").await.unwrap_or_default().len();
    until("the presets", modules, |count| *count == HUB_MODULES.len()).await;
    assert_ne!(kube.until_condition(MODULE, "work-propagation", "Ready=True").await["metadata"]["uid"], uid);
    host.ready().await;
}

async fn until_made_anew(kube: &Kube, name: &str) {
    let uid = kube.uid(CRD, name).await;
    kube.delete(CRD, name).await;
    let is_new =
        |crd: &Value| crd["metadata"]["uid"] != uid && condition(&crd["status"], "Established")["status"] == "True";
    until(&format!("a new CRD {name}"), async || kube.get(CRD, name).await, is_new).await;
}
