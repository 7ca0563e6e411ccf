use fleet_v1beta1::binding::{Binding, State};
use fleet_v1beta1::run::{PROGRESSING, SUCCEEDED};
use fleet_v1beta1::stage::{AVAILABLE, SCHEDULED};
use serde_json::json;
use wasmfleet_sdk::conditions;

use super::world::Obstacle;
use super::*;

fn read<T: serde::de::DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn stage(name: &str, mut settings: Value) -> Value {
    settings["name"] = json!(name);
    settings["labelSelector"] = json!({"matchLabels": {"stage": name}});
    settings
}

/// A run whose effects are carried out. Members report only when the test says so.
struct Fleet {
    run: Run,
    world: World,
    now: i64,
    gate: fn(&str, &[Done]) -> Answer,
}

impl Fleet {
    /// Each member is `name:stage` or `name:stage:rank`. Those of the stage `dropped` are no longer picked.
    fn try_new(members: &[&str], stages: Value) -> Result<Self, Obstacle> {
        let placement =
            json!({"metadata": {"name": "web", "generation": 1}, "spec": {"strategy": {"type": "External"}}});
        let mut scheduled = Vec::new();
        Stamp::at(0, 1).set(&mut scheduled, SCHEDULED, Status::True, "Fulfilled", "");
        let metadata = json!({"name": "web-0", "generation": 1, "labels": {keys::POLICY_INDEX: "0"}, "annotations": {keys::PLACEMENT_GENERATION: "1"}});
        let policy = json!({"metadata": metadata, "spec": {"policyHash": ""}, "status": {"observedCRPGeneration": 1, "conditions": scheduled}});
        let spec = json!({"placementName": "web", "resourceSnapshotIndex": "1", "state": "Run"});
        let mut fleet = Self {
            run: read(json!({"metadata": {"name": "run", "generation": 1}, "spec": spec})),
            world: World { placement: read(placement), policy: read(policy), ..World::default() },
            now: 1000,
            gate: |_, _| Answer::Allow,
        };
        for member in members {
            fleet.join(member);
        }
        fleet.run.status = plan::make(&fleet.run, &fleet.world, read(json!({"stages": stages})))?;
        Ok(fleet)
    }

    fn new(members: &[&str], stages: Value) -> Self {
        Self::try_new(members, stages).unwrap()
    }

    fn join(&mut self, member: &str) {
        let words: Vec<_> = member.split(':').collect();
        let labels = json!({"stage": words[1], "rank": words.get(2).unwrap_or(&"")});
        self.world.members.insert(words[0].into(), read(json!({"name": words[0], "labels": labels})));
        let state = if words[1] == "dropped" { State::Unscheduled } else { State::Bound };
        let spec = json!({"state": state, "targetCluster": words[0], "schedulingPolicySnapshotName": "web-0", "resourceSnapshotName": "web-0-snapshot"});
        self.world.bindings.push(read(json!({"metadata": {"generation": 1}, "spec": spec})));
    }

    fn binding(&mut self, member: &str) -> &mut Binding {
        self.world.bindings.iter_mut().find(|binding| binding.spec.target_cluster == member).unwrap()
    }

    fn become_available(&mut self, member: &str) {
        Stamp::at(0, 1).set(&mut self.binding(member).status.conditions, AVAILABLE, Status::True, "Reported", "");
    }

    fn approve(&mut self) {
        let request = self.world.requests.last_mut().unwrap();
        Stamp::at(0, 1).set(&mut request.status.conditions, "Approved", Status::True, "Approved", "");
        request.metadata.generation = Some(1);
    }

