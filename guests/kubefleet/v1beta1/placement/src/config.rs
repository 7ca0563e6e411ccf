//! The module's settings.

use std::time::Duration;

use fleet_rules::hub::exclusions::Exclusions;
use fleet_rules::hub::settings::{self, List};
use serde::Deserialize;
use serde_json::Value;
use wasmfleet_sdk::{Error, Period, Result};

#[derive(Deserialize)]
#[serde(try_from = "Settings")]
pub struct Config {
    pub exclusions: Exclusions,
    /// The hub runs its workloads too, so its claims stay behind.
    pub runs_workloads: bool,
    pub pacing: Pacing,
    pub max_backoff: Period,
}

/// How long a change waits for its resource snapshot.
#[derive(Clone, Copy, Default)]
pub struct Pacing {
    /// Counted from the last snapshot.
    pub minimum_interval: Duration,
    /// Counted from the first change after it.
    pub collection: Duration,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
struct Settings {
    #[serde(rename = "skippedPropagatingAPIs")]
    skipped_apis: Option<List>,
    #[serde(rename = "allowedPropagatingAPIs")]
    allowed_apis: Option<List>,
    skipped_propagating_namespaces: Option<List>,
    enable_workload: bool,
    resource_snapshot_creation_minimum_interval: Option<Value>,
    resource_changes_collection_duration: Option<Value>,
    max_backoff: Option<Period>,
}

/// Unlike a [`Period`], it may be zero.
fn interval(name: &str, given: Option<Value>, default_seconds: u64, max_seconds: u64) -> Result<Duration> {
    let interval = match given {
        None => Some(Duration::from_secs(default_seconds)),
        Some(zero) if zero == 0 || zero == "0" || zero == "0s" => Some(Duration::ZERO),
        Some(given) => Period::deserialize(given).ok().map(|period| period.0),
    };
    interval
        .filter(|interval| *interval <= Duration::from_secs(max_seconds))
        .ok_or_else(|| Error::new(format!("{name} must be a duration from 0s to {max_seconds}s")))
}

impl TryFrom<Settings> for Config {
    type Error = Error;

    fn try_from(given: Settings) -> Result<Self> {
        let pacing = Pacing {
            minimum_interval: interval(
                "resourceSnapshotCreationMinimumInterval",
                given.resource_snapshot_creation_minimum_interval,
                30,
                300,
            )?,
            collection: interval(
                "resourceChangesCollectionDuration",
                given.resource_changes_collection_duration,
                15,
                60,
            )?,
        };
        Ok(Self {
            exclusions: settings::exclusions(
                given.skipped_apis,
                given.allowed_apis,
                given.skipped_propagating_namespaces,
            )?,
            runs_workloads: given.enable_workload,
            pacing,
            max_backoff: given.max_backoff.unwrap_or(Period::seconds(60)),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_interval_may_be_zero_and_needs_its_unit_otherwise() {
        let seconds = |given| interval("it", Some(given), 30, 60).ok().map(|interval| interval.as_secs());
        let found = [json!("0s"), json!(0), json!("1m"), json!("61s"), json!(5)].map(seconds);
        assert_eq!(found, [Some(0), Some(0), Some(60), None, None]);
    }
}
