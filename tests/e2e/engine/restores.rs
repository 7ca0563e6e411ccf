//! A server whose history goes back, stalls or starts anew, under a host that keeps running.

use std::path::Path;
use std::time::Duration;

use futures::StreamExt;
use serde_json::{Value, json};

use super::watches::with_secrets;
use crate::support::credentials::Credentials;
use crate::support::etcd::Snapshot;
use crate::support::fleet::HUB_MODULES;
use crate::support::host::Host;
use crate::support::kube::*;
use crate::support::proxy::{Fault, Injected, Proxy, Seen};
use crate::support::stage::{Stage, plane, start_plane};
use crate::support::{assert_contains, assert_has, control_plane, tools, until};

const LABELS: [&str; 3] = ["local", "far", "remote"];

/// The stage's plane is also the cluster `far`, and that of the Secret `access`, both through the proxy.
async fn three_ways(kube: Kube, name: &'static str) -> (Stage, Proxy) {
    let far = Proxy::to(&kube.host_kubeconfig).await;
    let stage =
        Stage::on(kube, name, &[&format!("--cluster=far={}", far.kubeconfig), "--allow-egress=127.0.0.1/32"]).await;
    stage.kube.put_kubeconfig(&stage.key("access"), Credentials::through(&far).kubeconfig()).await;
    let mut permissions = [(); 3].map(|()| stage.own_config_maps());
    (permissions[1]["cluster"], permissions[2]["connection"]) = (json!("far"), json!("remote"));
    let connection = json!({"name": "remote", "keys": ["kubeconfig"], "servers": ["*"], "allowInsecure": true});
    stage.add_puppet(name, json!({"connections": [connection], "permissions": permissions})).await;
    let gets = [
        json!({"name": "value"}),
        json!({"name": "value", "cluster": "far"}),
        json!({"name": "value", "kubeconfig": "access"}),
    ];
    stage.script("reader", gets.iter().map(|at| json!({"get": at})).collect()).await;
    set(&stage, "before").await;
    until_read(&stage, "before").await;
    (stage, far)
}

async fn set(stage: &Stage, value: &str) {
    stage.put("value", json!({"data": {"v": value}})).await;
}

async fn until_read(stage: &Stage, value: &str) {
    stage.until_answers("reader", json!([{"v": value}, {"v": value}, {"v": value}])).await;
}

/// Moves the cluster's version on, with no event that a watch of the stage would see.
async fn write_elsewhere(kube: &Kube, prefix: &str, count: usize) {
    let write = async |n| drop(kube.create(CONFIG_MAP, &format!("default/{prefix}{n}"), json!({})).await);
    futures::stream::iter(0..count).for_each_concurrent(20, write).await;
}

