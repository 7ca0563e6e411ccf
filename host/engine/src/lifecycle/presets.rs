//! The Modules and other objects that a preset asks for.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::Notify;
use wasmfleet_clusters::{Backoff, Cluster, Error, Objects, Reads};

use crate::api::{Limits, Module, RevisionSpec, Source, Spec};
use crate::call::describe;
use crate::context::{HostContext, KindCondition, PresetModule};

const PRESET_LABEL: &str = "wasmfleet.dev/preset";
/// A hash of the revision that a preset wrote. If the revision has another hash, a user has edited the Module.
const WRITTEN: &str = "wasmfleet.dev/preset-revision";
/// A cluster that does not answer delays the start by this much.
const ASKING_TIME: Duration = Duration::from_secs(10);
const BACKOFF: Backoff = Backoff { first: Duration::from_millis(250), longest: Duration::from_secs(5) };

pub(crate) struct Presets<'a> {
    host: &'a HostContext,
    has_objects: bool,
    entries: Vec<Entry<'a>>,
}

struct Entry<'a> {
    module: &'a PresetModule,
    /// Describing a module compiles it, so that waits until it is wanted.
    revision: Option<RevisionSpec>,
    /// A Module that a user deletes afterwards stays deleted until the next term.
    is_ensured: bool,
}

impl<'a> Presets<'a> {
    /// Fails if a Module that is wanted in any case cannot work.
    pub(crate) async fn describe(host: &'a HostContext) -> Result<Self> {
        let entry = async |module: &'a PresetModule| {
            let revision = if module.when.is_empty() { Some(revision(host, module).await?) } else { None };
            anyhow::Ok(Entry { module, revision, is_ensured: false })
        };
        let entries = futures::future::try_join_all(host.options.presets.iter().map(entry)).await?;
        Ok(Self { host, has_objects: false, entries })
    }

    /// Creates all that does not depend on another cluster, which may be down.
    pub(crate) async fn ensure_local(&mut self, reads: &Reads) -> Result<()> {
        if !self.has_objects {
            for object in &self.host.options.preset_objects {
                ensure_object(self.host.clusters.local(), object).await?;
            }
            self.has_objects = true;
        }
        self.ensure(|condition| condition.cluster.is_none(), reads).await
    }

    pub(crate) async fn ensure_remote(&mut self, reads: &Reads) -> Result<()> {
        self.ensure(|condition| condition.cluster.is_some(), reads).await
    }

    /// Creates the Modules that become wanted while the host leads, and all of them again when `due` says so.
    pub(crate) async fn keep(mut self, due: &Notify) -> Infallible {
        let changed = Arc::new(Notify::new());
        let (mut failures, mut reported) = (0, String::new());
        loop {
            let (reads, mut result) = (Reads::notifying(&changed), Ok(()));
            if self.host.is_leading() {
                result = self.ensure_local(&reads).await.and(self.ensure_remote(&reads).await);
            }
            let cause = result.err().map(|error| format!("{error:#}")).unwrap_or_default();
            if !cause.is_empty() && cause != reported {
                tracing::error!(cause, "cannot keep the presets yet, and will keep trying");
            }
            failures = if cause.is_empty() { 0 } else { failures + 1 };
            reported = cause;
            tokio::select! {
                () = due.notified() => {
                    self.has_objects = false;
                    self.entries.iter_mut().for_each(|entry| entry.is_ensured = false);
                }
                () = changed.notified() => {}
                () = BACKOFF.wait(failures), if failures > 0 => {}
            }
        }
    }

    async fn ensure(&mut self, may_ask: impl Fn(&KindCondition) -> bool, reads: &Reads) -> Result<()> {
        // Every condition is judged before any Module is created, since a Module installs CRDs.
        let (host, mut known, mut wanted) = (self.host, Vec::<(&KindCondition, bool)>::new(), Vec::new());
        for entry in self.entries.iter_mut().filter(|entry| !entry.is_ensured && entry.module.when.iter().all(&may_ask))
        {
            let when = &entry.module.when;
            for condition in when {
                if known.iter().all(|(other, _)| *other != condition) {
                    known.push((condition, holds(host, condition, reads).await?));
                }
            }
            if when.is_empty() || known.iter().any(|(condition, holds)| *holds && when.contains(condition)) {
                wanted.push(entry);
            }
        }
        futures::future::try_join_all(wanted.into_iter().map(|entry| entry.ensure(host))).await.map(drop)
    }
}

impl Entry<'_> {
    async fn ensure(&mut self, host: &HostContext) -> Result<()> {
        let revision = match self.revision.take() {
            Some(revision) => revision,
            None => revision(host, self.module).await?,
        };
        let revision = self.revision.insert(revision);
        let created = ensure_module(&host.module_api().await?, self.module, revision).await;
        created.with_context(|| format!("cannot create the Module {}", self.module.name))?;
        self.is_ensured = true;
        Ok(())
    }
}

async fn holds(host: &HostContext, condition: &KindCondition, reads: &Reads) -> Result<bool> {
    let KindCondition { cluster, kind, is_served } = condition;
    let cluster = host.clusters.get(cluster.as_deref())?;
    let unknown = || format!("cannot tell whether {} serves {kind}", cluster.name());
    match tokio::time::timeout(ASKING_TIME, cluster.resolve(kind, Some(reads))).await.with_context(unknown)? {
        Ok(_) => Ok(*is_served),
        Err(Error::UnknownKind(_)) => Ok(!is_served),
        Err(error) => Err(error).with_context(unknown),
    }
}

fn hash(revision: &RevisionSpec) -> String {
    wasmfleet_sandbox::digest(json!(revision).to_string().as_bytes()).replace("sha256:", "")
}

/// The revision that the preset stands for, with all that its builtin asks for.
pub(crate) async fn revision(host: &HostContext, preset: &PresetModule) -> Result<RevisionSpec> {
    let limits = Limits::default();
    let builtin = &preset.builtin;
    let described = async {
        let code = host.builtin(builtin)?;
        let guest = host.sandbox.load_as(code.digest.into(), code.wasm).await?;
        describe(&guest, &preset.config, limits.per_call()?).await
    };
    let wanted = described.await.with_context(|| format!("module {} of the {} preset", preset.name, preset.preset))?;
    Ok(RevisionSpec {
        config: preset.config.clone(),
        connections: wanted.connections,
        permissions: wanted.permissions,
        http: wanted.http,
        policies: wanted.attachments,
        ..RevisionSpec::of(Source::Builtin(builtin.clone()))
    })
}

/// Creates the Module, or brings one that nobody has edited up to date with this binary and its flags.
async fn ensure_module(modules: &Objects, preset: &PresetModule, revision: &RevisionSpec) -> Result<()> {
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
async fn ensure_object(cluster: &Arc<Cluster>, object: &Value) -> Result<()> {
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
