//! A name that matches nothing is a mistake. An edit that brings one in removes nothing until it is corrected.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::go_json::fingerprint;

/// A selector, or a member's name.
#[derive(Clone, Debug)]
pub struct Term {
    key: String,
    /// Set if the term matches nothing, to a clause for the user that says so.
    pub mismatch: Option<String>,
}

impl Term {
    pub fn new(as_written: &Value, mismatch: Option<String>) -> Self {
        Self { key: fingerprint(as_written), mismatch }
    }

    /// A term that was already in the accepted edit blocks nothing, even if it has no match now.
    fn is_mistake(&self, accepted: &BTreeSet<String>) -> bool {
        self.mismatch.is_some() && !accepted.contains(&self.key)
    }
}

/// The messages about the terms that match nothing and that were not in the last accepted edit.
pub fn among(terms: &[Term], accepted: &BTreeSet<String>) -> Vec<String> {
    terms.iter().filter(|term| term.is_mistake(accepted)).filter_map(|term| term.mismatch.clone()).collect()
}

pub fn accept_all(terms: &[Term]) -> BTreeSet<String> {
    terms.iter().map(|term| term.key.clone()).collect()
}

/// Accepts all terms except the mistakes. A held edit uses this, so that the next reconcile still finds them.
pub fn accept_the_rest(terms: &[Term], accepted: &BTreeSet<String>) -> BTreeSet<String> {
    terms.iter().filter(|term| !term.is_mistake(accepted)).map(|term| term.key.clone()).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn term(name: &str, matches: bool) -> Term {
        Term::new(&json!(name), (!matches).then(|| name.into()))
    }

    #[test]
    fn only_an_unmatched_term_that_an_edit_brings_in_is_a_mistake_and_it_stays_one() {
        let accepted = accept_all(&[term("deleted", true), term("to-come", false), term("app", true)]);
        let edited = [term("deleted", false), term("to-come", false), term("ap", false), term("new", true)];
        assert_eq!(among(&edited, &accepted), ["ap"]);
        assert_eq!(among(&edited, &accept_the_rest(&edited, &accepted)), ["ap"]);
        assert!(among(&edited, &accept_all(&edited)).is_empty());
    }
}
