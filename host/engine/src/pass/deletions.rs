//! Keeps a revision on probation from deleting what the last good one would keep.
//!
//! The key is rehearsed before the pass's first write and not just before the deletion, since a pass may well give up
//! its record of an object first. A pass that writes nothing costs nothing.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use wasmfleet_clusters::{Cluster, Error, Mutation, Object, Result, Write};
use wasmfleet_sandbox::Stopped;

use super::{Access, Origin, Outcome};
use crate::lifecycle::{ExtraDeletions, Revision, Trial};
use crate::preview::{Answers, Collection, ObjectId, Rehearsal, Rerun, Tape};

/// The last good revision may need several passes to get to a deletion that the new one makes in its first.
const MAX_PASSES: usize = 4;
/// For one pass, each of whose deletions may come as a surprise.
const MAX_FORECASTS: usize = 8;

#[derive(Default)]
struct Forecast {
    made: usize,
    /// Objects that the last good revision would delete too, or that have gone already.
    agreed: BTreeSet<ObjectId>,
    /// Those that only the new revision would delete, less those that it has.
    extra: BTreeSet<ObjectId>,
    /// Why the last good revision's rehearsal may have left deletions out.
    doubt: Option<String>,
}

#[derive(Default)]
pub(super) struct DeletionGuard {
    /// What the pass began with.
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

    /// It does not count towards the pass's time limit.
    pub fn time_taken(&self) -> Duration {
        let (total, since) = *self.time.lock();
        total + since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// A refusal may be the reason for a deletion, as with an immutable field, so later forecasts meet it too.
    pub fn note_refusal(&self, cluster: &Cluster, write: &Write, error: &Error) {
        self.answers.lock().note_refusal(cluster, write, error);
    }

    /// A forecast does not send it again, which would double the load on a cluster and the wait for one that hangs.
    pub fn note_probe(&self, url: String, answer: &Result<(u16, String)>) {
        self.answers.lock().note_probe(url, answer);
    }

    /// Why a write was held back, if one was.
    pub fn held(&self) -> Option<String> {
        self.held.lock().clone()
    }

    /// Asked before each write is sent.
    pub async fn admit(
        &self,
        access: &Access,
        trial: &Trial,
        origin: &Origin,
        cluster: &Cluster,
        write: &Write,
    ) -> Result<()> {
        let decision = self.decide(access, trial, origin, cluster, write).await;
        if let Err(Error::NotSynced(cause)) = &decision {
            *self.held.lock() = Some(cause.clone());
        }
        decision
    }

    async fn decide(
        &self,
        access: &Access,
        trial: &Trial,
        origin: &Origin,
        cluster: &Cluster,
        write: &Write,
    ) -> Result<()> {
        trial.check_not_stopped()?;
        if write.dry_run {
            return Ok(());
        }
        let deleted = write.key().filter(|_| matches!(write.mutation, Mutation::Delete(_)));
        let deleted = deleted.map(|key| (Collection::new(cluster, &write.resource.kind), key));
        let Some(fallback) = &trial.fallback else {
            let doubt = (!trial.is_first).then(|| "that does not load".to_owned());
            let spend = |id| trial.spend(&ExtraDeletions { count: 1, example: describe(&id), doubt });
            return deleted.map_or(Ok(()), spend);
        };

        let mut forecast = self.forecast.lock().await;
        let is_surprise =
            deleted.as_ref().is_some_and(|id| !forecast.agreed.contains(id) && !forecast.extra.contains(id));
        if forecast.made == 0 || (is_surprise && forecast.made < MAX_FORECASTS) {
            self.time.lock().1 = Some(Instant::now());
            let updated = self.update(&mut forecast, access, origin, &fallback.original, deleted.is_some()).await;
            *self.time.lock() = (self.time_taken(), None);
            updated?;
        }
        match (deleted, forecast.extra.first()) {
            (Some(id), _) if !forecast.agreed.contains(&id) => {
                let doubt = match forecast.extra.contains(&id) {
                    true => forecast.doubt.clone(),
                    false => Some("a rehearsal of either does not get to that deletion".into()),
                };
                trial.spend(&ExtraDeletions { count: 1, example: describe(&id), doubt })?;
                forecast.extra.remove(&id);
                Ok(())
            }
            (None, Some(first)) => trial.check_budget(&ExtraDeletions {
                count: forecast.extra.len() as u64,
                example: describe(first),
                doubt: forecast.doubt.clone(),
            }),
            _ => trial.check_not_stopped(),
        }
    }

    async fn update(
        &self,
        forecast: &mut Forecast,
        access: &Access,
        origin: &Origin,
        last_good: &Arc<Revision>,
        is_deleting: bool,
    ) -> Result<()> {
        let (services, revision) = (&access.services, &access.revision);
        let controller = &revision.description.controllers[origin.controller];
        let cluster = services.host.clusters.get(controller.cluster.as_deref())?;
        let primary = (Collection::new(cluster, &controller.primary), origin.key.object.clone());
        // The latest, since the pass may have written it already.
        let object = cluster.peek(&controller.primary, &primary.1).unwrap_or_else(|| origin.object.clone());
        let rerun = Rerun { services, serving: revision, key: &origin.key };
        let rehearse_new = async || {
            let tape = Tape::with(self.answers.lock().clone());
            let [old, new] = [(); 2].map(|()| Rehearsal::new(tape.clone()));
            let ended = Box::pin(rerun.rehearse(revision, &new, object.clone(), self.memo.clone())).await;
            (old, new, ended)
        };
        let (mut old, mut new, mut ended) = rehearse_new().await;
        // A blip could hide a deletion that the pass itself gets to. An outage that lasts stops the pass as well.
        if ended.as_ref().is_some_and(|ended| ended.met_outage) {
            (old, new, ended) = rehearse_new().await;
        }
        if let Some(Outcome::Stopped(stopped @ Stopped::NoRoom(_))) = ended.map(|ended| ended.outcome) {
            return Err(Error::NotSynced(format!("on probation it writes only after a rehearsal, which {stopped}")));
        }
        (forecast.made, forecast.doubt) = (forecast.made + 1, None);
        let (deleted, gone) = new.deletions();
        forecast.agreed.extend(gone);
        forecast.extra = deleted;
        if forecast.extra.is_empty() && !is_deleting {
            return Ok(());
        }

        // Other code could misread the memo.
        let mut memo = self.memo.clone().filter(|_| last_good.guest.digest == revision.guest.digest);
        for _ in 0..MAX_PASSES {
            let (writes, object): (_, Option<Arc<Object>>) =
                (old.writes(), old.as_written(&primary).unwrap_or_else(|| object.clone()));
            let Some(ended) = Box::pin(rerun.rehearse(last_good, &old, object, memo.clone())).await else { break };
            forecast.agreed.extend(old.deletions().0);
            forecast.extra.retain(|id| !forecast.agreed.contains(id));
            // A guest may take an outage in its stride, and leave the deletion for a later pass.
            forecast.doubt = ended.met_outage.then(|| ended.outcome.failure().unwrap_or("it meets an outage".into()));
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
