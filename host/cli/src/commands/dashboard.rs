use anyhow::Result;
use wasmfleet_dashboard::{Dashboard, Options};

use crate::output;
use crate::signals::Stop;
use crate::target::Target;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  wasmfleet dashboard
  wasmfleet dashboard --context hub --no-open --port 8400")]
pub struct Args {
    /// Only print the address, and do not open a browser
    #[arg(long)]
    no_open: bool,
    /// The port on 127.0.0.1 [default: any that is free]
    #[arg(long)]
    port: Option<u16>,
    /// Read namespaced kinds, such as ResourcePlacements, only in this namespace
    #[arg(short, long)]
    namespace: Option<String>,
    #[command(flatten)]
    target: Target,
}

pub async fn run(Args { no_open, port, namespace, target }: Args) -> Result<()> {
    let cluster = target.connect_to_watch().await?;
    let mut stop = Stop::listen()?;
    let title = target.source().load().await?.describe();
    let namespace = namespace.filter(|name| !name.is_empty());
    let options = Options { port: port.unwrap_or(0), title, target_flags: target_flags(&target)?, namespace };
    let dashboard = Dashboard::bind(cluster, options).await?;
    target.announce("Cluster").await?;
    output::print(&dashboard.address())?;
    eprintln!(
        "The dashboard is at that address until Ctrl-C. Its token gives your view of the cluster, so keep it private."
    );
    if !no_open {
        let address = dashboard.single_use_address()?;
        // The opener may run for as long as the browser does.
        std::thread::spawn(move || {
            if let Err(cause) = open::that(address) {
                eprintln!("warning: cannot open a browser, so open the address yourself: {}", cause.kind());
            }
        });
    }
    tokio::select! {
        () = dashboard.serve() => {}
        () = stop.requested() => {}
    }
    Ok(())
}

/// Those that the user gave, for a shell in any folder.
fn target_flags(target: &Target) -> Result<String> {
    let path = target.source().path.map(std::path::absolute).transpose()?.map(|path| path.display().to_string());
    let mut flags = String::new();
    for (flag, value) in [("kubeconfig", path), ("context", target.context.clone())] {
        if let Some(value) = value {
            flags += &format!(" --{flag} {}", shlex::try_quote(&value)?);
        }
    }
    Ok(flags)
}
