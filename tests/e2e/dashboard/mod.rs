//! `wasmfleet dashboard`, in a browser. The pages about the current API's placements are tested with that API.

mod access;
mod modules;
mod other_apis;
mod outages;
mod scale;

use serde_json::{Value, json};

use crate::support::kube::Kube;

/// For a cluster with no host.
async fn install_crds(kube: &Kube, crds: &[&str]) {
    for crd in crds {
        kube.create_crd(&serde_saphyr::from_str::<Value>(crd).unwrap()).await;
    }
}

fn member_spec(name: &str) -> Value {
    json!({"identity": {"kind": "User", "name": name}})
}
