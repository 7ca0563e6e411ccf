//! What became of one manifest.

use fleet_api::WorkId;
use wasmfleet_sdk::Result;

pub const NO_CHANGE: &str = "ManifestNoChange";

pub struct Outcome {
    pub id: WorkId,
    pub result: Result<Applied>,
}

pub struct Applied {
    pub reason: &'static str,
    pub uid: String,
    pub generation: Option<i64>,
    /// See [`crate::planning::expiring`].
    pub expiring: Option<String>,
}
