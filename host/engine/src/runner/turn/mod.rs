//! One turn of one key: finding its object, the pass, and what follows from the result.

mod probation;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::OwnedSemaphorePermit;
use tracing::Instrument;
use wasmfleet_clusters::{Backoff, Reads, Target};
use wasmfleet_sandbox::abi::Failure;

use super::ledger::Record;
use super::{Services, Serving, Trouble, Woken};
use crate::pass::{Access, Ended, Origin, Outcome, Pass};
use crate::preview::{Rehearsal, Tape};
use crate::primary::{Attachment, Key};
use crate::queue::{Ending, Fate, Priority};
use crate::telemetry::shorten;

/// Conflicts are routine and mend themselves, so a failure is only news once it repeats.
const FAILURES_WORTH_REPORTING: u32 = 4;
const PANIC_BACKOFF: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(300) };
const WAIT_RANGE: (Duration, Duration) = (Duration::from_millis(5), Duration::from_secs(366 * 24 * 3600));

pub(super) enum Manner {
    Real(Woken, OwnedSemaphorePermit),
    /// On a standby. It is broken off when this ends.
    Rehearsed(BoxFuture<'static, ()>),
}

pub(super) async fn take(services: Arc<Services>, serving: Arc<Serving>, key: Key, manner: Manner) {
    let revision = &serving.revision;
    let span = tracing::info_span!("pass", module = services.name, revision = revision.id, controller = key.controller.name, key = %key.object);
    let earlier = services.ledger.lock().records.remove(&key);
    let reads = Arc::new(Reads::new(services.inbox.waker(key.clone(), Priority::Change)));
    earlier.iter().for_each(|earlier| reads.inherit_doubts(&earlier.reads));
    let baseline = earlier.as_ref().and_then(|earlier| earlier.baseline.clone());
    let mut turn = Turn {
        services: &services,
        serving: &serving,
        key: &key,
        record: Record { reads, memo: None, failures: 0, strikes: 0, baseline },
        earlier,
    };
    let verdict = AssertUnwindSafe(turn.run(manner).instrument(span.clone())).catch_unwind().await;
    let (ending, trouble) = verdict.unwrap_or_else(|_| turn.after_panic());
    span.in_scope(|| turn.close(&ending, trouble));
}

struct Turn<'a> {
    services: &'a Arc<Services>,
    serving: &'a Serving,
    key: &'a Key,
    record: Record,
    /// Kept until the end, so that the watches which it holds open stay open.
    earlier: Option<Record>,
}

type Verdict = (Ending, Option<(Trouble, String)>);

