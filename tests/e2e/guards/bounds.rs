//! Nothing piles up in a host that lives long: compiled code, series, or what it keeps for a Module.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use super::memory::own_megabytes;
use super::rogue::Rogue;
use crate::support::host::http_get;
use crate::support::kube::{CONFIG_MAP, MODULE};
use crate::support::stage::Stage;
use crate::support::{scratch, until};

/// A sparse file, so it takes no room on the disk.
fn plant(path: &Path, megabytes: u64, hours_old: u64) {
    let (file, then) = (fs::File::create(path).unwrap(), SystemTime::now() - Duration::from_secs(3600 * hours_old));
    file.set_len(megabytes << 20).unwrap();
    file.set_times(fs::FileTimes::new().set_accessed(then).set_modified(then)).unwrap();
}

fn files(dir: &Path) -> BTreeSet<PathBuf> {
    fs::read_dir(dir).unwrap().map(|file| file.unwrap().path()).collect()
}

#[tokio::test]
async fn the_compile_cache_stays_under_its_size_and_keeps_what_was_used_last() {
    let dir = scratch("bounded-cache");
    let entry = |number: u8| dir.join(format!("sha256-{number:064x}-{number:016x}.cwasm"));
    let (notes, abandoned) = (dir.join("notes.txt"), entry(9).with_extension("cwasm.abcd1234.partial"));
    for (path, megabytes, hours_old) in
        [(&entry(1), 600, 3), (&entry(2), 600, 2), (&notes, 2000, 9), (&abandoned, 1, 1)]
    {
        plant(path, megabytes, hours_old);
    }
    let mut stage = Stage::empty("bounded-cache", &["--cache-dir", dir.to_str().unwrap()]).await;
    let planted = BTreeSet::from([entry(2), notes.clone()]);
    assert_eq!(files(&dir), planted);

    stage.add_puppet("bounded-cache", json!({})).await;
    let puppet = files(&dir).difference(&planted).next().unwrap().clone();
    // Written before the other entry, and used after it.
    let long_ago = SystemTime::now() - Duration::from_secs(36_000);
    fs::File::open(&puppet)
        .unwrap()
        .set_times(fs::FileTimes::new().set_accessed(long_ago).set_modified(long_ago))
        .unwrap();
    stage.restart(&[]).await;
    stage.barrier().await;
    plant(&entry(3), 400, 1);
    stage.flags.push("--cache-size=100Mi".into());
    stage.restart(&[]).await;
    stage.barrier().await;
    assert_eq!(files(&dir), BTreeSet::from([puppet, notes]));
    assert_eq!(stage.host.metric("wasmfleet_compilations_total", "").await, Some(0.0));
}

fn metrics() -> Value {
    json!([
        {"name": "rogue_total", "type": "counter", "help": "h", "labels": ["name"]},
        {"name": "rogue_seconds", "type": "histogram", "help": "h", "labels": ["name"], "buckets": [1]},
    ])
}

/// Steps that measure both metrics.
fn measure(label: &str, times: usize) -> [Value; 2] {
    ["rogue_total", "rogue_seconds"]
        .map(|name| json!({"do": "measure", "name": name, "labels": [label], "times": times}))
}

async fn counts(rogue: &Rogue, label: &str) -> [Option<f64>; 2] {
    let label = format!("name=\"{label}\"");
    [rogue.host.metric("rogue_total", &label).await, rogue.host.metric("rogue_seconds_count", &label).await]
}

#[tokio::test]
async fn the_series_of_objects_that_have_gone_make_room_and_expire_while_live_ones_keep_their_values() {
    let rogue = Rogue::new("bounded-series", &[], json!({"config": {"describe": {"metrics": metrics()}}})).await;
    rogue.run_as("live", &measure("live", 3)).await;
    rogue.run_as("many", &measure("many-{i}", 1999)).await;
    let live = counts(&rogue, "live").await;
    assert!(live[0] >= Some(3.0), "{live:?}");
    rogue.kube.delete(CONFIG_MAP, "bounded-series/many").await;

    let measure_anew = async || {
        rogue.run_as("new", &measure("new", 1)).await;
        counts(&rogue, "new").await
    };
    until("a new object to get series", measure_anew, |counts| counts.iter().all(Option::is_some)).await;
    rogue.kube.delete(CONFIG_MAP, "bounded-series/new").await;
    until("its series to go", async || counts(&rogue, "new").await, |counts| *counts == [None, None]).await;
    assert_eq!(counts(&rogue, "live").await, live);
}

