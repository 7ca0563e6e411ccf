use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use wasmfleet_clusters::Cluster;
use wasmfleet_engine::api::{self, CrdPolicy, Module, PREVIEWED, READY, RevisionSpec, Source, Spec};
use wasmfleet_engine::{Connection, Description};

use crate::commands::diff;
use crate::component::Component;
use crate::editing::{self, Editing};
use crate::input;
use crate::output::{self, Format, printable};
use crate::registries::Registries;
use crate::target::{self, Target};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  wasmfleet deploy module.wasm --name copier
  wasmfleet deploy oci://registry.example.com/team/copier:1.2 --name copier --shadow
  wasmfleet deploy module.wasm --name copier --upload-only -o yaml > copier.yaml")]
pub struct Args {
    /// A component's file, its reference in a registry, or the name of a builtin module
    #[arg(value_name = "FILE|oci://REF|BUILTIN")]
    component: PathBuf,
    /// The Module to create or change
    #[arg(long)]
    name: String,
    /// The module's settings, as YAML or JSON. Without it, an existing Module keeps its own
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A label for the Module, such as a host's --module-selector asks for
    #[arg(long, value_name = "KEY=VALUE", value_parser = input::pair)]
    label: Vec<(String, String)>,
    /// Make it the candidate, which is rehearsed beside the active revision and writes nothing
    #[arg(long)]
    shadow: bool,
    /// The Secret in the host's namespace to pull with. Without it, an existing Module keeps its own
    #[arg(long, value_name = "NAME")]
    pull_secret: Option<String>,
    /// Print the Module and change nothing
    #[arg(long, conflicts_with = "upload_only")]
    dry_run: bool,
    /// Upload the code and print the Module, for Git to apply
    #[arg(long)]
    upload_only: bool,
    /// Print the Module in this format
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    editing: Editing,
    #[command(flatten)]
    registries: Registries,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<()> {
    let (name, component) = (&args.name, Component::find(&args.component, &args.registries).await?);
    let config = args.config.as_deref().map(input::config).transpose()?;
    let cluster = args.target.connect();
    let (modules, existing) = match target::modules(&cluster).await {
        Ok(modules) => {
            let existing = modules.get::<Module>(name).await?;
            (Some(modules), existing)
        }
        Err(cause) if args.dry_run => {
            eprintln!("warning: printing a new Module, since no existing one can be looked up: {cause:#}");
            (None, None)
        }
        Err(error) => return Err(error),
    };
    ensure!(!args.shadow || existing.is_some(), "there is no Module {name} to shadow");

    let before = existing.as_ref().map(|module| &module.spec.revision);
    let mut revision = before.cloned().unwrap_or_else(|| RevisionSpec::of(component.source.clone()));
    revision.source = with_pull_secret(component.source.clone(), args.pull_secret.clone(), &revision.source)?;
    revision.config = config.unwrap_or(revision.config);
    let description = component.describe(&revision.config, &revision.limits).await?;
    grant(&mut revision, &description);
    let mut additions = editing::additions(before, &revision);
    let spec = match existing.as_ref().map(|module| module.spec.clone()) {
        Some(spec) if args.shadow => Spec { candidate: Some(revision), ..spec },
        Some(spec) => Spec { revision, ..spec },
        None => {
            Spec { revision, crds: CrdPolicy::Create, suspend: false, probation: Default::default(), candidate: None }
        }
    };

    let mut labels = existing.as_ref().and_then(|module| module.metadata.labels.clone()).unwrap_or_default();
    labels.extend(args.label.iter().cloned());
    let manifest = manifest(name, &labels, &spec);
    let Some(modules) = modules.filter(|_| !args.dry_run) else {
        return args.output.unwrap_or(Format::Yaml).print(&manifest);
    };
    if !args.upload_only && !args.editing.yes {
        if spec.crds != CrdPolicy::Skip {
            additions.extend(new_crds(&cluster, &description).await?);
        }
        args.editing.ask(name, &additions)?;
    }
    if matches!(component.source, Source::Stored { .. }) {
        wasmfleet_engine::upload(&cluster, &component.wasm).await.context("cannot upload the code")?;
    }
    if args.upload_only {
        return args.output.unwrap_or(Format::Yaml).print(&manifest);
    }

    let written = match &existing {
        Some(existing) => {
            editing::write(&modules, existing, &spec, (!args.label.is_empty()).then_some(&labels)).await?
        }
        None => Module::deserialize(
            modules.create(&manifest).await.with_context(|| format!("cannot write the Module {name}"))?,
        )?,
    };
    let object =
        editing::verdict(&modules, &written, if args.shadow { PREVIEWED } else { READY }, args.editing.timeout).await?;
    let module = Module::deserialize(&object)?;
    match (args.output, module.status.candidate.as_ref().filter(|_| args.shadow)) {
        (Some(format), _) => format.print(&object),
        (None, Some(candidate)) => output::print(&format!(
            "Module {name}: {}\n`wasmfleet diff {name}` shows it, and `wasmfleet promote {name}` makes it active.",
            diff::summary(&candidate.record.id, &candidate.counts)
        )),
        (None, None) => editing::report(&module),
    }
}

fn with_pull_secret(source: Source, given: Option<String>, before: &Source) -> Result<Source> {
    let kept = if let Source::Oci { pull_secret, .. } = before { pull_secret.clone() } else { None };
    match source {
        Source::Oci { reference, .. } => Ok(Source::Oci { reference, pull_secret: given.or(kept) }),
        _ if given.is_some() => bail!("--pull-secret is for an oci:// reference"),
        other => Ok(other),
    }
}

fn manifest(name: &str, labels: &BTreeMap<String, String>, spec: &Spec) -> Value {
    let metadata = if labels.is_empty() { json!({"name": name}) } else { json!({"name": name, "labels": labels}) };
    json!({"apiVersion": api::API_VERSION, "kind": api::KIND, "metadata": metadata, "spec": spec})
}

/// Adds what the component wants and lacks. What it no longer wants is only named, since the user may have granted it
/// on purpose. A connection or an attachment that is there already stays as it is, since the user may have narrowed it.
fn grant(revision: &mut RevisionSpec, wanted: &Description) {
    for rule in revision.permissions.iter().filter(|rule| !rule.is_covered_by(&wanted.permissions)) {
        eprintln!("note: the Module keeps a permission that is not asked for: {}", printable(&rule.to_string()));
    }
    let before = revision.clone();
    revision
        .permissions
        .extend(wanted.permissions.iter().filter(|rule| !rule.is_covered_by(&before.permissions)).cloned());
    let is_new = |wanted: &&Connection| before.connections.iter().all(|granted| granted.name != wanted.name);
    revision.connections.extend(wanted.connections.iter().filter(is_new).cloned());
    revision
        .policies
        .extend(wanted.attachments.iter().filter(|new| before.policies.iter().all(|old| !old.is_same(new))).cloned());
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
