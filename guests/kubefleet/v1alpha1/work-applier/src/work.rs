//! The controller of a member's Works.

use std::collections::BTreeSet;

use fleet_api::{APPLIED, MARKS, Membership, WORK_CLEANUP_FINALIZER, Work, WorkStatus};
use fleet_rules::annotations::WARNING;
use fleet_rules::messages;
use serde_json::json;
use wasmfleet_sdk::conditions::{Stamp, Status};
use wasmfleet_sdk::{Context, Error, MetaExt, Next, Result};

use crate::inventory::Inventory;
use crate::membership::{self, MembershipState};
use crate::outcome::Outcome;
use crate::planning::{self, Step};
use crate::pruning::{self, Cause};
use crate::{APPLY_TIME, Config, sharing, stale, status, writing};

pub fn reconcile(config: &Config, mut work: Work) -> Result<Next> {
    let member = &config.member_name;
    let works = member.api::<Work>().managed_by(MARKS.field_manager);
    match membership::state(member)? {
        MembershipState::Joined if !work.metadata.is_deleting() => {
            sharing::take_request(work.metadata.name())?;
            // The inventory is opened before the finalizer is added, so that every Work with the finalizer has one.
            let inventory = Inventory::open(&work)?;
            works.add_finalizer(&mut work.metadata, WORK_CLEANUP_FINALIZER)?;
            apply(config, &work, inventory)?;
            return Ok(Next::after(config.resync_period.0));
        }
        MembershipState::Joined if work.metadata.has_finalizer(WORK_CLEANUP_FINALIZER) => {
            let withdrawn = membership::is_deletion_intended(member, &work.metadata)
                .and_then(|is_intended| if is_intended { withdraw(config, &work) } else { Ok(()) });
            withdrawn.or_else(|error| report_held(member, &work, &error).and(Err(error)))?;
            works.remove_finalizer(&work.metadata, WORK_CLEANUP_FINALIZER)?;
        }
        MembershipState::Leaving => works.remove_finalizer(&work.metadata, WORK_CLEANUP_FINALIZER)?,
        MembershipState::Joined | MembershipState::Unknown => {}
    }
    Ok(Next::wait())
}

fn apply(config: &Config, work: &Work, mut inventory: Inventory) -> Result<()> {
    let steps = planning::prepare(&work.spec.workload.manifests, &inventory);
    adopt_inherited(&config.member_name, work, &steps, &mut inventory)?;
    inventory.record_ahead(work, steps.iter().filter(|step| step.writes()).map(|step| &step.id))?;
    let outcomes = writing::run(steps, work, inventory.origins());
    inventory.record_outcomes(work, &outcomes)?;

    let pruned = prune(config, work, &outcomes, &mut inventory);
    // The retry resolves a conflict, so it is not reported.
    if !pruned.as_ref().is_err_and(Error::is_conflict) {
        report(&config.member_name, work, &outcomes, &pruned)?;
    }
    let named = |outcome: Outcome| match outcome.id.kind.as_str() {
        "" => outcome.result,
        _ => outcome.result.context(outcome.id.object()),
    };
    Error::gather(outcomes.into_iter().map(named).filter_map(Result::err).chain(pruned.err()))
}

/// The inherited objects that the Work lists become its own.
fn adopt_inherited(member: &Membership, work: &Work, steps: &[Step], inventory: &mut Inventory) -> Result<()> {
    let inherited = inventory.inherited();
    if inherited.is_empty() {
        return Ok(());
    }
    let listed: BTreeSet<_> = steps.iter().map(|step| step.id.object().fingerprint()).collect();
    if !inherited.is_disjoint(&listed) && membership::is_safe_from_collection(member, &work.metadata)? {
        inventory.set_inherited(&(&inherited - &listed))?;
    }
    Ok(())
}

