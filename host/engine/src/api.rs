//! The `Module` resource. Its schema, with the meaning of each field, is in `crds/modules.yaml`.

use std::time::{Duration, SystemTime};

use anyhow::{Context, ensure};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Connection, Rule};

pub const GROUP: &str = "wasmfleet.dev";
pub const API_VERSION: &str = "wasmfleet.dev/v1alpha1";
pub const KIND: &str = "Module";

const DEFAULT_MEMORY: usize = 256 << 20;
const MEMORY_RANGE: std::ops::RangeInclusive<f64> = (1u64 << 20) as f64..=(4u64 << 30) as f64;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(3600);
const DEFAULT_CONCURRENCY: usize = 16;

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

    /// Whether the status is about the spec as it is now.
    pub fn is_observed(&self) -> bool {
        Some(self.status.observed_generation) == self.metadata.generation
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spec {
    #[serde(flatten)]
    pub revision: RevisionSpec,
    #[serde(default)]
    pub crds: CrdPolicy,
    #[serde(default)]
    pub suspend: bool,
}

/// What swaps as one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RevisionSpec {
    pub source: Source,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub config: Map<String, Value>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub connections: Vec<Connection>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub permissions: Vec<Rule>,
    #[serde(default, skip_serializing_if = "Limits::is_unset")]
    pub limits: Limits,
}

impl RevisionSpec {
    /// With no config, and granted nothing.
    pub fn of(source: Source) -> Self {
        Self { source, config: Map::new(), connections: vec![], permissions: vec![], limits: Limits::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Source {
    Builtin(String),
    Stored { digest: String },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum CrdPolicy {
    #[default]
    Create,
    Adopt,
    Skip,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub concurrency: Option<usize>,
}

impl Limits {
    fn is_unset(&self) -> bool {
        *self == Self::default()
    }

    pub fn concurrency(&self) -> usize {
        self.concurrency.unwrap_or(DEFAULT_CONCURRENCY)
    }

    pub fn per_pass(&self) -> anyhow::Result<wasmfleet_sandbox::Limits> {
        let memory = self.memory.as_ref().map(bytes).transpose().context("limits.memory")?;
        let timeout = self.timeout.as_deref().map(humantime::parse_duration).transpose().context("limits.timeout")?;
        let timeout = timeout.unwrap_or(DEFAULT_TIMEOUT);
        ensure!(!timeout.is_zero() && timeout <= LONGEST_TIMEOUT, "limits.timeout must be above zero and 1h at most");
        Ok(wasmfleet_sandbox::Limits { memory: memory.unwrap_or(DEFAULT_MEMORY), timeout })
    }
}

fn bytes(quantity: &Value) -> anyhow::Result<usize> {
    let text = quantity.as_str().map_or_else(|| quantity.to_string(), str::to_owned);
    let units =
        [("Ki", 1 << 10), ("Mi", 1 << 20), ("Gi", 1 << 30), ("k", 1_000), ("M", 1_000_000), ("G", 1_000_000_000)];
    let (number, unit) =
        units.iter().find_map(|(suffix, unit)| Some((text.strip_suffix(suffix)?, *unit))).unwrap_or((&text, 1));
    let bytes = number.parse::<f64>().with_context(|| format!("{text:?} is no size, such as 256Mi"))? * f64::from(unit);
    ensure!(MEMORY_RANGE.contains(&bytes), "{text} is not between 1Mi and 4Gi");
    Ok(bytes as usize)
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Status {
    pub observed_generation: i64,
    pub conditions: Vec<Condition>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub active: Option<Active>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_trap: Option<LastTrap>,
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
/// No key keeps failing or keeps waking itself.
pub const PASSING: &str = "Passing";
/// The host's own RBAC allows all that the module is granted.
pub const AUTHORIZED: &str = "Authorized";
/// The reason of `Ready` while `spec.suspend` holds a loaded revision.
pub const SUSPENDED: &str = "Suspended";
/// The reason of `Ready` while the code cannot be fetched.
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Active {
    pub id: String,
    pub digest: String,
    pub since: String,
    pub revision: RevisionSpec,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub overview: Vec<wasmfleet_clusters::Kind>,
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

pub(crate) fn timestamp() -> String {
    humantime::format_rfc3339_seconds(SystemTime::now()).to_string()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn limits(value: Value) -> anyhow::Result<wasmfleet_sandbox::Limits> {
        serde_json::from_value::<Limits>(value)?.per_pass()
    }

    #[test]
    fn limits_are_read_as_kubernetes_users_write_them() {
        for (memory, bytes) in [(json!("1.5Gi"), 3 << 29), (json!("64M"), 64_000_000), (json!(2_097_152), 2 << 20)] {
            assert_eq!(limits(json!({"memory": memory})).unwrap().memory, bytes);
        }
        for (timeout, millis) in [("1m30s", 90_000), ("1.5s", 1500), ("250ms", 250)] {
            assert_eq!(limits(json!({"timeout": timeout})).unwrap().timeout.as_millis(), millis);
        }
    }

    #[test]
    fn a_limit_that_no_pass_could_meet_is_refused_by_name() {
        for (field, value) in [("memory", json!(256)), ("memory", json!("9Gi")), ("timeout", json!("0s"))] {
            assert!(format!("{:#}", limits(json!({field: value})).unwrap_err()).contains(field));
        }
    }
}
