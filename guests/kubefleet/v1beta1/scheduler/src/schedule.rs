//! The controller that schedules a placement. It goes by the latest policy snapshot, and reports in that.

use fleet_rules::hub::policies;
use fleet_rules::messages;
use fleet_v1beta1::binding::{Binding, Decision};
use fleet_v1beta1::eligibility::Member;
use fleet_v1beta1::keys;
use fleet_v1beta1::kinds::{self, BINDINGS};
use fleet_v1beta1::member::Property;
use fleet_v1beta1::placement::Placement;
use fleet_v1beta1::policy::{PlacementType, Policy};
use fleet_v1beta1::snapshot::{HELD_WORDS, PolicySnapshot, PolicySnapshotStatus};
use fleet_v1beta1::stage::{self, SCHEDULED};
use wasmfleet_sdk::conditions::Stamp;
use wasmfleet_sdk::{Api, Error, MetaExt, Metric, Next, Request, Result, now_precisely};

use crate::members::{self, Interest};
use crate::plan::{self, Inputs, Plan, Standing};
use crate::{bindings, deletion, scores};

pub const CYCLE_TIME: Metric = Metric::histogram(
    "scheduling_cycle_duration_milliseconds",
    "How long scheduling a placement takes.",
    &["is_failed", "needs_requeue"],
    &[10.0, 50.0, 100.0, 500.0, 1000.0, 5000.0, 10000.0, 50000.0],
);
/// The schema's bound on `targetClusters`.
const MAX_DECISIONS: usize = 1000;

struct Verdict {
    is_fulfilled: bool,
    message: String,
    decisions: Vec<Decision>,
}

/// How far a reconcile has gone in asking the API server, in place of the cache.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Certainty {
    Cached,
    /// Enough to add a binding without making a second one.
    LiveBindings,
    /// Enough to drop a member.
    AllLive,
}

pub fn reconcile(required_policies: &[String], request: Request<Placement>) -> Result<Next> {
    let Some(mut placement) = request.object else { return Ok(Next::wait()) };
    if placement.metadata.is_deleting() {
        return deletion::clean_up(&placement).map(|()| Next::wait());
    }
    if !placement.has_usable_name() || placement.is_leaving(Api::all())? {
        return Ok(Next::wait());
    }
    let Some(snapshot) = PolicySnapshot::latest(&PolicySnapshot::api(&placement.metadata), &placement.metadata)? else {
        return Ok(Next::wait());
    };
    placement.api().add_finalizer(&mut placement.metadata, keys::SCHEDULER_FINALIZER)?;

    let began = now_precisely();
    let result = match schedule(&placement, &snapshot, required_policies) {
        Ok(verdict) => report(&snapshot, verdict),
        // No binding is changed, so what is placed stays.
        Err(error) if error.is_terminal() || error.is_from_policy() => {
            let decisions = snapshot.decisions().iter().filter(|decision| decision.selected).cloned().collect();
            // A verdict without these words would have the mistakes accepted, although they may hold a member.
            let hold =
                snapshot.metadata.annotation(keys::MISTAKES).map(|it| format!(". Also {it}, {HELD_WORDS} any member"));
            let message = format!("{error}{}", hold.unwrap_or_default());
            let reported = report(&snapshot, Verdict { is_fulfilled: false, message, decisions });
            if error.is_terminal() || policies::is_denial(&error) { reported } else { Err(error) }
        }
        Err(error) => Err(error),
    };
    let is_failed = result.is_err().to_string();
    CYCLE_TIME.measure(&[&is_failed, &is_failed], now_precisely().duration_since(began).as_secs_f64() * 1000.0);
    result.map(|()| Next::wait())
}

fn schedule(placement: &Placement, snapshot: &PolicySnapshot, required_policies: &[String]) -> Result<Verdict> {
    let (metadata, policy) = (&placement.metadata, snapshot.policy());
    policy.validate()?;
    let (name, mistakes) = (snapshot.metadata.name(), snapshot.metadata.annotation(keys::MISTAKES));
    let mut certainty = Certainty::Cached;
    loop {
        let api = BINDINGS.api::<Binding>(metadata).wake_on(&["/spec/state", "/spec/schedulingPolicySnapshotName"]);
        let api = if certainty == Certainty::Cached { api } else { api.live() };
        let bindings = api.list(&kinds::children_of(metadata))?;
        let snapshots = with_the_same_policy(placement, snapshot, &bindings)?;
        let standing = Standing::new(&bindings, &snapshots);
        let targets: Vec<_> =
            standing.current.keys().chain(standing.obsolete.keys()).map(ToString::to_string).collect();
        let policies = placement.policies(&targets, required_policies)?;
        let interest = if certainty == Certainty::AllLive {
            Interest::Confirmation
        } else if is_complete(&policy, &standing) && !policies.narrow_clusters {
            Interest::Existence
        } else {
            Interest::Suitability
        };
        let bound = targets.iter().map(String::as_str).collect();
        let members = members::read(&policy, metadata.namespace.as_deref(), &bound, interest)?;
        let inputs = Inputs {
            policy: &policy,
            snapshots: &snapshots,
            members: &members,
            bindings: &bindings,
            is_held: mistakes.is_some(),
            rescore: &|candidates, affinities| scores::ask_policies(placement, &policies, candidates, affinities),
        };
        let plan = plan::plan(&inputs, |members| policies.narrow(members, |member| &member.cluster.metadata))?;

        let needed = match (plan.unschedule.is_empty(), plan.picks.is_empty()) {
            (false, _) => Certainty::AllLive,
            (true, false) => Certainty::LiveBindings,
            (true, true) => Certainty::Cached,
        };
        if certainty < needed {
            certainty = needed;
            continue;
        }
        if needed == Certainty::AllLive {
            confirm_snapshot(placement, snapshot)?;
        }
        bindings::write(metadata, name, &plan)?;
        return Ok(verdict(&policy, &members, plan, mistakes));
    }
}

