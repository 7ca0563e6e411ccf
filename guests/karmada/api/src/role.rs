//! What a Work does for a MultiClusterService.

use fleet_rules::json::text;
use serde_json::Value;
use wasmfleet_sdk::{MetaExt, ObjectMeta};

use crate::keys::SOURCE;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role<'a> {
    Marker,
    Service,
    Collected,
    Dispatched { provider: &'a str },
    Other,
}

impl<'a> Role<'a> {
    pub fn of(work: &'a ObjectMeta, manifest: &Value) -> Self {
        match (text(&manifest["apiVersion"]), text(&manifest["kind"])) {
            ("networking.karmada.io/v1alpha1", "MultiClusterService") => Self::Marker,
            ("v1", "Service") => Self::Service,
            ("discovery.k8s.io/v1", "EndpointSlice") => {
                work.annotation(SOURCE).map_or(Self::Collected, |provider| Self::Dispatched { provider })
            }
            _ => Self::Other,
        }
    }
}
