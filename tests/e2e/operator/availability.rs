//! Replicas of one host.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use http::Method;
use serde_json::{Value, json};
use wasmfleet_local::{Port, Process};

use crate::support::host::Host;
use crate::support::kube::*;
use crate::support::proxy::{Fault, Proxy, Seen};
use crate::support::stage::Stage;
use crate::support::{TIMEOUT, assert_has, control_plane, scratch, until};

const LEASE_TIME: Duration = Duration::from_secs(10);
const HUB_LEASE: &str = "136224848560.hub.fleet.azure.com";

pub fn electing(name: &str) -> [String; 3] {
    [
        "--leader-elect".into(),
        format!("--namespace={name}-host"),
        format!("--leader-lease-duration={}s", LEASE_TIME.as_secs()),
    ]
}

pub fn renews(seen: &Seen) -> bool {
    seen.method == Method::PUT && seen.path.contains("/leases/")
}

async fn leads(host: &Host) -> bool {
    host.metric("leader_election_master_status", "").await == Some(1.0)
}

/// A stage whose host leads, with a puppet that may also read Secrets and probe.
async fn led(name: &'static str, flags: &[&str]) -> Stage {
    let stage = Stage::empty(name, &[&electing(name).each_ref().map(String::as_str), flags].concat()).await;
    let secrets = json!({"apiGroups": [""], "resources": ["secrets"], "namespaces": [name], "verbs": ["get", "list"]});
    stage.add_puppet(name, json!({"permissions": [stage.own_config_maps(), secrets, {"nonResourceURLs": ["/livez"], "verbs": ["get"]}]})).await;
    stage.put("out", json!({})).await;
    stage
}

pub async fn standby(stage: &Stage, flags: &[&str]) -> (Host, Proxy) {
    let proxy = Proxy::to(&stage.kube.host_kubeconfig).await;
    let own = stage.flags.iter().map(String::as_str).filter(|flag| !flag.starts_with("--webhook-bind"));
    let host = Host::start(
        &format!("{}-standby", stage.name),
        &proxy.kubeconfig,
        &own.chain(flags.iter().copied()).collect::<Vec<_>>(),
    )
    .ready()
    .await;
    proxy.until_seen(1, |seen| seen.watches("configmaps")).await;
    (host, proxy)
}

/// Of the first line that has this in it.
async fn time_of(host: &Host, text: &str) -> SystemTime {
    host.until_logged(text).await;
    let line = host.log().lines().find(|line| line.contains(text)).unwrap().to_owned();
    line.split(' ').next().unwrap().parse::<k8s_openapi::jiff::Timestamp>().unwrap().into()
}

fn write_out(mark: &str) -> Value {
    json!({"patch": {"name": "out", "body": {"data": {"mark": mark}}}})
}

#[tokio::test]
async fn a_leader_drains_before_it_lets_go_and_the_standby_goes_on_with_no_list() {
    let mut stage = led("handover", &[]).await;
    let (next, proxy) = standby(&stage, &[]).await;
    stage.edit(json!({"config": {"tag": "swapped"}})).await;
    stage.script("reads", json!([{"list": {"kind": "Secret"}}])).await;
    proxy.until_seen(1, |seen| seen.watches("secrets")).await;
    stage.until_said("reads", json!({"tag": "swapped"})).await;
    stage.until_module("Proven=Unknown/OnProbation", "").await;

    let hold = stage.proxy.inject(Fault::Hold, |seen| seen.writes("/out"));
    stage.script("writes", json!([write_out("drained")])).await;
    stage.proxy.until_seen(1, |seen| seen.writes("/out")).await;
    stage.host.terminate();
    stage.proxy.until_seen(stage.proxy.count(renews) + 2, renews).await;
    let is_write = |seen: &Seen| seen.method != Method::GET && !seen.path.ends_with("selfsubjectreviews");
    assert!(
        !leads(&next).await && proxy.count(is_write) == 0 && !next.log().contains(": puppet "),
        "{:?}",
        proxy.seen()
    );

    let lists = proxy.count(|seen| seen.lists(""));
    // The standby must not take the Lease before the test has seen that it was released.
    let waiting = proxy.inject(Fault::Hold, renews);
    drop(hold);
    assert!(stage.host.exit_within(TIMEOUT).await.unwrap().success());
    assert_has(&stage.kube.get(LEASE, "handover-host/wasmfleet").await, json!({"spec": {"holderIdentity": ""}}));
    drop(waiting);
    assert_has(&stage.kube.get(CONFIG_MAP, "handover/out").await, json!({"data": {"mark": "drained"}}));
    stage.host = next;
    stage.until_said("reads", json!({"at": "end", "tag": "swapped", "answers": [[]]})).await;
    assert_eq!(proxy.count(|seen| seen.lists("")), lists);
}

