//! Deployments each get an owned ConfigMap, and then all change. Then a restart, and single changes.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;

use super::deployments::{self, CONFIG_MAPS};
use super::{Each, GO, Side, a_tenth, growth, in_turn};
use crate::api::{Watch, each, until};
use crate::figure::{Comparison, Figure, Target};
use crate::lab::{Lab, Plane};
use crate::operator::Operator;
use crate::samples::Samples;

/// From the end of one to the next, so that the system is idle on a slow machine too.
const BETWEEN_CHANGES: Duration = Duration::from_millis(15);
const TIMED_SCRAPES: usize = 50;

#[derive(Debug, Default)]
struct Run {
    cpu: f64,
    seconds: f64,
    megabytes: f64,
    each: Each,
    restart: Restart,
    change_ms: [f64; 2],
    /// Milliseconds until the Module serves, with a warm and with an empty compile cache.
    starts: [f64; 2],
}

#[derive(Debug, Default)]
struct Restart {
    cpu: f64,
    seconds: f64,
    writes: f64,
}

pub async fn run(lab: &Lab) -> Result<Vec<Figure>> {
    let all = lab.sizes.deployments;
    let sides = [(Side::Host, all), (Side::Go, all), (Side::Host, a_tenth(all))];
    let [ours, go, small] = in_turn(lab, sides, async |(side, count)| one_run(lab, side, count).await).await?;
    let title = format!("{all} Deployments");
    let runs = |workload| Comparison { workload, ours: &ours, other: (GO, &go) };
    let (filling, restart, idle, start) =
        (runs(&title), runs("Restart"), runs("One change"), runs("Start of the host"));
    let mut figures = vec![
        filling.both("CPU", "s", Target::Times(0.7), |run| run.cpu),
        filling.both("time", "s", Target::Times(1.0), |run| run.seconds),
        filling.both("peak memory", "MB", Target::Times(0.4), |run| run.megabytes),
        restart.both("writes", "", Target::AtMost(0.0), |run| run.restart.writes),
        restart.both("CPU", "s", Target::Times(1.0), |run| run.restart.cpu),
        restart.both("time", "s", Target::Times(1.0), |run| run.restart.seconds),
        idle.both("median", "ms", Target::None, |run| run.change_ms[0]),
        idle.both("p99", "ms", Target::WithinSpread, |run| run.change_ms[1]),
        start.ours("warm compile cache", "ms", Target::None, |run| run.starts[0]),
        start.ours("cold", "ms", Target::None, |run| run.starts[1]),
    ];
    let [large, small] = [&ours, &small].map(|runs| runs.iter().map(|run| run.each).collect::<Vec<_>>());
    figures.extend(growth("Ten times the objects", "Deployment", &large, &small));
    Ok(figures)
}

/// The same Deployments, with the baseline's own Reconciler as the guest.
pub async fn run_ported(lab: &Lab) -> Result<Vec<Figure>> {
    let (wasm, count) = (lab.build("tests/bench/guests/settings-go", &[]).await?, lab.sizes.deployments);
    let one_run = async |side| {
        let plane = lab.plane("ported").await?;
        if side == Side::Host {
            let host = lab.start_host(&plane, &[])?;
            lab.deploy(&plane, "settings", &wasm, &json!({})).await?;
            host.stop().await?;
        }
        let (run, _watch) = fill(lab, &plane, side, count).await?;
        deployments::check(&plane.api, count).await.map(|()| run)
    };
    let [ours, go] = in_turn(lab, [Side::Host, Side::Go], one_run).await?;
    let workload = &format!("{count} Deployments, with Go's Reconciler as a guest");
    let runs = Comparison { workload, ours: &ours, other: (GO, &go) };
    Ok(vec![
        runs.both("CPU", "s", Target::Times(2.5), |run| run.cpu),
        runs.both("time", "s", Target::None, |run| run.seconds),
        runs.both("peak memory", "MB", Target::None, |run| run.megabytes),
    ])
}

fn start(lab: &Lab, plane: &Plane, side: Side) -> Result<Operator> {
    match side {
        Side::Host => lab.start_host(plane, &[]),
        Side::Go => lab.start_baseline(&lab.programs.baseline, plane, &["settings"]),
    }
}

