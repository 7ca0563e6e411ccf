//! Decides when each member of a placement changes: in a rolling update, in a staged run, or by an eviction.

mod eviction;
mod failure;
mod gate;
mod outcomes;
mod overrides;
mod removals;
mod rolling;
mod run;
mod target;

use std::time::Duration;

use fleet_rules::hub::policies;
use fleet_rules::hub::settings::List;
use fleet_v1beta1::crds;
use fleet_v1beta1::kinds::{
    APPROVAL_REQUESTS, BINDINGS, BUDGETS, EVICTIONS, MEMBERS, OVERRIDE_SNAPSHOTS, OVERRIDES, PLACEMENTS,
    POLICY_SNAPSHOTS, RESOURCE_SNAPSHOTS, RUN_STRATEGIES, RUNS, WORKS,
};
use fleet_v1beta1::placement::INTENT;
use fleet_v1beta1::races::rerunning;
use k8s_openapi::api::core::v1::Namespace;
use serde::Deserialize;
use wasmfleet_sdk::{Module, Permission, Result};

const EVENT_SOURCE: &str = "rollout-controller";
const MAX_BACKOFF: Duration = Duration::from_secs(15);

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
struct Config {
    required_policies: Option<List>,
}

/// How far a reconcile has come. It plans from the cache, and asks the API server before it takes a grave step.
enum Step {
    NeedsLiveReads,
    /// With the time at which waiting alone changes the plan, in seconds since the epoch.
    Done(Option<i64>),
}

wasmfleet_sdk::export!(module);

fn module(config: &Config) -> Result<Module<'_>> {
    let mut module = Module::new();
    for (kind, name) in PLACEMENTS.controllers("rollout") {
        module = module.controller(
            kind.controller(&name, rerunning(|request| rolling::reconcile(config, request)))
                .wake_on(&INTENT)
                .event_source(EVENT_SOURCE),
        );
    }
    for (kind, name) in RUNS.controllers("runs") {
        let controller = kind
            .controller(&name, rerunning(|request| run::reconcile(config, request)))
            .max_backoff(MAX_BACKOFF)
            .event_source(EVENT_SOURCE);
        module = module.controller(controller).overview_of_kind(kind.api_version, kind.name);
    }
    for (kind, name) in PLACEMENTS.controllers("evict") {
        let controller = kind.controller(&name, rerunning(eviction::decide_queue)).wake_on(&[]);
        module = module.controller(controller.max_backoff(MAX_BACKOFF).event_source(EVENT_SOURCE));
    }
    let evictions = EVICTIONS.controller("evictions", rerunning(eviction::enqueue));
    let pairs = [
        crds::PLACEMENTS,
        crds::POLICY_SNAPSHOTS,
        crds::RESOURCE_SNAPSHOTS,
        crds::BINDINGS,
        crds::OVERRIDES,
        crds::OVERRIDE_SNAPSHOTS,
        crds::RUNS,
        crds::RUN_STRATEGIES,
        crds::APPROVAL_REQUESTS,
    ];
    let module = pairs
        .into_iter()
        .flatten()
        .chain([crds::MEMBER_CLUSTER, crds::EVICTION, crds::BUDGET])
        .fold(module, Module::crd)
        .controller(evictions.max_backoff(MAX_BACKOFF).event_source(EVENT_SOURCE))
        .controller(BUDGETS.controller("budgets", eviction::check_budget).wake_on(&[]).event_source(EVENT_SOURCE))
        .permit(PLACEMENTS.permission(&["get", "list"]))
        .permit(POLICY_SNAPSHOTS.permission(&["list"]))
        .permit(RESOURCE_SNAPSHOTS.permission(&["get", "list", "patch"]))
        .permit(OVERRIDES.permission(&["list"]))
        .permit(OVERRIDE_SNAPSHOTS.permission(&["get", "list"]))
        .permit(BINDINGS.permission(&["list", "patch", "delete"]))
        .permit(BINDINGS.permission(&["update"]).subresource("status"))
        .permit(RUNS.permission(&["get", "list", "patch"]))
        .permit(RUNS.permission(&["update"]).subresource("status"))
        .permit(RUN_STRATEGIES.permission(&["get"]))
        .permit(APPROVAL_REQUESTS.permission(&["get", "list", "create", "delete"]))
        .permit(APPROVAL_REQUESTS.permission(&["update"]).subresource("status"))
        .permit(EVICTIONS.permission(&["get", "list", "patch"]))
        .permit(EVICTIONS.permission(&["update"]).subresource("status"))
        .permit(BUDGETS.permission(&["get", "list"]))
        .permit(WORKS.permission(&["list"]))
        .permit(MEMBERS.permission(&["get", "list"]))
        .permit(Permission::to::<Namespace>(&["get"]))
        .permit(Permission::to_post_events())
        .metric(eviction::VERDICT_TIME);
    Ok(policies::open_all(run::METRICS.into_iter().fold(module, Module::metric)))
}
