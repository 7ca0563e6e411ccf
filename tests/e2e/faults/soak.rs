//! Rounds of random edits and faults. After each, the fleet must settle as the model predicts, with nothing lost.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;
use k8s_openapi::jiff::Timestamp;

use super::api::Api;
use super::audit::Period;
use super::edit::{CONTENT_KINDS, Edit};
use super::ground::{Agent, Ground};
use super::mischief::{self, CONTENTS, Disturbance, PLACEMENTS, SERVICES, pick};
use super::model::{Content, Export, HUB, MEMBERS, NAMESPACES, Name, Placement, Slice, Standing};
use super::observation::Observation;
use crate::support::until;

const STEPS_IN_A_ROUND: usize = 80;
const STEPS_AROUND_A_RESTORE: usize = 12;
const ROUNDS_FOR_A_RESTORE: usize = 3;
const FAULTS_IN_A_STEP: usize = 2;
const FAULTS_AT_ONCE: usize = 6;
/// With fewer, the first half is all warming up.
const ROUNDS_TO_LEVEL_OFF: usize = 6;

/// Each round has every one of these. The first replica and the last member are never killed, so a leak shows there.
#[derive(Clone, Copy, Debug)]
enum Upheaval {
    Swap,
    KillOnTheHub,
    KillOnAMember,
    ChangeOfLeader,
    RestartOfAnApiServer,
    RestartOfTheHubsEtcd,
    RestartOfAMembersEtcd,
    Typo,
    Remake,
}

struct Soak {
    rng: Rng,
    ground: Ground,
    disturbances: VecDeque<Disturbance>,
    /// Those that a request met.
    faults: BTreeMap<String, usize>,
    edits: usize,
}

fn say(what: impl std::fmt::Display) {
    println!("{:.3} {what}", Timestamp::now());
}

impl Soak {
    async fn furnish(&mut self) {
        let (namespaces, all) = ([NAMESPACES[0]].into(), || MEMBERS.into());
        let mut edits = Vec::from(SERVICES.map(|service| Edit::Service(service, Some(1))));
        for member in MEMBERS {
            edits.push(Edit::Member(member, Some(Standing::Joined)));
            edits.push(Edit::Cluster(member, Some(())));
            edits.push(Edit::Slice(Slice { member, service: SERVICES[0], number: 0 }, Some(1)));
        }
        for (namespace, kind) in NAMESPACES.iter().flat_map(|namespace| CONTENT_KINDS.map(|kind| (namespace, kind.1))) {
            edits.push(Edit::Content(Content { namespace, kind, name: CONTENTS[0] }, Some(1)));
        }
        edits.push(Edit::Placement(PLACEMENTS[0], Some(Placement { namespaces, members: all() })));
        edits.push(Edit::Export(SERVICES[0], Some(Export { providers: all(), consumers: all() })));
        for edit in edits {
            self.ground.edit(edit).await;
        }
    }

    async fn round(&mut self, restless: Option<Name>, period: &mut Period) {
        use Upheaval::*;
        let mut upheavals = [Swap, Swap, Swap, Swap, KillOnTheHub, KillOnAMember, ChangeOfLeader, RestartOfAnApiServer]
            .map(Some)
            .to_vec();
        upheavals.extend([Some(RestartOfTheHubsEtcd), Some(RestartOfAMembersEtcd)]);
        upheavals.extend([[Some(Typo); 6], [Some(Remake); 6]].concat());
        upheavals.resize(STEPS_IN_A_ROUND, None);
        self.rng.shuffle(&mut upheavals);
        for upheaval in upheavals {
            self.disturb();
            let edit = mischief::edit(&mut self.rng, &self.ground.model, restless);
            if self.ground.try_edit(edit.clone()).await {
                say(format_args!("{edit:?}"));
                period.note(&self.ground);
                self.edits += 1;
            }
            self.let_writes_pass().await;
            if self.edits.is_multiple_of(2) {
                self.ground.let_rollouts_go_on().await;
            }
            self.lift_all_but(FAULTS_AT_ONCE - FAULTS_IN_A_STEP);
            if let Some(upheaval) = upheaval {
                self.suffer(upheaval, period).await;
            }
        }
        self.lift_all_but(0);
        if let Some(member) = restless {
            self.ground.edit(Edit::Member(member, Some(Standing::Joined))).await;
            period.note(&self.ground);
        }
        for correction in Edit::with_names(&self.ground.model) {
            self.ground.edit(correction).await;
        }
        self.ground.finish_a_run().await;
        // A member that was away has inherited whatever was dropped meanwhile.
        self.ground.prune_inherited().await;
    }

