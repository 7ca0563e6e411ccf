use fleet_v1beta1::member::MemberCluster;
use serde_json::{Value, json};

use super::*;

fn member(name: &str, cluster: Value) -> Member {
    let mut cluster: MemberCluster = serde_json::from_value(cluster).unwrap();
    cluster.metadata.name = Some(name.into());
    Member { cluster, ineligibility: None, lacks_namespace: false }
}

fn in_region(name: &str, region: &str) -> Member {
    member(name, json!({"metadata": {"labels": {"region": region}}}))
}

fn with_property(name: &str, value: &str) -> Member {
    member(name, json!({"status": {"properties": {"size": {"value": value}}}}))
}

fn silent(member: Member) -> Member {
    Member { ineligibility: Some("is silent"), ..member }
}

/// A placement whose plans are carried out, and whose rollout binds every pick at once.
#[derive(Default)]
struct World {
    members: Vec<Member>,
    policy: Policy,
    edits: u32,
    bindings: Vec<Binding>,
    is_held: bool,
    decisions: Vec<Decision>,
}

impl World {
    fn new(members: impl Into<Vec<Member>>, policy: Value) -> Self {
        let mut world = Self { members: members.into(), ..Self::default() };
        world.edit(policy);
        world
    }

    fn edit(&mut self, policy: Value) {
        self.policy = serde_json::from_value(policy).unwrap();
        self.policy.validate().unwrap();
        self.edits += 1;
    }

    /// Returns how many bindings it wrote.
    fn schedule(&mut self) -> usize {
        let (snapshot, before) = (self.edits.to_string(), self.bindings.clone());
        let inputs = Inputs {
            policy: &self.policy,
            snapshots: std::slice::from_ref(&snapshot),
            members: &self.members,
            bindings: &before,
            is_held: self.is_held,
            rescore: &|_, _| Ok(()),
        };
        let plan = plan(&inputs, |_| Ok(())).unwrap();
        for dropped in &plan.unschedule {
            let stored = self.bindings.iter_mut().find(|binding| binding.metadata == dropped.metadata).unwrap();
            stored.spec.state = State::Unscheduled;
        }
        for (decision, reused) in &plan.picks {
            let mut binding = reused.cloned().unwrap_or_default();
            binding.metadata.name.get_or_insert_with(|| format!("{}-{}", decision.cluster_name, before.len()));
            binding.spec.state = State::Bound;
            binding.spec.target_cluster = decision.cluster_name.clone();
            binding.spec.cluster_decision = decision.clone();
            binding.spec.scheduling_policy_snapshot_name = snapshot.clone();
            binding.spec.resource_snapshot_name = "bound".into();
            self.bindings.retain(|other| other.metadata != binding.metadata);
            self.bindings.push(binding);
        }
        self.decisions = plan.decisions;
        plan.picks.len() + plan.unschedule.len()
    }

    fn bound(&self) -> Vec<&str> {
        let bound = self.bindings.iter().filter(|binding| binding.spec.state == State::Bound);
        let mut names: Vec<_> = bound.map(|binding| binding.spec.target_cluster.as_str()).collect();
        names.sort_unstable();
        names
    }

    fn picks(&mut self) -> Vec<&str> {
        self.schedule();
        self.bound()
    }
}

fn pick_n(count: usize) -> Value {
    json!({"placementType": "PickN", "numberOfClusters": count})
}

fn spread(count: usize, max_skew: i32, when: &str) -> Value {
    let mut policy = pick_n(count);
    policy["topologySpreadConstraints"] =
        json!([{"topologyKey": "region", "maxSkew": max_skew, "whenUnsatisfiable": when}]);
    policy
}

