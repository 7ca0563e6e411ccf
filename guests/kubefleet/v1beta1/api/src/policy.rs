//! A placement's scheduling policy.
//!
//! Its hash is over its JSON, so the order of the fields here and what they leave out are KubeFleet's.

use std::collections::BTreeMap;

use fleet_rules::go_json;
use k8s_openapi::ByteString;
use serde::{Deserialize, Serialize};
use serde_json::json;
use wasmfleet_sdk::{Result, Selector};

pub const DO_NOT_SCHEDULE: &str = "DoNotSchedule";
pub const SCHEDULE_ANYWAY: &str = "ScheduleAnyway";
pub const ASCENDING: &str = "Ascending";
pub const DESCENDING: &str = "Descending";

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum PlacementType {
    #[default]
    PickAll,
    PickN,
    PickFixed,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Policy {
    pub placement_type: PlacementType,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cluster_names: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub number_of_clusters: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub affinity: Option<Affinity>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub topology_spread_constraints: Vec<SpreadConstraint>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tolerations: Vec<Toleration>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Affinity {
    #[serde(skip_serializing_if = "Option::is_none")]
    cluster_affinity: Option<ClusterAffinity>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct ClusterAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution", skip_serializing_if = "Option::is_none")]
    required: Option<Required>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution", skip_serializing_if = "Vec::is_empty")]
    preferred: Vec<Preferred>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Required {
    cluster_selector_terms: Vec<Term>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Preferred {
    pub weight: i32,
    pub preference: Term,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Term {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label_selector: Option<LabelSelector>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub property_selector: Option<PropertySelector>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub property_sorter: Option<PropertySorter>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct LabelSelector {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub match_labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub match_expressions: Vec<LabelExpression>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LabelExpression {
    pub key: String,
    pub operator: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PropertySelector {
    match_expressions: Vec<PropertyExpression>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PropertyExpression {
    pub name: String,
    pub operator: String,
    pub values: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PropertySorter {
    pub name: String,
    pub sort_order: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SpreadConstraint {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_skew: Option<i32>,
    pub topology_key: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub when_unsatisfiable: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Toleration {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub key: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub operator: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub value: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub effect: String,
}

impl Policy {
    fn cluster_affinity(&self) -> Option<&ClusterAffinity> {
        self.affinity.as_ref()?.cluster_affinity.as_ref()
    }

    pub fn required(&self) -> &[Term] {
        let required = self.cluster_affinity().and_then(|affinity| affinity.required.as_ref());
        required.map_or(&[], |required| &required.cluster_selector_terms)
    }

    pub fn preferred(&self) -> &[Preferred] {
        self.cluster_affinity().map_or(&[], |affinity| &affinity.preferred)
    }

    /// The `clusterNames` in their order, each once.
    pub fn distinct_names(&self) -> Vec<&str> {
        let names = self.cluster_names.iter().enumerate();
        names
            .filter(|(index, name)| !self.cluster_names[..*index].contains(name))
            .map(|(_, name)| name.as_str())
            .collect()
    }

    /// How many members it asks for. `PickAll` has no number.
    pub fn count(&self) -> Option<usize> {
        match self.placement_type {
            PlacementType::PickAll => None,
            PlacementType::PickN => Some(self.number_of_clusters.unwrap_or_default()),
            PlacementType::PickFixed => Some(self.distinct_names().len()),
        }
    }

    /// The properties that it filters or sorts by.
    pub fn property_names(&self) -> Vec<&str> {
        let filtered = self.required().iter().flat_map(Term::property_expressions).map(|it| it.name.as_str());
        let sorters = self.preferred().iter().filter_map(|preferred| preferred.preference.property_sorter.as_ref());
        let mut names: Vec<_> = filtered.chain(sorters.map(|sorter| sorter.name.as_str())).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    /// Whether two policies differ only in their count, and in defaults that one has filled in.
    pub fn is_equivalent(one: Option<&Self>, other: Option<&Self>) -> bool {
        let comparable = |policy: Option<&Self>| {
            let mut policy = Self { number_of_clusters: None, ..policy.cloned().unwrap_or_default() };
            for constraint in &mut policy.topology_spread_constraints {
                constraint.max_skew.get_or_insert(1);
                constraint.when_unsatisfiable = constraint.when_unsatisfiable.replace(DO_NOT_SCHEDULE, "");
            }
            for toleration in &mut policy.tolerations {
                toleration.operator = toleration.operator.replace("Equal", "");
            }
            policy
        };
        comparable(one) == comparable(other)
    }

    /// A policy snapshot's `policyHash`.
    pub fn hash(policy: Option<&Self>) -> Result<ByteString> {
        let uncounted = policy.map(|policy| Self { number_of_clusters: None, ..policy.clone() });
        Ok(ByteString(go_json::sha256(&go_json::encode_in_order(&uncounted)?).into_bytes()))
    }
}

impl LabelSelector {
    pub fn checked(&self) -> Result<Selector> {
        Selector::new(&serde_json::from_value(json!(self))?)
    }
}

impl Term {
    /// An absent selector matches every member.
    pub fn labels(&self) -> Result<Selector> {
        self.label_selector.as_ref().map_or(Ok(Selector::default()), LabelSelector::checked)
    }

    pub fn property_expressions(&self) -> &[PropertyExpression] {
        self.property_selector.as_ref().map_or(&[], |selector| &selector.match_expressions)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn read(policy: Value) -> Option<Policy> {
        serde_json::from_value(policy).unwrap()
    }

    #[test]
    fn the_hash_is_kubefleets_and_leaves_out_the_count() {
        let required = json!({"clusterSelectorTerms": [{"labelSelector": {"matchLabels": {"env": "prod"}}}]});
        let preferred = json!([{"weight": 20, "preference": {"labelSelector": {}}}]);
        for (policy, expected) in [
            (json!(null), "74234e98afe7498fb5daf1f36ac2d78acc339464f950703b8c019892f982b90b"),
            (
                json!({
                    "placementType": "PickN",
                    "numberOfClusters": 2,
                    "affinity": {"clusterAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}},
                }),
                "f14b98b6215cce774516d5daf4b64574869e55236d80dc92bdd0e79271a09925",
            ),
            (
                json!({
                    "placementType": "PickN",
                    "affinity": {"clusterAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}},
                    "topologySpreadConstraints": [{"maxSkew": 1, "topologyKey": "region"}],
                    "tolerations": [{"key": "gpu", "operator": "Exists"}],
                }),
                "84378176708a686821ad9f8813dec431ba6ae2f3d06f8f5c5588ccb2100a8457",
            ),
        ] {
            assert_eq!(Policy::hash(read(policy).as_ref()).unwrap().0, expected.as_bytes());
        }
    }

    #[test]
    fn a_default_that_is_filled_in_late_makes_no_other_policy() {
        let same = |one, other| Policy::is_equivalent(read(one).as_ref(), read(other).as_ref());
        assert!(same(json!(null), json!({"placementType": "PickAll"})));
        let spread = |constraint| json!({"placementType": "PickN", "topologySpreadConstraints": [constraint]});
        let bare = spread(json!({"topologyKey": "a"}));
        assert!(same(
            bare.clone(),
            spread(json!({"topologyKey": "a", "maxSkew": 1, "whenUnsatisfiable": DO_NOT_SCHEDULE}))
        ));
        assert!(!same(bare, spread(json!({"topologyKey": "a", "whenUnsatisfiable": SCHEDULE_ANYWAY}))));
    }
}
