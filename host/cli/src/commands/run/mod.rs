mod election;
mod sources;
mod telemetry;
mod webhook;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ipnet::IpNet;
use tokio_util::sync::CancellationToken;
use wasmfleet_clusters::{Clusters, Egress, Fence, Selector, Settings, Traffic};
use wasmfleet_engine::{Engine, LogLevels, Options};
use wasmfleet_fleet::api::FleetApi;
use wasmfleet_sandbox::{CacheFolder, DEFAULT_CACHE_BYTES, Machine, cgroup_memory};

use crate::hub_headers::HubHeaders;
use crate::input::{pair, period};
use crate::logging::Log;
use crate::probes::{self, Endpoints};
use crate::signals::Stop;
use crate::target::Target;
use crate::{bundle, component};

pub const DEFAULT_NAMESPACE: &str = "wasmfleet-system";
const ANSWERS_WITHIN: Duration = Duration::from_secs(10);
const POD_NAMESPACE_FILE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";

#[derive(clap::Args)]
#[command(after_help = "Examples:
  wasmfleet run --preset hub --fleet-api v1beta1
  wasmfleet run --preset member --member-name eu-1 --cluster hub=hub.kubeconfig
  wasmfleet run --leader-elect --log-format json")]
pub struct Args {
    /// Create these bundled Modules. One that has been edited is left as it is
    #[arg(long, value_parser = ["hub", "member", "admission", "guard-rail", "simulated-node"])]
    preset: Vec<String>,
    /// The KubeFleet API for the hub or member preset; give it twice for both [default: for a hub those whose CRDs are
    /// installed, or else v1alpha1; for a member, its hub's]
    #[arg(long, value_name = "VERSION", value_delimiter = ',')]
    fleet_api: Vec<FleetApi>,
    /// This member's name on the hub, for the member preset
    #[arg(long, value_name = "NAME")]
    member_name: Option<String>,
    /// Run the Modules that the hub places on this member. They can do all that the host can
    #[arg(long)]
    accept_modules: bool,
    /// Another cluster that Modules can be granted by name
    #[arg(long, value_name = "NAME=KUBECONFIG", value_parser = pair)]
    cluster: Vec<(String, String)>,
    #[command(flatten)]
    hub_headers: HubHeaders,
    /// Let other clusters, registries and HTTP services be reached in this loopback, link-local or metadata range
    #[arg(long, value_name = "CIDR", value_parser = range, value_delimiter = ',')]
    allow_egress: Vec<IpNet>,
    /// Run only the Modules with these labels, so that several hosts can share a cluster
    #[arg(long, value_name = "SELECTOR")]
    module_selector: Option<Selector>,
    /// The host's own namespace [default: its Pod's, or else wasmfleet-system]
    #[arg(long)]
    namespace: Option<String>,
    /// Where /metrics is served; 0 turns it off
    #[arg(long, value_name = "ADDRESS", default_value = ":8080")]
    metrics_bind_address: String,
    /// Where /healthz and /readyz are served; 0 turns them off
    #[arg(long, value_name = "ADDRESS", default_value = ":8081")]
    health_probe_bind_address: String,
    /// Where compiled code is kept [default: wasmfleet/compiled in the user's cache]
    #[arg(long, value_name = "DIR")]
    cache_dir: Option<PathBuf>,
    /// The size that this folder's compiled code stays under; 0 keeps none [default: 1Gi]
    #[arg(long, value_name = "SIZE", value_parser = cache_size)]
    cache_size: Option<u64>,
    /// Native code that `wasmfleet precompile` wrote
    #[arg(long, value_name = "DIR", env = "WASMFLEET_PRECOMPILED", hide_env_values = true)]
    precompiled_dir: Option<PathBuf>,
    /// The memory that the host has. Guests share a third, and compiling gets half [default: its cgroup's limit]
    #[arg(long, value_name = "SIZE", value_parser = memory)]
    memory: Option<u64>,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    election: election::Flags,
    #[command(flatten)]
    telemetry: telemetry::Flags,
    #[command(flatten)]
    timing: Timing,
    #[command(flatten)]
    sources: sources::Flags,
    #[command(flatten)]
    webhook: webhook::Flags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Timing")]
struct Timing {
    /// The longest wait for an API server's answer. A page of a list gets four times as long, and a write two and a
    /// half unless the server is down
    #[arg(long, value_name = "DURATION", value_parser = period, default_value = shown(Settings::default().request_timeout))]
    request_timeout: Duration,
    /// How long a read waits for its watch to fill
    #[arg(long, value_name = "DURATION", value_parser = period, default_value = shown(Settings::default().sync_timeout))]
    sync_timeout: Duration,
    /// How often a watch is renewed. A silent one is noticed after a quarter more
    #[arg(long, value_name = "DURATION", value_parser = period, default_value = shown(Settings::default().watch_timeout))]
    watch_timeout: Duration,
    /// How long a watch, or a connection made from a Secret, outlives its last use
    #[arg(long, value_name = "DURATION", value_parser = period, default_value = shown(Settings::default().watch_linger))]
    watch_linger: Duration,
    /// How often the kinds of each cluster, and permissions that the host lacks, are asked for again
    #[arg(long, value_name = "DURATION", value_parser = period, default_value = shown(Settings::default().discovery_period))]
    discovery_period: Duration,
    /// How long reconciles under way may take after SIGTERM
    #[arg(long, value_name = "DURATION", value_parser = period, default_value = "25s")]
    drain_timeout: Duration,
}

/// clap wants a default to live for ever.
fn shown(duration: Duration) -> &'static str {
    humantime::format_duration(duration).to_string().leak()
}

