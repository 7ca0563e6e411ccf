//! Simulated members send heartbeats to a hub that has placements.

use anyhow::Result;
use serde_json::json;

use super::in_turn;
use crate::api::{each, is_true, until};
use crate::figure::{Comparison, Figure, Target};
use crate::lab::Lab;
use crate::members::{Hub, MEMBERS, PLACEMENTS, member, send_heartbeat};

const PLACED: usize = 5;

#[derive(Debug)]
struct Run {
    cpu_ms: f64,
    placement_reconciles: f64,
}

pub async fn run(lab: &Lab) -> Result<Vec<Figure>> {
    let (few, heartbeats) = (lab.sizes.members, lab.sizes.heartbeats);
    let hubs = [hub_with_placements(lab, "many", few * 10).await?, hub_with_placements(lab, "few", few).await?];
    let mut second = 0;
    let one_run = async |members: usize| {
        let Hub { host, plane } = &hubs[usize::from(members == few)];
        let placement_reconciles =
            async || anyhow::Ok(host.reconciles("deliver").await? + host.reconciles("gather").await?);
        let (mut mirrored, reconciles) = (plane.api.brief().watch(MEMBERS).await?, placement_reconciles().await?);
        let cpu = host.cpu_seconds()?;
        // In waves that the hub must have mirrored, so that no two heartbeats share a reconcile.
        for first in (0..heartbeats).step_by(few) {
            second += 1;
            each(few, async |number| send_heartbeat(&plane.api, (first + number) % members, second).await).await?;
            mirrored.count(few, |_| true).await?;
        }
        host.until_still().await?;
        let cpu_ms = (host.cpu_seconds()? - cpu) * 1e3 / heartbeats as f64;
        Ok(Run { cpu_ms, placement_reconciles: placement_reconciles().await? - reconciles })
    };
    let [many, fewer] = in_turn(lab, [few * 10, few], one_run).await?;

    let (workload, other) = (&format!("Heartbeats of {} members", few * 10), &format!("{few} members"));
    let runs = Comparison { workload, ours: &many, other: (other, &fewer) };
    let megabytes = hubs[0].host.peak_megabytes()?;
    Ok(vec![
        runs.ours("placement reconciles", "", Target::AtMost(0.0), |run| run.placement_reconciles),
        runs.both("CPU per heartbeat", "ms", Target::Times(1.2), |run| run.cpu_ms),
        runs.ours("peak memory", "MB", Target::None, |_| megabytes),
    ])
}

/// Each placement reads every member, whichever it names.
async fn hub_with_placements(lab: &Lab, name: &str, members: usize) -> Result<Hub> {
    let hub = Hub::start(lab, name, members).await?;
    for number in 0..PLACED {
        hub.create_application(number).await?;
        hub.place(number, json!({"clusterNames": [member(0), member(1)]})).await?;
    }
    let are_scheduled =
        async || Ok(hub.plane.api.list(PLACEMENTS).await?.iter().all(|placement| is_true(placement, "Scheduled")));
    until("the placements", are_scheduled).await?;
    hub.host.until_still().await?;
    Ok(hub)
}
