use std::collections::BTreeMap;
use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use crate::{Error, Result};

/// A `LabelSelector` that is known to be valid. It prints in the syntax that [`Api::list`](crate::Api::list) takes.
#[derive(Clone, Debug, Default)]
pub struct Selector(Vec<Requirement>);

#[derive(Clone, Debug)]
struct Requirement {
    key: String,
    /// Empty means any value.
    values: Vec<String>,
    negated: bool,
}

impl Selector {
    /// Refuses what the API server would: an unknown operator, missing or needless values, a bad key or value.
    pub fn new(selector: &LabelSelector) -> Result<Self> {
        let labels = selector
            .match_labels
            .iter()
            .flatten()
            .map(|(key, value)| Requirement::new(key, "In", std::slice::from_ref(value)));
        let expressions = selector.match_expressions.iter().flatten();
        let expressions = expressions
            .map(|term| Requirement::new(&term.key, &term.operator, term.values.as_deref().unwrap_or_default()));
        labels
            .chain(expressions)
            .collect::<Result<_, _>>()
            .map(Self)
            .map_err(|cause| Error::new(format!("invalid label selector: {cause}")))
    }

    /// An empty selector matches everything.
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.0.iter().all(|Requirement { key, values, negated }| {
            labels.get(key).is_some_and(|value| values.is_empty() || values.contains(value)) != *negated
        })
    }
}

impl Requirement {
    fn new(key: &str, operator: &str, values: &[String]) -> Result<Self, String> {
        let negated = match (operator, values.is_empty()) {
            ("In", false) | ("Exists", true) => false,
            ("NotIn", false) | ("DoesNotExist", true) => true,
            ("In" | "NotIn", true) => return Err(format!("{operator} needs values for {key}")),
            ("Exists" | "DoesNotExist", false) => return Err(format!("{operator} takes no values for {key}")),
            _ => return Err(format!("{operator:?} is not In, NotIn, Exists or DoesNotExist")),
        };
        let is_domain =
            |prefix: &str| prefix.len() <= 253 && !prefix.contains(|c: char| c.is_ascii_uppercase() || c == '_');
        let valid_key = match key.split_once('/') {
            Some((prefix, name)) => is_domain(prefix) && prefix.split('.').all(is_word) && is_name(name),
            None => is_name(key),
        };
        match values.iter().find(|value| !value.is_empty() && !is_name(value)) {
            _ if !valid_key => Err(format!("{key:?} is not a label key")),
            Some(value) => Err(format!("{value:?} is not a label value")),
            None => {
                // The API server refuses `(a,,)`.
                let mut values = values.to_vec();
                values.dedup_by(|a, b| a.is_empty() && b.is_empty());
                Ok(Self { key: key.into(), values, negated })
            }
        }
    }
}

fn is_word(text: &str) -> bool {
    !text.is_empty()
        && text.trim_matches(['-', '_', '.']) == text
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

fn is_name(text: &str) -> bool {
    text.len() <= 63 && is_word(text)
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let terms = self.0.iter().map(|Requirement { key, values, negated }| match (values.is_empty(), negated) {
            (true, false) => key.clone(),
            (true, true) => format!("!{key}"),
            (false, false) => format!("{key} in ({})", values.join(",")),
            (false, true) => format!("{key} notin ({})", values.join(",")),
        });
        f.write_str(&terms.collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn selector(expression: Value) -> Result<Selector> {
        Selector::new(
            &serde_json::from_value(json!({"matchLabels": {"a": "1"}, "matchExpressions": [expression]})).unwrap(),
        )
    }

    #[test]
    fn every_operator_matches_and_prints() {
        let labels = BTreeMap::from([("a".into(), "1".into()), ("b".into(), "2".into())]);
        for (expression, text, matches) in [
            (json!({"key": "b", "operator": "In", "values": ["2", "3"]}), "b in (2,3)", true),
            (json!({"key": "b", "operator": "NotIn", "values": ["2"]}), "b notin (2)", false),
            (json!({"key": "c", "operator": "NotIn", "values": ["2"]}), "c notin (2)", true),
            (json!({"key": "b", "operator": "In", "values": ["2", "", ""]}), "b in (2,)", true),
            (json!({"key": "x.io/c", "operator": "Exists"}), "x.io/c", false),
            (json!({"key": "c", "operator": "DoesNotExist"}), "!c", true),
        ] {
            let selector = selector(expression).unwrap();
            assert_eq!((selector.to_string(), selector.matches(&labels)), (format!("a in (1),{text}"), matches));
        }
    }

    #[test]
    fn an_invalid_selector_is_an_error_and_cannot_smuggle_in_terms() {
        for expression in [
            json!({"key": "b", "operator": "Equals", "values": ["2"]}),
            json!({"key": "b", "operator": "In"}),
            json!({"key": "b", "operator": "Exists", "values": ["2"]}),
            json!({"key": "b,c", "operator": "Exists"}),
            json!({"key": "b", "operator": "In", "values": ["2,3"]}),
        ] {
            assert!(selector(expression.clone()).is_err(), "{expression}");
        }
    }
}
