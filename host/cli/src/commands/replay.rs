use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use wasmfleet_engine::api::Source;
use wasmfleet_engine::recording::{Ask, Divergence, Recording, Replayed, Request, replay, replay_with_other_seed};
use wasmfleet_engine::yaml_diff;

use super::recordings::file_name;
use crate::component::Component;
use crate::output::{self, Format};
use crate::project::OUTPUT;
use crate::registries::Registries;
use crate::{input, testing};

#[derive(clap::Args)]
#[command(
    after_help = "It fails if the reconcile ends otherwise than it did, or with --against, if the reconcile fails.

Examples:
  wasmfleet replay recordings/copier-1767225600000-1a2b3c.json
  wasmfleet replay failure.json --against .
  wasmfleet replay failure.json --against . --as-case > cases/failure.yaml"
)]
pub struct Args {
    /// A recording that `wasmfleet recordings --save` wrote
    file: PathBuf,
    /// Run this code. The default is the code that ran, from beside the recording, the current folder or the builtins
    #[arg(long, value_name = "DIR|FILE|oci://REF|BUILTIN")]
    against: Option<PathBuf>,
    /// Print a case for `wasmfleet test`: given what the reconcile saw, it expects what this run writes
    #[arg(long)]
    as_case: bool,
    #[command(flatten)]
    registries: Registries,
}

pub async fn run(args: Args) -> Result<()> {
    let recording = input::text(&args.file).and_then(|text| Recording::parse(&text));
    let recording = recording.with_context(|| format!("cannot read {}", args.file.display()))?;
    let component = match &args.against {
        Some(name) => Component::find(name, &args.registries).await?,
        None => code_that_ran(&recording, &args).await?,
    };
    let is_same_code = wasmfleet_sandbox::digest(&component.wasm) == recording.digest;
    let guest = component.load().await?;
    let replayed = replay(&guest, &recording).await?;
    if recording.masked {
        eprintln!("note: the values of Secrets are masked in this recording, so the replay may not be exact");
    }
    if args.as_case {
        if replayed.result.is_failure() {
            eprintln!("note: the reconcile fails, so the case fails until you fix the code or add `fails`");
        }
        let other = replay_with_other_seed(&guest, &recording).await?;
        return Format::Yaml.print(&testing::case_from(&recording, &replayed, &other)?);
    }
    output::print(&text(&recording, &replayed, if is_same_code { "the code that ran" } else { &component.label }))?;
    if args.against.is_none() {
        ensure!(replayed.ends_the_same, "the replay ends otherwise than the reconcile did");
    } else {
        ensure!(!replayed.result.is_failure(), "the reconcile fails with {}", component.label);
    }
    Ok(())
}

async fn code_that_ran(recording: &Recording, args: &Args) -> Result<Component> {
    let dir = args.file.parent().unwrap_or(Path::new("."));
    let builtin = if let Source::Builtin(name) = &recording.source { Some(name) } else { None };
    let builtin = builtin
        .filter(|name| crate::bundle::builtins(true).iter().any(|builtin| builtin.name == *name))
        .map(PathBuf::from);
    let files = [dir.join(file_name(&recording.digest, "wasm")), dir.join(OUTPUT), OUTPUT.into()];
    for name in files.into_iter().filter(|path| path.is_file()).chain(builtin) {
        let component = Component::find(&name, &args.registries).await?;
        if wasmfleet_sandbox::digest(&component.wasm) == recording.digest {
            return Ok(component);
        }
    }
    bail!("the code that ran, {}, is not at hand; name it or another build with --against", recording.digest)
}

fn text(recording: &Recording, replayed: &Replayed, code: &str) -> String {
    let subject = match &recording.request {
        Request::Reconcile(request) => {
            let namespace = request.namespace.as_ref().map(|namespace| format!("{namespace}/")).unwrap_or_default();
            format!("{} {namespace}{}", request.controller, request.name)
        }
        Request::Review(review) => format!("{} at {}", review.policy, review.point),
    };
    let mut lines: Vec<_> = replayed.steps.iter().map(|step| format!("  {}", step.replace('\n', "\n  | "))).collect();
    if let Some(divergence) = &replayed.divergence {
        lines.insert(divergence.after, divergence_text(divergence));
    }
    lines.insert(0, format!("{}: {subject}, recorded at {}, with {code}", recording.module, recording.time));
    lines.push(format!("\nRecorded: {}\nReplayed: {}", recording.result, replayed.result));
    lines.push(match (replayed.ends_the_same, &replayed.divergence) {
        (true, None) => "The same calls, and the same result.".into(),
        (true, Some(_)) => "The same result, by other calls.".into(),
        (false, _) if recording.result.to_string() == replayed.result.to_string() => {
            format!(
                "The results differ:\n{}",
                yaml_diff(&recording.result.unfolded(), &replayed.result.unfolded()).trim_end()
            )
        }
        (false, None) => "The same calls, and then the two diverge: the result differs.".into(),
        (false, Some(_)) => "Other calls, and another result.".into(),
    });
    lines.join("\n")
}

fn divergence_text(Divergence { recorded, replayed, .. }: &Divergence) -> String {
    let said = |ask: &Option<Ask>| ask.as_ref().map_or("it ends".into(), ToString::to_string);
    let difference = match (recorded, replayed) {
        (Some(old), Some(new)) if old.to_string() == new.to_string() => yaml_diff(&old.unfolded(), &new.unfolded()),
        _ => String::new(),
    };
    format!("Here the two diverge.\n    recorded: {}\n    replayed: {}\n{difference}", said(recorded), said(replayed))
        .trim_end()
        .into()
}
