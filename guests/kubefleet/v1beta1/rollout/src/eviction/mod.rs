//! The controllers of evictions and of their budgets.
//!
//! Two evictions of one placement must not both spend its budget. So each is only labelled with its placement, and the
//! placement's key decides them one after another.

mod verdict;

use std::collections::BTreeMap;

use fleet_rules::hub::policies;
use fleet_v1beta1::binding::Binding;
use fleet_v1beta1::eviction::{Budget, EXECUTED, Eviction, VALID};
use fleet_v1beta1::kinds::{self, BINDINGS, BUDGETS, EVICTIONS, PLACEMENTS, Source};
use fleet_v1beta1::placement::{Intent, MAX_NAME_LEN, Placement};
use fleet_v1beta1::{keys, labels, stage, work};
use serde_json::{Value, json};
use wasmfleet_sdk::conditions::{self, Stamp, Status};
use wasmfleet_sdk::{MetaExt, Metadata, Metric, Next, ObjectMeta, Request, Result};

use self::verdict::Verdict;
use crate::removals::Removals;
use crate::target;

pub const VERDICT_TIME: Metric = Metric::gauge(
    "fleet_workload_eviction_complete",
    "When an eviction was decided, or when it was last seen undecided.",
    &["name", "isCompleted", "isValid"],
)
.one_per_key();

pub fn enqueue(request: Request<Eviction>) -> Result<Next> {
    let Some(eviction) = request.object.filter(|it| !it.metadata.is_deleting()) else { return Ok(Next::wait()) };
    let name = eviction.metadata.name();
    if let Some(valid) = conditions::find(&eviction.status.conditions, VALID).filter(|_| eviction.is_decided()) {
        let time = valid.last_transition_time.0.as_second() as f64;
        VERDICT_TIME.measure(&[name, "true", &stage::is_true(valid).to_string()], time);
    }
    if eviction.is_decided() {
        return Ok(Next::wait());
    }
    VERDICT_TIME.measure(&[name, "false", "unknown"], wasmfleet_sdk::now().0.as_second() as f64);
    let placement = eviction.placement();
    if !exists(&placement)? {
        return decide(eviction, None).map(|()| Next::wait());
    }
    let labels =
        [(keys::PLACEMENT, placement.name.as_deref()), (keys::PLACEMENT_NAMESPACE, placement.namespace.as_deref())];
    if labels.iter().any(|(key, value)| eviction.metadata.label(key) != *value) {
        EVICTIONS
            .api::<Value>(None)
            .merge_patch(name, &json!({"metadata": {"labels": BTreeMap::from(labels)}}))
            .send()?;
    }
    Ok(Next::wait())
}

/// A budget has no status, and one with a mistyped name protects nothing.
pub fn check_budget(request: Request<Metadata>) -> Result<Next> {
    if let Some(Metadata { metadata }) = request.object.filter(|it| !it.metadata.is_deleting())
        && !exists(&metadata)?
    {
        let message = format!("The hub has no ClusterResourcePlacement {}, so this protects nothing", metadata.name());
        BUDGETS.api::<Value>(None).warning(&metadata, "Unmatched", &message);
    }
    Ok(Next::wait())
}

/// A name that cannot be a label's value belongs to no placement that has bindings.
fn exists(placement: &ObjectMeta) -> Result<bool> {
    let is_usable = |name: &String| !name.is_empty() && labels::is_value(name);
    if !placement.name.iter().chain(&placement.namespace).all(is_usable) {
        return Ok(false);
    }
    let api = PLACEMENTS.api::<Value>(placement).wake_on(&[]);
    Ok(api.get_view::<Metadata>(placement.name())?.is_some()
        || api.live().get_view::<Metadata>(placement.name())?.is_some())
}

pub fn decide_queue(request: Request<Metadata>) -> Result<Next> {
    let Some(Metadata { metadata: key }) = request.object.filter(|it| it.metadata.name().len() <= MAX_NAME_LEN) else {
        return Ok(Next::wait());
    };
    let mut queue: Vec<Eviction> =
        EVICTIONS.api(None).list(&work::of_placement(key.name(), key.namespace.as_deref()))?;
    // A label may have been copied from another eviction.
    queue.retain(|it| {
        let named = it.placement();
        !it.is_decided() && !it.metadata.is_deleting() && (&named.namespace, &named.name) == (&key.namespace, &key.name)
    });
    queue.sort_by_key(|it| it.metadata.creation_timestamp.clone());
    for eviction in queue {
        let placement = PLACEMENTS.api::<Value>(&key).live().get_view(key.name())?;
        decide(eviction, placement.map(|Intent(placement)| placement).as_ref())?;
    }
    Ok(Next::wait())
}

/// Every read is live, so that each eviction sees what the one before it has done.
fn decide(mut eviction: Eviction, placement: Option<&Placement>) -> Result<()> {
    let (mut bindings, mut budget) = (Vec::<Binding>::new(), None::<Budget>);
    if let Some(Placement { metadata, .. }) = placement {
        bindings = BINDINGS.api(metadata).live().list(&kinds::children_of(metadata))?;
        if metadata.namespace.is_none() {
            budget = BUDGETS.api(None).live().get(metadata.name())?;
        }
    }
    let mut verdict = verdict::judge(&eviction, placement, &bindings, budget.as_ref().map(|it| &it.spec));
    let (api, name) = (EVICTIONS.api::<Eviction>(None), eviction.metadata.name().to_owned());
    if let (Verdict::Allowed(binding, _), Some(placement)) = (&verdict, placement) {
        let member = binding.spec.target_cluster.as_str();
        if let Some(refusal) = Removals::of(placement, &[member], Source::Server)?.refusals.remove(member) {
            verdict = Verdict::Blocked(refusal);
        } else {
            let annotations = json!({keys::EVICTING: verdict::record(&eviction, binding)});
            let metadata = json!({"resourceVersion": eviction.metadata.resource_version, "annotations": annotations});
            eviction = api.merge_patch(&name, &json!({"metadata": metadata})).stored()?;
            match target::unbind(placement, &[binding], &format!("by the eviction {name}")) {
                // A retry would hold up the queue, and strike whenever the refusal is lifted.
                Err(refusal) if policies::is_denial(&refusal) || matches!(refusal.code(), Some(400 | 403 | 422)) => {
                    verdict = Verdict::Blocked(format!("The binding to {member} cannot be deleted: {refusal}"));
                }
                deleted => deleted?,
            }
        }
    }

    let (stamp, conditions) = (Stamp::of(&eviction.metadata), &mut eviction.status.conditions);
    let mut set = |name, holds: bool, reason, message: &str| {
        stamp.set(conditions, name, Status::from(holds), &format!("ClusterResourcePlacementEviction{reason}"), message);
    };
    match verdict {
        Verdict::Invalid(message) => set(VALID, false, "Invalid", &message),
        Verdict::Blocked(message) => {
            set(VALID, true, "Valid", verdict::IS_VALID);
            set(EXECUTED, false, "NotExecuted", &message);
        }
        Verdict::Done(message) | Verdict::Allowed(_, message) => {
            set(VALID, true, "Valid", verdict::IS_VALID);
            set(EXECUTED, true, "Executed", &message);
        }
    }
    api.replace_status(&eviction).send()
}
