//! A probation with steps.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::operator::availability::{electing, standby};
use crate::support::host::Host;
use crate::support::kube::*;
use crate::support::stage::{Stage, digest};
use crate::support::{assert_contains, assert_has, until};

/// Of twenty keys in this namespace, the names of those that a step has.
pub fn share(namespace: &str, percent: u32) -> BTreeSet<String> {
    let is_in = |name: &String| {
        let digest = digest(format!("{namespace}/{name}").as_bytes());
        u32::from_str_radix(&digest[digest.len() - 8..], 16).unwrap() % 100 < percent
    };
    (0..20).map(|number| format!("key-{number}")).filter(is_in).collect()
}

/// What the puppets have logged in real reconciles, after so many bytes of the log.
fn lines(host: &Host, from: usize) -> Vec<Value> {
    host.log()[from..].lines().filter_map(|line| serde_json::from_str(line.split_once(": puppet ")?.1).ok()).collect()
}

pub fn served_by(host: &Host, from: usize, tag: &str) -> BTreeSet<String> {
    lines(host, from)
        .iter()
        .filter(|line| line["tag"] == tag)
        .map(|line| line["name"].as_str().unwrap().into())
        .collect()
}

async fn with_keys(name: &'static str, flags: &[&str]) -> Stage {
    let stage = Stage::empty(name, flags).await;
    for key in share(name, 100) {
        stage.script(&key, json!([{"get": {"name": "absent", "live": true}}])).await;
    }
    stage.add_puppet(name, json!({"config": {"namespace": name, "tag": "old"}})).await;
    stage.until_module("Proven=True", "").await;
    stage
}

fn in_steps(steps: &[&str]) -> Value {
    json!({"config": {"tag": "new"}, "probation": {"period": "1h", "steps": steps}})
}

/// Waits until every key has run since then, and checks who ran which.
async fn assert_split(stage: &Stage, host: &Host, from: usize, percent: u32) {
    let (all, first) = (share(stage.name, 100), share(stage.name, percent));
    let both = async || [served_by(host, from, "new"), served_by(host, from, "old")];
    let [new, old] = until("every key to run", both, |[new, old]| (new | old) == all).await;
    assert!(!first.is_empty() && first != all);
    assert_eq!((&new, old), (&first, &all - &first));
}

/// Has the present step begin long ago, while the host is stopped.
async fn outlast_the_step(stage: &mut Stage) {
    stage.host.stop().await;
    stage.kube.patch_status(MODULE, stage.name, json!({"probationStep": {"since": "2020-01-01T00:00:00Z"}})).await;
    stage.start_again(&[]).await;
}

#[tokio::test]
async fn each_step_has_a_stable_share_through_a_restart_and_a_failure_rolls_back_from_a_later_one() {
    let mut stage = with_keys("canary", &[]).await;
    let (good, from) = (stage.active().await["id"].take(), stage.host.log().len());
    stage.edit(in_steps(&["25%", "60%"])).await;
    stage.until_module("Proven=Unknown/OnProbation", "it serves 25% of the keys").await;
    stage.until_module("Tried=True", "").await;
    assert_split(&stage, &stage.host, from, 25).await;
    assert_contains(stage.kube.wasmfleet(&["status", "canary"]).await.unwrap(), "25% of the keys");

    stage.host.stop().await;
    let from = stage.host.log().len();
    stage.start_again(&[]).await;
    assert_split(&stage, &stage.host, from, 25).await;

    outlast_the_step(&mut stage).await;
    stage.until_module("Proven=Unknown/OnProbation", "it serves 60% of the keys").await;
    until("the second step's keys", async || served_by(&stage.host, 0, "new"), |keys| *keys == share("canary", 60))
        .await;

    let late = (&share("canary", 60) - &share("canary", 25)).pop_first().unwrap();
    stage.put(&late, json!({"data": {"panicsIn": "new"}})).await;
    let module = stage.until_module("Ready=False/RolledBack", "too much for new").await;
    assert_has(&module["status"], json!({"active": {"id": good}, "probationStep": null}));
    assert_eq!(served_by(&stage.host, 0, "new"), share("canary", 60));
}

