//! The module's settings.

use fleet_rules::hub::exclusions::Exclusions;
use fleet_rules::hub::settings::{self, List};
use serde::Deserialize;
use wasmfleet_sdk::{Error, Period, Result};

#[derive(Deserialize)]
#[serde(try_from = "Settings")]
pub struct Config {
    pub exclusions: Exclusions,
    pub max_backoff: Period,
    pub required_policies: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
struct Settings {
    #[serde(rename = "skippedPropagatingAPIs")]
    skipped_apis: Option<List>,
    #[serde(rename = "allowedPropagatingAPIs")]
    allowed_apis: Option<List>,
    skipped_propagating_namespaces: Option<List>,
    max_backoff: Option<Period>,
    required_policies: Option<List>,
}

impl TryFrom<Settings> for Config {
    type Error = Error;

    fn try_from(given: Settings) -> Result<Self> {
        Ok(Self {
            exclusions: settings::exclusions(
                given.skipped_apis,
                given.allowed_apis,
                given.skipped_propagating_namespaces,
            )?,
            required_policies: settings::names(given.required_policies),
            max_backoff: given.max_backoff.unwrap_or(Period::seconds(60)),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn lists_may_be_joined_as_in_kubefleets_flags_and_namespaces_by_either_separator() {
        let config = json!({"skippedPropagatingAPIs": "batch; apps/v1/Deployment,DaemonSet;", "skippedPropagatingNamespaces": ["a,b", "c; d"]});
        let Config { exclusions, .. } = serde_json::from_value(config).unwrap();
        assert_eq!(exclusions.skipped_namespaces, ["a", "b", "c", "d"]);
        assert!(exclusions.skips_kind("batch/v1", "Job") && exclusions.skips_kind("apps/v1", "DaemonSet"));
        assert!(serde_json::from_value::<Config>(json!({"skippedPropagatingNamespaces": "team-*"})).is_err());
    }

    fn exclusions(config: Value) -> serde_json::Result<Exclusions> {
        serde_json::from_value(config).map(|config: Config| config.exclusions)
    }

    #[test]
    fn skipped_apis_add_to_the_defaults_and_match_their_own_group_alone() {
        let exclusions = exclusions(json!({"skippedPropagatingAPIs": ["x.io/v1/Service", "batch"]})).unwrap();
        assert!(exclusions.skips_kind("x.io/v1", "Service") && exclusions.skips_kind("batch/v1", "Job"));
        assert!(exclusions.skips_kind("v1", "Event") && !exclusions.skips_kind("v1", "Service"));
    }

    #[test]
    fn allowed_apis_replace_the_defaults() {
        let exclusions = exclusions(json!({"allowedPropagatingAPIs": ["v1/Namespace,Pod"]})).unwrap();
        assert!(!exclusions.skips_kind("v1", "Pod") && exclusions.skips_kind("v1", "Secret"));
    }

    #[test]
    fn a_malformed_list_is_refused() {
        let cannot_match = ["*.k8s.io", "Deployment", "apps/v*", "v1/Pod Job", "v1/Pod*"];
        for pattern in
            ["apps/", "a/v1/K/more", "apps/Deployment", "v1/pods", "apps,batch", "v1/Pod,"].iter().chain(&cannot_match)
        {
            assert!(exclusions(json!({"skippedPropagatingAPIs": [pattern]})).is_err(), "{pattern}");
        }
        assert!(exclusions(json!({"skippedPropagatingAPIs": ["a"], "allowedPropagatingAPIs": ["b"]})).is_err());
    }
}
