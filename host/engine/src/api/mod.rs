//! The `Module` resource, the `Preview` and the `Inquiry`. Their schemas, with the meaning of each field, are in
//! `crds/`.

mod action;
mod attachment;
mod connection;
#[cfg(test)]
mod crd_tests;
mod http_rule;
mod inquiry;
mod limits;
mod namespaces;
mod preview;
mod revisions;
mod rule;
mod salvage;
mod status;

use std::time::{Duration, SystemTime};

use anyhow::{Context, bail};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub(crate) use self::action::{Action, Place};
pub use self::attachment::*;
pub use self::connection::Connection;
pub use self::http_rule::{HttpRule, SecretHeader, SecretKeyRef};
pub use self::inquiry::*;
pub use self::limits::{Limits, parse_duration, parse_size};
pub use self::preview::*;
pub use self::rule::Rule;
pub use self::status::*;

pub const GROUP: &str = "wasmfleet.dev";
pub const API_VERSION: &str = "wasmfleet.dev/v1alpha1";
pub const KIND: &str = "Module";

const DEFAULT_PROBATION: Duration = Duration::from_secs(300);
const DEFAULT_RECORDINGS_SIZE: usize = 16 << 20;

#[derive(Clone, Debug, Deserialize)]
pub struct Module {
    pub metadata: ObjectMeta,
    pub spec: Spec,
    #[serde(default)]
    pub status: Status,
}

impl Module {
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    /// An owner reference for objects that the garbage collector should remove along with the Module.
    pub(crate) fn as_owner(&self) -> OwnerReference {
        OwnerReference {
            api_version: API_VERSION.into(),
            kind: KIND.into(),
            name: self.name().into(),
            uid: self.metadata.uid.clone().unwrap_or_default(),
            ..OwnerReference::default()
        }
    }

    pub(crate) fn is_older_than(&self, other: &Self) -> bool {
        let version = |module: &Self| module.metadata.resource_version.as_ref()?.parse::<u64>().ok();
        version(self).zip(version(other)).is_some_and(|(own, other)| own < other)
    }

    /// Its attachments at points that only the modules of its own host consult.
    pub(crate) fn host_bound_policies(&self) -> Vec<Attachment> {
        self.spec.revision.policies.iter().filter(|attachment| attachment.point != ADMISSION).cloned().collect()
    }

    /// Whether the status is about the spec as it is now.
    pub fn is_observed(&self) -> bool {
        Some(self.status.observed_generation) == self.metadata.generation
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    #[serde(flatten)]
    pub revision: RevisionSpec,
    #[serde(default)]
    pub crds: CrdPolicy,
    #[serde(default)]
    pub suspend: bool,
    #[serde(default, skip_serializing_if = "ProbationSpec::is_unset")]
    pub probation: ProbationSpec,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub candidate: Option<RevisionSpec>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recording: Option<RecordingSpec>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log_level: Option<LogLevel>,
    /// Set if the host could read only a part of the spec, and says why. Such a spec is never loaded.
    #[serde(skip)]
    pub unreadable: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
}

impl Spec {
    pub fn of(revision: RevisionSpec) -> Self {
        Self {
            revision,
            crds: CrdPolicy::Create,
            suspend: false,
            probation: ProbationSpec::default(),
            candidate: None,
            recording: None,
            log_level: None,
            unreadable: None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct RecordingSpec {
    #[serde(rename = "passes")]
    pub calls: Recorded,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_size: Option<Value>,
    pub show_secrets: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Recorded {
    None,
    #[default]
    Failed,
    All,
}

impl RecordingSpec {
    pub fn max_bytes(&self) -> anyhow::Result<usize> {
        self.max_size.as_ref().map_or(Ok(DEFAULT_RECORDINGS_SIZE), limits::bytes).context("recording.maxSize")
    }
}

/// The fields of a spec that are swapped together.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RevisionSpec {
    pub source: Source,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub config: Map<String, Value>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub connections: Vec<Connection>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub permissions: Vec<Rule>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub http: Vec<HttpRule>,
    #[serde(default, skip_serializing_if = "Limits::is_unset")]
    pub limits: Limits,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub policies: Vec<Attachment>,
}

impl RevisionSpec {
    /// With no config, and granted nothing.
    pub fn of(source: Source) -> Self {
        Self {
            source,
            config: Map::new(),
            connections: vec![],
            permissions: vec![],
            http: vec![],
            limits: Limits::default(),
            policies: vec![],
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase", deny_unknown_fields)]
pub enum Source {
    Builtin(String),
    Stored {
        digest: String,
    },
    Oci {
        reference: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pull_secret: Option<String>,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum CrdPolicy {
    #[default]
    Create,
    Adopt,
    Skip,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ProbationSpec {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub period: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_failing_keys: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_deletions: Option<u64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<String>,
}

impl ProbationSpec {
    fn is_unset(&self) -> bool {
        *self == Self::default()
    }

    pub fn period(&self) -> anyhow::Result<Duration> {
        self.period.as_deref().map_or(Ok(DEFAULT_PROBATION), parse_duration).context("probation.period")
    }

    /// The percentages of the steps that leave some keys to the last good revision.
    pub fn percentages(&self) -> anyhow::Result<Vec<u8>> {
        let mut all: Vec<u8> = Vec::new();
        for step in &self.steps {
            let percent = step.strip_suffix('%').and_then(|number| number.parse().ok());
            let Some(percent @ 1..=100) = percent else {
                bail!("probation.steps: {step:?} is not a whole percentage from 1% to 100%");
            };
            if let Some(before) = all.last().filter(|before| **before >= percent) {
                bail!("probation.steps must rise, but {step} follows {before}%");
            }
            all.push(percent);
        }
        all.retain(|percent| *percent < 100);
        Ok(all)
    }

    /// The shortest time from a swap to the end of its probation.
    pub fn duration(&self) -> anyhow::Result<Duration> {
        Ok(self.period()?.saturating_mul(self.percentages()?.len() as u32 + 1))
    }
}

pub(crate) fn timestamp() -> String {
    humantime::format_rfc3339_seconds(SystemTime::now()).to_string()
}
