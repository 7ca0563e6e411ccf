//! A module's config, as users write it.

use std::path::Path;

use anyhow::Result;
use serde_json::{Map, Value};
use wasmfleet_engine::CONFIG_REFUSED;

use crate::document::Document;

/// A module's settings, and where they are written.
#[derive(Clone, Default)]
pub struct Config {
    pub values: Map<String, Value>,
    pub origin: Option<Document>,
}

impl Config {
    /// As YAML or JSON. An empty file is an empty config.
    pub fn read(path: &Path) -> Result<Self> {
        Self::of_file(&Document::read_all(path)?)
    }

    fn of_file(documents: &[Document]) -> Result<Self> {
        match documents {
            [] => Ok(Self::default()),
            [config] => Self::of(config),
            [_, second, ..] => Err(second.error("a config is one document, and this is a second")),
        }
    }

    pub fn of(document: &Document) -> Result<Self> {
        match &document.value {
            Value::Null => Ok(Self::default()),
            Value::Object(values) => Ok(Self { values: values.clone(), origin: Some(document.clone()) }),
            _ => Err(document.error("it must be a map of settings, such as `key: value`")),
        }
    }

    /// Points to the setting that a guest's refusal is about.
    pub fn blame(&self, error: anyhow::Error) -> anyhow::Error {
        let text = format!("{error:#}");
        match (&self.origin, text.split_once(CONFIG_REFUSED)) {
            (Some(origin), Some((_, complaint))) => {
                origin.named_in(complaint).error(format_args!("{CONFIG_REFUSED}{complaint}"))
            }
            _ => error,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::input::decode;

    fn read(bytes: &[u8]) -> Result<Value> {
        Ok(Config::of_file(&Document::parse_all(Path::new("config"), &decode(bytes)?)?)?.values.into())
    }

    #[test]
    fn a_config_reads_the_same_however_it_was_saved() {
        let utf16: Vec<_> = "\u{feff}name: é\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [
            "name: é".as_bytes(),
            "\u{feff}---\r\nname: é\r\n---\r\n".as_bytes(),
            "{\n\t\"name\": \"é\"\n}".as_bytes(),
            &utf16,
        ] {
            assert_eq!(read(bytes).unwrap(), json!({"name": "é"}));
        }
        assert_eq!(read(b"# nothing\n").unwrap(), json!({}));
    }

    #[test]
    fn a_config_that_is_not_one_map_is_refused() {
        for text in ["- a", "a: 1\n---\nb: 2", "a: 1\na: 2", "a: [1"] {
            assert!(read(text.as_bytes()).is_err(), "{text}");
        }
    }
}
