//! The controller of a placement's rolling update. Under any strategy, it also takes members back to an earlier snapshot.

mod plan;
mod retreat;
mod targets;
mod update;
mod writes;

use std::collections::BTreeMap;

use fleet_rules::hub::departures::confirm_placement;
use fleet_v1beta1::binding::{Binding, State};
use fleet_v1beta1::history::{Entry, History};
use fleet_v1beta1::kinds::{self, BINDINGS, RESOURCE_SNAPSHOTS, Source};
use fleet_v1beta1::placement::Placement;
use fleet_v1beta1::snapshot::{Head, PolicySnapshot};
use serde_json::Value;
use wasmfleet_sdk::{Api, Error, MetaExt, Next, Request, Result};

use crate::failure::Memo;
use crate::gate::Gate;
use crate::{Config, Step, outcomes};

pub fn reconcile(config: &Config, request: Request<Placement>) -> Result<Next> {
    let is_ours = |placement: &Placement| !placement.metadata.is_deleting() && placement.has_usable_name();
    let Some(placement) = request.object.filter(is_ours) else { return Ok(Next::wait()) };
    // A namespace's overrides may go before its placement does, and must not be taken off the bindings then.
    if placement.is_leaving(Api::all())? {
        return Ok(Next::wait());
    }
    let mut memo = Memo::read(request.memo);
    if let Some(pause) = memo.pause() {
        return Ok(pause);
    }
    let (metadata, is_external) = (&placement.metadata, placement.spec.strategy.is_external());
    // An edit's policy snapshot is written last, so the resource snapshots are then at least as new.
    let policy = PolicySnapshot::latest(&PolicySnapshot::api(metadata), metadata)?;
    let history = History::read(metadata)?;
    // The bindings are read last. The scheduler writes them before its verdict, so they are then at least as new.
    let (api, selector) = (BINDINGS.api::<Binding>(metadata), kinds::children_of(metadata));
    let cached = api.list(&selector)?;
    if !is_external && writes::spread_apply_strategy(&placement, &cached)? {
        return Ok(Next::wait());
    }
    // Before the scheduler has seen the present spec, new objects could reach a member that the same edit drops.
    let policy = policy.filter(|policy| policy.verdict(metadata).is_some() && policy.policy().validate().is_ok());
    let (Some(policy), Some(latest)) = (&policy, history.latest()) else { return Ok(memo.next(cached.len(), None)) };

    let pass =
        Pass { placement: &placement, policy, history: &history, latest, now: wasmfleet_sdk::now().0.as_second() };
    let bounds = placement.spec.strategy.rolling_update.bounds(cached.len()).ok();
    let has_waited =
        |binding: &Binding| bounds.and_then(|it| plan::ready_at(binding, it)).is_some_and(|time| time <= pass.now);
    // That write triggers the next reconcile.
    if outcomes::record_availability(&placement, policy, &history, &cached, has_waited)? {
        return Ok(memo.next(0, None));
    }
    let gate = Gate::new(config, &placement, None);
    let unasked = memo.unasked.take();
    let in_turn = |mut bindings: Vec<Binding>| {
        let first = bindings.iter().position(|it| Some(&it.spec.target_cluster) == unasked.as_ref());
        bindings.rotate_left(first.unwrap_or(0));
        bindings
    };
    let cached = in_turn(cached);
    let mut step = |bindings: &[Binding], source| match has_one_for_each_member(bindings)? {
        false => Ok(Step::Done(None)),
        true if is_external => retreat::under_runs(&pass, bindings, source),
        true => update::step(&pass, &gate, &mut memo, bindings, source),
    };
    let step = match step(&cached, Source::Cache)? {
        Step::NeedsLiveReads if pass.is_confirmed()? => step(&in_turn(api.live().list(&selector)?), Source::Server)?,
        other => other,
    };
    memo.unasked = gate.first_unasked.into_inner();
    Ok(memo.next(cached.len(), if let Step::Done(until) = step { until } else { None }))
}

/// What a reconcile goes by, beside the bindings.
struct Pass<'a> {
    placement: &'a Placement,
    policy: &'a PolicySnapshot,
    history: &'a History,
    latest: &'a Entry,
    /// In seconds since the epoch.
    now: i64,
}

impl Pass<'_> {
    /// False if the cache has yet to show an edit, a pause or an undo. Its arrival triggers another reconcile.
    fn is_confirmed(&self) -> Result<bool> {
        match confirm_placement(self.placement.kind(), &self.placement.metadata) {
            Err(outdated) if outdated.from_host().is_none() => return Ok(false),
            confirmed => confirmed?,
        }
        let cached = &self.latest.master;
        let live = RESOURCE_SNAPSHOTS.api::<Value>(cached).live().get_view::<Head>(cached.name())?;
        Ok(live.is_some_and(|live| live.metadata.annotations == cached.annotations))
    }
}

/// False while a member has a binding that is being deleted beside its successor, since they name the same Works.
fn has_one_for_each_member(bindings: &[Binding]) -> Result<bool> {
    let mut seen = BTreeMap::new();
    let mut is_settled = true;
    // One that was dropped before it was ever bound has no Works, and is about to be deleted.
    for binding in
        bindings.iter().filter(|binding| binding.was_ever_bound() || binding.spec.state != State::Unscheduled)
    {
        let member = &binding.spec.target_cluster;
        if let Some(other) = seen.insert(member, binding) {
            let both_deliver = [binding, other].iter().all(|it| it.was_ever_bound() && !it.metadata.is_deleting());
            if both_deliver {
                let names = [other, binding].map(|it| it.metadata.name());
                return Err(Error::new(format!("{member} has two bindings, {} and {}", names[0], names[1])));
            }
            is_settled = false;
        }
    }
    Ok(is_settled)
}
