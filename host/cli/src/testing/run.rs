//! One run of a case, from a clean control plane until the controller is quiet.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use wasmfleet_clusters::{Cache, Kind, Object, ObjectKey, Scope};
use wasmfleet_engine::api::{CallReport, StepKind};
use wasmfleet_engine::harness::{Disturbance, Harness, Sent, Session};

use super::case::{Case, Change};
use super::services::Services;
use super::world::{State, World, blame};
use crate::commands::explain;

/// How much of the guest's time goes by after each change. It covers nine retries, and moves a clock that counts in
/// seconds.
const SETTLING: Duration = Duration::from_secs(2);
/// How long a cache lags. This is short, or the backoff of a key that fails meanwhile would outlast the run.
const LAGGING: Duration = Duration::from_millis(20);
const MAX_WRITES_OF_A_KEY: usize = 200;
const MAX_WAIT: Duration = Duration::from_secs(60);
/// For a deletion that Kubernetes is working on, and that a finalizer may hold for good.
const DELETION_TIMEOUT: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_millis(5);

#[derive(Default)]
pub struct Plan {
    pub disturbance: Option<Disturbance>,
    /// This object is deleted during the interruption, or with none, after this stage. No later stage is run.
    pub deletion: Option<(usize, (Kind, ObjectKey))>,
    pub lagging: Option<Kind>,
    /// Starts the guest's clock a little ahead, so that no time in seconds is the same as in the run before.
    pub later: bool,
}

pub struct Run<'a> {
    pub world: &'a mut World,
    pub session: Session<'a>,
    pub services: Services,
    harness: &'a Harness,
    plan: Plan,
    /// The kind whose cache is being held back, until it is released.
    lagging: Option<Kind>,
    pub reports: Vec<CallReport>,
    /// After each stage: the state, and how many writes there have been. The first stage is what is given.
    pub stages: Vec<(State, usize)>,
}

/// Waits until the caches are current, and the garbage collector has nothing left to do.
async fn wait_until_idle(world: &World, harness: &Harness, lagging: Option<&Kind>) -> Result<State> {
    let began = Instant::now();
    loop {
        let mut caches = harness.caches();
        caches.retain(|cache| Some(&cache.subject().kind) != lagging);
        let lists = world.look(caches.iter().map(|cache| cache.subject().kind.clone())).await?;
        let state = world.state(&lists);
        let behind = caches.iter().find(|cache| !agrees_with(cache, &lists[&cache.subject().kind]));
        match (behind, world.orphan(&lists, &state)) {
            (None, None) => return Ok(state),
            _ if began.elapsed() < MAX_WAIT => tokio::time::sleep(POLL.max(began.elapsed() / 10)).await,
            (Some(cache), _) => bail!("the watch of {} does not catch up", cache.subject()),
            (_, Some((kind, _, key))) => {
                bail!("the {kind} {key} has an owner that does not exist, and the garbage collector leaves it")
            }
        }
    }
}

/// Whether the cache holds just its part of `live`, which is a list of its whole kind in key order.
fn agrees_with(cache: &Cache, live: &[Object]) -> bool {
    let Scope { namespace, name } = &cache.subject().scope;
    let in_scope = live.iter().filter(|object| {
        (namespace.is_none() || namespace.as_deref() == object.key.namespace())
            && name.as_ref().is_none_or(|name| name == object.key.name())
    });
    let held = cache.objects();
    cache.check().is_ok()
        && held
            .iter()
            .map(|object| (&object.uid, object.version))
            .eq(in_scope.map(|object| (&object.uid, object.version)))
}

fn is_being_emptied(object: &Value) -> bool {
    let waits_for_dependents = |finalizer: &Value| finalizer == "foregroundDeletion" || finalizer == "orphan";
    object["metadata"]["deletionTimestamp"].is_string()
        && (object["kind"] == "Namespace"
            || object["metadata"]["finalizers"].as_array().into_iter().flatten().any(waits_for_dependents))
}

impl<'a> Run<'a> {
    pub async fn play(world: &'a mut World, harness: &'a Harness, case: &Case, mut plan: Plan) -> Result<Self> {
        world.reset().await?;
        wait_until_idle(world, harness, None).await?;
        let hold = async |kind: Option<&Kind>| {
            let caches = harness.caches();
            futures::future::join_all(
                caches.iter().filter(|cache| Some(&cache.subject().kind) == kind).map(|cache| cache.hold_back()),
            )
            .await
        };
        let mut held = hold(plan.lagging.as_ref()).await;
        for object in &case.given {
            world.apply(&world.keeper.clone(), object).await?;
        }
        wait_until_idle(world, harness, plan.lagging.as_ref()).await?;
        let services = Services::default();
        services.add(&case.stubs);
        let config = case.config.as_ref().map(|config| &config.values);
        let session = harness.start(config, plan.disturbance.take(), services.stubs()).await;
        let session = session.map_err(|error| case.config.iter().fold(error, |error, config| config.blame(error)))?;
        session.skip(if plan.later { SETTLING } else { Duration::ZERO });

        let mut run =
            Self { world, session, services, harness, plan, lagging: None, reports: Vec::new(), stages: Vec::new() };
        for change in [None].into_iter().chain(case.changes.iter().map(Some)) {
            if change.is_some() {
                held = hold(run.plan.lagging.as_ref()).await;
            }
            run.make(change).await?;
            if !held.is_empty() {
                run.lagging = run.plan.lagging.clone();
                run.session.resync();
                run.settle(LAGGING).await?;
                held = Vec::new();
                run.lagging = None;
            }
            let mut state = run.settle(if let Some(Change::Wait(time)) = change { *time } else { SETTLING }).await?;
            let is_last = run.plan.deletion.as_ref().is_some_and(|(stage, _)| *stage == run.stages.len());
            if is_last {
                run.delete_primary().await?;
                state = run.settle(SETTLING).await?;
            }
            run.stages.push((state, run.session.sent().await.len()));
            if is_last {
                break;
            }
        }
        Ok(run)
    }

