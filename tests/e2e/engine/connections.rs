//! Remote clusters whose credentials the host reads from Secrets. The remote cluster here is the stage's own plane.

use serde_json::{Value, json};

use crate::support::credentials::Credentials;
use crate::support::kube::*;
use crate::support::proxy::{Fault, Proxy};
use crate::support::stage::Stage;
use crate::support::tunnel::Tunnel;
use crate::support::{assert_contains, until};

async fn connected(name: &'static str, flags: &[&str], mut connection: Value) -> Stage {
    let stage = Stage::empty(name, &[&["--allow-egress=127.0.0.1/32"], flags].concat()).await;
    (connection["name"], connection["keys"]) = (json!("remote"), json!(["kubeconfig"]));
    let mut remote = stage.own_config_maps();
    remote["connection"] = json!("remote");
    stage
        .add_puppet(name, json!({"connections": [connection], "permissions": [stage.own_config_maps(), remote]}))
        .await;
    stage.put("far", json!({"data": {"value": "1"}})).await;
    stage
}

fn anywhere() -> Value {
    json!({"servers": ["*"], "allowInsecure": true})
}

fn get_far(secret: &str) -> Value {
    json!({"get": {"kubeconfig": secret, "name": "far"}})
}

#[tokio::test]
async fn a_remote_cluster_is_read_tracked_and_written_as_the_local_one_is() {
    let stage = connected("remote", &[], json!({"servers": ["https://127.0.0.1:*"]})).await;
    let credentials = Credentials::of(&stage.kube);
    stage.script("reader", json!([get_far("access"), {"get": {"kind": "Secret", "name": "access"}}])).await;
    stage
        .until_answers(
            "reader",
            json!([{"case": "bad-connection", "error": "the Secret remote/access does not exist"}, {"case": "denied"}]),
        )
        .await;

    stage.kube.put_kubeconfig("remote/access", credentials.kubeconfig()).await;
    stage.until_answers("reader", json!([{"value": "1"}, {"case": "denied"}])).await;
    stage.script("writer", json!([{"patch": {"kubeconfig": "access", "name": "far", "body": {"data": {"value": "2"}}}}, get_far("access")])).await;
    stage.until_answers("writer", json!(["done", {"value": "2"}])).await;
    stage.script("writer", json!([])).await;
    stage.until_answers("writer", json!([])).await;
    stage.put("far", json!({"data": {"value": "3"}})).await;
    stage.until_answers("reader", json!([{"value": "3"}, {"case": "denied"}])).await;
    assert!(!stage.host.log().contains(&credentials.token));
    assert!(
        stage
            .proxy
            .seen()
            .iter()
            .filter(|seen| seen.path.ends_with("secrets"))
            .all(|seen| seen.query.contains("metadata.name"))
    );
}

#[tokio::test]
async fn a_connection_grant_bounds_the_secret_the_server_and_the_tls_checks() {
    let grant = json!({"secretNames": ["plain", "elsewhere", "unchecked", "fine"], "servers": ["*://127.0.0.1:*"]});
    let stage = connected("bounded", &[], grant).await;
    let (direct, proxy) = (Credentials::of(&stage.kube), Proxy::to(&stage.kube.host_kubeconfig).await);
    let mut unchecked = direct.kubeconfig();
    unchecked["clusters"][0]["cluster"]["insecure-skip-tls-verify"] = json!(true);
    let elsewhere = Credentials { server: direct.server.replace("127.0.0.1", "localhost"), ..direct.clone() };
    let secrets = [
        ("unnamed", direct.kubeconfig()),
        ("plain", Credentials::through(&proxy).kubeconfig()),
        ("elsewhere", elsewhere.kubeconfig()),
        ("unchecked", unchecked),
        ("fine", direct.kubeconfig()),
    ];
    for (name, kubeconfig) in &secrets {
        stage.kube.put_kubeconfig(&stage.key(name), kubeconfig).await;
    }
    let outside = json!({"list": {"kubeconfig": "fine", "namespace": "default"}});
    stage.script("eager", secrets.iter().map(|(name, _)| get_far(name)).chain([outside]).collect()).await;
    let denied = json!({"case": "denied"});
    let answers = stage.until_answers("eager", json!([denied, denied, denied, denied, {"value": "1"}, denied])).await;
    for (index, cause) in [
        (0, "Secret bounded/unnamed"),
        (1, "plain HTTP"),
        (2, "https://localhost"),
        (3, "TLS checks"),
        (5, "over connection remote"),
    ] {
        assert_contains(&answers[index]["error"], cause);
    }
    assert_eq!(proxy.seen().len(), 0);
}

#[tokio::test]
async fn a_changed_secret_takes_effect_and_a_connection_that_nothing_uses_is_closed() {
    let stage = connected("rotated", &["--watch-linger=1s"], anywhere()).await;
    let (old, new) = (Proxy::to(&stage.kube.host_kubeconfig).await, Proxy::to(&stage.kube.host_kubeconfig).await);
    let until_open = async |count| {
        until(
            "the connections",
            async || stage.host.metric("wasmfleet_remote_connections", "").await,
            |open| *open == Some(count),
        )
        .await
    };
    stage.kube.put_kubeconfig("rotated/access", Credentials::through(&old).kubeconfig()).await;
    stage.script("reader", json!([get_far("access")])).await;
    stage.until_answers("reader", json!([{"value": "1"}])).await;

    let _revoked = old.disturb_watches("configmaps", Fault::Refuse(401)).await;
    stage.kube.put_kubeconfig("rotated/access", Credentials::through(&new).kubeconfig()).await;
    new.until_seen(1, |seen| seen.watches("configmaps")).await;
    until_open(1.0).await;
    stage.put("far", json!({"data": {"value": "2"}})).await;
    stage.until_answers("reader", json!([{"value": "2"}])).await;

    stage.kube.delete(CONFIG_MAP, "rotated/reader").await;
    until_open(0.0).await;
    until("its watches to close", async || stage.host.watches_of_modules().await, |watches| *watches == Some(1.0))
        .await;
}

