//! A placement's rollout, as the hub has it.

mod progress;

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use fleet_v1beta1::binding::Binding;
use fleet_v1beta1::history::{Entry, History};
use fleet_v1beta1::keys;
use fleet_v1beta1::kinds::{self, BINDINGS, PLACEMENTS, Pair, RESOURCE_SNAPSHOTS, RUNS};
use fleet_v1beta1::placement::Placement;
use fleet_v1beta1::run::Run;
use fleet_v1beta1::snapshot::{self, Head, ResourceSnapshot};
use serde::Deserialize;
use serde_json::{Value, json};
use wasmfleet_clusters::{Cluster, Objects};

pub use self::progress::{Progress, Verdict};
use crate::api::{self, PLACEMENT_API};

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
        api::current(self.hub, PLACEMENT_API, kind.name, self.namespace).await
    }

    pub async fn read(&self) -> Result<Rollout> {
        let placements = self.objects(PLACEMENTS).await?;
        let Some(placement) = placements.get::<Placement>(self.name).await? else {
            let hint =
                self.namespace.map_or("; -n names a ResourcePlacement's namespace".into(), |it| format!(" in {it}"));
            let similar = api::similar(&placements, self.name).await;
            let hint = if similar.is_empty() { hint } else { similar };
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

    pub async fn retry(&self, entry: &Entry) -> Result<()> {
        self.annotate(entry, json!({keys::FAILURE: null, keys::RETURNS_TO: null})).await
    }
}