/// The series that have `word` in their name or labels.
async fn series_with(rogue: &Rogue, word: &str) -> Vec<String> {
    let (_, scrape) = http_get(&rogue.host.metrics, "/metrics").await.unwrap();
    scrape.lines().filter(|line| !line.starts_with('#') && line.contains(word)).map(Into::into).collect()
}

/// A revision whose controller, alias, policy, point and series all have this name. Each reconcile asks its own policy.
async fn revision_named(rogue: &Rogue, name: &str) -> Value {
    let controller = json!({
        "name": name,
        "primary": {"apiVersion": "v1", "kind": "ConfigMap"},
        "namespaces": [rogue.name],
        "selector": "rogue",
        "metricsAlias": {"prefix": "aliased", "controller": name},
    });
    let point = format!("{}/{name}", rogue.name);
    let describe = json!({
        "controllers": [controller],
        "policies": [name],
        "points": [{"name": point, "schema": {}}],
        "metrics": metrics(),
    });
    let mut steps = measure(&format!("{name}-{{i}}"), 100).to_vec();
    steps.push(json!({"do": "consult", "name": point, "body": "0"}));
    let spec = json!({
        "config": {"describe": describe, "steps": steps},
        "permissions": [{"points": [point]}],
        "policies": [{"name": name, "point": point}],
        "probation": {"period": "1ms"},
        "logLevel": "Warn",
        "recording": {"passes": "All"},
    });
    rogue.spec(rogue.name, spec).await
}

async fn until_reviewed(rogue: &Rogue, policy: &str) {
    let labels = format!("policy=\"{policy}\",verdict=\"allow\"");
    let reviews = async || rogue.host.metric("wasmfleet_policy_reviews_total", &labels).await;
    until("a review", reviews, |reviews| *reviews >= Some(1.0)).await;
}

#[tokio::test]
async fn the_series_of_a_controller_and_of_a_policy_go_with_the_last_revision_that_has_them() {
    let rogue = Rogue::new("bounded-swaps", &[], json!({})).await;
    rogue.run(&[]).await;
    // The revision before the active one may stay loaded.
    for name in ["former", "middle", "latter"] {
        rogue.edit(revision_named(&rogue, name).await).await;
        until_reviewed(&rogue, name).await;
        rogue.until_module("Proven=True", "").await;
    }
    until("the former's series to go", async || series_with(&rogue, "\"former\"").await, Vec::is_empty).await;
    for name in ["controller_runtime_reconcile_total", "aliased_reconcile_total", "wasmfleet_policy_reviews_total"] {
        assert!(rogue.host.metric(name, "\"latter\"").await >= Some(1.0), "{name}");
    }
}

#[tokio::test]
async fn modules_that_are_created_swapped_and_deleted_leave_no_series_and_no_memory_behind() {
    // This one stays, and shares its metrics with those that come and go.
    let rogue = Rogue::new("bounded-churn", &[], json!({"config": {"describe": {"metrics": metrics()}}})).await;
    rogue.run(&measure("stays", 1)).await;
    // The others have the same key, and would take its steps too.
    rogue.run(&[]).await;
    let (before, stays) = (own_megabytes(&rogue.host), counts(&rogue, "stays").await);
    assert!(stays[0] >= Some(1.0), "{stays:?}");
    let mut peak = 0;
    for round in 0..3 {
        let names: Vec<_> = (0..8).map(|index| format!("churned-{round}-{index}")).collect();
        let live = async |name: &String| {
            rogue.add_module(name, revision_named(&rogue, name).await).await;
            until_reviewed(&rogue, name).await;
            let renamed = format!("{name}-renamed");
            rogue.kube.patch(MODULE, name, json!({"spec": revision_named(&rogue, &renamed).await})).await;
            until_reviewed(&rogue, &renamed).await;
        };
        futures::future::join_all(names.iter().map(live)).await;
        peak = peak.max(own_megabytes(&rogue.host));
        for name in &names {
            rogue.kube.delete(MODULE, name).await;
        }
    }
    until("their series to go", async || series_with(&rogue, "churned").await, Vec::is_empty).await;
    assert_eq!(counts(&rogue, "stays").await, stays);
    let after = until("the memory to return", async || own_megabytes(&rogue.host), |now| *now <= before + 10).await;
    println!("megabytes before, at the peak and after: {before}, {peak}, {after}");
}
