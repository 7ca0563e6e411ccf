//! Whether this replica runs a Module: it has to lead its host, and its host has to hold the Module.

use std::sync::Arc;
use std::time::Instant;

use serde_json::value::RawValue;
use serde_json::{Value, json};
use wasmfleet_clusters::{Error, Mutation, Result, Write};

use super::claim::{Claim, Step};
use crate::api::{self, Accusation, Condition, Module, READY, Rival, Truth};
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
        if let (Step::Take, Some(former)) = (&step, &holder)
            && inherit_policies(host, former).await.is_err()
        {
            return false;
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
                Module::read(&written.to_string()).into_iter().for_each(|written| *module = Arc::new(written));
                step == Step::Take
            }
            // A status that cannot be written must not stop a Module that nobody holds.
            Err(error) => holder.is_none() && !matches!(error.code(), Some(404 | 409)) && host.is_leading(),
        }
    }

    pub fn rival(&self, host: &Shared) -> Option<Rival> {
        self.claim.answer(&host.options.name, host.options.answers_within, Instant::now())
    }
}

/// A host that has stopped answering may be this one under another selector, so its policies must not lapse.
async fn inherit_policies(host: &Shared, former: &str) -> Result<()> {
    let objects = host.modules.get().map(|modules| modules.objects()).unwrap_or_default();
    for object in objects.iter().filter(|object| !object.deleting && !host.options.module_selector.matches(object)) {
        let Ok(module) = Module::read(&object.to_json()) else { continue };
        let policies = module.host_bound_policies();
        if !policies.is_empty() && module.status.host.as_ref().is_some_and(|holder| holder.name == former) {
            mark_deselected(host, &module, former).await?;
            host.policies.leave(module.name(), policies);
        }
    }
    Ok(())
}

/// For a Module that this host no longer selects, so that the next need not wait. If it fails, that one does.
pub(super) async fn release(host: &Shared, module: &Module) {
    if let Ok(Some(live)) = read(host, module).await {
        let _gone_or_taken = mark_deselected(host, &live, &host.options.name).await;
    }
}

/// One with policies gets this host's name, by which the host knows to hold them shut even after a restart.
async fn mark_deselected(host: &Shared, live: &Module, holder: &str) -> Result<()> {
    let (name, has_policies) = (&host.options.name, !live.host_bound_policies().is_empty());
    let mut message = format!("the host {name} no longer selects it");
    if has_policies {
        message += ", and fails its policies until it is selected again, taken by another host or deleted";
    }
    let ready = Condition {
        r#type: READY.into(),
        status: Truth::False,
        reason: "Deselected".into(),
        message,
        observed_generation: live.status.observed_generation,
        last_transition_time: api::timestamp(),
    };
    let new_holder = match has_policies {
        true => json!({"op": "replace", "path": "/status/host", "value": host.identity()}),
        false => json!({"op": "remove", "path": "/status/host"}),
    };
    let patch = json!([
        {"op": "test", "path": "/status/host/name", "value": holder},
        {"op": "add", "path": "/status/conditions", "value": [ready]},
        new_holder,
    ]);
    write_status(host, live, Mutation::JsonPatch(patch.to_string())).await.map(drop)
}

/// None if this very Module has gone.
pub(super) async fn read(host: &Shared, module: &Module) -> Result<Option<Module>> {
    let live = host.module_api().await?.get::<Box<RawValue>>(module.name()).await?;
    let live = live.map(|json| Module::read(json.get())).transpose().map_err(Error::Other)?;
    Ok(live.filter(|live| live.metadata.uid == module.metadata.uid))
}

/// What this host cannot read of a Module it does not write over, so such a one only gets a patch.
pub(super) fn status_update(module: &Module, status: &api::Status) -> Mutation {
    if module.spec.unreadable.is_none() {
        return Mutation::Replace(json!({"metadata": module.metadata, "status": status}).to_string());
    }
    let (before, after) = (json!(module.status), json!(status));
    let fields = |status: &Value| status.as_object().cloned().unwrap_or_default();
    let version = &module.metadata.resource_version;
    let mut patch = vec![json!({"op": "replace", "path": "/metadata/resourceVersion", "value": version})];
    for (field, value) in fields(&after).into_iter().filter(|(field, value)| before[field] != *value) {
        patch.push(json!({"op": "add", "path": format!("/status/{field}"), "value": value}));
    }
    for field in fields(&before).keys().filter(|field| after[field].is_null()) {
        patch.push(json!({"op": "remove", "path": format!("/status/{field}")}));
    }
    Mutation::JsonPatch(json!(patch).to_string())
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
