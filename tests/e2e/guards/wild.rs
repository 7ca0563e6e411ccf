//! A guest that runs wild is stopped with its reason, while a neighbour keeps its pace.

use serde_json::json;

use super::code;
use super::rogue::{Rogue, config_map, nested, repeat};
use crate::support::kube::*;
use crate::support::until;

#[tokio::test]
async fn sixteen_endless_loops_stop_at_the_time_limit() {
    let rogue = Rogue::with_neighbour("guard-loop", &[], json!({"limits": {"timeout": "3s"}})).await;
    let mischief = async {
        for key in 0..16 {
            rogue.start(&format!("spins-{key}"), json!([{"do": "spin"}])).await;
        }
        rogue
            .until_module("Passing=False/Trapped", "(and 15 more): the guest was still running at its time limit")
            .await;
    };
    rogue.neighbour_keeps_pace(mischief).await;
}

#[tokio::test]
async fn deep_recursion_traps_before_it_reaches_the_hosts_stack() {
    let rogue = Rogue::with_neighbour("guard-stack", &[], json!({})).await;
    rogue.neighbour_keeps_pace(rogue.is_stopped(json!({"do": "recurse"}), "call stack exhausted")).await;
}

#[tokio::test]
async fn a_memory_and_a_table_that_grow_stop_at_the_memory_limit() {
    let rogue = Rogue::with_neighbour("guard-growth", &[], json!({"limits": {"memory": "32Mi"}})).await;
    let mischief = async {
        rogue.is_stopped(json!({"do": "eat"}), "memory limit of 32 MiB").await;
        for (name, memory, cause) in [
            ("guard-table", "4Mi", "memory limit of 4 MiB"),
            ("guard-long-table", "32Mi", "a table of more than 524288 elements"),
        ] {
            let mut spec = rogue.spec(rogue.name, json!({"limits": {"memory": memory}})).await;
            spec["source"] = rogue.source(&code::growing_a_table()).await;
            rogue.add_module(name, spec).await;
            rogue.kube.until_message(MODULE, name, "Ready=False/DescribeFailed", cause).await;
        }
    };
    rogue.neighbour_keeps_pace(mischief).await;
}

#[tokio::test]
async fn a_component_that_does_not_fit_the_pool_runs_within_the_same_limits() {
    let rogue = Rogue::with_neighbour("guard-unpooled", &[], json!({"limits": {"timeout": "2s"}})).await;
    let (before, source) = (rogue.active().await, rogue.source(&code::with_a_second_memory()).await);
    rogue.edit(json!({"source": source})).await;
    until("the swap", async || rogue.active().await, |active| active["digest"] != before["digest"]).await;
    rogue.neighbour_keeps_pace(rogue.is_stopped(json!({"do": "spin"}), "time limit of 2s")).await;
}

#[tokio::test]
async fn a_hang_in_describe_refuses_the_revision() {
    let rogue = Rogue::with_neighbour("guard-hang", &[], json!({})).await;
    let spec = json!({"config": {"namespace": "guard-hang", "onDescribe": ["spin"]}, "limits": {"timeout": "3s"}});
    let mischief = async {
        rogue.add_module("guard-hangs", rogue.puppet_spec(spec)).await;
        rogue.kube.until_message(MODULE, "guard-hangs", "Ready=False/DescribeFailed", "time limit of 3s").await;
    };
    rogue.neighbour_keeps_pace(mischief).await;
}

