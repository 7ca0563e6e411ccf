//! A placement's stages after `Scheduled`, from those of its bindings.

mod members;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use fleet_rules::messages;
use fleet_v1beta1::binding::{Binding, State};
use fleet_v1beta1::placement::{ClusterStatus, Placement, PlacementStatus};
use fleet_v1beta1::snapshot::PolicySnapshot;
use fleet_v1beta1::stage::{
    self, APPLIED, AVAILABLE, OVERRIDDEN, ROLLED_BACK, ROLLOUT_FAILED, ROLLOUT_HELD, ROLLOUT_NOT_STARTED,
    ROLLOUT_PAUSED, ROLLOUT_STARTED, WORK_SYNCHRONIZED,
};
use fleet_v1beta1::troubles::{MAX_LISTED, SHORTENED};
use fleet_v1beta1::{MAX_OBJECT_BYTES, encoded_len};
use wasmfleet_sdk::conditions::{self, Stamp, Status};
use wasmfleet_sdk::{Condition, MetaExt};

pub struct Inputs<'a> {
    pub placement: &'a Placement,
    pub policy: &'a PolicySnapshot,
    pub bindings: &'a [Binding],
    /// The name and index of each resource snapshot. Only an `External` placement needs them.
    pub snapshots: &'a [(String, String)],
    /// What is wrong with the picked members themselves.
    pub member_warnings: &'a [String],
}

/// A stage's reasons, and what a member has done when it has passed.
struct Wording {
    passed: &'static str,
    failed: &'static str,
    unknown: &'static str,
    done: &'static str,
}

fn wording(stage: &str) -> Wording {
    let (passed, failed, unknown, done) = match stage {
        ROLLOUT_STARTED => (ROLLOUT_STARTED, ROLLOUT_NOT_STARTED, "RolloutStartedUnknown", "Started"),
        OVERRIDDEN => ("OverriddenSucceeded", "OverriddenFailed", "OverriddenPending", "Rendered"),
        WORK_SYNCHRONIZED => (WORK_SYNCHRONIZED, "WorkNotSynchronizedYet", "WorkSynchronizedUnknown", "Delivered"),
        APPLIED => ("ApplySucceeded", "ApplyFailed", "ApplyPending", "Applied"),
        AVAILABLE => ("ResourceAvailable", "ResourceNotAvailableYet", "ResourceAvailableUnknown", "Available"),
        _ => ("DiffReportingCompleted", "DiffReportingIncompleteOrFailed", "DiffReportingPending", "Compared"),
    };
    Wording { passed, failed, unknown, done }
}

pub fn fold(inputs: &Inputs, status: &mut PlacementStatus, stamp: &Stamp) {
    let placement = inputs.placement;
    status.placement_statuses = members::entries(inputs, status, stamp);
    let picked: Vec<_> = status.placement_statuses.iter().filter(|entry| entry.cluster_name.is_some()).collect();
    let mut verdicts = Vec::new();
    if placement.spec.strategy.is_external() && !picked.is_empty() {
        let index = &picked[0].observed_resource_index;
        status.observed_resource_index =
            index.clone().filter(|_| picked.iter().all(|it| it.observed_resource_index == *index));
        if status.observed_resource_index.is_none() || !having(&picked, ROLLOUT_STARTED, Status::Unknown).is_empty() {
            let mut message = "The strategy is External, and not all members are on one snapshot".to_owned();
            if let Some((entry, cause)) = first_trouble(&picked) {
                message += &format!(". On {}: {}", name(entry), messages::without_warnings(&cause.message));
            }
            verdicts.push((ROLLOUT_STARTED, Status::Unknown, "RolloutControlledByExternalController", message));
        }
    }
    for stage in stage::chain(placement.spec.strategy.apply_strategy) {
        if picked.is_empty() || verdicts.last().is_some_and(|(_, status, ..)| *status != Status::True) {
            break;
        }
        let (status, reason, message) = aggregate(&picked, stage);
        verdicts.push((stage, status, reason, message));
    }
    if let Some((.., message)) = verdicts.last_mut() {
        *message = messages::with_warnings(message, &warnings(inputs, &picked));
    }
    for stage in stage::ALL {
        let name = placement.condition_type(stage);
        match verdicts.iter().find(|(own, ..)| *own == stage) {
            Some((_, verdict, reason, message)) => {
                stamp.set(&mut status.conditions, &name, *verdict, reason, message);
            }
            None => status.conditions.retain(|condition| condition.type_ != name),
        }
    }
}

fn having<'a>(picked: &[&'a ClusterStatus], stage: &str, wanted: Status) -> Vec<(&'a ClusterStatus, &'a Condition)> {
    let with_condition = picked.iter().filter_map(|entry| Some((*entry, conditions::find(&entry.conditions, stage)?)));
    with_condition.filter(|(_, condition)| Status::of(condition) == wanted).collect()
}

fn name(entry: &ClusterStatus) -> &str {
    entry.cluster_name.as_deref().unwrap_or_default()
}

/// The first member that has started and has then failed a stage.
fn first_trouble<'a>(picked: &[&'a ClusterStatus]) -> Option<(&'a ClusterStatus, &'a Condition)> {
    picked.iter().find_map(|entry| {
        let last = entry.conditions.last()?;
        (last.type_ != ROLLOUT_STARTED && Status::of(last) == Status::False).then_some((*entry, last))
    })
}

