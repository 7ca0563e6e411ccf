//! The controller of staged update runs. A run's status is its whole memory.

mod advance;
mod initialize;
mod metrics;
mod plan;
mod progress;
mod stages;
mod tasks;
#[cfg(test)]
mod tests;
mod world;

use std::time::Duration;

use fleet_rules::hub::departures::confirm_placement;
use fleet_rules::pacing;
use fleet_v1beta1::kinds::{APPROVAL_REQUESTS, Source};
use fleet_v1beta1::run::{ApprovalRequest, INITIALIZED, Run, RunState, RunStatus};
use fleet_v1beta1::snapshot::Head;
use fleet_v1beta1::{keys, stage};
use serde_json::Value;
use wasmfleet_sdk::conditions::{Stamp, Status};
use wasmfleet_sdk::{MetaExt, Next, Request, Result};

use self::advance::{Effects, advance, started_by};
pub use self::metrics::METRICS;
use self::world::World;
use crate::PAUSE_PER_MEMBER;
use crate::removals::NOT_PICKED;
use crate::target::{self, send};

pub fn reconcile(request: Request<Run>) -> Result<Next> {
    let Some(mut run) = request.object else { return Ok(Next::wait()) };
    if run.metadata.is_deleting() {
        return clean_up(&run).map(|()| Next::wait());
    }
    if run.is_finished() {
        metrics::measure(&run, &run.status);
        return Ok(Next::wait());
    }
    run.api().add_finalizer(&mut run.metadata, keys::RUN_FINALIZER)?;
    let stamp = Stamp::of(&run.metadata);
    if !progress::holds(&run.status.conditions, INITIALIZED) {
        return publish(&run, initialize::next_status(&run, &stamp)?).map(|()| Next::wait());
    }
    if run.spec.state == RunState::Initialize {
        return publish(&run, run.status.clone()).map(|()| Next::wait());
    }
    if let Some(pause) = pacing::pause(request.memo, PAUSE_PER_MEMBER) {
        return Ok(pause);
    }

    let mut world = World::read(&run, Source::Cache)?;
    if advance(&run, &world, &stamp).1.is_final {
        world = World::read(&run, Source::Server)?;
    }
    let (status, effects) = advance(&run, &world, &stamp);
    carry_out(&run, &world, &effects)?;
    publish(&run, status)?;
    let after = |deadline: &i64| Next::after(Duration::from_secs((deadline - stamp.now.0.as_second()).unsigned_abs()));
    Ok(effects.deadlines.iter().min().map_or(Next::wait(), after).with_memo(pacing::memo(world.bindings.len())))
}

/// The bindings stay as they are.
fn clean_up(run: &Run) -> Result<()> {
    if !run.metadata.has_finalizer(keys::RUN_FINALIZER) {
        return Ok(());
    }
    let api = APPROVAL_REQUESTS.api::<Value>(&run.metadata).live();
    let requests = api.list_view::<Head>(&format!("{}={}", keys::RUN, run.metadata.name()))?;
    send(requests.iter().map(|request| api.delete(&request.metadata)))?;
    run.api().remove_finalizer(&run.metadata, keys::RUN_FINALIZER)
}

/// An approval is accepted first, since that fails if it has just been withdrawn.
fn carry_out(run: &Run, world: &World, effects: &Effects) -> Result<()> {
    let requests = APPROVAL_REQUESTS.api::<ApprovalRequest>(&run.metadata);
    for request in &effects.accept {
        let mut request = (*request).clone();
        let (stamp, conditions) = (Stamp::of(&request.metadata), &mut request.status.conditions);
        stamp.set(
            conditions,
            tasks::ACCEPTED,
            Status::True,
            "ApprovalRequestApprovalAccepted",
            "It can no longer be withdrawn",
        );
        requests.replace_status(&request).send()?;
    }
    send(effects.create.iter().map(|request| requests.create(request)))?;
    let Some(placement) = &world.placement else { return Ok(()) };
    if effects.bind.iter().any(|(binding, target)| !target.is_held_by(binding)) {
        confirm_placement(placement.kind(), &placement.metadata)?;
    }
    target::bind(effects.bind.iter().map(|(binding, target)| (*binding, target)), &started_by(run))?;
    target::unbind(placement, &effects.delete, NOT_PICKED)
}

fn publish(run: &Run, status: RunStatus) -> Result<()> {
    let updated = Run { metadata: run.metadata.clone(), spec: run.spec.clone(), status };
    if !stage::say_the_same(&updated.status, &run.status) {
        run.api().replace_status(&updated).send()?;
    }
    metrics::measure(run, &updated.status);
    Ok(())
}