#[tokio::test]
async fn huge_or_deeply_nested_json_is_refused_wherever_a_guest_can_hand_it_over() {
    let rogue = Rogue::with_neighbour("guard-json", &[], json!({"permissions": [{"points": ["rogue/any"]}]})).await;
    rogue.add_reviewer("guard-json-policy", json!({"point": "rogue/any"}), json!({})).await;
    let mischief = async {
        let crowded = json!({"join": ["[", repeat("0,", 600_000), "0]"]});
        for (json, cause) in [
            (config_map("x", 9 << 20), "may have 8388608"),
            (nested(1_000_000), "nested deeper"),
            (crowded, "500000 values"),
        ] {
            let change = json!({"review": {"change": json}}).to_string();
            rogue
                .expect(&[
                    (json!({"do": "create", "name": "x", "body": json}), "invalid", cause),
                    (json!({"do": "json", "name": "x", "body": json}), "invalid", cause),
                    (json!({"do": "consult", "body": json}), "invalid", cause),
                    (json!({"do": "consult", "body": "0", "context": json}), "invalid", cause),
                    (json!({"do": "consult", "body": change}), "policy-failed", cause),
                    (json!({"do": "get", "name": "x", "options": json}), "invalid", "options has"),
                ])
                .await;
            rogue.edit(json!({"config": {"describe": {"crds": null}}})).await;
            rogue.edit(json!({"config": {"describe": {"crds": json}}})).await;
            rogue.until_module("Ready=False/DescribeFailed", cause).await;
        }
    };
    rogue.neighbour_keeps_pace(mischief).await;
    assert_eq!(rogue.proxy.count(|seen| seen.method != "GET" && seen.resource() == "configmaps"), 0);
}

#[tokio::test]
async fn a_small_guest_cannot_make_the_host_copy_or_compute_without_bound() {
    let rogue = Rogue::with_neighbour("guard-copies", &[], json!({"limits": {"memory": "16Mi"}})).await;
    let same_megabyte = |times| json!({"do": "create", "name": "x", "body": config_map("x", 1 << 20), "batch": times});
    let mischief = async {
        rogue.is_stopped(same_megabyte(2000), "too much data").await;
        rogue.is_stopped(same_megabyte(20), "memory limit of 16 MiB").await;
        rogue.is_stopped(json!({"do": "random", "bytes": 60 << 20}), "random bytes").await;
        rogue.is_stopped(json!({"do": "wasiRandom", "bytes": 60 << 20}), "exceeds limit 1048576").await;
    };
    rogue.neighbour_keeps_pace(mischief).await;
    assert!(rogue.host.peak_megabytes() < 300, "{} MB", rogue.host.peak_megabytes());
    assert_eq!(rogue.proxy.count(|seen| seen.writes("configmaps")), 0);
}

#[tokio::test]
async fn a_guest_has_no_files_sockets_or_environment() {
    let rogue = Rogue::new("guard-wasi", &[], json!({})).await;
    rogue.expect(&[(json!({"do": "look"}), "ok", "0 variables, 0 folders, 0 sockets")]).await;
}

#[tokio::test]
async fn a_compile_that_needs_too_much_memory_fails_and_the_old_revision_serves_on() {
    // The rogue is compiled already, which this little memory might not do for.
    let mut rogue = Rogue::new("guard-compile", &["--memory=256Mi"], json!({})).await;
    let active = rogue.active().await;
    let compilations = rogue.host.metric("wasmfleet_compilations_total", "").await.unwrap();
    rogue.edit(json!({"source": rogue.source(&code::with_functions(1, 400_000)).await})).await;
    rogue.until_module("Ready=False/CompilerFailed", "with 128 MiB of memory allowed; give the host 768Mi").await;
    rogue.edit(json!({"limits": {"timeout": "77s"}})).await;
    rogue.until_module("Ready=False/CompilerFailed", "give the host 768Mi").await;
    assert_eq!(rogue.host.metric("wasmfleet_compilations_total", "").await, Some(compilations + 1.0));
    rogue.expect(&[(json!({"do": "get", "name": "steps", "mode": "live"}), "ok", "steps")]).await;
    assert_eq!(rogue.active().await, active);
    assert!(rogue.host.peak_megabytes() < 256, "{} MB", rogue.host.peak_megabytes());

    rogue.stage.flags[0] = "--memory=300Mi".into();
    rogue.stage.restart(&[]).await;
    rogue.until_module("Ready=False/CompilerFailed", "with 150 MiB of memory allowed").await;
}
