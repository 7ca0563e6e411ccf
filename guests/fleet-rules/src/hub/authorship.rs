//! Which fields a user wrote, among those that the hub fills in when nobody has.
//!
//! An API server records field managers before allocation and admission, so the fields that it adds are in nobody's
//! `managedFields`. Cached objects have no `managedFields`, so they are read live and the results are kept in the memo.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wasmfleet_sdk::{Api, HostError, Result};

use super::stays_behind;
use crate::ResourceId;
use crate::json::{items, members};
use crate::memo::Answers;

/// A controller manager writes under the name of its binary.
const CONTROLLER_MANAGERS: [&str; 6] = ["kube-controller-manager", "k3s", "k0s", "kubelite", "hyperkube", "microshift"];
/// Every PersistentVolumeClaim must set this field, so its manager is the creator.
const ACCESS_MODES: &str = "accessModes";
const CLASSES: [&str; 2] = ["storageClassName", "ingressClassName"];
const ADDRESSES: [&str; 3] = ["clusterIP", "clusterIPs", "healthCheckNodePort"];

/// The fields of one object's spec that a user wrote.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Written(BTreeSet<String>);

impl Written {
    fn of(live: &Value, controller_manager: Option<&str>) -> Self {
        let entries = items(&live["metadata"]["managedFields"]);
        // Without `managedFields`, assume that a user wrote the class and the PersistentVolumeClaim, and that the hub
        // allocated the addresses.
        if entries.is_empty() {
            return Self(CLASSES.into_iter().chain([ACCESS_MODES]).map(Into::into).collect());
        }
        let is_users = |entry: &&Value| {
            !CONTROLLER_MANAGERS.into_iter().chain(controller_manager).any(|name| entry["manager"] == name)
        };
        let mut written = BTreeSet::new();
        for spec in entries.iter().filter(is_users).map(|entry| &entry["fieldsV1"]["f:spec"]) {
            let fields = CLASSES.into_iter().chain(ADDRESSES).chain([ACCESS_MODES]);
            written.extend(fields.filter(|field| spec.get(format!("f:{field}")).is_some()).map(String::from));
            let ports = members(&spec["f:ports"]).filter(|(_, fields)| fields.get("f:nodePort").is_some());
            let keys = ports.filter_map(|(key, _)| serde_json::from_str(key.strip_prefix("k:")?).ok());
            written.extend(keys.map(|port| port_key(&port)));
        }
        Self(written)
    }

    pub fn has(&self, field: &str) -> bool {
        self.0.contains(field)
    }

    pub fn has_node_port(&self, port: &Value) -> bool {
        self.0.contains(&port_key(port))
    }

    pub fn is_users_claim(&self) -> bool {
        self.has(ACCESS_MODES)
    }
}

fn port_key(port: &Value) -> String {
    format!("{}/{}", port["port"], port["protocol"].as_str().unwrap_or("TCP"))
}

fn needs_managed_fields(id: &ResourceId, object: &Value) -> bool {
    let spec = &object["spec"];
    match id.group_kind() {
        ("", "Service") => spec["clusterIP"].as_str().is_some_and(|address| address != "None"),
        ("", "PersistentVolumeClaim") => spec["storageClassName"].is_string() || stays_behind::is_numbered_claim(id),
        ("networking.k8s.io", "Ingress") => spec["ingressClassName"].is_string(),
        _ => false,
    }
}

/// Remembers the user-written fields of each version of an object.
#[derive(Default)]
pub struct Authors(Answers<Written>);

impl Authors {
    pub fn from_memo(memo: Option<Value>) -> Self {
        Self(Answers::from_memo(memo))
    }

    pub fn to_memo(&self) -> Value {
        self.0.to_memo()
    }

    /// Returns the fields that a user wrote, or None if the object has been deleted.
    pub fn of(&self, object: &Value) -> Result<Option<Written>> {
        let id = ResourceId::of(object);
        if !needs_managed_fields(&id, object) {
            return Ok(Some(Written::default()));
        }
        let version = json!([object["metadata"]["uid"], object["metadata"]["resourceVersion"]]);
        if let Some(written) = self.0.get(&version) {
            return Ok(Some(written));
        }
        let Some(live) = id.api().live().get(&id.name)? else { return Ok(None) };
        let manager = if id.kind == "PersistentVolumeClaim" { controller_manager(&id.namespace)? } else { None };
        let written = Written::of(&live, manager.as_deref());
        self.0.put(&version, written.clone());
        Ok(Some(written))
    }
}

/// Finds the controller manager's field manager name. The name depends on its binary, but it always publishes the
/// cluster's CA in every namespace.
fn controller_manager(namespace: &str) -> Result<Option<String>> {
    let published = match Api::untyped("v1", "ConfigMap").within(Some(namespace)).live().get("kube-root-ca.crt") {
        Err(error) if matches!(error.from_host(), Some(HostError::Denied(_))) => return Ok(None),
        published => published?.unwrap_or_default(),
    };
    let mut writers = items(&published["metadata"]["managedFields"]).iter();
    let publisher = writers.rfind(|entry| entry["fieldsV1"].get("f:data").is_some());
    let name = publisher.and_then(|entry| entry["manager"].as_str());
    // These tools may have restored it from a backup, along with a user's claims.
    Ok(name.filter(|name| !["kubectl", "velero"].iter().any(|tool| name.starts_with(tool))).map(Into::into))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(manager: &str, spec: Value, controller_manager: Option<&str>) -> Written {
        let entry = json!({"manager": manager, "fieldsV1": {"f:spec": spec}});
        Written::of(&json!({"metadata": {"managedFields": [entry]}}), controller_manager)
    }

    #[test]
    fn a_node_port_is_a_users_only_on_the_port_that_names_it() {
        let ports =
            json!({r#"k:{"port":53,"protocol":"UDP"}"#: {"f:nodePort": {}}, r#"k:{"port":53,"protocol":"TCP"}"#: {}});
        let written = written("helm", json!({"f:ports": ports}), None);
        assert!(written.has_node_port(&json!({"port": 53, "protocol": "UDP"})));
        assert!(!written.has_node_port(&json!({"port": 53, "protocol": "TCP"})) && !written.has("clusterIP"));
    }

    #[test]
    fn a_claim_is_a_users_unless_a_controller_manager_of_any_name_made_it() {
        let is_users = |manager, found| written(manager, json!({"f:accessModes": {}}), found).is_users_claim();
        assert!(is_users("helm", Some("renamed")));
        assert!(!is_users("k3s", None) && !is_users("renamed", Some("renamed")));
    }
}
