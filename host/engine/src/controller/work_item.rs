//! One key, taken from the queue: finding its object, the reconcile, and what follows from the result.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;
use tracing::Instrument;
use wasmfleet_clusters::{Backoff, Reads, Target};
use wasmfleet_sandbox::abi::Failure;

use super::Serving;
use super::probation::Reconciled;
use crate::call::dry_run::{Answers, DryRun, ReadSnapshot};
use crate::call::{CallContext, Ended, GuestCall, Origin, Outcome, Sending};
use crate::context::{KeyState, Memo, ModuleContext, Problem};
use crate::queue::{Priority, QueueResult, Trigger, WorkResult};
use crate::revision::probation::FAILURES_WORTH_REPORTING;
use crate::util::key::Key;
use crate::util::text::shorten;

const PANIC_BACKOFF: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(300) };
const MIN_WAIT: Duration = Duration::from_millis(5);
const MAX_WAIT: Duration = Duration::from_secs(366 * 24 * 3600);

pub(crate) enum Mode {
    Real(Trigger, OwnedSemaphorePermit),
    /// A standby's dry run. It is broken off when this future ends.
    WarmUp(BoxFuture<'static, ()>),
}

pub(crate) async fn run(module: Arc<ModuleContext>, active: Arc<Serving>, key: Key, mode: Mode) {
    let serving = active.rest_with(&key).unwrap_or(&active);
    let span = tracing::info_span!(
        "reconcile",
        module = module.name,
        revision = serving.revision.id,
        controller = key.controller.name,
        key = %key.object
    );
    let earlier = module.key_states.lock().by_key.remove(&key);
    let reads = Arc::new(Reads::new(module.queue.notifier(key.clone(), Priority::Change)));
    let mut state = KeyState { reads, memo: None, failures: 0, track_record: Default::default() };
    if let Some(earlier) = &earlier {
        state.reads.inherit_unknown_writes(&earlier.reads);
        state.track_record = earlier.track_record.interrupted();
    }
    let mut item = WorkItem { module: &module, active: &active, serving, key: &key, state, earlier };
    let done = AssertUnwindSafe(item.run(mode).instrument(span.clone())).catch_unwind().await;
    let done = done.unwrap_or_else(|_| item.after_panic());
    span.in_scope(|| item.finish(done));
}

struct WorkItem<'a> {
    module: &'a Arc<ModuleContext>,
    active: &'a Serving,
    /// The revision that has this key. During a probation's steps, that may be the last good one.
    serving: &'a Serving,
    key: &'a Key,
    state: KeyState,
    /// The key's previous state. It is kept until the end, so that its watches stay open.
    earlier: Option<KeyState>,
}

#[derive(Default)]
struct Done {
    result: WorkResult,
    /// What the Module's status should say of the key.
    problem: Option<(Problem, String)>,
}

impl Done {
    fn forget_key() -> Self {
        Self { result: WorkResult { last: true, ..WorkResult::default() }, problem: None }
    }
}

