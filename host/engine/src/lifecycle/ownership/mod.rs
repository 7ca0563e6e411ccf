//! Whether this replica runs a Module: it has to lead its host, and its host has to hold the Module.

mod state;

use std::sync::Arc;

use serde_json::json;
use wasmfleet_clusters::{Mutation, Result};

use self::state::{Decision, OwnershipState};
use super::status_writes::{change_status, read_live};
use crate::api::{self, Condition, ConflictingHost, Module, READY, Truth};
use crate::context::{HostContext, ModuleContext};

#[derive(Default)]
pub(super) struct Ownership {
    state: OwnershipState,
    pub is_held_by_another: bool,
}

impl Ownership {
    /// Whether this replica is to run the Module. If it reads or writes that, it leaves the new state in `module`.
    pub async fn decide(&mut self, context: &ModuleContext, module: &mut Arc<Module>, is_active: bool) -> bool {
        let host = &*context.host;
        if !host.is_leading() {
            *self = Self::default();
            return false;
        }
        let identity = host.identity();
        let mut decision = self.state.decide(&module.status, &identity.name, context.clock.now());
        // The watch may lag behind the last leader's rollback. Taking a Module is safe, as a write with a precondition.
        if decision == Decision::Run && !is_active {
            let Ok(Some(live)) = read_live(host, module).await else { return false };
            *module = Arc::new(live);
            decision = self.state.decide(&module.status, &identity.name, context.clock.now());
        }
        let holder = module.status.host.as_ref().map(|holder| holder.name.clone());
        let is_held_by_another = matches!(decision, Decision::Ask | Decision::Wait);
        if is_held_by_another && !self.is_held_by_another {
            tracing::warn!(
                module = module.name(),
                host = holder,
                "another host runs this Module, so this one does not"
            );
        }
        self.is_held_by_another = is_held_by_another;
        if let (Decision::Take, Some(former)) = (&decision, &holder)
            && inherit_policies(host, former).await.is_err()
        {
            return false;
        }
        let status = match decision {
            Decision::Run => return true,
            Decision::Wait => return false,
            // No write is needed, since the next status will have this host's name in it.
            Decision::Take if is_active && holder.is_none() => return true,
            Decision::Take => json!({"host": identity, "rival": null}),
            Decision::Ask => {
                json!({"rival": ConflictingHost { name: identity.name, asked: api::timestamp(), answered: false }})
            }
        };
        let patch = json!({"metadata": {"resourceVersion": module.metadata.resource_version}, "status": status});
        match change_status(host, module, Mutation::MergePatch(patch.to_string())).await {
            Ok(written) => {
                if let Ok(written) = Module::read(&written.to_string()) {
                    *module = Arc::new(written);
                }
                decision == Decision::Take
            }
            // A status that cannot be written must not stop a Module that nobody holds.
            Err(error) => holder.is_none() && !matches!(error.code(), Some(404 | 409)) && host.is_leading(),
        }
    }

    /// The other host that asks for the Module, with this host's answer.
    pub fn conflicting_host(&self, context: &ModuleContext) -> Option<ConflictingHost> {
        let options = &context.host.options;
        self.state.answer(&options.name, options.answers_within, context.clock.now())
    }
}

/// A host that has stopped answering may be this one under another selector, so its policies must not lapse.
async fn inherit_policies(host: &HostContext, former: &str) -> Result<()> {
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

/// Gives up a Module that this host no longer selects, so that the next host need not wait for a timeout.
pub(super) async fn release(host: &HostContext, module: &Module) {
    if let Ok(Some(live)) = read_live(host, module).await {
        let _gone_or_taken = mark_deselected(host, &live, &host.options.name).await;
    }
}

/// A Module with policies keeps this host's name in its status. The host then knows, even after a restart, that it has
/// to keep failing those policies.
async fn mark_deselected(host: &HostContext, live: &Module, holder: &str) -> Result<()> {
    let name = &host.options.name;
    let has_policies = !live.host_bound_policies().is_empty();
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
    let new_holder = if has_policies {
        json!({"op": "replace", "path": "/status/host", "value": host.identity()})
    } else {
        json!({"op": "remove", "path": "/status/host"})
    };
    let patch = json!([
        {"op": "test", "path": "/status/host/name", "value": holder},
        {"op": "add", "path": "/status/conditions", "value": [ready]},
        new_holder,
    ]);
    change_status(host, live, Mutation::JsonPatch(patch.to_string())).await.map(drop)
}
