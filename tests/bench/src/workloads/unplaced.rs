//! Large Secrets in a namespace that nothing places, on a hub and on a member that has a placed Secret.

use anyhow::Result;
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use super::in_turn;
use crate::api::{each, until};
use crate::figure::{Comparison, Figure, Target};
use crate::lab::{Lab, Plane};
use crate::members::{Hub, V1BETA1, start_member};
use crate::operator::Operator;

const SECRET_BYTES: usize = 200_000;
const PLACED: &str = "/api/v1/namespaces/app-0/secrets";

/// The peak megabytes of the hub's host and of the member's.
type Peaks = [f64; 2];

pub async fn run(lab: &Lab) -> Result<Vec<Figure>> {
    let [runs] = in_turn(lab, [()], async |()| one_run(lab).await).await?;
    let [none, created, restarted] = [0, 1, 2].map(|stage| Vec::from_iter(runs.iter().map(|run| run[stage])));
    let workload = &format!("{} unplaced Secrets of {} kB", lab.sizes.unplaced_secrets, SECRET_BYTES / 1000);
    let mut figures = Vec::new();
    for (index, host) in ["hub", "member"].into_iter().enumerate() {
        for (when, ours) in [("as they come", &created), ("after a restart", &restarted)] {
            let runs = Comparison { workload, ours, other: ("none", &none) };
            figures.push(runs.both(&format!("{host}'s peak, {when}"), "MB", Target::Above(10.0), |peaks| peaks[index]));
        }
    }
    Ok(figures)
}

/// Without the Secrets, once they are created, and after a restart.
async fn one_run(lab: &Lab) -> Result<[Peaks; 3]> {
    let (plane, member) = tokio::try_join!(lab.plane("hub"), lab.plane("member"))?;
    let hub = Hub::installed(&V1BETA1, lab, plane, 0).await?;
    hub.register(0, 60).await?;
    let agent = start_member(lab, &hub.plane, &member)?;
    hub.create_application(0).await?;
    hub.plane.api.create(PLACED, &json!({"metadata": {"name": "login"}})).await?;
    hub.place(0, json!({})).await?;
    peaks_after_an_edit(&hub, &agent, &member, "first").await?;

    // A first start installs CRDs, and its peak could hide a later one.
    let (hub, agent) = restart(lab, hub, agent, &member).await?;
    let none = peaks_after_an_edit(&hub, &agent, &member, "none").await?;
    tokio::try_join!(create_secrets(lab, &hub.plane), create_secrets(lab, &member))?;
    let created = peaks_after_an_edit(&hub, &agent, &member, "created").await?;
    let (hub, agent) = restart(lab, hub, agent, &member).await?;
    Ok([none, created, peaks_after_an_edit(&hub, &agent, &member, "restarted").await?])
}

async fn restart(lab: &Lab, mut hub: Hub, agent: Operator, member: &Plane) -> Result<(Hub, Operator)> {
    tokio::try_join!(hub.host.stop(), agent.stop())?;
    hub.host = V1BETA1.start_hub(lab, &hub.plane).await?;
    let agent = start_member(lab, &hub.plane, member)?;
    Ok((hub, agent))
}

/// The edit is of a Secret too, so any watch of Secrets has delivered all that came before it.
async fn peaks_after_an_edit(hub: &Hub, agent: &Operator, member: &Plane, edit: &str) -> Result<Peaks> {
    let value = STANDARD.encode(edit);
    hub.plane.api.patch(&format!("{PLACED}/login"), &json!({"data": {"edit": value}})).await?;
    hub.edit(0, edit).await?;
    until("the Secret", async || Ok(member.api.find(PLACED, "login").await?["data"]["edit"] == value)).await?;
    hub.until_delivered(member, edit).await?;
    tokio::try_join!(hub.host.until_still(), agent.until_still())?;
    Ok([hub.host.peak_megabytes()?, agent.peak_megabytes()?])
}

async fn create_secrets(lab: &Lab, plane: &Plane) -> Result<()> {
    plane.api.create_namespace("unplaced").await?;
    let create = async |number: usize| {
        // They differ and do not compress, so that a cache can neither share nor shrink them.
        let mut random = fastrand::Rng::with_seed(number as u64);
        let bytes: Vec<_> = (0..SECRET_BYTES).map(|_| random.u8(..)).collect();
        let secret =
            json!({"metadata": {"name": format!("release-{number}")}, "data": {"blob": STANDARD.encode(bytes)}});
        plane.api.brief().create("/api/v1/namespaces/unplaced/secrets", &secret).await
    };
    each(lab.sizes.unplaced_secrets, create).await
}
