//! Watches and connections that break.

use std::collections::BTreeSet;

use futures::StreamExt;
use serde_json::{Value, json};

use crate::support::host::file;
use crate::support::kube::*;
use crate::support::proxy::{Fault, Proxy, Seen};
use crate::support::stage::{Stage, config_maps_in, plane};
use crate::support::{assert_contains, assert_has, until};

/// A puppet that may also list the Secrets of its namespace.
pub async fn with_secrets(name: &'static str, flags: &[&str]) -> Stage {
    let stage = Stage::empty(name, flags).await;
    let secrets = json!({"apiGroups": [""], "resources": ["secrets"], "namespaces": [name], "verbs": ["list"]});
    stage.add_puppet(name, json!({"permissions": [stage.own_config_maps(), secrets]})).await;
    stage
}

pub fn list_secrets() -> Value {
    json!([{"list": {"kind": "Secret"}}])
}

#[tokio::test]
async fn after_an_expired_watch_a_paged_relist_brings_both_changes_and_nobody_sees_half_of_it() {
    const FILLERS: usize = 520;
    let stage = with_secrets("expired", &["--sync-timeout=500ms"]).await;
    let secret = async |name: &str, labels| {
        stage.kube.create(SECRET, &stage.key(name), json!({"metadata": {"labels": labels}})).await
    };
    for batch in (0..FILLERS).map(|n| format!("b{n}")).collect::<Vec<_>>().chunks(20) {
        futures::future::join_all(batch.iter().map(|name| secret(name, json!({})))).await;
    }
    // The fillers put these on different pages.
    for name in ["a-kept", "c-deleted"] {
        secret(name, json!({"marked": ""})).await;
    }
    let (before, after) = (json!([["a-kept", "c-deleted"]]), json!([["a-kept", "c-added"]]));
    let list = json!([{"list": {"kind": "Secret", "selector": "marked"}}]);
    stage.script_with("polls", list.clone(), json!({"again": "20ms"})).await;
    stage.script("sleeps", list).await;
    stage.until_answers("sleeps", before.clone()).await;

    let cut = stage.proxy.disturb_watches("secrets", Fault::Refuse(503)).await;
    secret("c-added", json!({"marked": ""})).await;
    stage.kube.delete(SECRET, "expired/c-deleted").await;
    let is_second_page = |seen: &Seen| seen.query.contains("continue=");
    let (second_page, pages) = (stage.proxy.inject(Fault::Hold, is_second_page), stage.proxy.count(is_second_page));
    let expired = stage.proxy.inject(Fault::Expire, |seen| seen.watches("secrets"));
    drop(cut);
    stage.proxy.until_seen(pages + 1, is_second_page).await;
    let reconciles = stage.answers("polls").len();
    let during =
        until("reads between the pages", async || stage.answers("polls"), |all| all.len() >= reconciles + 2).await;
    assert_eq!(during[reconciles + 1][0]["case"], "not-synced");
    drop((expired, second_page));

    stage.until_answers("sleeps", after.clone()).await;
    for answers in stage.answers("polls") {
        assert!(answers == before || answers == after || answers[0]["case"] == "not-synced", "{answers}");
    }
}

#[tokio::test]
async fn keys_that_come_and_go_while_the_primary_watch_is_expired_get_their_reconciles() {
    let stage = Stage::new("expired-keys").await;
    stage.script("deleted", json!([])).await;
    stage.until_answers("deleted", json!([])).await;
    let cut = stage.proxy.disturb_watches("configmaps", Fault::Refuse(503)).await;
    stage.script("added", json!([])).await;
    stage.kube.delete(CONFIG_MAP, "expired-keys/deleted").await;
    let expired = stage.proxy.inject(Fault::Expire, |seen| seen.watches("configmaps"));
    drop(cut);
    stage.proxy.until_seen(2, |seen| seen.lists("configmaps")).await;
    drop(expired);
    stage.until_answers("added", json!([])).await;
    stage.until_said("deleted", json!({"at": "deleted"})).await;
}

