//! The `Preview`: what a Module's candidate would do differently. It has the Module's name.

use serde::{Deserialize, Serialize};

use super::Counts;

pub const PREVIEW_KIND: &str = "Preview";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    /// The ids of the two revisions. There may be no active one.
    pub active: String,
    pub candidate: String,
    pub complete: bool,
    pub counts: Counts,
    pub differences: Vec<Difference>,
    pub failures: Vec<Failure>,
    /// Differences and failures that are counted, and have no room here.
    pub omitted: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Difference {
    pub key: String,
    pub action: DifferenceKind,
    pub object: String,
    /// A unified diff, from the object as the active revision leaves it to the object as the candidate does.
    pub diff: String,
    /// The top-level fields that differ. They are not stored.
    #[serde(skip)]
    pub fields: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DifferenceKind {
    Create,
    Change,
    Delete,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub key: String,
    pub message: String,
}
