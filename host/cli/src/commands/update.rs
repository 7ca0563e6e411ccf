use std::path::PathBuf;

use anyhow::{Result, bail};

use crate::output;
use crate::project::{Project, SdkCopy};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  wasmfleet update
  wasmfleet update copier --check")]
pub struct Args {
    /// The project
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Change nothing, and exit 1 if the SDK is not this release's
    #[arg(long)]
    check: bool,
}

pub async fn run(Args { dir, check }: Args) -> Result<()> {
    let sdk = SdkCopy::of(&Project::open(&dir)?)?;
    let differing = sdk.differing();
    if differing.is_empty() {
        return output::print("The SDK is up to date.");
    }
    if check {
        let names: String = differing.iter().map(|name| format!("\n  sdk/{}", name.display())).collect();
        bail!("these files differ from this release's SDK, and `wasmfleet update` replaces them:{names}");
    }
    let done = match sdk.replace()? {
        Some(old) => format!("Updated the SDK. The old one is in {}", old.display()),
        None => "Added the SDK".into(),
    };
    output::print(&format!(
        "{done}. Next:\n  {}wasmfleet test",
        if sdk.needs_tidying() { "go mod tidy\n  " } else { "" },
    ))
}