async fn relists(stage: &Stage, cluster: &str, reason: &str) -> f64 {
    let labels = format!(r#"cluster="{cluster}",reason="{reason}""#);
    stage.host.metric("wasmfleet_relists_total", &labels).await.unwrap_or_default()
}

#[tokio::test]
async fn after_a_restore_the_caches_of_every_kind_of_cluster_are_listed_again_and_the_module_follows_its_spec() {
    let mut plane = start_plane("restore").await;
    let (stage, _far) = three_ways(Kube::of(&plane).await, "restore").await;
    let snapshot = Snapshot::of(&plane).await;
    write_elsewhere(&stage.kube, "lost", 1500).await;
    stage.edit(json!({"config": {"tag": "lost"}})).await;
    stage.until_module("Ready=True", "").await;
    set(&stage, "lost").await;
    until_read(&stage, "lost").await;

    snapshot.restore(&mut plane).await;
    until_read(&stage, "before").await;
    for cluster in LABELS {
        assert!(relists(&stage, cluster, "went_back").await >= 1.0, "{cluster}");
    }
    stage.edit(json!({"config": {"tag": "anew"}})).await;
    stage.until_module("Ready=True", "").await;
    stage.until_said("reader", json!({"tag": "anew"})).await;
}

#[tokio::test]
async fn a_restore_is_noticed_even_when_the_new_history_has_overtaken_the_old() {
    let mut plane = start_plane("overtaken").await;
    let (stage, far) = three_ways(Kube::of(&plane).await, "overtaken").await;
    let snapshot = Snapshot::of(&plane).await;
    write_elsewhere(&stage.kube, "lost", 100).await;
    set(&stage, "lost").await;
    until_read(&stage, "lost").await;

    let away = [&stage.proxy, &far].map(|proxy| proxy.inject(Fault::Disconnect, |_| true));
    snapshot.restore(&mut plane).await;
    write_elsewhere(&stage.kube, "new", 400).await;
    drop(away);
    until_read(&stage, "before").await;
    assert!(relists(&stage, "local", "missed_change").await >= 1.0);
}

#[tokio::test]
async fn a_cluster_that_is_rebuilt_empty_at_the_same_address_gets_its_crds_and_presets_again() {
    let mut plane = control_plane("emptied", 0).await;
    let kube = Kube::of(&plane).await;
    let host = Host::start("emptied", &kube.host_kubeconfig, &["--preset=hub", "--leader-elect"]).ready().await;
    write_elsewhere(&kube, "lost", 500).await;
    kube.until_condition(MODULE, "work-propagation", "Proven=True").await;

    plane.restart_with(&tools().await, async |data: &Path| std::fs::remove_dir_all(data).unwrap()).await.unwrap();
    let modules = async || kube.try_list(MODULE, None, "").await.unwrap_or_default().len();
    until("the presets", modules, |count| *count == HUB_MODULES.len()).await;
    for module in HUB_MODULES {
        kube.until_condition(MODULE, module, "Synced=True").await;
    }
    let _host = host.ready().await;
    let identity = json!({"kind": "ServiceAccount", "namespace": "default", "name": "any"});
    kube.create(MEMBER, "new", json!({"spec": {"state": "Join", "identity": identity}})).await;
    kube.until(NAMESPACE, "fleet-member-new", json!({"kind": "Namespace"})).await;
}

/// The watches of the resource go to a server that accepts them and has nothing to say, while lists go to a sound one.
async fn stall(proxy: &Proxy, plural: &'static str, watches: usize) -> Injected {
    let checks = proxy.count(|seen| seen.checks(plural));
    let stalled = proxy.disturb_watches(plural, Fault::Silence).await;
    proxy.until_seen(checks + watches, |seen| seen.checks(plural)).await;
    stalled
}

#[tokio::test]
async fn a_stale_server_behind_a_balancer_is_found_out_and_shows_in_readiness_and_a_metric() {
    let (stage, far) = three_ways(plane().await, "balanced").await;
    let _stalled = [stall(&stage.proxy, "configmaps", 1).await, stall(&far, "configmaps", 2).await];
    let [own, others] = [&stage.proxy, &far].map(|proxy| proxy.inject(Fault::Hold, |seen| seen.lists("configmaps")));
    let is_relist = |seen: &Seen| seen.lists("configmaps");
    let lists = [stage.proxy.count(is_relist), far.count(is_relist)];
    set(&stage, "missed").await;
    stage.proxy.until_seen(lists[0] + 1, is_relist).await;
    far.until_seen(lists[1] + 2, is_relist).await;

    for cluster in LABELS {
        assert_eq!(stage.host.metric("wasmfleet_stale_watches", &format!("\"{cluster}\"")).await, Some(1.0));
    }
    let readiness = async || stage.host.probe("/readyz").await;
    assert_eq!(readiness().await.0, 503);
    assert_contains(
        readiness().await.1,
        "on the local cluster is out of date: the watch has missed a change of balanced/value",
    );
    stage.until_module("Synced=False", "out of date").await;
    drop(own);
    until("the named cluster's turn", readiness, |(code, body)| *code == 503 && body.contains("on cluster far")).await;
    drop(others);
    until_read(&stage, "missed").await;
    assert_eq!(readiness().await, (200, "ok\n".into()));
}

/// With a cache of the Secrets, of which there are so many of nearly a megabyte.
async fn caching_secrets(name: &'static str, large: usize) -> Stage {
    let stage = with_secrets(name, &[]).await;
    for n in 0..large {
        stage
            .kube
            .create(SECRET, &format!("{name}/large-{n}"), json!({"stringData": {"v": "x".repeat(700_000)}}))
            .await;
    }
    stage.put("victim", json!({})).await;
    stage.script("reader", json!([list_wanted()])).await;
    stage.until_answers("reader", json!([[]])).await;
    stage
}

fn list_wanted() -> Value {
    json!({"list": {"kind": "Secret", "selector": "wanted"}})
}

async fn assert_deletes_only_once_current(stage: &Stage) {
    // A proof stands for two seconds, as long as any watch may lag. The polling key counts them.
    stage.script_with("clock", json!([]), json!({"again": "1s"})).await;
    until("three seconds", async || stage.answers("clock").len(), |reconciles| *reconciles > 3).await;
    stage.kube.create(SECRET, &stage.key("wanted"), json!({"metadata": {"labels": {"wanted": ""}}})).await;

    stage.script("cleans", json!([list_wanted(), {"delete": {"name": "victim"}}])).await;
    stage.kube.until_gone(CONFIG_MAP, &stage.key("victim")).await;
    let has_deleted = |answers: &Value| answers[1] == "done";
    let answers = until("the deletion", async || stage.answers("cleans"), |all| all.iter().any(has_deleted)).await;
    assert_has(&answers[0], json!([[], {"case": "not-synced"}]));
    assert_eq!(answers.into_iter().find(has_deleted).unwrap()[0], json!(["wanted"]));
}

#[tokio::test]
async fn nothing_is_deleted_on_the_word_of_a_cache_that_has_stalled_however_large_it_is() {
    let try_with = async |name, large| {
        let stage = caching_secrets(name, large).await;
        let _stalled = stall(&stage.proxy, "secrets", 1).await;
        assert_deletes_only_once_current(&stage).await;
    };
    tokio::join!(try_with("stalled", 0), try_with("stalled-large", 10));
}

#[tokio::test]
async fn nothing_is_deleted_on_the_word_of_a_cache_whose_events_flow_but_are_late() {
    let stage = caching_secrets("belated", 0).await;
    let checks = stage.proxy.count(|seen| seen.checks("secrets"));
    let _slow = stage.proxy.disturb_watches("secrets", Fault::Lag(Duration::from_millis(500))).await;
    stage.proxy.until_seen(checks + 1, |seen| seen.checks("secrets")).await;
    stage.script("settles", json!([list_wanted(), {"delete": {"name": "never-there"}}])).await;
    stage.until_answers("settles", json!([[], "done"])).await;
    for n in 0..30 {
        stage.kube.create(SECRET, &format!("belated/s{n}"), json!({})).await;
    }
    assert_deletes_only_once_current(&stage).await;
}