/// Returns the warnings about what stays on purpose.
fn prune(config: &Config, work: &Work, outcomes: &[Outcome], inventory: &mut Inventory) -> Result<Vec<String>> {
    let (mut current, mut stale) = stale::partition(inventory.entries(), outcomes);
    if !stale.is_empty() {
        let confirmed = membership::confirm_dropped(&config.member_name, &work.metadata, stale.clone())?;
        stale.retain(|id| !confirmed.contains(id));
        current.extend(inventory.entries().iter().filter(|entry| stale.contains(&entry.id)).cloned());
        stale = confirmed;
    }
    let pruned = pruning::prune(inventory, current, stale, Cause::Dropped(work), config)?;
    announce_removal(&config.member_name, work, &pruned.deleted());
    let warnings = pruned.warnings(work.metadata.name(), Cause::Dropped(work))?;
    inventory.annotate([(WARNING, (!warnings.is_empty()).then(|| warnings.join(". ")))])?;
    Ok(warnings)
}

/// Each object is removed by a request of its own. The garbage collector would take data along, and report no refusal.
fn withdraw(config: &Config, work: &Work) -> Result<()> {
    let Some(mut inventory) = Inventory::find(work.metadata.name())?.filter(|it| it.is_delivered_by(work)) else {
        return Ok(());
    };
    // A policy that protects the AppliedWork protects all that it owns, so its deletion is tried as a dry run first.
    let withdrawn = inventory.deletion().dry_run().send().and_then(|()| {
        let listed = inventory.entries().iter().map(|entry| entry.id.clone()).collect();
        let pruned = pruning::prune(&mut inventory, Vec::new(), listed, Cause::Withdrawn(work), config)?;
        announce_removal(&config.member_name, work, &pruned.deleted());
        let warnings = pruned.warnings(work.metadata.name(), Cause::Withdrawn(work))?;
        Ok((pruned, warnings))
    });
    match withdrawn {
        Ok((pruned, _)) if pruned.is_empty() => inventory.deletion().send(),
        Ok((_, warnings)) => {
            if !warnings.is_empty() {
                config.member_name.api::<Work>().warning(&work.metadata, "Kept", &warnings.join(". "));
            }
            Ok(())
        }
        Err(error) if error.is_conflict() => Err(error),
        Err(error) => {
            inventory.annotate([(WARNING, Some(format!("its Work is being deleted, but {error}")))]).and(Err(error))
        }
    }
}

fn announce_removal(member: &Membership, work: &Work, deleted: &[fleet_api::ResourceId]) {
    if !deleted.is_empty() {
        let message = format!("Deleted on {}: {}", member.name, messages::some(deleted));
        member.api::<Work>().normal(&work.metadata, "Removed", &message);
    }
}

/// The placement may be gone by now, so the Work is where a user will look.
fn report_held(member: &Membership, work: &Work, error: &Error) -> Result<()> {
    let before = work.status.clone().unwrap_or_default();
    let (mut status, message) = (before.clone(), format!("its objects stay: {error}"));
    Stamp::of(&work.metadata).set(&mut status.conditions, APPLIED, Status::False, "DeletionRefused", &message);
    if status == before || error.is_conflict() {
        return Ok(());
    }
    write_status(member, work, &status)?;
    member.api::<Work>().warning(&work.metadata, "DeletionRefused", &message);
    Ok(())
}

/// A patch, so that the manifests are not sent back with every report. A newer generation does not fail it, or a Work
/// that keeps changing would never get one.
fn write_status(member: &Membership, work: &Work, status: &WorkStatus) -> Result<()> {
    let same_work = json!({"op": "test", "path": "/metadata/uid", "value": work.metadata.uid});
    let patch = json!([same_work, {"op": "add", "path": "/status", "value": status}]);
    let works = member.api::<Work>().managed_by(MARKS.field_manager);
    works.json_patch(work.metadata.name(), &patch).subresource("status").send()
}

fn report(member: &Membership, work: &Work, outcomes: &[Outcome], pruned: &Result<Vec<String>>) -> Result<()> {
    let (before, stamp) = (work.status.clone().unwrap_or_default(), Stamp::of(&work.metadata));
    let status = status::next(&before, outcomes, pruned, &stamp);
    if status == before {
        return Ok(());
    }
    write_status(member, work, &status)?;

    if let Some(warning) = status::warning(&status).filter(|warning| status::warning(&before) != Some(warning)) {
        member.api::<Work>().warning(&work.metadata, "Kept", warning);
    }
    if status::is_applied(&status, &stamp) && !status::is_applied(&before, &stamp) {
        member.api::<Work>().normal(&work.metadata, "ApplyWorkSucceed", "Every manifest is applied");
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
