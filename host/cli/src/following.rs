//! Waiting for a placement's rollout.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use fleet_v1beta1::history::Entry;
use fleet_v1beta1::keys;
use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use wasmfleet_fleet::rollouts::{Placed, Progress, Rollout, Verdict};

use crate::output;
use crate::progress::Step;

pub const POLL: Duration = Duration::from_millis(500);
/// How long a rollout that has failed is followed on its way back.
const WAY_BACK: Duration = Duration::from_secs(120);
const CATCHING_UP: Duration = Duration::from_secs(5);

/// Makes sure that the latest snapshot does not pass for current while the hub has yet to see a change. It is marked
/// as outdated, which the hub takes back if nothing has changed.
pub async fn catch_up(placed: &Placed<'_>) -> Result<()> {
    let is_outdated = |rollout: &Rollout| rollout.history.latest().is_some_and(Entry::is_outdated);
    let rollout = placed.read().await?;
    let is_rolling = !rollout.placement.spec.strategy.is_external();
    let Some(latest) = rollout.history.latest().filter(|_| is_rolling && !is_outdated(&rollout)) else {
        return Ok(());
    };
    if let Err(cause) = placed.annotate(latest, json!({keys::DETECTION_TIME: Timestamp::now()})).await {
        eprintln!("warning: this may miss a change that the hub has not seen yet: {cause:#}");
    }
    let began = Instant::now();
    while is_outdated(&placed.read().await?) && began.elapsed() < CATCHING_UP {
        tokio::time::sleep(POLL / 5).await;
    }
    Ok(())
}

/// Prints what changes until the rollout ends. `check` can end it sooner, and is told how long nothing has changed.
pub async fn follow(placed: &Placed<'_>, check: impl Fn(&Progress, Duration) -> Result<()>) -> Result<()> {
    let (mut shown, mut changed_at, mut failed_at) = (BTreeMap::new(), Instant::now(), None);
    let step = Step::begin(&format!("Rolling out {}", placed.name));
    loop {
        let progress = Progress::of(&placed.read().await?);
        let overall = match &progress.verdict {
            Verdict::Waiting(awaited) => Some((String::new(), awaited.clone())),
            _ => None,
        };
        for (member, line) in progress.members.clone().into_iter().chain(overall) {
            if shown.get(&member) != Some(&line) {
                let text = if member.is_empty() { line.clone() } else { format!("  {member}: {line}") };
                step.pausing(|| output::print(&text))?;
                shown.insert(member, line);
                changed_at = Instant::now();
            }
        }
        match &progress.verdict {
            Verdict::Done(result) => return step.pausing(|| output::print(result)),
            Verdict::Failed(cause) => bail!("{cause}"),
            Verdict::GoingBack(cause) => {
                let has_time = failed_at.get_or_insert_with(Instant::now).elapsed() < WAY_BACK;
                ensure!(
                    has_time && check(&progress, changed_at.elapsed()).is_ok(),
                    "not every member is back yet. {cause}"
                );
            }
            Verdict::Waiting(_) => check(&progress, changed_at.elapsed())?,
        }
        tokio::time::sleep(POLL).await;
    }
}
