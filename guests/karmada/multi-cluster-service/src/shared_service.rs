//! The hub's Service, and the forms in which members get it and its slices.

use fleet_rules::annotations::{ACCEPTED, EARLIER_RULES};
use fleet_rules::go_json::fingerprint;
use fleet_rules::hub::authorship::Written;
use fleet_rules::hub::manifest::strip_filled_in;
use fleet_rules::json::{items, remove, text};
use serde_json::{Value, json};
use wasmfleet_sdk::{Api, Error, MetaExt, Result};

use crate::keys::CONFLICT;
use crate::mcs::MultiClusterService;

pub struct SharedService<'a> {
    mcs: &'a MultiClusterService,
    pub object: Value,
}

pub fn api(mcs: &MultiClusterService) -> Api<Value> {
    Api::untyped("v1", "Service").within(Some(mcs.metadata.namespace()))
}

impl<'a> SharedService<'a> {
    pub fn of(mcs: &'a MultiClusterService) -> Result<Option<Self>> {
        let services = api(mcs).wake_on(&["/spec", "/metadata/labels", "/metadata/annotations"]);
        Ok(services.get(mcs.metadata.name())?.map(|object| Self { mcs, object }))
    }

    /// A fingerprint of every field that a user can change.
    pub fn fingerprint(&self) -> String {
        let (spec, metadata) = (&self.object["spec"], &self.object["metadata"]);
        fingerprint(&json!([self.mcs.spec, spec, metadata["labels"], metadata["annotations"]]))
    }

    /// An upgrade must not change a shared Service, so the rules of Karmada and release 0.1 apply until its next edit.
    pub fn is_under_earlier_rules(&self) -> bool {
        let metadata = &self.mcs.metadata;
        metadata.annotation(ACCEPTED).is_none() || metadata.annotation(EARLIER_RULES) == Some(&self.fingerprint())
    }

    pub fn may_overwrite(&self) -> bool {
        self.object["metadata"]["annotations"][CONFLICT] == "overwrite"
    }

    /// The Service's ports that `spec.ports` lists. None means all.
    pub fn shared_ports(&self) -> Result<Option<Vec<&Value>>> {
        let (listed, ports) = (items(&self.mcs.spec["ports"]), items(&self.object["spec"]["ports"]));
        if listed.is_empty() || self.is_under_earlier_rules() {
            return Ok(None);
        }
        if let Some(unmatched) = listed.iter().find(|listed| ports.iter().all(|port| port["port"] != listed["port"])) {
            let port = &unmatched["port"];
            return Err(Error::new(format!(
                "{port} in spec.ports matches no port of the Service, so changes are held"
            ))
            .terminal());
        }
        Ok(Some(ports.iter().filter(|port| listed.iter().any(|listed| listed["port"] == port["port"])).collect()))
    }

    /// A provider serves every port itself, so only the others get just the shared ones.
    pub fn for_member(&self, written: &Written, is_provider: bool) -> Result<Value> {
        let mut service = self.object.clone();
        if let Some(ports) = self.shared_ports()?
            && !is_provider
        {
            service["spec"]["ports"] = json!(ports);
        }
        strip_filled_in(&mut service, written);
        Ok(service)
    }

    pub fn as_earlier_rules_had_it(&self) -> Value {
        let mut service = self.object.clone();
        if service["spec"]["clusterIP"] != "None" {
            remove(&mut service, "/spec", &["clusterIP", "clusterIPs"]);
        }
        service
    }

    /// A slice has the numbers of the Pods' ports, under the names of the Service's.
    pub fn keep_shared_ports(&self, slice: &mut Value) -> Result<()> {
        if let (Some(shared), Some(Value::Array(ports))) = (self.shared_ports()?, slice.get_mut("ports")) {
            ports.retain(|port| shared.iter().any(|shared| text(&shared["name"]) == text(&port["name"])));
        }
        Ok(())
    }
}
