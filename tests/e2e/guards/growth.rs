//! At ten times the usual size, the host's time and memory grow no faster than the job.
//!
//! This has a control plane of its own, since other tests list across all namespaces.

use futures::StreamExt;
use serde_json::{Value, json};

use super::code;
use super::rogue::{Rogue, config_map, nested, repeat};
use crate::support::kube::*;
use crate::support::stage::{Stage, start_plane};

/// Linear growth is 10, and quadratic 100.
const MAX_GROWTH: f64 = 25.0;
/// Less than this is lost in the clock's ticks and the allocator's habits.
const MIN_MEASURABLE: Cost = Cost { seconds: 0.05, megabytes: 4.0 };

/// For a size.
type Step = fn(usize) -> Value;

#[derive(Clone, Copy)]
struct Cost {
    seconds: f64,
    megabytes: f64,
}

/// In a new host, whose watches are filled and whose peak of memory is therefore the job's.
async fn cost(rogue: &mut Rogue, job: impl AsyncFnOnce(&Rogue)) -> Cost {
    rogue.run(&[json!({"do": "look"})]).await;
    rogue.stage.restart(&[]).await;
    rogue.run(&[json!({"do": "consult", "body": "0"})]).await;
    std::fs::write(format!("/proc/{}/clear_refs", rogue.host.process_id()), "5").unwrap();
    let (cpu, memory) = (rogue.cpu_seconds(), rogue.host.peak_megabytes());
    job(rogue).await;
    let after = rogue.cpu_seconds();
    let megabytes = rogue.host.peak_megabytes().saturating_sub(memory) as f64;
    Cost { seconds: after.0 + after.1 - cpu.0 - cpu.1, megabytes }
}

async fn compare(rogue: &mut Rogue, what: &str, usual: usize, job: impl AsyncFn(&Rogue, usize)) {
    let small = cost(rogue, async |rogue| job(rogue, usual).await).await;
    let large = cost(rogue, async |rogue| job(rogue, 10 * usual).await).await;
    let row = format!(
        "| {what} | {usual} | {:.2} s, {} MB | {:.2} s, {} MB |",
        small.seconds, small.megabytes, large.seconds, large.megabytes
    );
    println!("{row}");
    assert!(large.seconds <= MAX_GROWTH * small.seconds.max(MIN_MEASURABLE.seconds), "{row}");
    assert!(large.megabytes <= MAX_GROWTH * small.megabytes.max(MIN_MEASURABLE.megabytes), "{row}");
}

/// Returns once the reconcile has ended, with all that the host does after the guest.
async fn take(rogue: &Rogue, step: Value) {
    rogue.expect(&[(step, "ok", "")]).await;
    rogue.run(&[json!({"do": "look"})]).await;
}

#[tokio::test]
#[ignore = "slow: it repeats each job at two sizes"]
async fn ten_times_the_usual_size_costs_the_host_about_ten_times_as_much_at_most() {
    let plane = start_plane("guard-tenfold").await;
    let stage = Stage::on(Kube::of(&plane).await, "guard-tenfold", &[]).await;
    let spec = json!({"permissions": [{"points": ["rogue/any"]}], "limits": {"timeout": "10m"}});
    let rogue = &mut Rogue::on(stage, spec).await;
    rogue.add_reviewer("guard-tenfold-policy", json!({"point": "rogue/any"}), json!({})).await;
    let create = async |index: usize| {
        let labels = json!({"of": if index < 100 { "100" } else { "rest" }});
        let body = json!({"metadata": {"labels": labels}, "data": {"v": format!("{index:0>1024}")}});
        rogue.kube.create(CONFIG_MAP, &format!("guard-tenfold/c{index}"), body).await;
    };
    futures::stream::iter(0..1000).for_each_concurrent(16, create).await;

    let steps: [(&str, usize, Step); 7] = [
        (
            "Bytes of an object, written 10 times",
            100_000,
            |bytes| json!({"do": "create", "name": "x", "body": config_map("x", bytes), "options": {"dryRun": true}, "times": 10}),
        ),
        (
            "Values in an object, put to a policy 5 times",
            10_000,
            |values| json!({"do": "consult", "body": {"join": ["[", repeat("{n},", values), "0]"]}, "times": 5}),
        ),
        (
            "Levels of nesting in 200 lists, put to a policy 5 times",
            11,
            |depth| json!({"do": "consult", "body": {"join": ["[", {"repeat": [{"join": [nested(depth), ","]}, 200]}, "0]"]}, "times": 5}),
        ),
        (
            "Objects of 1 KiB in a list, read 50 times",
            100,
            |objects| json!({"do": "list", "selector": if objects == 100 { "of=100" } else { "of" }, "times": 50}),
        ),
        (
            "Values in a selector, read 20 times",
            200,
            |values| json!({"do": "list", "selector": {"join": ["of in (", repeat("v{n},", values), "v)"]}, "times": 20}),
        ),
        ("Tracked reads in a reconcile", 1000, |reads| json!({"do": "get", "name": "absent-{i}", "times": reads})),
        ("Writes in a reconcile", 100, |writes| json!({"do": "merge", "name": "c0", "body": {}, "batch": writes})),
    ];
    for (what, usual, step) in steps {
        compare(rogue, what, usual, async |rogue, size| take(rogue, step(size)).await).await;
    }

    let compile = async |rogue: &Rogue, kilobytes: usize| {
        let (name, source) = (format!("guard-{kilobytes}"), rogue.source(&code::with_functions(kilobytes, 66)).await);
        rogue.add_module(&name, json!({"source": source})).await;
        rogue.kube.until_message(MODULE, &name, "Ready=False/InvalidComponent", "not built for a world").await;
        rogue.kube.delete(MODULE, &name).await;
    };
    compare(rogue, "Kilobytes of code, compiled", 50, compile).await;

    rogue.edit(json!({"recording": {"passes": "All"}})).await;
    let record = async |rogue: &Rogue, reads| take(rogue, json!({"do": "get", "name": "c{i}", "times": reads})).await;
    compare(rogue, "Reads of 1 KiB in a recording", 100, record).await;
    assert!(!rogue.host.log().contains("too large to be recorded"));
}
