//! Keeps a revision on probation from deleting what the last good one would keep.
//!
//! The key gets a dry run before the reconcile's first write and not just before the deletion, since a reconcile may
//! well give up its record of an object first. A reconcile that writes nothing costs nothing.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use wasmfleet_clusters::{Cluster, Error, Mutation, Result, Write};
use wasmfleet_sandbox::{HttpRequest, HttpResponse, Stopped};

use super::dry_run::{Answers, Collection, DryRun, ObjectId, ReadSnapshot};
use super::{CallContext, Exchanges, Origin, Outcome, Rerun, Sending};
use crate::api::HttpRule;
use crate::revision::Revision;
use crate::revision::probation::{ExtraDeletions, Probation};

/// The last good revision may need several reconciles to get to a deletion that the new one makes in its first.
const MAX_RECONCILES: usize = 4;
/// Each deletion of a reconcile that no forecast had needs another, up to this many.
const MAX_FORECASTS: usize = 8;

#[derive(Default)]
struct Forecast {
    made: usize,
    /// Objects that the last good revision would delete too, or that have gone already.
    agreed: BTreeSet<ObjectId>,
    /// Objects that only the new revision would delete, and has not deleted yet.
    extra: BTreeSet<ObjectId>,
    /// Why the last good revision's dry run may have left deletions out.
    uncertainty: Option<String>,
}

#[derive(Default)]
pub(super) struct DeletionGuard {
    /// The memo that the reconcile began with.
    memo: Option<String>,
    forecast: tokio::sync::Mutex<Forecast>,
    answers: Mutex<Answers>,
    held: Mutex<Option<String>>,
    /// The time that forecasts have taken, and since when one is being made.
    time: Mutex<(Duration, Option<Instant>)>,
}

fn describe((collection, key): &ObjectId) -> String {
    format!("{} {key}", collection.kind)
}

impl DeletionGuard {
    pub fn new(memo: Option<String>) -> Self {
        Self { memo, ..Self::default() }
    }

