//! KubeFleet's own agents, with no client rate limit, and with nothing that a host does not do either.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::api::text;
use crate::lab::{Lab, Plane};
use crate::members::member;
use crate::operator::Operator;

pub const NAME: &str = "KubeFleet";

/// These give its placement, scheduler and rollout controllers 16 workers each, and its work generator 48.
const HUB_WORKERS: [&str; 2] = ["--max-fleet-size=30", "--max-concurrent-cluster-placement=160"];

/// The specs that give a hub's Modules as many workers as KubeFleet has. The others have 16 by default.
pub fn same_hub_concurrency() -> [(&'static str, Value); 1] {
    [("fleet-work-generator", json!({"limits": {"concurrency": 48}}))]
}

/// KubeFleet's member agent has no flag for it.
pub fn same_member_concurrency() -> [(&'static str, Value); 1] {
    [("fleet-applier", json!({"limits": {"concurrency": 5}}))]
}

fn command(lab: &Lab, agent: &str, plane: &Plane) -> Result<Command> {
    let program = lab.programs.kubefleet.as_ref().context("KUBEFLEET is not set")?.join(agent);
    anyhow::ensure!(program.is_file(), "KUBEFLEET has no {}", program.display());
    let mut command = lab.command(&program, plane);
    command.args(["--health-probe-bind-address=0", "--hub-api-qps=-1"]);
    Ok(command)
}

pub fn start_hub_agent(lab: &Lab, plane: &Plane) -> Result<Operator> {
    let flags = [
        "--enable-webhook=false",
        "--resource-changes-collection-duration=0s",
        "--resource-snapshot-creation-minimum-interval=0s",
        "--rate-limiter-qps=1000",
        "--rate-limiter-bucket-size=10000",
    ];
    Operator::start("hubagent", command(lab, "hubagent", plane)?.args(HUB_WORKERS), &flags, &lab.dir.join("logs"))
}

pub fn start_member_agent(lab: &Lab, hub: &Plane, plane: &Plane) -> Result<Operator> {
    let kubeconfig: Value = serde_json::from_slice(&fs::read(hub.kubeconfig())?)?;
    let token = plane.servers.dir.join("hub.token");
    fs::write(&token, text(&kubeconfig["users"][0]["user"]["token"]))?;
    let mut command = command(lab, "memberagent", plane)?;
    command.env("MEMBER_CLUSTER_NAME", member(0)).env("HUB_SERVER_URL", hub.servers.server());
    command.env("CONFIG_PATH", token).env("CA_BUNDLE", hub.servers.dir.join("ca.crt"));
    let flags = ["--hub-health-probe-bind-address=0", "--hub-metrics-bind-address=0", "--member-api-qps=-1"];
    Operator::start("memberagent", &mut command, &flags, &lab.dir.join("logs"))
}
