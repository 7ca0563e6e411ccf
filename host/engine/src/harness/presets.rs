//! Previews the presets' Modules on a cluster where no host runs.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use wasmfleet_clusters::Clusters;
use wasmfleet_sandbox::Sandbox;

use crate::api::Report;
use crate::context::{HostContext, ModuleContext, Options};
use crate::lifecycle::{load_revision, presets};
use crate::preview::RunningPreview;

const POLL: Duration = Duration::from_millis(50);

pub struct PresetPreview {
    pub module: String,
    /// Its differences are from the cluster as it is.
    pub report: Report,
    /// Why a controller gets no keys.
    pub obstacle: Option<String>,
}

/// Each Module has `timeout` for a dry run of every key. Its report is then returned, complete or not.
pub async fn preview_presets(
    clusters: Clusters,
    sandbox: Sandbox,
    options: Options,
    timeout: Duration,
) -> Result<Vec<PresetPreview>> {
    let host = HostContext::new(clusters, sandbox, options, CancellationToken::new())?;
    let mut previews = Vec::new();
    for preset in &host.options.presets {
        let (name, spec) = (&preset.name, presets::revision(&host, preset).await?);
        let revision =
            load_revision::without_writing(&host, name, &spec).await.with_context(|| format!("module {name}"))?;
        let running = RunningPreview::start(&ModuleContext::new(name, host.clone(), 1), None, revision);
        let began = Instant::now();
        previews.push(loop {
            tokio::time::sleep(POLL).await;
            let (report, obstacle) = running.preview.report();
            let has_ended = report.complete || (obstacle.is_some() && report.counts.covered == report.counts.keys);
            if has_ended || began.elapsed() > timeout {
                break PresetPreview { module: name.clone(), report, obstacle };
            }
        });
    }
    Ok(previews)
}
