use anyhow::{Context, Result};
use wasmfleet_engine::api::{Module, Outcome, Record, Spec};
use wasmfleet_fleet::modules;

use crate::editing::Editing;
use crate::target::Target;

#[derive(clap::Args)]
#[command(after_help = "Example:
  wasmfleet rollback copier")]
pub struct Args {
    /// The Module
    name: String,
    /// A revision that `wasmfleet status NAME` lists [default: the latest good one other than the spec's]
    #[arg(long, value_name = "REVISION")]
    to: Option<String>,
    #[command(flatten)]
    editing: Editing,
    #[command(flatten)]
    target: Target,
}

pub async fn run(Args { name, to, editing, target }: Args) -> Result<()> {
    let modules = modules::api(&target.announce_and_connect().await?).await?;
    let module: Module = modules::existing(&modules, &name).await?;
    let wanted = to.as_ref().map_or("earlier good revision".into(), |id| format!("revision {id}"));
    let record = find(&module, to.as_deref())
        .with_context(|| format!("the Module {name} has no {wanted}; `wasmfleet status {name}` lists its history"))?;
    editing.switch(&modules, &module, &Spec { revision: record.revision.clone(), ..module.spec.clone() }).await
}

fn find<'a>(module: &'a Module, id: Option<&str>) -> Option<&'a Record> {
    let revisions = &module.status.revisions;
    let past =
        revisions.history.iter().filter(|past| id.is_some() || past.outcome == Outcome::Good).map(|past| &past.record);
    let mut records = revisions.last_good.iter().chain(past);
    match id {
        Some(id) => records.chain(&revisions.active).find(|record| record.id == id),
        None => records.find(|record| record.revision != module.spec.revision),
    }
}
