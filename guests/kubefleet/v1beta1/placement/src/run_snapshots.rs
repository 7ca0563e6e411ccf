//! The controller that cuts a resource snapshot for each staged run that asks for one.

use fleet_rules::hub::authorship::Authors;
use fleet_v1beta1::kinds::{PLACEMENTS, Source};
use fleet_v1beta1::placement::Placement;
use fleet_v1beta1::run::{AWAITS_SNAPSHOT, INITIALIZED, Run, RunStatus};
use wasmfleet_sdk::conditions::{self, Stamp};
use wasmfleet_sdk::{Api, Error, MetaExt, Next, Request, Result};

use crate::config::{Config, Pacing};
use crate::resource_snapshots::Encoded;
use crate::survey::{self, Survey};

pub fn reconcile(config: &Config, request: Request<Run>) -> Result<Next> {
    let is_asking = |run: &Run| {
        conditions::find(&run.status.conditions, INITIALIZED).is_some_and(|it| it.reason == AWAITS_SNAPSHOT)
            && run.resource_index().is_empty()
            && !run.metadata.is_deleting()
    };
    let Some(mut run) = request.object.filter(is_asking) else { return Ok(Next::wait()) };
    // The run's own controller reports a placement that will not do.
    let placement: Option<Placement> = PLACEMENTS.api(&run.metadata).live().get(&run.spec.placement_name)?;
    let Some(placement) = placement.filter(|it| it.spec.strategy.is_external()) else { return Ok(Next::wait()) };
    if placement.is_leaving(Api::all())? {
        return Ok(Next::wait());
    }
    match cut(config, &placement) {
        Ok(index) => run.status.resource_snapshot_index_used = index,
        Err(error) if survey::is_invalid(&error) => {
            let cause = format!("The placement's objects cannot be selected: {error}");
            run.status = RunStatus::refused(&cause, &Stamp::of(&run.metadata));
        }
        Err(error) => {
            if !error.is_conflict() {
                run.api().warning(&run.metadata, "SnapshotDelayed", &error.to_string());
            }
            return Err(error);
        }
    }
    run.api().replace_status(&run).send().map(|()| Next::wait())
}

/// Every read is live, or a run that follows an edit at once could roll out what was there before.
fn cut(config: &Config, placement: &Placement) -> Result<String> {
    let Survey { resources, draft, .. } = Survey::take(config, placement, &Authors::from_memo(None), Source::Server)?;
    Error::gather(draft.unconfirmed.clone())?;
    let current = resources.ensure(&Encoded::new(&draft)?, Pacing::default())?;
    draft.announce_removals(placement, &current.index);
    Ok(current.index)
}
