use std::path::PathBuf;

use anyhow::Result;

use crate::project::{BuildOptions, Project};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  wasmfleet build
  wasmfleet build mine --target wasm32-wasip2")]
pub struct Args {
    /// The project
    #[arg(default_value = ".")]
    dir: PathBuf,
    #[command(flatten)]
    options: BuildOptions,
}

pub async fn run(args: Args) -> Result<()> {
    Project::open(&args.dir)?.build(args.options).await
}
