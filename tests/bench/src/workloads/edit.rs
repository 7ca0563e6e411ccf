//! One ConfigMap of a large placement is edited on the hub, and reaches a real member.

use anyhow::Result;
use serde_json::json;

use super::{a_tenth, in_turn};
use crate::figure::{Comparison, Figure, Target};
use crate::lab::Lab;
use crate::members::{FleetApi, Hub, V1ALPHA1, V1BETA1, start_member};

pub async fn run(lab: &Lab) -> Result<Vec<Figure>> {
    let (objects, mut figures) = (lab.sizes.placed_objects, Vec::new());
    for fleet in [&V1BETA1, &V1ALPHA1] {
        let (many, few) = (requests(lab, fleet, objects).await?, requests(lab, fleet, a_tenth(objects)).await?);
        let workload = &format!("One edit among {objects} objects, {}", fleet.version());
        let runs = Comparison { workload, ours: &many, other: ("a tenth", &few) };
        figures.push(runs.ours("requests to the member", "", Target::AtMost(10.0), |requests| *requests));
        figures.push(runs.both("their growth", "", Target::Times(1.5), |requests| *requests));
    }
    Ok(figures)
}

/// For each edit, all that the member's host sends to its own cluster until it is still again.
async fn requests(lab: &Lab, fleet: &'static FleetApi, objects: usize) -> Result<Vec<f64>> {
    let (plane, member) = tokio::try_join!(lab.plane("hub"), lab.plane("member"))?;
    let hub = Hub::installed(fleet, lab, plane, 0).await?;
    hub.register(0, 60).await?;
    let agent = start_member(lab, &hub.plane, &member)?;
    hub.create_application_of(objects, 0).await?;
    hub.edit(0, "0").await?;
    hub.place(0, json!({"policy": {}})).await?;
    let until_settled = async |edit: &str| {
        hub.until_delivered(&member, edit).await?;
        agent.until_still().await?;
        hub.host.until_still().await?;
        agent.until_still().await
    };
    until_settled("0").await?;

    let mut edits = 0;
    let one_run = async |_| {
        let before = agent.requests("local").await?;
        edits += 1;
        hub.edit(0, &edits.to_string()).await?;
        until_settled(&edits.to_string()).await?;
        Ok(agent.requests("local").await? - before)
    };
    let [requests] = in_turn(lab, [(fleet.version(), objects)], one_run).await?;
    Ok(requests)
}
