//! A fleet of the shape that KubeFleet publishes figures for, with a tenth of its placements.

use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::json;

use super::rollout::until_available;
use super::{a_tenth, in_turn};
use crate::api::{each, is_current, until};
use crate::figure::{Comparison, Figure, Target};
use crate::lab::Lab;
use crate::members::{Hub, V1BETA1, member};
use crate::operator::Operator;
use crate::reports::keep_reporting;
use crate::sizes::FleetSize;

/// Each placement picks the members of one.
const GROUPS: usize = 10;
/// The longest period that the API allows, so that no member counts as silent during a run.
const HEARTBEAT_PERIOD_SECONDS: u16 = 600;
/// A heartbeat that is dated this far ahead keeps a member eligible for the whole run.
const SECONDS_AHEAD: usize = 3600;

#[derive(Debug)]
struct Cost {
    seconds: f64,
    cpu: f64,
    megabytes: f64,
}

impl Cost {
    /// It waits for the reconciles that follow the end.
    async fn of(host: &Operator, cpu_before: f64, began: Instant, ended: Instant) -> Result<Self> {
        host.until_still().await?;
        let (seconds, cpu) = ((ended - began).as_secs_f64(), host.cpu_seconds()? - cpu_before);
        Ok(Self { seconds, cpu, megabytes: host.peak_megabytes()? })
    }
}

/// The hub after a batch of placements.
#[derive(Debug)]
struct Stage {
    batch: Cost,
    restart: Cost,
}

pub async fn run(lab: &Lab) -> Result<Vec<Figure>> {
    let size @ FleetSize { members, placements, .. } = lab.sizes.scale;
    let [runs] = in_turn(lab, [()], async |()| one_run(lab, size).await).await?;
    let (first, last): (Vec<_>, Vec<_>) = runs.into_iter().unzip();
    let (batch, picked) = (a_tenth(placements), members / GROUPS);
    let workload = &format!("{placements} placements, each on {picked} of {members} members");
    let runs = Comparison { workload, ours: &last, other: ("a tenth", &first) };
    Ok(vec![
        runs.both(&format!("CPU for the latest {batch}"), "s", Target::Times(1.2), |stage| stage.batch.cpu),
        runs.both(&format!("time for the latest {batch}"), "s", Target::None, |stage| stage.batch.seconds),
        runs.both("peak memory", "MB", Target::None, |stage| stage.batch.megabytes),
        runs.both("CPU for a restart", "s", Target::None, |stage| stage.restart.cpu),
        runs.both("time for a restart", "s", Target::None, |stage| stage.restart.seconds),
        runs.both("peak memory of a restart", "MB", Target::None, |stage| stage.restart.megabytes),
    ])
}

/// Returns the stages after the first batch and after the last.
async fn one_run(lab: &Lab, size: FleetSize) -> Result<(Stage, Stage)> {
    let FleetSize { members, placements, objects } = size;
    let hub = Hub::installed(&V1BETA1, lab, lab.plane("scale").await?, 0).await?;
    hub.join(members, HEARTBEAT_PERIOD_SECONDS).await?;
    let api = hub.plane.api.clone();
    let prepare = async |number: usize| {
        let labels = json!({"metadata": {"labels": {"group": (number % GROUPS).to_string()}}});
        api.brief().patch(&format!("{}/{}", V1BETA1.members(), member(number)), &labels).await?;
        hub.send_heartbeat(number, SECONDS_AHEAD).await
    };
    each(members, prepare).await?;
    each(placements, async |number| hub.create_application_of(objects, number).await).await?;

    let (batch, picked) = (a_tenth(placements), members / GROUPS);
    let works = api.brief().watch(&V1BETA1.works()).await?;
    let fill = async {
        let cost = place(&hub, 0, batch).await?;
        let (hub, restarted) = restart(lab, hub, batch * picked).await?;
        let first = Stage { batch: cost, restart: restarted };
        let last = placements - batch;
        for from in (batch..last).step_by(batch) {
            place(&hub, from, batch).await?;
        }
        let cost = place(&hub, last, batch).await?;
        let (_hub, restarted) = restart(lab, hub, placements * picked).await?;

        let works = api.list(&V1BETA1.works()).await?;
        ensure!(works.len() == placements * picked, "there are {} Works", works.len());
        ensure!(works.iter().all(|work| is_current(work, "Available")), "a Work is not available");
        Ok((first, Stage { batch: cost, restart: restarted }))
    };
    tokio::select! {
        stages = fill => stages,
        Err(error) = keep_reporting(&api, works, objects) => Err(error),
    }
}

/// Makes so many placements at once, and waits until they are available.
async fn place(hub: &Hub, from: usize, count: usize) -> Result<Cost> {
    let mut statuses = hub.plane.api.watch(&V1BETA1.placements()).await?;
    hub.host.until_still().await?;
    let (cpu, began) = (hub.host.cpu_seconds()?, Instant::now());
    let place = async |offset: usize| {
        let number = from + offset;
        let term = json!({"labelSelector": {"matchLabels": {"group": (number % GROUPS).to_string()}}});
        let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"clusterSelectorTerms": [term]}});
        hub.place(number, json!({"policy": {"affinity": {"clusterAffinity": required}}})).await
    };
    each(count, place).await?;
    let ended = until_available(&mut statuses, from..from + count, 0).await?;
    let cost = Cost::of(&hub.host, cpu, began, ended).await?;
    eprintln!("{} placements: {cost:.3?}", from + count);
    Ok(cost)
}

/// Until every binding has had its reconcile.
async fn restart(lab: &Lab, mut hub: Hub, bindings: usize) -> Result<(Hub, Cost)> {
    hub.host.stop().await?;
    hub.host = V1BETA1.start_hub(lab, &hub.plane).await?;
    let all_passed = async || Ok(hub.host.reconciles("cluster-works").await? >= bindings as f64);
    until("a reconcile of every binding", all_passed).await?;
    let cost = Cost::of(&hub.host, 0.0, hub.host.started, Instant::now()).await?;
    Ok((hub, cost))
}
