//! Records on a resource snapshot that it was available everywhere, or that it has failed.

use std::collections::BTreeSet;

use fleet_rules::annotations::EARLIER_RULES;
use fleet_rules::membership::liveness::SILENT_WORDS;
use fleet_rules::membership::{AgentStatus, JOINED, MEMBER_AGENT};
use fleet_v1beta1::binding::Binding;
use fleet_v1beta1::history::{Entry, History};
use fleet_v1beta1::keys;
use fleet_v1beta1::kinds::{MEMBERS, OVERRIDE_SNAPSHOTS, RESOURCE_SNAPSHOTS};
use fleet_v1beta1::member::MemberCluster;
use fleet_v1beta1::overrides::{OverrideSnapshot, OverrideType};
use fleet_v1beta1::placement::Placement;
use fleet_v1beta1::rollback::Terms;
use fleet_v1beta1::snapshot::PolicySnapshot;
use fleet_v1beta1::stage::{AVAILABLE, ROLLED_BACK, ROLLOUT_FAILED};
use k8s_openapi::jiff::SignedDuration;
use serde::Deserialize;
use serde_json::{Value, json};
use wasmfleet_sdk::{MetaExt, Result, View, conditions, log};

use crate::failure::Heartbeat;
use crate::gate::REFUSAL_WORDS;

/// It is repeated for each member in the placement's status.
const MAX_CAUSE_BYTES: usize = 500;

#[derive(Deserialize)]
struct Conditions(MemberCluster);

impl View for Conditions {
    const FIELDS: &[&str] = &["/status/conditions"];
}

/// It fails if the snapshot has changed since it was read, so that a user's command is never overwritten.
fn annotate(entry: &Entry, annotations: Value) -> Result<()> {
    let patch = json!({"metadata": {"resourceVersion": entry.master.resource_version, "annotations": annotations}});
    RESOURCE_SNAPSHOTS.api::<Value>(&entry.master).merge_patch(entry.name(), &patch).send()
}

/// One write holds the whole decision, so that a host which dies after it leaves nothing undecided.
pub fn record_failure(
    placement: &Placement,
    history: &History,
    entry: &Entry,
    cause: &str,
    terms: Terms,
) -> Result<()> {
    let cause = &cause[..cause.floor_char_boundary(MAX_CAUSE_BYTES)];
    let good = history.last_good().filter(|_| terms.rolls_back).map(|good| good.index.to_string());
    annotate(entry, json!({keys::FAILURE: cause, keys::RETURNS_TO: good}))?;
    let (reason, sequel) = match good {
        Some(index) => (ROLLED_BACK, format!("the members go back to snapshot {index}")),
        None if terms.rolls_back => (ROLLOUT_FAILED, "no earlier one was available everywhere to go back to".into()),
        None => (ROLLOUT_FAILED, "no further member gets it".into()),
    };
    let message = format!("Snapshot {} failed, and {sequel}: {cause}", entry.index);
    log::warn(&message);
    placement.api().warning(&placement.metadata, reason, &message);
    Ok(())
}

