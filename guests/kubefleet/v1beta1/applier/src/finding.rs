//! What a reconcile has found out about one manifest.

use fleet_rules::work::WorkId;
use fleet_v1beta1::troubles::Difference;
use serde_json::Value;
use wasmfleet_sdk::Error;

use crate::availability::{self, Availability};

/// Each name is the reason of a condition.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
    Applied,
    AppliedWithFailedDriftDetection,
    DecodingErred,
    FoundGenerateName,
    Duplicated,
    FailedToFindObjInMemberCluster,
    FailedToTakeOver,
    NotTakenOver,
    FoundDrifts,
    FoundDriftsInDegradedMode,
    FailedToRunDriftDetection,
    ManifestApplyFailed,
    NoDiffFound,
    FoundDiff,
    FoundDiffInDegradedMode,
    FailedToReportDiff,
}

impl Reason {
    pub fn is_applied(self) -> bool {
        matches!(self, Self::Applied | Self::AppliedWithFailedDriftDetection)
    }

    pub fn is_compared(self) -> bool {
        matches!(self, Self::NoDiffFound | Self::FoundDiff | Self::FoundDiffInDegradedMode)
    }

    /// Whether its differences are drifts of an applied object.
    pub fn is_about_drift(self) -> bool {
        matches!(self, Self::Applied | Self::FoundDrifts | Self::FoundDriftsInDegradedMode)
    }

    pub fn saying(self, message: impl Into<String>) -> Verdict {
        Verdict { reason: self, message: message.into(), differences: Vec::new(), error: None }
    }

    pub fn failing(self, error: Error) -> Verdict {
        let message = error.to_string();
        // The key is enqueued when the kind appears.
        Verdict { error: Some(Box::new(error)).filter(|error| !error.is_unknown_kind()), ..self.saying(message) }
    }
}

pub struct Verdict {
    pub reason: Reason,
    pub message: String,
    pub differences: Vec<Difference>,
    /// Set if a retry may do better. Otherwise only a change to something that was read can.
    pub error: Option<Box<Error>>,
}

impl Verdict {
    pub fn with(self, differences: Vec<Difference>) -> Self {
        Self { differences, ..self }
    }
}

pub struct Finding {
    pub id: WorkId,
    /// The member's object, as it is after any write.
    pub object: Option<Value>,
    pub verdict: Verdict,
    /// None unless it is applied.
    pub availability: Option<Availability>,
}

impl Finding {
    pub fn new(id: WorkId, object: Option<Value>, verdict: Verdict) -> Self {
        let availability = object.as_ref().filter(|_| verdict.reason.is_applied()).map(availability::of);
        Self { id, object, verdict, availability }
    }
}