#[tokio::test]
async fn a_server_that_repeats_the_token_does_not_show_it_to_the_guest() {
    let stage = connected("echoed", &[], anywhere()).await;
    let proxy = Proxy::to(&stage.kube.host_kubeconfig).await;
    let (credentials, _echo) =
        (Credentials::through(&proxy), proxy.inject(Fault::Echo, |seen| seen.path.contains("configmaps")));
    stage.kube.put_kubeconfig("echoed/access", credentials.kubeconfig()).await;
    stage
        .script("reader", json!([{"get": {"kubeconfig": "access", "name": "far", "live": true}}, get_far("access")]))
        .await;
    let answers = stage.until_answers("reader", json!([{"case": "api"}, {"case": "not-synced"}])).await;
    assert_contains(&answers[0]["error"], "Bearer [redacted]");
    assert!(!stage.host.log().contains(&credentials.token));
}

#[tokio::test]
async fn http_and_socks_proxies_are_used_or_fail_with_the_reason_and_are_never_bypassed() {
    let mut stage = connected("tunnelled", &[], anywhere()).await;
    stage.restart(&[("NO_PROXY", "127.0.0.1")]).await;
    // The second is me:sesame in base64.
    let (socks, http) = (Tunnel::start("me:sesame").await, Tunnel::start("bWU6c2VzYW1l").await);
    let closed = wasmfleet_local::Port::reserve().unwrap();
    let (direct, arrived, unreachable) =
        (Credentials::of(&stage.kube), json!({"value": "1"}), json!({"case": "unreachable"}));
    let mut outside = direct.clone();
    outside.server = direct.server.replace("127.0.0.1", "127.0.0.2");
    for (name, credentials, proxy, expected, cause) in [
        ("socks", &direct, format!("socks5://me:sesame@{}", socks.address), &arrived, ""),
        ("http", &direct, format!("http://me:sesame@{}", http.address), &arrived, ""),
        (
            "socks-login",
            &direct,
            format!("socks5://me:wrong@{}", socks.address),
            &unreachable,
            "credentials not accepted",
        ),
        ("http-login", &direct, format!("http://{}", http.address), &unreachable, "proxy authorization required"),
        (
            "closed",
            &direct,
            format!("http://{}", closed.address),
            &unreachable,
            &format!("through the proxy {}", closed.address),
        ),
        (
            "scheme",
            &direct,
            format!("ftp://{}", http.address),
            &json!({"case": "bad-connection"}),
            "not an http, https or socks5 URL",
        ),
        (
            "egress",
            &outside,
            format!("http://me:sesame@{}", http.address),
            &json!({"case": "bad-connection"}),
            "egress rules refuse",
        ),
    ] {
        let mut kubeconfig = credentials.kubeconfig();
        kubeconfig["clusters"][0]["cluster"]["proxy-url"] = json!(proxy);
        stage.kube.put_kubeconfig(&stage.key(name), kubeconfig).await;
        stage.script(name, json!([get_far(name)])).await;
        assert_contains(&stage.until_answers(name, json!([expected])).await[0], cause);
    }
    assert_contains(socks.greetings(), "me:sesame");
    assert!(http.greetings().contains("CONNECT 127.0.0.1") && !http.greetings().contains("127.0.0.2"));
    assert!(!stage.host.log().contains("sesame"));
}

#[tokio::test]
async fn more_reconciles_than_may_wait_for_a_hanging_cluster_delay_no_other_key() {
    let stage = connected("stalling", &["--request-timeout=5m"], anywhere()).await;
    let proxy = Proxy::to(&stage.kube.host_kubeconfig).await;
    stage.kube.put_kubeconfig("stalling/access", Credentials::through(&proxy).kubeconfig()).await;
    let patch = json!([{"patch": {"kubeconfig": "access", "name": "far", "body": {}}}]);
    stage.script("first", patch.clone()).await;
    stage.until_answers("first", json!(["done"])).await;
    // On probation the writes would wait for their dry runs, and never be sent.
    stage.edit(json!({"limits": {"timeout": "5m"}, "probation": {"period": "1ms"}})).await;
    stage.until_module("Proven=True", "").await;
    stage.edit(json!({"suspend": true})).await;
    stage.until_module("Ready=False/Suspended", "").await;
    for index in 0..120 {
        stage.script(&format!("stuck-{index}"), patch.clone()).await;
    }

    // A write that has been sent is waited for even after its cluster is found to be down.
    let frozen = proxy.inject(Fault::Hold, |_| true);
    stage.edit(json!({"suspend": false})).await;
    proxy.until_seen(64, |seen| seen.writes("far")).await;
    // The stuck writes have longer than the barrier waits, so it passes only if it need not wait for them.
    stage.barrier().await;
    drop(frozen);
    stage.until_answers("stuck-119", json!(["done"])).await;
}
