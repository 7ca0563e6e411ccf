use anyhow::{Context, Result, bail};
use wasmfleet_engine::api::{Module, PREVIEWED, Spec, Truth};
use wasmfleet_fleet::modules;

use crate::editing::Editing;
use crate::target::Target;

#[derive(clap::Args)]
#[command(after_help = "Example:
  wasmfleet promote copier")]
pub struct Args {
    /// The Module
    name: String,
    #[command(flatten)]
    editing: Editing,
    #[command(flatten)]
    target: Target,
}

pub async fn run(Args { name, editing, target }: Args) -> Result<()> {
    let modules = modules::api(&target.announce_and_connect().await?).await?;
    let module: Module = modules::existing(&modules, &name).await?;
    let revision = module
        .spec
        .candidate
        .clone()
        .with_context(|| format!("the Module {name} has no candidate; `wasmfleet deploy --shadow` sets one"))?;
    if let Some(refusal) =
        module.status.condition(PREVIEWED).filter(|previewed| previewed.status == Truth::False && module.is_observed())
    {
        bail!("the candidate of {name} does not load: {}", refusal.message);
    }
    editing.switch(&modules, &module, &Spec { revision, candidate: None, ..module.spec.clone() }).await
}
