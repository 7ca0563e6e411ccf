//! AppliedWorks whose Work has gone. Their objects stay, and are reported, until a user releases them.

use serde_json::Value;
use wasmfleet_sdk::{Api, MetaExt, Metadata, Next, Request, Result};

use super::inventory::Inventory;
use super::pruning::{self, Cause};
use super::{Applier, MAX_BACKOFF, Scope};
use crate::annotations::WARNING;
use crate::member::removal::RemovalOutcome;
use crate::modules;
use crate::work::AppliedWork;

pub(super) fn reconcile(applier: Applier, request: Request<AppliedWork>) -> Result<Next> {
    let Some(applied) = request.object else { return Ok(Next::wait()) };
    let (member, name) = (applier.member, applied.metadata.name());
    if applied.spec.work_namespace != member.namespace || applied.metadata.is_deleting() {
        return Ok(Next::wait());
    }
    let has_modules = applied.status.applied_resources.iter().any(|entry| modules::is_module(&entry.id.object()));
    if applier.scope == if has_modules { Scope::AllButModules } else { Scope::Modules } {
        return Ok(Next::wait());
    }
    // A member that the hub has dropped can read nothing there, and that is no fault of this controller's.
    let unless_gone = |works: Api<Value>| match works.get_view::<Metadata>(name) {
        Ok(None) => None,
        Ok(Some(_)) => Some(Next::wait()),
        Err(_) => Some(Next::after(MAX_BACKOFF)),
    };
    if let Some(next) = unless_gone(applier.works().wake_on(&[])) {
        return Ok(next);
    }
    // The inventory is read first. A Work that comes after the live read changes it, and that fails the writes below.
    let Some(mut inventory) = Inventory::find(applier.fleet, name)? else { return Ok(Next::wait()) };
    if let Some(next) = unless_gone(applier.works().live()) {
        return Ok(next);
    }

    let listed = inventory.entries().iter().map(|entry| entry.id.clone()).collect();
    let pruned = pruning::prune(applier, &mut inventory, Vec::new(), listed, Cause::Orphaned)?;
    if pruned.is_empty() {
        return inventory.deletion().send().map(|()| Next::wait());
    }
    let warnings = pruned.warnings(applier.fleet, name, Cause::Orphaned);
    let warning = warnings.as_ref().map_or_else(ToString::to_string, |warnings| warnings.join(". "));
    if inventory.annotation(WARNING).unwrap_or_default() != warning {
        inventory.annotate([(WARNING, (!warning.is_empty()).then(|| warning.clone()))])?;
        if !warning.is_empty() {
            let reason = if pruned.has(RemovalOutcome::Owned) { "WorkGone" } else { "Kept" };
            applier.fleet.applied_works.api::<Value>(None).warning(inventory.metadata(), reason, &warning);
        }
    }
    warnings.map(|_| Next::after(applier.resync_period))
}
