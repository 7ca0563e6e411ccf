mod agent;
mod values;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use wasmfleet_clusters::{Cluster, Clusters, Fence, KubeconfigSource, Settings};
use wasmfleet_engine::Options;
use wasmfleet_engine::api::{Counts, Report};
use wasmfleet_engine::harness::{PresetPreview, preview_presets};
use wasmfleet_fleet::api::{FleetApi, PLACEMENT_API, text};

use self::agent::Agent;
use self::values::Values;
use super::diff;
use crate::hub_headers::HubHeaders;
use crate::target::Target;
use crate::{bundle, component, input, output};

/// The names of the properties that KubeFleet gets from Azure's price list start so.
const COST_PROPERTIES: &str = "kubernetes.azure.com/per-";
const SNAPSHOT_WAITS: [&str; 2] = ["resourceSnapshotCreationMinimumInterval", "resourceChangesCollectionDuration"];

#[derive(clap::Args)]
#[command(after_help = "Examples:
  wasmfleet migrate --check --context hub > values.yaml
  wasmfleet migrate --check --context eu-1 --hub-context hub > values.yaml")]
pub struct Args {
    /// Change nothing. Print chart values, with what the first reconciles would write as comments. Fail if they would
    /// do more than change statuses and metadata
    #[arg(long, required = true)]
    check: bool,
    /// The agent's Deployment [default: the one with a hub-agent or member-agent container]
    #[arg(long, value_name = "NAMESPACE/NAME")]
    deployment: Option<String>,
    /// For a member, the kubeconfig of its hub [default: the member's own]
    #[arg(long, value_name = "FILE")]
    hub_kubeconfig: Option<PathBuf>,
    /// For a member, the context of its hub
    #[arg(long, value_name = "NAME")]
    hub_context: Option<String>,
    #[command(flatten)]
    hub_headers: HubHeaders,
    /// How long to wait for each module's dry runs
    #[arg(long, value_name = "DURATION", value_parser = input::period, default_value = "5m")]
    timeout: Duration,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<()> {
    let cluster = args.target.announce_and_connect().await?;
    let agent = Agent::find(&cluster, args.deployment.as_deref()).await?;
    let (member, deployment) = (agent.member_name()?.map(String::from), agent.deployment.clone());
    ensure!(
        member.is_some() || (args.hub_kubeconfig.is_none() && args.hub_context.is_none()),
        "{deployment} is a hub's agent, and only a member's has a hub to name; is it the right cluster?"
    );
    let named = member.as_ref().map(|_| args.hub()).transpose()?.map(|hub| ("hub".into(), hub));
    // The fence never opens, so no write can leave this process.
    let clusters = Clusters::new(
        args.target.source(),
        named.into_iter().collect(),
        Settings { fence: Fence::closed(), ..Settings::default() },
    );
    let hub = clusters.get(member.as_ref().map(|_| "hub"))?.clone();
    let apis = FleetApi::served_by(&hub).await.context("the hub")?;
    ensure!(!apis.is_empty(), "the hub has no MemberCluster CRD of KubeFleet's");
    if let Some(member) = &member {
        ensure!(is_member_of(&hub, &apis, member).await?, "the hub has no member {member}; is it the right hub?");
    }

    let mut presets = Vec::new();
    for module in bundle::preset(if member.is_some() { "member" } else { "hub" }, member.as_deref(), &apis)? {
        presets.extend(bundle::is_fleet_module(&module)?.then_some(module));
    }
    let mut values = Values::of(agent, &apis, &presets.iter().map(|module| module.name.as_str()).collect::<Vec<_>>())?;
    for module in &mut presets {
        module.config.extend(values.tree["modules"][&module.name]["config"].as_object().cloned().unwrap_or_default());
        // Otherwise a snapshot that drops objects would show only as an annotation that starts its wait.
        if module.name == "fleet-placement" {
            module.config.extend(SNAPSHOT_WAITS.map(|setting| (setting.into(), "0s".into())));
        }
    }
    if apis.contains(&FleetApi::V1beta1) {
        values.notes.extend(cost_note(&hub).await);
    }
    let options = Options { presets, ..bundle::embedded_options("migrate") };
    let previews = preview_presets(clusters, component::sandbox()?, options, args.timeout).await?;

    let report =
        [vec![format!("These values match {deployment}.")], values.notes, vec![String::new()], describe(&previews)]
            .concat();
    let comments: String = output::printable(&report.join("\n"))
        .lines()
        .map(|line| format!("# {line}").trim_end().to_owned() + "\n")
        .collect();
    output::write(&format!("{}\n{comments}", serde_saphyr::to_string(&values.tree)?))?;
    judge(&previews)
}

impl Args {
    fn hub(&self) -> Result<KubeconfigSource> {
        ensure!(
            self.hub_kubeconfig.is_some() || self.hub_context.is_some(),
            "this is a member, whose Works are on its hub; add --hub-context or --hub-kubeconfig"
        );
        let path = self.hub_kubeconfig.clone().or(self.target.source().path);
        Ok(KubeconfigSource { path, context: self.hub_context.clone(), headers: self.hub_headers.parse()? }.pinned())
    }
}

/// It goes by the member's own namespace, which is all that the member's identity may read.
async fn is_member_of(hub: &Arc<Cluster>, apis: &[FleetApi], member: &str) -> Result<bool> {
    for api in apis {
        let records = hub
            .objects(&api.members().api_version, "InternalMemberCluster", Some(&format!("fleet-member-{member}")))
            .await?;
        if records.get::<Value>(member).await.context("the hub")?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}

async fn cost_note(hub: &Arc<Cluster>) -> Option<String> {
    let mut names = Vec::new();
    for kind in ["ClusterResourcePlacement", "ResourcePlacement"] {
        // A member's identity may not read placements. The hub's own check then has this note.
        let placements = hub.objects(PLACEMENT_API, kind, None).await.ok()?.list::<Value>().await.ok()?;
        let by_cost = placements.iter().filter(|it| it["spec"]["policy"].to_string().contains(COST_PROPERTIES));
        names.extend(by_cost.map(|placement| text(&placement["metadata"]["name"]).to_owned()));
    }
    let note = "A wasmfleet member reports no cost properties. It keeps what it has, but these placements will not newly pick it by cost";
    (!names.is_empty()).then(|| format!("{note}: {}", names.join(", ")))
}

fn describe(previews: &[PresetPreview]) -> Vec<String> {
    let mut lines = Vec::new();
    for PresetPreview { module, report, obstacle } in previews {
        let Counts { keys, covered, failures, creates, changes, deletes } = report.counts;
        lines.push(format!("{module} would create {creates}, change {changes} and delete {deletes}. It was previewed on {covered} of {keys} keys, and fails on {failures}"));
        lines.extend(obstacle.iter().map(|cause| format!("Not all of it could be previewed: {cause}")));
        // Reworded messages would bury the diffs that matter. Beside a new snapshot, a status tells what drops out.
        let (statuses, mut differences): (Vec<_>, Vec<_>) =
            report.differences.iter().cloned().partition(|it| it.fields == ["status"] && creates == 0);
        differences.retain(|difference| !difference.fields.is_empty());
        lines.extend(diff::findings(&Report { differences, ..report.clone() }));
        lines.extend(statuses.iter().map(|it| format!("  only the status of {}", it.object)).collect::<BTreeSet<_>>());
    }
    lines.push(wasmfleet_fleet::modules::PREVIEW_LIMIT.into());
    lines
}

fn judge(previews: &[PresetPreview]) -> Result<()> {
    let modules = |is_so: fn(&PresetPreview) -> bool| {
        previews.iter().filter(|it| is_so(it)).map(|it| it.module.as_str()).collect::<Vec<_>>().join(", ")
    };
    let disturbing = modules(|PresetPreview { report, .. }| {
        let mut fields = report.differences.iter().flat_map(|difference| &difference.fields);
        report.counts.creates + report.counts.deletes > 0
            || fields.any(|field| field != "status" && field != "metadata")
    });
    ensure!(
        disturbing.is_empty(),
        "a takeover would do more than report and annotate; see the comments on {disturbing}"
    );
    let unsure = modules(|it| {
        !it.report.complete
            || it.report.omitted > 0
            || it.report.counts.failures > 0
            || it.report.counts.covered < it.report.counts.keys
    });
    ensure!(
        unsure.is_empty(),
        "some dry runs have failed, have not ended or do not fit in the report; see the comments on {unsure}"
    );
    Ok(())
}
