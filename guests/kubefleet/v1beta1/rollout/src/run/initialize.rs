//! Fixing a run's members, resource snapshot and overrides, before it changes anything.

use fleet_v1beta1::kinds::{RESOURCE_SNAPSHOTS, RUN_STRATEGIES, Source};
use fleet_v1beta1::run::{AWAITS_SNAPSHOT, INITIALIZED, Run, RunStatus, RunStrategy};
use fleet_v1beta1::snapshot::{self, Head};
use serde_json::Value;
use wasmfleet_sdk::conditions::{Stamp, Status};
use wasmfleet_sdk::{ObjectMeta, Result};

use super::plan;
use super::world::{Obstacle, World};
use crate::overrides::{Found, Overrides};

enum Attempt {
    Planned(Box<RunStatus>),
    NeedsSnapshot,
    Hindered(Obstacle),
}

pub fn next_status(run: &Run, stamp: &Stamp) -> Result<RunStatus> {
    // The cache is asked first, since only its reads trigger the next attempt.
    let attempt = match attempt(run, Source::Cache)? {
        waiting @ (Attempt::NeedsSnapshot | Attempt::Hindered(Obstacle::Passing(_))) => waiting,
        _ => attempt(run, Source::Server)?,
    };
    let (mut status, holds, reason, message) = match attempt {
        Attempt::Planned(status) => {
            (*status, Status::True, "UpdateRunInitializedSuccessfully", "The plan is made".into())
        }
        Attempt::NeedsSnapshot => (
            run.status.clone(),
            Status::Unknown,
            AWAITS_SNAPSHOT,
            "fleet-placement has yet to take a snapshot of the objects".into(),
        ),
        Attempt::Hindered(Obstacle::Fatal(cause)) => return Ok(RunStatus::refused(&cause, stamp)),
        Attempt::Hindered(Obstacle::InvalidPlacement(cause)) if run.resource_index().is_empty() => {
            return Ok(RunStatus::refused(&cause, stamp));
        }
        Attempt::Hindered(Obstacle::Passing(cause) | Obstacle::InvalidPlacement(cause)) => {
            (run.status.clone(), Status::Unknown, "UpdateRunInitializing", cause)
        }
    };
    stamp.set(&mut status.conditions, INITIALIZED, holds, reason, &message);
    Ok(status)
}

fn attempt(run: &Run, source: Source) -> Result<Attempt> {
    let fatal = |cause| Ok(Attempt::Hindered(Obstacle::Fatal(cause)));
    let world = World::read(run, source)?;
    let name = &run.spec.staged_rollout_strategy_name;
    let strategy: Option<RunStrategy> = if name.is_empty() || name.contains('/') {
        None
    } else {
        source.of(RUN_STRATEGIES.api(&run.metadata)).get(name)?
    };
    let mut status = match plan::make(run, &world, strategy.map(|strategy| strategy.spec)) {
        Ok(status) => status,
        Err(obstacle) => return Ok(Attempt::Hindered(obstacle)),
    };
    let index = match run.resource_index() {
        "" => return Ok(Attempt::NeedsSnapshot),
        given => match given.parse::<u64>() {
            Ok(index) => index.to_string(),
            Err(_) => return fatal(format!("The resourceSnapshotIndex {given:?} is not a number from 0 up")),
        },
    };
    let Some(master) = whole_snapshot(run, &index, source)? else {
        return fatal(format!("The placement has no resource snapshot of the index {index}"));
    };
    let placement = ObjectMeta {
        name: Some(run.spec.placement_name.clone()),
        namespace: run.metadata.namespace.clone(),
        ..Default::default()
    };
    let overrides = match Overrides::find(&placement, &master, source)? {
        Found::Settled(overrides) => overrides,
        Found::Unsettled(name) => {
            return Ok(Attempt::Hindered(Obstacle::Passing(format!(
                "The override {name} has no snapshot of its present spec yet"
            ))));
        }
        Found::Unusable(cause) => return fatal(format!("It cannot begin, as {cause}")),
    };
    for update in status.stages_status.iter_mut().flat_map(|stage| &mut stage.clusters) {
        update.overrides = overrides.names_for(&world.members[&update.cluster_name]);
    }
    status.resource_snapshot_index_used = index;
    Ok(Attempt::Planned(Box::new(status)))
}

fn whole_snapshot(run: &Run, index: &str, source: Source) -> Result<Option<ObjectMeta>> {
    let api = source.of(RESOURCE_SNAPSHOTS.api::<Value>(&run.metadata));
    let Some(Head { metadata }) = api.get_view(&snapshot::part_name(&run.spec.placement_name, index, 0))? else {
        return Ok(None);
    };
    for name in &snapshot::part_names(&metadata)[1..] {
        if api.get_view::<Head>(name)?.is_none() {
            return Ok(None);
        }
    }
    Ok(Some(metadata))
}
