//! How the lists of the built-in kinds merge. The end-to-end suite generates the table from an API server's OpenAPI.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

type Fields = BTreeMap<&'static str, Field>;

#[derive(Deserialize)]
#[serde(bound = "'de: 'static")]
struct Table {
    /// The type of each `apiVersion kind`.
    kinds: BTreeMap<&'static str, &'static str>,
    /// Only the fields that have a strategy, or lead to one.
    types: BTreeMap<&'static str, Fields>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub struct Field {
    strategy: &'static str,
    /// What identifies an item of the list. Empty if the items are scalars.
    pub key: &'static str,
    r#type: &'static str,
}

static TABLE: LazyLock<Table> =
    LazyLock::new(|| serde_json::from_str(include_str!("../../merge-keys.json")).expect("a test checks the table"));

impl Field {
    /// None for a kind that takes no strategic merge patch.
    pub fn of_kind(api_version: &str, kind: &str) -> Option<Self> {
        TABLE.kinds.get(format!("{api_version} {kind}").as_str()).map(|name| Self { r#type: name, ..Self::default() })
    }

    /// A member of this field's value, or of its items.
    pub fn member(self, name: &str) -> Self {
        TABLE.types.get(self.r#type).and_then(|fields| fields.get(name)).copied().unwrap_or_default()
    }

    /// `merge`, `replace` or `retainKeys`.
    pub fn has(self, strategy: &str) -> bool {
        self.strategy.split(',').any(|own| own == strategy)
    }
}