/// Marks the snapshot that is available on every member, and returns whether it has written that.
///
/// `has_waited` says whether a member's unavailable period is over.
pub fn record_availability(
    placement: &Placement,
    policy: &PolicySnapshot,
    history: &History,
    bindings: &[Binding],
    has_waited: impl Fn(&Binding) -> bool,
) -> Result<bool> {
    let picked = || bindings.iter().filter(|binding| binding.is_picked());
    // After an eviction, the member that is to take its place has no binding yet.
    if policy.decisions().iter().filter(|decision| decision.selected).count() > picked().count() {
        return Ok(false);
    }
    let is_available = |binding: &&Binding| binding.verdict(AVAILABLE) == Some(true);
    let names: BTreeSet<_> = picked().filter(is_available).map(|it| &it.spec.resource_snapshot_name).collect();
    let rolls_back = placement.metadata.annotation(keys::ON_FAILURE).is_some();
    for entry in names.into_iter().filter_map(|name| history.named(name)).filter(|it| it.returns_to().is_none()) {
        let (having, lacking): (Vec<_>, Vec<_>) =
            picked().partition(|it| it.is_bound_to(entry.name()) && is_available(it));
        let overrides = overrides_of(&having);
        let is_last_good = history.last_good().is_some_and(|good| good.index == entry.index);
        let is_latest = history.latest().is_some_and(|latest| latest.index == entry.index);
        let is_recorded = is_last_good
            && (!lacking.is_empty() || entry.master.annotation(keys::AVAILABLE_WITH) == overrides.as_deref());
        // A takeover of a settled hub writes nothing.
        let is_kubefleets = history.entries.iter().all(|it| it.master.annotation(EARLIER_RULES).is_none());
        let is_early = if rolls_back { is_latest && !having.iter().all(|it| has_waited(it)) } else { is_kubefleets };
        // Every member's report clears a failure, unless that was a gate's, which judges more than availability.
        let stays_failed = entry.failure().is_some_and(|cause| !lacking.is_empty() || cause.starts_with(REFUSAL_WORDS));
        if is_recorded || is_early || stays_failed {
            continue;
        }
        if lacking.is_empty() || speak_for_all(&having, &lacking, entry)? {
            let after_the_last =
                history.last_good().and_then(Entry::available_at).map(|last| last + SignedDuration::from_secs(1));
            let time = wasmfleet_sdk::now().0;
            let time = after_the_last.map_or(time, |earliest| earliest.max(time)).to_string();
            annotate(entry, json!({keys::AVAILABLE_AT: time, keys::AVAILABLE_WITH: overrides, keys::FAILURE: null}))?;
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether the members that have the snapshot are enough to pass it. One of them must have been heard from, or two
/// halves of a silent fleet would each pass their own snapshot in turn, without end.
fn speak_for_all(having: &[&Binding], lacking: &[&Binding], snapshot: &Entry) -> Result<bool> {
    Ok(having.len() >= lacking.len()
        && were_absent_all_along(lacking, snapshot)?
        && !were_absent_all_along(having, snapshot)?)
}

/// Such members do not count, or one that is down for long would have a rollback go back as far. Those that fall silent
/// later do, since an outage must not pass a snapshot that only its first members have.
fn were_absent_all_along(bindings: &[&Binding], snapshot: &Entry) -> Result<bool> {
    for binding in bindings {
        let (members, name) = (MEMBERS.api::<Value>(None), &binding.spec.target_cluster);
        let Some(Conditions(member)) = members.get_view(name)? else { continue };
        if conditions::find(&member.status.conditions, JOINED).is_none_or(|it| !it.message.contains(SILENT_WORDS)) {
            return Ok(false);
        }
        // This comes second, or every heartbeat of a member that waits would trigger a reconcile.
        let Some(Heartbeat(member)) = members.get_view(name)? else { continue };
        let agent = AgentStatus::find(&member.status.agent_status, MEMBER_AGENT);
        if agent.is_some_and(|agent| agent.last_received_heartbeat >= snapshot.master.creation_timestamp) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Each is `NAMESPACE/NAME`.
fn overrides_of(bindings: &[&Binding]) -> Option<String> {
    let all = bindings.iter().flat_map(|binding| binding.spec.overrides.iter());
    let names: BTreeSet<_> = all.map(|(namespace, name)| format!("{}/{name}", namespace.unwrap_or_default())).collect();
    (!names.is_empty()).then(|| Vec::from_iter(names).join(","))
}

/// Why going back to this snapshot could deliver what an override has kept from a member. It gets today's overrides,
/// and one may have gone together with the object that it was for.
pub fn lost_override(entry: &Entry) -> Result<Option<String>> {
    let recorded = entry.master.annotation(keys::AVAILABLE_WITH).unwrap_or_default();
    for (namespace, name) in recorded.split(',').filter_map(|key| key.split_once('/')) {
        let api = OVERRIDE_SNAPSHOTS.within::<OverrideSnapshot>(Some(namespace).filter(|it| !it.is_empty()));
        let withholds = |it: &OverrideSnapshot| {
            it.spec.override_spec.rules().iter().any(|rule| rule.override_type == OverrideType::Delete)
        };
        if api.get(name)?.is_none_or(|it| it.metadata.is_deleting() || (!it.is_latest() && withholds(&it))) {
            return Ok(Some(format!(
                "snapshot {} had the override snapshot {name}, which has been deleted or replaced. Going back could \
                 deliver what that withheld, so change the objects on the hub instead",
                entry.index
            )));
        }
    }
    Ok(None)
}
