//! Applies a member's Works, prunes what leaves them, and cleans up after those that are deleted.

mod apply;
mod containment;
mod hub_fields;
mod inventory;
mod last_applied;
mod membership;
mod merge_keys;
mod patch;
mod plan;
mod sharing;
mod status;

use std::time::Duration;

use fleet_api::{AppliedWork, InternalMemberCluster, Membership, WORK_CLEANUP_FINALIZER, Work, crds};
use serde::Deserialize;
use serde_json::json;
use wasmfleet_sdk::conditions::Stamp;
use wasmfleet_sdk::{Context, Controller, Error, MetaExt, Metric, Module, Next, Period, Permission, Result};

use crate::inventory::Inventory;
use crate::membership::Standing;

const FIELD_MANAGER: &str = "work-api-agent";
/// Applied objects are not watched, so only a retry notices that a missing namespace or CRD has come.
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
const APPLY_TIME: Metric = Metric::histogram(
    "work_apply_time_seconds",
    "From the hub's update of a Work to the end of applying it.",
    &["name"],
    &[
        0.01, 0.025, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.7, 0.9, 1.0, 1.25, 1.5, 1.75, 2.0, 2.5, 3.0, 3.5,
        4.0, 4.5, 5.0, 7.0, 9.0, 10.0, 15.0, 20.0, 30.0, 60.0, 120.0,
    ],
);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Config {
    member_name: Membership,
    /// How soon an object that was deleted on the member comes back.
    #[serde(default = "five_minutes")]
    resync_period: Period,
}

fn five_minutes() -> Period {
    Period::seconds(300)
}

wasmfleet_sdk::export!(module);

fn module(config: &Config) -> Result<Module<'_>> {
    let member = &config.member_name;
    let controller = Controller::new("work", |work| reconcile(config, work))
        .wake_on(&["/metadata/generation", "/metadata/finalizers"])
        .max_backoff(LONGEST_BACKOFF.min(config.resync_period.0))
        .event_source("work_controller");
    Ok(Module::new()
        .controller(member.watching_hub(controller))
        // A Work can hold anything.
        .permit(Permission::to_resources("*", &["*"], &["get", "create", "patch", "delete"]))
        .permit(Permission::to_resources("autoscaling", &["horizontalpodautoscalers"], &["list"]))
        .permit(Permission::to_resources("apps", &["statefulsets"], &["list"]))
        .permit(Permission::to::<AppliedWork>(&["list"]))
        .permit(Permission::to_replace_status::<AppliedWork>())
        .permit(member.on_hub(Permission::to::<Work>(&["get", "list", "patch"])))
        .permit(member.on_hub(Permission::to::<Work>(&["patch"]).subresource("status")))
        .permit(member.on_hub(Permission::to::<InternalMemberCluster>(&["get"]).named(&member.name)))
        .permit(member.on_hub(Permission::to_post_events()))
        .crd(crds::APPLIED_WORK)
        .overview::<AppliedWork>()
        .metric(APPLY_TIME))
}

fn reconcile(config: &Config, mut work: Work) -> Result<Next> {
    let member = &config.member_name;
    let works = member.api::<Work>().managed_by(FIELD_MANAGER);
    match membership::standing(member)? {
        Standing::Joined if !work.metadata.is_deleting() => {
            let mut inventory = Inventory::open(&work.metadata)?;
            if sharing::take_request(work.metadata.name())? {
                // The write has moved its version on.
                inventory = Inventory::open(&work.metadata)?;
            }
            works.add_finalizer(&mut work.metadata, WORK_CLEANUP_FINALIZER)?;
            apply_work(member, &work, inventory)?;
            return Ok(Next::after(config.resync_period.0));
        }
        Standing::Joined if work.metadata.has_finalizer(WORK_CLEANUP_FINALIZER) => {
            if membership::deletion_is_meant(member, &work.metadata)? {
                inventory::delete(work.metadata.name())
                    .or_else(|error| report_held(member, &work, &error).and(Err(error)))?;
            }
            works.remove_finalizer(&work.metadata, WORK_CLEANUP_FINALIZER)?;
        }
        Standing::Leaving => works.remove_finalizer(&work.metadata, WORK_CLEANUP_FINALIZER)?,
        Standing::Joined | Standing::Unknown => {}
    }
    Ok(Next::wait())
}

fn apply_work(member: &Membership, work: &Work, mut inventory: Inventory) -> Result<()> {
    let steps = apply::prepare(&work.spec.workload.manifests, &inventory);
    inventory.record_ahead(steps.iter().filter(|step| step.writes()).map(|step| &step.id))?;
    let outcomes = apply::run(steps);

    inventory.record_expiring_jobs(&outcomes)?;
    report(member, work, &outcomes)?;
    inventory.settle(&work.metadata, &outcomes, || membership::confirm_current(member, &work.metadata))?;
    let named = |outcome: apply::Outcome| match outcome.id.kind.as_str() {
        "" => outcome.result,
        _ => outcome.result.context(outcome.id.object()),
    };
    Error::gather(outcomes.into_iter().map(named).filter_map(Result::err))
}

/// The placement may be gone by now, so the Work is where a user will look.
fn report_held(member: &Membership, work: &Work, error: &Error) -> Result<()> {
    let (mut status, message) = (work.status.clone().unwrap_or_default(), format!("its objects stay: {error}"));
    if error.is_from_policy() {
        Stamp::of(&work.metadata).set(
            &mut status.conditions,
            fleet_api::APPLIED,
            false.into(),
            "DeletionRefused",
            &message,
        );
    }
    if status == work.status.clone().unwrap_or_default() { Ok(()) } else { write_status(member, work, &status) }
}

/// A patch, so that the manifests are not sent back with every report.
fn write_status(member: &Membership, work: &Work, status: &fleet_api::WorkStatus) -> Result<()> {
    let patch = json!({"metadata": {"resourceVersion": work.metadata.resource_version}, "status": status});
    member
        .api::<Work>()
        .managed_by(FIELD_MANAGER)
        .merge_patch(work.metadata.name(), &patch)
        .subresource("status")
        .send()
}

fn report(member: &Membership, work: &Work, outcomes: &[apply::Outcome]) -> Result<()> {
    let (before, stamp) = (work.status.clone().unwrap_or_default(), Stamp::of(&work.metadata));
    let status = status::next(&before, outcomes, &stamp);
    if status == before {
        return Ok(());
    }
    write_status(member, work, &status)?;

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
