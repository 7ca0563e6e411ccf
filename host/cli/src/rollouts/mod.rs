//! A placement's rollout, as the hub has it.

mod progress;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use fleet_v1beta1::binding::Binding;
use fleet_v1beta1::history::{Entry, History};
use fleet_v1beta1::keys;
use fleet_v1beta1::kinds::{self, BINDINGS, PLACEMENTS, Pair, RESOURCE_SNAPSHOTS, RUNS};
use fleet_v1beta1::placement::Placement;
use fleet_v1beta1::run::Run;
use fleet_v1beta1::snapshot::{self, Head, ResourceSnapshot};
use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use wasmfleet_clusters::{Cluster, Objects};

pub use self::progress::{Progress, Verdict};
use crate::fleet_api::{self, PLACEMENT_API};
use crate::output;

pub const POLL: Duration = Duration::from_millis(500);
/// How long a rollout that has failed is followed on its way back.
const WAY_BACK: Duration = Duration::from_secs(120);
const CATCHING_UP: Duration = Duration::from_secs(5);

pub struct Rollout {
    pub placement: Placement,
    pub history: History,
    pub bindings: Vec<Binding>,
    /// The latest, if the strategy is `External`.
    pub run: Option<Run>,
}

#[derive(Deserialize)]
struct Heads {
    items: Option<Vec<Head>>,
}

/// Reads and writes what belongs to one placement.
pub struct Placed<'a> {
    pub hub: &'a Arc<Cluster>,
    pub namespace: Option<&'a str>,
    pub name: &'a str,
}

impl Placed<'_> {
    pub async fn objects(&self, kinds: Pair) -> Result<Objects> {
        let kind = if self.namespace.is_some() { kinds.namespaced } else { kinds.cluster };
        fleet_api::current(self.hub, PLACEMENT_API, kind.name, self.namespace).await
    }

    pub async fn read(&self) -> Result<Rollout> {
        let placements = self.objects(PLACEMENTS).await?;
        let Some(placement) = placements.get::<Placement>(self.name).await? else {
            let hint =
                self.namespace.map_or("; -n names a ResourcePlacement's namespace".into(), |it| format!(" in {it}"));
            let all: Vec<Placement> = placements.list().await.unwrap_or_default();
            let similar = all
                .iter()
                .filter_map(|it| it.metadata.name.as_deref())
                .find(|name| name.ends_with(&format!("-{}", self.name)));
            let hint = similar.map_or(hint, |name| format!("; there is {name}"));
            bail!("there is no {} {}{hint}", placements.resource().kind.kind, self.name);
        };
        ensure!(placement.has_usable_name(), "the name of the placement is too long for it to be rolled out");
        let mut runs: Vec<Run> = Vec::new();
        if placement.spec.strategy.is_external() {
            runs = self.objects(RUNS).await?.list().await?;
            runs.retain(|run| run.spec.placement_name == self.name);
        }
        let run = runs.into_iter().max_by_key(|run| (run.metadata.creation_timestamp.clone(), !run.is_finished()));
        // The snapshots come last, since a failure is recorded on one before any binding shows it.
        let children = kinds::children_of(&placement.metadata);
        let bindings = self.objects(BINDINGS).await?.matching(&children).list().await?;
        let heads: Heads = self.objects(RESOURCE_SNAPSHOTS).await?.matching(&children).list_metadata().await?;
        let parts: Vec<_> = heads.items.into_iter().flatten().map(|head| head.metadata).collect();
        Ok(Rollout { placement, history: History::of(&parts), bindings, run })
    }

    pub async fn contents(&self, entry: &Entry) -> Result<Vec<Value>> {
        let (snapshots, mut objects) = (self.objects(RESOURCE_SNAPSHOTS).await?, Vec::new());
        for name in snapshot::part_names(&entry.master) {
            let part: ResourceSnapshot =
                snapshots.get(&name).await?.with_context(|| format!("the snapshot {name} has gone"))?;
            objects.extend(part.spec.selected_resources);
        }
        Ok(objects)
    }

    pub async fn annotate(&self, entry: &Entry, annotations: Value) -> Result<()> {
        let patch = json!({"metadata": {"annotations": annotations}});
        let written = self.objects(RESOURCE_SNAPSHOTS).await?.merge(entry.name(), &patch).await;
        written.map(drop).with_context(|| format!("cannot write the snapshot {}", entry.name()))
    }

    /// Makes sure that the latest snapshot does not pass for current while the hub has yet to see a change. It is marked
    /// as outdated, which the hub takes back if nothing has changed.
    pub async fn catch_up(&self) -> Result<()> {
        let is_outdated = |rollout: &Rollout| rollout.history.latest().is_some_and(Entry::is_outdated);
        let rollout = self.read().await?;
        let is_rolling = !rollout.placement.spec.strategy.is_external();
        let Some(latest) = rollout.history.latest().filter(|_| is_rolling && !is_outdated(&rollout)) else {
            return Ok(());
        };
        if let Err(cause) = self.annotate(latest, json!({keys::DETECTION_TIME: Timestamp::now()})).await {
            eprintln!("warning: this may miss a change that the hub has not seen yet: {cause:#}");
        }
        let began = Instant::now();
        while is_outdated(&self.read().await?) && began.elapsed() < CATCHING_UP {
            tokio::time::sleep(POLL / 5).await;
        }
        Ok(())
    }

    pub async fn retry(&self, entry: &Entry) -> Result<()> {
        self.annotate(entry, json!({keys::FAILURE: null, keys::RETURNS_TO: null})).await
    }

    /// Prints what changes until the rollout ends. `check` can end it sooner, and is told how long nothing has changed.
    pub async fn follow(&self, check: impl Fn(&Progress, Duration) -> Result<()>) -> Result<()> {
        let (mut shown, mut changed_at, mut failed_at) = (BTreeMap::new(), Instant::now(), None);
        loop {
            let progress = Progress::of(&self.read().await?);
            let overall = match &progress.verdict {
                Verdict::Waiting(awaited) => Some((String::new(), awaited.clone())),
                _ => None,
            };
            for (member, line) in progress.members.clone().into_iter().chain(overall) {
                if shown.get(&member) != Some(&line) {
                    output::print(&if member.is_empty() { line.clone() } else { format!("  {member}: {line}") })?;
                    shown.insert(member, line);
                    changed_at = Instant::now();
                }
            }
            match &progress.verdict {
                Verdict::Done(result) => return output::print(result),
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
}
