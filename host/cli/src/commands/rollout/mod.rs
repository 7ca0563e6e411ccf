//! These commands write only to the hub's own snapshots, so none conflicts with a tool that syncs from Git.

mod history;
mod undo;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use fleet_v1beta1::history::{Entry, History};
use fleet_v1beta1::keys;
use serde_json::json;
use wasmfleet_fleet::rollouts::{Placed, Progress, Verdict};

use crate::following::{catch_up, follow};
use crate::target::Target;
use crate::{input, output};

/// As in kubectl, the name may have one of these before it.
const KINDS: [&str; 5] = ["placement/", "crp/", "rp/", "clusterresourceplacement/", "resourceplacement/"];

#[derive(clap::Args)]
#[command(after_help = "Examples:
  wasmfleet rollout status guestbook
  wasmfleet rollout undo web -n shop --to-revision 3")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Args)]
struct Named {
    /// The placement
    name: String,
    /// The namespace of a ResourcePlacement. Without it, the placement is a ClusterResourcePlacement
    #[arg(short, long)]
    namespace: Option<String>,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Follow the rollout until it ends, and exit 1 if it fails
    Status {
        #[command(flatten)]
        placement: Named,
        /// Fail if it has not ended after this long
        #[arg(long, value_name = "DURATION", value_parser = input::period)]
        timeout: Option<Duration>,
        /// With false, show where it stands and fail unless it is done
        #[arg(short, long, value_name = "BOOL", action = clap::ArgAction::Set, num_args = 0..=1, require_equals = true)]
        #[arg(default_value_t = true, default_missing_value = "true")]
        watch: bool,
    },
    /// List the snapshots, and what has become of each
    History {
        #[command(flatten)]
        placement: Named,
        /// List this snapshot's objects, and how they differ from the one before
        #[arg(long, value_name = "INDEX")]
        revision: Option<u64>,
    },
    /// Take the members back to an earlier snapshot, until the hub's objects next change
    Undo {
        #[command(flatten)]
        placement: Named,
        /// The snapshot [default: the last before the present one that was available everywhere]
        #[arg(long, value_name = "INDEX")]
        to_revision: Option<u64>,
    },
    /// Change no further member, and stop the deadline
    Pause(Named),
    /// Go on after a pause
    Resume(Named),
    /// Allow a snapshot again that has failed or was undone
    Retry {
        #[command(flatten)]
        placement: Named,
        /// The snapshot [default: the latest]
        #[arg(long, value_name = "INDEX")]
        revision: Option<u64>,
    },
}

pub async fn run(Args { action }: Args) -> Result<()> {
    let (Action::Status { placement, .. }
    | Action::History { placement, .. }
    | Action::Undo { placement, .. }
    | Action::Pause(placement)
    | Action::Resume(placement)
    | Action::Retry { placement, .. }) = &action;
    let only_reads = matches!(action, Action::Status { .. } | Action::History { .. });
    let target = &placement.target;
    let hub = if only_reads { target.connect() } else { target.announce_and_connect().await? };
    let name = KINDS.iter().find_map(|kind| placement.name.strip_prefix(kind)).unwrap_or(&placement.name);
    ensure!(
        !name.is_empty() && !name.contains('/'),
        "{name:?} names no placement; give its name alone, and its namespace with -n"
    );
    let placed = Placed { hub: &hub, namespace: placement.namespace.as_deref(), name };
    match action {
        Action::Status { timeout, watch, .. } => {
            status(&placed, if watch { timeout } else { Some(Duration::ZERO) }).await
        }
        Action::History { revision, .. } => history::show(&placed, revision).await,
        Action::Undo { to_revision, .. } => undo::run(&placed, to_revision).await,
        Action::Pause(_) => pause(&placed).await,
        Action::Resume(_) => resume(&placed).await,
        Action::Retry { revision, .. } => retry(&placed, revision).await,
    }
}

async fn status(placed: &Placed<'_>, timeout: Option<Duration>) -> Result<()> {
    let began = Instant::now();
    catch_up(placed).await?;
    let check = |progress: &Progress, _| match &progress.verdict {
        Verdict::Waiting(awaited) | Verdict::GoingBack(awaited) if timeout.is_some_and(|it| began.elapsed() >= it) => {
            let first = progress.members.iter().find(|(_, line)| !line.ends_with(", available"));
            let cause = first.map(|(member, line)| format!(". On {member}: {line}")).unwrap_or_default();
            bail!("the rollout has not ended. {awaited}{cause}")
        }
        _ => Ok(()),
    };
    follow(placed, check).await
}

fn find(history: &History, index: u64) -> Result<&Entry> {
    let known = || history.entries.iter().map(|entry| entry.index.to_string()).collect::<Vec<_>>().join(", ");
    history
        .at(&index.to_string())
        .with_context(|| format!("the placement has no snapshot {index}; it has [{}]", known()))
}

fn newest(history: &History) -> Result<&Entry> {
    history.entries.last().context("the placement has no snapshot yet")
}

async fn pause(placed: &Placed<'_>) -> Result<()> {
    let history = placed.read().await?.history;
    if history.pause().is_some() {
        return output::print(&format!("{} is paused already", placed.name));
    }
    placed.annotate(newest(&history)?, json!({keys::PAUSED: "true"})).await?;
    output::print(&format!("{} is paused", placed.name))
}

async fn resume(placed: &Placed<'_>) -> Result<()> {
    let history = placed.read().await?.history;
    for entry in history.paused() {
        placed.annotate(entry, json!({keys::PAUSED: null})).await?;
    }
    let state = if history.pause().is_some() { "is resumed" } else { "is not paused" };
    let retired = history.latest().and_then(Entry::retirement).map(|why| format!(". {why}"));
    output::print(&format!("{} {state}{}", placed.name, retired.unwrap_or_default()))
}

async fn retry(placed: &Placed<'_>, revision: Option<u64>) -> Result<()> {
    let rollout = placed.read().await?;
    let entry = revision.map_or_else(|| newest(&rollout.history), |index| find(&rollout.history, index))?;
    ensure!(entry.is_retired(), "snapshot {} has neither failed nor been undone", entry.index);
    placed.retry(entry).await?;
    let sequel = match rollout.history.latest() {
        _ if rollout.placement.spec.strategy.is_external() => "may be rolled out by a new run",
        Some(latest) if latest.index == entry.index => "is tried again",
        _ => "may be gone back to",
    };
    output::print(&format!("Snapshot {} of {} {sequel}", entry.index, placed.name))
}
