//! The Modules and other objects that a preset asks for.

use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use wasmfleet_clusters::{Cluster, Error, Objects};

use crate::api::{Limits, Module, RevisionSpec, Source, Spec};
use crate::call::describe;
use crate::context::{HostContext, PresetModule};

const PRESET_LABEL: &str = "wasmfleet.dev/preset";
/// A hash of the revision that a preset wrote. If the revision has another hash, a user has edited the Module.
const WRITTEN: &str = "wasmfleet.dev/preset-revision";

fn hash(revision: &RevisionSpec) -> String {
    wasmfleet_sandbox::digest(json!(revision).to_string().as_bytes()).replace("sha256:", "")
}

/// The revision that the preset stands for, with all that its builtin asks for.
pub(crate) async fn revision(host: &HostContext, preset: &PresetModule) -> Result<RevisionSpec> {
    let limits = Limits::default();
    let builtin = preset.builtin.as_ref().unwrap_or(&preset.name);
    let described = async {
        let guest = host.sandbox.load(host.builtin(builtin)?).await?;
        describe(&guest, &preset.config, limits.per_call()?).await
    };
    let wanted = described.await.with_context(|| format!("module {} of the {} preset", preset.name, preset.preset))?;
    Ok(RevisionSpec {
        config: preset.config.clone(),
        connections: wanted.connections,
        permissions: wanted.permissions,
        policies: wanted.attachments,
        ..RevisionSpec::of(Source::Builtin(builtin.clone()))
    })
}

/// Creates the Module, or brings one that nobody has edited up to date with this binary and its flags.
pub(crate) async fn ensure_module(modules: &Objects, preset: &PresetModule, revision: &RevisionSpec) -> Result<()> {
    let Some(live) = modules.get::<Box<RawValue>>(&preset.name).await? else {
        let metadata = json!({"name": preset.name, "labels": {PRESET_LABEL: preset.preset}, "annotations": {WRITTEN: hash(revision)}});
        modules.create_if_absent(&json!({"metadata": metadata, "spec": revision})).await?;
        return Ok(());
    };
    let Module { metadata, spec, .. } = Module::read(live.get()).map_err(anyhow::Error::msg)?;
    let written = metadata.annotations.unwrap_or_default().remove(WRITTEN);
    if spec.unreadable.is_some() || written != Some(hash(&spec.revision)) {
        tracing::info!(module = preset.name, "the Module is not as a preset left it, so it stays as it is");
    } else if spec.revision != *revision {
        let mut live: Value = serde_json::from_str(live.get())?;
        live["spec"] = json!(Spec { revision: revision.clone(), ..spec });
        live["metadata"]["annotations"][WRITTEN] = json!(hash(revision));
        modules.replace(&live).await?;
    }
    Ok(())
}

/// Creates the object, or updates one that another version wrote. The Modules work without it, so only an outage is
/// an error.
pub(crate) async fn ensure_object(cluster: &Arc<Cluster>, object: &Value) -> Result<()> {
    let [api_version, kind, name] = [&object["apiVersion"], &object["kind"], &object["metadata"]["name"]]
        .map(|text| text.as_str().unwrap_or_default());
    let mut wanted = object.clone();
    let written = wasmfleet_sandbox::digest(object.to_string().as_bytes());
    wanted["metadata"]["annotations"][WRITTEN] = json!(written);
    let ensure = async {
        let objects = cluster.objects(api_version, kind, None).await?;
        match objects.get::<Value>(name).await? {
            None => objects.create_if_absent(&wanted).await.map(drop),
            Some(live) if live["metadata"]["annotations"][WRITTEN] == written => Ok(()),
            Some(_) => objects.merge(name, &wanted).await.map(drop),
        }
    };
    match ensure.await {
        Err(error @ Error::Api(_)) if error.code().is_some_and(|code| code == 429 || code >= 500) => Err(error.into()),
        Err(error @ (Error::Api(_) | Error::UnknownKind(_))) => {
            tracing::warn!(kind, name, cause = %error, "cannot install a preset's object, and goes on without it");
            Ok(())
        }
        result => Ok(result?),
    }
}
