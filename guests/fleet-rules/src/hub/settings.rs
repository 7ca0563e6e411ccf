//! Settings that the placing modules of both APIs have. Each list may also be one string, as KubeFleet's flag takes it.

use serde::Deserialize;
use wasmfleet_sdk::{Error, Result};

use super::exclusions::{ApiPattern, Exclusions};

#[derive(Clone, Deserialize)]
#[serde(untagged, expecting = "expected a list of strings, or one string")]
pub enum List {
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

/// Names, separated by commas or semicolons.
pub fn names(list: Option<List>) -> Vec<String> {
    split(list, &[';', ','])
}

pub fn exclusions(
    skipped_apis: Option<List>,
    allowed_apis: Option<List>,
    skipped_namespaces: Option<List>,
) -> Result<Exclusions> {
    let patterns = |list| split(list, &[';']).into_iter().map(ApiPattern::try_from).collect::<Result<Vec<_>>>();
    let exclusions = Exclusions {
        skipped_apis: patterns(skipped_apis)?,
        allowed_apis: patterns(allowed_apis)?,
        skipped_namespaces: names(skipped_namespaces),
    };
    if !exclusions.skipped_apis.is_empty() && !exclusions.allowed_apis.is_empty() {
        return Err(Error::new("give skippedPropagatingAPIs or allowedPropagatingAPIs, not both"));
    }
    let is_plain = |name: &str| name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
    if let Some(name) = exclusions.skipped_namespaces.iter().find(|name| !is_plain(name)) {
        return Err(Error::new(format!("skippedPropagatingNamespaces: {name:?} is not a namespace's name")));
    }
    Ok(exclusions)
}
