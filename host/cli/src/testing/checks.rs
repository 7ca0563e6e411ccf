//! What a case asks for, and then what holds for every controller.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use wasmfleet_clusters::{Kind, ObjectKey};
use wasmfleet_engine::api::StepKind;
use wasmfleet_engine::harness::{Disturbance, Sent};

use super::case::{Case, Change, Check};
use super::comparison::{Noise, Picture};
use super::run::{Plan, Run};
use super::services::Left;
use super::world::{State, id, kind_of};
use super::{Bench, expectation, review};
use crate::commands::explain;

const RECONCILES_SHOWN: usize = 3;

pub struct Outcome {
    pub name: String,
    pub place: String,
    pub runs: usize,
    pub took: Duration,
    pub faults: Vec<String>,
}

/// What the undisturbed run came to.
struct Baseline {
    stages: Vec<(State, usize)>,
    sent: Vec<Sent>,
    left: Left,
}

/// What a run leaves in the cluster, and in the services that it calls.
struct Ending {
    objects: Picture,
    outside: Left,
}

struct Checker<'a> {
    bench: &'a mut Bench,
    case: &'a Case,
    runs: usize,
    faults: Vec<String>,
    noise: Noise,
    /// The checks that have failed. Each is reported once, and not run again.
    failed: Vec<Check>,
}

pub async fn check(bench: &mut Bench, case: &Case) -> Outcome {
    let began = Instant::now();
    let mut checker = Checker { bench, case, runs: 0, faults: Vec::new(), noise: Noise::default(), failed: Vec::new() };
    if let Err(error) = checker.all().await {
        checker.faults.push(format!("{error:#}"));
    }
    Outcome {
        name: case.name.clone(),
        place: case.document.to_string(),
        runs: checker.runs,
        took: began.elapsed(),
        faults: checker.faults,
    }
}

