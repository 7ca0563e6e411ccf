//! The flags that say which code a host accepts.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use wasmfleet_clusters::Egress;
use wasmfleet_engine::SourcePolicy;
use wasmfleet_registry::PublicKey;

use crate::input;
use crate::registries::Registries;

#[derive(clap::Args)]
#[group(id = "sources")]
#[command(next_help_heading = "Code")]
pub struct Flags {
    /// Run only code from these: stored, oci://REGISTRY/PATH, or builtin, which is always accepted
    #[arg(long, value_name = "SOURCE", value_parser = source, value_delimiter = ',')]
    allow_source: Vec<String>,
    /// Run only code that one of these cosign keys has signed. Stored code then needs --allow-source stored
    #[arg(long, value_name = "FILE")]
    verify_key: Vec<PathBuf>,
    /// How long stored code outlives the last revision that needs it
    #[arg(long, value_name = "DURATION", value_parser = input::period, default_value = "72h")]
    pub keep_unused_code: Duration,
    #[command(flatten)]
    registries: Registries,
}

impl Flags {
    pub fn policy(&self, egress: Egress) -> Result<SourcePolicy> {
        let key = |path: &PathBuf| {
            input::text(path)
                .and_then(|pem| PublicKey::from_pem(&pem))
                .with_context(|| format!("--verify-key {}", path.display()))
        };
        Ok(SourcePolicy {
            allowed: self.allow_source.clone(),
            keys: self.verify_key.iter().map(key).collect::<Result<_>>()?,
            registries: self.registries.within(egress)?,
        })
    }
}

fn source(text: &str) -> Result<String, &'static str> {
    let is_path = text
        .strip_prefix("oci://")
        .is_some_and(|path| !path.trim_matches('/').is_empty() && !path.contains(['*', '@']));
    (is_path || ["stored", "builtin"].contains(&text))
        .then(|| text.into())
        .ok_or("expected stored, builtin or oci://REGISTRY/PATH, with no wildcard")
}
