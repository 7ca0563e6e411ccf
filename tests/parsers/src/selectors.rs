//! Label selectors, as text and as a `LabelSelector`. The model works on tokens, which the host's parser does not.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use fastrand::Rng;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde_json::{Value, json};
use wasmfleet_clusters::{Kind, Object, Selector};

use crate::inputs::{mistyped, one_in, pick, regex, up_to};

pub type Labels = BTreeMap<String, String>;

const KEYS: [&str; 4] = ["a", "B_c", "in", "x.io/n"];
const VALUES: [&str; 7] = ["", "", "x", "notin", "1", "010", "9223372036854775808"];

/// What every selector is tried on. An object's name is its index.
pub static LABELLED: LazyLock<Vec<(Labels, Object)>> = LazyLock::new(|| {
    let rng = &mut Rng::with_seed(0);
    let labelled = |index: usize| {
        let labels: Labels = up_to(rng, 6, |rng| (pick(rng, &KEYS).into(), pick(rng, &VALUES).into()));
        let text = json!({"metadata": {"name": index.to_string(), "labels": labels}}).to_string();
        (labels, Object::parse_whole(&text, &Kind::new("v1", "ConfigMap")).unwrap())
    };
    (0..32).map(labelled).collect()
});

fn word(rng: &mut Rng, usual: &[&str]) -> String {
    let long = |rng: &mut Rng, most: usize| "n".repeat(most + rng.usize(..2));
    match rng.u8(..60) {
        0 => long(rng, 63),
        1 => long(rng, 253) + "/n",
        2..6 => pick(rng, &["", "-1", "+1", "a,in", "!a", " a", "a=x", "x),a in (1", "X.io/n", "x..io/n", "/n"]).into(),
        _ => pick(rng, usual).into(),
    }
}

pub fn text(rng: &mut Rng) -> String {
    let term = |rng: &mut Rng| {
        let (key, value, space) = (word(rng, &KEYS), word(rng, &VALUES), pick(rng, &["", "", " ", "\t", "\r\n"]));
        match pick(rng, &["", "!", "=", "==", "!=", ">", "<", "in", "notin"]) {
            operator @ ("" | "!") => format!("{operator}{space}{key}"),
            operator @ ("in" | "notin") => {
                let values: Vec<_> = up_to(rng, 4, |rng| word(rng, &VALUES));
                format!("{key} {operator}{space}({})", values.join(&format!(",{space}")))
            }
            operator => format!("{key}{space}{operator}{space}{value}"),
        }
    };
    let terms: Vec<_> = up_to(rng, 3, term);
    mistyped(rng, terms.join(","))
}

pub fn structure(rng: &mut Rng) -> String {
    let expression = |rng: &mut Rng| {
        let operator = pick(rng, &["In", "In", "NotIn", "NotIn", "Exists", "Exists", "DoesNotExist", "Gt"]);
        let mut expression = json!({"key": word(rng, &KEYS), "operator": operator});
        if operator.ends_with("In") != one_in(rng, 8) {
            expression["values"] = up_to(rng, 4, |rng| word(rng, &VALUES));
        }
        expression
    };
    let labels: Labels = up_to(rng, 1, |rng| (word(rng, &KEYS), word(rng, &VALUES)));
    json!({"matchLabels": labels, "matchExpressions": up_to::<_, Value>(rng, 2, expression)}).to_string()
}

struct Term<'a> {
    key: &'a str,
    operator: &'a str,
    values: Vec<&'a str>,
}

impl Term<'_> {
    fn is_valid(&self) -> bool {
        let is_name = |text: &str| regex!("^[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$").is_match(text);
        let domain = regex!(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$");
        let (prefix, name) = self.key.rsplit_once('/').unwrap_or(("none", self.key));
        let fits_operator = match (self.operator, &self.values[..]) {
            ("In" | "NotIn", [_, ..]) | ("Exists" | "DoesNotExist", []) => true,
            (">" | "<", [bound]) => bound.parse::<i64>().is_ok(),
            _ => false,
        };
        fits_operator
            && (prefix.len() <= 253 && domain.is_match(prefix) && is_name(name))
            && self.values.iter().all(|value| value.is_empty() || is_name(value))
    }

    fn holds(&self, labels: &Labels) -> bool {
        let Some(value) = labels.get(self.key) else { return matches!(self.operator, "NotIn" | "DoesNotExist") };
        match self.operator {
            "In" => self.values.contains(&value.as_str()),
            "NotIn" => !self.values.contains(&value.as_str()),
            ">" => value.parse::<i64>().is_ok_and(|number| number > self.values[0].parse().unwrap()),
            "<" => value.parse::<i64>().is_ok_and(|number| number < self.values[0].parse().unwrap()),
            operator => operator == "Exists",
        }
    }
}