    fn disturb(&mut self) {
        for _ in 0..FAULTS_IN_A_STEP {
            self.disturbances.push_back(Disturbance::inject(&mut self.rng, &self.ground));
            say(&self.disturbances.back().unwrap().description);
        }
    }

    /// Gives a new hub everything again, in any order and under faults, but for one object that the members must keep.
    async fn rebuild_hub(&mut self, settled: &Observation) {
        say("the hub is rebuilt");
        let mut period = Period::begin(&self.ground, settled);
        self.ground.rebuild_hub(&format!("soak-{}-rebuilt", self.ground.model.api.name())).await;
        period.forget_the_hub();
        let model = &mut self.ground.model;
        let forgotten =
            Content { namespace: NAMESPACES[0], kind: pick(&mut self.rng, &CONTENT_KINDS).1, name: CONTENTS[0] };
        model.forgotten.extend(model.contents.remove_entry(&forgotten));
        let mut edits = Edit::all_of(model);
        self.rng.shuffle(&mut edits);
        for edit in edits {
            self.disturb();
            say(format_args!("{edit:?}"));
            self.ground.edit(edit).await;
            self.let_writes_pass().await;
            self.lift_all_but(FAULTS_AT_ONCE - FAULTS_IN_A_STEP);
        }
        self.lift_all_but(0);
        self.ground.finish_a_run().await;
        let settled = self.ground.settle().await;
        say(format_args!("{} objects kept through the rebuild", period.end(&self.ground, &settled)));
        self.prune_forgotten(settled).await;
    }

    /// Takes a snapshot of the cluster's etcd, goes on working, and restores it under the running hosts.
    async fn restore(&mut self, cluster: Name, then: Observation) -> Observation {
        let (snapshot, model_then) = (self.ground.snapshot(cluster).await, self.ground.model.clone());
        let mut period = Period::begin(&self.ground, &then);
        for (_, module) in self.ground.modules().filter(|(own, _)| *own == cluster) {
            self.ground.swap(cluster, module).await;
        }
        for _ in 0..STEPS_AROUND_A_RESTORE {
            let edit = mischief::edit_before_a_restore(&mut self.rng, &self.ground.model);
            say(format_args!("{edit:?}"));
            self.ground.edit(edit).await;
            period.note(&self.ground);
        }
        self.ground.finish_a_run().await;
        let settled = self.ground.settle().await;
        period.end(&self.ground, &settled);

        say(format_args!("the etcd of {cluster} is restored"));
        self.ground.model.rewind(cluster, model_then);
        let mut period = Period::begin(&self.ground, &settled);
        period.rewind(cluster, &then);
        self.ground.restore(cluster, snapshot).await;
        *self
            .faults
            .entry(format!("restore of {}", if cluster == HUB { "the hub" } else { "a member" }))
            .or_default() += 1;
        for _ in 0..STEPS_AROUND_A_RESTORE {
            self.disturb();
            self.let_writes_pass().await;
            self.lift_all_but(FAULTS_AT_ONCE - FAULTS_IN_A_STEP);
        }
        self.lift_all_but(0);
        let settled = self.ground.settle().await;
        say(format_args!("{} objects kept through the restore", period.end(&self.ground, &settled)));
        self.prune_forgotten(settled).await
    }

    async fn prune_forgotten(&mut self, settled: Observation) -> Observation {
        let mut period = Period::begin(&self.ground, &settled);
        self.ground.model.forgotten.clear();
        period.note(&self.ground);
        self.ground.prune_inherited().await;
        let settled = self.ground.settle().await;
        period.end(&self.ground, &settled);
        settled
    }

