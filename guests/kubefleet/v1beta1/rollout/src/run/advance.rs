//! How far an initialized run gets now, and which writes that takes. A pure function of its inputs.

use std::collections::{BTreeMap, BTreeSet};

use fleet_rules::messages;
use fleet_v1beta1::binding::{Binding, State};
use fleet_v1beta1::run::{
    ApprovalRequest, ClusterUpdate, Run, RunState, RunStatus, STARTED, SUCCEEDED, Stage, StageStatus,
};
use fleet_v1beta1::snapshot;
use fleet_v1beta1::stage::{self, AVAILABLE, DIFF_REPORTED, OVERRIDDEN, ROLLOUT_STARTED};
use wasmfleet_sdk::MetaExt;
use wasmfleet_sdk::conditions::{self, Stamp};

use super::progress::{self, Phase, has_succeeded, is_under_way, was_skipped};
use super::tasks::When;
use super::world::{Obstacle, World};
use super::{plan, stages};
use crate::gate::{Answer, Done};
use crate::target::Target;

const STUCK_SECONDS: i64 = 300;

/// These are carried out before the status is written.
#[derive(Default)]
pub struct Effects<'a> {
    pub create: Vec<ApprovalRequest>,
    pub accept: Vec<&'a ApprovalRequest>,
    /// The bindings of the members that are under way.
    pub bind: Vec<(&'a Binding, Target)>,
    pub delete: Vec<&'a Binding>,
    /// It fails the run, skips a member or deletes a binding, so it must not rest on the cache.
    pub is_final: bool,
    /// When time alone changes the outcome, in seconds since the epoch.
    pub deadlines: Vec<i64>,
    /// Why a gate has failed the run. No other effect is then carried out.
    pub refusal: Option<String>,
}

/// Whether a binding may get this snapshot, given the members that have finished.
pub type Asking<'a> = &'a dyn Fn(&Binding, &str, &[Done]) -> Answer;

/// Why a member does not go on. Each has a message.
enum Setback {
    Held(String),
    Failed(String),
}

pub struct Pass<'a> {
    pub run: &'a Run,
    pub world: &'a World,
    pub stamp: &'a Stamp,
    pub effects: Effects<'a>,
    /// By member.
    bindings: BTreeMap<&'a str, Vec<&'a Binding>>,
    gate: Asking<'a>,
    done: Vec<Done>,
}

fn as_done(update: &ClusterUpdate) -> Option<Done> {
    let end =
        conditions::find(&update.conditions, SUCCEEDED).filter(|it| stage::is_true(it) && !was_skipped(update))?;
    Some(Done { name: update.cluster_name.clone(), since: end.last_transition_time.clone() })
}

/// The message of `RolloutStarted` on the bindings that it writes. With the uid, no earlier run of its name has it.
pub fn started_by(run: &Run) -> String {
    format!("The run {} has started the member ({})", run.metadata.name(), run.metadata.uid())
}

fn changed_by_another(Binding { spec, .. }: &Binding) -> String {
    let (member, snapshot) = (&spec.target_cluster, &spec.resource_snapshot_name);
    format!("Something else, such as another run, has changed the binding to {member}. It names {snapshot}")
}

pub fn advance<'a>(run: &'a Run, world: &'a World, stamp: &'a Stamp, gate: Asking<'a>) -> (RunStatus, Effects<'a>) {
    let done = run.status.stages_status.iter().flat_map(|stage| &stage.clusters).filter_map(as_done).collect();
    let mut pass = Pass { run, world, stamp, effects: Effects::default(), bindings: BTreeMap::new(), gate, done };
    for binding in &world.bindings {
        pass.bindings.entry(&binding.spec.target_cluster).or_default().push(binding);
    }
    let mut status = run.status.clone();
    let phase = match plan::check(run, world) {
        Ok(()) => pass.go_through(&mut status),
        Err(Obstacle::Passing(_)) => return (status, pass.effects),
        Err(Obstacle::InvalidPlacement(cause)) => Phase::Waiting(cause),
        Err(Obstacle::Fatal(cause)) => Phase::Failed(cause),
    };
    pass.effects.is_final |= matches!(phase, Phase::Failed(_));
    phase.record_on_run(&mut status, stamp);
    progress::renew(&mut status, stamp.generation);
    (status, pass.effects)
}

impl<'a> Pass<'a> {
    fn is_stopping(&self) -> bool {
        self.run.spec.state == RunState::Stop
    }

