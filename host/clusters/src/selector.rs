//! Label selectors in the syntax of `kubectl -l`.

use std::fmt;
use std::str::FromStr;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use crate::{Error, Object};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Selector(Vec<Requirement>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Requirement {
    key: String,
    test: Test,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Test {
    In(Vec<String>),
    NotIn(Vec<String>),
    Exists,
    Absent,
    Above(i64),
    Below(i64),
}

const MAX_SELECTOR_BYTES: usize = 64 << 10;
/// The only characters that the API server treats as whitespace in a selector.
const SPACES: [char; 4] = [' ', '\t', '\r', '\n'];

impl Selector {
    pub fn matches(&self, object: &Object) -> bool {
        self.matches_labels(|key| object.label(key))
    }

    pub fn matches_labels<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.0.iter().all(|Requirement { key, test }| {
            let value = label(key);
            let among = |values: &[String]| values.iter().any(|candidate| Some(candidate.as_str()) == value);
            let number = || value?.parse::<i64>().ok();
            match test {
                Test::In(values) => among(values),
                Test::NotIn(values) => !among(values),
                Test::Exists => value.is_some(),
                Test::Absent => value.is_none(),
                Test::Above(bound) => number().is_some_and(|number| number > *bound),
                Test::Below(bound) => number().is_some_and(|number| number < *bound),
            }
        })
    }

    /// As the `labelSelector` field of an object. None if it compares numbers, which that cannot.
    pub fn as_field(&self) -> Option<serde_json::Value> {
        let expression = |Requirement { key, test }: &Requirement| {
            Some(match test {
                Test::In(values) => serde_json::json!({"key": key, "operator": "In", "values": values}),
                Test::NotIn(values) => serde_json::json!({"key": key, "operator": "NotIn", "values": values}),
                Test::Exists => serde_json::json!({"key": key, "operator": "Exists"}),
                Test::Absent => serde_json::json!({"key": key, "operator": "DoesNotExist"}),
                Test::Above(_) | Test::Below(_) => return None,
            })
        };
        Some(serde_json::json!({"matchExpressions": self.0.iter().map(expression).collect::<Option<Vec<_>>>()?}))
    }

    /// A label that every match has, with the values that it can take. Indexes are keyed by it.
    pub(crate) fn anchor(&self) -> Option<(&str, &[String])> {
        self.0.iter().find_map(|requirement| match &requirement.test {
            Test::In(values) => Some((requirement.key.as_str(), values.as_slice())),
            _ => None,
        })
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let term = |Requirement { key, test }: &Requirement| match test {
            Test::In(values) if values.len() == 1 => format!("{key}={}", values[0]),
            Test::In(values) => format!("{key} in ({})", values.join(",")),
            Test::NotIn(values) => format!("{key} notin ({})", values.join(",")),
            Test::Exists => key.clone(),
            Test::Absent => format!("!{key}"),
            Test::Above(bound) => format!("{key}>{bound}"),
            Test::Below(bound) => format!("{key}<{bound}"),
        };
        f.write_str(&self.0.iter().map(term).collect::<Vec<_>>().join(","))
    }
}

impl FromStr for Selector {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        if text.len() > MAX_SELECTOR_BYTES {
            return Err(Error::Invalid(format!("a label selector may be {MAX_SELECTOR_BYTES} bytes long at most")));
        }
        if text.trim_matches(SPACES).is_empty() {
            return Ok(Self::default());
        }
        let mut in_set = false;
        let terms = text.split(|character| {
            in_set = (in_set || character == '(') && character != ')';
            character == ',' && !in_set
        });
        let requirements = terms.map(|term| requirement(term.trim_matches(SPACES))).collect::<Result<_, _>>();
        requirements.map(Self).map_err(|cause| Error::Invalid(format!("invalid label selector {text:?}: {cause}")))
    }
}

/// Converts directly, and not through text, in which a comma or a `!` within a key or a value would become syntax.
impl TryFrom<&LabelSelector> for Selector {
    type Error = Error;

    fn try_from(selector: &LabelSelector) -> Result<Self, Error> {
        let labels =
            selector.match_labels.iter().flatten().map(|(key, value)| (key, "In", std::slice::from_ref(value)));
        let expressions = selector.match_expressions.iter().flatten();
        let expressions =
            expressions.map(|term| (&term.key, &*term.operator, term.values.as_deref().unwrap_or_default()));
        let requirements = labels.chain(expressions).map(|(name, operator, given)| {
            let test = match (operator, values(given.iter().map(String::as_str))?) {
                ("In" | "NotIn", values) if values.is_empty() => {
                    return Err(format!("{operator} needs values for {name}"));
                }
                ("In", values) => Test::In(values),
                ("NotIn", values) => Test::NotIn(values),
                ("Exists" | "DoesNotExist", values) if !values.is_empty() => {
                    return Err(format!("{operator} takes no values for {name}"));
                }
                ("Exists", _) => Test::Exists,
                ("DoesNotExist", _) => Test::Absent,
                _ => return Err(format!("{operator:?} is not In, NotIn, Exists or DoesNotExist")),
            };
            Ok(Requirement { key: key(name)?, test })
        });
        let requirements = requirements.collect::<Result<_, String>>();
        requirements.map(Self).map_err(|cause| Error::Invalid(format!("invalid label selector: {cause}")))
    }
}

