//! The Modules that a preset asks for.

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use wasmfleet_clusters::Objects;

use crate::api::{Limits, Module, RevisionSpec, Source, Spec};
use crate::describe;
use crate::engine::Shared;

const PRESET_LABEL: &str = "wasmfleet.dev/preset";
/// A hash of the revision that a preset wrote. With any other, a user has edited the Module since.
const WRITTEN: &str = "wasmfleet.dev/preset-revision";

fn hash(revision: &RevisionSpec) -> String {
    wasmfleet_sandbox::digest(json!(revision).to_string().as_bytes()).replace("sha256:", "")
}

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
            let metadata = json!({"name": self.name, "labels": {PRESET_LABEL: self.preset}, "annotations": {WRITTEN: hash(revision)}});
            modules.create_if_absent(&json!({"metadata": metadata, "spec": revision})).await?;
            return Ok(());
        };
        let spec = Module::deserialize(&live)?.spec;
        if live["metadata"]["annotations"][WRITTEN] != hash(&spec.revision) {
            tracing::info!(module = self.name, "the Module is not as a preset left it, so it stays as it is");
        } else if spec.revision != *revision {
            live["spec"] = json!(Spec { revision: revision.clone(), ..spec });
            live["metadata"]["annotations"][WRITTEN] = json!(hash(revision));
            modules.replace(&live).await?;
        }
        Ok(())
    }
}