impl Checker<'_> {
    async fn all(&mut self) -> Result<()> {
        let baseline = self.undisturbed().await?;
        let checks = [Check::Interruption, Check::Deletion, Check::Conflict, Check::Lag];
        let Some(baseline) = baseline else { return Ok(()) };
        if !checks.iter().any(|check| self.wants(*check)) {
            return Ok(());
        }
        let objects = Picture::of(&baseline.stages[baseline.stages.len() - 1].0);
        let end = Ending { objects, outside: baseline.left.clone() };
        let again = self.ending(Plan { later: true, ..Plan::default() }).await?;
        self.noise = end.objects.noise(&again.objects);
        if let Some(diff) = end.objects.diff(&again.objects, &self.noise) {
            self.faults.push(format!(
                "two undisturbed runs leave different objects, so no other run can be compared with them:\n{diff}"
            ));
            return Ok(());
        }

        let mut after_deletion = BTreeMap::new();
        for sent in &baseline.sent {
            let write = format!("write {} ({})", sent.index + 1, sent.label);
            let disturbed = |disturbance| Plan { disturbance: Some(disturbance), ..Plan::default() };
            let interruption = || disturbed(Disturbance::Interruption(sent.clone()));
            self.compare(Check::Interruption, &format!("it is interrupted after {write}"), &end, interruption()).await;
            if sent.is_conditional {
                self.compare(
                    Check::Conflict,
                    &format!("{write} meets a conflict"),
                    &end,
                    disturbed(Disturbance::Conflict(sent.clone())),
                )
                .await;
            }
            if !self.wants(Check::Deletion) {
                continue;
            }
            let Some(deletion) = baseline.deletion_during(sent) else {
                continue;
            };
            if !after_deletion.contains_key(&deletion) {
                let plan = |later| Plan { deletion: Some(deletion.clone()), later, ..Plan::default() };
                let (kind, key) = &deletion.1;
                let circumstance = || format!("[{}] when the {} {key} is deleted", Check::Deletion, kind.kind);
                let left = self.ending(plan(false)).await.with_context(circumstance)?;
                // What this deletion leaves may be gone by the last stage, so its noise is measured separately.
                if deletion.0 + 1 < baseline.stages.len() && !left.objects.is_empty() {
                    let again = self.ending(plan(true)).await.with_context(circumstance)?;
                    self.noise.extend(left.objects.noise(&again.objects));
                }
                after_deletion.insert(deletion.clone(), left);
            }
            let (kind, key) = &sent.primary;
            let circumstance =
                format!("it is interrupted after {write}, and the {} {key} is deleted meanwhile", kind.kind);
            self.compare(
                Check::Deletion,
                &circumstance,
                &after_deletion[&deletion],
                Plan { deletion: Some(deletion.clone()), ..interruption() },
            )
            .await;
        }
        for kind in self.kinds_that_can_lag() {
            self.compare(
                Check::Lag,
                &format!("its cache of {kind} lags"),
                &end,
                Plan { lagging: Some(kind), ..Plan::default() },
            )
            .await;
        }
        Ok(())
    }

    fn wants(&self, check: Check) -> bool {
        !self.case.skip.contains(&check) && !self.failed.contains(&check)
    }

    /// None if there is nothing more to check.
    async fn undisturbed(&mut self) -> Result<Option<Baseline>> {
        let case = self.case;
        let wants_second_reconcile = self.wants(Check::SecondPass);
        let Bench { world, harness, spec, .. } = &mut *self.bench;
        self.runs += 1;
        let mut run = Run::play(world, harness, case, Plan::default()).await?;
        let baseline =
            Baseline { stages: run.stages.clone(), sent: run.session.sent().await, left: run.services.left() };
        self.faults.extend(run.unexpected_failures(case));
        let is_missing = |text: &&String| !run.failures().iter().any(|report| report.result.contains(*text));
        self.faults.extend(
            case.fails
                .iter()
                .filter(is_missing)
                .map(|text| format!("{}: no key is left failing with {text:?}", case.document.at("fails"))),
        );
        self.faults.extend(review::check(&mut run, case, &spec.policies).await?);
        let logged = |text: &String| {
            run.reports
                .iter()
                .flat_map(|report| &report.steps)
                .any(|step| step.what == StepKind::Logged && step.text.contains(text))
        };
        self.faults.extend(
            case.logs
                .iter()
                .filter(|text| !logged(text))
                .map(|text| format!("{}: nothing that was logged has {text:?} in it", case.document.at("logs"))),
        );
        self.faults.extend(run.services.faults(&case.requests));
        self.faults.extend(expectation::unmet(run.world, &case.expect, &case.absent).await?);
        if !self.faults.is_empty() {
            self.faults.push(if run.reports.is_empty() {
                "The guest never ran.".into()
            } else {
                format!("Its last reconciles:\n{}", run.last_reconciles(RECONCILES_SHOWN))
            });
            return Ok(None);
        }
        if case.review.is_some() || harness.description().controllers.is_empty() {
            return Ok(None);
        }
        if wants_second_reconcile {
            run.reports.clear();
            run.session.resync();
            let after = run.settle(Duration::ZERO).await?;
            let versions = |state: &State| {
                let others = state.iter().filter(|((kind, ..), _)| kind != "Event");
                others.map(|(_, object)| object["metadata"]["resourceVersion"].clone()).collect::<Vec<_>>()
            };
            if versions(&after) != versions(run.state()) {
                let wrote =
                    run.reports.iter().filter(|report| report.steps.iter().any(|step| step.what == StepKind::Wrote));
                let reconciles: Vec<_> = wrote.take(RECONCILES_SHOWN).map(explain::text).collect();
                self.faults.push(format!(
                    "[{}] it does not settle: a second reconcile, with nothing changed, writes again\n{}",
                    Check::SecondPass,
                    reconciles.join("\n")
                ));
                return Ok(None);
            }
            if let Some(excess) = run.services.left().excess(&baseline.left) {
                self.faults
                    .push(format!("[{}] after a second reconcile, with nothing changed, {excess}", Check::SecondPass));
                return Ok(None);
            }
            if let Some(failure) = run.unexpected_failures(case).first() {
                self.faults.push(format!("[{}] with nothing changed, {failure}", Check::SecondPass));
                return Ok(None);
            }
        }
        Ok(Some(baseline))
    }

    async fn ending(&mut self, plan: Plan) -> Result<Ending> {
        self.runs += 1;
        let run = Run::play(&mut self.bench.world, &self.bench.harness, self.case, plan).await?;
        if let Some(failure) = run.unexpected_failures(self.case).into_iter().next() {
            return Err(anyhow::anyhow!(failure));
        }
        Ok(Ending { objects: Picture::of(run.state()), outside: run.services.left() })
    }

    async fn compare(&mut self, check: Check, circumstance: &str, expected: &Ending, plan: Plan) {
        if !self.wants(check) {
            return;
        }
        let fault = match self.ending(plan).await {
            Ok(found) => match expected.objects.diff(&found.objects, &self.noise) {
                Some(diff) => Some(format!("it leaves something else (- undisturbed, + disturbed)\n{diff}")),
                None => found.outside.excess(&expected.outside),
            },
            Err(error) => Some(format!("{error:#}")),
        };
        if let Some(fault) = fault {
            self.faults.push(format!("[{check}] when {circumstance}, {fault}"));
            self.failed.push(check);
        }
    }

    /// The host's cache shows its own writes at once, so only those lag that someone else writes or deletes.
    fn kinds_that_can_lag(&self) -> BTreeSet<Kind> {
        let changed = self.case.changes.iter().filter_map(|change| match change {
            Change::Apply(object) | Change::Delete(object) => Some(object),
            Change::Wait(_) | Change::Http(_) => None,
        });
        let written: BTreeSet<_> =
            self.case.given.iter().chain(changed).map(|object| kind_of(&object.value).kind).collect();
        // The garbage collector may then delete any kind.
        let deletes = self.case.changes.iter().any(|change| matches!(change, Change::Delete(_)));
        self.bench
            .harness
            .caches()
            .iter()
            .map(|cache| cache.subject().kind.clone())
            .filter(|kind| deletes || written.contains(&kind.kind))
            .collect()
    }
}

impl Baseline {
    /// The stage of that write and its primary object, if the stage leaves that to be deleted and all runs name it
    /// alike.
    fn deletion_during(&self, sent: &Sent) -> Option<(usize, (Kind, ObjectKey))> {
        let stage = self.stages.iter().position(|(_, writes)| sent.index < *writes)?;
        let metadata = &self.stages[stage].0.get(&id(&sent.primary.0, &sent.primary.1))?["metadata"];
        let is_ours = metadata["deletionTimestamp"].is_null() && metadata["generateName"].is_null();
        (is_ours && !metadata.is_null()).then(|| (stage, sent.primary.clone()))
    }
}
