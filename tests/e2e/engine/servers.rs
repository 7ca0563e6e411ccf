//! API servers that are starting, slow, or too old.

use serde_json::json;

use crate::support::host::Host;
use crate::support::kube::*;
use crate::support::proxy::{Fault, Proxy, Seen};
use crate::support::stage::{Stage, plane, start_plane};
use crate::support::{TIMEOUT, assert_contains, until};

async fn with_widgets(name: &'static str) -> (Stage, Kind) {
    let (stage, group) = (Stage::empty(name, &["--discovery-period=1s"]).await, format!("{name}.test"));
    let kind = Kind(format!("{group}/v1").leak(), "Widget", "widgets");
    stage.kube.create_crd(&widget_crd(&group, &["a"])).await;
    stage.kube.create(kind, &stage.key("one"), json!({})).await;
    let widgets = json!({"apiGroups": [group], "resources": ["widgets"], "namespaces": [name], "verbs": ["list"]});
    stage.add_puppet(name, json!({"permissions": [stage.own_config_maps(), widgets]})).await;
    stage
        .script_with("polls", json!([{"list": {"apiVersion": kind.0, "kind": "Widget"}}]), json!({"again": "20ms"}))
        .await;
    stage.until_answers("polls", json!([["one"]])).await;
    (stage, kind)
}

#[tokio::test]
async fn a_kind_that_discovery_leaves_out_has_gone_only_if_its_crd_has() {
    let (mut stage, _) = with_widgets("unlisted").await;
    let _starting = stage.proxy.inject(Fault::HideGroup("unlisted.test"), |_| true);
    let until_unknown = async |stage: &Stage| {
        let before = stage.answers("polls").len();
        let is_unknown =
            |all: &Vec<serde_json::Value>| all.iter().skip(before + 1).any(|answers| answers[0]["case"].is_string());
        until("an error", async || stage.answers("polls"), is_unknown).await;
        assert!(stage.answers("polls").iter().all(|answers| answers[0]["case"] != "unknown-kind"));
    };
    until_unknown(&stage).await;
    // A host that may not list CRDs knows the kind from before.
    let barred = stage.proxy.inject(Fault::Refuse(403), |seen| seen.path.ends_with("customresourcedefinitions"));
    until_unknown(&stage).await;
    assert!(barred.has_struck());
    drop(barred);
    // One that starts together with the server has never seen it.
    stage.restart(&[]).await;
    until_unknown(&stage).await;

    stage.kube.delete(CRD, "widgets.unlisted.test").await;
    stage.until_answers("polls", json!([{"case": "unknown-kind"}])).await;
}

#[tokio::test]
async fn a_group_that_discovery_leaves_out_has_gone_only_if_its_api_service_has() {
    // An APIService that does not answer would hold up every namespace's deletion on a shared plane.
    let plane = start_plane("aggregated").await;
    let (kube, name) = (Kube::of(&plane).await, "v1.aggregated.test");
    // The Service does not exist, so the API server has nothing to dial.
    let service = json!({"namespace": "default", "name": "absent"});
    let spec = json!({"group": "aggregated.test", "version": "v1", "service": service,
        "groupPriorityMinimum": 1, "versionPriority": 1});
    kube.create(API_SERVICE, name, json!({"spec": spec})).await;
    let mut stage = Stage::on(kube, "aggregated", &["--discovery-period=1s"]).await;
    let _starting = stage.proxy.inject(Fault::HideGroup("aggregated.test"), |_| true);
    stage.restart(&[]).await;
    let widgets = json!({"apiGroups": ["aggregated.test"], "resources": ["widgets"], "verbs": ["list"]});
    stage.add_puppet("aggregated", json!({"permissions": [stage.own_config_maps(), widgets]})).await;
    let list = json!([{"list": {"apiVersion": "aggregated.test/v1", "kind": "Widget"}}]);
    stage.script_with("polls", list, json!({"again": "20ms"})).await;
    let answers = until("two answers", async || stage.answers("polls"), |answers| answers.len() >= 2).await;
    assert!(answers.iter().all(|answers| answers[0]["case"] == "not-synced"), "{answers:?}");

    stage.kube.delete(API_SERVICE, name).await;
    stage.until_answers("polls", json!([{"case": "unknown-kind"}])).await;
}

#[tokio::test]
async fn no_read_fails_while_its_crd_is_updated() {
    let (stage, kind) = with_widgets("updated-crd").await;
    for (fields, name) in [(["a", "b"], "second"), (["a", "c"], "third")] {
        let is_watch = |seen: &Seen| seen.watches("widgets");
        let watches = stage.proxy.count(is_watch);
        stage.kube.patch(CRD, "widgets.updated-crd.test", widget_crd("updated-crd.test", &fields)).await;
        stage.proxy.until_seen(watches + 1, is_watch).await;
        stage.kube.create(kind, &stage.key(name), json!({})).await;
        let latest = async || stage.answers("polls").pop().unwrap().to_string();
        until(name, latest, |answers| answers.contains(name)).await;
    }
    let failed: Vec<_> = stage.answers("polls").into_iter().filter(|answers| !answers[0].is_array()).collect();
    assert!(failed.is_empty(), "{failed:?}");
}

#[tokio::test]
async fn a_write_that_takes_as_long_as_a_webhook_may_is_waited_for_through_several_terms() {
    let stage = Stage::empty("slow-write", &["--leader-elect", "--leader-election-id=slow-write"]).await;
    stage.add_puppet("slow-write", json!({})).await;
    let is_write = |seen: &Seen| seen.writes("/slow-write/configmaps");
    let held = stage.proxy.inject(Fault::Hold, is_write);
    stage.script("writer", json!([{"create": {"body": {"metadata": {"name": "slow"}}}}])).await;
    stage.proxy.until_seen(1, is_write).await;
    let since = std::time::Instant::now();
    until(
        "30 s",
        async || (since.elapsed().as_secs(), stage.answers("writer")),
        |(seconds, answers)| *seconds >= 30 || !answers.is_empty(),
    )
    .await;
    drop(held);
    let answers = until("the answer", async || stage.answers("writer"), |answers| !answers.is_empty()).await;
    assert_eq!(answers[0], json!(["done"]));
}

#[tokio::test]
async fn a_server_that_is_too_old_is_refused_by_name_before_anything_is_written() {
    let proxy = Proxy::to(&plane().await.host_kubeconfig).await;
    let _old = proxy.inject(Fault::Answer(r#"{"gitVersion": "v1.27.16"}"#), |seen| seen.path == "/version");
    let mut host = Host::start("too-old", &proxy.kubeconfig, &["--module-selector=test=too-old"]);
    assert_eq!(host.exit_within(TIMEOUT).await.unwrap().code(), Some(1));
    assert_contains(host.log(), "is Kubernetes v1.27.16, and wasmfleet needs 1.28 or later");
    assert_eq!(proxy.writes(), 0);
}
