//! A real member applies its Works and then idles, under our host and under KubeFleet's member agent.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use serde_json::json;
use tokio::sync::Mutex;

use super::{Side, in_turn};
use crate::api::{Event, each, is_current, name, until};
use crate::figure::{Comparison, Figure, Target};
use crate::kubefleet;
use crate::lab::{Lab, MODULES, Plane};
use crate::members::{Hub, OBJECTS_IN_A_PLACEMENT, V1BETA1, start_member};

#[derive(Debug)]
struct Run {
    cpu: f64,
    requests: f64,
    megabytes: f64,
}

pub async fn run(lab: &Lab) -> Result<Vec<Figure>> {
    // The sides take turns until their Works are applied, and idle side by side, which halves the time.
    let turn = Mutex::new(());
    let both = async |()| tokio::try_join!(one_run(lab, Side::Host, &turn), one_run(lab, Side::Go, &turn));
    let [runs] = in_turn(lab, [()], both).await?;
    let (ours, theirs): (Vec<_>, Vec<_>) = runs.into_iter().unzip();
    let workload = &format!("A member with {} Works", lab.sizes.placements);
    let runs = Comparison { workload, ours: &ours, other: (kubefleet::NAME, &theirs) };
    Ok(vec![
        runs.both("CPU", "s", Target::Times(0.3), |run| run.cpu),
        runs.both("requests", "", Target::Times(0.3), |run| run.requests),
        runs.both("peak memory", "MB", Target::Times(0.7), |run| run.megabytes),
    ])
}

/// From the agent's start. No operator runs on the hub by then.
async fn one_run(lab: &Lab, side: Side, turn: &Mutex<()>) -> Result<Run> {
    let (turn, placements) = (turn.lock().await, lab.sizes.placements);
    let [hub, member] = ["hub", "member"].map(|role| format!("{side:?}-{role}").to_lowercase());
    let (hub, member) = tokio::try_join!(lab.plane(&hub), lab.plane(&member))?;
    let hub = Hub::installed(&V1BETA1, lab, hub, 1).await?;
    install(lab, &hub.plane, &member).await?;
    each(placements, async |number| hub.create_application(number).await).await?;
    let mut works = hub.plane.api.watch(&V1BETA1.works()).await?;
    each(placements, async |number| hub.place(number, json!({})).await).await?;
    works.count(placements, |event| event.is_new).await?;
    hub.host.stop().await?;

    let agent = match side {
        Side::Host => start_member(lab, &hub.plane, &member)?,
        Side::Go => kubefleet::start_member_agent(lab, &hub.plane, &member)?,
    };
    let mut available = HashSet::new();
    let is_news =
        |Event { object, .. }: &Event| is_current(object, "Available") && available.insert(name(object).to_owned());
    works.count(placements, is_news).await?;
    drop(turn);
    tokio::time::sleep(lab.sizes.idle).await;
    let run =
        Run { cpu: agent.cpu_seconds()?, megabytes: agent.peak_megabytes()?, requests: agent.requests("").await? };

    let applied = member.api.brief().list("/api/v1/configmaps?labelSelector=app").await?.len();
    ensure!(applied == placements * (OBJECTS_IN_A_PLACEMENT - 1), "the member has {applied} ConfigMaps");
    Ok(run)
}

/// Both sides get the member's CRD from a host.
async fn install(lab: &Lab, hub: &Plane, member: &Plane) -> Result<()> {
    let host = start_member(lab, hub, member)?;
    host.until_modules_serve(1).await?;
    let has_applier = async || Ok(member.api.find(MODULES, "fleet-applier").await?.is_object());
    until("the applier", has_applier).await?;
    member.configure(&kubefleet::same_member_concurrency()).await?;
    host.stop().await
}
