use anyhow::Result;
use wasmfleet_fleet::cordon;

use crate::output;
use crate::target::Target;

#[derive(clap::Args)]
#[command(after_help = "Example:
  wasmfleet uncordon eu-1")]
pub struct Args {
    /// The MemberCluster
    member: String,
    #[command(flatten)]
    target: Target,
}

pub async fn run(Args { member, target }: Args) -> Result<()> {
    let has_changed = cordon::set(&target.announce_and_connect().await?, &member, false).await?;
    output::print(&format!("{member} is {}", if has_changed { "uncordoned" } else { "not cordoned" }))
}
