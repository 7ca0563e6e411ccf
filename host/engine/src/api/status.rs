//! A Module's status.

use serde::{Deserialize, Serialize};
use wasmfleet_clusters::Kind;

use super::{Connection, HttpRule, ProbationSpec, RevisionSpec, Rule};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Status {
    pub observed_generation: i64,
    pub conditions: Vec<Condition>,
    #[serde(flatten)]
    pub revisions: Revisions,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub candidate: Option<Candidate>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_trap: Option<LastTrap>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failing_keys: Vec<FailingKey>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<Identity>,
    #[serde(rename = "rival", skip_serializing_if = "Option::is_none")]
    pub conflicting_host: Option<ConflictingHost>,
    #[serde(rename = "accusation", skip_serializing_if = "Option::is_none")]
    pub failure_report: Option<FailureReport>,
}

/// A standby's report that a revision has failed its probation in the reviews that it answered.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FailureReport {
    pub revision: String,
    pub message: String,
}

/// Another host that selects the Module, and its question whether the one that runs it is still there.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ConflictingHost {
    pub name: String,
    pub asked: String,
    pub answered: bool,
}

/// Who a host is to other hosts, and to its own cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Identity {
    pub name: String,
    pub answers_within_seconds: u64,
    pub username: String,
    pub groups: Vec<String>,
}

impl Status {
    pub fn condition(&self, name: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.r#type == name)
    }
}

/// The spec's own revision serves.
pub const READY: &str = "Ready";
/// The watch of every controller's primary kind works.
pub const SYNCED: &str = "Synced";
/// No key keeps failing or keeps triggering itself.
pub const PASSING: &str = "Passing";
/// The host's own RBAC allows all that the module is granted.
pub const AUTHORIZED: &str = "Authorized";
/// The spec's own revision has passed its probation.
pub const PROVEN: &str = "Proven";
/// The reason of `Proven` while the revision is on probation.
pub const ON_PROBATION: &str = "OnProbation";
pub const PENDING: &str = "Pending";
/// Only there on probation: every key has had a reconcile, and none has done worse than under the last good revision.
pub const TRIED: &str = "Tried";
/// Every point that a policy is attached to is open, and the webhooks are registered.
pub const ATTACHED: &str = "Attached";
/// Only there, and false, while a second host selects the Module.
pub const EXCLUSIVE: &str = "Exclusive";
/// The candidate has had a dry run of every key.
pub const PREVIEWED: &str = "Previewed";
/// The reason of `Ready` once the spec's own revision has failed its probation.
pub const ROLLED_BACK: &str = "RolledBack";
/// The reason of `Ready` while `spec.suspend` holds a loaded revision.
pub const SUSPENDED: &str = "Suspended";
/// The reason of `Ready` while stored code is missing.
pub const SOURCE_UNAVAILABLE: &str = "SourceUnavailable";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    pub r#type: String,
    pub status: Truth,
    pub reason: String,
    pub message: String,
    #[serde(default)]
    pub observed_generation: i64,
    pub last_transition_time: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Truth {
    True,
    False,
    Unknown,
}

/// All that a restarted host needs to know of what ran before.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Revisions {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub active: Option<Record>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_good: Option<Record>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_good_is: Option<LastGoodIs>,
    /// What the active revision has used of its budget.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletions_on_probation: Option<u64>,
    /// Set during a probation that has steps.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub probation_step: Option<ProbationStep>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rejected: Option<Rejection>,
    /// The latest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<Past>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProbationStep {
    /// The share of the keys that the active revision serves.
    pub percent: u8,
    pub since: String,
}

/// Why `lastGood` is not a proven revision. This is cleared when a revision passes its probation.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum LastGoodIs {
    /// It is the first revision, which was replaced before it had passed.
    Unproven,
    /// There was one, whose record this host could not read.
    Unreadable,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub id: String,
    pub digest: String,
    pub since: String,
    pub revision: RevisionSpec,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oci: Option<Pin>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub within: Option<Bound>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub overview: Vec<Kind>,
}

/// What a reference was resolved to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pin {
    pub manifest: String,
    /// The stored copy of the manifest and its signatures.
    pub proof: String,
}

/// After a rollback, the grant of the revision that was rejected. The active one may do only what both allow.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Bound {
    pub connections: Vec<Connection>,
    pub permissions: Vec<Rule>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub http: Vec<HttpRule>,
}

/// A revision that was rolled back. It stays rejected while the spec has this revision and these probation terms.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rejection {
    #[serde(flatten)]
    pub record: Record,
    pub probation: ProbationSpec,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Past {
    #[serde(flatten)]
    pub record: Record,
    pub outcome: Outcome,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    Good,
    /// Replaced while on probation.
    Unproven,
    RolledBack,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Candidate {
    #[serde(flatten)]
    pub record: Record,
    #[serde(flatten)]
    pub counts: Counts,
}

/// The totals of a preview.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counts {
    pub keys: usize,
    pub covered: usize,
    pub failures: usize,
    pub creates: usize,
    pub changes: usize,
    pub deletes: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LastTrap {
    pub revision: String,
    pub controller: String,
    pub key: String,
    pub message: String,
    pub time: String,
}

/// It has no message, since a changing one would keep changing the status.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FailingKey {
    pub controller: String,
    pub key: String,
    pub reason: String,
}