    /// The time that forecasts have taken, which does not count towards the reconcile's time limit.
    pub fn time_taken(&self) -> Duration {
        let (total, since) = *self.time.lock();
        total + since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// A refusal may be the reason for a deletion, as with an immutable field, so later forecasts meet it too.
    pub fn note_refusal(&self, cluster: &Cluster, write: &Write, error: &Error) {
        self.answers.lock().note_refusal(cluster, write, error);
    }

    /// Keeps a probe's answer for forecasts. Sending it again would double the load on a cluster, and the wait for one
    /// that hangs.
    pub fn note_probe(&self, url: String, answer: &Result<(u16, String)>) {
        self.answers.lock().note_probe(url, answer);
    }

    /// Keeps an HTTP answer for forecasts, which could not otherwise get past a request with effects.
    pub fn note_exchange(&self, request: &HttpRequest, rule: &HttpRule, answer: &Result<HttpResponse>) {
        self.answers.lock().exchanges.note(request, rule, answer);
    }

    pub fn take_exchanges(&self) -> Exchanges {
        std::mem::take(&mut self.answers.lock().exchanges)
    }

    /// Why a write was held back, if one was.
    pub fn held(&self) -> Option<String> {
        self.held.lock().clone()
    }

    /// Decides whether a write may be sent. It is called before each one.
    pub async fn admit_write(
        &self,
        context: &CallContext,
        probation: &Probation,
        origin: &Origin,
        cluster: &Cluster,
        write: &Write,
    ) -> Result<()> {
        if write.dry_run {
            return probation.check_not_failed();
        }
        let deleted = match write.mutation {
            Mutation::Delete(_) => write.key().map(|key| (Collection::new(cluster, &write.resource.kind), key)),
            _ => None,
        };
        self.admit(context, probation, origin, deleted).await
    }

    /// As [`Self::admit_write`], for any effect and what it deletes.
    pub async fn admit(
        &self,
        context: &CallContext,
        probation: &Probation,
        origin: &Origin,
        deleted: Option<ObjectId>,
    ) -> Result<()> {
        let decision = self.decide(context, probation, origin, deleted).await;
        if let Err(Error::NotSynced(cause)) = &decision {
            *self.held.lock() = Some(cause.clone());
        }
        decision
    }

    async fn decide(
        &self,
        context: &CallContext,
        probation: &Probation,
        origin: &Origin,
        deleted: Option<ObjectId>,
    ) -> Result<()> {
        probation.check_not_failed()?;
        let Some(fallback) = &probation.fallback else {
            let uncertainty = (!probation.is_first).then(|| "that does not load".to_owned());
            let spend = |id| probation.spend(&ExtraDeletions { count: 1, example: describe(&id), uncertainty });
            return deleted.map_or(Ok(()), spend);
        };

        let mut forecast = self.forecast.lock().await;
        let is_surprise =
            deleted.as_ref().is_some_and(|id| !forecast.agreed.contains(id) && !forecast.extra.contains(id));
        if forecast.made == 0 || (is_surprise && forecast.made < MAX_FORECASTS) {
            self.time.lock().1 = Some(Instant::now());
            let updated = self.update(&mut forecast, context, origin, &fallback.original, deleted.is_some()).await;
            *self.time.lock() = (self.time_taken(), None);
            updated?;
        }
        match (deleted, forecast.extra.first()) {
            (Some(id), _) if !forecast.agreed.contains(&id) => {
                let uncertainty = if forecast.extra.contains(&id) {
                    forecast.uncertainty.clone()
                } else {
                    Some("a dry run of either does not get to that deletion".into())
                };
                probation.spend(&ExtraDeletions { count: 1, example: describe(&id), uncertainty })?;
                forecast.extra.remove(&id);
                Ok(())
            }
            (None, Some(first)) => probation.check_budget(&ExtraDeletions {
                count: forecast.extra.len() as u64,
                example: describe(first),
                uncertainty: forecast.uncertainty.clone(),
            }),
            _ => probation.check_not_failed(),
        }
    }

    async fn update(
        &self,
        forecast: &mut Forecast,
        context: &CallContext,
        origin: &Origin,
        last_good: &Arc<Revision>,
        is_deleting: bool,
    ) -> Result<()> {
        let module = &context.module;
        let revision = &context.revision;
        let controller = context.controller(origin);
        let cluster = module.host.clusters.get(controller.cluster.as_deref())?;
        let primary = (Collection::new(cluster, &controller.primary), origin.key.object.clone());
        // The latest cached state is used, since the reconcile may have written the object already.
        let object = cluster.peek(&controller.primary, &primary.1).unwrap_or_else(|| origin.object.clone());
        let rerun = Rerun { module, serving: revision, key: &origin.key };
        let run_new = async || {
            let snapshot = ReadSnapshot::with(&*module.clock, self.answers.lock().clone(), Sending::Forecast);
            let [old, new] = [(); 2].map(|()| DryRun::new(snapshot.clone()));
            let ended = Box::pin(rerun.run(revision, &new, object.clone(), self.memo.clone())).await;
            (old, new, ended)
        };
        let (mut old, mut new, mut ended) = run_new().await;
        // A brief outage could hide a deletion that the real reconcile reaches, so the dry run is repeated once. An
        // outage that lasts stops the real reconcile as well.
        if ended.as_ref().is_some_and(|ended| ended.facts.met_outage) {
            (old, new, ended) = run_new().await;
        }
        if let Some(Outcome::Stopped(stopped @ Stopped::NoRoom(_))) = ended.map(|ended| ended.outcome) {
            return Err(Error::NotSynced(format!("on probation it writes only after a dry run, which {stopped}")));
        }
        forecast.made += 1;
        forecast.uncertainty = None;
        let (deleted, gone) = new.deletions();
        forecast.agreed.extend(gone);
        forecast.extra = deleted;
        if forecast.extra.is_empty() && !is_deleting {
            return Ok(());
        }

        // The memo is only handed to the same code, since other code could misread it.
        let mut memo = if last_good.guest.digest == revision.guest.digest { self.memo.clone() } else { None };
        for _ in 0..MAX_RECONCILES {
            let writes = old.writes();
            let object = old.as_written(&primary).unwrap_or_else(|| object.clone());
            let Some(ended) = Box::pin(rerun.run(last_good, &old, object, memo.clone())).await else { break };
            forecast.agreed.extend(old.deletions().0);
            forecast.extra.retain(|id| !forecast.agreed.contains(id));
            // A guest may tolerate an outage, and leave the deletion for a later reconcile.
            forecast.uncertainty =
                ended.facts.met_outage.then(|| ended.outcome.failure().unwrap_or("it meets an outage".into()));
            if let Outcome::Stopped(withheld @ Stopped::Withheld(_)) = &ended.outcome {
                forecast.uncertainty = Some(withheld.to_string());
                break;
            }
            let earlier_memo = memo.clone();
            if let Outcome::Succeeded(success) = ended.outcome {
                memo = success.memo;
            }
            if forecast.extra.is_empty() || (old.writes() == writes && memo == earlier_memo) {
                break;
            }
        }
        Ok(())
    }
}
