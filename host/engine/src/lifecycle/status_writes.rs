//! Reads a Module from the API server, and writes its status.

use serde_json::value::RawValue;
use serde_json::{Value, json};
use wasmfleet_clusters::{Error, Mutation, Objects, Result, Write};

use crate::api::{FailureReport, Module, Status};
use crate::context::HostContext;
use crate::util::diff::member_patch;

/// None if this very Module has gone.
pub(super) async fn read_live(host: &HostContext, module: &Module) -> Result<Option<Module>> {
    let live = host.module_api().await?.get::<Box<RawValue>>(module.name()).await?;
    let live = live.map(|json| Module::read(json.get())).transpose().map_err(Error::Other)?;
    Ok(live.filter(|live| live.metadata.uid == module.metadata.uid))
}

/// Fails with a conflict unless `module` is current.
pub(super) async fn write_status(host: &HostContext, module: &Module, status: &Status) -> Result<Value> {
    if module.spec.unreadable.is_none() {
        let object = json!({"metadata": module.metadata, "status": status});
        return change_status(host, module, Mutation::Replace(object.to_string())).await;
    }
    // A patch keeps the fields that this host cannot read.
    let version = &module.metadata.resource_version;
    let mut patch = vec![json!({"op": "replace", "path": "/metadata/resourceVersion", "value": version})];
    patch.extend(member_patch("/status", &json!(module.status), &json!(status)));
    change_status(host, module, Mutation::JsonPatch(json!(patch).to_string())).await
}

pub(super) async fn change_status(host: &HostContext, module: &Module, mutation: Mutation) -> Result<Value> {
    send(&host.module_api().await?, module, mutation).await
}

/// This is a standby's one write. The API server may send it all of a policy's reviews, and only the leader rolls back.
pub(super) async fn report_failure(host: &HostContext, module: &Module, report: FailureReport) -> Result<Value> {
    let patch = Mutation::MergePatch(json!({"status": {"accusation": report}}).to_string());
    send(&host.module_api().await?.unfenced(), module, patch).await
}

async fn send(modules: &Objects, module: &Module, mutation: Mutation) -> Result<Value> {
    modules.send(Write { subresource: Some("status".into()), ..modules.write(Some(module.name()), mutation) }).await
}
