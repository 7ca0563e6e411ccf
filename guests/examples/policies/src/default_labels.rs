//! Gives new workloads the labels that they lack.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use wasmfleet_sdk::{Module, ObjectMeta, Policy, Review, Verdict};

pub type Config = BTreeMap<String, String>;

/// Any object. A change keeps the fields that its type does not name.
#[derive(Serialize, Deserialize)]
struct Object {
    metadata: ObjectMeta,
}

pub fn add<'a>(module: Module<'a>, defaults: &'a Config) -> Module<'a> {
    let review = move |Review { mut object, .. }: Review<Object>| {
        for (key, value) in defaults {
            object.metadata.labels.get_or_insert_default().entry(key.clone()).or_insert_with(|| value.clone());
        }
        Ok(Verdict::Change(object))
    };
    let attachment = crate::registries::outside_kube_system()
        .mutating()
        .rule("apps", &["deployments", "statefulsets", "daemonsets"], &["create"])
        .rule("batch", &["jobs", "cronjobs"], &["create"]);
    module.policy(Policy::new("default-labels", review).attach(attachment))
}
