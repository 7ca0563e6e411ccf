use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use wasmfleet_registry::{Registry, parse_reference};

use crate::component::Component;
use crate::output;
use crate::registries::{self, Registries};

#[derive(clap::Args)]
#[command(after_help = "It logs in as Docker would, and prints the reference with its digest, for cosign to sign.

Example:
  wasmfleet push module.wasm oci://registry.example.com/team/copier:1.2")]
pub struct Args {
    /// A component's file, or the name of a builtin module
    #[arg(value_name = "FILE|BUILTIN")]
    component: PathBuf,
    /// Where to put it
    #[arg(value_name = "oci://REF")]
    reference: String,
    #[command(flatten)]
    registries: Registries,
}

pub async fn run(args: Args) -> Result<()> {
    let reference = parse_reference(&args.reference)?;
    ensure!(reference.digest().is_none(), "push to a tag; the digest follows from the component");
    let component = Component::find(&args.component, &args.registries).await?;
    let (imports, exports) = component.load().await?.interfaces();
    let file_name = Path::new(args.component.file_stem().unwrap_or_default()).with_added_extension("wasm");
    let push = async {
        let registry =
            Registry::to_push(&reference, registries::credentials(&reference)?, &args.registries.for_user()?).await?;
        registry.push(&component.wasm, &file_name.to_string_lossy(), &imports, &exports).await
    };
    let digest = push.await.with_context(|| format!("cannot push to {}", args.reference))?;
    output::print(&format!("{}@{digest}", reference.whole()))
}
