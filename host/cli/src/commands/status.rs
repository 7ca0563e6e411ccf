use std::collections::BTreeSet;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Value, json};
use wasmfleet_engine::api::{Module, ON_PROBATION, PASSING, READY, Record, SYNCED, Source, Truth};

use crate::commands::diff;
use crate::output::{self, Format};
use crate::overview;
use crate::target::{self, Target};

const DIGEST_SHOWN: usize = "sha256:".len() + 12;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  wasmfleet status
  wasmfleet status copier -o yaml")]
pub struct Args {
    /// Show only this Module, with its history
    name: Option<String>,
    /// Print data in this format, and not text
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<()> {
    let cluster = args.target.connect();
    let api = target::modules(&cluster).await?;
    let mut objects: Vec<Value> = match &args.name {
        Some(name) => vec![api.get(name).await?.with_context(|| format!("there is no Module {name}"))?],
        None => api.list().await?,
    };
    objects
        .iter_mut()
        .filter_map(|object| object["metadata"].as_object_mut())
        .for_each(|metadata| drop(metadata.remove("managedFields")));
    match (args.output, &args.name) {
        (Some(format), Some(_)) => return format.print(&objects[0]),
        (Some(format), None) => return format.print(&json!({"apiVersion": "v1", "kind": "List", "items": objects})),
        (None, _) if objects.is_empty() => return output::print("There are no Modules. `wasmfleet deploy` adds one."),
        (None, _) => {}
    }

    let modules = objects.iter().map(Module::deserialize).collect::<Result<Vec<_>, _>>()?;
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
    if args.name.is_some() && !modules[0].status.revisions.history.is_empty() {
        text += &format!("\n\n{}", history(&modules[0]));
    }
    let kinds: BTreeSet<_> =
        modules.iter().flat_map(|module| &module.status.revisions.active).flat_map(|active| &active.overview).collect();
    for kind in kinds {
        match overview::of(&cluster, kind).await {
            Ok(shown) => text.extend(shown.map(|shown| format!("\n\n{shown}"))),
            Err(cause) => text += &format!("\n\n{kind} cannot be shown: {cause}"),
        }
    }
    output::print(&text)
}

fn row(module: &Module) -> [String; 6] {
    let condition = |name| {
        module
            .status
            .condition(name)
            .filter(|_| module.is_observed())
            .map_or("-".into(), |condition| format!("{:?}", condition.status))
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
        module.status.candidate.iter().map(|candidate| diff::summary(&candidate.record.id, &candidate.counts));
    probation.map(|condition| format!("on probation; {}", condition.message)).chain(preview).collect()
}

/// Whatever is not as it should be.
pub fn notes(module: &Module) -> Vec<String> {
    if !module.is_observed() {
        return vec!["no host has seen this spec yet".into()];
    }
    let unsound = module.status.conditions.iter().filter(|condition| {
        condition.status != Truth::True && !condition.message.is_empty() && condition.reason != ON_PROBATION
    });
    let mut notes: Vec<_> = unsound.map(|condition| format!("{}: {}", condition.reason, condition.message)).collect();
    let active = module.status.revisions.active.as_ref().map(|active| &active.id);
    if let Some(trap) = module.status.last_trap.as_ref().filter(|trap| Some(&trap.revision) == active)
        && !notes.iter().any(|note| note.contains(&trap.message))
    {
        notes.push(format!("last trap, at {}: {} {}: {}", trap.time, trap.controller, trap.key, trap.message));
    }
    notes
}
