//! One placement of many namespaces, on a hub with and without many CRDs.

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::in_turn;
use super::rollout::until_available;
use crate::api::{each, is_true, until};
use crate::figure::{Comparison, Figure, Target};
use crate::lab::{Lab, Plane};
use crate::members::{Hub, OBJECTS_IN_A_PLACEMENT, V1BETA1};
use crate::reports::keep_reporting;

const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const KINDS_IN_A_GROUP: usize = 10;

#[derive(Debug)]
struct Run {
    cpu: f64,
    megabytes: f64,
    watches: f64,
    connections: f64,
}

pub async fn run(lab: &Lab) -> Result<Vec<Figure>> {
    let (crds, namespaces) = (lab.sizes.crds, lab.sizes.namespaces);
    let [with, without] = in_turn(lab, [crds, 0], async |crds| one_run(lab, crds).await).await?;
    let workload = &format!("{crds} CRDs and a placement of {namespaces} namespaces");
    let runs = Comparison { workload, ours: &with, other: ("no CRDs", &without) };
    Ok(vec![
        runs.both("CPU", "s", Target::Times(1.5), |run| run.cpu),
        runs.both("peak memory", "MB", Target::Times(1.5), |run| run.megabytes),
        runs.ours("watches", "", Target::None, |run| run.watches),
        runs.ours("connections", "", Target::AtMost(10.0), |run| run.connections),
    ])
}

/// From the host's start until the placement and one edit of it are available.
async fn one_run(lab: &Lab, crds: usize) -> Result<Run> {
    let plane = lab.plane("kinds").await?;
    create_crds(&plane, crds).await?;
    let hub = Hub::installed(&V1BETA1, lab, plane, 1).await?;
    let (api, namespaces) = (&hub.plane.api, lab.sizes.namespaces);
    let create = async |number| {
        hub.create_application(number).await?;
        api.patch(&format!("/api/v1/namespaces/app-{number}"), &json!({"metadata": {"labels": {"team": "shop"}}})).await
    };
    each(namespaces, create).await?;

    let (works, mut statuses) = (api.brief().watch(&V1BETA1.works()).await?, api.watch(&V1BETA1.placements()).await?);
    let place = async {
        let labels = json!({"matchLabels": {"team": "shop"}});
        let selector = json!({"group": "", "version": "v1", "kind": "Namespace", "labelSelector": labels});
        hub.place(0, json!({"resourceSelectors": [selector]})).await?;
        until_available(&mut statuses, 0..1, 0).await?;
        hub.edit(0, "edited").await?;
        until_available(&mut statuses, 0..1, 1).await
    };
    tokio::select! {
        placed = place => placed?,
        Err(error) = keep_reporting(api, works, OBJECTS_IN_A_PLACEMENT) => return Err(error),
    };
    hub.host.until_still().await?;

    let selected = api.list(&V1BETA1.placements()).await?[0]["status"]["selectedResources"].as_array().map(Vec::len);
    ensure!(selected == Some(namespaces * OBJECTS_IN_A_PLACEMENT), "it has placed {selected:?} objects");
    let port = hub.plane.servers.server().rsplit(':').next().context("the server has no port")?.parse()?;
    Ok(Run {
        cpu: hub.host.cpu_seconds()?,
        megabytes: hub.host.peak_megabytes()?,
        watches: hub.host.metric("wasmfleet_watches", "").await?,
        connections: hub.host.connections(port)? as f64,
    })
}

async fn create_crds(plane: &Plane, count: usize) -> Result<()> {
    let create = async |number: usize| {
        let (group, plural) = (format!("group{}.example.com", number / KINDS_IN_A_GROUP), format!("things{number}"));
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let spec = json!({
            "group": group,
            "scope": "Namespaced",
            "names": {"plural": plural, "kind": format!("Thing{number}")},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        });
        plane.api.create(CRDS, &json!({"metadata": {"name": format!("{plural}.{group}")}, "spec": spec})).await
    };
    each(count, create).await?;
    until("the CRDs", async || Ok(plane.api.list(CRDS).await?.iter().all(|crd| is_true(crd, "Established")))).await
}