/// The names of the latest snapshot, and of the earlier ones with its policy.
fn with_the_same_policy(placement: &Placement, latest: &PolicySnapshot, bindings: &[Binding]) -> Result<Vec<String>> {
    let mut names = vec![latest.metadata.name().to_owned()];
    if bindings.iter().any(|binding| binding.spec.scheduling_policy_snapshot_name != names[0]) {
        let all = PolicySnapshot::api(&placement.metadata).cached().list(&kinds::children_of(&placement.metadata))?;
        let alike = all.iter().filter(|it| Policy::is_equivalent(it.spec.policy.as_ref(), latest.spec.policy.as_ref()));
        names.extend(alike.map(|snapshot| snapshot.metadata.name().into()));
    }
    Ok(names)
}

/// Whether the placement has all the members that it can want.
fn is_complete(policy: &Policy, standing: &Standing) -> bool {
    policy.count().is_some_and(|wanted| standing.current.len() >= wanted)
}

fn confirm_snapshot(placement: &Placement, cached: &PolicySnapshot) -> Result<()> {
    let live = PolicySnapshot::latest(&PolicySnapshot::api(&placement.metadata).live(), &placement.metadata)?;
    if live.is_none_or(|live| {
        live.metadata.uid != cached.metadata.uid || live.metadata.annotations != cached.metadata.annotations
    }) {
        return Err(Error::new("the policy has changed, though the cache does not show it"));
    }
    Ok(())
}

fn verdict(policy: &Policy, members: &[Member], plan: Plan, mistakes: Option<&str>) -> Verdict {
    let (picked, others): (Vec<_>, Vec<_>) = plan.decisions.iter().partition(|decision| decision.selected);
    let mut message = match plan.shortfall {
        0 => format!("Members picked: {}", picked.len()),
        shortfall => format!("Members picked: {} of the {} that are wanted", picked.len(), picked.len() + shortfall),
    };
    if plan.shortfall > 0 && !others.is_empty() {
        message += &format!(", as {}", messages::some(others.iter().map(|decision| &decision.reason)));
    }
    if let Some(mistakes) = mistakes.filter(|_| !plan.held.is_empty()) {
        let held = messages::some(plan.held.iter().map(|binding| &binding.spec.target_cluster));
        message = format!(
            "{mistakes}, {HELD_WORDS} {held}. Correct that, or take it out of the placement to remove the objects"
        );
    }
    let mut warnings = Vec::new();
    if picked.is_empty() && plan.held.is_empty() && policy.placement_type == PlacementType::PickAll {
        let reasons = messages::some(others.iter().map(|decision| &decision.reason));
        warnings.push(if others.is_empty() {
            "the fleet has no members".into()
        } else {
            format!("nothing is placed: {reasons}")
        });
    }
    for property in policy.property_names() {
        let unreadable =
            members.iter().filter(|member| matches!(member.cluster.status.property(property), Property::Unreadable));
        let names = messages::some(unreadable.map(Member::name));
        warnings.extend((!names.is_empty()).then(|| format!("the property {property} is not a quantity on {names}")));
    }
    if picked.len() > MAX_DECISIONS {
        warnings.push(format!("the status covers only the first {MAX_DECISIONS} members"));
    }
    Verdict {
        is_fulfilled: plan.shortfall == 0 && plan.held.is_empty(),
        message: messages::with_warnings(&message, &warnings),
        decisions: plan.decisions.into_iter().take(MAX_DECISIONS).collect(),
    }
}

fn report(snapshot: &PolicySnapshot, verdict: Verdict) -> Result<()> {
    let before = snapshot.status.clone().unwrap_or_default();
    let mut status = PolicySnapshotStatus {
        observed_placement_generation: snapshot.placement_generation(),
        conditions: before.conditions.clone(),
        target_clusters: verdict.decisions,
    };
    let reason = if verdict.is_fulfilled { "SchedulingPolicyFulfilled" } else { "SchedulingPolicyUnfulfilled" };
    Stamp::of(&snapshot.metadata).set(
        &mut status.conditions,
        SCHEDULED,
        verdict.is_fulfilled.into(),
        reason,
        &verdict.message,
    );

    // Order, wording and those that a fulfilled policy has passed over are not worth a write.
    let essence = |status: &PolicySnapshotStatus| {
        let mut essence = status.clone();
        essence.target_clusters.retain(|decision| decision.selected || !verdict.is_fulfilled);
        essence.target_clusters.sort_by(|one, other| one.cluster_name.cmp(&other.cluster_name));
        for decision in essence.target_clusters.iter_mut().filter(|decision| decision.selected) {
            decision.reason.clear();
        }
        essence
    };
    if stage::say_the_same(&essence(&status), &essence(&before)) {
        return Ok(());
    }
    let updated = PolicySnapshot { status: Some(status), ..snapshot.clone() };
    PolicySnapshot::api(&snapshot.metadata).replace_status(&updated).quiet().send()
}