    async fn make(&mut self, change: Option<&Change>) -> Result<()> {
        let user = self.world.user.clone();
        match change {
            Some(Change::Apply(object)) => self.world.apply(&user, object).await,
            Some(Change::Delete(object)) => {
                self.world.delete(&user, &object.value).await.map_err(|error| blame(object, error))
            }
            Some(Change::Http(stubs)) => {
                self.services.add(stubs);
                Ok(())
            }
            Some(Change::Wait(_)) | None => Ok(()),
        }
    }

    async fn delete_primary(&mut self) -> Result<()> {
        let Some((_, (kind, key))) = &self.plan.deletion else { return Ok(()) };
        self.world.note([kind.clone()]);
        let objects = self.world.keeper.objects(&kind.api_version, &kind.kind, key.namespace()).await?;
        Ok(objects.delete(&json!({"name": key.name()})).await?)
    }

    /// Runs reconciles until none is due within this much of the guest's time.
    pub async fn settle(&mut self, mut time: Duration) -> Result<State> {
        let mut writes_before = self.session.sent().await.len();
        let mut last_reconcile = Instant::now();
        loop {
            let state = wait_until_idle(self.world, self.harness, self.lagging.as_ref()).await?;
            if self.run_due_keys(writes_before).await? {
                last_reconcile = Instant::now();
            } else if state.values().any(is_being_emptied) && last_reconcile.elapsed() < DELETION_TIMEOUT {
                tokio::time::sleep(20 * POLL).await;
            } else if let Some(wait) = self.session.next_timer().filter(|wait| *wait <= time) {
                self.session.skip(wait);
                time -= wait;
                // What a timer brings about is no sign of a controller that keeps itself busy.
                writes_before = self.session.sent().await.len();
            } else {
                self.session.skip(time);
                self.session.flush_events().await;
                return Ok(state);
            }
        }
    }

    /// Runs every key that is due, and returns whether there was any.
    async fn run_due_keys(&mut self, writes_before: usize) -> Result<bool> {
        let mut has_run = false;
        while self.session.step().await {
            has_run = true;
            self.reports.extend(self.session.reports());
            let sent = self.session.sent().await;
            self.world.note(sent.iter().filter_map(|sent| sent.kind.clone()));
            ensure!(
                !self.session.is_triggering_itself() && !is_endless(&sent[writes_before..]),
                "it never goes quiet: its own writes keep triggering it. Its last reconciles:\n{}",
                self.last_reconciles(2)
            );
            if self.session.is_interrupted().await {
                self.delete_primary().await?;
                wait_until_idle(self.world, self.harness, None).await?;
                self.session.restart().await?;
                self.reports.clear();
            }
        }
        Ok(has_run)
    }

    /// The last reconcile of each key, if it failed.
    pub fn failures(&self) -> Vec<&CallReport> {
        let reconciles = self
            .reports
            .iter()
            .filter(|report| report.steps.first().is_some_and(|step| step.what == StepKind::Triggered));
        let latest: BTreeMap<_, _> = reconciles.map(|report| ((&report.by, &report.key), report)).collect();
        latest.into_values().filter(|report| report.failed).collect()
    }

    pub fn unexpected_failures(&self, case: &Case) -> Vec<String> {
        let unexpected = self
            .failures()
            .into_iter()
            .filter(|report| case.fails.as_ref().is_none_or(|text| !report.result.contains(text)));
        unexpected
            .map(|report| format!("the last reconcile of {} {} {}", report.by, report.key, report.result))
            .collect()
    }

    pub fn last_reconciles(&self, count: usize) -> String {
        self.reports[self.reports.len().saturating_sub(count)..]
            .iter()
            .map(|report| explain::text(report) + "\n")
            .collect()
    }

    pub fn state(&self) -> &State {
        &self.stages[self.stages.len() - 1].0
    }
}

/// Detects keys that trigger each other, which the host's own check for a key that triggers itself misses.
fn is_endless(sent: &[Sent]) -> bool {
    let mut counts = BTreeMap::<_, usize>::new();
    for write in sent {
        *counts.entry((&write.primary, &write.label)).or_default() += 1;
    }
    sent.len() > 25 * MAX_WRITES_OF_A_KEY || counts.values().any(|count| *count > MAX_WRITES_OF_A_KEY)
}