fn requiring(term: Value) -> Value {
    json!({"affinity": {"clusterAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"clusterSelectorTerms": [term]}}}})
}

fn size(operator: &str) -> Value {
    requiring(
        json!({"propertySelector": {"matchExpressions": [{"name": "size", "operator": operator, "values": ["2000m"]}]}}),
    )
}

#[test]
fn the_last_name_wins_a_tie_and_the_first_goes_when_the_count_falls() {
    let mut world = World::new(["a", "b", "c"].map(|name| member(name, json!({}))), pick_n(1));
    for (count, expected) in [(1, &["c"][..]), (2, &["b", "c"]), (1, &["c"]), (0, &[])] {
        world.policy.number_of_clusters = Some(count);
        assert_eq!(world.picks(), expected);
    }
}

#[test]
fn each_operator_compares_exactly_and_a_missing_or_unreadable_property_fails_them_all() {
    for (operator, expected) in [("Gt", "c"), ("Ge", "bc"), ("Eq", "b"), ("Ne", "ac"), ("Lt", "a"), ("Le", "ab")] {
        let [a, b, c, e] =
            [("a", "1"), ("b", "2"), ("c", "3"), ("e", "many")].map(|(name, value)| with_property(name, value));
        assert_eq!(World::new([a, b, c, member("d", json!({})), e], size(operator)).picks().concat(), expected);
    }
}

#[test]
fn a_sorter_shares_its_weight_by_the_range_of_all_members() {
    for (order, expected) in [("Descending", [0, 11, 100]), ("Ascending", [100, 89, 0])] {
        let mut policy = pick_n(3);
        let term = json!({"weight": 100, "preference": {"propertySorter": {"name": "size", "sortOrder": order}}});
        policy["affinity"] = json!({"clusterAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}});
        let mut world = World::new(
            [("a", "10"), ("b", "20"), ("c", "100")].map(|(name, value)| with_property(name, value)),
            policy,
        );
        world.schedule();
        assert_eq!(world.decisions.iter().map(|it| it.cluster_score.unwrap().affinity).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn picks_spread_over_domains_and_an_ineligible_member_counts_as_one() {
    let mixed = [in_region("a", "east"), in_region("b", "east"), in_region("c", "west")];
    assert_eq!(World::new(mixed, spread(2, 1, "DoNotSchedule")).picks(), ["b", "c"]);
    for (when, expected) in [("DoNotSchedule", &["b"][..]), ("ScheduleAnyway", &["a", "b"])] {
        let lopsided = [in_region("a", "east"), in_region("b", "east"), silent(in_region("c", "west"))];
        assert_eq!(World::new(lopsided, spread(2, 1, when)).picks(), expected);
    }
}

#[test]
fn a_taint_needs_its_toleration_except_under_pick_fixed() {
    let tainted =
        || [member("a", json!({"spec": {"taints": [{"key": "gpu", "value": "yes", "effect": "NoSchedule"}]}}))];
    for (policy, is_picked) in [
        (json!({}), false),
        (json!({"tolerations": [{"key": "gpu", "value": "no"}]}), false),
        (json!({"tolerations": [{"key": "gpu", "value": "yes"}]}), true),
        (json!({"tolerations": [{"operator": "Exists"}]}), true),
        (json!({"placementType": "PickFixed", "clusterNames": ["a", "a"]}), true),
    ] {
        assert_eq!(World::new(tainted(), policy.clone()).picks().len(), usize::from(is_picked), "{policy}");
    }
}

#[test]
fn an_edit_drops_no_member_for_being_silent_or_for_an_unreadable_property() {
    let mut world = World::new([with_property("a", "3"), with_property("b", "3")], size("Gt"));
    world.schedule();
    world.members = vec![silent(with_property("a", "3")), with_property("b", "many")];
    world.edit(size("Ge"));
    assert_eq!(world.picks(), ["a", "b"]);
}

#[test]
fn a_mistake_holds_removals_and_not_additions() {
    let fixed = |names| json!({"placementType": "PickFixed", "clusterNames": names});
    let mut world = World::new(["a", "b", "c"].map(|name| member(name, json!({}))), fixed(json!(["a", "b"])));
    world.schedule();
    world.edit(fixed(json!(["a", "bb", "c"])));
    world.is_held = true;
    assert_eq!(world.picks(), ["a", "b", "c"]);
    world.is_held = false;
    assert_eq!(world.picks(), ["a", "c"]);
}

#[test]
fn of_two_bindings_for_a_member_the_one_that_delivered_nothing_goes() {
    let mut world = World::new([member("a", json!({}))], json!({}));
    world.schedule();
    let mut second = world.bindings[0].clone();
    second.metadata.name = Some("a-second".into());
    second.spec.resource_snapshot_name.clear();
    world.bindings.insert(0, second);
    world.schedule();
    assert_eq!(world.bindings.iter().map(|it| it.spec.state).collect::<Vec<_>>(), [State::Unscheduled, State::Bound]);
}

fn random_member(name: &str, rng: &mut fastrand::Rng) -> Member {
    let mut member = in_region(name, ["east", "west", "north"][rng.usize(..3)]);
    member.ineligibility = (rng.u8(..5) == 0).then_some("is silent");
    if rng.u8(..6) == 0 {
        member.cluster.spec.taints.push(Default::default());
    }
    member
}

#[test]
fn no_sequence_of_events_moves_a_current_binding_overshoots_the_count_or_breaks_the_skew() {
    for seed in 0..500 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let names = ["a", "b", "c", "d", "e", "f", "g", "h"];
        let max_skew = rng.i32(1..3);
        let mut world = World::new(
            names.map(|name| random_member(name, &mut rng)),
            spread(rng.usize(..7), max_skew, "DoNotSchedule"),
        );
        world.schedule();
        let in_domain = |domain| {
            let members = world.members.iter().filter(|member| member.cluster.metadata.label("region") == Some(domain));
            let picked: Vec<_> = members.map(|member| world.bound().contains(&member.name())).collect();
            (!picked.is_empty()).then(|| picked.iter().filter(|is_picked| **is_picked).count())
        };
        let counts: Vec<_> = ["east", "west", "north"].into_iter().filter_map(in_domain).collect();
        assert!(counts.iter().max().unwrap() - counts.iter().min().unwrap() <= max_skew as usize, "seed {seed}");

        for _ in 0..20 {
            let before: Vec<String> = world.bound().into_iter().map(Into::into).collect();
            let (changed, event) = (rng.usize(..names.len()), rng.u8(..4));
            match event {
                0 => world.edit(spread(rng.usize(..7), max_skew, "DoNotSchedule")),
                1 => world.policy.number_of_clusters = Some(rng.usize(..7)),
                _ => world.members[changed] = random_member(names[changed], &mut rng),
            }
            world.schedule();
            let (after, wanted) = (world.bound(), world.policy.number_of_clusters.unwrap());
            assert!(after.len() <= wanted && after.windows(2).all(|pair| pair[0] != pair[1]), "seed {seed}");
            let stayed = before.iter().filter(|name| after.contains(&name.as_str())).count();
            assert!(event == 0 || stayed == before.len().min(wanted), "seed {seed}: {before:?} became {after:?}");
            assert_eq!(world.schedule(), 0, "seed {seed}: a second reconcile changed something");
        }
    }
}