#[tokio::test]
async fn a_first_list_that_is_slow_or_denied_is_an_error_in_bounded_time_and_never_empty() {
    for (name, fault, cause) in [
        ("slow-list", Fault::Hold, "not listed yet"),
        ("denied-list", Fault::Refuse(403), "refused by the test's proxy"),
    ] {
        let stage = with_secrets(name, &["--sync-timeout=2s"]).await;
        stage.kube.create(SECRET, &stage.key("there"), json!({})).await;
        let injected = stage.proxy.inject(fault, |seen| seen.lists("secrets"));
        stage.script("reader", list_secrets()).await;
        stage.until_answers("reader", json!([{"case": "not-synced"}])).await;
        // The reconcile succeeded, so nothing but the recovery can trigger it.
        stage.script_with("second", list_secrets(), json!({"again": "200ms"})).await;
        until(cause, async || stage.answers("second"), |answers| json!(answers).to_string().contains(cause)).await;
        drop(injected);
        stage.until_answers("reader", json!([["there"]])).await;
        assert!(!stage.answers("reader").contains(&json!([[]])));
    }
}

#[tokio::test]
async fn a_watch_that_goes_silent_is_replaced() {
    let stage = with_secrets("silent", &["--watch-timeout=2s"]).await;
    stage.script("reader", list_secrets()).await;
    stage.until_answers("reader", json!([[]])).await;
    drop(stage.proxy.disturb_watches("secrets", Fault::Silence).await);
    stage.kube.create(SECRET, "silent/later", json!({})).await;
    stage.until_answers("reader", json!([["later"]])).await;
    assert_eq!(stage.proxy.count(|seen| seen.lists("secrets")), 1);
}

#[tokio::test]
async fn modules_share_one_watch_which_closes_after_its_last_reader() {
    let stage = with_secrets("sharing", &["--watch-linger=1s"]).await;
    let spec = stage.kube.get(MODULE, "sharing").await["spec"].clone();
    stage.add_puppet("sharing-too", spec).await;
    stage.script("reader", list_secrets()).await;
    until("both modules to read", async || stage.answers("reader"), |answers| answers.len() == 2).await;
    let mut lists: Vec<_> =
        stage.proxy.seen().into_iter().filter(|seen| seen.lists("")).map(|seen| seen.path).collect();
    lists.sort();
    assert_eq!(
        lists,
        [
            "/api/v1/namespaces/sharing/configmaps",
            "/api/v1/namespaces/sharing/secrets",
            "/apis/wasmfleet.dev/v1alpha1/inquiries",
            "/apis/wasmfleet.dev/v1alpha1/modules"
        ]
    );

    let watches = async || stage.host.watches_of_modules().await;
    assert_eq!(watches().await, Some(2.0));
    stage.script("reader", json!([])).await;
    until("the idle watch to close", watches, |open| *open == Some(1.0)).await;
}

#[tokio::test]
async fn a_named_cluster_that_hangs_fails_its_calls_at_once_delays_no_other_and_triggers_its_readers_on_return() {
    let far = Proxy::to(&plane().await.host_kubeconfig).await;
    let stage = Stage::empty("hanging", &[&format!("--cluster=far={}", far.kubeconfig)]).await;
    let mut remote = config_maps_in("hanging");
    remote["cluster"] = json!("far");
    stage
        .add_puppet("hanging", json!({"permissions": [stage.own_config_maps(), remote], "limits": {"concurrency": 1}}))
        .await;
    stage.kube.until_condition(MODULE, "hanging", "Authorized=True").await;
    stage.put("target", json!({"data": {"v": "1"}})).await;

    let hung = far.inject(Fault::Hold, |_| true);
    let read_far = json!([{"get": {"cluster": "far", "name": "target", "live": true}}]);
    stage.script("far", read_far.clone()).await;
    far.until_seen(1, |seen| seen.path.ends_with("/target")).await;
    stage.barrier().await;
    assert_eq!(stage.answers("far"), [] as [Value; 0], "the only slot was given up while the call waited");

    let answers = stage.until_answers("far", json!([{"case": "unreachable"}])).await;
    assert_contains(&answers[0]["error"], "cluster far at 127.0.0.1:");
    stage.script("far-too", read_far).await;
    stage.until_answers("far-too", json!([{"case": "unreachable"}])).await;
    assert_eq!(
        far.count(|seen| seen.path.ends_with("/target")),
        1,
        "nothing is sent to a cluster that is known to be down"
    );
    drop(hung);
    for name in ["far", "far-too"] {
        stage.until_answers(name, json!([{"v": "1"}])).await;
    }
}