    fn bindings_of(&self, member: &str) -> Vec<&'a Binding> {
        self.bindings.get(member).cloned().unwrap_or_default()
    }

    fn target_of(&self, update: &ClusterUpdate) -> Target {
        Target {
            snapshot: snapshot::part_name(&self.run.spec.placement_name, self.run.resource_index(), 0),
            overrides: update.overrides.clone(),
            apply_strategy: self.run.status.applied_strategy.unwrap_or_default(),
        }
    }

    /// The binding of a member that has finished, if it names something else by now. Going on would undo that release
    /// on the later members.
    fn overtaken(&self) -> Option<&'a Binding> {
        let updates = self.run.status.stages_status.iter().flat_map(|stage| &stage.clusters);
        updates.filter(|it| has_succeeded(&it.conditions) && !was_skipped(it)).find_map(|update| {
            let target = self.target_of(update);
            let mut bindings = self.bindings_of(&update.cluster_name).into_iter();
            bindings.find(|it| it.spec.state == State::Bound && !it.metadata.is_deleting() && !target.is_held_by(it))
        })
    }

    fn go_through(&mut self, status: &mut RunStatus) -> Phase {
        if let Some(cause) = &self.world.failure {
            let phase = Phase::Failed(cause.clone());
            if let Some(current) = status.stages_status.iter_mut().find(|own| !has_succeeded(&own.conditions)) {
                phase.record_on_stage(current, self.stamp);
            }
            return phase;
        }
        if let Some(binding) = self.overtaken() {
            return Phase::Failed(changed_by_another(binding));
        }
        let stages = self.run.status.staged_update_strategy_snapshot.iter().flat_map(|strategy| &strategy.stages);
        for (stage, own) in stages.zip(&mut status.stages_status).filter(|(_, own)| !has_succeeded(&own.conditions)) {
            let phase = self.update_stage(stage, own);
            match &phase {
                Phase::Stuck(message) if self.is_stopping() => {
                    Phase::Stopping(message.clone()).record_on_stage(own, self.stamp)
                }
                phase => phase.record_on_stage(own, self.stamp),
            }
            if !matches!(phase, Phase::Succeeded(_)) {
                return phase;
            }
        }
        let staged: Vec<_> = status.stages_status.iter().flat_map(|stage| &stage.clusters).collect();
        let skipped = messages::some(staged.iter().filter(|it| was_skipped(it)).map(|it| &it.cluster_name));
        let own = status.deletion_stage_status.get_or_insert_default();
        let phase = self.delete_stage(own, self.shortfall(&staged));
        phase.record_on_stage(own, self.stamp);
        if !matches!(phase, Phase::Succeeded(_)) {
            return phase;
        }

        let is_late = |binding: &&Binding| {
            !binding.was_ever_bound() || staged.iter().all(|it| it.cluster_name != binding.spec.target_cluster)
        };
        let late = messages::some(self.world.picked().filter(is_late).map(|binding| &binding.spec.target_cluster));
        let kept = messages::some(own.clusters.iter().filter(|it| was_skipped(it)).map(|it| &it.cluster_name));
        let notes = [
            (skipped, "these left during the run, and were skipped"),
            (late, "these were picked during the run, and wait for the next"),
            (kept, "these keep the objects until the next run"),
        ];
        let notes = notes.iter().filter(|(members, _)| !members.is_empty());
        let warnings: Vec<_> = notes.map(|(members, note)| format!("{note}: {members}")).collect();
        Phase::Succeeded(messages::with_warnings("Every stage has finished", &warnings))
    }

    /// Why the members that were to replace the dropped ones may not have the objects, although every stage has finished.
    fn shortfall(&self, staged: &[&ClusterUpdate]) -> Option<String> {
        let is_present = |member: &String| self.world.members.contains_key(member);
        let has_objects = |member: &String| {
            let is_bound = |binding: &&Binding| binding.spec.state == State::Bound && !binding.metadata.is_deleting();
            is_present(member) && self.bindings_of(member).iter().any(is_bound)
        };
        let lacking =
            staged.iter().filter(|it| was_skipped(it) || !has_objects(&it.cluster_name)).map(|it| &it.cluster_name);
        let leaving =
            self.world.picked().map(|binding| &binding.spec.target_cluster).filter(|member| !is_present(member));
        let members = messages::some(lacking.chain(leaving).collect::<BTreeSet<_>>());
        if !members.is_empty() {
            return Some(format!("{members} left during the run"));
        }
        let (.., verdict) = self.world.standing(self.run).ok()?;
        (!stage::is_true(verdict)).then(|| "the placement has too few members".into())
    }

    fn update_stage(&mut self, stage: &Stage, own: &mut StageStatus) -> Phase {
        if !self.is_stopping()
            && let Some(phase) = self.await_tasks(stage, own, When::Before)
        {
            return phase;
        }
        if own.clusters.iter().any(|update| !has_succeeded(&update.conditions)) {
            if let Some(phase) = self.update_members(stage, own) {
                return phase;
            }
            // A wait counts from the end of this phase, even if it began in this same pass.
            if !self.is_stopping() {
                Phase::Progressing(String::new()).record_on_stage(own, self.stamp);
            }
        }
        if self.is_stopping() {
            return Phase::Stopped(format!("It is stopped in the stage {}", stage.name));
        }
        let skipped = messages::some(own.clusters.iter().filter(|it| was_skipped(it)).map(|it| &it.cluster_name));
        match self.await_tasks(stage, own, When::After) {
            // An approver must not take a stage for proof when its members never had the objects.
            Some(Phase::Waiting(awaited)) if !skipped.is_empty() => {
                Phase::Waiting(format!("It has skipped {skipped}. {awaited}"))
            }
            phase => phase.unwrap_or_else(|| Phase::Succeeded("The stage has finished".into())),
        }
    }

    /// None if no member is under way afterwards.
    fn update_members(&mut self, stage: &Stage, own: &mut StageStatus) -> Option<Phase> {
        let limit = if self.is_stopping() { 0 } else { stages::concurrency(stage, own.clusters.len()) };
        if limit > 0 {
            own.start_time.get_or_insert_with(|| self.stamp.now.clone());
        }
        // A stop may have come between starting a member and recording that.
        for update in own.clusters.iter_mut().filter(|update| update.conditions.is_empty()) {
            let says_so = |binding: &&Binding| {
                binding.current(ROLLOUT_STARTED).is_some_and(|it| it.message == started_by(self.run))
            };
            if self.is_stopping() && self.bindings_of(&update.cluster_name).iter().any(says_so) {
                progress::start(update, self.stamp);
            }
        }
        // Those under way come first, so that the places that they free are filled in the same pass.
        let (started, others): (Vec<_>, Vec<_>) =
            own.clusters.iter_mut().filter(|it| !has_succeeded(&it.conditions)).partition(|it| is_under_way(it));
        let (mut under_way, mut stuck, mut failure) = (Vec::new(), Vec::new(), None);
        let mut hold = None;
        for update in started.into_iter().chain(others) {
            // No member overtakes one that is held, since a stage has an order.
            if !is_under_way(update) && (under_way.len() >= limit || hold.is_some()) {
                break;
            }
            match self.update_member(update) {
                Ok(()) => {}
                Err(Setback::Held(message)) => {
                    hold = Some(message);
                    continue;
                }
                Err(Setback::Failed(cause)) => {
                    progress::fail(update, &cause, self.stamp);
                    return Some(Phase::Failed(cause));
                }
            }
            if !has_succeeded(&update.conditions) {
                under_way.push(update.cluster_name.clone());
                stuck.extend(self.why_stuck(update));
                failure = failure.or_else(|| self.failure_of(update));
            }
        }
        if under_way.is_empty() {
            return hold.map(if self.is_stopping() { Phase::Stopped } else { Phase::Waiting });
        }
        let message = format!("The stage {} is updating {}", stage.name, messages::some(&under_way));
        if let Some(cause) = stuck.first() {
            return Some(Phase::Stuck(format!("{message}. {cause}")));
        }
        let message = messages::with_warnings(&message, failure.as_slice());
        Some(if self.is_stopping() { Phase::Stopping(message) } else { Phase::Progressing(message) })
    }

    fn update_member(&mut self, update: &mut ClusterUpdate) -> Result<(), Setback> {
        let member = update.cluster_name.clone();
        let (is_present, bindings) = (self.world.members.contains_key(&member), self.bindings_of(&member));
        // A binding that is being deleted names the same Works as its successor.
        if is_present && bindings.iter().any(|binding| binding.metadata.is_deleting()) {
            progress::start(update, self.stamp);
            return Ok(());
        }
        let Some(binding) = bindings.into_iter().find(|it| is_present && it.spec.state != State::Unscheduled) else {
            let why = if is_present { "The placement no longer picks it" } else { "It has left the fleet" };
            self.skip(update, why);
            return Ok(());
        };
        let target = self.target_of(update);
        let has_target = target.is_held_by(binding);
        if is_under_way(update) && binding.was_ever_bound() && !has_target {
            return Err(Setback::Failed(changed_by_another(binding)));
        }
        let is_missing = |(namespace, name): &(Option<&str>, &str)| {
            self.world.missing_overrides.contains(&(namespace.map(Into::into), name.to_string()))
        };
        if let Some((_, name)) = target.overrides.iter().find(is_missing)
            && (!has_target || binding.verdict(OVERRIDDEN) == Some(false))
        {
            let cause = format!("The override snapshot {name} has been deleted since the run began. Start a new run");
            return Err(Setback::Failed(cause));
        }
        if !has_target {
            self.pass_gate(binding, &target)?;
        }
        progress::start(update, self.stamp);
        if has_target && [AVAILABLE, DIFF_REPORTED].iter().any(|stage| binding.verdict(stage) == Some(true)) {
            progress::finish(update, self.stamp);
            self.done.extend(as_done(update));
        }
        self.effects.bind.push((binding, target));
        Ok(())
    }

    fn pass_gate(&mut self, binding: &Binding, target: &Target) -> Result<(), Setback> {
        match (self.gate)(binding, &target.snapshot, &self.done) {
            Answer::Allow => Ok(()),
            Answer::Hold { message, until } => {
                self.effects.deadlines.push(until);
                Err(Setback::Held(message))
            }
            Answer::Fail(cause) => {
                self.effects.is_final = true;
                self.effects.refusal = Some(cause.clone());
                Err(Setback::Held(cause))
            }
        }
    }

    fn skip(&mut self, update: &mut ClusterUpdate, why: &str) {
        progress::skip(update, why, self.stamp);
        self.effects.is_final = true;
    }

    /// What the member reports against this run's own objects.
    fn failure_of(&self, update: &ClusterUpdate) -> Option<String> {
        let target = self.target_of(update);
        let binding = self.bindings_of(&update.cluster_name).into_iter().find(|it| target.is_held_by(it))?;
        let failed = stage::ALL.into_iter().find(|stage| binding.verdict(stage) == Some(false))?;
        Some(format!("on {}: {}", update.cluster_name, messages::without_warnings(&binding.current(failed)?.message)))
    }

    fn why_stuck(&mut self, update: &ClusterUpdate) -> Option<String> {
        let deadline =
            conditions::find(&update.conditions, STARTED)?.last_transition_time.0.as_second() + STUCK_SECONDS;
        if self.stamp.now.0.as_second() < deadline {
            self.effects.deadlines.push(deadline);
            return None;
        }
        let bindings = self.bindings_of(&update.cluster_name);
        let failure = bindings.iter().flat_map(|binding| &binding.status.conditions).find(|it| !stage::is_true(it));
        let cause = failure.map_or("it has not reported", |failure| &failure.message);
        Some(format!("{} has taken over {} minutes: {cause}", update.cluster_name, STUCK_SECONDS / 60))
    }

    fn delete_stage(&mut self, own: &mut StageStatus, shortfall: Option<String>) -> Phase {
        if !self.is_stopping() {
            own.start_time.get_or_insert_with(|| self.stamp.now.clone());
        }
        let (mut under_way, mut refused) = (Vec::new(), Vec::new());
        for update in own.clusters.iter_mut().filter(|update| !has_succeeded(&update.conditions)) {
            let member = update.cluster_name.clone();
            let mut dropped = self.bindings_of(&member);
            dropped.retain(|binding| binding.spec.state == State::Unscheduled);
            let untouched: Vec<_> = dropped.iter().copied().filter(|it| !it.metadata.is_deleting()).collect();
            if self.is_stopping() && !is_under_way(update) {
                continue;
            }
            if dropped.is_empty() {
                progress::finish(update, self.stamp);
            } else if let Some(cause) = &shortfall
                && !untouched.is_empty()
                && self.world.members.contains_key(&member)
            {
                self.skip(update, &format!("It keeps the objects, since {cause}"));
            } else if let Some(pause) = self.world.history.pause().filter(|_| !untouched.is_empty()) {
                refused.push(pause);
            } else if let Some(refusal) = self.world.removals.refusals.get(&member) {
                refused.push(format!("The objects cannot be removed from {member}: {refusal}"));
            } else {
                progress::start(update, self.stamp);
                self.effects.is_final |= !untouched.is_empty();
                self.effects.delete.extend(untouched);
                under_way.push(member);
            }
        }
        let removing = format!("It is removing the objects from {}", messages::some(&under_way));
        match (self.is_stopping(), under_way.is_empty()) {
            (true, true) => {
                Phase::Stopped("It is stopped before its end, where it removes the objects from dropped members".into())
            }
            (true, false) => Phase::Stopping(removing),
            (false, false) => Phase::Progressing(removing),
            (false, true) => refused.pop().map_or(Phase::Succeeded("The stage has finished".into()), Phase::Waiting),
        }
    }
}