    /// Steps go by the hosts' own pace. The hub's Leases see to it that there is one, even with every link cut.
    async fn let_writes_pass(&mut self) {
        let writes = || self.ground.links().iter().map(|(_, _, link)| link.writes()).sum::<usize>();
        let enough = writes() + self.rng.usize(2..16);
        until("the hosts to write", async || writes(), |writes| *writes >= enough).await;
    }

    fn lift_all_but(&mut self, latest: usize) {
        let lifted = self.disturbances.drain(..self.disturbances.len().saturating_sub(latest));
        lifted
            .filter(Disturbance::has_struck)
            .for_each(|fault| *self.faults.entry(fault.name.into()).or_default() += 1);
    }

    async fn suffer(&mut self, upheaval: Upheaval, period: &mut Period) {
        let (cluster, module) = pick(&mut self.rng, &self.ground.modules().collect::<Vec<_>>());
        say(format_args!("{upheaval:?} ({cluster}, {module})"));
        let agents = self.ground.agents.clone();
        match upheaval {
            Upheaval::Swap => self.ground.swap(cluster, module).await,
            Upheaval::KillOnTheHub => {
                // The replica that may be killed has to lead, or the kill would interrupt nothing.
                while self.leader().await == 0 {
                    self.depose(&agents).await;
                }
                self.let_writes_pass().await;
                agents[1].replace().await;
                self.leader().await;
            }
            Upheaval::KillOnAMember => agents[2].replace().await,
            Upheaval::ChangeOfLeader => self.depose(&agents).await,
            Upheaval::RestartOfAnApiServer => self.ground.restart_api_server(cluster).await,
            Upheaval::RestartOfTheHubsEtcd => self.ground.restart_etcd(HUB).await,
            Upheaval::RestartOfAMembersEtcd => self.ground.restart_etcd(pick(&mut self.rng, &MEMBERS)).await,
            Upheaval::Typo => {
                let typo = mischief::typo(&mut self.rng, &self.ground.model);
                say(format_args!("{typo:?}"));
                self.ground.try_edit(typo).await;
            }
            Upheaval::Remake => {
                let content = mischief::remade(&mut self.rng);
                say(format_args!("{content:?}"));
                *self.ground.model.editions.entry(content).or_default() += 1;
                for value in [None, Some(self.rng.u16(1..))] {
                    self.ground.edit(Edit::Content(content, value)).await;
                    period.note(&self.ground);
                }
            }
        }
        *self.faults.entry(format!("{upheaval:?}")).or_default() += 1;
    }

    /// The replica that leads. Faults could keep both from leading, so they are lifted.
    async fn leader(&mut self) -> usize {
        self.lift_all_but(0);
        let look = async || [self.ground.agents[0].leads().await, self.ground.agents[1].leads().await];
        usize::from(until("one leader", look, |leads| leads[0] != leads[1]).await[1])
    }

    /// The first replica is frozen until its Lease has passed on. The second is stopped cleanly.
    async fn depose(&mut self, agents: &[Agent]) {
        let replica = self.leader().await;
        agents[replica].host.lock().await.signal(if replica == 0 { "STOP" } else { "TERM" });
        until("the other replica to lead", async || agents[1 - replica].leads().await, |leads| *leads).await;
        match replica {
            0 => agents[0].host.lock().await.signal("CONT"),
            _ => agents[replica].replace().await,
        }
    }

    /// Megabytes, descriptors and watches of the two hosts that have seen every fault.
    async fn footprints(&self) -> Footprints {
        let agents = &self.ground.agents;
        [agents[0].footprint().await, agents[agents.len() - 1].footprint().await]
    }

