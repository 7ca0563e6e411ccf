//! How a placement's objects reach its members, and how those treat them. What is absent has its default.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wasmfleet_sdk::{Error, Result};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Strategy {
    pub r#type: RolloutType,
    pub rolling_update: RollingUpdate,
    pub apply_strategy: ApplyStrategy,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delete_strategy: Option<DeleteStrategy>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub report_back_strategy: Option<ReportBackStrategy>,
}

impl Strategy {
    pub fn is_external(&self) -> bool {
        self.r#type == RolloutType::External
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum RolloutType {
    #[default]
    RollingUpdate,
    External,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RollingUpdate {
    max_unavailable: IntOrString,
    max_surge: IntOrString,
    unavailable_period_seconds: i64,
}

impl Default for RollingUpdate {
    fn default() -> Self {
        let quarter = IntOrString::String("25%".into());
        Self { max_unavailable: quarter.clone(), max_surge: quarter, unavailable_period_seconds: 60 }
    }
}

/// The bounds of a rolling update, in members and seconds.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub target: usize,
    pub max_unavailable: usize,
    pub max_surge: usize,
    pub unavailable_seconds: i64,
}

/// A number of members, or a percentage of `all`, in hundredths of a member. The caller decides how to round.
pub fn hundredths(given: &IntOrString, all: usize) -> Option<u64> {
    match given {
        IntOrString::Int(count) => Some(u64::try_from(*count).ok()? * 100),
        IntOrString::String(text) => Some(all as u64 * u64::from(text.strip_suffix('%')?.parse::<u8>().ok()?)),
    }
}

impl RollingUpdate {
    /// A percentage is taken of `target`, and rounded up.
    pub fn bounds(&self, target: usize) -> Result<Bounds> {
        let invalid = |field: &str, what: &str| Error::new(format!("rollingUpdate.{field} must be {what}")).terminal();
        let members = |field: &str, given: &IntOrString| {
            let count = hundredths(given, target).map(|hundredths| hundredths.div_ceil(100) as usize);
            count.ok_or_else(|| invalid(field, "a number from 0, without quotes, or a percentage"))
        };
        if self.unavailable_period_seconds < 0 {
            return Err(invalid("unavailablePeriodSeconds", "0 or more"));
        }
        Ok(Bounds {
            target,
            max_unavailable: members("maxUnavailable", &self.max_unavailable)?,
            max_surge: members("maxSurge", &self.max_surge)?,
            unavailable_seconds: self.unavailable_period_seconds,
        })
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ApplyStrategy {
    pub r#type: ApplyType,
    pub comparison_option: ComparisonOption,
    pub when_to_apply: WhenToApply,
    pub when_to_take_over: WhenToTakeOver,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub allow_co_ownership: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server_side_apply_config: Option<ServerSideApplyConfig>,
}

impl ApplyStrategy {
    pub fn is_forced(self) -> bool {
        self.server_side_apply_config.is_some_and(|config| config.force)
    }

    pub fn only_reports(self) -> bool {
        self.r#type == ApplyType::ReportDiff
    }

    /// As KubeFleet stores it on bindings and Works.
    pub fn defaulted(mut self) -> Self {
        if self.r#type == ApplyType::ServerSideApply {
            self.server_side_apply_config.get_or_insert_default();
        }
        self
    }

    /// A merge patch, with nulls for the fields that it lacks.
    pub fn as_patch(self) -> Value {
        let mut patch = json!(self.defaulted());
        for field in ["allowCoOwnership", "serverSideApplyConfig"] {
            patch[field] = patch[field].take();
        }
        patch
    }
}

impl PartialEq for ApplyStrategy {
    fn eq(&self, other: &Self) -> bool {
        let values = |it: &Self| {
            (
                it.r#type,
                it.comparison_option,
                it.when_to_apply,
                it.when_to_take_over,
                it.allow_co_ownership,
                it.is_forced(),
            )
        };
        values(self) == values(other)
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ServerSideApplyConfig {
    force: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum ApplyType {
    #[default]
    ClientSideApply,
    ServerSideApply,
    ReportDiff,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum ComparisonOption {
    #[default]
    PartialComparison,
    FullComparison,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum WhenToApply {
    #[default]
    Always,
    IfNotDrifted,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum WhenToTakeOver {
    #[default]
    Always,
    IfNoDiff,
    Never,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
enum Propagation {
    #[default]
    Delete,
    Abandon,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct DeleteStrategy {
    propagation_policy: Propagation,
}

impl DeleteStrategy {
    pub fn abandons(self) -> bool {
        self.propagation_policy == Propagation::Abandon
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReportBackStrategy {
    r#type: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    destination: String,
}

impl ReportBackStrategy {
    pub fn mirrors(&self) -> bool {
        self.r#type == "Mirror"
    }

    /// A merge patch, with a null for a destination that it lacks.
    pub fn as_patch(&self) -> Value {
        json!({"type": self.r#type, "destination": Some(&self.destination).filter(|it| !it.is_empty())})
    }

    pub fn mirrors_to_original(&self) -> bool {
        self.mirrors() && self.destination == "OriginalResource"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentage_is_rounded_up_and_nonsense_is_refused() {
        let bounds = |given, target| serde_json::from_value::<RollingUpdate>(given).unwrap().bounds(target);
        let unavailable = |given, target| bounds(given, target).unwrap().max_unavailable;
        assert_eq!([0, 1, 4, 5].map(|target| unavailable(json!({}), target)), [0, 1, 1, 2]);
        assert_eq!(unavailable(json!({"maxUnavailable": 0}), 5), 0);
        for given in [json!({"maxSurge": -1}), json!({"maxSurge": "2"}), json!({"unavailablePeriodSeconds": -1})] {
            assert!(bounds(given, 3).is_err());
        }
    }
}
