//! Simulated members send heartbeats to a hub that has placements.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::in_turn;
use crate::api::{each, is_true, until};
use crate::figure::{Comparison, Figure, Target};
use crate::lab::Lab;
use crate::members::{FleetApi, Hub, V1ALPHA1, V1BETA1, member};

/// A hub's placements, and the controllers that serve them.
pub struct Setting {
    fleet: &'static FleetApi,
    title: &'static str,
    policies: fn() -> Vec<Value>,
    controllers: &'static [&'static str],
    scheduled: &'static str,
}

/// Each placement reads every member, whichever it names.
pub const NAMED: Setting = Setting {
    fleet: &V1ALPHA1,
    title: "",
    policies: || vec![json!({"clusterNames": [member(0), member(1)]}); 5],
    controllers: &["deliver", "gather"],
    scheduled: "Scheduled",
};

/// All but the first would take any further member that came to qualify.
pub const SCHEDULED: Setting = Setting {
    fleet: &V1BETA1,
    title: ", v1beta1",
    policies: || {
        let requiring = |term| json!({"clusterAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"clusterSelectorTerms": [term]}}});
        let named =
            json!({"key": "kubernetes-fleet.io/member-name", "operator": "In", "values": [member(0), member(1)]});
        let by_label = requiring(json!({"labelSelector": {"matchExpressions": [named]}}));
        let large = json!({"name": "resources.kubernetes-fleet.io/total-cpu", "operator": "Gt", "values": ["100"]});
        let by_property = requiring(json!({"propertySelector": {"matchExpressions": [large]}}));
        vec![
            json!({"placementType": "PickN", "numberOfClusters": 2}),
            json!({"placementType": "PickN", "numberOfClusters": 3, "affinity": by_label}),
            json!({"placementType": "PickFixed", "clusterNames": [member(0), "absent"]}),
            json!({"affinity": by_label}),
            json!({"affinity": by_property}),
        ]
    },
    controllers: &["cluster-select", "cluster-scheduler", "cluster-rollout", "cluster-works", "cluster-gather"],
    scheduled: "ClusterResourcePlacementScheduled",
};

#[derive(Debug)]
struct Run {
    cpu_ms: f64,
    placement_reconciles: f64,
}

pub async fn run(lab: &Lab, setting: &Setting) -> Result<Vec<Figure>> {
    let (few, heartbeats) = (lab.sizes.members, lab.sizes.heartbeats);
    let hubs = [
        hub_with_placements(lab, setting, "many", few * 10).await?,
        hub_with_placements(lab, setting, "few", few).await?,
    ];
    let mut second = 0;
    let one_run = async |members: usize| {
        let hub @ Hub { host, plane, .. } = &hubs[usize::from(members == few)];
        let placement_reconciles = async || {
            let counts =
                futures::future::try_join_all(setting.controllers.iter().map(|name| host.reconciles(name))).await?;
            anyhow::Ok(counts.iter().sum::<f64>())
        };
        let (mut mirrored, reconciles) =
            (plane.api.brief().watch(&setting.fleet.members()).await?, placement_reconciles().await?);
        let cpu = host.cpu_seconds()?;
        // In waves that the hub must have mirrored, so that no two heartbeats share a reconcile.
        for first in (0..heartbeats).step_by(few) {
            second += 1;
            each(few, async |number| hub.send_heartbeat((first + number) % members, second).await).await?;
            mirrored.count(few, |_| true).await?;
        }
        host.until_still().await?;
        let cpu_ms = (host.cpu_seconds()? - cpu) * 1e3 / heartbeats as f64;
        Ok(Run { cpu_ms, placement_reconciles: placement_reconciles().await? - reconciles })
    };
    let [many, fewer] = in_turn(lab, [few * 10, few], one_run).await?;

    let (workload, other) =
        (&format!("Heartbeats of {} members{}", few * 10, setting.title), &format!("{few} members"));
    let runs = Comparison { workload, ours: &many, other: (other, &fewer) };
    let megabytes = hubs[0].host.peak_megabytes()?;
    Ok(vec![
        runs.ours("placement reconciles", "", Target::AtMost(0.0), |run| run.placement_reconciles),
        runs.both("CPU per heartbeat", "ms", Target::Times(1.2), |run| run.cpu_ms),
        runs.ours("peak memory", "MB", Target::None, |_| megabytes),
    ])
}

async fn hub_with_placements(lab: &Lab, setting: &Setting, name: &str, members: usize) -> Result<Hub> {
    let hub = Hub::serving(setting.fleet, lab, name, members).await?;
    for (number, policy) in (setting.policies)().into_iter().enumerate() {
        hub.create_application(number).await?;
        hub.place(number, json!({"policy": policy})).await?;
    }
    let is_decided = |placement: &Value| {
        let mut conditions = placement["status"]["conditions"].as_array().into_iter().flatten();
        conditions.any(|condition| condition["type"] == setting.scheduled && condition["status"] != "Unknown")
    };
    let placements = async || hub.plane.api.list(&setting.fleet.placements()).await;
    until("the placements", async || Ok(placements().await?.iter().all(is_decided))).await?;
    ensure!(is_true(&placements().await?[0], setting.scheduled), "the first placement has not got its members");
    hub.host.until_still().await?;
    for controller in setting.controllers {
        ensure!(hub.host.reconciles(controller).await? > 0.0, "{controller} has never run");
    }
    Ok(hub)
}
