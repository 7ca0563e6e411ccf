//! What became of one manifest.

use serde_json::Value;
use wasmfleet_sdk::Result;

use crate::json::{annotation, text};
use crate::member::update::ApplyAction;
use crate::work::WorkId;
use crate::{FleetApi, ResourceId, jobs};

pub struct Outcome {
    pub id: WorkId,
    pub result: Result<Applied>,
}

pub struct Applied {
    pub action: ApplyAction,
    /// As it is on the member afterwards.
    pub object: Value,
}

impl Applied {
    pub fn uid(&self) -> &str {
        text(&self.object["metadata"]["uid"])
    }
}

/// What stands for this run of it, if this is a Job that the member removes when it has finished.
pub fn expiring(object: &Value, fleet: &FleetApi) -> Option<String> {
    let hash = annotation(object, fleet.hash_annotation).filter(|_| jobs::expires(object))?;
    // The current API's hash leaves out the name and the namespace.
    Some(if fleet.owns_exclusively { format!("{}-{hash}", ResourceId::of(object).fingerprint()) } else { hash.into() })
}
