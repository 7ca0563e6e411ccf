mod fleet;
mod rbac;
mod watch;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::{Value, json};
use wasmfleet_clusters::{Cluster, Objects};
use wasmfleet_engine::api::{self, CrdPolicy, Module, RevisionSpec, Source, Spec};
use wasmfleet_engine::{Connection, Description};
use wasmfleet_fleet::modules;
use wasmfleet_fleet::modules::preview_summary;

use crate::component::Component;
use crate::config::Config;
use crate::editing::{self, Editing};
use crate::input;
use crate::module_file::ModuleFile;
use crate::output::{self, Format, printable};
use crate::permissions;
use crate::progress::Step;
use crate::registries::Registries;
use crate::target::Target;
use crate::verdict::{self, Goal};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  wasmfleet deploy --watch
  wasmfleet deploy module.wasm --name copier
  wasmfleet deploy oci://registry.example.com/team/copier:1.2 --name copier --shadow
  wasmfleet deploy module.wasm --name copier --upload-only -o yaml > copier.yaml
  wasmfleet deploy --fleet --members stage=production")]
pub struct Args {
    /// A project, a component's file, its reference in a registry, or a builtin module. A module.yaml beside it is
    /// applied
    #[arg(value_name = "DIR|FILE|oci://REF|BUILTIN", default_value = ".")]
    component: PathBuf,
    /// The Module to create or change. The default is the one in module.yaml
    #[arg(long)]
    name: Option<String>,
    /// The module's settings, as YAML or JSON. The default is those in module.yaml, or else the existing Module's
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A label for the Module, such as a host's --module-selector asks for
    #[arg(long, value_name = "KEY=VALUE", value_parser = input::pair)]
    label: Vec<(String, String)>,
    /// Make it the candidate, which is previewed beside the active revision and writes nothing
    #[arg(long, conflicts_with = "wait")]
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
    /// Build and swap again whenever a file of the project is saved, until Ctrl-C
    #[arg(long, conflicts_with_all = ["dry_run", "upload_only"])]
    watch: bool,
    /// Print the Module in this format
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    fleet: fleet::Flags,
    #[command(flatten)]
    editing: Editing,
    #[command(flatten)]
    registries: Registries,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<()> {
    if args.watch { watch::run(&args).await } else { deploy(&args).await }
}

async fn deploy(args: &Args) -> Result<()> {
    let file = ModuleFile::beside(&args.component, args.name.as_deref())?;
    let config = args
        .config
        .as_deref()
        .map(Config::read)
        .transpose()?
        .or(file.as_ref().map(|file| file.config.clone()).filter(|config| config.origin.is_some()));
    let component = Component::find(&args.component, &args.registries).await?;
    let name = args.name.as_ref().or(file.as_ref().map(|file| &file.metadata.name));
    let name = name.context("the Module needs a --name, since no module.yaml beside the component has one")?;
    let cluster = if args.dry_run { args.target.connect() } else { args.target.announce_and_connect().await? };
    if args.fleet.fleet {
        return fleet::deploy(args, &cluster, name, &component, file.as_ref(), config).await;
    }
    let (modules, existing) = match modules::api(&cluster).await {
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
    if args.shadow && existing.is_none() {
        let similar = match &modules {
            Some(modules) => wasmfleet_fleet::api::similar(modules, name).await,
            None => String::new(),
        };
        bail!("there is no Module {name} to shadow{similar}");
    }

    let before = existing.as_ref().map(|module| &module.spec.revision);
    let (revision, description) = revision(args, &component, file.as_ref(), config, before).await?;
    if let Some(before) = before {
        permissions::warn_of_withdrawn(before, &revision);
    }
    if modules.is_some() {
        permissions::warn_of_unserved(&cluster, &revision, &description.crd_names().collect::<Vec<_>>()).await;
    }
    let mut additions = editing::additions(before, &revision);
    let (spec, manifest) = module(args, name, file.as_ref(), existing.as_ref(), revision.clone());
    let modules = match modules {
        Some(modules) if !args.dry_run => modules,
        _ => return args.output.unwrap_or(Format::Yaml).print(&manifest),
    };
    if !args.upload_only && !args.editing.yes {
        if spec.crds != CrdPolicy::Skip {
            additions.extend(new_crds(&cluster, &description).await?);
        }
        args.editing.ask(name, &additions)?;
    }
    if matches!(component.source, Source::Stored { .. }) {
        let _step = Step::begin("Uploading the code");
        wasmfleet_engine::upload(&cluster, &component.wasm).await.context("cannot upload the code")?;
    }
    if args.upload_only {
        return args.output.unwrap_or(Format::Yaml).print(&manifest);
    }

    // RBAC comes before the swap, or the new revision would be refused what it needs, and fail its probation.
    if let Some(existing) = &existing {
        rbac::offer(&cluster, existing, &revision, &args.editing).await?;
    }
    let written = write(&modules, existing.as_ref(), &manifest, &spec).await;
    let written = written.map_err(|error| file.iter().fold(error, |error, file| file.blame(error)))?;
    if existing.is_none_or(|existing| existing.status.host.is_none()) {
        rbac::offer_once_seen(&cluster, &written, &revision, &args.editing).await?;
    }
    let goal = if args.shadow { Goal::Previewed } else { args.editing.goal() };
    let object = verdict::wait(&modules, &written, goal, args.editing.timeout).await?;
    let module = Module::deserialize(&object)?;
    match (args.output, module.status.candidate.as_ref()) {
        (Some(format), _) => format.print(&object),
        (None, Some(candidate)) if args.shadow => output::print(&format!(
            "Module {name}: {}\n`wasmfleet diff {name}` shows it, and `wasmfleet promote {name}` makes it active.",
            preview_summary(&candidate.record.id, &candidate.counts)
        )),
        (None, _) => editing::report(&module),
    }
}

async fn revision(
    args: &Args,
    component: &Component,
    file: Option<&ModuleFile>,
    config: Option<Config>,
    before: Option<&RevisionSpec>,
) -> Result<(RevisionSpec, Description)> {
    let mut revision = before.cloned().unwrap_or_else(|| RevisionSpec::of(component.source.clone()));
    let earlier_source = file.and_then(ModuleFile::source).unwrap_or(&revision.source);
    let source = with_pull_secret(component.source.clone(), args.pull_secret.clone(), earlier_source)?;
    let config = config.unwrap_or_else(|| Config { values: revision.config.clone(), origin: None });
    revision.limits = file.and_then(ModuleFile::limits).unwrap_or(revision.limits);
    let description = component.describe(&config, &revision.limits).await?;
    revision.source = source;
    revision.config = config.values;
    if let Some(file) = file {
        return Ok((file.revision(revision, &description)?, description));
    }
    grant(&mut revision, &description);
    Ok((revision, description))
}

async fn write(modules: &Objects, existing: Option<&Module>, manifest: &Value, spec: &Spec) -> Result<Module> {
    match existing {
        Some(existing) => editing::write(modules, existing, spec, &manifest["metadata"]).await,
        None => Ok(Module::deserialize(modules.create(manifest).await.context("cannot create the Module")?)?),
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

/// The Module's spec with this revision, and its whole manifest.
fn module(
    args: &Args,
    name: &str,
    file: Option<&ModuleFile>,
    existing: Option<&Module>,
    revision: RevisionSpec,
) -> (Spec, Value) {
    let spec = existing.map_or_else(|| Spec::of(revision.clone()), |module| module.spec.clone());
    let spec = match file {
        _ if args.shadow => Spec { candidate: Some(revision), ..spec },
        Some(file) => file.lay_over(Spec { revision, ..spec }),
        None => Spec { revision, ..spec },
    };
    let mut labels = existing.and_then(|module| module.metadata.labels.clone()).unwrap_or_default();
    labels.extend(file.iter().flat_map(|file| file.metadata.labels.clone()).chain(args.label.iter().cloned()));
    let annotations = file.map(|file| file.metadata.annotations.clone()).unwrap_or_default();
    let mut metadata = json!({"name": name});
    for (field, map) in [("labels", labels), ("annotations", annotations)] {
        if !map.is_empty() {
            metadata[field] = json!(map);
        }
    }
    let manifest = json!({"apiVersion": api::API_VERSION, "kind": api::KIND, "metadata": metadata, "spec": spec});
    (spec, manifest)
}

/// Adds what the component wants and lacks. What it no longer wants is only named, since the user may have granted it
/// on purpose. A connection, an http rule or an attachment that is there already stays as it is, since the user may have
/// narrowed it or given it credentials.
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
    revision.http.extend(wanted.http.iter().filter(|rule| !rule.is_reached_by(&before.http)).cloned());
    revision
        .policies
        .extend(wanted.attachments.iter().filter(|new| before.policies.iter().all(|old| !old.is_same(new))).cloned());
}

async fn new_crds(cluster: &Arc<Cluster>, description: &Description) -> Result<Vec<String>> {
    let crds = cluster.objects("apiextensions.k8s.io/v1", "CustomResourceDefinition", None).await?;
    let mut new = Vec::new();
    for name in description.crd_names() {
        // A CRD that the user may not look up counts as new.
        if !matches!(crds.get::<Value>(name).await, Ok(Some(_))) {
            new.push(format!("install the CRD {name}"));
        }
    }
    Ok(new)
}