/// Creates the Deployments, starts the operator, scales them all, and stops it. The watch is that of the ConfigMaps.
async fn fill(lab: &Lab, plane: &Plane, side: Side, count: usize) -> Result<(Run, Watch)> {
    let (api, mut run) = (&plane.api, Run::default());
    deployments::create(api, count).await?;
    let mut watch = api.brief().watch(CONFIG_MAPS).await?;
    let operator = start(lab, plane, side)?;
    watch.count(count, |event| event.is_new).await?;
    each(count, async |number| deployments::scale(api, number, 2).await).await?;
    run.seconds = (watch.count(count, |event| !event.is_new).await? - operator.started).as_secs_f64();
    operator.until_still().await?;
    (run.cpu, run.megabytes) = (operator.cpu_seconds()?, operator.peak_megabytes()?);
    operator.stop().await.map(|()| (run, watch))
}

async fn one_run(lab: &Lab, side: Side, count: usize) -> Result<Run> {
    let plane = lab.plane("settings").await?;
    let api = &plane.api;
    let (starts, empty) = if side == Side::Host { install(lab, &plane).await? } else { Default::default() };
    let (mut run, mut watch) = fill(lab, &plane, side, count).await?;
    run.starts = starts;
    run.each = Each::of(count, run.cpu - empty[0], run.megabytes - empty[1]);

    if count == lab.sizes.deployments {
        let operator;
        (operator, run.restart) = restart(lab, &plane, side, count).await?;
        let mut changes = Vec::new();
        for number in 0..lab.sizes.changes {
            tokio::time::sleep(BETWEEN_CHANGES).await;
            changes.extend(deployments::change(api, &mut watch, &[number], 3, Duration::ZERO).await?);
        }
        let latencies: Samples = changes.iter().map(|change| change.latency).collect();
        run.change_ms = [latencies.median(), latencies.percentile(99)];
        operator.stop().await?;
    }
    deployments::check(api, count).await.map(|()| run)
}

/// Returns the times to start, and the CPU and memory of a host that has no objects yet.
async fn install(lab: &Lab, plane: &Plane) -> Result<([f64; 2], [f64; 2])> {
    let host = lab.start_host(plane, &[])?;
    lab.deploy(plane, "settings", &lab.guest("bench-settings")?, &json!({})).await?;
    host.stop().await?;
    let (mut starts, mut empty) = ([0.0; 2], [0.0; 2]);
    for (index, cache) in [(1, lab.empty_folder("cold")?), (0, lab.compile_cache())] {
        let host = lab.start_host(plane, &[&format!("--cache-dir={}", cache.display())])?;
        host.until_modules_serve(1).await?;
        starts[index] = host.started.elapsed().as_secs_f64() * 1e3;
        host.until_still().await?;
        empty = [host.cpu_seconds()?, host.peak_megabytes()?];
        host.stop().await?;
    }
    Ok((starts, empty))
}

/// Until every key has had its reconcile. Only the operator's metrics tell that, so the CPU of serving them is taken off.
async fn restart(lab: &Lab, plane: &Plane, side: Side, count: usize) -> Result<(Operator, Restart)> {
    let writes_before = plane.api.requests(is_write).await?;
    let (operator, mut scrapes) = (start(lab, plane, side)?, 0);
    let all_passed = async || {
        scrapes += 1;
        Ok(operator.reconciles("settings").await? >= count as f64)
    };
    until("a reconcile of every key", all_passed).await?;
    let seconds = (Instant::now() - operator.started).as_secs_f64();
    operator.until_still().await?;
    let cpu = operator.cpu_seconds()?;
    for _ in 0..TIMED_SCRAPES {
        operator.reconciles("settings").await?;
    }
    let scraping = (operator.cpu_seconds()? - cpu) * f64::from(scrapes) / TIMED_SCRAPES as f64;
    let writes = plane.api.requests(is_write).await? - writes_before;
    Ok((operator, Restart { cpu: cpu - scraping, seconds, writes }))
}

/// The API server keeps a Lease of its own, and a review of access or identity stores nothing.
fn is_write(labels: &str) -> bool {
    ["POST", "PUT", "PATCH", "APPLY", "DELETE"].iter().any(|verb| labels.contains(&format!("verb=\"{verb}")))
        && !["resource=\"leases\"", "reviews\""].iter().any(|resource| labels.contains(resource))
}
