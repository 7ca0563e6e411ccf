//! Copies every ConfigMap labelled `example.wasmfleet.dev/copy` to one named `NAME-copy`, and keeps it in sync.

use serde::Deserialize;
use wasmfleet_sdk::k8s_openapi::api::core::v1::ConfigMap;
use wasmfleet_sdk::{Api, Controller, Error, MetaExt, Module, Next, ObjectMeta, Permission, Result, owners};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    namespace: Option<String>,
}

wasmfleet_sdk::export!(module);

fn module(config: &Config) -> Result<Module<'_>> {
    let namespace = config.namespace.as_deref().unwrap_or("default");
    let copier = Controller::new("copier", reconcile).in_namespace(namespace).selector("example.wasmfleet.dev/copy");
    let permission = Permission::to::<ConfigMap>(&["get", "list", "create", "update"]).in_namespace(namespace);
    Ok(Module::new().controller(copier).permit(permission))
}

fn reconcile(source: ConfigMap) -> Result<Next> {
    let api = Api::<ConfigMap>::namespaced(source.metadata.namespace());
    let name = format!("{}-copy", source.metadata.name());
    // The host tracks this read, so editing or deleting the copy triggers another reconcile.
    match api.get(&name)? {
        None => api.create(&copy(&source, ObjectMeta { name: Some(name), ..Default::default() })).send()?,
        Some(live) if is_ours(&live, &source) => api.replace(&copy(&source, live.metadata)).send()?,
        Some(_) => return Err(Error::new(format!("{name} exists, and is not a copy")).terminal()),
    }
    Ok(Next::wait())
}

fn is_ours(live: &ConfigMap, source: &ConfigMap) -> bool {
    owners::controller_of(&live.metadata).is_some_and(|owner| owner.uid == source.metadata.uid())
}

fn copy(source: &ConfigMap, metadata: ObjectMeta) -> ConfigMap {
    let metadata = ObjectMeta { owner_references: Some(vec![owners::controller(source)]), ..metadata };
    ConfigMap { metadata, immutable: None, ..source.clone() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_has_the_data_and_belongs_to_its_source_alone() {
        let with_uid = |uid: &str| ConfigMap {
            metadata: ObjectMeta { uid: Some(uid.into()), ..Default::default() },
            data: Some([("colour".into(), "blue".into())].into()),
            ..Default::default()
        };
        let copy = copy(&with_uid("1"), ObjectMeta::default());
        assert_eq!(copy.data, with_uid("1").data);
        assert!(is_ours(&copy, &with_uid("1")) && !is_ours(&copy, &with_uid("2")));
    }
}
