//! A Module's `limits`.

use std::time::Duration;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use wasmfleet_units as units;

const DEFAULT_MEMORY: usize = 256 << 20;
const MEMORY_RANGE: std::ops::RangeInclusive<u64> = 1 << 20..=4 << 30;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_TIMEOUT: Duration = Duration::from_secs(3600);
const DEFAULT_CONCURRENCY: usize = 16;
const MAX_CONCURRENCY: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Limits {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub concurrency: Option<usize>,
}

impl Limits {
    pub(super) fn is_unset(&self) -> bool {
        *self == Self::default()
    }

    pub fn concurrency(&self) -> usize {
        self.concurrency.unwrap_or(DEFAULT_CONCURRENCY)
    }

    pub fn per_call(&self) -> anyhow::Result<wasmfleet_sandbox::Limits> {
        let memory = self.memory.as_ref().map(bytes).transpose().context("limits.memory")?;
        let timeout = self.timeout.as_deref().map(parse_duration).transpose().context("limits.timeout")?;
        let timeout = timeout.unwrap_or(DEFAULT_TIMEOUT);
        ensure!(!timeout.is_zero() && timeout <= MAX_TIMEOUT, "limits.timeout must be above zero and 1h at most");
        ensure!(
            (1..=MAX_CONCURRENCY).contains(&self.concurrency()),
            "limits.concurrency must be 1 to {MAX_CONCURRENCY}"
        );
        Ok(wasmfleet_sandbox::Limits { memory: memory.unwrap_or(DEFAULT_MEMORY), timeout })
    }
}

/// A Kubernetes quantity, rounded up to whole bytes.
pub fn parse_size(text: &str) -> anyhow::Result<u64> {
    let nanos = units::quantity(text).and_then(|(nanos, _)| u128::try_from(nanos).ok());
    let bytes = nanos.and_then(|nanos| nanos.div_ceil(units::NANOS_IN_ONE.unsigned_abs()).try_into().ok());
    bytes.with_context(|| format!("{text:?} is no size, such as 256Mi"))
}

pub fn parse_duration(text: &str) -> anyhow::Result<Duration> {
    units::duration(text).with_context(|| format!("{text:?} is no duration, such as 1m30s"))
}

pub(super) fn bytes(quantity: &Value) -> anyhow::Result<usize> {
    let text = quantity.as_str().map_or_else(|| quantity.to_string(), str::to_owned);
    let bytes = parse_size(&text)?;
    ensure!(MEMORY_RANGE.contains(&bytes), "{text} is not between 1Mi and 4Gi");
    Ok(bytes as usize)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn limits(value: Value) -> anyhow::Result<wasmfleet_sandbox::Limits> {
        serde_json::from_value::<Limits>(value)?.per_call()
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
    fn a_limit_that_no_reconcile_could_meet_is_refused_by_name() {
        for (field, value) in [
            ("memory", json!(256)),
            ("memory", json!("9Gi")),
            ("timeout", json!("0s")),
            ("concurrency", json!(0)),
            ("concurrency", json!(1025)),
        ] {
            assert!(format!("{:#}", limits(json!({field: value})).unwrap_err()).contains(field));
        }
    }

    #[test]
    fn sizes_and_durations_are_exact_or_refused() {
        assert_eq!(["1.001M", "1.1Mi", "1Ti"].map(|text| parse_size(text).unwrap()), [1_001_000, 1_153_434, 1 << 40]);
        assert!(["inf", "NaN", "-1", "1e3Mi"].iter().all(|text| parse_size(text).is_err()));
        assert_eq!(parse_duration("0.001h").unwrap(), Duration::from_millis(3600));
        assert!(["18446744073709551615s1000ms", "1 0s"].iter().all(|text| parse_duration(text).is_err()));
    }
}
