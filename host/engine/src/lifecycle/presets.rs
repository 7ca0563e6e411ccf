//! The Modules that a preset asks for.

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use wasmfleet_clusters::Objects;

use crate::api::{Limits, Module, RevisionSpec, Source};
use crate::describe;
use crate::engine::Shared;

const PRESET_LABEL: &str = "wasmfleet.dev/preset";
/// The generation that a preset's write produced. Any other means that a user has edited the Module since.
const WRITTEN_GENERATION: &str = "wasmfleet.dev/preset-generation";

/// A builtin module and its config. It is granted, and attached, as it asks.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PresetModule {
    #[serde(skip)]
    pub preset: String,
    pub name: String,
    /// The default is the name.
    pub builtin: Option<String>,
    #[serde(default)]
    pub config: Map<String, Value>,
}

impl PresetModule {
    pub(crate) async fn revision(&self, host: &Shared) -> Result<RevisionSpec> {
        let (limits, builtin) = (Limits::default(), self.builtin.as_ref().unwrap_or(&self.name));
        let described = async {
            let guest = host.sandbox.load(host.builtin(builtin)?).await?;
            describe(&guest, &self.config, limits.per_pass()?).await
        };
        let wanted = described.await.with_context(|| format!("module {} of the {} preset", self.name, self.preset))?;
        Ok(RevisionSpec {
            config: self.config.clone(),
            connections: wanted.connections,
            permissions: wanted.permissions,
            policies: wanted.attachments,
            ..RevisionSpec::of(Source::Builtin(builtin.clone()))
        })
    }

    /// Creates the Module, or brings one that nobody has edited up to date with this binary and its flags.
    pub(crate) async fn ensure(&self, modules: &Objects, revision: &RevisionSpec) -> Result<()> {
        let Some(mut live) = modules.get::<Value>(&self.name).await? else {
            let metadata = json!({"name": self.name, "labels": {PRESET_LABEL: self.preset}, "annotations": {WRITTEN_GENERATION: "1"}});
            modules.create_if_absent(&json!({"metadata": metadata, "spec": revision})).await?;
            return Ok(());
        };
        let generation = live["metadata"]["generation"].as_i64().unwrap_or_default();
        if live["metadata"]["annotations"][WRITTEN_GENERATION] != json!(generation.to_string()) {
            tracing::info!(module = self.name, "the Module is not as a preset left it, so it stays as it is");
        } else if Module::deserialize(&live)?.spec.revision != *revision {
            live["spec"] = json!(revision);
            live["metadata"]["annotations"][WRITTEN_GENERATION] = json!((generation + 1).to_string());
            modules.replace(&live).await?;
        }
        Ok(())
    }
}
