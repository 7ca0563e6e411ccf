use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use wasmfleet_clusters::{Cluster, Mutation, Write};
use wasmfleet_fleet::api::{self, PLACEMENT_API, condition, text};

use crate::output;
use crate::target::Target;

const APPROVED: &str = "Approved";

#[derive(clap::Args)]
#[command(after_help = "Examples:
  wasmfleet approve release-7-after-canary
  wasmfleet approve release-7-before-prod -n shop")]
pub struct Args {
    /// The approval request. `wasmfleet status` names those that runs wait for
    request: String,
    /// The namespace of a StagedUpdateRun. Without it, the request is a ClusterStagedUpdateRun's
    #[arg(short, long)]
    namespace: Option<String>,
    #[command(flatten)]
    target: Target,
}

pub async fn run(Args { request: name, namespace, target }: Args) -> Result<()> {
    let hub = target.announce_and_connect().await?;
    let (namespace, prefix) = (namespace.as_deref(), if namespace.is_some() { "" } else { "Cluster" });
    let kind = format!("{prefix}ApprovalRequest");
    let requests = api::current(&hub, PLACEMENT_API, &kind, namespace).await?;
    let Some(request) = requests.get::<Value>(&name).await? else {
        bail!("there is no {kind} {name}{}", pending(&hub, namespace).await);
    };
    let (run, generation) = (text(&request["spec"]["parentStageRollout"]), &request["metadata"]["generation"]);
    if is_approved(&request) {
        return output::print(&format!("{name} is approved already"));
    }
    // One who may approve need not be allowed to read the run.
    let runs = api::current(&hub, PLACEMENT_API, &format!("{prefix}StagedUpdateRun"), namespace).await?;
    let parent = runs.get::<Value>(run).await.ok().flatten().unwrap_or_default();
    let verdict = condition(&parent, "Succeeded");
    ensure!(verdict["status"] != "False", "the run {run} has failed: {}", text(&verdict["message"]));

    let mut conditions = request["status"]["conditions"].as_array().cloned().unwrap_or_default();
    conditions.retain(|condition| condition["type"] != APPROVED);
    conditions.push(json!({
        "type": APPROVED,
        "status": "True",
        "reason": format!("{kind}Approved"),
        "message": "Approved with wasmfleet approve",
        "observedGeneration": generation,
        "lastTransitionTime": humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
    }));
    let metadata = json!({"resourceVersion": request["metadata"]["resourceVersion"]});
    let patch = Mutation::MergePatch(json!({"metadata": metadata, "status": {"conditions": conditions}}).to_string());
    requests.send(Write { subresource: Some("status".into()), ..requests.write(Some(&name), patch) }).await?;
    let note = if parent["spec"]["state"] == "Stop" {
        format!(". The run {run} is stopped, and goes on once its state is Run")
    } else {
        String::new()
    };
    output::print(&format!("{name} is approved{note}"))
}

fn is_approved(request: &Value) -> bool {
    let approved = condition(request, APPROVED);
    approved["status"] == "True" && approved["observedGeneration"] == request["metadata"]["generation"]
}

/// The end of an error message, with the requests that the user may have meant.
async fn pending(hub: &Arc<Cluster>, namespace: Option<&str>) -> String {
    let mut names = BTreeSet::new();
    // One who may not list every namespace may still list their own.
    for (kind, within) in [("ClusterApprovalRequest", None), ("ApprovalRequest", None), ("ApprovalRequest", namespace)]
    {
        let Ok(requests) = hub.objects(PLACEMENT_API, kind, within).await else { continue };
        for request in requests.list::<Value>().await.unwrap_or_default().iter().filter(|it| !is_approved(it)) {
            let flag = match request["metadata"]["namespace"].as_str() {
                Some(own) => format!(" -n {own}"),
                None if namespace.is_some() => " (without -n)".into(),
                None => String::new(),
            };
            names.insert(format!("{}{flag}", text(&request["metadata"]["name"])));
        }
    }
    if names.is_empty() {
        "; a run makes one when it reaches its approval".into()
    } else {
        format!("; these wait: {}", Vec::from_iter(names).join(", "))
    }
}
