use anyhow::{Context, Result, bail, ensure};
use fleet_v1beta1::history::Entry;
use fleet_v1beta1::keys;
use serde_json::json;
use wasmfleet_fleet::rollouts::{Placed, Rollout};

use super::{find, newest};
use crate::following::catch_up;
use crate::output;

pub async fn run(placed: &Placed<'_>, to_revision: Option<u64>) -> Result<()> {
    catch_up(placed).await?;
    let rollout = placed.read().await?;
    let (undone, destination) = plan(&rollout, to_revision)?;
    for entry in undone {
        placed.annotate(entry, json!({keys::RETURNS_TO: destination.index.to_string()})).await?;
    }
    let until = if rollout.placement.spec.strategy.is_external() {
        "a run of another snapshot"
    } else {
        "the hub's objects next change"
    };
    let (name, index) = (placed.name, destination.index);
    output::print(&format!(
        "{name} goes back to snapshot {index}, until {until}. The hub still has the change, so revert it there too"
    ))
}

/// The snapshots to undo, and the one to go back to.
fn plan(
    Rollout { placement, history, bindings, .. }: &Rollout,
    to_revision: Option<u64>,
) -> Result<(Vec<&Entry>, &Entry)> {
    if let Some(paused) = history.pause() {
        bail!("nothing is undone during a pause. {paused}");
    }
    let mut undone = vec![newest(history)?];
    if placement.spec.strategy.is_external() {
        undone =
            history.entries.iter().filter(|entry| bindings.iter().any(|it| it.is_bound_to(entry.name()))).collect();
    } else {
        ensure!(
            !undone[0].is_outdated(),
            "a change is about to get a snapshot, which would replace the undo, or else the hub's host is down. Try again shortly"
        );
    }
    let present = *undone.last().context("no member has a snapshot yet")?;
    let destination = match (to_revision, present.returns_to()) {
        (Some(index), _) => find(history, index)?,
        // Someone who has not seen the automatic rollback must not go back a second step.
        (None, Some(index)) => {
            bail!("snapshot {} has been taken back to {index} already; --to-revision goes further", present.index)
        }
        (None, None) => {
            let earlier = history.entries.iter().filter(|entry| entry.index < present.index && !entry.is_retired());
            let best = earlier.filter(|entry| entry.available_at().is_some()).max_by_key(|entry| entry.available_at());
            let index = present.index;
            best.with_context(|| {
                format!("no snapshot before {index} was available everywhere; --to-revision takes any")
            })?
        }
    };
    if let Some(why) = destination.retirement() {
        bail!("snapshot {} is not to be used. {why}", destination.index);
    }
    ensure!(
        destination.index < present.index,
        "snapshot {} is not before the present one, {}",
        destination.index,
        present.index
    );
    undone.retain(|entry| entry.index > destination.index);
    Ok((undone, destination))
}
