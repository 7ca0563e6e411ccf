//! KubeCarrier's ServiceCluster: a remote cluster that is registered by a kubeconfig, and whether it can be used.

mod cluster;
mod ferry;
mod heartbeat;
mod kinds;

use std::time::Duration;

use serde::Deserialize;
use wasmfleet_sdk::{Connection, Controller, Error, Module, Period, Permission, Result};

use crate::kinds::{Ferry, KUBECONFIG_KEY, ServiceCluster};

const CONNECTION: &str = "service-clusters";
const MAX_BACKOFF: Duration = Duration::from_secs(1000);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
struct Config {
    grace_period: Period,
    /// Off where KubeCarrier's own ferry runs.
    stand_in: bool,
    heartbeat_period: Period,
    probe_timeout: Period,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            grace_period: Period::seconds(40),
            stand_in: true,
            heartbeat_period: Period::seconds(10),
            probe_timeout: Period::seconds(5),
        }
    }
}

wasmfleet_sdk::export!(module);

fn module(config: &Config) -> Result<Module<'_>> {
    let clusters = Controller::new("servicecluster", |cluster| cluster::reconcile(config, cluster));
    let module = Module::new()
        .controller(clusters.max_backoff(MAX_BACKOFF))
        .permit(Permission::to::<ServiceCluster>(&["get", "list"]))
        .permit(Permission::to_replace_status::<ServiceCluster>())
        // Some API servers ask for this before they accept an owner reference that blocks deletion.
        .permit(Permission::to::<ServiceCluster>(&["update"]).subresource("finalizers"))
        .permit(Permission::to::<Ferry>(&["get", "list", "create", "patch"]))
        .overview::<ServiceCluster>()
        .crd(include_str!("../crds/serviceclusters.yaml"))
        .crd(include_str!("../crds/ferries.yaml"));
    if !config.stand_in {
        return Ok(module);
    }
    if config.grace_period.0 <= config.heartbeat_period.0.saturating_add(config.probe_timeout.0) {
        return Err(Error::new("gracePeriod must be longer than heartbeatPeriod and probeTimeout together"));
    }
    let ferries = Controller::new("ferry", |ferry| ferry::reconcile(config, ferry));
    Ok(module
        .controller(ferries.wake_on(&["/metadata/generation"]).max_backoff(config.heartbeat_period.0))
        .connection(Connection::new(CONNECTION, &[KUBECONFIG_KEY], &["*"]).allow_insecure())
        .permit(Permission::to_probe(&[heartbeat::PATH]).over_connection(CONNECTION))
        .permit(Permission::to_replace_status::<Ferry>()))
}
