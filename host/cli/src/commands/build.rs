use std::path::PathBuf;

use anyhow::Result;

use crate::project::{Project, RustTarget};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  wasmfleet build
  wasmfleet build mine --target wasm32-wasip2")]
pub struct Args {
    /// The project
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// For Rust. The default is the first of these that is installed
    #[arg(long)]
    target: Option<RustTarget>,
}

pub async fn run(args: Args) -> Result<()> {
    Project::open(&args.dir)?.build(args.target).await
}
