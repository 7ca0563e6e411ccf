//! Karmada's MultiClusterService: copies a hub's Service to members, and the EndpointSlices of some to the others.
//!
//! The controllers only talk through Works on the hub:
//!
//! | Work | In the namespace of | Written by | Read by |
//! |---|---|---|---|
//! | marker | a provider | `service` | `collect` |
//! | Service | a provider or consumer | `service` | `execution` |
//! | collected slice | a provider | `collect` | `dispatch` |
//! | dispatched slice | a consumer | `dispatch` | `execution` |

mod controllers;
mod manifest;
mod mcs;
mod member;
mod member_object;
mod orphaned_slices;
mod outcomes;
mod shared_service;
mod status;
mod store;
mod target;
mod work;

use std::time::Duration;

use k8s_openapi::api::core::v1::{Namespace, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use karmada_api::{keys, sides};
use serde::Deserialize;
use wasmfleet_sdk::{Connection, Module, Period, Permission, Result};

use crate::controllers::{cluster, cluster_status, collect, dispatch, dispatch_status, execution, service};
use crate::mcs::MultiClusterService;
use crate::member::{CA_KEY, Cluster, TOKEN_KEY};
use crate::work::Work;

const CONNECTION: &str = "members";
const MAX_BACKOFF: Duration = Duration::from_secs(1000);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
struct Config {
    probe_period: Period,
    probe_timeout: Period,
    success_threshold: Period,
    failure_threshold: Period,
    /// How long an unready provider's endpoints are still used.
    unready_grace_period: Period,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            probe_period: Period::seconds(10),
            probe_timeout: Period::seconds(32),
            success_threshold: Period::seconds(30),
            failure_threshold: Period::seconds(30),
            unready_grace_period: Period::seconds(300),
        }
    }
}

wasmfleet_sdk::export!(module);

fn module(config: &Config) -> Result<Module<'_>> {
    const ALL: &[&str] = &["get", "list", "create", "update", "patch", "delete"];
    let controllers = [
        service::controller(),
        collect::controller(),
        dispatch::controller(config),
        dispatch_status::controller(),
        execution::controller(),
        cluster::controller(),
    ];
    let on_hub = [
        Permission::to::<MultiClusterService>(&["get", "list", "patch"]),
        Permission::to::<MultiClusterService>(&["patch"]).subresource("status"),
        Permission::to::<Work>(ALL),
        Permission::to::<Work>(&["patch"]).subresource("status"),
        Permission::to::<Cluster>(&["get", "list", "patch"]),
        Permission::to::<Cluster>(&["patch"]).subresource("status"),
        Permission::to::<Service>(&["get"]),
        Permission::to::<Namespace>(&["get", "create", "delete"]),
        Permission::to_post_events(),
    ];
    let on_members = [
        Permission::to::<Service>(&["get", "list", "create", "update", "delete"]),
        Permission::to::<EndpointSlice>(&["get", "list", "create", "update", "delete"]),
        Permission::to::<Namespace>(&["get", "create"]),
        Permission::to_probe(&["/readyz", "/healthz", "/version"]),
    ];
    let mut module = Module::new()
        .controller(cluster_status::controller(config))
        // Whoever writes a Cluster chooses the server, so it must not be able to name just any Secret.
        .connection(
            Connection::new(CONNECTION, &[TOKEN_KEY, CA_KEY], &["*"])
                .in_namespace("fleet-system")
                .in_namespace("karmada-cluster"),
        )
        .overview::<Cluster>()
        .overview::<MultiClusterService>()
        .crd(include_str!("../crds/multiclusterservices.yaml"))
        .crd(include_str!("../crds/works.yaml"))
        .crd(include_str!("../crds/clusters.yaml"));
    for controller in controllers {
        module = module.controller(controller.max_backoff(MAX_BACKOFF));
    }
    for permission in on_hub {
        module = module.permit(permission);
    }
    for permission in on_members {
        module = module.permit(permission.over_connection(CONNECTION));
    }
    Ok(module)
}