    /// Returns the run's reason, and then the members that it has started or, with a minus, removed.
    fn step(&mut self) -> String {
        let stamp = Stamp::at(self.now, 1);
        let gate = |binding: &Binding, _: &str, done: &[Done]| (self.gate)(&binding.spec.target_cluster, done);
        let (status, effects) = advance(&self.run, &self.world, &stamp, &gate);
        let started = effects.bind.iter().filter(|(binding, target)| !target.is_held_by(binding));
        let started: Vec<_> = started.map(|(binding, _)| binding.spec.target_cluster.clone()).collect();
        let removed: Vec<_> = effects.delete.iter().map(|binding| binding.spec.target_cluster.clone()).collect();
        let created = effects.create;
        self.world.requests.extend(created);
        self.world.bindings.retain(|binding| !removed.contains(&binding.spec.target_cluster));
        for member in &started {
            self.binding(member).spec.resource_snapshot_name = "web-1-snapshot".into();
        }
        self.run.status = status;
        let reason =
            conditions::find(&self.run.status.conditions, PROGRESSING).unwrap().reason.replace("UpdateRun", "");
        let removed = removed.iter().map(|member| format!("-{member}"));
        [reason].into_iter().chain(started).chain(removed).collect::<Vec<_>>().join(" ")
    }

    fn verdict(&self) -> &str {
        &conditions::find(&self.run.status.conditions, SUCCEEDED).unwrap().message
    }
}

#[test]
fn a_strategy_that_does_not_fit_is_refused_with_its_cause() {
    let one = |settings| json!([stage("one", settings)]);
    let waiting = |time| one(json!({"afterStageTasks": [{"type": "TimedWait", "waitTime": time}]}));
    for (stages, cause) in [
        (json!([{"name": "one"}]), "in no stage: a"),
        (json!([stage("one", json!({})), {"name": "all", "labelSelector": {}}]), "a is in both the stages one and all"),
        (json!([stage("one", json!({})), {"name": "one"}]), "Two stages have the name one"),
        (json!([{"name": "one", "labelSelector": {"matchLabels": {"a b": ""}}}]), "not a label key"),
        (one(json!({"sortingLabelKey": "rank"})), "rank, which is missing or no integer on a"),
        (one(json!({"afterStageTasks": [{"type": "Approval"}, {"type": "Approval"}]})), "two afterStageTasks"),
        (waiting("1d2h"), "the waitTime \"1d2h\""),
        (waiting("0s"), "the waitTime \"0s\""),
    ] {
        let refusal = Fleet::try_new(&["a:one"], stages).err();
        assert!(matches!(&refusal, Some(Obstacle::Fatal(message)) if message.contains(cause)), "{refusal:?}");
    }
}

#[test]
fn members_go_in_the_order_of_their_label_and_a_percentage_is_rounded_down() {
    let stages = json!([stage("one", json!({"sortingLabelKey": "rank", "maxConcurrency": "70%"}))]);
    let mut fleet = Fleet::new(&["a:one:10", "b:one:9", "c:one:2", "d:dropped"], stages);
    assert_eq!([fleet.step(), fleet.step()], ["Progressing c b", "Progressing"]);
    fleet.become_available("b");
    assert_eq!(fleet.step(), "Progressing a");
    fleet.become_available("a");
    fleet.become_available("c");
    assert_eq!([fleet.step(), fleet.step()], ["Progressing -d", "Succeeded"]);
}

#[test]
fn a_wait_counts_from_the_end_of_its_stage_or_of_the_approval_before_it_and_starts_over_at_a_stop() {
    let wait = json!([{"type": "TimedWait", "waitTime": "1m"}]);
    let empty = stage("empty", json!({"beforeStageTasks": [{"type": "Approval"}], "afterStageTasks": wait}));
    let mut fleet = Fleet::new(&["a:one"], json!([stage("one", json!({"afterStageTasks": wait})), empty]));
    let after = |fleet: &mut Fleet, seconds| {
        fleet.now += seconds;
        (fleet.step(), fleet.world.requests.len())
    };
    fleet.step();
    fleet.become_available("a");
    assert_eq!([100, 60, 1].map(|seconds| after(&mut fleet, seconds).1), [0, 0, 1]);
    fleet.approve();
    assert_eq!([100, 50].map(|seconds| after(&mut fleet, seconds).0), ["Waiting"; 2]);
    fleet.run.spec.state = RunState::Stop;
    assert_eq!([0, 30].map(|seconds| after(&mut fleet, seconds).0), ["Stopped"; 2]);
    fleet.run.spec.state = RunState::Run;
    assert_eq!([30, 1].map(|seconds| after(&mut fleet, seconds).0), ["Waiting", "Succeeded"]);
    assert_eq!(fleet.run.status.stages_status[1].start_time, None);
}

