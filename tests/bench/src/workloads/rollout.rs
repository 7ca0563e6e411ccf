//! v1beta1 placements on simulated members until all are available, and then a rolling update of all.

use std::collections::HashSet;
use std::ops::Range;
use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::json;

use super::{Each, Side, growth, in_turn};
use crate::api::{Event, Watch, each, is_current, name};
use crate::figure::{Comparison, Figure, Target};
use crate::kubefleet;
use crate::lab::Lab;
use crate::members::{Hub, V1BETA1, application};
use crate::reports::keep_reporting;
use crate::sizes::FleetSize;

const EDIT: &str = "rolled-out";

#[derive(Debug)]
struct Run {
    seconds: f64,
    cpu: f64,
    megabytes: f64,
    /// What the operator had before the first placement.
    idle_megabytes: f64,
    requests: f64,
}

pub async fn against_kubefleet(lab: &Lab) -> Result<Vec<Figure>> {
    let size = lab.sizes.rollout;
    let [ours, theirs] = in_turn(lab, [Side::Host, Side::Go], async |side| one_run(lab, side, size).await).await?;
    let workload = &format!("{} placements rolled out to {} members", size.placements, size.members);
    let runs = Comparison { workload, ours: &ours, other: (kubefleet::NAME, &theirs) };
    Ok(vec![
        runs.both("CPU", "s", Target::Times(0.25), |run| run.cpu),
        runs.both("peak memory", "MB", Target::Times(0.5), |run| run.megabytes),
        runs.both("time", "s", Target::Times(0.5), |run| run.seconds),
        runs.both("requests", "", Target::None, |run| run.requests),
    ])
}

pub async fn at_ten_times(lab: &Lab) -> Result<Vec<Figure>> {
    let base @ FleetSize { members, placements, objects } = lab.sizes.growth;
    let sizes = [
        base,
        FleetSize { members: 10 * members, ..base },
        FleetSize { placements: 10 * placements, ..base },
        FleetSize { objects: 10 * objects, ..base },
    ];
    let per_object = async |size: FleetSize| {
        let run = one_run(lab, Side::Host, size).await?;
        Ok(Each::of(size.members * size.placements * size.objects, run.cpu, run.megabytes - run.idle_megabytes))
    };
    let [small, larger @ ..] = in_turn(lab, sizes, per_object).await?;
    let figures = |(what, large): (&str, &Vec<Each>)| {
        growth(&format!("Ten times the {what}, v1beta1"), "delivered object", large, &small)
    };
    Ok(["members", "placements", "objects"].into_iter().zip(&larger).flat_map(figures).collect())
}

/// Returns once the placements of these numbers have said that the snapshot of this index is available everywhere.
pub async fn until_available(statuses: &mut Watch, placements: Range<usize>, index: usize) -> Result<Instant> {
    let (index, count) = (index.to_string(), placements.len());
    let mut left: HashSet<_> = placements.map(application).collect();
    let is_news = |event: &Event| {
        event.object["status"]["observedResourceIndex"] == index
            && is_current(&event.object, V1BETA1.done)
            && left.remove(name(&event.object))
    };
    statuses.count(count, is_news).await
}

async fn one_run(lab: &Lab, side: Side, size: FleetSize) -> Result<Run> {
    let FleetSize { members, placements, objects } = size;
    // Both sides get the CRDs from a host, so that the server validates the same schemas.
    let plane = lab.plane("rollout").await?;
    V1BETA1.install_hub(lab, &plane, &kubefleet::same_hub_concurrency()).await?;
    let operator = match side {
        Side::Host => V1BETA1.start_hub(lab, &plane).await?,
        Side::Go => kubefleet::start_hub_agent(lab, &plane)?,
    };
    let hub = Hub::run_by(operator, &V1BETA1, plane, members).await?;
    let (api, operator) = (&hub.plane.api, &hub.host);
    each(placements, async |number| hub.create_application_of(objects, number).await).await?;
    let (works, mut statuses) = (api.brief().watch(&V1BETA1.works()).await?, api.watch(&V1BETA1.placements()).await?);
    operator.until_still().await?;

    let (requests, idle_megabytes) = (operator.requests("").await?, operator.resident_megabytes()?);
    let (cpu, began) = (operator.cpu_seconds()?, Instant::now());
    let roll_out = async {
        let spec = json!({"strategy": {"rollingUpdate": {"unavailablePeriodSeconds": 1}}});
        each(placements, async |number| hub.place(number, spec.clone()).await).await?;
        until_available(&mut statuses, 0..placements, 0).await?;
        each(placements, async |number| hub.edit(number, EDIT).await).await?;
        until_available(&mut statuses, 0..placements, 1).await
    };
    let ended = tokio::select! {
        ended = roll_out => ended?,
        Err(error) = keep_reporting(api, works, objects) => return Err(error),
    };
    operator.until_still().await?;
    let (cpu, megabytes) = (operator.cpu_seconds()? - cpu, operator.peak_megabytes()?);
    let requests = operator.requests("").await? - requests;

    let works = api.list(&V1BETA1.works()).await?;
    ensure!(works.len() == members * placements, "there are {} Works", works.len());
    for work in &works {
        let manifests = work["spec"]["workload"]["manifests"].as_array().map_or(&[][..], Vec::as_slice);
        let is_edited = manifests.iter().any(|manifest| manifest["data"]["edit"] == EDIT);
        ensure!(manifests.len() == objects && is_edited && is_current(work, "Available"), "wrong: {work}");
    }
    Ok(Run { seconds: (ended - began).as_secs_f64(), cpu, megabytes, idle_megabytes, requests })
}
