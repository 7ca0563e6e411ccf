//! Applies a member's Works, prunes what leaves them, and cleans up after those that are deleted.

mod inventory;
mod membership;
mod orphans;
mod outcome;
mod planning;
mod pruning;
mod sharing;
mod stale;
mod status;
mod work;
mod writing;

use std::time::Duration;

use fleet_api::{AppliedWork, InternalMemberCluster, Membership, Work, crds};
use serde::Deserialize;
use wasmfleet_sdk::{Controller, Metric, Module, Period, Permission, Result};

/// Applied objects are not watched, so only a retry notices that a missing namespace or CRD has come.
const MAX_BACKOFF: Duration = Duration::from_secs(60);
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
    /// Claims, volumes and whatever holds them are deleted like anything else.
    #[serde(default)]
    delete_data: bool,
}

fn five_minutes() -> Period {
    Period::seconds(300)
}

wasmfleet_sdk::export!(module);

fn module(config: &Config) -> Result<Module<'_>> {
    let member = &config.member_name;
    let backoff = MAX_BACKOFF.min(config.resync_period.0);
    let works = Controller::new("work", |work| work::reconcile(config, work))
        .wake_on(&[
            "/metadata/generation",
            "/metadata/finalizers",
            "/metadata/annotations",
            "/metadata/ownerReferences",
        ])
        .max_backoff(backoff)
        .event_source("work_controller");
    let orphans = Controller::new("applied-work", |applied| orphans::reconcile(config, applied))
        .wake_on(&["/metadata/annotations"])
        .max_backoff(backoff);
    Ok(Module::new()
        .controller(member.watching_hub(works))
        .controller(orphans)
        // A Work can hold anything, and a CRD is only deleted once its objects have been listed.
        .permit(Permission::to_resources("*", &["*"], &["get", "list", "create", "patch", "delete"]))
        // The chart can narrow the rule above to some kinds, and these are needed whichever those are.
        .permit(Permission::to_resources("autoscaling", &["horizontalpodautoscalers"], &["list"]))
        .permit(Permission::to_resources("", &["persistentvolumeclaims"], &["list"]))
        .permit(Permission::to_post_events().in_namespace("default"))
        .permit(Permission::to_replace_status::<AppliedWork>())
        // It only creates one as a dry run, to learn whether the hub is deleting all of them.
        .permit(member.on_hub(Permission::to::<Work>(&["get", "list", "create", "patch"])))
        .permit(member.on_hub(Permission::to::<Work>(&["patch"]).subresource("status")))
        .permit(member.on_hub(Permission::to::<InternalMemberCluster>(&["get"]).named(&member.name)))
        .permit(member.on_hub(Permission::to_post_events()))
        .crd(crds::APPLIED_WORK)
        .overview::<AppliedWork>()
        .metric(APPLY_TIME))
}
