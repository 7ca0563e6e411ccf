//! Removing the objects of a Work that is being deleted. The Work stays until those that were deleted have gone.

use std::time::Duration;

use fleet_rules::applier::inventory::Inventory;
use fleet_rules::applier::{Applier, intent, pruning, withdrawal};
use fleet_rules::messages;
use fleet_rules::work::WorkId;
use fleet_v1beta1::work::{Work, WorkStatus};
use serde_json::Value;
use wasmfleet_sdk::{MetaExt, Metadata, Next, Result};

use crate::siblings;

const STUCK_AFTER: Duration = Duration::from_secs(120);

pub fn reconcile(applier: Applier, work: &Work) -> Result<Next> {
    let finalizer = applier.fleet.work_finalizer;
    if !work.metadata.has_finalizer(finalizer) {
        return Ok(Next::wait());
    }
    match withdraw(applier, work) {
        Ok(true) => applier.works().remove_finalizer(&work.metadata, finalizer).map(|()| Next::wait()),
        Ok(false) => Ok(Next::after(STUCK_AFTER.min(applier.resync_period))),
        Err(error) => {
            withdrawal::report_refusal(applier, work.head(), &error, |conditions| {
                applier.write_status(&work.metadata, &WorkStatus { conditions, ..work.status.clone() })
            })?;
            Err(error)
        }
    }
}

/// Returns whether the Work may go.
fn withdraw(applier: Applier, work: &Work) -> Result<bool> {
    // This read makes the AppliedWork's going trigger a reconcile.
    applier.fleet.applied_works.api::<Value>(None).wake_on(&[]).get_view::<Metadata>(work.metadata.name())?;
    if !intent::is_deletion_intended(applier, &work.metadata)? {
        return Ok(true);
    }
    let inventory = Inventory::find(applier.fleet, work.metadata.name())?;
    let Some(mut inventory) = inventory.filter(|inventory| inventory.is_delivered_by(work.head())) else {
        return Ok(true);
    };
    if let Some(deleted) = &inventory.metadata().deletion_timestamp {
        if wasmfleet_sdk::now().0.as_second() - deleted.0.as_second() >= STUCK_AFTER.as_secs().cast_signed() {
            let objects = messages::some(inventory.entries().iter().map(|entry| entry.id.object()));
            let message = format!("It waits for these to go: {objects}. Look at their finalizers on the member");
            applier.works().warning(&work.metadata, "StillTerminating", &message);
        }
        return Ok(false);
    }
    complete_the_record(work, &mut inventory, |_| false)?;
    let listed: Vec<_> = inventory.entries().iter().map(|entry| entry.id.clone()).collect();
    let awaited = siblings::awaited(applier, &work.metadata, &inventory.owner(), &listed)?;
    let pruned = withdrawal::withdraw(applier, work.head(), &mut inventory, &awaited)?;
    if !awaited.is_empty() {
        Ok(false)
    } else if pruned.is_empty() {
        inventory.deletion().send().map(|()| true)
    } else if !pruned.has_only_terminating() {
        // The AppliedWork stays to report what is kept.
        Ok(true)
    } else if inventory.lists_all() {
        inventory.deletion().in_foreground().send().map(|()| false)
    } else {
        // The garbage collector could take along objects that nobody has checked for data.
        pruned.terminating().for_each(|id| pruning::watch(&id.object()));
        Ok(false)
    }
}

/// KubeFleet's agent records the objects that it could not apply only in the Work's status.
pub fn complete_the_record(work: &Work, inventory: &mut Inventory, is_listed: impl Fn(&WorkId) -> bool) -> Result<()> {
    if inventory.lists_all() {
        return Ok(());
    }
    let reported = work.status.manifest_conditions.iter().map(|entry| &entry.identifier);
    inventory.record_ahead(
        work.head(),
        reported.filter(|id| !id.resource.is_empty() && !id.name.is_empty() && !is_listed(id)),
    )
}
