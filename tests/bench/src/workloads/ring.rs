//! Controllers that pass a counter from namespace to namespace. The benchmark closes the ring, to time each round.

use std::fs;
use std::time::Instant;

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt};
use serde_json::json;

use super::{GO, Side, in_turn};
use crate::api::{each, until};
use crate::figure::{Comparison, Figure, Target};
use crate::lab::{Lab, Plane, distinct};
use crate::operator::Operator;
use crate::samples::Samples;

/// They open connections and fill caches.
const UNTIMED_ROUNDS: usize = 2;

#[derive(Debug)]
struct Run {
    megabytes: f64,
    round_ms: f64,
}

fn namespace(number: usize) -> String {
    format!("ring-{number}")
}

fn config_maps(number: usize) -> String {
    format!("/api/v1/namespaces/{}/configmaps", namespace(number))
}

pub async fn run(lab: &Lab) -> Result<Vec<Figure>> {
    let (plane, size) = (lab.plane("ring").await?, lab.sizes.ring);
    let api = &plane.api;
    let furnish = async |number| {
        api.create_namespace(&namespace(number)).await?;
        api.create(&config_maps(number), &json!({"metadata": {"name": "counter"}, "data": {"count": "0"}})).await
    };
    each(size + 1, furnish).await?;
    install(lab, &plane).await?;
    let copies = lab.empty_folder("copies")?;
    (0..size).try_for_each(|number| fs::copy(&lab.programs.baseline, copies.join(namespace(number))).map(drop))?;

    let (mut watch, mut count) = (api.watch(&config_maps(size)).await?, 0);
    let one_run = async |side| {
        let start_go = |number| {
            let flags = [format!("--from={}", namespace(number)), format!("--to={}", namespace(number + 1))];
            lab.start_baseline(&copies.join(namespace(number)), &plane, &[&flags[0], &flags[1], "ring"])
        };
        let operators = match side {
            Side::Host => vec![lab.start_host(&plane, &[])?],
            Side::Go => (0..size).map(start_go).collect::<Result<_>>()?,
        };
        let mut rounds = Vec::new();
        for round in 0..UNTIMED_ROUNDS + lab.sizes.rounds {
            count += 1;
            let (began, data) = (Instant::now(), json!({"count": count.to_string()}));
            api.patch(&format!("{}/counter", config_maps(0)), &json!({"data": data})).await?;
            let ended = watch.count(1, |event| event.object["data"] == data).await?;
            rounds.extend((round >= UNTIMED_ROUNDS).then_some((ended - began).as_secs_f64() * 1e3));
        }
        let megabytes = operators.iter().map(Operator::resident_megabytes).sum::<Result<_>>()?;
        let counters = api.list("/api/v1/configmaps?fieldSelector=metadata.name%3Dcounter").await?;
        let at_count = counters.iter().filter(|counter| counter["data"]["count"] == count.to_string().as_str());
        ensure!(at_count.count() == size + 1, "not every counter is {count}");
        futures::future::try_join_all(operators.into_iter().map(Operator::stop)).await?;
        Ok(Run { megabytes, round_ms: Samples::from_iter(rounds).median() })
    };
    let [ours, go] = in_turn(lab, [Side::Host, Side::Go], one_run).await?;
    fs::remove_dir_all(copies)?;

    let runs = Comparison { workload: &format!("A ring of {size} controllers"), ours: &ours, other: (GO, &go) };
    Ok(vec![
        runs.both("resident memory", "MB", Target::Times(0.07), |run| run.megabytes),
        runs.both("a round", "ms", Target::WithinSpread, |run| run.round_ms),
    ])
}

async fn install(lab: &Lab, plane: &Plane) -> Result<()> {
    let (host, wasm, size) = (lab.start_host(plane, &[])?, lab.guest("bench-ring")?, lab.sizes.ring);
    let deploy = async |number| {
        let config = json!({"from": namespace(number), "to": namespace(number + 1)});
        lab.deploy(plane, &namespace(number), &distinct(&wasm, number), &config).await
    };
    futures::stream::iter(0..size).map(Ok).try_for_each_concurrent(4, &deploy).await?;
    until("a reconcile of each", async || Ok(host.reconciles("ring").await? >= size as f64)).await?;
    host.stop().await
}
