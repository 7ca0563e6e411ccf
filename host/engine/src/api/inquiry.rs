//! The `Inquiry`: a question to the host that runs a Module, put through the API server so that RBAC decides who may
//! ask.

use serde::{Deserialize, Serialize};

pub const INQUIRY_KIND: &str = "Inquiry";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct InquirySpec {
    pub module: String,
    /// Asks for an [`Explanation`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    pub show_secrets: bool,
    /// Asks for that recording. With neither this nor a key, it asks for a list of [`RecordingEntry`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recording: Option<String>,
    pub part: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct InquiryStatus {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// One part of the compressed JSON, in base64.
    pub gzip: String,
    pub parts: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Explanation {
    /// The earliest first.
    #[serde(rename = "passes")]
    pub calls: Vec<CallReport>,
    pub waiting: Vec<Waiting>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CallReport {
    pub time: String,
    pub milliseconds: u64,
    pub revision: String,
    /// The controller or the policy.
    pub by: String,
    pub key: String,
    /// For a review, the `subject` in its context.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub about: Option<String>,
    pub steps: Vec<Step>,
    pub failed: bool,
    pub result: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recording: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    pub what: StepKind,
    pub text: String,
    /// Each as `POINTER: BEFORE → AFTER`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StepKind {
    #[serde(rename = "woken")]
    Triggered,
    Read,
    Wrote,
    Asked,
    Logged,
    #[serde(other)]
    Note,
}

impl StepKind {
    pub fn word(self) -> &'static str {
        match self {
            Self::Triggered => "trigger",
            Self::Read => "read",
            Self::Wrote => "wrote",
            Self::Asked => "asked",
            Self::Logged => "logged",
            Self::Note => "",
        }
    }
}

/// What will give one controller's key its next reconcile.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Waiting {
    pub controller: String,
    pub key: String,
    pub r#for: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RecordingEntry {
    pub id: String,
    pub time: String,
    pub by: String,
    pub key: String,
    pub result: String,
}
