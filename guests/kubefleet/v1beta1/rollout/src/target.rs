//! What a binding is to deliver, and the writes that tell it so.

use fleet_rules::messages;
use fleet_v1beta1::binding::{Binding, OverrideNames, State};
use fleet_v1beta1::keys;
use fleet_v1beta1::placement::Placement;
use fleet_v1beta1::stage::{self, ROLLOUT_NOT_STARTED, ROLLOUT_STARTED};
use fleet_v1beta1::strategy::ApplyStrategy;
use serde_json::json;
use wasmfleet_sdk::conditions::Stamp;
use wasmfleet_sdk::{Error, MetaExt, Result, Write, log, submit, submit_stored};

#[derive(Clone, Debug, Default)]
pub struct Target {
    /// The name of a master resource snapshot.
    pub snapshot: String,
    pub overrides: OverrideNames,
    pub apply_strategy: ApplyStrategy,
}

impl Target {
    pub fn is_held_by(&self, Binding { spec, .. }: &Binding) -> bool {
        spec.state == State::Bound
            && spec.resource_snapshot_name == self.snapshot
            && spec.overrides == self.overrides
            && spec.apply_strategy.unwrap_or_default() == self.apply_strategy
    }

    fn patch(&self, binding: &Binding) -> Write<Binding> {
        // In a merge patch, only null takes a list away.
        let lists = json!(self.overrides);
        let spec = json!({
            "state": State::Bound,
            "resourceSnapshotName": self.snapshot,
            "applyStrategy": self.apply_strategy.as_patch(),
            "clusterResourceOverrideSnapshots": lists["clusterResourceOverrideSnapshots"],
            "resourceOverrideSnapshots": lists["resourceOverrideSnapshots"],
        });
        let mut patch = json!({"metadata": {"resourceVersion": binding.metadata.resource_version}, "spec": spec});
        // The work generator would add it in a write of its own, which conflicts with the report that follows this one.
        if !binding.metadata.has_finalizer(keys::WORK_FINALIZER) {
            let held = binding.metadata.finalizers.iter().flatten().map(String::as_str);
            patch["metadata"]["finalizers"] = held.chain([keys::WORK_FINALIZER]).collect();
        }
        binding.api().merge_patch(binding.metadata.name(), &patch)
    }
}

pub fn send<K>(writes: impl IntoIterator<Item = Write<K>>) -> Result<()> {
    Error::gather(submit(writes).into_iter().filter_map(Result::err))
}

/// Gives each binding its target, unless it has changed since it was read, and then reports this on it.
pub fn bind<'a>(bindings: impl Iterator<Item = (&'a Binding, &'a Target)>, notice: &Notice) -> Result<()> {
    let (holding, lacking): (Vec<_>, Vec<_>) = bindings.partition(|(binding, target)| target.is_held_by(binding));
    let written = submit_stored(lacking.iter().map(|(binding, target)| target.patch(binding)));
    let started = written.iter().flatten().chain(holding.iter().map(|(binding, _)| *binding));
    let reported = send(started.filter_map(|binding| notice.write(binding)));
    Error::gather(written.into_iter().filter_map(Result::err).chain(reported.err()))
}

/// Deletes each binding unless it has changed since it was read.
pub fn unbind(placement: &Placement, bindings: &[&Binding], why: &str) -> Result<()> {
    let results = submit(bindings.iter().map(|binding| binding.api().delete_if_unchanged(&binding.metadata)));
    let deleted = bindings.iter().zip(&results).filter(|(binding, result)| result.is_ok() && binding.was_ever_bound());
    let members = messages::some(deleted.map(|(binding, _)| &binding.spec.target_cluster));
    if !members.is_empty() {
        let message = format!("Removed from {members}, {why}");
        log::info(&message);
        placement.api().normal(&placement.metadata, "Removed", &message);
    }
    Error::gather(results.into_iter().filter_map(Result::err))
}

/// What a binding's `RolloutStarted` says. It is False for any reason but its own name.
#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    pub reason: &'static str,
    pub message: String,
}

impl Notice {
    pub fn started(message: impl Into<String>) -> Self {
        Self { reason: ROLLOUT_STARTED, message: message.into() }
    }

    pub fn waiting(message: impl Into<String>) -> Self {
        Self { reason: ROLLOUT_NOT_STARTED, message: message.into() }
    }

    /// None if the binding says so already.
    pub fn write(&self, binding: &Binding) -> Option<Write<Binding>> {
        let (mut updated, has_started) = (binding.clone(), self.reason == ROLLOUT_STARTED);
        let conditions = &mut updated.status.conditions;
        Stamp::of(&binding.metadata).set(conditions, ROLLOUT_STARTED, has_started.into(), self.reason, &self.message);
        (!stage::say_the_same(&updated.status, &binding.status)).then(|| binding.api().replace_status(&updated))
    }
}
