//! The controller of a placement's rolling update.

mod plan;
mod writes;

use std::collections::BTreeMap;
use std::time::Duration;

use fleet_rules::hub::departures::confirm_placement;
use fleet_rules::pacing;
use fleet_v1beta1::binding::{Binding, State};
use fleet_v1beta1::keys;
use fleet_v1beta1::kinds::{self, BINDINGS, MEMBERS, RESOURCE_SNAPSHOTS, Source};
use fleet_v1beta1::placement::Placement;
use fleet_v1beta1::snapshot::{self, Head, PolicySnapshot};
use serde_json::Value;
use wasmfleet_sdk::{Api, Error, MetaExt, Metadata, Next, ObjectMeta, Request, Result};

use self::plan::Inputs;
use crate::PAUSE_PER_MEMBER;
use crate::overrides::{Found, Overrides};
use crate::removals::Removals;
use crate::target::Target;

pub fn reconcile(request: Request<Placement>) -> Result<Next> {
    let is_ours = |placement: &Placement| {
        !placement.metadata.is_deleting() && !placement.spec.strategy.is_external() && placement.has_usable_name()
    };
    let Some(placement) = request.object.filter(is_ours) else { return Ok(Next::wait()) };
    // A namespace's overrides may go before its placement does, and must not be taken off the bindings then.
    if placement.is_leaving(Api::all())? {
        return Ok(Next::wait());
    }
    if let Some(pause) = pacing::pause(request.memo, PAUSE_PER_MEMBER) {
        return Ok(pause);
    }
    // The bindings are read last. The scheduler writes them before its verdict, so they are then at least as new.
    let wanted = wanted(&placement)?;
    let (api, selector) = (BINDINGS.api::<Binding>(&placement.metadata), kinds::children_of(&placement.metadata));
    let cached = api.list(&selector)?;
    let memo = pacing::memo(cached.len());
    if writes::spread_apply_strategy(&placement, &cached)? {
        return Ok(Next::wait());
    }
    let Some(wanted) = wanted else { return Ok(Next::wait().with_memo(memo)) };
    let step = match step(&placement, &wanted, &cached, Source::Cache)? {
        Step::NeedsLiveReads => step(&placement, &wanted, &api.live().list(&selector)?, Source::Server)?,
        done => done,
    };
    Ok(match step {
        Step::Done(Some(seconds)) => Next::after(Duration::from_secs(seconds.unsigned_abs())).with_memo(memo),
        _ => Next::wait().with_memo(memo),
    })
}

/// The snapshots that the bindings are to have.
struct Wanted {
    policy: PolicySnapshot,
    master: ObjectMeta,
}

/// None until both are complete, and the scheduler has seen the present spec. Before that, new objects could reach a
/// member that the same edit drops.
fn wanted(placement: &Placement) -> Result<Option<Wanted>> {
    let metadata = &placement.metadata;
    // An edit's policy snapshot is written last, so the resource snapshots are then at least as new.
    let policy = PolicySnapshot::latest(&PolicySnapshot::api(metadata), metadata)?;
    let parts = RESOURCE_SNAPSHOTS
        .api::<Value>(metadata)
        .wake_on(&["/metadata/labels", "/metadata/annotations"])
        .list_view::<Head>(&kinds::children_of(metadata))?;
    let masters: Vec<_> = parts.iter().filter(|part| part.metadata.label(keys::IS_LATEST) == Some("true")).collect();
    let [Head { metadata: master }] = masters[..] else { return Ok(None) };
    let is_whole =
        snapshot::part_names(master).iter().all(|name| parts.iter().any(|part| part.metadata.name() == name));
    let policy =
        policy.filter(|policy| is_whole && policy.verdict(metadata).is_some() && policy.policy().validate().is_ok());
    Ok(policy.map(|policy| Wanted { policy, master: master.clone() }))
}

enum Step {
    NeedsLiveReads,
    /// With the seconds until the first unavailable period ends.
    Done(Option<i64>),
}

fn step(placement: &Placement, wanted: &Wanted, bindings: &[Binding], source: Source) -> Result<Step> {
    if !has_one_for_each_member(bindings)? {
        return Ok(Step::Done(None));
    }
    let refuse = |cause: &str| writes::refuse_all(bindings, wanted.master.name(), cause).map(|()| Step::Done(None));
    let picked = || bindings.iter().filter(|binding| binding.spec.state != State::Unscheduled).count();
    let bounds =
        match placement.spec.strategy.rolling_update.bounds(wanted.policy.policy().count().unwrap_or_else(picked)) {
            Ok(bounds) => bounds,
            Err(invalid) => return refuse(&invalid.to_string()),
        };
    let targets = match Overrides::find(&placement.metadata, &wanted.master, source)? {
        Found::Settled(overrides) => targets(placement, wanted, &overrides, bindings, source)?,
        Found::Unsettled(_) => return Ok(Step::Done(None)),
        Found::Unusable(cause) => return refuse(&cause),
    };
    let removals = Removals::of_dropped(placement, bindings, source)?;
    let now = wasmfleet_sdk::now().0.as_second();
    let policy = wanted.policy.metadata.name();
    let plan = plan::plan(&Inputs { bindings, bounds, targets: &targets, policy, removals: &removals, now });
    if !plan.update.is_empty() || !plan.delete.is_empty() {
        if source == Source::Cache {
            return Ok(Step::NeedsLiveReads);
        }
        match confirm_placement(placement.kind(), &placement.metadata) {
            // The edit that the cache has yet to show triggers another reconcile.
            Err(outdated) if outdated.from_host().is_none() => return Ok(Step::Done(None)),
            confirmed => confirmed?,
        }
    }
    writes::carry_out(placement, &plan, &targets, bounds)?;
    writes::report_refusals(bindings, &removals.refusals)?;
    Ok(Step::Done(plan.next_ready.map(|time| time - now)))
}

/// By member. One that has no target yet keeps what it has.
fn targets(
    placement: &Placement,
    wanted: &Wanted,
    overrides: &Overrides,
    bindings: &[Binding],
    source: Source,
) -> Result<BTreeMap<String, Target>> {
    let apply_strategy = placement.spec.strategy.apply_strategy;
    let plain = Target { snapshot: wanted.master.name().into(), overrides: Default::default(), apply_strategy };
    let members =
        if overrides.is_empty() { Vec::new() } else { source.of(MEMBERS.api::<Value>(None)).list_view("")? };
    let names: BTreeMap<_, _> =
        members.iter().map(|Metadata { metadata }| (metadata.name(), overrides.names_for(metadata))).collect();
    let is_outdated = wanted.master.annotation(keys::DETECTION_TIME).is_some();
    let mut targets = BTreeMap::new();
    for binding in bindings {
        let member = &binding.spec.target_cluster;
        let target = match names.get(member.as_str()) {
            Some(names) => Target { overrides: names.clone(), ..plain.clone() },
            None if overrides.is_empty() => plain.clone(),
            // It has left the fleet.
            None => continue,
        };
        // An override may have gone together with what it withheld, which an outdated snapshot still holds.
        let loses_one = binding.spec.overrides.iter().any(|had| target.overrides.iter().all(|kept| kept != had));
        if !(is_outdated && loses_one) {
            targets.insert(member.clone(), target);
        }
    }
    Ok(targets)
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
