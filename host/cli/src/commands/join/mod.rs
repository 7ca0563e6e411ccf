//! A shortcut for plain resources, which `--dry-run` prints.

mod credentials;
mod next_steps;
mod placement;
mod remote;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};
use wasmfleet_clusters::Error;
use wasmfleet_fleet::api::FleetApi;

use self::credentials::{Server, api_of};
pub use self::placement::has_joined;
pub use self::remote::Feature;
use super::run::DEFAULT_NAMESPACE;
use crate::input;
use crate::output::{self, Format};
use crate::target::Target;

/// For members' identities and credentials. No placement can select it.
const HUB_NAMESPACE: &str = "fleet-system";
const MAX_NAME_LENGTH: usize = 50;
const DRY_RUN_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Side {
    Hub,
    Member,
}

#[derive(clap::Args, Default)]
#[command(after_help = "The cluster flags name the hub. Examples:
  wasmfleet join eu-1 --member-kubeconfig eu-1.kubeconfig --image-repository registry.example.com/wasmfleet
  wasmfleet join eu-1 --member-kubeconfig eu-1.kubeconfig --write-hub-kubeconfig eu-1-to-hub.kubeconfig
  wasmfleet join eu-1 --member-kubeconfig eu-1.kubeconfig --with multi-cluster-service,service-cluster")]
pub struct Args {
    /// The member's name on the hub
    pub name: String,
    /// The member, which gets its credentials for the hub as the Secret wasmfleet-system/hub-kubeconfig
    #[arg(long, value_name = "FILE", required_unless_present = "dry_run")]
    pub member_kubeconfig: Option<PathBuf>,
    /// The context to use in the member's kubeconfig
    #[arg(long, value_name = "NAME")]
    pub member_context: Option<String>,
    /// Also write those credentials to this file, for `wasmfleet run --cluster hub=FILE`
    #[arg(long, value_name = "FILE")]
    pub write_hub_kubeconfig: Option<PathBuf>,
    /// The chart to name in the Helm command that is printed [default: deploy/chart]
    #[arg(long, value_name = "PATH|REF")]
    pub chart: Option<String>,
    /// The image to name in that command, without its tag
    #[arg(long, value_name = "REPOSITORY")]
    pub image_repository: Option<String>,
    /// The hub's address as the member reaches it, if that is not the one in your kubeconfig
    #[arg(long, value_name = "URL")]
    pub hub_server: Option<http::Uri>,
    /// The KubeFleet API to register it with; give it twice for both [default: those that the hub serves]
    #[arg(long, value_name = "VERSION", value_delimiter = ',')]
    pub fleet_api: Vec<FleetApi>,
    /// A label for the MemberCluster, by which placements can select it
    #[arg(long, value_name = "KEY=VALUE", value_parser = input::pair)]
    pub label: Vec<(String, String)>,
    /// How often the member reports [default: 60]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u16).range(1..=600))]
    pub heartbeat_period_seconds: Option<u16>,
    /// Have the printed commands start a host that runs the Modules which the hub places on it
    #[arg(long)]
    pub accept_modules: bool,
    /// Also register the member for these modules, which call it from the hub
    #[arg(long, value_name = "MODULES", value_delimiter = ',')]
    pub with: Vec<Feature>,
    /// The member's address as the hub reaches it, if that is not the one in its kubeconfig
    #[arg(long, value_name = "URL", requires = "with")]
    pub member_server: Option<http::Uri>,
    /// Print one side's resources, without credentials, and change nothing
    #[arg(long, value_name = "SIDE", num_args = 0..=1, require_equals = true, default_missing_value = "hub")]
    pub dry_run: Option<Side>,
    /// The format for --dry-run
    #[arg(short, long, value_name = "FORMAT", requires = "dry_run")]
    pub output: Option<Format>,
    #[command(flatten)]
    pub target: Target,
}

