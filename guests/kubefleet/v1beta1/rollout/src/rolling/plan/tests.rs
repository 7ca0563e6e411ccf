use fleet_v1beta1::troubles::Failed;
use serde_json::json;
use wasmfleet_sdk::conditions::Stamp;

use super::*;

const POLICY: &str = "policy";

/// What a member says about the binding's present spec.
#[derive(Clone, Copy, PartialEq)]
enum Report {
    Applying,
    Refused,
    Unready,
    Available,
    Untrackable,
}

/// A placement whose plans are carried out. A deleted binding goes only when the test says so.
struct World {
    bindings: Vec<Binding>,
    bounds: Bounds,
    snapshot: u32,
    now: i64,
    made: u32,
    held: Vec<&'static str>,
    paces_new_members: bool,
}

impl World {
    /// With every member available on snapshot 0.
    fn settled(target: usize, max_unavailable: usize, max_surge: usize) -> Self {
        let bounds = Bounds { target, max_unavailable, max_surge, unavailable_seconds: 30 };
        let mut world = Self {
            bindings: Vec::new(),
            bounds,
            snapshot: 0,
            now: 1000,
            made: 0,
            held: Vec::new(),
            paces_new_members: false,
        };
        for _ in 0..target {
            world.pick();
        }
        world.roll();
        for index in 0..target {
            world.report(index, Report::Available);
        }
        world
    }

    fn pick(&mut self) {
        self.made += 1;
        let name = format!("m{:03}", self.made);
        let spec = json!({"state": "Scheduled", "targetCluster": name, "schedulingPolicySnapshotName": POLICY});
        self.bindings
            .push(serde_json::from_value(json!({"metadata": {"name": name, "generation": 1}, "spec": spec})).unwrap());
    }

    fn edit(&mut self, index: usize, edit: impl FnOnce(&mut Binding)) {
        edit(&mut self.bindings[index]);
        *self.bindings[index].metadata.generation.as_mut().unwrap() += 1;
    }

    fn report(&mut self, index: usize, report: Report) {
        let binding = &mut self.bindings[index];
        let stamp = Stamp::at(self.now, binding.metadata.generation.unwrap());
        binding.status = Default::default();
        let (conditions, is_applied) =
            (&mut binding.status.conditions, !matches!(report, Report::Applying | Report::Refused));
        stamp.set(conditions, APPLIED, is_applied.into(), "Reported", "");
        if is_applied {
            let reason = if report == Report::Untrackable { BINDING_NOT_TRACKABLE } else { "Reported" };
            stamp.set(conditions, AVAILABLE, (report != Report::Unready).into(), reason, "");
        }
        if report == Report::Refused {
            let failed: Failed = serde_json::from_value(json!({"condition": conditions[0]})).unwrap();
            binding.status.troubles.failed_placements.push(failed);
        }
    }

    /// Returns the positions of the bindings that it updated, and of those that it deleted.
    fn roll(&mut self) -> (Vec<usize>, Vec<usize>) {
        let snapshot = self.snapshot.to_string();
        let target = Target { snapshot: snapshot.clone(), ..Target::default() };
        let targets = self.bindings.iter().map(|it| (it.spec.target_cluster.clone(), target.clone())).collect();
        let inputs = Inputs {
            bindings: &self.bindings,
            bounds: self.bounds,
            targets: &targets,
            policy: POLICY,
            removals: &Removals::default(),
            now: self.now,
            may_move: &|binding| !self.held.contains(&binding.spec.target_cluster.as_str()),
            paces_new_members: self.paces_new_members,
        };
        let plan = plan(&inputs);
        let positions = |chosen: &[&Binding]| -> Vec<_> {
            chosen
                .iter()
                .map(|it| self.bindings.iter().position(|binding| binding.metadata == it.metadata).unwrap())
                .collect()
        };
        let (updated, deleted) = (positions(&plan.update), positions(&plan.delete));
        for index in &updated {
            self.edit(*index, |binding| {
                binding.spec.state = State::Bound;
                binding.spec.resource_snapshot_name = snapshot.clone();
            });
        }
        for index in &deleted {
            self.bindings[*index].metadata.deletion_timestamp = Some(Stamp::at(self.now, 1).now);
        }
        (updated, deleted)
    }

    fn count(&self, is_counted: impl Fn(&Binding) -> bool) -> usize {
        self.bindings.iter().filter(|binding| is_counted(binding)).count()
    }

    /// Counted apart from the plan's own rules, from what the members have said.
    fn ready(&self) -> usize {
        self.count(|binding| {
            let available =
                binding.current(AVAILABLE).filter(|it| it.status == "True" && !binding.metadata.is_deleting());
            available.is_some_and(|it| {
                it.reason != BINDING_NOT_TRACKABLE || self.now - it.last_transition_time.0.as_second() > 30
            })
        })
    }
}

#[test]
fn a_bad_change_stops_at_one_member_and_its_fix_goes_there_first() {
    let mut world = World::settled(3, 1, 1);
    world.snapshot = 1;
    assert_eq!(world.roll().0, [0]);
    for report in [None, Some(Report::Applying), Some(Report::Unready)] {
        if let Some(report) = report {
            world.report(0, report);
        }
        assert!(world.roll().0.is_empty());
    }
    world.snapshot = 2;
    for index in 0..3 {
        assert_eq!(world.roll().0, [index]);
        world.report(index, Report::Available);
    }
}

