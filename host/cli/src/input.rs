//! Files that users write.

use std::path::Path;

use anyhow::{Context, Result, bail};
use serde_json::{Map, Value};

/// A module's config, as YAML or JSON. An empty file is an empty config.
pub fn config(path: &Path) -> Result<Map<String, Value>> {
    let read = || parse_config(&text(path)?);
    read().with_context(|| format!("cannot read the config {}", path.display()))
}

fn parse_config(text: &str) -> Result<Map<String, Value>> {
    let mut documents = serde_saphyr::from_multiple::<Value>(text)?;
    documents.retain(|document| !document.is_null());
    match &mut documents[..] {
        [] => Ok(Map::new()),
        [Value::Object(config)] => Ok(std::mem::take(config)),
        [_] => bail!("it must be a map of settings, such as `key: value`"),
        _ => bail!("it has {} documents, and a config is one", documents.len()),
    }
}

pub fn text(path: &Path) -> Result<String> {
    decode(&std::fs::read(path)?)
}

fn decode(bytes: &[u8]) -> Result<String> {
    wasmfleet_clusters::text::decode(bytes).context("it is not UTF-8")
}

/// For flags of the form `KEY=VALUE`.
pub fn pair(text: &str) -> Result<(String, String), String> {
    let (key, value) =
        text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("expected a name, an equals sign and a value")?;
    Ok((key.into(), value.into()))
}

/// For flags that take a duration, which must be above zero.
pub fn period(text: &str) -> Result<std::time::Duration, String> {
    let sensible = |period: &std::time::Duration| !period.is_zero() && period.as_secs() <= 30 * 24 * 3600;
    humantime::parse_duration(text)
        .ok()
        .filter(sensible)
        .ok_or_else(|| "expected a duration such as 30s or 5m, from 1ms to 30d".into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(bytes: &[u8]) -> Result<Value> {
        parse_config(&decode(bytes)?).map(Value::Object)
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
