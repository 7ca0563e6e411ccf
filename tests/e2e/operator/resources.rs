//! A host on a small machine.

use serde_json::json;

use super::availability::{electing, renews};
use crate::support::assert_contains;
use crate::support::host::Host;
use crate::support::proxy::Fault;
use crate::support::stage::Stage;

async fn under(words: &str, name: &'static str, flags: &[&str]) -> Stage {
    let mut stage = Stage::empty(name, flags).await;
    stage.host.stop().await;
    let flags: Vec<_> = stage.flags.iter().map(String::as_str).collect();
    stage.host = Host::start_under(words, name, &stage.proxy.kubeconfig, &flags).ready().await;
    stage
}

#[tokio::test]
async fn forty_reconciles_at_once_fit_in_32_gib_of_address_space() {
    let stage = under("ulimit -v 33554432 && exec", "cramped", &[]).await;
    let permissions = json!([stage.own_config_maps(), {"nonResourceURLs": ["/livez"], "verbs": ["get"]}]);
    stage.add_puppet("cramped", json!({"permissions": permissions, "limits": {"concurrency": 40}})).await;
    let hold = stage.proxy.inject(Fault::Hold, |seen| seen.path == "/livez");
    for key in 0..40 {
        stage.script(&format!("key-{key}"), json!([{"probe": "/livez"}])).await;
    }
    stage.proxy.until_seen(40, |seen| seen.path == "/livez").await;
    drop(hold);
    stage.host.until_reconciles("puppet", 40.0).await;
    assert_eq!(stage.host.metric("controller_runtime_reconcile_errors_total", "").await, Some(0.0));
    stage.script("grows", json!(["eat"])).await;
    stage.until_module("Passing=False/Trapped", "memory limit of 256 MiB").await;
}

#[tokio::test]
async fn on_one_cpu_the_lease_is_renewed_beside_a_spinning_and_a_waiting_guest() {
    let one_cpu = r#"exec taskset -c "$(sed -n 's/^Cpus_allowed_list:[^0-9]*\([0-9]*\).*/\1/p' /proc/self/status)""#;
    let stage = under(one_cpu, "one-cpu", &electing("one-cpu").each_ref().map(String::as_str)).await;
    assert_contains(stage.host.log(), "threads=1");
    let permissions = json!([stage.own_config_maps(), {"nonResourceURLs": ["/livez"], "verbs": ["get"]}]);
    stage.add_puppet("one-cpu", json!({"permissions": permissions, "limits": {"timeout": "12s"}})).await;
    let (_hang, before) = (stage.proxy.inject(Fault::Hold, |seen| seen.path == "/livez"), stage.host.log().len());
    stage.script("waits", json!([{"probe": "/livez"}])).await;
    stage.script("spins", json!(["spin"])).await;
    let renewals = stage.proxy.count(renews);
    stage.barrier().await;
    stage.host.until_logged("still running at its time limit").await;
    stage.host.until_logged("still waiting in read.probe at its time limit").await;
    assert!(stage.proxy.count(renews) >= renewals + 3 && !stage.host.log()[before..].contains("no longer leads"));
}

#[tokio::test]
async fn guests_together_get_only_their_share_of_the_hosts_memory() {
    // The first host has compiled the puppet, which this little memory would not do for.
    let mut stage = Stage::with_spec("rationed", json!({"limits": {"memory": "4Gi"}})).await;
    stage.flags.push("--memory=192Mi".into());
    stage.restart(&[]).await;
    stage.script("glutton", json!(["eat"])).await;
    stage.until_module("Passing=False/Trapped", "of the 64 MiB that the host has for all guests").await;
    stage.barrier().await;
    assert!(stage.host.peak_megabytes() < 192, "{} MB", stage.host.peak_megabytes());
    assert_eq!(stage.host.probe("/healthz").await.0, 200);
}

#[tokio::test]
async fn reconciles_that_find_the_pool_full_run_beside_it() {
    let mut stage = Stage::new("overflowing").await;
    // That is a pool of twelve.
    stage.flags.push("--memory=192Mi".into());
    stage.restart(&[]).await;
    let (held, names) = (
        stage.proxy.inject(Fault::Hold, |seen| seen.path.ends_with("/gate")),
        Vec::from_iter((0..16).map(|number| format!("key-{number}"))),
    );
    for name in &names {
        stage.script(name, json!([{"get": {"name": "gate", "live": true}}])).await;
    }
    stage.proxy.until_seen(names.len(), |seen| seen.path.ends_with("/gate")).await;
    drop(held);
    for name in &names {
        stage.until_answers(name, json!([null])).await;
        assert_eq!(stage.said(name).len(), 2, "the first reconcile of {name} reached its end");
    }
}