#[test]
fn a_member_that_cannot_say_counts_as_ready_after_the_period() {
    let mut world = World::settled(2, 1, 1);
    world.snapshot = 1;
    world.roll();
    world.report(0, Report::Untrackable);
    world.now += 30;
    assert!(world.roll().0.is_empty());
    world.now += 1;
    assert_eq!(world.roll().0, [1]);
}

#[test]
fn shrinking_to_nothing_needs_no_member_to_be_ready() {
    let mut world = World::settled(2, 0, 0);
    world.bounds.target = 0;
    for index in 0..2 {
        world.edit(index, |binding| binding.spec.state = State::Unscheduled);
    }
    assert_eq!(world.roll().1, [0, 1]);
}

#[test]
fn no_sequence_of_events_breaks_max_unavailable_or_max_surge_and_a_good_change_arrives() {
    let mut moves = 0;
    for seed in 0..2000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (target, max_unavailable, max_surge) = (rng.usize(1..7), rng.usize(..4), rng.usize(..3));
        let mut world = World::settled(target, max_unavailable, max_surge);
        // A member that refuses the objects runs none, so only runs without failures can bound the members that have them.
        let has_failures = rng.bool();
        for _ in 0..60 {
            let index = rng.usize(..world.bindings.len());
            let binding = &world.bindings[index];
            let reports = [Report::Available, Report::Untrackable, Report::Applying, Report::Unready, Report::Refused];
            let may_fail = has_failures || binding.spec.state == State::Bound;
            match rng.u8(..8) {
                0 => world.snapshot += 1,
                1 if binding.spec.state != State::Unscheduled => {
                    world.edit(index, |binding| binding.spec.state = State::Unscheduled);
                    world.pick();
                }
                2 => world.now += 20,
                3 => world.bindings.retain(|binding| !binding.metadata.is_deleting()),
                _ if binding.was_ever_bound() => {
                    world.report(
                        index,
                        reports[rng.usize(
                            ..if has_failures {
                                5
                            } else if may_fail {
                                4
                            } else {
                                2
                            },
                        )],
                    );
                }
                _ => {}
            }
            let ready = world.ready();
            let (updated, deleted) = world.roll();
            moves += updated.len() + deleted.len();
            assert!(
                world.ready() >= ready.min(target.saturating_sub(max_unavailable)),
                "seed {seed}: too few are ready"
            );
            assert!(
                has_failures || world.count(Binding::was_ever_bound) <= target + max_surge,
                "seed {seed}: too many are bound"
            );
        }

        // With no unavailability allowed, a ready member is never updated.
        if max_unavailable > 0 {
            for _ in 0..100 {
                world.bindings.retain(|binding| !binding.metadata.is_deleting());
                for index in 0..world.bindings.len() {
                    if world.bindings[index].was_ever_bound() {
                        world.report(index, Report::Available);
                    }
                }
                world.roll();
            }
            let latest = world.snapshot.to_string();
            let is_done =
                |binding: &Binding| binding.spec.state == State::Bound && binding.spec.resource_snapshot_name == latest;
            assert_eq!((world.count(is_done), world.bindings.len()), (target, target), "seed {seed}");
        }
    }
    assert!(moves > 10_000, "only {moves} moves were tried");
}

#[test]
fn a_waiting_member_moves_past_the_bound_for_a_failure_and_not_for_a_pending_report() {
    let mut world = World::settled(2, 0, 0);
    world.snapshot += 1;
    for (index, report) in [Report::Applying, Report::Refused].into_iter().enumerate() {
        world.report(index, report);
        let conditions = &mut world.bindings[index].status.conditions;
        Stamp::at(world.now, 1).set(conditions, ROLLOUT_STARTED, false.into(), "Waiting", "");
    }
    assert_eq!(world.roll().0, [1]);
}

#[test]
fn a_member_that_is_held_leaves_its_turn_to_the_next_even_if_it_has_failed() {
    let mut world = World::settled(3, 1, 1);
    (world.snapshot, world.held) = (1, vec!["m001"]);
    assert_eq!(world.roll(), (vec![1], vec![]));
    world.report(0, Report::Refused);
    assert_eq!(world.roll(), (vec![], vec![]));
}

#[test]
fn a_dropped_member_keeps_the_objects_while_its_replacement_is_held() {
    let mut world = World::settled(1, 1, 0);
    world.edit(0, |binding| binding.spec.state = State::Unscheduled);
    world.report(0, Report::Available);
    world.pick();
    world.held = vec!["m002"];
    assert_eq!(world.roll(), (vec![], vec![]));
    world.held.clear();
    assert_eq!(world.roll().1, [0]);
}

#[test]
fn members_that_a_broken_health_policy_makes_unavailable_are_not_updated_as_if_they_had_failed() {
    let mut world = World::settled(3, 1, 1);
    for index in 0..3 {
        world.report(index, Report::Unready);
        world.bindings[index].status.conditions[1].message =
            "its health is unknown, since the policy m/p failed: no".into();
    }
    world.snapshot = 1;
    assert_eq!(world.roll(), (vec![], vec![]));
    // Where the policy fails on one member alone, the change may be the cure.
    (1..3).for_each(|index| world.report(index, Report::Available));
    assert_eq!(world.roll().0, [0]);
}

#[test]
fn paced_new_members_come_one_after_the_other() {
    let mut world = World::settled(0, 1, 1);
    (world.bounds.target, world.paces_new_members) = (3, true);
    (0..3).for_each(|_| world.pick());
    assert_eq!([world.roll().0, world.roll().0], [vec![0], vec![]]);
    world.report(0, Report::Available);
    assert_eq!(world.roll().0, [1]);
}
