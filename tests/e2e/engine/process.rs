//! The host as a process: starting, probes, its cache on disk, and stopping.

use serde_json::json;
use wasmfleet_local::Port;

use crate::support::host::Host;
use crate::support::kube::*;
use crate::support::proxy::{Fault, Proxy, anonymous_kubeconfig};
use crate::support::stage::{Stage, plane};
use crate::support::{TIMEOUT, assert_contains, scratch, until};

#[tokio::test]
async fn sigterm_lets_the_reconcile_under_way_finish_and_starts_no_other() {
    let mut stage = Stage::empty("drain", &["--request-timeout=2m", "--drain-timeout=10m"]).await;
    stage.add_puppet("drain", json!({})).await;
    let held = stage.proxy.inject(Fault::Hold, |seen| seen.path.ends_with("/gate"));
    stage
        .script(
            "slow",
            json!([{"get": {"name": "gate", "live": true}}, {"create": {"body": {"metadata": {"name": "last-word"}}}}]),
        )
        .await;
    stage.proxy.until_seen(1, |seen| seen.path.ends_with("/gate")).await;

    stage.host.terminate();
    until(
        "readiness to end",
        async || stage.host.probe("/readyz").await,
        |answer| *answer == (503, "shutting down\n".into()),
    )
    .await;
    let cached = stage.host.metric("wasmfleet_cached_objects", "").await;
    stage.script("late", json!([])).await;
    until("the host to see it", async || stage.host.metric("wasmfleet_cached_objects", "").await, |now| *now != cached)
        .await;
    drop(held);
    assert!(stage.host.exit_within(TIMEOUT).await.unwrap().success());
    assert!(!stage.kube.get(CONFIG_MAP, "drain/last-word").await.is_null());
    assert!(stage.said("late").is_empty());
}

#[tokio::test]
async fn an_api_server_that_is_down_is_named_and_the_host_stays_alive_but_not_ready() {
    let closed = Port::reserve().unwrap();
    let mut host = Host::start("down", &anonymous_kubeconfig(&format!("http://{}", closed.address)), &[]);
    host.until_logged(&format!("cannot reach the local cluster at {}: Connection refused", closed.address)).await;
    assert_eq!([host.probe("/healthz").await.0, host.probe("/readyz").await.0], [200, 503]);
    host.stop().await;
}

#[tokio::test]
async fn a_host_that_starts_before_its_api_server_becomes_ready_by_itself() {
    let proxy = Proxy::to(&plane().await.host_kubeconfig).await;
    let unavailable = proxy.inject(Fault::Refuse(503), |_| true);
    let host = Host::start("early", &proxy.kubeconfig, &["--module-selector=test=early"]);
    host.until_logged("cannot start yet").await;
    drop(unavailable);
    host.ready().await;
}

#[tokio::test]
async fn compiled_code_is_kept_and_a_damaged_entry_is_a_miss() {
    let dir = scratch("own-cache");
    let mut stage = Stage::empty("compiled", &["--cache-dir", dir.to_str().unwrap()]).await;
    stage.add_puppet("compiled", json!({})).await;
    let entries: Vec<_> = std::fs::read_dir(&dir).unwrap().map(|entry| entry.unwrap().path()).collect();
    let [entry] = entries.as_slice() else { panic!("{entries:?}") };
    let (code, modified) = (std::fs::read(entry).unwrap(), || entry.metadata().unwrap().modified().unwrap());

    let before = modified();
    stage.restart(&[]).await;
    stage.barrier().await;
    assert_eq!(modified(), before);

    let mut damaged = code.clone();
    damaged[code.len() / 2] ^= 1;
    std::fs::write(entry, damaged).unwrap();
    stage.restart(&[]).await;
    stage.barrier().await;
    assert!(std::fs::read(entry).unwrap() == code);

    // Whole, with the right checksum, and for another target.
    let mut foreign = code[..code.len() - 32].to_vec();
    let system = foreign.windows(14).rposition(|bytes| bytes == b"-unknown-linux").unwrap();
    foreign[system..system + 14].copy_from_slice(b"-unknown-redox");
    std::fs::write(entry, [&foreign[..], &<sha2::Sha256 as sha2::Digest>::digest(&foreign)].concat()).unwrap();
    stage.restart(&[]).await;
    stage.barrier().await;
    assert!(std::fs::read(entry).unwrap() == code);

    // It is replaced, not rewritten, since another host may have the file open.
    std::fs::write(entry, &code[..code.len() / 2]).unwrap();
    let in_use = std::fs::File::open(entry).unwrap();
    stage.restart(&[]).await;
    stage.barrier().await;
    assert!(std::fs::read(entry).unwrap() == code);
    assert_eq!(in_use.metadata().unwrap().len(), code.len() as u64 / 2);
}

#[tokio::test]
async fn a_host_serves_with_a_compile_cache_that_it_cannot_write() {
    let below_a_file = format!("--cache-dir={}/compiled", crate::support::host::file("not-a-folder", ""));
    let stage = Stage::empty("uncached", &[&below_a_file]).await;
    stage.add_puppet("uncached", json!({})).await;
    stage.barrier().await;
}

#[tokio::test]
async fn a_preset_follows_its_flags_but_never_undoes_an_edit() {
    let kube = plane().await;
    let run_as = async |member: &str| {
        let hub = format!("--cluster=hub={}", kube.host_kubeconfig);
        // The selector matches nothing, since only the creation of the Modules is of interest.
        let flags = ["--preset=member", "--member-name", member, &hub, "--module-selector=test=presets"];
        Host::start("presets", &kube.host_kubeconfig, &flags).ready().await.stop().await;
    };
    run_as("first").await;
    let edited = kube.patch(MODULE, "work-applier", json!({"spec": {"limits": {"concurrency": 2}}})).await;
    run_as("second").await;
    assert_eq!(kube.get(MODULE, "work-applier").await, edited);
    let followed = &kube.get(MODULE, "internal-member-cluster").await["spec"];
    assert_eq!(followed["config"], json!({"memberName": "second"}));
    assert_contains(&followed["permissions"], "fleet-member-second");
}