#[tokio::test]
async fn a_new_leader_goes_on_at_the_same_step_and_removing_the_steps_hands_over_every_key() {
    let mut stage = with_keys("canary-led", &electing("canary-led").each_ref().map(String::as_str)).await;
    stage.edit(in_steps(&["40%"])).await;
    let before = stage.until_module("Tried=True", "").await["status"]["probationStep"].take();
    let (next, _proxy) = standby(&stage, &[]).await;
    stage.host.stop().await;
    assert_split(&stage, &next, 0, 40).await;
    assert_eq!(stage.kube.get(MODULE, stage.name).await["status"]["probationStep"], before);

    stage.edit(json!({"probation": {"steps": null}})).await;
    until("every key", async || served_by(&next, 0, "new"), |keys| *keys == share("canary-led", 100)).await;
    stage.until_module("Proven=Unknown/OnProbation", "it becomes the last good revision").await;
}

#[tokio::test]
async fn a_crash_on_a_key_of_a_later_step_is_found_at_the_first() {
    let stage = with_keys("canary-early", &[]).await;
    let outside = (&share(stage.name, 100) - &share(stage.name, 25)).pop_last().unwrap();
    stage.put(&outside, json!({"data": {"panicsIn": "new"}})).await;
    let mut spec = in_steps(&["25%"]);
    spec["probation"]["period"] = json!("1ms");
    stage.edit(spec).await;
    stage.until_module("Ready=False/RolledBack", &format!("{outside}: in a dry run")).await;
    assert!(served_by(&stage.host, 0, "new").is_subset(&share(stage.name, 25)));
}

#[tokio::test]
async fn no_key_runs_in_two_revisions_at_once_on_the_way_through_the_steps() {
    let stage = with_keys("canary-busy", &[]).await;
    for key in share(stage.name, 100) {
        stage.put(&key, json!({"data": {"again": "100ms"}})).await;
    }
    let mut spec = in_steps(&["10%", "30%", "50%", "70%", "90%"]);
    spec["probation"]["period"] = json!("1ms");
    stage.edit(spec).await;
    let module = stage.until_module("Proven=True", "").await;
    assert_has(&module["status"], json!({"active": {"revision": {"config": {"tag": "new"}}}, "probationStep": null}));
    for key in share(stage.name, 100) {
        let said = stage.said(&key);
        let is_whole =
            |pair: &[Value]| pair[0]["at"] == "begin" && pair[1]["at"] == "end" && pair[0]["tag"] == pair[1]["tag"];
        assert!(said.chunks_exact(2).all(is_whole), "{said:?}");
        assert!(said.iter().map(|line| line["tag"] == "new").is_sorted() && said.last().unwrap()["tag"] == "new");
    }
}

#[tokio::test]
async fn a_revision_that_withdraws_a_permission_takes_every_key_since_the_old_one_could_serve_none() {
    let stage = with_keys("canary-narrowed", &[]).await;
    let mut spec = in_steps(&["25%"]);
    spec["permissions"] = json!([crate::support::stage::config_maps_in(stage.name)]);
    spec["permissions"][0]["verbs"] = json!(["get", "list"]);
    stage.edit(spec).await;
    stage.until_module("Proven=Unknown/OnProbation", "it takes no steps").await;
    until("every key", async || served_by(&stage.host, 0, "new"), |keys| *keys == share(stage.name, 100)).await;
}

#[tokio::test]
async fn steps_that_do_not_rise_are_refused_and_the_old_revision_serves_on() {
    let stage = with_keys("canary-refused", &[]).await;
    stage.edit(in_steps(&["50%", "5%"])).await;
    stage.until_module("Ready=False/InvalidSpec", "probation.steps must rise, but 5% follows 50%").await;
    stage.barrier().await;
    assert!(served_by(&stage.host, 0, "new").is_empty());
}
