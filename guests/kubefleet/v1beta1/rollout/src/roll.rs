//! The controller of a placement's rolling update.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fleet_rules::hub::departures::confirm_placement;
use fleet_rules::hub::policies::{self, Policies};
use fleet_rules::pacing;
use fleet_v1beta1::binding::{Binding, State};
use fleet_v1beta1::keys;
use fleet_v1beta1::kinds::{self, BINDINGS, MEMBERS, RESOURCE_SNAPSHOTS};
use fleet_v1beta1::placement::Placement;
use fleet_v1beta1::policy::{PlacementType, Policy};
use fleet_v1beta1::snapshot::{self, Head, PolicySnapshot};
use serde_json::{Value, json};
use wasmfleet_sdk::{Error, MetaExt, Metadata, Next, Request, Result};

use crate::plan::{self, Inputs};
use crate::writes;

const PAUSE_PER_MEMBER: Duration = Duration::from_millis(2);

pub fn reconcile(request: Request<Placement>) -> Result<Next> {
    let is_ours = |placement: &Placement| {
        !placement.metadata.is_deleting() && !placement.spec.strategy.is_external() && placement.has_usable_name()
    };
    let Some(placement) = request.object.filter(is_ours) else { return Ok(Next::wait()) };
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
    let step = match step(&placement, &wanted, &cached, false)? {
        Step::NeedsLiveBindings => step(&placement, &wanted, &api.live().list(&selector)?, true)?,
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
    resources: String,
}

/// None until both are complete, and the scheduler has seen the present spec. Before that, new objects could reach a
/// member that the same edit drops.
fn wanted(placement: &Placement) -> Result<Option<Wanted>> {
    let metadata = &placement.metadata;
    // An edit's policy snapshot is written last, so the resource snapshots are then at least as new.
    let policy = PolicySnapshot::latest(&PolicySnapshot::api(metadata), metadata)?;
    let parts = RESOURCE_SNAPSHOTS
        .api::<Value>(metadata)
        .wake_on(&["/metadata/labels"])
        .list_view::<Head>(&kinds::children_of(metadata))?;
    let masters: Vec<_> = parts.iter().filter(|part| part.metadata.label(keys::IS_LATEST) == Some("true")).collect();
    let [Head { metadata: master }] = masters[..] else { return Ok(None) };
    let is_whole =
        snapshot::part_names(master).iter().all(|name| parts.iter().any(|part| part.metadata.name() == name));
    let policy =
        policy.filter(|policy| is_whole && policy.verdict(metadata).is_some() && policy.policy().validate().is_ok());
    Ok(policy.map(|policy| Wanted { policy, resources: master.name().into() }))
}

enum Step {
    NeedsLiveBindings,
    /// With the seconds until the first unavailable period ends.
    Done(Option<i64>),
}

fn step(placement: &Placement, wanted: &Wanted, bindings: &[Binding], are_live: bool) -> Result<Step> {
    if !has_one_for_each_member(bindings)? {
        return Ok(Step::Done(None));
    }
    let bounds = match placement.spec.strategy.rolling_update.bounds(target(&wanted.policy.policy(), bindings)) {
        Ok(bounds) => bounds,
        Err(invalid) => return writes::refuse_all(bindings, &wanted.resources, &invalid).map(|()| Step::Done(None)),
    };
    let (departed, refusals) = judge_removals(placement, bindings, are_live)?;
    let now = wasmfleet_sdk::now().0.as_second();
    let protected = refusals.keys().copied().collect();
    let plan = plan::plan(&Inputs {
        bindings,
        bounds,
        snapshot: &wanted.resources,
        policy: wanted.policy.metadata.name(),
        departed: &departed,
        protected: &protected,
        now,
    });
    if !plan.update.is_empty() || !plan.delete.is_empty() {
        if !are_live {
            return Ok(Step::NeedsLiveBindings);
        }
        match confirm_placement(placement.kind(), &placement.metadata) {
            // The edit that the cache has yet to show triggers another reconcile.
            Err(outdated) if outdated.from_host().is_none() => return Ok(Step::Done(None)),
            confirmed => confirmed?,
        }
    }
    writes::carry_out(placement, &plan, &wanted.resources, bounds)?;
    writes::report_refusals(bindings, &refusals)?;
    Ok(Step::Done(plan.next_ready.map(|time| time - now)))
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

fn target(policy: &Policy, bindings: &[Binding]) -> usize {
    match policy.placement_type {
        PlacementType::PickAll => bindings.iter().filter(|binding| binding.spec.state != State::Unscheduled).count(),
        PlacementType::PickN => policy.number_of_clusters.unwrap_or_default(),
        PlacementType::PickFixed => policy.distinct_names().len(),
    }
}

/// Of the members that are to lose their objects, returns those that have left the fleet, and those for which a policy
/// forbids that.
fn judge_removals<'a>(
    placement: &Placement,
    bindings: &'a [Binding],
    is_live: bool,
) -> Result<(BTreeSet<&'a str>, BTreeMap<&'a str, Error>)> {
    let (mut departed, mut refusals) = (BTreeSet::new(), BTreeMap::new());
    let is_dropped = |binding: &&Binding| {
        binding.spec.state == State::Unscheduled && binding.was_ever_bound() && !binding.metadata.is_deleting()
    };
    let dropped: Vec<_> =
        bindings.iter().filter(is_dropped).map(|binding| binding.spec.target_cluster.as_str()).collect();
    if dropped.is_empty() {
        return Ok((departed, refusals));
    }
    let policies = Policies::of(&placement.metadata, json!(placement.spec), &placement.picked_members(), &[]);
    let members = if is_live { MEMBERS.api::<Value>(None).live() } else { MEMBERS.api(None) };
    for name in dropped {
        let Some(Metadata { metadata: member }) = members.get_view(name)? else {
            departed.insert(name);
            continue;
        };
        let answer = policies.as_ref().map_err(Clone::clone).and_then(|policies| {
            if policies.shape_manifests { policies.shape(&[], &member).map(drop) } else { Ok(()) }
        });
        match answer {
            Err(refusal) if refusal.is_terminal() || policies::is_denial(&refusal) => {
                drop(refusals.insert(name, refusal))
            }
            answer => answer?,
        }
    }
    Ok((departed, refusals))
}
