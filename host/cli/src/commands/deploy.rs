use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use wasmfleet_clusters::{Cluster, Objects};
use wasmfleet_engine::api::{
    self, CrdPolicy, Module, READY, RevisionSpec, SOURCE_UNAVAILABLE, SUSPENDED, Source, Spec, Truth,
};
use wasmfleet_engine::{Connection, Description};

use crate::component::Component;
use crate::output::{self, Format, printable};
use crate::target::{self, Target};
use crate::{commands, input};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  wasmfleet deploy module.wasm --name copier
  wasmfleet deploy module.wasm --name copier --upload-only -o yaml > copier.yaml")]
pub struct Args {
    /// The component
    file: PathBuf,
    /// The Module to create or change
    #[arg(long)]
    name: String,
    /// The module's settings, as YAML or JSON. Without it, an existing Module keeps its own
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A label for the Module, such as a host's --module-selector asks for
    #[arg(long, value_name = "KEY=VALUE", value_parser = input::pair)]
    label: Vec<(String, String)>,
    /// Grant the permissions that the component adds without asking
    #[arg(short, long)]
    yes: bool,
    /// Print the Module and change nothing
    #[arg(long, conflicts_with = "upload_only")]
    dry_run: bool,
    /// Upload the code and print the Module, for Git to apply
    #[arg(long)]
    upload_only: bool,
    /// Print the Module in this format
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    /// How long to wait for the host's verdict
    #[arg(long, value_name = "DURATION", value_parser = input::period, default_value = "2m")]
    timeout: Duration,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<()> {
    let component = Component::read(&args.file)?;
    let config = args.config.as_deref().map(input::config).transpose()?;
    let cluster = args.target.connect();
    let (modules, existing) = match target::modules(&cluster).await {
        Ok(modules) => {
            let existing = modules.get::<Module>(&args.name).await?;
            (Some(modules), existing)
        }
        Err(cause) if args.dry_run => {
            eprintln!("warning: printing a new Module, since no existing one can be looked up: {cause:#}");
            (None, None)
        }
        Err(error) => return Err(error),
    };

    let source = Source::Stored { digest: wasmfleet_sandbox::digest(&component.wasm) };
    let mut spec = existing.as_ref().map_or_else(|| new_spec(&source), |module| module.spec.clone());
    (spec.revision.source, spec.revision.config) = (source, config.unwrap_or(spec.revision.config));
    let description = component.describe(&spec.revision.config, &spec.revision.limits).await?;
    let mut additions = grant(&mut spec.revision, &description);

    let mut labels = existing.as_ref().and_then(|module| module.metadata.labels.clone()).unwrap_or_default();
    labels.extend(args.label.iter().cloned());
    let manifest = manifest(&args.name, &labels, &spec);
    let Some(modules) = modules.filter(|_| !args.dry_run) else {
        return args.output.unwrap_or(Format::Yaml).print(&manifest);
    };
    if !args.upload_only && !args.yes {
        if spec.crds != CrdPolicy::Skip {
            additions.extend(new_crds(&cluster, &description).await?);
        }
        ask(&args.name, &additions)?;
    }
    wasmfleet_engine::upload(&cluster, &component.wasm).await.context("cannot upload the code")?;
    if args.upload_only {
        return args.output.unwrap_or(Format::Yaml).print(&manifest);
    }

    let written = write(&modules, &manifest, existing.as_ref())
        .await
        .with_context(|| format!("cannot write the Module {}", args.name))?;
    let object = verdict(&modules, &Module::deserialize(&written)?, args.timeout).await?;
    args.output.map_or_else(|| report(&Module::deserialize(&object)?), |format| format.print(&object))
}

fn new_spec(source: &Source) -> Spec {
    Spec { revision: RevisionSpec::of(source.clone()), crds: CrdPolicy::Create, suspend: false }
}

fn manifest(name: &str, labels: &BTreeMap<String, String>, spec: &Spec) -> Value {
    let metadata = if labels.is_empty() { json!({"name": name}) } else { json!({"name": name, "labels": labels}) };
    json!({"apiVersion": api::API_VERSION, "kind": api::KIND, "metadata": metadata, "spec": spec})
}

/// Adds what the component wants and lacks, and returns that in words. What it no longer wants is only named, since
/// the user may have granted it on purpose.
fn grant(revision: &mut RevisionSpec, wanted: &Description) -> Vec<String> {
    for rule in revision.permissions.iter().filter(|rule| !rule.is_covered_by(&wanted.permissions)) {
        eprintln!("note: the Module keeps a permission that is not asked for: {}", printable(&rule.to_string()));
    }
    let added: Vec<_> = wanted.permissions.iter().filter(|rule| !rule.is_covered_by(&revision.permissions)).collect();
    revision.permissions.extend(added.iter().copied().cloned());
    // One that is there under its name stays as it is, since the user may have narrowed it.
    let is_new = |wanted: &&Connection| revision.connections.iter().all(|granted| granted.name != wanted.name);
    let connections: Vec<_> = wanted.connections.iter().filter(is_new).cloned().collect();
    revision.connections.extend(connections.iter().cloned());
    connections.iter().map(ToString::to_string).chain(added.iter().map(ToString::to_string)).collect()
}

async fn new_crds(cluster: &Arc<Cluster>, description: &Description) -> Result<Vec<String>> {
    let crds = cluster.objects("apiextensions.k8s.io/v1", "CustomResourceDefinition", None).await?;
    let mut new = Vec::new();
    for name in description.crd_names() {
        // One that the user may not look up counts as new.
        if !matches!(crds.get::<Value>(name).await, Ok(Some(_))) {
            new.push(format!("install the CRD {name}"));
        }
    }
    Ok(new)
}

fn ask(name: &str, additions: &[String]) -> Result<()> {
    if additions.is_empty() {
        return Ok(());
    }
    eprintln!("{name} asks for these new permissions:");
    additions.iter().for_each(|addition| eprintln!("  {}", printable(addition)));
    ensure!(std::io::stdin().is_terminal(), "nothing was changed; pass --yes to grant them");
    eprint!("Grant them? [y/N] ");
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "nothing was changed");
    Ok(())
}

