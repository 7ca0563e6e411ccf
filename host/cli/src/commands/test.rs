use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use wasmfleet_engine::api::RevisionSpec;
use wasmfleet_engine::{Rule, describe};
use wasmfleet_local::Tools;

use crate::component::Component;
use crate::module_file::ModuleFile;
use crate::output;
use crate::progress::Step;
use crate::registries::Registries;
use crate::signals::Stop;
use crate::testing::{self, Bench, Outcome, Subject, Suite, junit};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  wasmfleet test
  wasmfleet test --only 'is copied' --junit report.xml
  wasmfleet test other.wasm --cases cases/copying.yaml")]
pub struct Args {
    /// A project, which is built first if it has changed, or a component. It runs as the module.yaml beside it says
    #[arg(value_name = "DIR|FILE|oci://REF|BUILTIN", default_value = ".")]
    component: PathBuf,
    /// A file of cases, or a folder of them [default: cases, beside the component]
    #[arg(long, value_name = "PATH")]
    cases: Option<PathBuf>,
    /// Only the cases that have this in their name
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
    /// Which Module of several in module.yaml
    #[arg(long)]
    name: Option<String>,
    /// Also write the results here, as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    #[command(flatten)]
    registries: Registries,
}

pub async fn run(args: Args) -> Result<()> {
    // Signals are caught so that the control plane's folder is removed.
    let mut stop = Stop::listen()?.and_on_hangup()?;
    tokio::select! {
        result = test(&args) => result,
        () = stop.requested() => bail!("stopped"),
    }
}

async fn test(args: &Args) -> Result<()> {
    let dir = Some(args.component.as_path())
        .filter(|path| path.is_dir())
        .or(args.component.parent())
        .unwrap_or(Path::new("."));
    let file = ModuleFile::beside(&args.component, args.name.as_deref())?;
    let mut suite = Suite::read(&args.cases.clone().unwrap_or(dir.join("cases")))?;
    if let Some(text) = &args.only {
        suite.cases.retain(|case| case.name.contains(text));
        ensure!(!suite.cases.is_empty(), "no case has {text:?} in its name");
    }
    let component = Component::find(&args.component, &args.registries).await?;
    let name = file.as_ref().map_or("test", |file| &file.metadata.name);

    // An installation prints its own progress.
    Tools::find_or_install().await?;
    let step = Step::announce("Starting a control plane");
    let bench = Bench::start(subject(name, &component, file.as_ref()), &suite).await;
    let mut bench = bench.map_err(|error| file.iter().fold(error, |error, file| file.blame(error)))?;
    drop(step);
    let mut outcomes = Vec::new();
    for (index, case) in suite.cases.iter().enumerate() {
        let step = Step::begin(&format!("[{}/{}] {}", index + 1, suite.cases.len(), case.name));
        let outcome = testing::check(&mut bench, case).await;
        drop(step);
        output::print(&text(&outcome))?;
        outcomes.push(outcome);
    }
    if let Some(table) = permissions(&bench.spec.permissions, &bench.harness.asked()) {
        output::print(&format!("\n{table}"))?;
    }
    if let Some(path) = &args.junit {
        let xml = junit::xml(name, &outcomes)?;
        std::fs::create_dir_all(path.parent().unwrap_or(path))
            .and_then(|()| std::fs::write(path, xml))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    let failed = outcomes.iter().filter(|outcome| !outcome.faults.is_empty()).count();
    output::print(&format!("\n{} passed, {failed} failed", outcomes.len() - failed))?;
    ensure!(failed == 0, "{failed} of {} cases failed", outcomes.len());
    Ok(())
}

/// With no Module file, the component is granted what it asks for.
async fn subject(name: &str, component: &Component, file: Option<&ModuleFile>) -> Result<Subject> {
    let guest = component.load().await?;
    let source = component.source.clone();
    let (config, limits) =
        file.map(|file| (file.config.clone(), file.limits().unwrap_or_default())).unwrap_or_default();
    let wanted = describe(&guest, &config.values, limits.per_call()?).await.map_err(|error| config.blame(error))?;
    let spec = match file {
        Some(file) => {
            file.revision(RevisionSpec { config: config.values, limits, ..RevisionSpec::of(source) }, &wanted)?
        }
        None => RevisionSpec {
            connections: wanted.connections,
            permissions: wanted.permissions,
            http: wanted.http,
            policies: wanted.attachments,
            ..RevisionSpec::of(source)
        },
    };
    Ok(Subject { name: name.into(), spec, guest })
}

fn text(Outcome { name, place, runs, took, faults }: &Outcome) -> String {
    let runs = format!("{runs} run{}, {:.1}s", if *runs == 1 { "" } else { "s" }, took.as_secs_f64());
    let lines = faults.iter().flat_map(|fault| fault.lines()).map(|line| format!("\n      {line}"));
    if faults.is_empty() {
        format!("ok    {name} ({runs})")
    } else {
        format!("FAIL  {name} ({place}, {runs}){}", lines.collect::<String>())
    }
}

/// None if there is nothing to say.
fn permissions(granted: &[Rule], asked: &[(Rule, bool)]) -> Option<String> {
    let is_used = |part: &Rule| asked.iter().any(|(asked, is_allowed)| *is_allowed && part.includes(asked));
    let rows = granted
        .iter()
        .flat_map(Rule::parts)
        .map(|part| [part.to_string(), if is_used(&part) { "used" } else { "not used" }.into()]);
    let refused = asked
        .iter()
        .filter(|(_, is_allowed)| !is_allowed)
        .map(|(asked, _)| Rule { resource_names: Vec::new(), ..asked.clone() });
    let refused = std::collections::BTreeSet::from_iter(refused)
        .into_iter()
        .map(|rule| [rule.to_string(), "tried, and not granted".into()]);
    let rows: Vec<_> = rows.chain(refused).collect();
    (!rows.is_empty()).then(|| output::table(["PERMISSION", "IN THESE CASES"], rows))
}
