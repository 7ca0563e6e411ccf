//! Applies a member's Works, prunes what leaves them, and cleans up after those that are deleted.

mod plan;
mod planning;
mod status;
mod work;

use fleet_api::{V1ALPHA1, crds};
use fleet_rules::applier::{Applier, Scope};
use fleet_rules::membership::Membership;
use serde::Deserialize;
use wasmfleet_sdk::{Controller, Metric, Module, Period, Result};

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
    let applier = Applier {
        fleet: &V1ALPHA1,
        member: &config.member_name,
        resync_period: config.resync_period.0,
        deletes_data: config.delete_data,
        scope: Scope::Everything,
    };
    let works = Controller::new("work", move |work| work::reconcile(applier, work))
        .wake_on(&[
            "/metadata/generation",
            "/metadata/finalizers",
            "/metadata/annotations",
            "/metadata/ownerReferences",
            // The placement shows these, so someone else's must not stand until the next resync.
            "/status/conditions/*/status",
        ])
        // Applied objects trigger no reconcile, so only a retry notices that a missing namespace or CRD has come.
        .max_backoff(applier.max_backoff())
        .event_source("work_controller");
    Ok(applier.module().controller(applier.member.watching_hub(works)).crd(crds::APPLIED_WORK).metric(APPLY_TIME))
}
