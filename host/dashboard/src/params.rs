//! An address's query, which holds a page's subject, filters and page numbers.

use std::collections::BTreeMap;

#[derive(Clone, Default)]
pub struct Params(BTreeMap<String, String>);

impl Params {
    pub fn parse(query: &str) -> Self {
        let pairs = form_urlencoded::parse(query.as_bytes()).map(|(key, value)| (key.into(), value.trim().into()));
        Self(pairs.collect())
    }

    /// Empty if it is not given.
    pub fn get(&self, key: &str) -> &str {
        self.0.get(key).map_or("", String::as_str)
    }

    /// The same page with one value changed.
    pub fn link_with(&self, key: &str, value: &str) -> String {
        let others = self.0.iter().filter(|(other, _)| *other != key).map(|(key, value)| (&**key, &**value));
        link("", &others.chain([(key, value)]).collect::<Vec<_>>())
    }
}

/// Links are relative, so no page has the token in it.
pub fn link(page: &str, pairs: &[(&str, &str)]) -> String {
    let given = pairs.iter().filter(|(_, value)| !value.is_empty());
    format!("{page}?{}", form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish())
}
