//! A connection grant lets a guest use a credential, and no more. Every server here is the test's own, on loopback.

use serde_json::{Value, json};

use super::rogue::{Rogue, every_list, every_verb, with};
use crate::support::credentials::Credentials;
use crate::support::proxy::{Fault, Proxy};
use crate::support::until;

async fn connected(name: &'static str, flags: &[&str]) -> Rogue {
    let connection = json!({"name": "far", "keys": ["kubeconfig", "token"], "servers": ["*"], "allowInsecure": true});
    let rules = json!([
        {"connection": "far", "apiGroups": [""], "resources": ["configmaps"], "namespaces": [name], "verbs": ["*"]},
        {"connection": "far", "nonResourceURLs": ["/livez"], "verbs": ["get"]},
    ]);
    Rogue::new(name, flags, json!({"connections": [connection], "permissions": rules})).await
}

fn every_call(cluster: &Value) -> Vec<Value> {
    let target = with(json!({"name": "x"}), cluster);
    [every_verb(&target), every_list(&target).into(), vec![with(json!({"do": "probe", "text": "/livez"}), cluster)]]
        .concat()
}

#[tokio::test]
async fn no_answer_shows_a_credential_even_from_a_server_that_repeats_it() {
    let rogue = connected("guard-echo", &["--allow-egress=127.0.0.1/32"]).await;
    let server = Proxy::to(&rogue.kube.host_kubeconfig).await;
    let _echo = server.inject(Fault::Echo, |seen| seen.path.contains("configmaps") || seen.path == "/livez");
    let credentials = Credentials::through(&server);
    rogue.kube.put_kubeconfig("guard-echo/file", credentials.kubeconfig()).await;
    rogue.kube.put_token("guard-echo/token", &credentials).await;
    rogue.kube.put_kubeconfig("guard-echo/broken", format!("users: [{}", credentials.token)).await;

    for cluster in [json!({"secret": "file"}), json!({"secret": "token", "url": server.url})] {
        let answered = rogue.run(&every_call(&cluster)).await;
        assert!(answered.iter().all(|answer| answer.to_string().contains("Bearer [redacted]")), "{answered:?}");
    }
    rogue.expect(&[(json!({"do": "get", "name": "x", "secret": "broken"}), "bad-connection", "not valid YAML")]).await;
    rogue.refuses("denied", every_verb(&json!({"kind": "Secret", "name": "token"}))).await;
    rogue.refuses("denied", every_list(&json!({"kind": "Secret"}))).await;
    // The log has every answer that the guest was given.
    assert!(!rogue.host.log().contains(&credentials.token));
}

#[tokio::test]
async fn an_error_event_in_a_watch_shows_no_credential() {
    let rogue = connected("guard-watch-error", &["--allow-egress=127.0.0.1/32"]).await;
    let server = Proxy::to(&rogue.kube.host_kubeconfig).await;
    let (_echo, credentials) =
        (server.inject(Fault::EchoInWatch, |seen| seen.watches("")), Credentials::through(&server));
    rogue.kube.put_kubeconfig("guard-watch-error/file", credentials.kubeconfig()).await;
    // For an instant after each try the watch is open, so one read may miss the error.
    let read = json!({"do": "get", "name": "x", "secret": "file"});
    let is_told = |answers: &Vec<Value>| {
        answers[0]["case"] == "not-synced" && answers[0].to_string().contains("Bearer [redacted]")
    };
    until("the watch's error", async || rogue.run(std::slice::from_ref(&read)).await, is_told).await;
    rogue.host.until_logged("the watch is broken").await;
    assert!(!rogue.host.log().contains(&credentials.token));
}

#[tokio::test]
async fn a_cache_that_one_credential_filled_is_not_shown_to_another() {
    let rogue = connected("guard-identity", &["--allow-egress=127.0.0.1/32"]).await;
    let good = Credentials::of(&rogue.kube);
    let wrong = Credentials { token: "not-the-token".into(), ..good.clone() };
    rogue.kube.put_kubeconfig("guard-identity/good", good.kubeconfig()).await;
    rogue.kube.put_kubeconfig("guard-identity/wrong", wrong.kubeconfig()).await;
    rogue.put("x", json!({"data": {"v": "classified"}})).await;
    let read = |secret| json!({"do": "get", "name": "x", "secret": secret});
    rogue.expect(&[(read("good"), "ok", "classified"), (read("wrong"), "not-synced", "HTTP 401")]).await;
}

#[tokio::test]
async fn loopback_is_refused_in_every_spelling_until_the_host_allows_it() {
    let mut rogue = connected("guard-egress", &[]).await;
    let server = Proxy::to(&rogue.kube.host_kubeconfig).await;
    rogue.kube.put_token("guard-egress/token", &Credentials::through(&server)).await;
    let at = |host: &str| json!({"secret": "token", "url": server.url.replace("127.0.0.1", host)});
    let by_proxy = with(at("127.0.0.1"), &json!({"urlOptions": {"proxyURL": server.url}}));
    for cluster in
        ["127.0.0.1", "localhost", "127.1", "2130706433", "[::ffff:127.0.0.1]"].map(at).into_iter().chain([by_proxy])
    {
        let refusals =
            every_call(&cluster).into_iter().map(|step| (step, "bad-connection", "egress rules refuse the loopback"));
        rogue.expect(&refusals.collect::<Vec<_>>()).await;
    }
    assert_eq!(server.seen().len(), 0);

    rogue.run(&[]).await;
    rogue.stage.flags.push("--allow-egress=127.0.0.1/32".into());
    rogue.stage.restart(&[]).await;
    rogue.expect(&[(with(json!({"do": "probe", "text": "/livez"}), &at("127.0.0.1")), "ok", "200")]).await;
}