#[tokio::test]
async fn an_unreadable_kubeconfig_is_named_stops_no_other_module_and_can_be_fixed() {
    let path = file("mended.kubeconfig", "clusters: [unclosed\nusers:\n- user: {token: do-not-show}");
    let stage = Stage::empty("mended", &[&format!("--cluster=hub={path}"), "--discovery-period=1s"]).await;
    stage.add_puppet("mended", json!({})).await;
    let permissions = json!([{"cluster": "hub", "apiGroups": ["*"], "resources": ["*"], "verbs": ["list"]}]);
    stage.add_module("mended-member", json!({"source": {"builtin": "internal-member-cluster"}, "config": {"memberName": "x"}, "permissions": permissions})).await;
    stage.kube.until_message(MODULE, "mended-member", "Synced=False", &format!("cannot use kubeconfig {path}")).await;
    stage.barrier().await;
    assert!(!stage.host.log().contains("do-not-show"));

    std::fs::copy(&stage.kube.host_kubeconfig, &path).unwrap();
    stage.kube.until_condition(MODULE, "mended-member", "Authorized=True").await;
}

#[tokio::test]
async fn a_watch_that_is_refused_is_tried_again_and_recovers_unaided() {
    let stage = with_secrets("refused-watch", &[]).await;
    let refusals = stage.proxy.inject(Fault::Refuse(403), |seen| seen.watches("secrets"));
    stage.script("reader", list_secrets()).await;
    stage.proxy.until_seen(3, |seen| seen.watches("secrets")).await;
    drop(refusals);
    stage.kube.create(SECRET, "refused-watch/later", json!({})).await;
    stage.until_answers("reader", json!([["later"]])).await;
}

#[tokio::test]
async fn a_cache_serves_on_while_its_watch_is_throttled_and_deletes_only_once_it_has_caught_up() {
    let stage = with_secrets("told-to-wait", &[]).await;
    stage.script_with("polls", list_secrets(), json!({"again": "20ms"})).await;
    stage.put("victim", json!({})).await;
    stage.until_answers("polls", json!([[]])).await;

    let throttled = stage.proxy.disturb_watches("secrets", Fault::Refuse(429)).await;
    stage.kube.create(SECRET, "told-to-wait/later", json!({})).await;
    stage.script("cleans", json!([list_secrets()[0], {"delete": {"name": "victim"}}])).await;
    stage.until_said("cleans", json!({"at": "begin"})).await;
    let is_watch = |seen: &Seen| seen.watches("secrets");
    stage.proxy.until_seen(stage.proxy.count(is_watch) + 1, is_watch).await;
    drop(throttled);
    stage.until_answers("polls", json!([["later"]])).await;
    assert!(stage.answers("polls").iter().all(|answers| answers[0].is_array()), "{:?}", stage.answers("polls"));
    stage.kube.until_gone(CONFIG_MAP, "told-to-wait/victim").await;
    assert_has(&stage.answers("cleans")[0], json!([[], {"case": "not-synced"}]));
    assert_eq!(stage.proxy.count(|seen| seen.lists("secrets")), 1);
}

#[tokio::test]
async fn renewals_are_spread_out() {
    let stage = Stage::new("jitter").await;
    let is_watch = |seen: &Seen| seen.watches("");
    // Twelve draws from sixteen values.
    while stage.proxy.count(is_watch) < 12 {
        let before = stage.proxy.count(is_watch);
        let cut = stage.proxy.cut("");
        stage.proxy.until_seen(before + cut.max(1), is_watch).await;
    }
    let timeout = |seen: &Seen| seen.query.split_once("timeoutSeconds=").unwrap().1[..2].parse::<u64>().unwrap();
    let timeouts: BTreeSet<_> = stage.proxy.matching(is_watch).iter().map(timeout).collect();
    assert!(timeouts.len() > 1 && timeouts.iter().all(|seconds| (45..=60).contains(seconds)), "{timeouts:?}");
}

#[tokio::test]
async fn a_list_whose_pages_expire_is_made_in_one_piece() {
    let stage = with_secrets("compacted", &[]).await;
    // One on each page is marked.
    let labels = |n| if n % 519 == 0 { json!({"marked": ""}) } else { json!({}) };
    let secret = async |n| {
        stage.kube.create(SECRET, &format!("compacted/s{n:03}"), json!({"metadata": {"labels": labels(n)}})).await
    };
    futures::stream::iter(0..520).for_each_concurrent(20, async |n| drop(secret(n).await)).await;
    let compacted = stage.proxy.inject(Fault::Refuse(410), |seen| seen.query.contains("continue="));
    stage.script("reader", json!([{"list": {"kind": "Secret", "selector": "marked"}}])).await;
    stage.until_answers("reader", json!([["s000", "s519"]])).await;
    assert!(compacted.has_struck());
}
