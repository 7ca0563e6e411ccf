//! A real member has a hub's placements. The hub must hear of drift and readiness soon, and of nothing else.

use std::time::Instant;

use anyhow::Result;
use serde_json::{Value, json};

use super::{a_tenth, in_turn};
use crate::api::{Api, each, is_true, name, until};
use crate::figure::{Comparison, Figure, Target};
use crate::lab::Lab;
use crate::members::{Hub, V1BETA1, start_member};
use crate::samples::Samples;

const AVAILABLE: &str = V1BETA1.done;
const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/app-0/deployments";
const SETTINGS: &str = "/api/v1/namespaces/app-0/configmaps/settings-1";
const HEARTBEAT_SECONDS: u16 = 2;

#[derive(Debug)]
struct Run {
    /// The longest of a run's waits, in seconds.
    drift: f64,
    readiness: f64,
    other_writes: f64,
}

pub async fn run(lab: &Lab) -> Result<Vec<Figure>> {
    let (hub, plane) = tokio::try_join!(Hub::serving(&V1BETA1, lab, "hub", 0), lab.plane("member"))?;
    hub.register(0, HEARTBEAT_SECONDS).await?;
    let agent = start_member(lab, &hub.plane, &plane)?;
    let (on_hub, on_member, placements) = (&hub.plane.api, &plane.api, lab.sizes.placements);

    each(placements, async |number| hub.create_application(number).await).await?;
    let (labels, containers) = (json!({"app": "web"}), json!([{"name": "web", "image": "web:1"}]));
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": containers}});
    on_hub
        .create(
            DEPLOYMENTS,
            &json!({"metadata": {"name": "web"}, "spec": {"selector": {"matchLabels": labels}, "template": template}}),
        )
        .await?;
    let protected = json!({"strategy": {"applyStrategy": {"whenToApply": "IfNotDrifted"}}});
    each(placements, async |number| hub.place(number, protected.clone()).await).await?;
    let all_are = async |stage| Ok(on_hub.list(&V1BETA1.placements()).await?.iter().all(|it| is_true(it, stage)));
    until("the placements to be applied", async || all_are("ClusterResourcePlacementApplied").await).await?;
    set_ready(on_member, true).await?;
    until("the placements to be available", async || all_are(AVAILABLE).await).await?;
    let original = on_member.get(SETTINGS).await?["data"].take();

    let one_run = async |()| {
        let mut statuses = on_hub.watch(&V1BETA1.placements()).await?;
        let mut until_shown = async |began: Instant, is_shown: &dyn Fn(&Value) -> bool| {
            let shown = statuses.count(1, |event| name(&event.object) == "app-0" && is_shown(&event.object)).await?;
            anyhow::Ok((shown - began).as_secs_f64())
        };
        let (mut drifts, mut readiness) = (Vec::new(), Vec::new());
        for _ in 0..a_tenth(lab.sizes.changes) {
            let began = Instant::now();
            on_member.patch(SETTINGS, &json!({"data": {"settings.yaml": "edited"}})).await?;
            drifts.push(
                until_shown(began, &|it| it["status"]["placementStatuses"][0]["driftedPlacements"].is_array()).await?,
            );
            on_member.patch(SETTINGS, &json!({"data": original})).await?;
            until_shown(began, &|it| is_true(it, AVAILABLE)).await?;
            for is_ready in [false, true] {
                let began = Instant::now();
                set_ready(on_member, is_ready).await?;
                readiness.push(until_shown(began, &|it| is_true(it, AVAILABLE) == is_ready).await?);
            }
        }

        tokio::try_join!(hub.host.until_still(), agent.until_still())?;
        let writes =
            async || anyhow::Ok(on_hub.requests(is_other_write).await? + on_member.requests(is_other_write).await?);
        let before = writes().await?;
        on_hub.brief().watch(&V1BETA1.members()).await?.count(lab.sizes.rounds + 1, |_| true).await?;
        let longest = |waits| Samples::from_iter::<Vec<_>>(waits).percentile(100);
        Ok(Run { drift: longest(drifts), readiness: longest(readiness), other_writes: writes().await? - before })
    };
    let [ours] = in_turn(lab, [()], one_run).await?;
    let workload = &format!("{placements} placements on a real member, v1beta1");
    let runs = Comparison { workload, ours: &ours, other: ("", &[]) };
    Ok(vec![
        runs.ours("longest wait for a drift", "s", Target::AtMost(5.0), |run| run.drift),
        runs.ours("longest wait for readiness", "s", Target::AtMost(5.0), |run| run.readiness),
        runs.ours("other writes when settled", "", Target::AtMost(0.0), |run| run.other_writes),
    ])
}

/// The part of the member's Deployment controller.
async fn set_ready(member: &Api, is_ready: bool) -> Result<()> {
    let count = u8::from(is_ready);
    let status = json!({"observedGeneration": 1, "replicas": 1, "updatedReplicas": 1, "readyReplicas": count, "availableReplicas": count});
    member.patch(&format!("{DEPLOYMENTS}/web/status"), &json!({"status": status})).await
}

/// By the labels of an API server's count of requests. It is neither a heartbeat nor a Lease.
fn is_other_write(labels: &str) -> bool {
    let is_heartbeat = labels.contains("memberclusters\"") && labels.contains("subresource=\"status\"");
    let is_write =
        ["POST", "PUT", "PATCH", "APPLY", "DELETE"].iter().any(|verb| labels.contains(&format!("verb=\"{verb}\"")));
    is_write && !is_heartbeat && !labels.contains("resource=\"leases\"") && !labels.contains("resource=\"selfsubject")
}