fn requirement(term: &str) -> Result<Requirement, String> {
    if let Some(name) = term.strip_prefix('!') {
        return Ok(Requirement { key: key(name.trim_matches(SPACES))?, test: Test::Absent });
    }
    let key_end = term.find(|c: char| SPACES.contains(&c) || "=!<>(".contains(c)).unwrap_or(term.len());
    let name = &term[..key_end];
    let rest = term[key_end..].trim_start_matches(SPACES);
    let operators = ["==", "!=", "=", ">", "<", "notin", "in"];
    let number = |text: &str| value(text)?.parse().map_err(|_| format!("{text:?} is not a whole number"));
    let after = |operator: &str| Some(rest.strip_prefix(operator)?.trim_start_matches(SPACES));
    let test = match operators.iter().find_map(|operator| Some((*operator, after(operator)?))) {
        None if rest.is_empty() => Test::Exists,
        None => return Err(format!("expected an operator before {rest:?}")),
        Some(("!=", operand)) => Test::NotIn(vec![value(operand)?]),
        Some((">", operand)) => Test::Above(number(operand)?),
        Some(("<", operand)) => Test::Below(number(operand)?),
        Some(("in", operand)) => Test::In(set(operand)?),
        Some(("notin", operand)) => Test::NotIn(set(operand)?),
        Some((_, operand)) => Test::In(vec![value(operand)?]),
    };
    Ok(Requirement { key: key(name)?, test })
}

fn set(text: &str) -> Result<Vec<String>, String> {
    let inner = text.trim_matches(SPACES).strip_prefix('(').and_then(|text| text.strip_suffix(')'));
    let inner = inner.ok_or("expected values in parentheses")?;
    // The API server refuses these, and a read must not depend on whether it is live.
    let last_commas =
        inner.rsplit(|c| c != ',' && !SPACES.contains(&c)).next().unwrap_or_default().matches(',').count();
    if last_commas > 0 && last_commas % 2 == 0 {
        return Err("expected a value after two commas".into());
    }
    values(inner.split(',').map(|text| text.trim_matches(SPACES)))
}

fn values<'a>(texts: impl Iterator<Item = &'a str>) -> Result<Vec<String>, String> {
    let mut values: Vec<_> = texts.map(value).collect::<Result<_, _>>()?;
    values.sort();
    values.dedup();
    Ok(values)
}

fn is_name(text: &str) -> bool {
    let alphanumeric = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(alphanumeric)
        && text.ends_with(alphanumeric)
        && text.chars().all(|c| alphanumeric(c) || "-_.".contains(c))
}

fn key(text: &str) -> Result<String, String> {
    let is_dns_part = |part: &str| {
        let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        !part.is_empty() && !part.starts_with('-') && !part.ends_with('-') && part.chars().all(allowed)
    };
    let valid = match text.split_once('/') {
        Some((prefix, name)) => prefix.len() <= 253 && prefix.split('.').all(is_dns_part) && is_name(name),
        None => is_name(text),
    };
    if valid { Ok(text.to_owned()) } else { Err(format!("{text:?} is not a label key")) }
}

fn value(text: &str) -> Result<String, String> {
    if text.is_empty() || is_name(text) { Ok(text.to_owned()) } else { Err(format!("{text:?} is not a label value")) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_operator_selects_as_kubectl_does() {
        let object = Object::of(json!({"metadata": {"name": "a", "labels": {"x.io/app": "web", "n": "3", "e": ""}}}));
        let matches = |text: &str| text.parse::<Selector>().unwrap().matches(&object);
        for text in ["", "x.io/app=web", "x.io/app == web", "n in (1, 3),e", "other!=a", "other notin (a)", "e=", "n>2"]
        {
            assert!(matches(text), "{text}");
        }
        for text in ["x.io/app!=web", "n in (1,2)", "!n", "other", "n=3,other", "n<3", "other="] {
            assert!(!matches(text), "{text}");
        }
    }

    #[test]
    fn a_malformed_selector_is_an_error_and_never_selects_everything() {
        for text in [",", "a,", "=b", "a b", "a in b", "a in (b", "a=b=c", "a>x", "A.io/x", "a=-b", "!a=b"] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }

    #[test]
    fn what_the_api_server_refuses_is_refused_from_the_cache_too() {
        for text in ["\u{a0}", "a=\u{b}b", "a>-1", "a<+1", "a in (b,,)"] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_key_or_a_value_of_a_label_selector_is_never_syntax() {
        let expression =
            |key, operator| json!({"matchExpressions": [{"key": key, "operator": operator, "values": []}]});
        let smuggled = json!({"matchLabels": {"a": "b,c"}});
        for given in [smuggled, expression("", "Exists"), expression("!a", "Exists"), expression("a", "NotIn")] {
            let selector: LabelSelector = serde_json::from_value(given).unwrap();
            assert!(Selector::try_from(&selector).is_err(), "{selector:?}");
        }
    }
}