pub async fn run(mut args: Args) -> Result<()> {
    if let Some(side) = args.dry_run {
        if let Side::Hub = side {
            // A dry run also works with no hub at hand.
            let _or_no_hub = tokio::time::timeout(DRY_RUN_TIMEOUT, args.follow_hub()).await;
            if args.fleet_api.is_empty() {
                eprintln!("note: no hub says which API it serves, so this is v1alpha1; --fleet-api gives another");
                args.fleet_api = vec![FleetApi::V1alpha1];
            }
        }
        let list = json!({"apiVersion": "v1", "kind": "List", "items": resources(&args, side).await?});
        return args.output.unwrap_or(Format::Yaml).print(&list);
    }
    // The member's context is chosen here, once.
    args.member_context = args.member().source().context;
    args.target.announce("Hub").await.context("the hub")?;
    args.member().announce("Member").await.context("the member")?;
    args.follow_hub().await?;
    ensure!(
        !args.accept_modules || args.fleet_api != [FleetApi::V1alpha1],
        "--accept-modules needs a hub with --fleet-api v1beta1"
    );
    register(&args).await?;
    let hub = Server::of(&args.target, args.hub_server.as_ref()).await?;
    if hub.is_loopback() {
        eprintln!("note: a Pod cannot reach the hub at {}; --hub-server gives another address", hub.url);
    }
    output::print(&next_steps::of(&args))
}

/// Safe to run again: what exists is kept, and a member that has left joins again.
pub async fn register(args: &Args) -> Result<()> {
    check_name(&args.name)?;
    let hub = args.target.connect();
    let member = args.member().connect();

    // Both clusters are checked before either is changed.
    member.objects("v1", "Namespace", None).await.context("the member")?;
    ensure!(!args.fleet_api.is_empty(), no_hub("MemberCluster"));
    let server = Server::of(&args.member(), args.member_server.as_ref()).await?;
    for record in records(args, &server)? {
        let kind = record["kind"].as_str().unwrap_or_default();
        let api = api_of(&hub, &record).await.map_err(|error| match error {
            Error::UnknownKind(_) if kind == "MemberCluster" => {
                anyhow!("the hub does not serve {}; leave out --fleet-api to follow the hub", record["apiVersion"])
            }
            Error::UnknownKind(_) => no_hub(kind),
            other => anyhow!(other).context("the hub"),
        })?;
        let existing = api.get::<Value>(&args.name).await?.unwrap_or_default();
        ensure!(
            existing["metadata"]["deletionTimestamp"].is_null(),
            "the {kind} {} is being deleted; try again once it has gone",
            args.name
        );
    }
    placement::check_identity(args, &hub).await?;

    placement::register(args, &hub, &member).await?;
    for feature in &args.with {
        feature.register(&args.name, &server, &hub, &member).await?;
    }
    Ok(())
}

fn no_hub(kind: &str) -> anyhow::Error {
    anyhow!(
        "this cluster is no hub yet, as it has no kind {kind}; start `wasmfleet run --preset hub` on it, or name the hub with --kubeconfig"
    )
}

impl Args {
    async fn follow_hub(&mut self) -> Result<()> {
        if self.fleet_api.is_empty() {
            self.fleet_api = FleetApi::served_by(&self.target.connect()).await.context("the hub")?;
        }
        Ok(())
    }

    fn member(&self) -> Target {
        Target::new(self.member_kubeconfig.clone(), self.member_context.clone())
    }
}

/// The objects on the hub that stand for the member.
fn records(args: &Args, server: &Server) -> Result<Vec<Value>> {
    let remote = args.with.iter().map(|feature| feature.hub_record(&args.name, server));
    placement::member_clusters(args).into_iter().map(Ok).chain(remote).collect()
}

async fn resources(args: &Args, side: Side) -> Result<Vec<Value>> {
    check_name(&args.name)?;
    if let Side::Member = side {
        let identities = args.with.iter().flat_map(|feature| feature.member_resources());
        return Ok(std::iter::once(credentials::namespace(DEFAULT_NAMESPACE)).chain(identities).collect());
    }
    let server = match (&args.member_kubeconfig, &args.member_server) {
        (Some(_), url) => Server::of(&args.member(), url.as_ref()).await?,
        (None, url) => {
            let is_needed = args.with.contains(&Feature::MultiClusterService);
            ensure!(url.is_some() || !is_needed, "a Cluster needs --member-server or --member-kubeconfig");
            Server {
                url: url.iter().map(ToString::to_string).collect(),
                ca: String::new(),
                insecure: false,
                tls_name: None,
            }
        }
    };
    for feature in &args.with {
        eprintln!(
            "note: the Secret {HUB_NAMESPACE}/{} is needed too; it holds a token of the member's",
            feature.hub_secret(&args.name)
        );
    }
    Ok([placement::identity(args), records(args, &server)?].concat())
}

pub fn check_name(name: &str) -> Result<()> {
    let plain = name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
        && name.trim_matches('-') == name;
    ensure!(
        plain && (1..=MAX_NAME_LENGTH).contains(&name.len()),
        "a member's name takes 1 to {MAX_NAME_LENGTH} lower-case letters, digits and inner dashes"
    );
    Ok(())
}
