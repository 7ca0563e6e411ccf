//! How far a rollout has come. A pure function of what was read.

use std::collections::BTreeMap;

use fleet_rules::messages;
use fleet_v1beta1::binding::{Binding, State};
use fleet_v1beta1::history::Entry;
use fleet_v1beta1::run::{INITIALIZED, PROGRESSING, Run, RunState, SUCCEEDED};
use fleet_v1beta1::stage::{self, INVALID_SELECTORS, ROLLED_BACK, ROLLOUT_FAILED, ROLLOUT_STARTED, SCHEDULED};

use super::Rollout;

/// Each has a message.
#[derive(Debug, PartialEq)]
pub enum Verdict {
    Waiting(String),
    Done(String),
    /// It has failed, and some members have yet to get the last good snapshot.
    GoingBack(String),
    Failed(String),
}

pub struct Progress {
    /// A line for each picked member.
    pub members: BTreeMap<String, String>,
    pub verdict: Verdict,
}

impl Progress {
    pub fn of(rollout: &Rollout) -> Self {
        let mut members = BTreeMap::new();
        let verdict = match subject(rollout) {
            Ok(snapshot) => judge(rollout, snapshot, &mut members),
            Err(verdict) => verdict,
        };
        Self { members, verdict }
    }
}

/// Whether the run's condition is True, with its message.
fn said<'a>(run: &'a Run, name: &str) -> Option<(bool, &'a str)> {
    let condition = run.status.conditions.iter().find(|condition| condition.type_ == name)?;
    Some((stage::is_true(condition), &condition.message))
}

/// The snapshot that is being rolled out.
fn subject(Rollout { placement, history, run, bindings }: &Rollout) -> Result<&Entry, Verdict> {
    let waiting = |what: &str| Verdict::Waiting(format!("Waiting for {what}"));
    if placement.metadata.deletion_timestamp.is_some() {
        return Err(Verdict::Failed("the placement is being deleted".into()));
    }
    match placement.current(SCHEDULED) {
        None => return Err(waiting("the hub to schedule the placement")),
        Some(invalid) if invalid.reason == INVALID_SELECTORS => {
            return Err(Verdict::Failed(format!("the placement is invalid: {}", invalid.message)));
        }
        Some(_) => {}
    }
    if !placement.spec.strategy.is_external() {
        return history
            .latest()
            .filter(|latest| !latest.is_outdated())
            .ok_or_else(|| waiting("the hub to take a snapshot of any new change"));
    }
    let Some(run) = run else {
        let held = bindings.iter().filter_map(|binding| history.named(&binding.spec.resource_snapshot_name));
        return held.max_by_key(|entry| entry.index).ok_or_else(|| waiting("a staged update run"));
    };
    let name = run.metadata.name.as_deref().unwrap_or_default();
    match said(run, INITIALIZED) {
        Some((true, _)) => history
            .at(run.resource_index())
            .ok_or_else(|| Verdict::Failed(format!("the snapshot of the run {name} has gone"))),
        Some((false, cause)) if run.is_finished() => {
            Err(Verdict::Failed(format!("the run {name} cannot begin: {cause}")))
        }
        _ => Err(waiting(&format!("the run {name} to make its plan"))),
    }
}

fn judge(rollout: &Rollout, snapshot: &Entry, members: &mut BTreeMap<String, String>) -> Verdict {
    let Rollout { placement, history, bindings, run } = rollout;
    let wanted = match history.destination(snapshot) {
        Ok(wanted) => wanted,
        Err(cause) => return Verdict::Failed(cause),
    };
    let mut lacking = Vec::new();
    for binding in bindings.iter().filter(|binding| binding.is_picked()) {
        let member = &binding.spec.target_cluster;
        let has =
            history.named(&binding.spec.resource_snapshot_name).map(|entry| format!("snapshot {}, ", entry.index));
        // A run takes back only the members that it has changed.
        let is_left_alone = run.is_some()
            && wanted.index != snapshot.index
            && !binding.is_bound_to(snapshot.name())
            && !binding.is_bound_to(wanted.name());
        let obstacle = obstacle(binding, wanted);
        lacking.extend((obstacle.is_some() && !is_left_alone).then_some(binding));
        let state = obstacle.unwrap_or_else(|| if binding.only_reports() { "compared" } else { "available" }.into());
        members.insert(member.clone(), format!("{}{state}", has.unwrap_or_default()));
    }
    let (index, all) = (wanted.index, members.len());
    match snapshot.retirement().filter(|_| snapshot.failure().is_some()) {
        Some(cause) if wanted.index != snapshot.index && !lacking.is_empty() => return Verdict::GoingBack(cause),
        Some(cause) => return Verdict::Failed(cause),
        None => {}
    }
    let mut awaited = history.pause().filter(|_| !lacking.is_empty());
    if let Some(run) = run.as_ref().filter(|_| !snapshot.is_retired()) {
        let name = run.metadata.name.as_deref().unwrap_or_default();
        let left_out = lacking.iter().filter(|it| !it.is_bound_to(wanted.name())).map(|it| &it.spec.target_cluster);
        let left_out = messages::some(left_out);
        match said(run, SUCCEEDED) {
            Some((false, cause)) => return Verdict::Failed(format!("the run {name} has failed: {cause}")),
            Some(_) if !left_out.is_empty() => {
                return Verdict::Failed(format!(
                    "the run {name} has ended, and its snapshot is not on {left_out}. Start another"
                ));
            }
            Some(_) => {}
            None => {
                let idle =
                    if run.spec.state == RunState::Run { "It is about to begin" } else { "Its state is not Run" };
                let state = said(run, PROGRESSING).map_or(idle, |(_, message)| message);
                awaited = awaited.or(Some(format!("The run {name}: {state}")));
            }
        }
    }
    let is_leftover = |it: &&Binding| it.spec.state == State::Unscheduled && it.was_ever_bound() && run.is_none();
    let leftovers = messages::some(bindings.iter().filter(is_leftover).map(|it| &it.spec.target_cluster));
    let unscheduled = placement.current(SCHEDULED).filter(|scheduled| !stage::is_true(scheduled) || all == 0);
    let unbound = placement.picked_members().into_iter().any(|member| !members.contains_key(&member));
    let warning = placement.current(SCHEDULED).and_then(|it| messages::warning_in(&it.message)).map(String::from);
    Verdict::Waiting(match (awaited, unscheduled) {
        (Some(awaited), _) => awaited,
        _ if !lacking.is_empty() || unbound => {
            format!("Waiting for snapshot {index}: {} of {all} members have it available", all - lacking.len())
        }
        (_, Some(scheduled)) => format!("Waiting for the placement to be scheduled: {}", scheduled.message),
        _ if !leftovers.is_empty() => format!("Waiting for the objects to be removed from {leftovers}"),
        _ if wanted.index != snapshot.index => {
            return Verdict::Done(format!(
                "Snapshot {} is undone, and the members are back on snapshot {index}",
                snapshot.index
            ));
        }
        _ if placement.status.selected_resources.is_empty() && run.is_none() => {
            return Verdict::Failed(messages::with_warnings("the placement selects nothing", warning.as_slice()));
        }
        _ => {
            let result = format!("Snapshot {index} is rolled out to {all} of {all} members");
            return Verdict::Done(messages::with_warnings(&result, warning.as_slice()));
        }
    })
}

