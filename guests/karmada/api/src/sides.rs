//! Which clusters a MultiClusterService names as providers and as consumers.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use fleet_rules::json::{items, text};

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Providers,
    Consumers,
}

/// None means every cluster.
type Names = Option<BTreeSet<String>>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sides {
    providers: Names,
    consumers: Names,
}

impl Sides {
    pub fn of(spec: &Value) -> Self {
        let named = |newer: &str, older: &str| {
            let newer: BTreeSet<_> = items(&spec[newer]).iter().map(|cluster| text(&cluster["name"]).into()).collect();
            let older = items(&spec[older]).iter().map(|name| text(name).into()).collect();
            [newer, older].into_iter().find(|names| !names.is_empty())
        };
        Self {
            providers: named("providerClusters", "serviceProvisionClusters"),
            consumers: named("consumerClusters", "serviceConsumptionClusters"),
        }
    }

    pub fn names(&self, side: Side) -> Option<&BTreeSet<String>> {
        if side == Side::Providers { self.providers.as_ref() } else { self.consumers.as_ref() }
    }

    pub fn all_names(&self) -> BTreeSet<&String> {
        self.providers.iter().chain(&self.consumers).flatten().collect()
    }

    pub fn without(mut self, names: &[String]) -> Self {
        for side in self.providers.iter_mut().chain(&mut self.consumers) {
            side.retain(|name| !names.contains(name));
        }
        self
    }

    /// Every cluster that either has, on each side.
    pub fn united(&self, other: &Self) -> Self {
        let unite = |ours: &Names, theirs: &Names| Some(ours.as_ref()? | theirs.as_ref()?);
        Self {
            providers: unite(&self.providers, &other.providers),
            consumers: unite(&self.consumers, &other.consumers),
        }
    }

    /// The names that an edit from `accepted` brings in, if it also takes a cluster off a side. One of these that
    /// matches no Cluster is a mistake.
    pub fn suspects(&self, accepted: &Self) -> Vec<&String> {
        let (removes_any, known) = (self.united(accepted) != *self, accepted.all_names());
        self.all_names().into_iter().filter(|name| removes_any && !known.contains(name)).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_newer_spelling_wins_and_the_older_never_reads_as_every_cluster() {
        let providers = |spec: Value| Sides::of(&spec).providers.map(|names| names.into_iter().collect::<String>());
        assert_eq!(
            providers(json!({"serviceProvisionClusters": ["b", "a", "b"], "providerClusters": []})).unwrap(),
            "ab"
        );
        assert_eq!(
            providers(json!({"serviceProvisionClusters": ["b"], "providerClusters": [{"name": "c"}]})).unwrap(),
            "c"
        );
        assert_eq!(providers(json!({"consumerClusters": [{"name": "c"}]})), None);
    }

    #[test]
    fn a_new_name_is_suspect_only_in_an_edit_that_removes_something() {
        let consumers = |names: &[&str]| Sides::of(&json!({"serviceConsumptionClusters": names}));
        assert_eq!(consumers(&["a", "b-"]).suspects(&consumers(&["a", "b"])), ["b-"]);
        assert_eq!(consumers(&["a"]).suspects(&consumers(&[])), ["a"]);
        assert!(consumers(&["a", "b"]).suspects(&consumers(&["a"])).is_empty());
        assert!(consumers(&["later"]).suspects(&consumers(&["a", "later"])).is_empty());
    }
}
