//! What became of one manifest.

use serde_json::Value;
use wasmfleet_sdk::Result;

use crate::json::{annotation, text};
use crate::member::update::ApplyAction;
use crate::work::WorkId;
use crate::{FleetApi, jobs};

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

/// The manifest hash, if this is a Job that the member removes when it has finished.
pub fn expiring(object: &Value, fleet: &FleetApi) -> Option<String> {
    if jobs::expires(object) { annotation(object, fleet.hash_annotation).map(Into::into) } else { None }
}
