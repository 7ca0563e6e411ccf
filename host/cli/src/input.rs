//! Reads users' files and the values of flags.

use std::path::Path;

use anyhow::{Context, Result};

pub fn text(path: &Path) -> Result<String> {
    decode(&std::fs::read(path)?)
}

pub fn decode(bytes: &[u8]) -> Result<String> {
    wasmfleet_clusters::text::decode(bytes).context("it is not text in UTF-8 or UTF-16")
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
    wasmfleet_engine::api::parse_duration(text)
        .ok()
        .filter(sensible)
        .ok_or_else(|| "expected a duration such as 30s or 5m, from 1ms to 30d".into())
}
