//! Passes a ConfigMap's data on to the one of the same name in the next namespace.

use serde::Deserialize;
use serde_json::json;
use wasmfleet_sdk::k8s_openapi::api::core::v1::ConfigMap;
use wasmfleet_sdk::{Api, Controller, MetaExt, Module, Next, Permission, Result};

#[derive(Deserialize)]
struct Config {
    from: String,
    to: String,
}

wasmfleet_sdk::export!(module);

fn module(Config { from, to }: &Config) -> Result<Module<'_>> {
    let pass_on = |counter: ConfigMap| {
        Api::<ConfigMap>::namespaced(to).merge_patch(counter.metadata.name(), &json!({"data": counter.data})).send()?;
        Ok(Next::wait())
    };
    Ok(Module::new()
        .controller(Controller::new("ring", pass_on).in_namespace(from))
        .permit(Permission::to::<ConfigMap>(&["list"]).in_namespace(from))
        .permit(Permission::to::<ConfigMap>(&["patch"]).in_namespace(to)))
}
