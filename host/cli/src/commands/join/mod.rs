//! A shortcut for plain resources, which `--dry-run` prints. It is the one place where the binary names fleet kinds.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use wasmfleet_clusters::{Cluster, Error, Objects};

use super::run::DEFAULT_NAMESPACE;
use crate::input;
use crate::output::{self, Format};
use crate::target::Target;

const FLEET_API: &str = "fleet.azure.com/v1alpha1";
const IDENTITY_NAMESPACE: &str = "fleet-system";
const CREDENTIALS_SECRET: &str = "hub-kubeconfig";
const LONGEST_NAME: usize = 50;
const TOKEN_WAIT: Duration = Duration::from_secs(60);

#[derive(clap::Args, Default)]
#[command(after_help = "The cluster flags name the hub. Example:
  wasmfleet join eu-1 --member-kubeconfig eu-1.kubeconfig --write-hub-kubeconfig eu-1-to-hub.kubeconfig")]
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
    /// The hub's address as the member reaches it, if that is not the one in your kubeconfig
    #[arg(long, value_name = "URL")]
    pub hub_server: Option<http::Uri>,
    /// A label for the MemberCluster, by which placements can select it
    #[arg(long, value_name = "KEY=VALUE", value_parser = input::pair)]
    pub label: Vec<(String, String)>,
    /// How often the member reports [default: 60]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u16).range(1..=600))]
    pub heartbeat_period_seconds: Option<u16>,
    /// Print the hub's resources and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// The format for --dry-run
    #[arg(short, long, value_name = "FORMAT", requires = "dry_run")]
    pub output: Option<Format>,
    #[command(flatten)]
    pub target: Target,
}

pub async fn run(args: Args) -> Result<()> {
    if args.dry_run {
        return args
            .output
            .unwrap_or(Format::Yaml)
            .print(&json!({"apiVersion": "v1", "kind": "List", "items": hub_resources(&args)?}));
    }
    register(&args).await?;
    let (name, mut steps) = (&args.name, String::new());
    let member = format!("--kubeconfig {}", args.member_kubeconfig.clone().unwrap_or_default().display());
    let member = args.member_context.iter().fold(member, |flags, context| format!("{flags} --context {context}"));
    let file = args.write_hub_kubeconfig.clone().unwrap_or_else(|| {
        let file = format!("{name}-to-hub.kubeconfig");
        let secret =
            format!("-n {DEFAULT_NAMESPACE} get secret {CREDENTIALS_SECRET} -o jsonpath='{{.data.kubeconfig}}'");
        steps = format!("  kubectl {member} {secret} | base64 -d > {file}\n");
        file.into()
    });
    steps += &format!("  wasmfleet run {member} --preset member --member-name {name} --cluster hub={}", file.display());
    output::print(&format!("{name} is registered. It joins once its host runs:\n{steps}"))
}

/// Safe to run again: what exists is kept, and a member that has left joins again.
pub async fn register(args: &Args) -> Result<()> {
    let [namespace, account, token, member_cluster] = hub_resources(args)?;
    let (hub, member) = (
        args.target.connect(),
        Target { kubeconfig: args.member_kubeconfig.clone(), context: args.member_context.clone() }.connect(),
    );

    // Both clusters are checked before either is changed.
    let member_namespaces = member.objects("v1", "Namespace", None).await.context("the member")?;
    let members = member_clusters(&hub).await?;
    let existing = members.get::<Value>(&args.name).await?;
    if let Some(existing) = &existing {
        ensure!(
            existing["metadata"]["deletionTimestamp"].is_null(),
            "the MemberCluster {} is being deleted; try again once it has gone",
            args.name
        );
        let identity =
            |member: &Value| ["kind", "namespace", "name"].map(|field| member["spec"]["identity"][field].clone());
        ensure!(
            identity(existing) == identity(&member_cluster),
            "the MemberCluster {} exists, with another identity",
            args.name
        );
    }

    for object in [&namespace, &account, &token] {
        api_of(&hub, object).await?.create_if_absent(object).await.context("the hub")?;
    }
    let kubeconfig = hub_kubeconfig(args, &issued_token(&hub, &token).await?).await?;
    let secret =
        json!({"metadata": {"name": CREDENTIALS_SECRET}, "data": {"kubeconfig": STANDARD.encode(&kubeconfig)}});
    let store = async {
        member_namespaces.create_if_absent(&json!({"metadata": {"name": DEFAULT_NAMESPACE}})).await?;
        let secrets = member.objects("v1", "Secret", Some(DEFAULT_NAMESPACE)).await?;
        if secrets.create_if_absent(&secret).await? {
            Ok(())
        } else {
            secrets.merge(CREDENTIALS_SECRET, &secret).await.map(drop)
        }
    };
    store.await.context("cannot store the credentials on the member")?;
    args.write_hub_kubeconfig.iter().try_for_each(|path| wasmfleet_local::write_private(path, &kubeconfig))?;
    match existing {
        Some(_) => members.merge(&args.name, &member_cluster).await?,
        None => members.create(&member_cluster).await?,
    };
    Ok(())
}

