use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use wasmfleet_engine::api::{Condition, Module, ON_PROBATION, PASSING, READY, Record, SYNCED, Source, TRIED, Truth};

use crate::module_notes::{notes, preview_summary, untried};
use crate::output::{self, Format};
use crate::overview;
use crate::target::{self, Target};

const UNSOUND_SHOWN: usize = 10;
const DIGEST_SHOWN: usize = "sha256:".len() + 12;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  wasmfleet status
  wasmfleet status --exit-code
  wasmfleet status copier -o yaml")]
pub struct Args {
    /// Show only this Module, with its history
    name: Option<String>,
    /// Print data in this format, and not text
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    /// Fail if a condition of a Module, or of an object that is shown with it, does not hold
    #[arg(long)]
    exit_code: bool,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<()> {
    let cluster = args.target.connect();
    let api = target::modules(&cluster).await?;
    let objects: Vec<Box<RawValue>> = match &args.name {
        Some(name) => vec![api.get(name).await?.with_context(|| format!("there is no Module {name}"))?],
        None => api.list().await?,
    };
    let modules = objects.iter().map(|object| Module::read(object.get())).collect::<Result<Vec<_>, _>>();
    let modules = modules.map_err(anyhow::Error::msg)?;
    let named = |module: &Module| Some(format!("Module {} ({})", module.name(), fault(module)?));
    let mut unsound: Vec<_> = modules.iter().filter_map(named).collect();
    let mut overviews = String::new();
    if args.output.is_none() || args.exit_code {
        let active = modules.iter().flat_map(|module| &module.status.revisions.active);
        for kind in active.flat_map(|active| &active.overview).collect::<BTreeSet<_>>() {
            match overview::of(&cluster, kind).await {
                Ok(Some(overview)) => {
                    overviews += &format!("\n\n{}", overview.text);
                    unsound.extend(overview.unsound);
                }
                Ok(None) => {}
                Err(cause) => {
                    overviews += &format!("\n\n{kind} cannot be shown: {cause}");
                    unsound.push(kind.to_string());
                }
            }
        }
    }
    match args.output {
        Some(format) => format.print(&as_data(&objects, args.name.is_some())?)?,
        None if modules.is_empty() => output::print("There are no Modules. `wasmfleet deploy` adds one.")?,
        None => output::print(&(as_text(&modules, args.name.is_some()) + &overviews))?,
    }
    let more = if unsound.len() > UNSOUND_SHOWN { ", and more" } else { "" };
    unsound.truncate(UNSOUND_SHOWN);
    ensure!(!args.exit_code || unsound.is_empty(), "not as it should be: {}{more}", unsound.join(", "));
    Ok(())
}

/// The first condition that does not hold. A probation that is going well is no fault.
fn fault(module: &Module) -> Option<String> {
    if !module.is_observed() {
        return Some("no host has seen its spec".into());
    }
    let holds = |condition: &Condition| match condition.status {
        Truth::True => true,
        Truth::Unknown => condition.reason == ON_PROBATION || condition.r#type == TRIED,
        Truth::False => false,
    };
    let broken = module.status.conditions.iter().find(|condition| !holds(condition))?;
    Some(format!("{} is {:?}", broken.r#type, broken.status))
}

fn as_data(objects: &[Box<RawValue>], is_single: bool) -> Result<Value> {
    let mut objects =
        objects.iter().map(|object| serde_json::from_str(object.get())).collect::<Result<Vec<Value>, _>>()?;
    for metadata in objects.iter_mut().filter_map(|object| object["metadata"].as_object_mut()) {
        metadata.remove("managedFields");
    }
    Ok(if is_single { objects.remove(0) } else { json!({"apiVersion": "v1", "kind": "List", "items": objects}) })
}

fn as_text(modules: &[Module], with_history: bool) -> String {
    let mut text = output::table(["NAME", "READY", "SYNCED", "PASSING", "REVISION", "SOURCE"], modules.iter().map(row));
    let notes: Vec<_> = modules
        .iter()
        .flat_map(|module| {
            progress(module).into_iter().chain(notes(module)).map(|note| format!("{}: {note}", module.name()))
        })
        .collect();
    if !notes.is_empty() {
        text += &format!("\n\n{}", notes.join("\n"));
    }
    if with_history && !modules[0].status.revisions.history.is_empty() {
        text += &format!("\n\n{}", history(&modules[0]));
    }
    text
}

fn row(module: &Module) -> [String; 6] {
    let condition = |name: &str| match module.status.condition(name) {
        Some(condition) if module.is_observed() => format!("{:?}", condition.status),
        _ => "-".to_owned(),
    };
    let active = module.status.revisions.active.as_ref();
    let source = source(active.map_or(&module.spec.revision.source, |active| &active.revision.source));
    [
        module.name().into(),
        condition(READY),
        condition(SYNCED),
        condition(PASSING),
        active.map_or("-".into(), |active| active.id.clone()),
        source,
    ]
}

fn source(source: &Source) -> String {
    let short = |digest: &str| digest.chars().take(DIGEST_SHOWN).collect::<String>();
    match source {
        Source::Builtin(name) => format!("builtin {name}"),
        Source::Stored { digest } => format!("stored {}", short(digest)),
        Source::Oci { reference, .. } => match reference.split_once('@') {
            Some((name, digest)) => format!("oci {name}@{}", short(digest)),
            None => format!("oci {reference}"),
        },
    }
}

fn history(module: &Module) -> String {
    let revisions = &module.status.revisions;
    let row = |record: &Record, outcome: String| {
        [record.id.clone(), record.since.clone(), outcome, source(&record.revision.source)]
    };
    let past = revisions.history.iter().map(|past| row(&past.record, format!("{:?}", past.outcome)));
    output::table(
        ["REVISION", "SINCE", "OUTCOME", "SOURCE"],
        revisions.active.iter().map(|active| row(active, "Active".into())).chain(past),
    )
}

/// Where a swap stands.
fn progress(module: &Module) -> Vec<String> {
    let probation = module.status.conditions.iter().filter(|condition| condition.reason == ON_PROBATION);
    let preview =
        module.status.candidate.iter().map(|candidate| preview_summary(&candidate.record.id, &candidate.counts));
    probation
        .map(|condition| format!("on probation; {}", condition.message))
        .chain(untried(module))
        .chain(preview)
        .collect()
}
