//! A ClusterResourceOverride or a ResourceOverride, and its snapshots.
//!
//! Its hash is over its JSON, so the order of the fields here and what they leave out are KubeFleet's.

use std::collections::BTreeMap;

use fleet_rules::hub::selector::SelectionScope;
use fleet_rules::{ResourceId, go_json};
use k8s_openapi::ByteString;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;
use serde_json::value::RawValue;
use wasmfleet_sdk::{MetaExt, ObjectMeta, Result};

use crate::keys;
use crate::policy::{LabelSelector, Term};

#[derive(Clone, Debug, Deserialize)]
pub struct Override {
    pub metadata: ObjectMeta,
    pub spec: OverrideSpec,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OverrideSnapshot {
    pub metadata: ObjectMeta,
    pub spec: OverrideSnapshotSpec,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OverrideSnapshotSpec {
    pub override_spec: OverrideSpec,
    pub override_hash: ByteString,
}

/// Each of the two kinds has one of the two lists of selectors.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct OverrideSpec {
    #[serde(skip_serializing_if = "Option::is_none")]
    placement: Option<PlacementRef>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    cluster_resource_selectors: Vec<ObjectSelector>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    resource_selectors: Vec<ObjectSelector>,
    policy: OverridePolicy,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct PlacementRef {
    name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    scope: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ObjectSelector {
    pub group: String,
    pub version: String,
    pub kind: String,
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label_selector: Option<LabelSelector>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selection_scope: Option<SelectionScope>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct OverridePolicy {
    override_rules: Vec<Rule>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Rule {
    #[serde(skip_serializing_if = "Option::is_none")]
    cluster_selector: Option<ClusterSelector>,
    pub override_type: OverrideType,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub json_patch_overrides: Vec<Patch>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct ClusterSelector {
    cluster_selector_terms: Vec<Term>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum OverrideType {
    #[default]
    #[serde(rename = "JSONPatch")]
    JsonPatch,
    Delete,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Patch {
    pub op: String,
    pub path: String,
    #[serde(serialize_with = "as_go_does")]
    pub value: Value,
}

fn as_go_does<S: Serializer>(value: &Value, serializer: S) -> Result<S::Ok, S::Error> {
    RawValue::from_string(go_json::encode(value)).map_err(serde::ser::Error::custom)?.serialize(serializer)
}

impl OverrideSpec {
    pub fn hash(&self) -> Result<ByteString> {
        Ok(ByteString(go_json::sha256(&go_json::encode_in_order(self)?).into_bytes()))
    }

    pub fn selectors(&self) -> &[ObjectSelector] {
        if self.resource_selectors.is_empty() { &self.cluster_resource_selectors } else { &self.resource_selectors }
    }

    pub fn rules(&self) -> &[Rule] {
        &self.policy.override_rules
    }

    /// The only placement that it is for. `own` is the metadata of the override or of its snapshot, here and below.
    pub fn placement(&self, own: &ObjectMeta) -> Option<ObjectMeta> {
        let named = self.placement.as_ref()?;
        let namespace = own.namespace.clone().filter(|_| named.scope == "Namespaced");
        Some(ObjectMeta { name: Some(named.name.clone()), namespace, ..Default::default() })
    }

    pub fn is_for(&self, own: &ObjectMeta, placement: &ObjectMeta) -> bool {
        self.placement(own).is_none_or(|named| named.name == placement.name && named.namespace == placement.namespace)
    }

    /// A selector with no name hits every object of its kind, so that [`Self::ambiguity`] is reported.
    pub fn hits(&self, own: &ObjectMeta, object: &ResourceId) -> bool {
        // A ClusterResourceOverride reaches a namespaced object through its Namespace.
        let object = if own.namespace.is_some() { object } else { &object.root() };
        let names_it = |selector: &ObjectSelector| {
            [&selector.group, &selector.version, &selector.kind] == [&object.group, &object.version, &object.kind]
                && (selector.name == object.name || selector.name.is_empty())
        };
        object.namespace == own.namespace() && self.selectors().iter().any(names_it)
    }

    /// Why it cannot be told what the override is to do. Passing it over could deliver what it should withhold.
    pub fn ambiguity(&self) -> Option<String> {
        if self.selectors().iter().any(|selector| selector.name.is_empty()) {
            return Some("a selector has no name, and objects cannot be selected by their labels".into());
        }
        self.rules()
            .iter()
            .enumerate()
            .find_map(|(index, rule)| Some(format!("overrideRules[{index}]: {}", rule.ambiguity()?)))
    }
}

impl Rule {
    pub fn terms(&self) -> &[Term] {
        self.cluster_selector.as_ref().map_or(&[], |selector| &selector.cluster_selector_terms)
    }

    pub fn matches(&self, member: &BTreeMap<String, String>) -> bool {
        let is_met = |term: &Term| term.label_selector.is_some() && term.labels().is_ok_and(|it| it.matches(member));
        self.cluster_selector.is_some() && (self.terms().is_empty() || self.terms().iter().any(is_met))
    }

    fn ambiguity(&self) -> Option<String> {
        if self.override_type == OverrideType::Delete && !self.json_patch_overrides.is_empty() {
            return Some("Delete takes no jsonPatchOverrides".into());
        }
        if self.terms().iter().any(|term| term.property_selector.is_some() || term.property_sorter.is_some()) {
            return Some("members can be selected only by their labels".into());
        }
        self.terms().iter().find_map(|term| term.labels().err()).map(|error| error.to_string())
    }
}

impl OverrideSnapshot {
    /// The label selector for an override's snapshots.
    pub fn selector(source: &Override) -> String {
        format!("{}={}", keys::OVERRIDE, source.metadata.name())
    }

    pub fn index(&self) -> Option<u64> {
        self.metadata.label(keys::OVERRIDE_INDEX)?.parse().ok()
    }

    pub fn is_latest(&self) -> bool {
        self.metadata.label(keys::IS_LATEST) == Some("true")
    }

    /// Whether it holds the override's present spec.
    pub fn is_of(&self, source: &Override) -> bool {
        self.spec.override_spec == source.spec || source.spec.hash().is_ok_and(|hash| hash == self.spec.override_hash)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read<T: serde::de::DeserializeOwned>(value: Value) -> T {
        serde_json::from_value(value).unwrap()
    }

    fn named(namespace: Option<&str>, name: &str) -> ObjectMeta {
        read(json!({"namespace": namespace, "name": name}))
    }

    #[test]
    fn the_hash_is_kubefleets() {
        let patches = json!([
            {"op": "add", "path": "/metadata/labels/site", "value": "${MEMBER-CLUSTER-NAME}"},
            {"op": "remove", "path": "/metadata/labels/hub"},
        ]);
        let rule = json!({"clusterSelector": {"clusterSelectorTerms": []}, "overrideType": "JSONPatch", "jsonPatchOverrides": patches});
        let selector = json!({"group": "", "version": "v1", "kind": "Namespace", "name": "app", "selectionScope": "NamespaceWithResources"});
        let spec: OverrideSpec = read(json!({
            "placement": {"name": "web", "scope": "Cluster"},
            "clusterResourceSelectors": [selector],
            "policy": {"overrideRules": [rule]},
        }));
        assert_eq!(spec.hash().unwrap().0, b"d4aaf0769e897b8bea6f71d4df62c102b672902039b264031c2fe1206f69d607");
    }

    #[test]
    fn it_is_for_the_placement_that_it_names_in_that_scope_only() {
        let own = named(Some("app"), "o");
        let reaches = |placement| {
            let spec: OverrideSpec = read(json!({"placement": placement}));
            [None, Some("app"), Some("other")].map(|namespace| spec.is_for(&own, &named(namespace, "web")))
        };
        assert_eq!(reaches(json!(null)), [true, true, true]);
        assert_eq!(reaches(json!({"name": "web", "scope": "Cluster"})), [true, false, false]);
        assert_eq!(reaches(json!({"name": "web", "scope": "Namespaced"})), [false, true, false]);
        assert_eq!(reaches(json!({"name": "db", "scope": "Cluster"})), [false, false, false]);
    }

    #[test]
    fn a_namespace_stands_for_its_contents_and_a_namespaced_override_stays_at_home() {
        let objects = [("Namespace", "", "app"), ("Secret", "app", "key"), ("Secret", "other", "key")].map(
            |(kind, namespace, name)| {
                read(json!({"version": "v1", "kind": kind, "namespace": namespace, "name": name}))
            },
        );
        let hit = |namespace, version, kind, name| {
            let spec: OverrideSpec =
                read(json!({"resourceSelectors": [{"version": version, "kind": kind, "name": name}]}));
            objects.each_ref().map(|object| spec.hits(&named(namespace, "o"), object))
        };
        assert_eq!(hit(None, "v1", "Namespace", "app"), [true, true, false]);
        assert_eq!(hit(Some("app"), "v1", "Secret", "key"), [false, true, false]);
        for (namespace, version, kind, name) in [
            (None, "v1", "Secret", "key"),
            (Some("app"), "v1", "Namespace", "app"),
            (Some("app"), "v2", "Secret", "key"),
        ] {
            assert_eq!(hit(namespace, version, kind, name), [false; 3]);
        }
    }

    #[test]
    fn no_selector_matches_no_member_and_no_terms_match_all() {
        let matches =
            |selector| read::<Rule>(json!({"clusterSelector": selector})).matches(&read(json!({"env": "prod"})));
        let terms = |terms| json!({"clusterSelectorTerms": terms});
        let env = |value| json!({"labelSelector": {"matchLabels": {"env": value}}});
        let selectors = [json!(null), terms(json!([])), terms(json!([{}])), terms(json!([env("dev"), env("prod")]))];
        assert_eq!(selectors.map(matches), [false, true, false, true]);
    }
}
