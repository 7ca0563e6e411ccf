//! YAML and JSON documents that know the line of each of their fields.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::Segment;
use wasmfleet_clusters::yaml::{self, Keys, Lines, RepeatedKey};

use crate::input;
use crate::output::printable;

/// A document, or a part of one.
#[derive(Clone)]
pub struct Document {
    pub value: Value,
    file: Arc<PathBuf>,
    /// Such as `spec.permissions[0]`.
    field: String,
    lines: Arc<Lines>,
}

impl Document {
    /// Empty documents are left out.
    pub fn read_all(path: &Path) -> Result<Vec<Self>> {
        Self::parse_all(path, &input::text(path).with_context(|| format!("cannot read {}", path.display()))?)
    }

    pub fn parse_all(path: &Path, text: &str) -> Result<Vec<Self>> {
        let parsed = yaml::parse(text, Keys::AsKubectl);
        let parsed = parsed.map_err(|error| anyhow!("{}:{}: {error}", path.display(), error.line))?;
        let file = Arc::new(path.to_owned());
        let mut documents = Vec::new();
        for yaml::Document { value, lines, repeated_keys } in parsed {
            for RepeatedKey { name, line, is_at_top } in repeated_keys {
                let repeat = format!("{}:{line}: the key {name} is repeated", path.display());
                // A repeated top-level key is an error, since keeping only the last would drop a whole case or Module.
                ensure!(!is_at_top, "{repeat}; if a new document starts here, put --- before it");
                eprintln!("warning: {}, and its last value is used", printable(&repeat));
            }
            documents.push(Self { value, file: file.clone(), field: String::new(), lines });
        }
        Ok(documents)
    }

    /// A member or an item. One that is not there is null, on its parent's line.
    pub fn at(&self, part: impl ToString) -> Self {
        let part = part.to_string();
        let (value, field) = match (&self.value, part.parse::<usize>()) {
            (Value::Array(_), Ok(index)) => (&self.value[index], format!("{}[{index}]", self.field)),
            _ if self.field.is_empty() => (&self.value[&part], part.clone()),
            _ => (&self.value[&part], format!("{}.{part}", self.field)),
        };
        let absent = || Arc::new(Lines { line: self.lines.line, ..Lines::default() });
        let lines = self.lines.parts.get(&part).cloned().unwrap_or_else(absent);
        Self { value: value.clone(), file: self.file.clone(), field, lines }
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
        let mentions = self.lines.parts.keys().filter_map(|name| Some((first_mention(name)?, name)));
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
        write!(
            f,
            "{}:{}{}{}",
            file.display(),
            self.lines.line,
            if self.field.is_empty() { "" } else { ": " },
            self.field
        )
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn a_mistake_is_placed_by_file_line_and_field_in_any_document_and_behind_an_anchor() {
        let text = "---\r\n# none\r\n---\r\na: {}\r\n---\r\nbase: &base\r\n  x: [1]\r\nmore:\r\n  <<: *base\r\n  z:\r\n    - 2\r\n    - two\r\n";
        let documents = Document::parse_all(Path::new("f.yaml"), text).unwrap();
        let error = documents[1].decode::<BTreeMap<String, BTreeMap<String, Vec<u8>>>>().unwrap_err().to_string();
        assert!(error.starts_with("f.yaml:12: more.z[1]: invalid type"), "{error}");
        assert_eq!(documents[1].at("more").at("x").value, serde_json::json!([1]));
        assert_eq!(documents[1].named_in("more.z is odd, unlike base").to_string(), "f.yaml:10: more.z");
        let error = Document::parse_all(Path::new("f.yaml"), "a: 1\na: 2").err().unwrap().to_string();
        assert!(error.starts_with("f.yaml:2: "), "{error}");
    }
}
