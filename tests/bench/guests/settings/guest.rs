//! Gives each Deployment an owned ConfigMap with its image and replicas.

use serde::{Deserialize, Serialize};
use wasmfleet_sdk::k8s_openapi::api::core::v1::ConfigMap;
use wasmfleet_sdk::{Api, Controller, MetaExt, Module, Next, ObjectMeta, Permission, Result, owners};

/// Only the fields that it needs.
#[derive(Serialize, Deserialize)]
struct Deployment {
    metadata: ObjectMeta,
    spec: Spec,
}
wasmfleet_sdk::resource!(Deployment, "apps/v1", "deployments");

#[derive(Serialize, Deserialize)]
struct Spec {
    replicas: u32,
    template: Template,
}

#[derive(Serialize, Deserialize)]
struct Template {
    spec: Pod,
}

#[derive(Serialize, Deserialize)]
struct Pod {
    containers: Vec<Container>,
}

#[derive(Serialize, Deserialize)]
struct Container {
    image: String,
}

#[derive(Deserialize)]
struct Config {
    /// Whether an update says when its reconcile began.
    #[serde(default)]
    stamp: bool,
}

wasmfleet_sdk::export!(module);

fn module(config: &Config) -> Result<Module<'_>> {
    let controller = Controller::new("settings", |deployment| reconcile(config, deployment));
    Ok(Module::new()
        .controller(controller.wake_on(&["/metadata/generation"]))
        .permit(Permission::to::<Deployment>(&["list"]))
        .permit(Permission::to::<ConfigMap>(&["get", "create", "update"])))
}

fn reconcile(config: &Config, deployment: Deployment) -> Result<Next> {
    let began = config.stamp.then(|| wasmfleet_sdk::now_precisely().as_millisecond());
    let owner_references = Some(vec![owners::controller(&deployment)]);
    let (api, name) = (Api::<ConfigMap>::namespaced(deployment.metadata.namespace()), deployment.metadata.name());
    let Spec { replicas, template } = deployment.spec;
    let image = template.spec.containers.into_iter().next().map(|container| container.image).unwrap_or_default();
    let data = Some([("image".into(), image), ("replicas".into(), replicas.to_string())].into());
    match api.get(name)? {
        Some(live) if live.data == data && live.metadata.owner_references == owner_references => {}
        Some(live) => {
            let annotations = began.map(|began| [("began".into(), began.to_string())].into());
            let metadata = ObjectMeta { owner_references, annotations, ..live.metadata };
            api.replace(&ConfigMap { metadata, data, ..live }).quiet().send()?;
        }
        None => {
            let metadata = ObjectMeta { name: Some(name.into()), owner_references, ..Default::default() };
            api.create(&ConfigMap { metadata, data, ..Default::default() }).quiet().send()?;
        }
    }
    Ok(Next::wait())
}