#[test]
fn a_stop_starts_no_member_and_no_removal() {
    let mut fleet = Fleet::new(&["a:one", "d:dropped"], json!([stage("one", json!({}))]));
    fleet.step();
    fleet.run.spec.state = RunState::Stop;
    assert_eq!(fleet.step(), "Stopping");
    fleet.now += 300;
    assert_eq!(fleet.step(), "Stuck");
    fleet.become_available("a");
    assert_eq!([fleet.step(), fleet.step()], ["Stopped"; 2]);
    fleet.run.spec.state = RunState::Run;
    assert_eq!(fleet.step(), "Progressing -d");
}

#[test]
fn a_newcomer_waits_and_one_that_leaves_is_skipped_and_then_no_member_loses_the_objects() {
    let mut fleet = Fleet::new(&["a:one", "b:one", "c:one", "d:dropped"], json!([stage("one", json!({}))]));
    fleet.step();
    fleet.join("new:none");
    fleet.world.members.remove("a");
    fleet.binding("b").spec.state = State::Unscheduled;
    assert_eq!(fleet.step(), "Progressing c");
    fleet.become_available("c");
    assert_eq!(fleet.step(), "Succeeded");
    for words in ["were skipped: a, b", "wait for the next: new", "until the next run: d"] {
        assert!(fleet.verdict().contains(words), "{}", fleet.verdict());
    }
}

#[test]
fn an_evicted_member_that_is_picked_again_is_started_again() {
    let mut fleet = Fleet::new(&["a:one"], json!([stage("one", json!({}))]));
    fleet.step();
    fleet.binding("a").metadata.deletion_timestamp = Some(Stamp::at(0, 1).now);
    assert_eq!(fleet.step(), "Progressing");
    fleet.binding("a").metadata.deletion_timestamp = None;
    fleet.binding("a").spec.resource_snapshot_name.clear();
    assert_eq!(fleet.step(), "Progressing a");
}

#[test]
fn what_the_plan_did_not_foresee_fails_the_run_and_changes_nothing() {
    type Change = fn(&mut Fleet);
    let changes: [(Change, _); 6] = [
        (|it| it.world.placement = None, "There is no placement"),
        (
            |it| it.world.placement.as_mut().unwrap().spec.strategy.apply_strategy.allow_co_ownership = true,
            "applyStrategy",
        ),
        (|it| it.run.status.policy_snapshot_index_used = "7".into(), "policy has changed"),
        (
            |it| it.world.members.get_mut("b").unwrap().labels = read(json!({"stage": "one"})),
            "members of the stage one",
        ),
        (|it| it.binding("a").spec.resource_snapshot_name = "web-2-snapshot".into(), "another run"),
        (|it| progress::start(&mut it.run.status.stages_status[1].clusters[0], &Stamp::at(0, 1)), "contradicts"),
    ];
    for (change, cause) in changes {
        let mut fleet =
            Fleet::new(&["a:one", "b:two", "d:dropped"], json!([stage("one", json!({})), stage("two", json!({}))]));
        fleet.step();
        fleet.become_available("a");
        change(&mut fleet);
        assert_eq!(fleet.step(), "Failed");
        assert!(fleet.verdict().contains(cause), "{}", fleet.verdict());
    }
}