#[tokio::test]
async fn a_probation_goes_on_under_the_next_leader_with_what_it_spent_in_the_drain() {
    let mut stage = led("handed-on", &[]).await;
    let (next, proxy) = standby(&stage, &[]).await;
    let steps = json!([{"probe": "/livez"}, {"delete": {"name": "out"}}]);
    stage.edit(json!({"config": {"tag": "new", "onPass": steps}, "probation": {"maxDeletions": 1}})).await;
    let on_probation = stage.until_module("Proven=Unknown/OnProbation", "").await;
    // The standby hears of no status from here on.
    let _deaf = proxy.disturb_watches("modules", Fault::Silence).await;
    let hold = stage.proxy.inject(Fault::Hold, |seen| seen.path == "/livez");
    stage.script("key", json!([])).await;
    stage.proxy.until_seen(1, |seen| seen.path == "/livez").await;
    stage.host.terminate();
    stage.host.until_logged("draining").await;
    drop(hold);
    stage.kube.until_gone(CONFIG_MAP, "handed-on/out").await;
    stage.put("out", json!({})).await;
    stage.put("key", json!({"data": {"woken": "again"}})).await;
    next.until_logged("would exceed its budget of 1 deletions").await;
    let rolled_back = stage.until_module("Ready=False/RolledBack", "budget of 1").await;
    assert_eq!(rolled_back["status"]["active"]["id"], on_probation["status"]["lastGood"]["id"]);
}

#[tokio::test]
async fn after_a_kill_the_standby_waits_out_the_lease() {
    let mut stage = led("killed-leader", &[]).await;
    let (next, _proxy) = standby(&stage, &[]).await;
    stage.barrier().await;
    stage.host.kill();
    let lease = stage.kube.get(LEASE, "killed-leader-host/wasmfleet").await;
    let renewed: SystemTime =
        lease["spec"]["renewTime"].as_str().unwrap().parse::<k8s_openapi::jiff::Timestamp>().unwrap().into();
    assert!(time_of(&next, ": puppet ").await >= renewed + LEASE_TIME);
}

#[tokio::test]
async fn a_leader_that_was_frozen_past_its_lease_starts_no_write_and_can_lead_again() {
    let stage = led("frozen-leader", &[]).await;
    let (mut next, _proxy) = standby(&stage, &[]).await;
    let hold = stage.proxy.inject(Fault::Hold, |seen| seen.path == "/livez");
    stage.script("key", json!([{"probe": "/livez"}, write_out("written")])).await;
    stage.proxy.until_seen(1, |seen| seen.path == "/livez").await;
    stage.host.signal("STOP");
    stage.kube.until(CONFIG_MAP, "frozen-leader/out", json!({"data": {"mark": "written"}})).await;

    let writes = || stage.proxy.count(|seen| seen.method != Method::GET && !renews(seen));
    let before = writes();
    drop(hold);
    stage.host.signal("CONT");
    stage.until_answers("key", json!([200, {"error": "this host is not the leader"}])).await;
    stage.host.until_logged("no longer leads").await;
    assert_eq!((writes(), leads(&stage.host).await, stage.host.probe("/readyz").await.0), (before, false, 200));
    next.stop().await;
    stage.until_answers("key", json!([200, "done"])).await;
}

#[tokio::test]
async fn leadership_outlasts_a_renewal_that_hangs_and_five_thousand_queued_writes() {
    let stage = led("outlasting", &["--request-timeout=5m"]).await;
    let is_first = AtomicBool::new(true);
    let _hang = stage.proxy.inject(Fault::Hold, move |seen| renews(seen) && is_first.swap(false, Ordering::Relaxed));
    let _queue = stage.proxy.inject(Fault::Hold, |seen| seen.writes("/out"));
    for key in 0..5 {
        stage.script(&format!("flood-{key}"), json!([{"flood": [1000, {"name": "out", "body": {}}]}])).await;
    }
    stage.proxy.until_seen(64, |seen| seen.writes("/out")).await;
    stage.proxy.until_seen(stage.proxy.count(renews) + 7, renews).await;
    assert!(stage.host.log().contains("gave no answer within") && !stage.host.log().contains("no longer leads"));
    assert_has(&stage.kube.get(LEASE, "outlasting-host/wasmfleet").await, json!({"spec": {"leaseTransitions": 0}}));
}