fn range(text: &str) -> Result<IpNet, String> {
    let single = || text.parse::<IpAddr>().map(IpNet::from);
    text.parse().or_else(|_| single()).map_err(|_| "expected a range such as 127.0.0.0/8".into())
}

fn memory(text: &str) -> Result<u64, &'static str> {
    let bytes = wasmfleet_engine::api::parse_size(text).ok().filter(|bytes| *bytes >= 64 << 20);
    bytes.ok_or("expected a size from 64Mi up, such as 1Gi")
}

/// Small sizes are refused, since a size whose unit was forgotten would empty the cache.
fn cache_size(text: &str) -> Result<u64, &'static str> {
    let bytes = wasmfleet_engine::api::parse_size(text).ok().filter(|bytes| *bytes == 0 || *bytes >= 1_000_000);
    bytes.ok_or("expected 0 or a size from 1M up, such as 512Mi")
}

impl Args {
    pub fn log(&self) -> Log {
        self.telemetry.log()
    }
}

pub async fn run(args: Args, log_levels: LogLevels) -> Result<()> {
    let mut stop = Stop::listen()?;
    let shutdown = CancellationToken::new();
    let machine = Machine { memory: args.memory.or_else(cgroup_memory), precompiled: args.precompiled_dir.clone() };
    let threads = tokio::runtime::Handle::current().metrics().num_workers();
    tracing::info!(version = env!("CARGO_PKG_VERSION"), threads, memory = machine.memory, "starting");
    let clusters = clusters(&args).await?;
    let options = options(&args, clusters.settings().traffic.clone(), log_levels)?;
    let cache = CacheFolder {
        path: args.cache_dir.clone().unwrap_or_else(component::default_cache_dir),
        max_bytes: args.cache_size.unwrap_or(DEFAULT_CACHE_BYTES),
    };
    let engine = Arc::new(Engine::new(clusters, component::sandbox_on(cache, machine)?, options, shutdown.clone())?);
    probes::serve(&args.health_probe_bind_address, Endpoints::Probes, engine.clone()).await?;
    probes::serve(&args.metrics_bind_address, Endpoints::Metrics, engine.clone()).await?;

    let mut running = std::pin::pin!(engine.run());
    tokio::select! {
        result = &mut running => return result,
        () = stop.requested() => shutdown.cancel(),
        // The host stops by itself after a panic.
        () = shutdown.cancelled() => {}
    }
    tracing::info!("draining");
    tokio::select! {
        result = running => result,
        () = tokio::time::sleep(args.timing.drain_timeout) => bail!("reconciles were still under way after --drain-timeout"),
        () = stop.requested() => bail!("stopped again before the drain had ended"),
    }
}