fn aggregate(picked: &[&ClusterStatus], stage: &str) -> (Status, &'static str, String) {
    let wording = wording(stage);
    let count =
        format!("{} on {} of {} members", wording.done, having(picked, stage, Status::True).len(), picked.len());
    let failed = having(picked, stage, Status::False);
    let mut message = count;
    let names = messages::some(failed.iter().map(|(entry, _)| name(entry)));
    let decided = [ROLLOUT_PAUSED, ROLLED_BACK, ROLLOUT_FAILED, ROLLOUT_HELD]
        .into_iter()
        .find_map(|reason| Some((reason, failed.iter().find(|(_, condition)| condition.reason == reason)?.1)));
    if let Some((_, condition)) = decided {
        message += &format!(", and not on {names}. {}", condition.message);
    } else if let Some((first, condition)) = failed.first() {
        // Members wait for a rollout because of another, so that one's trouble is what a user needs to see.
        let (entry, cause) = first_trouble(picked).filter(|_| stage == ROLLOUT_STARTED).unwrap_or((first, condition));
        message += &format!(", and not on {names}. On {}: {}", name(entry), messages::without_warnings(&cause.message));
    }
    let has_overrides = |entry: &&ClusterStatus| {
        !entry.applicable_cluster_resource_overrides.is_empty() || !entry.applicable_resource_overrides.is_empty()
    };
    if !having(picked, stage, Status::Unknown).is_empty() {
        (Status::Unknown, wording.unknown, message)
    } else if !failed.is_empty() {
        (Status::False, decided.map_or(wording.failed, |(reason, _)| reason), message)
    } else if stage == OVERRIDDEN && !picked.iter().any(has_overrides) {
        (Status::True, "NoOverrideSpecified", "No override applies".into())
    } else {
        (Status::True, wording.passed, message)
    }
}

/// What is wrong although no stage says so.
fn warnings(inputs: &Inputs, picked: &[&ClusterStatus]) -> Vec<String> {
    let mut warned = BTreeMap::<_, Vec<_>>::new();
    for entry in picked {
        for warning in entry.conditions.iter().skip(1).filter_map(|condition| messages::warning_in(&condition.message))
        {
            warned.entry(warning).or_default().push(name(entry));
        }
    }
    let of_entries = warned.into_iter().map(|(warning, members)| format!("on {}, {warning}", messages::some(members)));
    let is_leftover = |binding: &&Binding| {
        binding.spec.state == State::Unscheduled && binding.was_ever_bound() && !binding.metadata.is_deleting()
    };
    let leftovers = inputs.bindings.iter().filter(is_leftover).map(|binding| {
        let refusal = binding.current(ROLLOUT_STARTED).filter(|condition| !stage::is_true(condition));
        let cause = refusal.map_or("the rollout has not removed them yet", |refusal| &refusal.message);
        format!("{} {}: {cause}", binding.spec.target_cluster, stage::LEFTOVER_WORDS)
    });
    let drifted = picked.iter().filter_map(|entry| {
        let objects = messages::some(entry.troubles.drifted_placements.iter().map(|drifted| &drifted.object.id));
        (!objects.is_empty()).then(|| format!("on {}, these have drifted: {objects}", name(entry)))
    });
    let diffed = picked.iter().filter_map(|entry| {
        let objects = messages::some(entry.troubles.diffed_placements.iter().map(|diffed| &diffed.object.id));
        (!objects.is_empty()).then(|| format!("on {}, these differ: {objects}", name(entry)))
    });
    let groups = [
        messages::some(inputs.member_warnings),
        messages::some(of_entries),
        messages::some(leftovers),
        messages::some(drifted),
        messages::some(diffed),
    ];
    groups.into_iter().filter(|group| !group.is_empty()).collect()
}

/// Until the scheduler has decided, nothing is known of the members.
pub fn await_scheduler(placement: &Placement, status: &mut PlacementStatus) {
    status.placement_statuses.clear();
    take_back_successes(placement, status);
}

/// Removes the stages that claim to hold for the present generation, when the members may not have its objects. Those
/// of an earlier generation stay, since they say that they are outdated.
pub fn take_back_successes(placement: &Placement, status: &mut PlacementStatus) {
    let names = stage::ALL.map(|stage| placement.condition_type(stage));
    status.conditions.retain(|condition| {
        !names.contains(&condition.type_) || condition.observed_generation != placement.metadata.generation
    });
}

/// Shortens the members' lists, and then their messages, until the placement can be stored.
pub fn fit(placement: &Placement, status: &mut PlacementStatus) {
    let room = MAX_OBJECT_BYTES.saturating_sub(encoded_len(&placement.spec));
    let mut most = MAX_LISTED;
    while most > 0 && encoded_len(status) > room {
        most /= 2;
        for entry in &mut status.placement_statuses {
            entry.troubles.truncate(most);
        }
    }
    if most == MAX_LISTED {
        return;
    }
    if encoded_len(status) > room {
        for condition in status.placement_statuses.iter_mut().flat_map(|entry| &mut entry.conditions) {
            condition.message.clear();
        }
    }
    while !status.selected_resources.is_empty() && encoded_len(status) > room {
        status.selected_resources.truncate(status.selected_resources.len() / 2);
    }
    let first_stage = placement.condition_type(ROLLOUT_STARTED);
    if let Some(condition) = status.conditions.iter_mut().find(|condition| condition.type_ == first_stage) {
        condition.message = messages::with_warnings(&condition.message, &[SHORTENED.into()]);
    }
}