/// The first term, and the tokens after it.
fn term<'a, 'b>(tokens: &'b [&'a str]) -> Option<(Term<'a>, &'b [&'a str])> {
    let (key, operator, values, used) = match *tokens {
        ["!", key, ..] => (key, "DoesNotExist", vec![], 2),
        [key] | [key, ",", ..] => (key, "Exists", vec![], 1),
        [key, operator @ ("in" | "notin"), "(", ref rest @ ..] => {
            let inner = &rest[..rest.iter().position(|token| *token == ")")?];
            // The API server takes commas in pairs, and wants something after a pair.
            let commas = inner.iter().rev().take_while(|token| **token == ",").count();
            let values = inner.split(|token| *token == ",").map(|part| match *part {
                [] => Some(""),
                [value] => Some(value),
                _ => None,
            });
            let values = values.collect::<Option<_>>().filter(|_| commas == 0 || commas % 2 == 1)?;
            (key, if operator == "in" { "In" } else { "NotIn" }, values, inner.len() + 4)
        }
        [key, operator, ref rest @ ..] => {
            let value = rest.first().copied().filter(|token| *token != ",");
            let operator = match operator {
                "=" | "==" => "In",
                "!=" => "NotIn",
                ">" | "<" => operator,
                _ => return None,
            };
            (key, operator, vec![value.unwrap_or_default()], 2 + value.iter().len())
        }
        [] => return None,
    };
    Some((Term { key, operator, values }, &tokens[used..]))
}

/// The indexes in [`LABELLED`] of what fits.
fn selected(fits: impl Fn(&Labels, &Object) -> bool) -> Vec<usize> {
    (0..LABELLED.len()).filter(|index| fits(&LABELLED[*index].0, &LABELLED[*index].1)).collect()
}

fn by_terms(terms: &[Term]) -> Option<Vec<usize>> {
    terms.iter().all(Term::is_valid).then(|| selected(|labels, _| terms.iter().all(|term| term.holds(labels))))
}

/// What the model selects, or None if it refuses the text.
pub fn by_model(text: &str) -> Option<Vec<usize>> {
    let tokens: Vec<_> =
        regex!(r"==|!=|[=!(),<>]|[^=!(),<> \t\r\n]+").find_iter(text).map(|token| token.as_str()).collect();
    let (mut rest, mut terms) = (&tokens[..], Vec::new());
    while !rest.is_empty() {
        let (next, after) = term(if terms.is_empty() { rest } else { rest.strip_prefix(&[","])? })?;
        terms.push(next);
        rest = after;
    }
    by_terms(&terms)
}

pub fn by_host(selector: &Selector) -> Vec<usize> {
    selected(|_, object| selector.matches(object))
}

pub fn by_sdk(selector: &wasmfleet_sdk::Selector) -> Vec<usize> {
    selected(|labels, _| selector.matches(labels))
}

pub fn check_text(text: &str) -> bool {
    let ours = text.parse::<Selector>().ok();
    assert_eq!(ours.as_ref().map(by_host), by_model(text), "the host and the model");
    let Some(ours) = ours else { return false };
    assert_eq!(ours.to_string().parse().as_ref(), Ok(&ours), "printed as {ours}");
    assert_eq!(by_model(&ours.to_string()), Some(by_host(&ours)), "printed as {ours}");
    true
}

pub fn check_structure(text: &str) -> bool {
    let Ok(selector) = serde_json::from_str::<LabelSelector>(text) else { return false };
    let labels = selector.match_labels.iter().flatten();
    let labels = labels.map(|(key, value)| Term { key, operator: "In", values: vec![value] });
    let expressions = selector.match_expressions.iter().flatten().map(|expression| Term {
        key: &expression.key,
        // Only the text form compares numbers.
        operator: if matches!(&*expression.operator, ">" | "<") { "" } else { &expression.operator },
        values: expression.values.iter().flatten().map(String::as_str).collect(),
    });
    let expected = by_terms(&labels.chain(expressions).collect::<Vec<_>>());
    let sdk = wasmfleet_sdk::Selector::new(&selector).ok();
    assert_eq!(sdk.as_ref().map(by_sdk), expected, "the SDK and the model");
    assert_eq!(sdk.and_then(|sdk| by_model(&sdk.to_string())), expected, "the SDK's text and the model");
    let host = wasmfleet_engine::api::parse_selector(&selector).ok();
    assert_eq!(host.as_ref().map(by_host), expected, "the host and the model");
    expected.is_some()
}
