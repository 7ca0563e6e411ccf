//! Taking objects off the member when they leave a Work, or the Work is deleted, and telling the hub of it.

use wasmfleet_sdk::conditions::{Stamp, Status};
use wasmfleet_sdk::{Condition, Error, MetaExt, Result};

use super::inventory::Inventory;
use super::outcome::Outcome;
use super::pruning::{self, Cause, PruneResult};
use super::{Applier, intent, stale};
use crate::annotations::WARNING;
use crate::messages;
use crate::work::{APPLIED, WorkHead, WorkId};

pub const DELETION_REFUSED: &str = "DeletionRefused";

/// Removes what has left the Work, and returns the warnings about what stays on purpose. `may_go` can hold back some of
/// the objects.
pub fn prune_dropped(
    applier: Applier,
    work: WorkHead,
    outcomes: &[Outcome],
    inventory: &mut Inventory,
    may_go: impl FnOnce(Vec<WorkId>) -> Result<Vec<WorkId>>,
) -> Result<Vec<String>> {
    let (mut current, mut stale) = stale::partition(inventory.entries(), outcomes);
    if !stale.is_empty() {
        let confirmed = intent::confirm_dropped(applier, work.metadata, may_go(stale.clone())?)?;
        stale.retain(|id| !confirmed.contains(id));
        current.extend(inventory.entries().iter().filter(|entry| stale.contains(&entry.id)).cloned());
        stale = confirmed;
    }
    let pruned = pruning::prune(applier, inventory, current, stale, Cause::Dropped(work))?;
    announce_removal(applier, work, &pruned);
    let warnings = pruned.warnings(applier.fleet, work.metadata.name(), Cause::Dropped(work))?;
    inventory.annotate([(WARNING, (!warnings.is_empty()).then(|| warnings.join(". ")))])?;
    Ok(warnings)
}

/// Removes a deleted Work's objects, apart from the `held` ones. Each is removed by a request of its own. The garbage
/// collector would take data along, and report no refusal.
pub fn withdraw(applier: Applier, work: WorkHead, inventory: &mut Inventory, held: &[WorkId]) -> Result<PruneResult> {
    // A policy that protects the AppliedWork protects all that it owns, so its deletion is tried as a dry run first.
    let withdrawn = inventory.deletion().dry_run().send().and_then(|()| {
        let (staying, going): (Vec<_>, Vec<_>) =
            inventory.entries().iter().cloned().partition(|entry| held.contains(&entry.id));
        let going = going.into_iter().map(|entry| entry.id).collect();
        let pruned = pruning::prune(applier, inventory, staying, going, Cause::Withdrawn(work))?;
        announce_removal(applier, work, &pruned);
        let warnings = pruned.warnings(applier.fleet, work.metadata.name(), Cause::Withdrawn(work))?;
        if !warnings.is_empty() {
            applier.works().warning(work.metadata, "Kept", &warnings.join(". "));
        }
        Ok(pruned)
    });
    if let Err(error) = &withdrawn
        && !error.is_conflict()
    {
        inventory.annotate([(WARNING, Some(format!("its Work is being deleted, but {error}")))])?;
    }
    withdrawn
}

fn announce_removal(applier: Applier, work: WorkHead, pruned: &PruneResult) {
    let deleted = pruned.deleted();
    if !deleted.is_empty() {
        let message = format!("Deleted on {}: {}", applier.member.name, messages::some(deleted));
        applier.works().normal(work.metadata, "Removed", &message);
    }
}

/// Says why a deleted Work's objects stay. The placement may be gone by now, so the Work is where a user will look.
pub fn report_refusal(
    applier: Applier,
    work: WorkHead,
    error: &Error,
    write_conditions: impl FnOnce(Vec<Condition>) -> Result<()>,
) -> Result<()> {
    let (mut conditions, message) = (work.conditions.to_vec(), format!("its objects stay: {error}"));
    Stamp::of(work.metadata).set(&mut conditions, APPLIED, Status::False, DELETION_REFUSED, &message);
    if conditions == work.conditions || error.is_conflict() {
        return Ok(());
    }
    write_conditions(conditions)?;
    applier.works().warning(work.metadata, DELETION_REFUSED, &message);
    Ok(())
}