async fn clusters(args: &Args) -> Result<Clusters> {
    // Nothing can run without the host's own cluster. Another's kubeconfig only concerns the modules that use it.
    args.target.source().load().await?;
    let mut named = BTreeMap::new();
    for (name, path) in &args.cluster {
        let headers = if name == "hub" { args.hub_headers.parse()? } else { Vec::new() };
        let source = wasmfleet_clusters::KubeconfigSource { path: Some(path.into()), context: None, headers };
        if let Err(cause) = source.load().await {
            tracing::error!(cluster = name, %cause, "the cluster is unusable until this is fixed");
        }
        ensure!(named.insert(name.clone(), source).is_none(), "--cluster {name} is given twice");
    }
    let Timing { request_timeout, sync_timeout, watch_timeout, watch_linger, discovery_period, .. } = args.timing;
    let egress = Egress::allowing(args.allow_egress.clone());
    let fence = if args.election.leader_elect { Fence::closed() } else { Fence::default() };
    Ok(Clusters::new(
        args.target.source(),
        named,
        Settings {
            request_timeout,
            sync_timeout,
            watch_timeout,
            watch_linger,
            discovery_period,
            egress,
            fence,
            traffic: Traffic::default(),
        },
    ))
}

fn options(args: &Args, traffic: Traffic, log_levels: LogLevels) -> Result<Options> {
    let is_member = args.preset.iter().any(|preset| preset == "member");
    ensure!(
        !is_member || args.cluster.iter().any(|(name, _)| name == "hub"),
        "--preset member needs --cluster hub=KUBECONFIG"
    );
    ensure!(
        args.fleet_api.is_empty() || is_member || args.preset.iter().any(|preset| preset == "hub"),
        "--fleet-api needs --preset hub or --preset member"
    );
    if let Some(name) = args.member_name.as_ref().filter(|_| is_member) {
        super::join::check_name(name).with_context(|| format!("{name:?} cannot name a member"))?;
    }
    let preset = |name: &String| bundle::preset(name, args.member_name.as_deref(), &args.fleet_api);
    ensure!(
        !args.accept_modules || args.fleet_api != [FleetApi::V1alpha1],
        "--accept-modules needs --fleet-api v1beta1"
    );
    // The chart creates the Modules itself, and passes no preset.
    let installer = (args.accept_modules && is_member).then(|| "modules".to_owned());
    ensure!(
        !args.accept_modules || args.cluster.iter().any(|(name, _)| name == "hub"),
        "--accept-modules is for a member, which has --cluster hub=KUBECONFIG"
    );
    let presets = args.preset.iter().chain(&installer).map(preset).collect::<Result<Vec<_>>>()?;
    let pods = || std::fs::read_to_string(POD_NAMESPACE_FILE).ok().map(|namespace| namespace.trim().to_owned());
    let namespace = args.namespace.clone().or_else(pods).unwrap_or(DEFAULT_NAMESPACE.into());
    let election = args.election.election(&args.preset, &namespace, args.target.source(), traffic)?;
    // The name comes from the Lease, which replicas share even while their flags differ during an update.
    let name = match (&election, &args.module_selector) {
        (Some(election), _) => format!("with the Lease {}/{}", election.namespace, election.leases[0]),
        (None, Some(selector)) => format!("in {namespace} for {selector}"),
        (None, None) => format!("in {namespace}"),
    };
    Ok(Options {
        name,
        // The time includes the Lease's duration, so that a new leader is in place before the answer is due.
        answers_within: ANSWERS_WITHIN + election.as_ref().map_or(Duration::ZERO, |election| election.duration),
        election,
        log_levels,
        tracing: args.telemetry.tracing(),
        namespace,
        module_selector: args.module_selector.clone().unwrap_or_default(),
        builtins: bundle::builtins(args.accept_modules),
        presets: presets.concat(),
        preset_objects: bundle::objects(&args.preset)?,
        recheck_period: args.timing.discovery_period,
        sources: args.sources.policy(Egress::allowing(args.allow_egress.clone()))?,
        keep_unused_code: args.sources.keep_unused_code,
        webhook: args.webhook.options(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cache_size_needs_its_unit_unless_it_is_zero() {
        let sizes = ["0", "500", "500m", "500M"].map(|text| cache_size(text).ok());
        assert_eq!(sizes, [Some(0), None, None, Some(500_000_000)]);
    }
}
