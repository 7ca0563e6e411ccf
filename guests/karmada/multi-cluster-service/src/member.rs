//! Karmada's Cluster: how a member is reached, and what state it is in.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use wasmfleet_sdk::{EndpointOptions, Error, MetaExt, ObjectMeta, Result, SecretKey, View, resource};

use crate::status::Status;

pub const TOKEN_KEY: &str = "token";
pub const CA_KEY: &str = "caBundle";
pub const READY: &str = "Ready";

/// This type has only some of a Cluster's fields, so it is patched and never replaced.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cluster {
    pub metadata: ObjectMeta,
    #[serde(skip_serializing)]
    pub spec: Access,
    #[serde(default, skip_serializing)]
    pub status: Status,
}
resource!(Cluster, "cluster.karmada.io/v1alpha1", "clusters");

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Access {
    sync_mode: String,
    api_endpoint: String,
    secret_ref: Option<SecretRef>,
    #[serde(rename = "insecureSkipTLSVerification")]
    insecure: bool,
    #[serde(rename = "proxyURL")]
    proxy_url: String,
    proxy_header: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Deserialize)]
struct SecretRef {
    namespace: String,
    name: String,
}

impl Access {
    pub fn is_push(&self) -> bool {
        self.sync_mode == "Push"
    }

    pub fn connect(&self) -> Result<wasmfleet_sdk::Cluster> {
        let secret = self.secret_ref.as_ref().ok_or_else(|| Error::new("the Cluster has no spec.secretRef"))?;
        if self.api_endpoint.is_empty() {
            return Err(Error::new("the Cluster has no spec.apiEndpoint"));
        }
        let key = |key| SecretKey::new(&secret.namespace, &secret.name, key);
        let mut options = EndpointOptions::default();
        options.proxy_url = Some(self.proxy_url.clone()).filter(|url| !url.is_empty());
        options.proxy_headers = self.proxy_header.clone();
        options.skip_tls_checks = self.insecure;
        Ok(wasmfleet_sdk::Cluster::endpoint(
            &self.api_endpoint,
            key(TOKEN_KEY),
            (!self.insecure).then(|| key(CA_KEY)),
            &options,
        ))
    }
}

/// A Cluster as the other controllers see it. Messages and versions are left out, so that changes to them trigger no
/// reconcile.
#[derive(Clone, Debug, Deserialize)]
pub struct Member {
    pub metadata: ObjectMeta,
    pub spec: Access,
    #[serde(default)]
    status: Value,
}

impl View for Member {
    const FIELDS: &'static [&'static str] = &[
        "/spec",
        "/status/conditions/*/type",
        "/status/conditions/*/status",
        "/status/conditions/*/lastTransitionTime",
        "/status/apiEnablements/*/groupVersion",
        "/status/apiEnablements/*/resources/*/kind",
    ];
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

impl Member {
    pub fn name(&self) -> &str {
        self.metadata.name()
    }

    pub fn is_ready(&self) -> bool {
        self.holds(READY)
    }

    /// Since when it has been known not to be ready.
    pub fn unready_since(&self) -> Option<Timestamp> {
        let is_unready = |condition: &&Value| condition["type"] == READY && condition["status"] != "True";
        items(&self.status["conditions"]).find(is_unready)?["lastTransitionTime"].as_str()?.parse().ok()
    }

    /// Whether the member is known not to serve EndpointSlices. An incomplete list of APIs does not prove that.
    pub fn lacks_slices(&self) -> bool {
        let discovery =
            items(&self.status["apiEnablements"]).filter(|api| api["groupVersion"] == "discovery.k8s.io/v1");
        self.holds("CompleteAPIEnablements")
            && !discovery.flat_map(|api| items(&api["resources"])).any(|resource| resource["kind"] == "EndpointSlice")
    }

    fn holds(&self, name: &str) -> bool {
        items(&self.status["conditions"]).any(|condition| condition["type"] == name && condition["status"] == "True")
    }
}
