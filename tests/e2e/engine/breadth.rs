//! How much a watch covers, and reads of several namespaces.

use futures::StreamExt;
use serde_json::{Value, json};

use crate::support::kube::*;
use crate::support::stage::{Stage, start_plane};
use crate::support::until;

async fn cached_megabytes(stage: &Stage) -> f64 {
    stage.host.metric("wasmfleet_cached_bytes", "").await.unwrap() / 1e6
}

fn lists_of_secrets(stage: &Stage) -> Vec<String> {
    stage.proxy.matching(|seen| seen.lists("secrets")).into_iter().map(|seen| seen.path).collect()
}

#[tokio::test]
async fn a_watch_of_all_namespaces_gives_way_once_it_holds_much_that_nobody_reads() {
    let plane = start_plane("breadth").await;
    let mut stage = Stage::on(Kube::of(&plane).await, "breadth", &[]).await;
    let secrets = json!({"apiGroups": [""], "resources": ["secrets"], "verbs": ["list"]});
    stage.add_puppet("breadth", json!({"permissions": [stage.own_config_maps(), secrets]})).await;
    for namespace in ["second", "unread"] {
        stage.kube.namespace(namespace).await;
    }
    stage.kube.create(SECRET, "breadth/a", json!({})).await;
    stage.script("one", json!([{"list": {"kind": "Secret"}}])).await;
    stage.script("both", json!([{"list": {"kind": "Secret", "namespaces": ["second", "breadth"]}}])).await;
    for reader in ["one", "both"] {
        stage.until_answers(reader, json!([["a"]])).await;
    }
    assert_eq!(lists_of_secrets(&stage), ["/api/v1/secrets"]);

    let large = json!({"stringData": {"blob": "x".repeat(200_000)}});
    let create = async |n| drop(stage.kube.create(SECRET, &format!("unread/large-{n}"), large.clone()).await);
    futures::stream::iter(0..30).for_each_concurrent(4, create).await;
    stage.kube.create(SECRET, "breadth/b", json!({})).await;
    stage.kube.create(SECRET, "second/c", json!({})).await;
    stage.until_answers("one", json!([["a", "b"]])).await;
    stage.until_answers("both", json!([["a", "b", "c"]])).await;
    assert!(cached_megabytes(&stage).await < 1.0);
    assert!(stage.answers("one").iter().all(|answers| answers[0] != json!([])), "{:?}", stage.answers("one"));

    stage.host.stop().await;
    let before = stage.answers("one").len();
    stage.start_again(&[]).await;
    let answers = until("a read after the restart", async || stage.answers("one"), |all| all.len() > before).await;
    assert_eq!(answers[before], json!([["a", "b"]]));
    assert!(cached_megabytes(&stage).await < 1.0);

    // The pages of this list are too long at first.
    stage.script("all", json!([{"list": {"kind": "Secret", "namespace": ""}}])).await;
    let mut names: Vec<_> = (0..30).map(|n| format!("large-{n}")).chain(["a", "b", "c"].map(Into::into)).collect();
    names.sort();
    stage.until_answers("all", json!([names])).await;
    assert!(stage.proxy.count(|seen| seen.lists("/api/v1/secrets") && seen.query.contains("continue=")) > 1);
}

#[tokio::test]
async fn a_list_of_several_namespaces_needs_the_permission_for_each_and_covers_no_other() {
    let stage = Stage::empty("among", &[]).await;
    let namespaces = ["among-a", "among-b", "among-c"];
    let secrets = json!({"apiGroups": [""], "resources": ["secrets"], "namespaces": namespaces, "verbs": ["list"]});
    stage.add_puppet("among", json!({"permissions": [stage.own_config_maps(), secrets]})).await;
    for namespace in namespaces {
        stage.kube.namespace(namespace).await;
    }
    let list = |namespaces: Value, live| json!({"list": {"kind": "Secret", "namespaces": namespaces, "live": live}});
    let reads = [
        list(json!(["among-b", "among-a"]), false),
        list(json!(["among-b", "among-a"]), true),
        list(json!([]), false),
        list(json!(["among-a", "default"]), false),
        list(json!(["among-a", "a/b"]), false),
        json!({"get": {"kind": "Secret", "namespaces": ["among-a"], "name": "x"}}),
    ];
    stage.script("reader", json!(reads)).await;
    let answers =
        |names: Value| json!([names, names, [], {"case": "denied"}, {"case": "invalid"}, {"case": "invalid"}]);
    stage.until_answers("reader", answers(json!([]))).await;
    for key in ["among-c/other", "among-b/first", "among-a/second"] {
        stage.kube.create(SECRET, key, json!({})).await;
    }
    stage.until_answers("reader", answers(json!(["second", "first"]))).await;
    assert!(!lists_of_secrets(&stage).iter().any(|path| path.contains("among-c")));
}