    /// A burst leaves connections and memory that are kept for up to a minute. Those go by themselves, and a leak
    /// does not.
    async fn footprints_after(&self, earlier: &[Footprints]) -> Footprints {
        let Some(early) = earlier.get(..ROUNDS_TO_LEVEL_OFF / 2) else { return self.footprints().await };
        let is_level = |now: &Footprints| {
            let mut figures = (0..2).flat_map(|host| [(host, MEGABYTES), (host, DESCRIPTORS)]);
            figures.all(|(host, figure)| now[host][figure] <= ceiling(early, host, figure))
        };
        until(&format!("footprints as small as in {early:?}"), async || self.footprints().await, is_level).await
    }

    async fn run_every_key_again(&self) {
        let before = self.ground.changes();
        for (cluster, module) in self.ground.modules() {
            self.ground.swap(cluster, module).await;
        }
        self.ground.settle().await;
        assert_eq!(self.ground.changes_since(&before), [""; 0]);
    }
}

type Footprints = [[usize; 3]; 2];
const MEGABYTES: usize = 0;
const DESCRIPTORS: usize = 1;

fn peak(rounds: &[Footprints], host: usize, figure: usize) -> usize {
    rounds.iter().map(|round| round[host][figure]).max().unwrap()
}

/// A tenth above the peak, and a few to spare.
fn ceiling(rounds: &[Footprints], host: usize, figure: usize) -> usize {
    peak(rounds, host, figure) * 11 / 10 + 4
}

fn assert_level(footprints: &[Footprints]) {
    let (early, late) = footprints.split_at(footprints.len() / 2);
    for (host, which) in ["the hub's", "the member's"].into_iter().enumerate() {
        for (figure, what) in ["megabytes", "descriptors", "watches"].into_iter().enumerate() {
            assert!(peak(late, host, figure) <= ceiling(early, host, figure), "{which} {what} grow: {footprints:?}");
        }
    }
}

struct HowToRepeat(String);

impl Drop for HowToRepeat {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("To run the same edits and faults again: {}", self.0);
        }
    }
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} is no number: {text:?}")))
}

async fn soak(api: Api) {
    let (seed, faults) = (setting("WASMFLEET_SOAK_SEED", 1), setting("WASMFLEET_SOAK_FAULTS", 100));
    let _how = HowToRepeat(format!("make soak API={} SEED={seed} FAULTS={faults}", api.name()));
    let (rng, ground) = (Rng::with_seed(seed), Ground::new(&format!("soak-{}", api.name()), api, 2).await);
    let mut soak = Soak { rng, ground, disturbances: VecDeque::new(), faults: BTreeMap::new(), edits: 0 };
    soak.furnish().await;

    let (mut settled, mut footprints) = (soak.ground.settle().await, Vec::new());
    for restless in [Some(MEMBERS[0]), None, Some(MEMBERS[1]), None].into_iter().cycle() {
        let mut period = Period::begin(&soak.ground, &settled);
        soak.round(restless, &mut period).await;
        say("the faults have stopped");
        settled = soak.ground.settle().await;
        let checked = period.end(&soak.ground, &settled);
        footprints.push(soak.footprints_after(&footprints).await);
        let (round, struck, footprint) = (footprints.len(), soak.faults.values().sum::<usize>(), footprints.last());
        say(format_args!("round {round}: {struck} faults so far, {checked} objects kept, footprints {footprint:?}"));
        if round % ROUNDS_FOR_A_RESTORE == 1 {
            for cluster in [HUB, pick(&mut soak.rng, &MEMBERS)] {
                settled = soak.restore(cluster, settled).await;
            }
        }
        if struck as u64 >= faults {
            break;
        }
    }
    soak.rebuild_hub(&settled).await;
    soak.run_every_key_again().await;
    if footprints.len() >= ROUNDS_TO_LEVEL_OFF {
        assert_level(&footprints);
    }
    say(format_args!("seed {seed} has passed, with {} edits and {:?}", soak.edits, soak.faults));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "slow: a soak"]
async fn v1alpha1_loses_nothing_wanted_and_settles_as_the_model_predicts_under_random_edits_and_faults() {
    soak(Api::V1alpha1).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "slow: a soak"]
async fn v1beta1_loses_nothing_wanted_and_settles_as_the_model_predicts_under_random_edits_and_faults() {
    soak(Api::V1beta1).await;
}