impl Turn<'_> {
    async fn run(&mut self, manner: Manner) -> Verdict {
        let (revision, key) = (&self.serving.revision, self.key);
        let forget = || (Ending { last: true, ..Default::default() }, None);
        let Some(primary) = self.serving.primaries.iter().find(|primary| primary.covers(key)) else { return forget() };
        // With no answer about the object there is no pass. Attaching, or the cache's recovery, wakes the key.
        let Attachment::Attached(cache, resource) = primary.attachment() else { return self.postpone() };
        if !primary.shows(key, &revision.grant, &resource) {
            return forget();
        }
        // As a sweep, since it is mostly start-up that brings keys ahead of their watch.
        let recovery = Reads::new(self.services.inbox.waker(key.clone(), Priority::Sweep));
        let Ok(mut found) = cache.read(Target::One(key.object.clone()), None, &recovery) else {
            self.record.reads.inherit(&recovery);
            return self.postpone();
        };
        self.record.reads.take_sources_of(&recovery);
        crate::failpoint::reach("reconcile");
        let (object, filter) = (found.pop(), &revision.filters[primary.index]);
        let is_last = !object.as_ref().is_some_and(|object| filter.selects(object));
        let origin = Origin { key: key.clone(), controller: primary.index, object: object.clone() };
        let (woken, slot) = match manner {
            Manner::Real(woken, slot) => (woken, slot),
            Manner::Rehearsed(_) if is_last => return forget(),
            Manner::Rehearsed(until) => return self.warm_up(origin, until).await,
        };

        let memo = self.earlier.as_ref().and_then(|earlier| earlier.memo.clone());
        let memo = memo.filter(|(left_by, _)| *left_by == revision.id).map(|(_, memo)| memo);
        let access = Access::new(
            self.services.clone(),
            revision.clone(),
            self.record.reads.clone(),
            self.serving.trial.clone(),
            None,
        );
        let is_retry = self.earlier.as_ref().is_some_and(|earlier| earlier.failures > 0);
        revision.meters[primary.index].dequeued(woken.waited);
        if let Some(notes) = &access.notes {
            notes.woken(woken, is_retry);
        }
        let ended = revision.meters[primary.index].measure(Pass::reconcile(access, origin, memo, slot)).await;
        self.judge(&ended, &object).await;
        let Ended { outcome, mut own_writes, .. } = ended;
        if let Outcome::Stopped(stopped) = &outcome {
            self.services.host.metrics.count_stopped(&self.services.name, stopped);
        }

        let (failure, trouble) = match outcome {
            Outcome::Succeeded(success) => {
                self.record.memo = success.memo.map(|memo| (revision.id.clone(), memo));
                return (Ending { again_in: success.again_in_ms.map(wait), own_writes, last: is_last }, None);
            }
            Outcome::Failed(failure) => (failure, Trouble::Failing),
            Outcome::Stopped(stopped) => (
                Failure { message: stopped.to_string(), terminal: false, within_ms: None, options: None },
                Trouble::Trapping,
            ),
        };
        // The guest has not said that it is done with them.
        own_writes.values_mut().for_each(|is_quiet| *is_quiet = false);
        self.inherit();
        self.record.failures = self.record.failures.saturating_add(1);
        let retry = filter.backoff.after(self.record.failures).min(failure.within_ms.map_or(WAIT_RANGE.1, wait));
        // Nothing but a new object could mend a deleted one's terminal failure, and that brings a new key.
        let last = failure.terminal && object.is_none();
        (Ending { again_in: (!failure.terminal).then_some(retry), own_writes, last }, self.report(&failure, trouble))
    }

    /// Opens the watches that the key's pass would, and keeps them open. It sets no timer.
    async fn warm_up(&mut self, origin: Origin, until: BoxFuture<'static, ()>) -> Verdict {
        let (revision, reads) = (self.serving.revision.clone(), self.record.reads.clone());
        let access = Access::new(self.services.clone(), revision, reads, None, Some(Rehearsal::new(Tape::new())));
        let has_succeeded = tokio::select! {
            ended = Pass::rehearse(access, origin) => ended.outcome.failure().is_none(),
            () = until => false,
        };
        if !has_succeeded {
            self.inherit();
        }
        (Ending::default(), None)
    }

    fn after_panic(&mut self) -> Verdict {
        self.inherit();
        self.record.failures = self.record.failures.saturating_add(1);
        if let Some(trial) = &self.serving.trial {
            trial.doubt(self.key, false);
        }
        let ending = Ending { again_in: Some(PANIC_BACKOFF.after(self.record.failures)), ..Ending::default() };
        (ending, Outcome::host_panic().failure().map(|message| (Trouble::Failing, message)))
    }

    fn postpone(&mut self) -> Verdict {
        self.inherit();
        (Ending::default(), self.services.ledger.lock().troubled.get(self.key).cloned())
    }

    fn inherit(&mut self) {
        if let Some(earlier) = self.earlier.take() {
            self.record.reads.inherit(&earlier.reads);
            (self.record.memo, self.record.failures) = (earlier.memo, earlier.failures);
        }
    }

    fn report(&self, failure: &Failure, trouble: Trouble) -> Option<(Trouble, String)> {
        let (cause, failures) = (shorten(&failure.message), self.record.failures);
        if trouble == Trouble::Trapping {
            tracing::error!(cause, failures, "the pass was stopped");
            self.services.ledger.lock().note_trap(&self.serving.revision.id, self.key, cause);
        } else if failure.terminal || failures >= FAILURES_WORTH_REPORTING {
            tracing::warn!(cause, failures, "the pass failed");
        } else {
            tracing::debug!(cause, failures, "the pass failed");
            return None;
        }
        Some((trouble, cause.into()))
    }

    fn close(self, ending: &Ending, trouble: Option<(Trouble, String)>) {
        let Self { services, key, record, earlier, serving } = self;
        drop(earlier);
        record.reads.forget_sources();
        // The ledger stays locked until the record is back, since the key's next turn can start at once.
        let mut ledger = services.ledger.lock();
        let fate = services.inbox.finish(key, ending);
        let slowed = (fate == Fate::Slowed)
            .then(|| (Trouble::WakingItself, "its own writes keep waking it, so it is slowed".into()));
        match trouble.or(slowed).filter(|_| fate != Fate::Forgotten) {
            Some(trouble) => ledger.troubled.insert(key.clone(), trouble),
            None => ledger.troubled.remove(key),
        };
        match fate {
            Fate::Forgotten => {
                wasmfleet_clusters::shrink(&mut ledger.records);
                serving.trial.iter().for_each(|trial| trial.forget(key));
                return serving.revision.metrics.forget(key);
            }
            Fate::Slowed => {
                tracing::warn!("the key keeps waking itself, and is slowed");
                services.host.metrics.count_slowed(&services.name);
            }
            Fate::Kept => {}
        }
        ledger.records.insert(key.clone(), record);
    }
}

fn wait(millis: u64) -> Duration {
    Duration::from_millis(millis).clamp(WAIT_RANGE.0, WAIT_RANGE.1)
}
