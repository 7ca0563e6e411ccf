//! Adds a replica to a Deployment. The benchmark links [`edit`] natively too.

use wasmfleet_sdk::k8s_openapi::api::apps::v1::Deployment;
use wasmfleet_sdk::{Api, Controller, Module, Next, NoConfig, Result};

wasmfleet_sdk::export!(module);

fn module(_: &NoConfig) -> Result<Module<'_>> {
    let reconcile = |deployment| Api::all().replace(&edit(deployment)).send().map(|()| Next::wait());
    Ok(Module::new().controller(Controller::new("edit", reconcile)))
}

pub fn edit(mut deployment: Deployment) -> Deployment {
    *deployment.spec.get_or_insert_default().replicas.get_or_insert(1) += 1;
    deployment
}
