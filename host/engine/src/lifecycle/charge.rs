//! Whether this replica runs a Module: it has to lead its host, and its host has to hold the Module.

use std::sync::Arc;
use std::time::Instant;

use serde::Deserialize;
use serde_json::{Value, json};
use wasmfleet_clusters::{Mutation, Result, Write};

use super::claim::{Claim, Step};
use crate::api::{self, Accusation, Module, Rival};
use crate::engine::Shared;

#[derive(Default)]
pub(super) struct Charge {
    claim: Claim,
    pub has_rival: bool,
}

impl Charge {
    /// If it has had to write the Module, it leaves the new state in `module`.
    pub async fn decide(&mut self, host: &Shared, module: &mut Arc<Module>, is_in_charge: bool) -> bool {
        let identity = host.identity();
        if !host.is_leading() {
            (self.claim, self.has_rival) = (Claim::default(), false);
            return false;
        }
        let mut step = self.claim.step(&module.status, &identity.name, Instant::now());
        // The watch may lag behind the last leader's rollback. Taking a Module is safe, as a write with a precondition.
        if step == Step::Run && !is_in_charge {
            let Ok(Some(live)) = read(host, module).await else { return false };
            *module = Arc::new(live);
            step = self.claim.step(&module.status, &identity.name, Instant::now());
        }
        let holder = module.status.host.as_ref().map(|holder| holder.name.clone());
        let had_rival = std::mem::replace(&mut self.has_rival, matches!(step, Step::Ask | Step::Wait));
        if self.has_rival && !had_rival {
            tracing::warn!(
                module = module.name(),
                host = holder,
                "another host runs this Module, so this one does not"
            );
        }
        let status = match step {
            Step::Run => return true,
            Step::Wait => return false,
            // The next status has the name in it.
            Step::Take if is_in_charge && holder.is_none() => return true,
            Step::Take => json!({"host": identity, "rival": null}),
            Step::Ask => json!({"rival": Rival { name: identity.name, asked: api::timestamp(), answered: false }}),
        };
        let patch = json!({"metadata": {"resourceVersion": module.metadata.resource_version}, "status": status});
        match write_status(host, module, Mutation::MergePatch(patch.to_string())).await {
            Ok(written) => {
                Module::deserialize(written).into_iter().for_each(|written| *module = Arc::new(written));
                step == Step::Take
            }
            // A status that cannot be written must not stop a Module that nobody holds.
            Err(error) => holder.is_none() && !matches!(error.code(), Some(404 | 409)) && host.is_leading(),
        }
    }

    pub fn rival(&self, host: &Shared) -> Option<Rival> {
        self.claim.answer(host.options.answers_within, Instant::now())
    }
}

/// For a Module that this host no longer selects, so that the next need not wait. If it fails, that one does.
pub(super) async fn release(host: &Shared, module: &Module) {
    let patch = json!([{"op": "test", "path": "/status/host/name", "value": host.options.name}, {"op": "remove", "path": "/status/host"}]);
    let _gone_or_taken = write_status(host, module, Mutation::JsonPatch(patch.to_string())).await;
}

/// None if this very Module has gone.
pub(super) async fn read(host: &Shared, module: &Module) -> Result<Option<Module>> {
    let live = host.module_api().await?.get::<Module>(module.name()).await?;
    Ok(live.filter(|live| live.metadata.uid == module.metadata.uid))
}

pub(super) async fn write_status(host: &Shared, module: &Module, mutation: Mutation) -> Result<Value> {
    let modules = host.module_api().await?;
    modules.send(Write { subresource: Some("status".into()), ..modules.write(Some(module.name()), mutation) }).await
}

/// A standby's one write. The API server may send it all of a policy's reviews, and only the leader rolls back.
pub(super) async fn accuse(host: &Shared, module: &Module, accusation: Accusation) -> Result<Value> {
    let modules = host.module_api().await?.unfenced();
    let patch = Mutation::MergePatch(json!({"status": {"accusation": accusation}}).to_string());
    modules.send(Write { subresource: Some("status".into()), ..modules.write(Some(module.name()), patch) }).await
}
