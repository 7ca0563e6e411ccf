//! The controller of staged update runs. A run's status holds all of its progress.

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

use std::collections::BTreeSet;

use fleet_rules::hub::departures::confirm_placement;
use fleet_v1beta1::binding::Binding;
use fleet_v1beta1::kinds::{APPROVAL_REQUESTS, Source};
use fleet_v1beta1::rollback::Terms;
use fleet_v1beta1::run::{ApprovalRequest, INITIALIZED, PROGRESSING, Run, RunState, RunStatus};
use fleet_v1beta1::snapshot::Head;
use fleet_v1beta1::{keys, stage};
use serde_json::Value;
use wasmfleet_sdk::conditions::{self, Stamp, Status};
use wasmfleet_sdk::{MetaExt, Next, Request, Result};

use self::advance::{Effects, advance, started_by};
pub use self::metrics::METRICS;
use self::world::World;
use crate::failure::Memo;
use crate::gate::{Answer, Done, Gate, HOLD_WORDS};
use crate::removals::NOT_PICKED;
use crate::target::{self, Notice, send};
use crate::{Config, Step, outcomes};

pub fn reconcile(config: &Config, request: Request<Run>) -> Result<Next> {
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
    let mut memo = Memo::read(request.memo);
    if let Some(pause) = memo.pause() {
        return Ok(pause);
    }
    let world = World::read(&run, Source::Cache)?;
    let (members, placement) = (world.bindings.len(), world.placement.clone());
    let gate = placement.as_ref().map(|placement| Gate::new(config, placement, Some(run.metadata.name())));
    let mut step = |world, source| step(&run, world, gate.as_ref(), &mut memo, source);
    let step = match step(world, Source::Cache)? {
        Step::NeedsLiveReads => step(World::read(&run, Source::Server)?, Source::Server)?,
        done => done,
    };
    Ok(memo.next(members, if let Step::Done(until) = step { until } else { None }))
}

fn step(run: &Run, mut world: World, gate: Option<&Gate>, memo: &mut Memo, source: Source) -> Result<Step> {
    let stamp = Stamp::of(&run.metadata);
    let owners: Vec<_> = [&run.metadata].into_iter().chain(world.placement.iter().map(|it| &it.metadata)).collect();
    let terms = Terms::of(&owners);
    let obstacle = world.history.pause().or(terms.clone().err().map(|cause| format!("It waits, since {cause}")));
    let waiting = conditions::find(&run.status.conditions, PROGRESSING).filter(|it| it.message.starts_with(HOLD_WORDS));
    let shown = waiting.map(|it| it.message.as_str());
    let ask = |binding: &Binding, snapshot: &str, done: &[Done]| match (&obstacle, gate) {
        (Some(message), _) => Answer::retry(message.clone(), stamp.now.0.as_second()),
        (None, Some(gate)) => gate.ask(binding, snapshot, done).steady(shown),
        (None, None) => Answer::retry("It has no placement".into(), stamp.now.0.as_second()),
    };
    let terms = terms.unwrap_or_default();
    let snapshot = world.history.at(run.resource_index());
    let mut failure = None;
    if let (Some(placement), Some(snapshot)) = (&world.placement, snapshot) {
        let updates = run.status.stages_status.iter().flat_map(|stage| &stage.clusters);
        let started: BTreeSet<_> = updates.filter(|it| !it.conditions.is_empty()).map(|it| &it.cluster_name).collect();
        let is_changed = |it: &&Binding| it.is_bound_to(snapshot.name()) && started.contains(&it.spec.target_cluster);
        let can_fail = obstacle.is_none() && world.failure.is_none();
        let changed: Vec<_> = world.bindings.iter().filter(|binding| can_fail && is_changed(binding)).collect();
        failure = memo.find_failure(&placement.metadata, &changed, terms.deadline)?.map(|(_, cause)| cause);
    }
    if let Some(cause) = failure.or_else(|| advance(run, &world, &stamp, &ask).1.refusal) {
        match (&world.placement, snapshot) {
            _ if source == Source::Cache => return Ok(Step::NeedsLiveReads),
            // The record triggers the next reconcile, which fails the run by it.
            (Some(placement), Some(snapshot)) if snapshot.available_at().is_none() => {
                return outcomes::record_failure(placement, &world.history, snapshot, &cause, terms)
                    .map(|()| Step::Done(None));
            }
            _ => world.failure = Some(format!("The run failed: {cause}")),
        }
    }
    let (status, effects) = advance(run, &world, &stamp, &ask);
    if effects.is_final && source == Source::Cache {
        return Ok(Step::NeedsLiveReads);
    }
    carry_out(run, &world, &effects)?;
    publish(run, status)?;
    Ok(Step::Done(effects.deadlines.into_iter().min()))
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
    target::bind(effects.bind.iter().map(|(binding, target)| (*binding, target)), &Notice::started(started_by(run)))?;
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