/// Whether the hub has heard from the member's host.
pub async fn has_joined(hub: &Arc<Cluster>, name: &str) -> Result<bool> {
    let member = member_clusters(hub).await?.get::<Value>(name).await?.unwrap_or_default();
    Ok(member["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten()
        .any(|condition| condition["type"] == "Joined" && condition["status"] == "True"))
}

async fn member_clusters(hub: &Arc<Cluster>) -> Result<Objects> {
    hub.objects(FLEET_API, "MemberCluster", None).await.map_err(|error| match error {
        Error::UnknownKind(_) => anyhow!(
            "this cluster is no hub yet; start `wasmfleet run --preset hub` on it, or name the hub with --kubeconfig"
        ),
        other => anyhow!(other).context("the hub"),
    })
}

fn hub_resources(args: &Args) -> Result<[Value; 4]> {
    let name = &args.name;
    let plain = name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
        && name.trim_matches('-') == name;
    ensure!(
        plain && (1..=LONGEST_NAME).contains(&name.len()),
        "a member's name takes 1 to {LONGEST_NAME} lower-case letters, digits and inner dashes"
    );

    let account = format!("member-{name}");
    let mut member = json!({
        "apiVersion": FLEET_API,
        "kind": "MemberCluster",
        "metadata": {"name": name},
        "spec": {"state": "Join", "identity": {"kind": "ServiceAccount", "namespace": IDENTITY_NAMESPACE, "name": account}},
    });
    if !args.label.is_empty() {
        member["metadata"]["labels"] = json!(args.label.iter().cloned().collect::<BTreeMap<_, _>>());
    }
    if let Some(seconds) = args.heartbeat_period_seconds {
        member["spec"]["heartbeatPeriodSeconds"] = json!(seconds);
    }
    let token = json!({"name": format!("{account}-token"), "namespace": IDENTITY_NAMESPACE, "annotations": {"kubernetes.io/service-account.name": account}});
    Ok([
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": IDENTITY_NAMESPACE}}),
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": account, "namespace": IDENTITY_NAMESPACE}}),
        json!({"apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/service-account-token", "metadata": token}),
        member,
    ])
}

async fn api_of(cluster: &Arc<Cluster>, object: &Value) -> Result<Objects> {
    let text = |field: &str| object[field].as_str().unwrap_or_default();
    Ok(cluster.objects(text("apiVersion"), text("kind"), object["metadata"]["namespace"].as_str()).await?)
}

/// The hub's controller manager fills the Secret in.
async fn issued_token(cluster: &Arc<Cluster>, secret: &Value) -> Result<String> {
    let (secrets, name, began) =
        (api_of(cluster, secret).await?, secret["metadata"]["name"].as_str().unwrap_or_default(), Instant::now());
    loop {
        if let Some(token) = secrets.get::<Value>(name).await?.unwrap_or_default()["data"]["token"].as_str() {
            return Ok(String::from_utf8(STANDARD.decode(token)?)?);
        }
        ensure!(
            began.elapsed() < TOKEN_WAIT,
            "no token was issued into the Secret {name}; is kube-controller-manager running?"
        );
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// The member trusts the hub as the user's own kubeconfig does.
async fn hub_kubeconfig(args: &Args, token: &str) -> Result<String> {
    let config = args.target.source().load().await?;
    let mut cluster =
        json!({"server": args.hub_server.as_ref().unwrap_or(&config.cluster_url).to_string().trim_end_matches('/')});
    if let Some(certificates) = &config.root_cert {
        cluster["certificate-authority-data"] =
            json!(STANDARD.encode(certificates.iter().map(|der| pem(der)).collect::<String>()));
    }
    if config.accept_invalid_certs {
        cluster["insecure-skip-tls-verify"] = json!(true);
    }
    if let Some(name) = &config.tls_server_name {
        cluster["tls-server-name"] = json!(name);
    }
    Ok(serde_saphyr::to_string(&json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "hub", "cluster": cluster}],
        "users": [{"name": args.name, "user": {"token": token}}],
        "contexts": [{"name": "hub", "context": {"cluster": "hub", "user": args.name}}],
        "current-context": "hub",
    }))?)
}

fn pem(der: &[u8]) -> String {
    let lines: Vec<_> = der.chunks(48).map(|line| STANDARD.encode(line)).collect();
    format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"))
}
