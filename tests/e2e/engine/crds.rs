//! The CRDs that a module carries.

use serde_json::{Value, json};

use crate::support::kube::*;
use crate::support::stage::Stage;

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