#[test]
fn no_member_loses_the_objects_if_its_replacement_has_gone_after_finishing_or_was_leaving_from_the_start() {
    let stages = || json!([stage("one", json!({"afterStageTasks": [{"type": "Approval"}]}))]);
    let losses: [fn(&mut Fleet); 3] = [
        |it| drop(it.world.members.remove("b")),
        |it| it.binding("b").spec.state = State::Scheduled,
        |it| {
            it.world.members.remove("b");
            it.run.status.stages_status[0].clusters.clear();
        },
    ];
    for lose in losses {
        let mut fleet = Fleet::new(&["a:dropped", "b:one"], stages());
        fleet.step();
        fleet.become_available("b");
        assert_eq!(fleet.step(), "Waiting");
        lose(&mut fleet);
        fleet.approve();
        assert_eq!(fleet.step(), "Succeeded");
        assert!(fleet.verdict().contains("until the next run: a"), "{}", fleet.verdict());
    }
}

#[test]
fn a_member_whose_start_was_not_recorded_before_a_stop_is_under_way() {
    let mut fleet = Fleet::new(&["a:one"], json!([stage("one", json!({}))]));
    let (unrecorded, message) = (fleet.run.status.clone(), started_by(&fleet.run));
    fleet.step();
    Stamp::at(0, 1).set(&mut fleet.binding("a").status.conditions, "RolloutStarted", Status::True, "Started", &message);
    fleet.run.status = unrecorded;
    fleet.run.spec.state = RunState::Stop;
    assert_eq!(fleet.step(), "Stopping");
}

#[test]
fn a_run_that_another_has_overtaken_fails_when_its_wait_ends() {
    let wait = json!({"afterStageTasks": [{"type": "TimedWait", "waitTime": "1h"}]});
    let mut fleet = Fleet::new(&["a:one", "b:two"], json!([stage("one", wait), stage("two", json!({}))]));
    fleet.step();
    fleet.become_available("a");
    assert_eq!(fleet.step(), "Waiting");
    for member in ["a", "b"] {
        fleet.binding(member).spec.resource_snapshot_name = "web-2-snapshot".into();
    }
    fleet.now += 3601;
    assert_eq!(fleet.step(), "Failed");
    assert!(fleet.verdict().ends_with("binding to a. It names web-2-snapshot"), "{}", fleet.verdict());
}

#[test]
fn an_approver_is_told_of_the_members_that_were_skipped() {
    let mut fleet = Fleet::new(&["a:one"], json!([stage("one", json!({"afterStageTasks": [{"type": "Approval"}]}))]));
    fleet.world.members.remove("a");
    assert_eq!(fleet.step(), "Waiting");
    let message = &conditions::find(&fleet.run.status.conditions, PROGRESSING).unwrap().message;
    assert!(message.starts_with("It has skipped a. After the stage one"), "{message}");
}

#[test]
fn a_gate_knows_of_a_member_that_finishes_in_the_same_reconcile_and_none_overtakes_the_one_that_it_holds() {
    let mut fleet = Fleet::new(&["a:one", "b:one", "c:one"], json!([stage("one", json!({}))]));
    fleet.gate = |member, done| match done {
        [Done { name, .. }] if member == "b" && name == "a" => Answer::retry("soaking".into(), 0),
        _ => Answer::Allow,
    };
    assert_eq!(fleet.step(), "Progressing a");
    fleet.become_available("a");
    assert_eq!(fleet.step(), "Waiting");
    fleet.gate = |_, _| Answer::Allow;
    assert_eq!(fleet.step(), "Progressing b");
}

#[test]
fn a_run_whose_snapshot_has_failed_changes_no_further_member() {
    let mut fleet = Fleet::new(&["a:one"], json!([stage("one", json!({}))]));
    fleet.world.failure = Some("it is bad".into());
    assert_eq!(fleet.step(), "Failed");
}
