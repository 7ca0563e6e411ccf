//! The controller of a member's Works.

use fleet_api::{PLACEMENT_CONTROLLER, WORK_CLEANUP_FINALIZER, Work, WorkStatus};
use fleet_rules::applier::intent::{self, MembershipState};
use fleet_rules::applier::inventory::Inventory;
use fleet_rules::applier::outcome::Outcome;
use fleet_rules::applier::{Applier, restored, sharing, withdrawal, writing};
use wasmfleet_sdk::conditions::Stamp;
use wasmfleet_sdk::{Context, Error, MetaExt, Next, Result};

use crate::{APPLY_TIME, planning, status};

pub fn reconcile(applier: Applier, mut work: Work) -> Result<Next> {
    let works = applier.works();
    match intent::state(applier)? {
        MembershipState::Joined if !work.metadata.is_deleting() => {
            sharing::take_request(applier.fleet, work.metadata.name())?;
            // The inventory is opened before the finalizer is added, so that every Work with the finalizer has one.
            let inventory = Inventory::open(applier.fleet, work.head())?;
            works.add_finalizer(&mut work.metadata, WORK_CLEANUP_FINALIZER)?;
            apply(applier, &work, inventory)?;
            return Ok(Next::after(applier.resync_period));
        }
        MembershipState::Joined if work.metadata.has_finalizer(WORK_CLEANUP_FINALIZER) => {
            if let Err(error) = withdraw(applier, &work) {
                withdrawal::report_refusal(applier, work.head(), &error, |conditions| {
                    let status = WorkStatus { conditions, ..work.status.clone().unwrap_or_default() };
                    applier.write_status(&work.metadata, &status)
                })?;
                return Err(error);
            }
            works.remove_finalizer(&work.metadata, WORK_CLEANUP_FINALIZER)?;
        }
        MembershipState::Leaving => works.remove_finalizer(&work.metadata, WORK_CLEANUP_FINALIZER)?,
        MembershipState::Joined | MembershipState::Unknown => {}
    }
    Ok(Next::wait())
}

fn apply(applier: Applier, work: &Work, mut inventory: Inventory) -> Result<()> {
    let steps = planning::prepare(&work.spec.workload.manifests, &inventory);
    // A Work that is restored with an owner which no longer exists is about to be collected.
    let has_owner = work.metadata.owner_references.iter().flatten().next().is_some();
    let is_safe = || {
        Ok(!has_owner || restored::is_taken_up(applier, &work.metadata, &[PLACEMENT_CONTROLLER], "ownerReferences")?)
    };
    inventory.claim_inherited(steps.iter().map(|step| &step.id), is_safe)?;
    inventory.record_ahead(work.head(), steps.iter().filter(|step| step.writes()).map(|step| &step.id))?;
    let reported = work.status.iter().flat_map(|status| &status.manifest_conditions);
    let reported = reported.map(|entry| (&entry.identifier, entry.conditions.as_slice()));
    let outcomes = writing::run(steps, &work.metadata, reported, inventory.origins());
    inventory.record_outcomes(work.head(), &outcomes)?;

    let pruned = withdrawal::prune_dropped(applier, work.head(), &outcomes, &mut inventory, Ok);
    // The retry resolves a conflict, so it is not reported.
    if !pruned.as_ref().is_err_and(Error::is_conflict) {
        report(applier, work, &outcomes, &pruned)?;
    }
    let named = |outcome: Outcome| match outcome.id.kind.as_str() {
        "" => outcome.result,
        _ => outcome.result.context(outcome.id.object()),
    };
    Error::gather(outcomes.into_iter().map(named).filter_map(Result::err).chain(pruned.err()))
}

fn withdraw(applier: Applier, work: &Work) -> Result<()> {
    if intent::is_deletion_intended(applier, &work.metadata)?
        && let Some(mut inventory) = Inventory::find(applier.fleet, work.metadata.name())?
        && inventory.is_delivered_by(work.head())
        && withdrawal::withdraw(applier, work.head(), &mut inventory, &[])?.is_empty()
    {
        inventory.deletion().send()?;
    }
    Ok(())
}

fn report(applier: Applier, work: &Work, outcomes: &[Outcome], pruned: &Result<Vec<String>>) -> Result<()> {
    let (before, stamp) = (work.status.clone().unwrap_or_default(), Stamp::of(&work.metadata));
    let status = status::next(&before, outcomes, pruned, &stamp);
    if status == before {
        return Ok(());
    }
    applier.write_status(&work.metadata, &status)?;

    if let Some(warning) = status::warning(&status).filter(|warning| status::warning(&before) != Some(warning)) {
        applier.works().warning(&work.metadata, "Kept", warning);
    }
    if status::is_applied(&status, &stamp) && !status::is_applied(&before, &stamp) {
        applier.works().normal(&work.metadata, "ApplyWorkSucceed", "Every manifest is applied");
        let updated = work.metadata.annotation(fleet_api::LAST_UPDATE_ANNOTATION).and_then(|time| time.parse().ok());
        if let Some(updated) = updated {
            APPLY_TIME.measure(
                &[work.metadata.name()],
                wasmfleet_sdk::now_precisely().duration_since(updated).as_secs_f64().max(0.0),
            );
        }
    }
    Ok(())
}
