use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;
use wasmfleet_engine::api::{self, Counts, DifferenceKind, Module, PREVIEW_KIND, Report};
use wasmfleet_fleet::modules;
use wasmfleet_fleet::modules::preview_summary;

use crate::input;
use crate::output::{self, Format, printable};
use crate::target::Target;
use crate::verdict::{self, Goal};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  wasmfleet diff copier
  wasmfleet diff copier --exit-code -o json")]
pub struct Args {
    /// The Module
    name: String,
    /// Fail if there is a difference, a failure, or a key that could not be previewed
    #[arg(long)]
    exit_code: bool,
    /// Whether to colour the differences
    #[arg(long, value_name = "WHEN", default_value = "auto")]
    color: clap::ColorChoice,
    /// Print data in this format, and not text
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    /// How long to wait for a dry run of every key. After that it shows what there is, and fails
    #[arg(long, value_name = "DURATION", value_parser = input::period, default_value = "2m")]
    timeout: Duration,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<()> {
    let name = &args.name;
    let cluster = args.target.connect();
    let modules = modules::api(&cluster).await?;
    let module: Module = modules::existing(&modules, name).await?;
    ensure!(
        module.spec.candidate.is_some(),
        "the Module {name} has no candidate; `wasmfleet deploy --shadow` sets one"
    );
    let completed = verdict::wait(&modules, &module, Goal::Previewed, args.timeout).await;

    let module: Module = modules::existing(&modules, name).await?;
    let preview = cluster.objects(api::API_VERSION, PREVIEW_KIND, None).await?.get::<Value>(name).await?;
    let candidate = match &module.status.candidate {
        Some(candidate) if module.is_observed() => Some(&candidate.record.id),
        _ => None,
    };
    let report = preview.map(|preview| Report::deserialize(&preview["report"])).transpose()?;
    let Some(report) = report.filter(|report| Some(&report.candidate) == candidate) else {
        return completed.and(None.with_context(|| format!("the Preview {name} is missing or of another candidate")));
    };
    match args.output {
        Some(format) => format.print(&report)?,
        None => output::print_diff(&text(&report), args.color)?,
    }
    completed?;
    let Counts { creates, changes, deletes, failures, keys, covered } = report.counts;
    ensure!(!args.exit_code || covered == keys, "{} keys could not be previewed", keys - covered);
    ensure!(!args.exit_code || creates + changes + deletes + failures == 0, "the candidate differs, or fails");
    Ok(())
}

fn text(report: &Report) -> String {
    [findings(report), vec![preview_summary(&report.candidate, &report.counts), modules::PREVIEW_LIMIT.into()]]
        .concat()
        .join("\n")
}

/// One paragraph for each difference and each failure.
pub fn findings(report: &Report) -> Vec<String> {
    let differences = report.differences.iter().map(|difference| {
        let action = match difference.action {
            DifferenceKind::Create => "create",
            DifferenceKind::Change => "change",
            DifferenceKind::Delete => "delete",
        };
        format!("{action} {} (for {})\n{}\n", difference.object, difference.key, difference.diff.trim_end())
    });
    let failures =
        report.failures.iter().map(|failure| format!("fail {}: {}\n", failure.key, printable(&failure.message)));
    let omitted = (report.omitted > 0).then(|| format!("{} more are counted, and have no room here.", report.omitted));
    differences.chain(failures).chain(omitted).collect()
}
