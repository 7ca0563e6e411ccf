//! Several hosts in one cluster.

use serde_json::{Value, json};

use crate::support::host::Host;
use crate::support::kube::*;
use crate::support::stage::Stage;
use crate::support::until;

#[tokio::test]
async fn of_two_hosts_that_select_one_module_only_one_runs_it_and_both_say_so() {
    let mut stage = Stage::new("contested").await;
    stage.barrier().await;
    let flags = ["--module-selector=also=contested", "--leader-elect", "--leader-election-id=contested"];
    let second = Host::start("contested-second", &stage.kube.host_kubeconfig, &flags).ready().await;
    stage.kube.patch(MODULE, "contested", json!({"metadata": {"labels": {"also": "contested"}}})).await;
    let module = stage
        .until_module("Exclusive=False/SelectedTwice", "with the Lease wasmfleet-system/contested selects it too")
        .await;
    // A second question shows that the first was answered in time.
    let asked = async || stage.kube.get(MODULE, "contested").await["status"]["rival"]["asked"].take();
    until("another question", asked, |asked| asked.is_string() && *asked != module["status"]["rival"]["asked"]).await;
    stage.barrier().await;
    assert_eq!(
        (second.reconciles("puppet").await, second.metric("wasmfleet_module_contested", "").await),
        (0.0, Some(1.0))
    );

    stage.host.kill();
    second.until_reconciles("puppet", 1.0).await;
    stage.start_again(&[]).await;
    stage.until_module("Exclusive=False/SelectedTwice", "for test=contested selects it too").await;
    assert_eq!(stage.host.reconciles("puppet").await, 0.0);

    stage.kube.patch(MODULE, "contested", json!({"metadata": {"labels": {"also": null}}})).await;
    stage.barrier().await;
    let status = json!({"status": {"rival": Value::Null, "host": {"name": "in wasmfleet-system for test=contested"}}});
    stage.kube.until(MODULE, "contested", status).await;
}

#[tokio::test]
async fn a_host_that_comes_back_under_another_name_is_not_in_conflict_with_itself() {
    let mut stage = Stage::new("newly-elected").await;
    stage.flags.extend(["--leader-elect".into(), "--leader-election-id=renamed".into()]);
    stage.restart(&[]).await;
    let name = "with the Lease wasmfleet-system/renamed";
    stage.kube.until(MODULE, "newly-elected", json!({"status": {"host": {"name": name}}})).await;
    stage.edit(json!({"config": {"tag": "later"}})).await;
    stage.until_module("Ready=True", "").await;
    let statuses = stage.proxy.matching(|seen| seen.writes("/newly-elected/status"));
    assert!(!statuses.is_empty());
    assert!(statuses.iter().all(|seen| !String::from_utf8_lossy(&seen.body).contains("SelectedTwice")));
}
