//! Registering a member for placement, in which the member calls the hub.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use wasmfleet_clusters::Cluster;
use wasmfleet_fleet::api::FleetApi;

use super::credentials::{self, Account, Server, api_of, put};
use super::{Args, HUB_NAMESPACE};
use crate::commands::run::DEFAULT_NAMESPACE;

pub const CREDENTIALS_SECRET: &str = "hub-kubeconfig";

fn account(args: &Args) -> Account {
    Account { namespace: HUB_NAMESPACE, name: format!("member-{}", args.name) }
}

pub fn identity(args: &Args) -> Vec<Value> {
    std::iter::once(credentials::namespace(HUB_NAMESPACE)).chain(account(args).resources()).collect()
}

pub fn member_clusters(args: &Args) -> Vec<Value> {
    args.fleet_api.iter().map(|api| member_cluster(args, *api)).collect()
}

fn member_cluster(args: &Args, api: FleetApi) -> Value {
    let mut member = json!({
        "apiVersion": api.members().api_version,
        "kind": "MemberCluster",
        "metadata": {"name": args.name},
        "spec": {"identity": account(args).subject()},
    });
    if api == FleetApi::V1alpha1 {
        member["spec"]["state"] = json!("Join");
    }
    if !args.label.is_empty() {
        member["metadata"]["labels"] = json!(args.label.iter().cloned().collect::<BTreeMap<_, _>>());
    }
    if let Some(seconds) = args.heartbeat_period_seconds {
        member["spec"]["heartbeatPeriodSeconds"] = json!(seconds);
    }
    member
}

pub async fn check_identity(args: &Args, hub: &Arc<Cluster>) -> Result<()> {
    let identity =
        |member: &Value| ["kind", "namespace", "name"].map(|field| member["spec"]["identity"][field].clone());
    for wanted in member_clusters(args) {
        let existing = api_of(hub, &wanted).await?.get::<Value>(&args.name).await?;
        ensure!(
            existing.is_none_or(|existing| identity(&existing) == identity(&wanted)),
            "the MemberCluster {} exists, with another identity",
            args.name
        );
    }
    Ok(())
}

pub async fn register(args: &Args, hub: &Arc<Cluster>, member: &Arc<Cluster>) -> Result<()> {
    put(hub, &identity(args)).await.context("the hub")?;
    let server = Server::of(&args.target, args.hub_server.as_ref()).await?;
    let kubeconfig = server.kubeconfig("hub", &args.name, &account(args).token(hub).await?)?;
    let secret = credentials::secret(DEFAULT_NAMESPACE, CREDENTIALS_SECRET, &[("kubeconfig", &kubeconfig)]);
    put(member, &[credentials::namespace(DEFAULT_NAMESPACE), secret])
        .await
        .context("cannot store the credentials on the member")?;
    if let Some(path) = &args.write_hub_kubeconfig {
        wasmfleet_local::write_private(path, &kubeconfig)?;
    }
    put(hub, &member_clusters(args)).await
}

/// Whether the hub has heard from the member's host.
pub async fn has_joined(hub: &Arc<Cluster>, api: FleetApi, name: &str) -> Result<bool> {
    let member = hub
        .objects(&api.members().api_version, "MemberCluster", None)
        .await?
        .get::<Value>(name)
        .await?
        .unwrap_or_default();
    let mut conditions = member["status"]["conditions"].as_array().into_iter().flatten();
    Ok(conditions.any(|condition| condition["type"] == "Joined" && condition["status"] == "True"))
}
