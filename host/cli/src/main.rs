//! The `wasmfleet` binary.

mod bundle;
mod commands;
mod component;
mod editing;
mod input;
mod output;
mod overview;
mod probes;
mod registries;
mod signals;
mod target;

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::commands::{deploy, diff, inspect, join, promote, push, rollback, run, status, up};

/// A Kubernetes operator whose controllers are sandboxed, hot-swappable WebAssembly components.
#[derive(Parser)]
#[command(name = "wasmfleet", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the operator
    Run(Box<run::Args>),
    /// Start a local fleet of real control planes, until Ctrl-C
    Up(up::Args),
    /// Register a member with the hub, and make its credentials
    Join(join::Args),
    /// Install a component as a Module, or swap a Module's code, and wait for the verdict
    Deploy(deploy::Args),
    /// Show what a Module's candidate would do differently
    Diff(diff::Args),
    /// Make a Module's candidate its active revision
    Promote(promote::Args),
    /// Set a Module back to an earlier revision
    Rollback(rollback::Args),
    /// Upload a component to an OCI registry
    Push(push::Args),
    /// Show the Modules of a cluster, and what they look after
    Status(status::Args),
    /// Show a component's controllers and policies, the permissions that it wants, and its CRDs
    Inspect(inspect::Args),
    #[command(name = wasmfleet_sandbox::COMPILE_COMMAND, hide = true)]
    Compile,
}

fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Compile => return wasmfleet_sandbox::compile_stdin(),
        Command::Run(args) => execute(args.log_level, run::run(*args)),
        Command::Up(args) => execute(Level::ERROR, up::run(args)),
        Command::Join(args) => execute(Level::ERROR, join::run(args)),
        Command::Deploy(args) => execute(Level::ERROR, deploy::run(args)),
        Command::Diff(args) => execute(Level::ERROR, diff::run(args)),
        Command::Promote(args) => execute(Level::ERROR, promote::run(args)),
        Command::Rollback(args) => execute(Level::ERROR, rollback::run(args)),
        Command::Push(args) => execute(Level::ERROR, push::run(args)),
        Command::Status(args) => execute(Level::ERROR, status::run(args)),
        Command::Inspect(args) => execute(Level::ERROR, inspect::run(args)),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", output::printable(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

fn execute(log_level: Level, command: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    // Libraries stay silent: what matters of their errors comes back as ours, and their lines could hold credentials.
    let ours = Targets::new().with_target("wasmfleet", log_level).with_target("guest", log_level);
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .with_target(false);
    tracing_subscriber::registry().with(lines).with(ours).init();

    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(command);
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_timeout(std::time::Duration::from_secs(1));
    result
}