/// The host's status writes must not get in the way, and another user's edit must not be lost: hence a patch that
/// tests the generation. It sets the revision's own fields alone.
async fn write(modules: &Objects, manifest: &Value, existing: Option<&Module>) -> Result<Value> {
    let Some(existing) = existing else { return Ok(modules.create(manifest).await?) };
    let mut patch = vec![json!({"op": "test", "path": "/metadata/generation", "value": existing.metadata.generation})];
    for (path, empty) in [
        ("/spec/source", None),
        ("/spec/config", Some(json!({}))),
        ("/spec/connections", None),
        ("/spec/permissions", None),
        ("/metadata/labels", None),
    ] {
        // An empty config is written only to clear one.
        let cleared = empty.filter(|_| !existing.spec.revision.config.is_empty());
        patch.extend(
            manifest.pointer(path).cloned().or(cleared).map(|value| json!({"op": "add", "path": path, "value": value})),
        );
    }
    let patch = wasmfleet_clusters::Mutation::JsonPatch(Value::from(patch).to_string());
    match modules.send(modules.write(Some(existing.name()), patch)).await {
        Err(error)
            if error.code() == Some(422)
                && modules.get::<Module>(existing.name()).await?.is_some_and(|now| now.spec != existing.spec) =>
        {
            bail!("someone else changed it meanwhile; run the command again")
        }
        written => Ok(written?),
    }
}

/// The Module, once the generation that was written has loaded.
async fn verdict(modules: &Objects, written: &Module, timeout: Duration) -> Result<Value> {
    let (name, began) = (written.name(), Instant::now());
    loop {
        let object: Value =
            modules.get(name).await?.with_context(|| format!("the Module {name} was deleted meanwhile"))?;
        let module = Module::deserialize(&object)?;
        ensure!(module.spec.revision == written.spec.revision, "someone else changed the Module {name} meanwhile");
        let waiting_for = match module.status.condition(READY).filter(|_| module.is_observed()) {
            Some(ready) if ready.status == Truth::True || ready.reason == SUSPENDED => return Ok(object),
            // The code was missing before this upload, and the host has yet to look again.
            Some(ready) if ready.status == Truth::Unknown || ready.reason == SOURCE_UNAVAILABLE => {
                ready.message.as_str()
            }
            Some(ready) => bail!("the host refused the revision of {name}: {}", ready.message),
            None => "no host has seen it; is one running, and does its --module-selector match?",
        };
        ensure!(
            began.elapsed() < timeout,
            "the Module {name} is written, but has no verdict after {timeout:?}: {waiting_for}"
        );
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

fn report(module: &Module) -> Result<()> {
    let revision = module.status.active.as_ref().map_or("", |active| &active.id);
    let state = if module.spec.suspend { "is loaded, and suspended" } else { "is serving" };
    output::print(&format!("Module {}: revision {revision} {state}", module.name()))?;
    if !module.spec.suspend {
        commands::status::notes(module).iter().for_each(|note| eprintln!("warning: {}", printable(note)));
    }
    Ok(())
}
