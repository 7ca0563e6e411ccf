//! Applies a member's Works, and reports drift and availability. It tracks what it has applied, so a change on the
//! member is seen at once.

mod availability;
mod compare;
mod deletion;
mod diff;
mod finding;
mod health;
mod manifest;
mod modules;
mod pass;
mod planning;
mod siblings;
mod status;
mod takeover;
mod waves;
mod work;

use fleet_rules::V1BETA1;
use fleet_rules::applier::{Applier, Scope};
use fleet_rules::membership::Membership;
use fleet_v1beta1::crds;
use fleet_v1beta1::kinds::WORKS;
use serde::Deserialize;
use wasmfleet_sdk::{Module, Period, Result};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Config {
    member_name: Membership,
    /// The longest time between two looks at a Work, and the greatest age of an `observationTime`.
    #[serde(default = "fifteen_minutes")]
    resync_period: Period,
    /// Claims, volumes and whatever holds them are deleted like anything else.
    #[serde(default)]
    delete_data: bool,
    /// It is the installer, which applies placed Modules and nothing else.
    #[serde(default)]
    installs_modules: bool,
}

fn fifteen_minutes() -> Period {
    Period::seconds(900)
}

wasmfleet_sdk::export!(module);

fn module(config: &Config) -> Result<Module<'_>> {
    let applier = Applier {
        fleet: &V1BETA1,
        member: &config.member_name,
        resync_period: config.resync_period.0,
        deletes_data: config.delete_data,
        scope: if config.installs_modules { Scope::Modules } else { Scope::AllButModules },
    };
    let works = WORKS
        .controller(if config.installs_modules { "module-work" } else { "work" }, move |request| {
            work::reconcile(applier, request)
        })
        .wake_on(&[
            "/metadata/generation",
            "/metadata/finalizers",
            "/metadata/labels",
            "/metadata/annotations",
            // A rollout acts on these, so someone else's must not stand until the next resync.
            "/status/conditions/*/status",
        ])
        .max_backoff(applier.max_backoff())
        .event_source("work-applier");
    let module =
        if config.installs_modules { applier.module() } else { modules::permit_check(health::open(applier.module())) };
    Ok(module
        .controller(applier.member.watching_hub(works))
        // Some clusters ask for this from whoever sets `blockOwnerDeletion`.
        .permit(V1BETA1.applied_works.permission(&["update"]).subresource("finalizers"))
        .crd(crds::APPLIED_WORK)
        .metric(work::WORKS_PROCESSED)
        .metric(work::MANIFESTS_PROCESSED))
}
