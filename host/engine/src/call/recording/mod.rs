//! One reconcile with all that reached it, so that it can be run again offline.
//!
//! Users keep these files. The names of the WIT's types are part of the format, and changing one is a new version.

mod call;
mod masking;
mod model;
mod replay;

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use wasmfleet_sandbox::{Stopped, abi};

pub use self::call::{Ask, Call};
pub(crate) use self::call::{body_of, error_text, write_label};
pub use self::replay::{Divergence, Replayed, host_of, replay, replay_with_other_seed};
use crate::api::{Limits, Source};
use crate::call::Outcome;
use crate::util::random::Seed;

pub const VERSION: u64 = 1;
pub(crate) const CHANGED: &str = "changed the object";

#[derive(Clone, Serialize, Deserialize)]
pub struct Recording {
    #[serde(rename = "wasmfleetRecording")]
    pub version: u64,
    pub module: String,
    pub revision: String,
    /// The digest of the code.
    pub digest: String,
    pub source: Source,
    pub limits: Limits,
    pub time: String,
    /// Whether any value was replaced, so that a replay may go another way.
    pub masked: bool,
    pub request: Request,
    pub calls: Vec<Call>,
    pub(crate) clock: Readings,
    pub(crate) stopwatch: Readings,
    /// None if anything is masked, since a generated password could be derived from the seed.
    pub(crate) seed: Option<Seed>,
    #[serde(rename = "ending")]
    pub result: CallResult,
}

impl Recording {
    pub fn parse(json: &str) -> Result<Self> {
        let value: Value = serde_json::from_str(json).context("it is not JSON")?;
        let version = value["wasmfleetRecording"]
            .as_u64()
            .context("it is no recording; `wasmfleet recordings --save` makes them")?;
        ensure!(
            version == VERSION,
            "it has the format {version}, and this wasmfleet reads {VERSION}; a later one may read it"
        );
        serde_path_to_error::deserialize(&value).context("it is damaged")
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Request {
    Reconcile(abi::Request),
    Review(abi::Review),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum CallResult {
    Succeeded(abi::Success),
    Failed(abi::Failure),
    Verdict(abi::Verdict),
    NoVerdict(String),
    Stopped(String),
}

impl CallResult {
    /// As [`Ask::unfolded`].
    pub fn unfolded(&self) -> Value {
        call::unfold(serde_json::to_value(self).unwrap_or_default())
    }

    pub fn is_failure(&self) -> bool {
        !matches!(self, Self::Succeeded(_) | Self::Verdict(_))
    }
}

impl From<&Outcome> for CallResult {
    fn from(outcome: &Outcome) -> Self {
        match outcome {
            Outcome::Succeeded(success) => Self::Succeeded(success.clone()),
            Outcome::Failed(failure) => Self::Failed(failure.clone()),
            Outcome::Stopped(stopped) => Self::Stopped(stopped.to_string()),
        }
    }
}

impl CallResult {
    /// A change that leaves the object as it was counts as `Allow`.
    pub(crate) fn of_review(request: &abi::Review, answer: &Result<Result<abi::Verdict, String>, Stopped>) -> Self {
        let parse = |json: &str| serde_json::from_str::<Value>(json).ok();
        match answer {
            Ok(Ok(abi::Verdict::Change(json))) if parse(json) == parse(&request.object) => {
                Self::Verdict(abi::Verdict::Allow)
            }
            Ok(Ok(verdict)) => Self::Verdict(verdict.clone()),
            Ok(Err(cause)) => Self::NoVerdict(cause.clone()),
            Err(stopped) => Self::Stopped(stopped.to_string()),
        }
    }
}

impl fmt::Display for CallResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Succeeded(abi::Success { again_in_ms: Some(wait), .. }) => {
                write!(
                    f,
                    "succeeded, and asks to run again in {}",
                    humantime::format_duration(Duration::from_millis(*wait))
                )
            }
            Self::Succeeded(_) => f.write_str("succeeded"),
            Self::Failed(abi::Failure { message, terminal: true, .. }) => {
                write!(f, "failed, and asks for no retry: {message}")
            }
            Self::Failed(abi::Failure { message, .. }) | Self::NoVerdict(message) => write!(f, "failed: {message}"),
            Self::Verdict(abi::Verdict::Allow) => f.write_str("allowed"),
            Self::Verdict(abi::Verdict::Deny(reason)) => write!(f, "denied: {reason}"),
            Self::Verdict(abi::Verdict::Change(_)) => f.write_str(CHANGED),
            Self::Stopped(cause) => write!(f, "was stopped: {cause}"),
        }
    }
}

/// What a clock showed each time that it was read, as milliseconds and how often in a row.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Readings(Vec<(u64, u64)>);

impl Readings {
    pub fn push(&mut self, millis: u64) {
        match self.0.last_mut() {
            Some((last, times)) if *last == millis => *times += 1,
            _ => self.0.push((millis, 1)),
        }
    }
}