/// Why the member does not have this snapshot available.
fn obstacle(binding: &Binding, wanted: &Entry) -> Option<String> {
    let started = binding.current(ROLLOUT_STARTED).filter(|started| !stage::is_true(started));
    // The verdict gives the cause of a failure, so no member has to repeat it.
    if let Some(waiting) = started.filter(|it| ![ROLLED_BACK, ROLLOUT_FAILED].contains(&it.reason.as_str())) {
        return Some(format!("waiting: {}", waiting.message));
    } else if !binding.is_bound_to(wanted.name()) {
        return Some("waiting".into());
    }
    let stages = &stage::chain(binding.spec.apply_strategy.unwrap_or_default())[1..];
    let open = stages.iter().find(|stage| binding.verdict(stage) != Some(true))?;
    let cause = binding.current(open).map_or("It is being delivered", |it| messages::without_warnings(&it.message));
    Some(format!("not available: {cause}"))
}

#[cfg(test)]
mod tests {
    use fleet_v1beta1::history::History;
    use fleet_v1beta1::keys;
    use serde_json::{Value, json};

    use super::*;

    fn read<T: serde::de::DeserializeOwned>(value: Value) -> T {
        serde_json::from_value(value).unwrap()
    }

    fn holding(names: &[&str]) -> Value {
        let condition = |name| json!({"type": name, "status": "True", "reason": "", "message": "", "observedGeneration": 1, "lastTransitionTime": "2030-01-01T00:00:00Z"});
        json!({"conditions": names.iter().map(condition).collect::<Value>()})
    }

    /// Snapshot 1 is the latest, and has these annotations. Each member is available on the snapshot that is given.
    fn verdict(annotations: Value, members: &[u8]) -> Verdict {
        let master = |index: u8, annotations: &Value| {
            let labels = json!({keys::RESOURCE_INDEX: index.to_string(), keys::IS_LATEST: (index == 1).to_string()});
            read(json!({"name": format!("s{index}"), "labels": labels, "annotations": annotations}))
        };
        let binding = |(number, index)| {
            let spec = json!({"state": "Bound", "targetCluster": format!("m{number}"), "resourceSnapshotName": format!("s{index}")});
            read(json!({"metadata": {"generation": 1}, "spec": spec, "status": holding(&stage::ALL[..5])}))
        };
        let mut status = holding(&["ClusterResourcePlacementScheduled"]);
        status["selectedResources"] = json!([{"version": "v1", "kind": "Namespace", "name": "a"}]);
        Progress::of(&Rollout {
            placement: read(json!({"metadata": {"generation": 1}, "spec": {}, "status": status})),
            history: History::of(&[master(0, &json!({})), master(1, &annotations)]),
            bindings: members.iter().enumerate().map(binding).collect(),
            run: None,
        })
        .verdict
    }

    #[test]
    fn it_is_done_only_when_every_member_has_the_last_change_or_its_undo() {
        assert!(matches!(verdict(json!({}), &[1, 1]), Verdict::Done(_)));
        assert!(matches!(verdict(json!({keys::RETURNS_TO: "0"}), &[0, 0]), Verdict::Done(_)));
        for (annotations, members) in [
            (json!({}), &[1, 0][..]),
            (json!({}), &[]),
            (json!({keys::DETECTION_TIME: ""}), &[1, 1]),
            (json!({keys::RETURNS_TO: "0"}), &[1, 1]),
        ] {
            assert!(matches!(verdict(annotations, members), Verdict::Waiting(_)), "{members:?}");
        }
    }

    #[test]
    fn a_rollback_is_a_failure_however_well_it_ends() {
        let rolled_back = json!({keys::FAILURE: "bad", keys::RETURNS_TO: "0"});
        assert!(matches!(verdict(rolled_back.clone(), &[1, 0]), Verdict::GoingBack(_)));
        assert!(matches!(verdict(rolled_back, &[0, 0]), Verdict::Failed(_)));
        assert!(matches!(verdict(json!({keys::FAILURE: "bad"}), &[1, 0]), Verdict::Failed(_)));
    }
}
