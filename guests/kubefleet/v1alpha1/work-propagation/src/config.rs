//! The module's settings. Each list may also be one string, as KubeFleet's flag takes it.

use fleet_rules::hub::exclusions::{ApiPattern, Exclusions};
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

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a list of strings, or one string")]
enum List {
    Items(Vec<String>),
    Joined(String),
}

fn split(list: Option<List>, separators: &[char]) -> Vec<String> {
    let joined = match list {
        Some(List::Items(items)) => items.join(";"),
        Some(List::Joined(joined)) => joined,
        None => String::new(),
    };
    joined.split(separators).map(str::trim).filter(|item| !item.is_empty()).map(Into::into).collect()
}

impl TryFrom<Settings> for Config {
    type Error = Error;

    fn try_from(settings: Settings) -> Result<Self> {
        let patterns = |list| split(list, &[';']).into_iter().map(ApiPattern::try_from).collect::<Result<Vec<_>>>();
        let exclusions = Exclusions {
            skipped_apis: patterns(settings.skipped_apis)?,
            allowed_apis: patterns(settings.allowed_apis)?,
            skipped_namespaces: split(settings.skipped_propagating_namespaces, &[';', ',']),
        };
        if !exclusions.skipped_apis.is_empty() && !exclusions.allowed_apis.is_empty() {
            return Err(Error::new("give skippedPropagatingAPIs or allowedPropagatingAPIs, not both"));
        }
        let is_plain = |name: &str| name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
        if let Some(name) = exclusions.skipped_namespaces.iter().find(|name| !is_plain(name)) {
            return Err(Error::new(format!("skippedPropagatingNamespaces: {name:?} is not a namespace's name")));
        }
        Ok(Self {
            exclusions,
            required_policies: split(settings.required_policies, &[';', ',']),
            max_backoff: settings.max_backoff.unwrap_or(Period::seconds(60)),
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
