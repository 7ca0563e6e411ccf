//! The `wasmfleet` command line.

mod bundle;
mod commands;
mod component;
mod config;
mod document;
mod editing;
mod following;
mod hub_headers;
mod input;
mod logging;
mod module_file;
mod output;
mod permissions;
mod probes;
mod progress;
mod project;
mod registries;
mod signals;
mod target;
mod testing;
mod verdict;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tracing::Level;
use tracing_subscriber::filter::LevelFilter;

use crate::commands::{
    approve, build, dashboard, deploy, diff, drain, explain, inspect, join, migrate, new, promote, push, recordings,
    replay, rollback, rollout, run, status, test, uncordon, up, update,
};
use crate::logging::Log;

/// A Kubernetes operator whose controllers are sandboxed, hot-swappable WebAssembly components.
#[derive(Parser)]
#[command(
    name = "wasmfleet",
    version,
    after_help = "Examples:
  wasmfleet up
  wasmfleet new mine --lang go && cd mine && wasmfleet test && wasmfleet deploy
  wasmfleet --context staging status"
)]
pub struct Cli {
    // As with kubectl, these two may come before the command. clap hands them to its flags of the same names.
    #[arg(long, global = true, hide = true, value_parser = target::path_or_empty())]
    kubeconfig: Option<PathBuf>,
    #[arg(long, global = true, hide = true)]
    context: Option<String>,
    #[command(subcommand)]
    command: Command,
}

/// Exits on a mistake. A command that would ignore the cluster flags refuses them.
fn parse_command() -> Command {
    let mut cli = Cli::command();
    let matches = Cli::command().get_matches();
    let name = matches.subcommand_name().unwrap_or_default();
    for flag in ["kubeconfig", "context"] {
        let has_flag = |command: &clap::Command| command.get_arguments().any(|argument| argument.get_id() == flag);
        let takes_it = |command: &clap::Command| has_flag(command) || command.get_subcommands().any(has_flag);
        if matches.contains_id(flag) && !cli.find_subcommand(name).is_some_and(takes_it) {
            cli.error(ErrorKind::UnknownArgument, format!("{name} takes no --{flag}")).exit();
        }
    }
    Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
}

#[derive(Subcommand)]
enum Command {
    /// Run the operator
    Run(Box<run::Args>),
    /// Start a local fleet of real control planes, until Ctrl-C
    Up(up::Args),
    /// Register a member with the hub, and make its credentials
    Join(join::Args),
    /// Read a KubeFleet hub or member, and show the chart values and the first writes of a takeover
    Migrate(migrate::Args),
    /// Keep new placements off a member, and evict those that it has, within their disruption budgets
    Drain(drain::Args),
    /// Let placements pick a drained member again
    Uncordon(uncordon::Args),
    /// Let a staged update run go past an approval
    Approve(approve::Args),
    /// Follow, undo, pause or resume a placement's rollout
    Rollout(rollout::Args),
    /// Write a project for a controller or a policy
    New(new::Args),
    /// Build a project into module.wasm
    Build(build::Args),
    /// Replace a project's copy of the SDK with this release's
    Update(update::Args),
    /// Run a project's cases on a real local control plane, with and without injected faults
    Test(test::Args),
    /// Install a component as a Module, or swap a Module's code, and wait until it serves
    Deploy(deploy::Args),
    /// Show what a Module's candidate would do differently
    Diff(diff::Args),
    /// Make a Module's candidate its active revision
    Promote(promote::Args),
    /// Set a Module back to an earlier revision
    Rollback(rollback::Args),
    /// Upload a component to an OCI registry
    Push(push::Args),
    /// Show whether the Modules, members and placements are well, and if not, where and why
    Status(status::Args),
    /// Serve a live, read-only page of the fleet on this machine, until Ctrl-C
    Dashboard(dashboard::Args),
    /// Show a component's controllers and policies, the permissions that it wants, and its CRDs
    Inspect(inspect::Args),
    /// Show a key's recent reconciles: what triggered each, what it did, and what the key now waits for
    Explain(explain::Args),
    /// List or save the reconciles that a Module has recorded
    Recordings(recordings::Args),
    /// Run a recorded reconcile again offline, with the same code or another build
    Replay(replay::Args),
    /// Print a shell's completion script
    #[command(after_help = "Examples:\n  source <(wasmfleet completions bash)\n  wasmfleet completions fish | source")]
    Completions { shell: clap_complete::Shell },
    /// Compile the builtin modules for every CPU of this architecture, for `run --precompiled-dir`
    #[command(after_help = "Example:\n  wasmfleet precompile image/precompiled")]
    Precompile {
        /// Where to write the native code
        dir: PathBuf,
    },
    #[command(name = wasmfleet_sandbox::COMPILE_COMMAND, hide = true)]
    Compile,
}

pub fn main() -> ExitCode {
    let result = match parse_command() {
        Command::Compile => return wasmfleet_sandbox::compile_stdin(),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "wasmfleet", &mut script);
            output::write(&String::from_utf8_lossy(&script))
        }
        Command::Precompile { dir } => bundle::precompile(&dir),
        Command::Run(args) => {
            let log = args.log();
            execute(log.clone(), async {
                if let Err(cause) = wasmfleet_clusters::raise_open_file_limit() {
                    tracing::warn!(%cause, "cannot raise the limit on open files");
                }
                run::run(*args, log.modules).await
            })
        }
        Command::Up(args) => execute(Log::at(Level::ERROR), up::run(args)),
        Command::Join(args) => execute(Log::at(Level::ERROR), join::run(args)),
        // A dry run's failures are in the report.
        Command::Migrate(args) => execute(Log::at(LevelFilter::OFF), migrate::run(args)),
        Command::Drain(args) => execute(Log::at(Level::ERROR), drain::run(args)),
        Command::Uncordon(args) => execute(Log::at(Level::ERROR), uncordon::run(args)),
        Command::Approve(args) => execute(Log::at(Level::ERROR), approve::run(args)),
        Command::Rollout(args) => execute(Log::at(Level::ERROR), rollout::run(args)),
        Command::New(args) => execute(Log::at(Level::ERROR), new::run(args)),
        Command::Build(args) => execute(Log::at(Level::ERROR), build::run(args)),
        Command::Update(args) => execute(Log::at(Level::ERROR), update::run(args)),
        Command::Explain(args) => execute(Log::at(Level::ERROR), explain::run(args)),
        Command::Recordings(args) => execute(Log::at(Level::ERROR), recordings::run(args)),
        Command::Replay(args) => execute(Log::at(Level::ERROR), replay::run(args)),
        // What a guest logs is shown with the case that fails.
        Command::Test(args) => execute(Log::at(LevelFilter::OFF), test::run(args)),
        Command::Deploy(args) => execute(Log::at(Level::ERROR), deploy::run(args)),
        Command::Diff(args) => execute(Log::at(Level::ERROR), diff::run(args)),
        Command::Promote(args) => execute(Log::at(Level::ERROR), promote::run(args)),
        Command::Rollback(args) => execute(Log::at(Level::ERROR), rollback::run(args)),
        Command::Push(args) => execute(Log::at(Level::ERROR), push::run(args)),
        Command::Status(args) => execute(Log::at(Level::ERROR), status::run(args)),
        Command::Dashboard(args) => execute(Log::at(Level::ERROR), dashboard::run(args)),
        Command::Inspect(args) => execute(Log::at(Level::ERROR), inspect::run(args)),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", output::printable(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

fn execute(log: Log, command: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    log.start();
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(command);
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_timeout(std::time::Duration::from_secs(1));
    result
}
