//! Steady changes, with and without a swap among them.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::deployments::{self, CONFIG_MAPS};
use super::in_turn;
use crate::api::until;
use crate::figure::{Comparison, Figure, Target};
use crate::lab::{Lab, MODULES, distinct};
use crate::samples::Samples;

const BETWEEN_CHANGES: Duration = Duration::from_millis(10);

#[derive(Debug)]
struct Run {
    wait_p99: f64,
    latency_p99: f64,
    lists: f64,
}

pub async fn run(lab: &Lab) -> Result<Vec<Figure>> {
    let (plane, count, wasm) = (lab.plane("swap").await?, lab.sizes.deployments, lab.guest("bench-settings")?);
    let (api, host) = (&plane.api, lab.start_host(&plane, &[])?);
    // Each is then stored and compiled. The last serves, and the host holds none of those that it is swapped to.
    for number in 0..lab.runs + 2 {
        lab.deploy(&plane, "settings", &distinct(&wasm, number), &json!({"stamp": true})).await?;
    }
    host.stop().await?;
    deployments::create(api, count).await?;
    let mut watch = api.brief().watch(CONFIG_MAPS).await?;
    let host = lab.start_host(&plane, &[])?;
    watch.count(count, |event| event.is_new).await?;

    let (mut replicas, mut swaps) = (1, 0);
    let numbers: Vec<_> = (0..count).step_by(count / lab.sizes.changes).take(lab.sizes.changes).collect();
    // The server cannot tell these from the lists of metadata that check each watch.
    let listed = async || {
        anyhow::Ok(host.metric("wasmfleet_relists_total", "").await? + host.metric("wasmfleet_watches", "").await?)
    };
    let one_run = async |with_swap: bool| {
        host.until_still().await?;
        let (lists, reconciles) = (listed().await?, host.reconciles("settings").await?);
        let swap = async {
            if !with_swap {
                return Ok(());
            }
            tokio::time::sleep(BETWEEN_CHANGES * numbers.len() as u32 / 10).await;
            let source = json!({"stored": {"digest": wasmfleet_sandbox::digest(&distinct(&wasm, swaps))}});
            swaps += 1;
            api.patch(&format!("{MODULES}/settings"), &json!({"spec": {"source": source}})).await
        };
        replicas += 1;
        let changes = deployments::change(api, &mut watch, &numbers, replicas, BETWEEN_CHANGES);
        let (changes, ()) = tokio::try_join!(changes, swap)?;
        if with_swap {
            until("the swap", async || Ok(host.metric("wasmfleet_swaps_total", "").await? >= swaps as f64)).await?;
            until("its reconciles", async || Ok(host.reconciles("settings").await? >= reconciles + count as f64))
                .await?;
        }
        let waits: Option<Samples> = changes.iter().map(|change| change.wait).collect();
        Ok(Run {
            wait_p99: waits.context("an update had no stamp")?.percentile(99),
            latency_p99: Samples::from_iter(changes.iter().map(|change| change.latency)).percentile(99),
            lists: listed().await? - lists,
        })
    };
    let [swapped, steady] = in_turn(lab, [true, false], one_run).await?;
    ensure!(host.metric("wasmfleet_compilations_total", "").await? == 0.0, "the code was not compiled beforehand");
    deployments::check(api, count).await?;

    let runs = Comparison { workload: "A swap under load", ours: &swapped, other: ("no swap", &steady) };
    Ok(vec![
        runs.both("p99 wait for a reconcile", "ms", Target::Above(20.0), |run| run.wait_p99),
        runs.both("p99 of a whole change", "ms", Target::None, |run| run.latency_p99),
        runs.ours("new lists", "", Target::AtMost(0.0), |run| run.lists),
    ])
}
