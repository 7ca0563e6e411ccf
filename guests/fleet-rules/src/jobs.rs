//! Jobs that remove themselves. When the hub's copy goes, that says nothing about a member's.

use serde_json::Value;

use crate::json::{annotation, items};

fn is_job(object: &Value) -> bool {
    object["apiVersion"] == "batch/v1" && object["kind"] == "Job"
}

/// Whether its own cluster deletes it once it has finished.
pub fn expires(object: &Value) -> bool {
    is_job(object) && object["spec"]["ttlSecondsAfterFinished"].is_number()
}

/// Whether the hub's copy is deleted for having finished, by its TTL or by Helm.
pub fn runs_to_its_end(object: &Value) -> bool {
    expires(object) || (is_job(object) && annotation(object, "helm.sh/hook").is_some())
}

pub fn has_finished(job: &Value) -> bool {
    let is_end = |condition: &Value| condition["type"] == "Complete" || condition["type"] == "Failed";
    items(&job["status"]["conditions"]).iter().any(|condition| is_end(condition) && condition["status"] == "True")
}
