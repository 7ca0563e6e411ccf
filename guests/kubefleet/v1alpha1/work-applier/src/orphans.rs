//! AppliedWorks whose Work has gone. Their objects stay, and are reported, until a user releases them.

use fleet_api::{AppliedWork, Work};
use fleet_rules::annotations::WARNING;
use fleet_rules::member::removal::RemovalOutcome;
use wasmfleet_sdk::{Api, MetaExt, Metadata, Next, Result};

use crate::inventory::Inventory;
use crate::pruning::{self, Cause};
use crate::{Config, MAX_BACKOFF};

pub fn reconcile(config: &Config, applied: AppliedWork) -> Result<Next> {
    let (member, name) = (&config.member_name, applied.metadata.name());
    if applied.spec.work_namespace != member.namespace || applied.metadata.is_deleting() {
        return Ok(Next::wait());
    }
    // A member that the hub has dropped can read nothing there, and that is no fault of this controller's.
    let unless_gone = |works: Api<Work>| match works.get_view::<Metadata>(name) {
        Ok(None) => None,
        Ok(Some(_)) => Some(Next::wait()),
        Err(_) => Some(Next::after(MAX_BACKOFF)),
    };
    if let Some(next) = unless_gone(member.api().wake_on(&[])) {
        return Ok(next);
    }
    // The inventory is read first. A Work that comes after the live read changes it, and that fails the writes below.
    let Some(mut inventory) = Inventory::find(name)? else { return Ok(Next::wait()) };
    if let Some(next) = unless_gone(member.api().live()) {
        return Ok(next);
    }

    let listed = inventory.entries().iter().map(|entry| entry.id.clone()).collect();
    let pruned = pruning::prune(&mut inventory, Vec::new(), listed, Cause::Orphaned, config)?;
    if pruned.is_empty() {
        return inventory.deletion().send().map(|()| Next::wait());
    }
    let warnings = pruned.warnings(name, Cause::Orphaned);
    let warning = warnings.as_ref().map_or_else(ToString::to_string, |warnings| warnings.join(". "));
    if inventory.annotation(WARNING).unwrap_or_default() != warning {
        inventory.annotate([(WARNING, (!warning.is_empty()).then(|| warning.clone()))])?;
        if !warning.is_empty() {
            let reason = if pruned.has(RemovalOutcome::Owned) { "WorkGone" } else { "Kept" };
            Api::<AppliedWork>::all().warning(inventory.metadata(), reason, &warning);
        }
    }
    warnings.map(|_| Next::after(config.resync_period.0))
}
