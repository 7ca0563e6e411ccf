//! Writing a plan's bindings. All their other fields belong to the rollout.

use fleet_rules::messages;
use fleet_v1beta1::binding::{Binding, BindingSpec, Decision, State};
use fleet_v1beta1::keys;
use fleet_v1beta1::kinds::BINDINGS;
use serde_json::{Value, json};
use wasmfleet_sdk::{Error, MetaExt, ObjectMeta, Result, Write, log, submit};

use crate::plan::Plan;

/// A binding's name has this many characters of its placement's, and of its member's.
const PLACEMENT_PART: usize = 26;
const MEMBER_PART: usize = 27;

/// Creates first, then updates, then unschedules, so that an interruption drops no member before its successor is
/// picked.
pub fn write(placement: &ObjectMeta, snapshot: &str, plan: &Plan) -> Result<()> {
    let new = plan.picks.iter().filter(|(_, reused)| reused.is_none());
    let creations = new.map(|(decision, _)| creation(placement, snapshot, decision)).collect::<Result<Vec<_>>>()?;
    send(creations)?;
    send(plan.picks.iter().filter_map(|(decision, reused)| Some(renewal((*reused)?, snapshot, decision))))?;
    send(
        plan.unschedule
            .iter()
            .map(|binding| patch(binding, json!(binding.spec.state), json!({"state": State::Unscheduled}))),
    )?;
    if !plan.unschedule.is_empty() {
        log::info(format!("unscheduled {}", messages::some(plan.unschedule.iter().map(|it| &it.spec.target_cluster))));
    }
    Ok(())
}

fn send(writes: impl IntoIterator<Item = Write<Binding>>) -> Result<()> {
    Error::gather(submit(writes).into_iter().filter_map(Result::err))
}

fn creation(placement: &ObjectMeta, snapshot: &str, decision: &Decision) -> Result<Write<Binding>> {
    let start = |name: &str, length| name.chars().take(length).collect::<String>();
    let prefix = format!("{}-{}", start(placement.name(), PLACEMENT_PART), start(&decision.cluster_name, MEMBER_PART));
    if prefix.contains('.') {
        let cause =
            format!("a binding cannot be named {prefix}-*, so the placement's and the member's names must have no dot");
        return Err(Error::new(cause).terminal());
    }
    let metadata = ObjectMeta {
        name: Some(format!("{prefix}-{:08x}", u32::from_le_bytes(wasmfleet_sdk::random()))),
        namespace: placement.namespace.clone(),
        labels: Some([(keys::PLACEMENT.into(), placement.name().into())].into()),
        finalizers: Some(vec![keys::BINDING_FINALIZER.into()]),
        ..Default::default()
    };
    let spec = BindingSpec {
        state: State::Scheduled,
        target_cluster: decision.cluster_name.clone(),
        scheduling_policy_snapshot_name: snapshot.into(),
        cluster_decision: decision.clone(),
        ..Default::default()
    };
    Ok(BINDINGS.api(placement).create(&Binding { metadata, spec, status: Default::default() }))
}

fn renewal(binding: &Binding, snapshot: &str, decision: &Decision) -> Write<Binding> {
    let state = match (binding.spec.state, binding.metadata.annotation(keys::PREVIOUS_STATE)) {
        (State::Unscheduled, Some("Scheduled")) => State::Scheduled,
        (State::Unscheduled, _) if binding.was_ever_bound() => State::Bound,
        (State::Unscheduled, _) => State::Scheduled,
        (state, _) => state,
    };
    let mut decided = json!(decision);
    // In a merge patch, only null takes an earlier score away.
    decided["clusterScore"] = json!(decision.cluster_score);
    patch(
        binding,
        Value::Null,
        json!({"state": state, "schedulingPolicySnapshotName": snapshot, "clusterDecision": decided}),
    )
}

fn patch(binding: &Binding, previous_state: Value, spec: Value) -> Write<Binding> {
    let metadata = json!({"resourceVersion": binding.metadata.resource_version, "annotations": {keys::PREVIOUS_STATE: previous_state}});
    binding.api().merge_patch(binding.metadata.name(), &json!({"metadata": metadata, "spec": spec}))
}