#[tokio::test]
async fn a_standby_answers_webhooks_follows_swaps_and_has_a_failing_revision_rolled_back() {
    let port = Port::reserve().unwrap();
    let url = format!("--webhook-url=https://{}", port.address);
    let stage = led("deputy", &[&url, "--webhook-bind-address=127.0.0.1:0"]).await;
    let rules = json!([{"apiGroups": [""], "resources": ["secrets"], "verbs": ["create"]}]);
    stage
        .add_policy(
            "deputy-policy",
            json!({"deny": "says the standby"}),
            json!({"point": "admission", "match": {"rules": rules, "namespaces": ["deputy"]}}),
        )
        .await;
    let (next, _proxy) = standby(&stage, &[&format!("--webhook-bind-address={}", port.address)]).await;
    stage.kube.until_refused(SECRET, "deputy/s", json!({}), "says the standby").await;
    assert!(!leads(&next).await && next.metric("controller_runtime_webhook_requests_total", "").await >= Some(1.0));

    let set = async |policy: Value| {
        stage.kube.patch(MODULE, "deputy-policy", json!({"spec": {"config": {"policy": policy}}})).await
    };
    set(json!({"deny": "swapped"})).await;
    stage.kube.until_refused(SECRET, "deputy/s", json!({}), "swapped").await;
    set(json!({"steps": [{"panic": "on the standby"}]})).await;
    stage.kube.until_refused(SECRET, "deputy/s", json!({}), "on the standby").await;
    stage.kube.until_message(MODULE, "deputy-policy", "Ready=False/RolledBack", "on the standby").await;
    stage.kube.until_refused(SECRET, "deputy/s", json!({}), "says the standby").await;
}

#[tokio::test]
async fn no_policy_can_keep_its_own_host_from_its_lease() {
    let stage = led("unlockable", &["--leader-election-namespace=unlockable"]).await;
    let rules = json!([{"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["*"]}]);
    let attachment = json!({"point": "admission", "match": {"rules": rules, "namespaces": ["unlockable"]}});
    stage.add_policy("unlockable-policy", json!({"deny": "no leases"}), attachment).await;
    stage.kube.until_refused(LEASE, "unlockable/other", json!({}), "no leases").await;
    let renewed = async || stage.kube.get(LEASE, "unlockable/wasmfleet").await["spec"]["renewTime"].take();
    let before = renewed().await;
    until("a renewal", renewed, |now| *now != before).await;
}

/// Kubernetes' own controller manager is the client-go holder.
#[tokio::test]
async fn the_presets_take_kubefleets_leases_and_exclude_a_holder_that_uses_client_go() {
    let plane = control_plane("leases", 0).await;
    let (kube, key) = (Kube::of(&plane).await, format!("fleet-system/{HUB_LEASE}"));
    kube.namespace("fleet-system").await;
    let client_go = || {
        let mut command = Command::new("kube-controller-manager");
        command.args(["--kubeconfig", &kube.kubeconfig, "--controllers=ttl-controller", "--secure-port=0", "-v=4"]);
        command.args(["--leader-elect-resource-namespace=fleet-system", "--leader-elect-resource-name", HUB_LEASE]);
        Process::spawn("client-go", &mut command, &scratch("hosts").join("client-go.log")).unwrap()
    };
    let holder = async || kube.get(LEASE, &key).await["spec"]["holderIdentity"].as_str().unwrap_or_default().to_owned();
    let mut other = client_go();
    let first = until("client-go to hold it", holder, |holder| !holder.is_empty()).await;

    let flags = ["--preset=hub", "--module-selector=none", "--leader-elect", "--leader-lease-duration=21s"];
    let mut hub = Host::start("leases-hub", &kube.host_kubeconfig, &flags).ready().await;
    hub.until_logged(&format!("{first} holds it")).await;
    assert!(!leads(&hub).await && kube.list(MODULE, None).await.is_empty());
    other.kill();
    kube.until(LEASE, &key, json!({"spec": {"leaseDurationSeconds": 21, "leaseTransitions": 1}})).await;
    kube.until(MODULE, "work-propagation", json!({})).await;

    let (ours, other) = (holder().await, client_go());
    until(
        "client-go to stand back",
        async || other.log().contains(&format!("lock is held by {ours} and has not yet expired")),
        |does| *does,
    )
    .await;
    hub.stop().await;
    until("client-go to hold it again", holder, |holder| !holder.is_empty() && *holder != ours).await;

    let to_hub = format!("--cluster=hub={}", kube.kubeconfig);
    let _member = Host::start(
        "leases-member",
        &kube.host_kubeconfig,
        &["--preset=member", "--member-name=m", &to_hub, "--module-selector=none", "--leader-elect=true"],
    );
    for name in [HUB_LEASE, "136224848560.member.fleet.azure.com"] {
        kube.until(LEASE, &format!("kube-system/{name}"), json!({"spec": {"leaseDurationSeconds": 15}})).await;
    }
}
