//! Dry-run creates of Deployments, which the API server puts to the Rust policy template or to a Go webhook.

use std::fs;
use std::time::Instant;

use anyhow::{Result, ensure};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;
use wasmfleet_local::Port;

use super::deployments::{PINNED_IMAGE, deployment};
use super::{GO, Side, in_turn};
use crate::api::until;
use crate::figure::{Comparison, Figure, Target};
use crate::lab::{Lab, Plane};
use crate::operator::Operator;
use crate::samples::Samples;

const DRY_RUN: &str = "/apis/apps/v1/namespaces/default/deployments?dryRun=All";
const DENIAL: &str = "web:latest needs a version or a digest";

#[derive(Debug)]
struct Run {
    median: f64,
    p99: f64,
    cpu_ms: f64,
}

pub async fn run(lab: &Lab) -> Result<Vec<Figure>> {
    let (planes, port) = ([lab.plane("host").await?, lab.plane("go").await?], Port::reserve()?);
    let host = lab.start_host(&planes[0], &[])?;
    lab.deploy(&planes[0], "pinned-images", &lab.guest("rust-policy")?, &json!({})).await?;
    let operators = [host, start_go(lab, &planes[1], &port).await?];

    let one_run = async |side: Side| {
        let (api, operator) = (planes[side as usize].api.brief(), &operators[side as usize]);
        let denies = async || {
            let answer = api.create(DRY_RUN, &deployment(0, "web:latest")).await;
            Ok(answer.is_err_and(|error| format!("{error:#}").contains(DENIAL)))
        };
        until("a denial", denies).await?;
        let (cpu, mut latencies) = (operator.cpu_seconds()?, Vec::new());
        for number in 0..lab.sizes.reviews {
            let (object, began) = (deployment(number, PINNED_IMAGE), Instant::now());
            api.create(DRY_RUN, &object).await?;
            latencies.push(began.elapsed().as_secs_f64() * 1e3);
        }
        let (cpu_ms, latencies) =
            ((operator.cpu_seconds()? - cpu) * 1e3 / latencies.len() as f64, Samples::from_iter(latencies));
        ensure!(denies().await?, "{side:?} has stopped denying");
        Ok(Run { median: latencies.median(), p99: latencies.percentile(99), cpu_ms })
    };
    let [ours, go] = in_turn(lab, [Side::Host, Side::Go], one_run).await?;
    let runs = Comparison { workload: "An admission review", ours: &ours, other: (GO, &go) };
    Ok(vec![
        runs.both("median", "ms", Target::None, |run| run.median),
        runs.both("p99", "ms", Target::WithinSpread, |run| run.p99),
        runs.both("CPU", "ms", Target::None, |run| run.cpu_ms),
    ])
}

/// It borrows the API server's certificate, which is for loopback.
async fn start_go(lab: &Lab, plane: &Plane, port: &Port) -> Result<Operator> {
    let dir = &plane.servers.dir;
    let flags = [format!("--webhook-port={}", port.address.port()), format!("--certificates={}", dir.display())];
    let webhook = json!({
        "name": "pinned-images.example.com",
        "clientConfig": {"url": format!("https://{}/pinned-images", port.address), "caBundle": STANDARD.encode(fs::read(dir.join("ca.crt"))?)},
        "rules": [{"apiGroups": ["apps"], "apiVersions": ["*"], "resources": ["deployments"], "operations": ["CREATE", "UPDATE"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "default"}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    });
    let configuration = json!({"metadata": {"name": "pinned-images"}, "webhooks": [webhook]});
    plane.api.create("/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations", &configuration).await?;
    lab.start_baseline(&lab.programs.baseline, plane, &[&flags[0], &flags[1], "webhook"])
}
