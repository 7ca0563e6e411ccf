//! What a burst takes is given back, and a guest's large memory holds up nobody else.

use futures::StreamExt;
use http::Method;
use serde_json::json;

use super::rogue::Rogue;
use crate::support::host::Host;
use crate::support::kube::{CONFIG_MAP, Kube};
use crate::support::proxy::Fault;
use crate::support::stage::{Stage, start_plane};
use crate::support::until;

fn process_file(host: &Host, name: &str) -> String {
    std::fs::read_to_string(format!("/proc/{}/{name}", host.process_id())).unwrap()
}

fn kibibytes(line: &str, field: &str) -> Option<usize> {
    line.strip_prefix(field)?.trim().strip_suffix(" kB")?.parse().ok()
}

/// The resident memory, less the pages of the host's binary, which the kernel takes back by itself.
pub fn own_megabytes(host: &Host) -> usize {
    let status = process_file(host, "status");
    let own = status.lines().filter_map(|line| kibibytes(line, "RssAnon:").or(kibibytes(line, "RssShmem:")));
    own.sum::<usize>() * 1024 / 1_000_000
}

/// Of what the host has gained since `before`, no more than a fifth may stay.
async fn gives_back(host: &Host, before: usize, peak: usize) {
    assert!(peak >= before + 50, "a rise from {before} to {peak} MB is no burst");
    let allowed = before + (peak - before) / 5;
    let what = format!("{peak} MB to fall to {allowed} MB");
    until(&what, async || own_megabytes(host), |now| *now <= allowed).await;
}

#[tokio::test]
async fn the_pool_gives_back_what_many_reconciles_at_once_took_while_another_module_runs_on() {
    const KEYS: usize = 60;
    let spec = json!({"limits": {"concurrency": KEYS, "timeout": "5m"}});
    let rogue = Rogue::with_neighbour("burst-reconciles", &["--request-timeout=5m"], spec).await;
    rogue.run(&[json!({"do": "get", "name": "x", "mode": "live"})]).await;
    let before = own_megabytes(&rogue.host);

    let held = rogue.proxy.inject(Fault::Hold, |seen| seen.path.ends_with("/held"));
    let steps = json!([{"do": "fill", "bytes": 2 << 20}, {"do": "get", "name": "held", "mode": "live"}]);
    for key in 0..KEYS {
        rogue.start(&format!("burst-{key}"), steps.clone()).await;
    }
    rogue.proxy.until_seen(KEYS, |seen| seen.path.ends_with("/held")).await;
    let peak = own_megabytes(&rogue.host);
    drop(held);
    rogue.host.until_reconciles("rogue", KEYS as f64).await;
    rogue.neighbour_keeps_pace(gives_back(&rogue.host, before, peak)).await;

    // The time limit holds in the new pool too. On probation the old revision would be tried, and spin for minutes.
    rogue.host.until_logged("the pool of instances is replaced").await;
    rogue.edit(json!({"limits": {"timeout": "2s"}, "probation": {"period": "1ms", "maxFailingKeys": KEYS}})).await;
    rogue.until_module("Proven=True", "").await;
    rogue.until_module("Passing=True", "").await;
    rogue.is_stopped(json!({"do": "spin"}), "still running at its time limit of 2s").await;
}

/// It has a control plane of its own, since other tests list across all namespaces.
#[tokio::test]
#[ignore = "slow: it writes 80 MB"]
async fn the_allocator_gives_back_what_a_large_list_took() {
    const OBJECTS: usize = 1000;
    let plane = start_plane("burst-list").await;
    let rogue = Rogue::on(Stage::on(Kube::of(&plane).await, "burst-list", &[]).await, json!({})).await;
    rogue.run(&[json!({"do": "list"})]).await;
    let before = own_megabytes(&rogue.host);

    // The few that stay lie all over the heap, so that it cannot simply shrink from its end.
    let create = async |index: usize| {
        let labels = json!({"stays": index.is_multiple_of(100).to_string()});
        let value: String = std::iter::repeat_with(fastrand::alphanumeric).take(80_000).collect();
        let object = json!({"metadata": {"labels": labels}, "data": {"v": value}});
        rogue.kube.create(CONFIG_MAP, &format!("burst-list/c{index}"), object).await;
    };
    rogue.run(&[]).await;
    futures::stream::iter(0..OBJECTS).for_each_concurrent(8, create).await;
    let lists = rogue.proxy.count(|seen| seen.lists("configmaps"));
    drop(rogue.proxy.disturb_watches("configmaps", Fault::Expire).await);
    rogue.proxy.until_seen(lists + 1, |seen| seen.lists("configmaps")).await;
    rogue.run(&[json!({"do": "get", "name": "c0"})]).await;
    let peak = own_megabytes(&rogue.host);

    let path = "/api/v1/namespaces/burst-list/configmaps?labelSelector=stays%3Dfalse";
    rogue.kube.send_text(Method::DELETE, path, "application/json", String::new()).await.unwrap();
    let cached = async || rogue.host.metric("wasmfleet_cached_objects", "").await;
    until("the objects to go", cached, |objects| *objects < Some(50.0)).await;
    gives_back(&rogue.host, before, peak).await;
}

/// The resident kibibytes of each of the pool's stacks, which are the only mappings of exactly their size.
fn stacks(host: &Host) -> Vec<usize> {
    let maps = process_file(host, "smaps");
    let sizes = maps.lines().filter_map(|line| kibibytes(line, "Size:"));
    let resident = maps.lines().filter_map(|line| kibibytes(line, "Rss:"));
    sizes.zip(resident).filter(|(size, _)| *size == 8 << 10).map(|(_, resident)| resident).collect()
}

#[tokio::test]
async fn what_a_guest_left_on_its_stack_is_gone_when_its_call_has_ended() {
    let rogue = Rogue::new("wiped-stacks", &[], json!({})).await;
    rogue.is_stopped(json!({"do": "recurse"}), "call stack exhausted").await;
    rogue.run(&[]).await;
    // The guest has written 512 KiB. wasmtime zeroes the first 64 KiB in place.
    let deepest = async || stacks(&rogue.host).into_iter().max();
    until("the stacks to be wiped", deepest, |deepest| *deepest == Some(64)).await;
}

#[tokio::test]
async fn the_probes_and_a_neighbour_go_on_in_the_middle_of_one_huge_fill_and_the_time_limit_ends_it() {
    let spec = json!({"limits": {"memory": "1100Mi", "timeout": "2s"}});
    let rogue = Rogue::with_neighbour("huge-fill", &["--memory=8Gi"], spec).await;
    rogue.start("steps", json!([{"do": "fill", "bytes": 1 << 30, "forever": true}])).await;

    // Memory becomes resident as it is filled. So what happens while it rises from one part of the whole to a larger
    // happens during that one instruction, although the host has a single thread for its tasks.
    let stopped = async || rogue.host.metric("wasmfleet_stopped_passes_total", "").await;
    let during_a_fill = async || {
        let (stopped_before, first) = (stopped().await, own_megabytes(&rogue.host));
        if !(150..700).contains(&first) {
            return false;
        }
        assert_eq!(rogue.host.probe("/healthz").await.0, 200);
        rogue.host.until_reconciles("puppet", rogue.host.reconciles("puppet").await + 1.0).await;
        (first + 1..1000).contains(&own_megabytes(&rogue.host)) && stopped().await == stopped_before
    };
    until("a probe and a reconcile during one fill", during_a_fill, |seen| *seen).await;
    rogue.until_module("Passing=False/Trapped", "still running at its time limit of 2s").await;
}
