//! YAML and JSON documents that know the line of each of their fields.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use serde::de::{DeserializeOwned, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_path_to_error::Segment;
use serde_saphyr::Spanned;

use crate::input;

/// A document, or a part of one.
#[derive(Clone)]
pub struct Document {
    pub value: Value,
    file: Arc<PathBuf>,
    /// Such as `spec.permissions[0]`.
    field: String,
    line: u64,
    lines: Arc<Lines>,
}

/// The members or items of a node, each with its name or number and its line.
#[derive(Default)]
struct Lines(Vec<(String, u64, Arc<Lines>)>);

impl Document {
    /// Empty documents are left out.
    pub fn read_all(path: &Path) -> Result<Vec<Self>> {
        Self::parse_all(path, &input::text(path).with_context(|| format!("cannot read {}", path.display()))?)
    }

    pub fn parse_all(path: &Path, text: &str) -> Result<Vec<Self>> {
        let malformed = |error: serde_saphyr::Error| {
            let line = error.location().map(|location| format!(":{}", location.line())).unwrap_or_default();
            anyhow!("{}{line}: {}", path.display(), error.without_snippet())
        };
        let values = serde_saphyr::from_multiple::<Value>(text).map_err(malformed)?;
        let trees = serde_saphyr::from_multiple::<Spanned<Lines>>(text).map_err(malformed)?;
        let file = Arc::new(path.to_owned());
        let document = |(value, tree): (Value, Spanned<Lines>)| Self {
            value,
            file: file.clone(),
            field: String::new(),
            line: tree.referenced.line(),
            lines: Arc::new(tree.value),
        };
        Ok(values.into_iter().zip(trees).map(document).filter(|document| !document.value.is_null()).collect())
    }

    /// A member or an item. One that is not there is null, on its parent's line.
    pub fn at(&self, part: impl ToString) -> Self {
        let part = part.to_string();
        let (value, field) = match (&self.value, part.parse::<usize>()) {
            (Value::Array(_), Ok(index)) => (&self.value[index], format!("{}[{index}]", self.field)),
            _ if self.field.is_empty() => (&self.value[&part], part.clone()),
            _ => (&self.value[&part], format!("{}.{part}", self.field)),
        };
        let found = self.lines.0.iter().find(|(name, ..)| *name == part);
        let (line, lines) = found.map_or((self.line, Arc::default()), |(_, line, lines)| (*line, lines.clone()));
        Self { value: value.clone(), file: self.file.clone(), field, line, lines }
    }

    pub fn items(&self) -> Vec<Self> {
        (0..self.value.as_array().map_or(0, Vec::len)).map(|index| self.at(index)).collect()
    }

    /// The field that another program's complaint seems to be about: at each level, the one that it names first.
    pub fn named_in(&self, complaint: &str) -> Self {
        let is_in_word = |c: char| c.is_alphanumeric() || c == '_';
        let first_mention = |name: &str| {
            let stands_alone = |at: &usize| {
                !complaint[..*at].ends_with(is_in_word) && !complaint[at + name.len()..].starts_with(is_in_word)
            };
            complaint.match_indices(name).map(|(at, _)| at).find(stands_alone)
        };
        let mentions = self.lines.0.iter().filter_map(|(name, ..)| Some((first_mention(name)?, name)));
        mentions.min().map_or_else(|| self.clone(), |(at, name)| self.at(name).named_in(&complaint[at + name.len()..]))
    }

    pub fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        serde_path_to_error::deserialize(&self.value).map_err(|error| {
            let step = |document: Self, segment: &Segment| match segment {
                Segment::Seq { index } => document.at(index),
                Segment::Map { key: name } | Segment::Enum { variant: name } => document.at(name),
                Segment::Unknown => document,
            };
            error.path().iter().fold(self.clone(), step).error(error.inner())
        })
    }

    pub fn error(&self, message: impl fmt::Display) -> anyhow::Error {
        anyhow!("{self}: {message:#}")
    }
}

/// Where it is, as `FILE:LINE: FIELD`.
impl fmt::Display for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let file = self.file.strip_prefix(".").unwrap_or(&self.file);
        write!(f, "{}:{}{}{}", file.display(), self.line, if self.field.is_empty() { "" } else { ": " }, self.field)
    }
}

impl<'de> Deserialize<'de> for Lines {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

macro_rules! scalars {
    ($($method:ident: $kind:ty),*) => {
        $(fn $method<E>(self, _: $kind) -> Result<Self, E> {
            Ok(self)
        })*
    };
}

impl<'de> Visitor<'de> for Lines {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any value")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_none<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<Spanned<Self>>()? {
            self.0.push((self.0.len().to_string(), item.referenced.line(), Arc::new(item.value)));
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<Self, A::Error> {
        while let Some((name, member)) = members.next_entry::<Spanned<String>, Self>()? {
            self.0.push((name.value, name.defined.line(), Arc::new(member)));
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn a_mistake_is_placed_by_file_line_and_field_in_any_document_and_behind_an_anchor() {
        let text = "---\r\n# none\r\n---\r\na: {}\r\n---\r\nbase: &base\r\n  x: [1]\r\nmore:\r\n  <<: *base\r\n  y:\r\n    - 2\r\n    - two\r\n";
        let documents = Document::parse_all(Path::new("f.yaml"), text).unwrap();
        let error = documents[1].decode::<BTreeMap<String, BTreeMap<String, Vec<u8>>>>().unwrap_err().to_string();
        assert!(error.starts_with("f.yaml:12: more.y[1]: invalid type"), "{error}");
        assert_eq!(documents[1].at("more").at("x").value, serde_json::json!([1]));
        assert_eq!(documents[1].named_in("more.y is odd, unlike base").to_string(), "f.yaml:10: more.y");
        let error = Document::parse_all(Path::new("f.yaml"), "a: 1\na: 2").err().unwrap().to_string();
        assert!(error.starts_with("f.yaml:2: "), "{error}");
    }
}