impl WorkItem<'_> {
    async fn run(&mut self, mode: Mode) -> Done {
        let revision = &self.serving.revision;
        let key = self.key;
        let Some(watch) = self.serving.watch_of(key) else { return Done::forget_key() };
        // With no answer about the object there is no reconcile. The key is enqueued again once the watch works.
        let Some((cache, resource)) = watch.cache() else { return self.postpone() };
        if !watch.primary.shows(key, &revision.grant, &resource) {
            return Done::forget_key();
        }
        // The retry has a resync's priority, since it is mostly at start-up that keys come before their watch works.
        let recovery = Reads::new(self.module.queue.notifier(key.clone(), Priority::Resync));
        let Ok(mut found) = cache.read(Target::One(key.object.clone()), None, &recovery) else {
            self.state.reads.inherit(&recovery);
            return self.postpone();
        };
        self.state.reads.take_sources_of(&recovery);
        crate::util::failpoint::reach("reconcile");
        let origin = Origin { key: key.clone(), controller: watch.primary.index, object: found.pop() };
        let is_last = !origin.object.as_ref().is_some_and(|object| revision.filters[origin.controller].selects(object));
        match mode {
            Mode::Real(trigger, slot) => self.reconcile(origin, is_last, trigger, slot).await,
            Mode::WarmUp(_) if is_last => Done::forget_key(),
            Mode::WarmUp(until) => self.warm_up(origin, until).await,
        }
    }

    /// `is_last` says that the object has gone, or is no longer selected.
    async fn reconcile(&mut self, origin: Origin, is_last: bool, trigger: Trigger, slot: OwnedSemaphorePermit) -> Done {
        let module = self.module;
        let serving = self.serving;
        let revision = &self.serving.revision;
        let object = origin.object.clone();
        let controller = origin.controller;
        let memo = self.earlier.as_ref().and_then(|earlier| earlier.memo.clone());
        let memo = memo.filter(|memo| memo.revision == revision.id).map(|memo| memo.text);
        let context =
            CallContext::real(module.clone(), revision.clone(), self.state.reads.clone(), serving.probation.clone());
        revision.meters[controller].start(trigger.waited);
        if let Some(notes) = context.effects.notes() {
            notes.triggered(trigger, self.earlier.as_ref().is_some_and(|earlier| earlier.failures > 0));
        }
        let began = Instant::now();
        let Ended { outcome, mut own_writes, facts, exchanges } =
            GuestCall::reconcile(context, origin, memo, slot).await;
        revision.meters[controller].finish(outcome.for_metrics(), began.elapsed());
        let reconciled = Reconciled { module, serving, key: self.key, object, facts: &facts, exchanges };
        self.state.track_record = reconciled.report(self.earlier.as_ref()).await;
        if !std::ptr::eq(serving, self.active) {
            Box::pin(reconciled.try_in(self.active)).await;
        }

        let (failure, problem) = match outcome {
            Outcome::Succeeded(success) => {
                self.state.memo = success.memo.map(|text| Memo { revision: revision.id.clone(), text });
                let result = WorkResult { again_in: success.again_in_ms.map(wait), own_writes, last: is_last };
                return Done { result, problem: None };
            }
            Outcome::Failed(failure) => (failure, Problem::Failing),
            Outcome::Stopped(stopped) => {
                module.host.metrics.count_stopped(&module.name, &stopped);
                let failure = Failure { message: stopped.to_string(), terminal: false, within_ms: None, options: None };
                (failure, Problem::Trapping)
            }
        };
        // A write is only quiet if its reconcile succeeds, since the guest has then dealt with the result.
        for is_quiet in own_writes.values_mut() {
            *is_quiet = false;
        }
        self.count_failure();
        let backoff = revision.filters[controller].backoff.after(self.state.failures);
        let retry = backoff.min(failure.within_ms.map_or(MAX_WAIT, wait));
        // Only a new object could fix a deleted one's terminal failure, and a new object brings the key back.
        let last = failure.terminal && reconciled.object.is_none();
        let result = WorkResult { again_in: (!failure.terminal).then_some(retry), own_writes, last };
        Done { result, problem: self.report(&failure, problem) }
    }

    /// Opens the watches that the key's reconcile would, and keeps them open. It sets no timer.
    async fn warm_up(&mut self, origin: Origin, until: BoxFuture<'static, ()>) -> Done {
        let dry_run = DryRun::new(ReadSnapshot::with(&*self.module.clock, Answers::default(), Sending::Nothing));
        let revision = self.serving.revision.clone();
        let reads = self.state.reads.clone();
        let context = CallContext::dry_run(self.module.clone(), revision, reads, dry_run);
        let has_succeeded = tokio::select! {
            ended = GuestCall::dry_run(context, origin, None) => ended.facts.failure.is_none(),
            () = until => false,
        };
        if !has_succeeded {
            self.inherit();
        }
        Done::default()
    }

    fn after_panic(&mut self) -> Done {
        self.count_failure();
        if let Some(probation) = &self.serving.probation {
            probation.record_undecided(self.key, false);
        }
        Done {
            result: WorkResult { again_in: Some(PANIC_BACKOFF.after(self.state.failures)), ..WorkResult::default() },
            problem: Outcome::host_panic().failure().map(|message| (Problem::Failing, message)),
        }
    }

    fn postpone(&mut self) -> Done {
        self.inherit();
        Done { result: WorkResult::default(), problem: self.module.key_states.lock().problems.get(self.key).cloned() }
    }

    fn count_failure(&mut self) {
        self.inherit();
        self.state.failures = self.state.failures.saturating_add(1);
    }

    /// Keeps the earlier reads, memo and failure count, since a work item that did not succeed has not replaced them.
    fn inherit(&mut self) {
        if let Some(earlier) = self.earlier.take() {
            self.state.reads.inherit(&earlier.reads);
            self.state.memo = earlier.memo;
            self.state.failures = earlier.failures;
        }
    }

    fn report(&self, failure: &Failure, problem: Problem) -> Option<(Problem, String)> {
        let cause = shorten(&failure.message);
        let failures = self.state.failures;
        if problem == Problem::Trapping {
            tracing::error!(cause, failures, "the reconcile was stopped");
            self.module.key_states.lock().note_trap(&self.serving.revision.id, self.key, cause);
        } else if failure.terminal || failures >= FAILURES_WORTH_REPORTING {
            tracing::warn!(cause, failures, "the reconcile failed");
        } else {
            tracing::debug!(cause, failures, "the reconcile failed");
            return None;
        }
        Some((problem, cause.into()))
    }

    fn finish(self, Done { result, mut problem }: Done) {
        let Self { module, key, state, earlier, active, serving } = self;
        drop(earlier);
        state.reads.forget_sources();
        // The lock is held until the state is back, since the key's next work item can start at once.
        let mut states = module.key_states.lock();
        match module.queue.finish(key, &result) {
            QueueResult::Forgotten => {
                states.problems.remove(key);
                wasmfleet_clusters::shrink(&mut states.by_key);
                if let Some(probation) = &active.probation {
                    probation.forget(key);
                }
                return serving.revision.metrics.forget(key);
            }
            QueueResult::Slowed => {
                tracing::warn!("the key keeps triggering itself, and is slowed");
                module.host.metrics.count_slowed(&module.name);
                problem.get_or_insert((
                    Problem::TriggeringItself,
                    "its own writes keep triggering it, so it is slowed".into(),
                ));
            }
            QueueResult::Kept => {}
        }
        match problem {
            Some(problem) => states.problems.insert(key.clone(), problem),
            None => states.problems.remove(key),
        };
        states.by_key.insert(key.clone(), state);
    }
}

fn wait(millis: u64) -> Duration {
    Duration::from_millis(millis).clamp(MIN_WAIT, MAX_WAIT)
}
