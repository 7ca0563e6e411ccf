//! Gathers the facts that a probation asks for. The decisions are in [`crate::revision::probation`].

use std::sync::Arc;

use wasmfleet_clusters::Object;

use super::Serving;
use crate::call::dry_run::{Answers, DryRun, ReadSnapshot};
use crate::call::{Exchanges, Rerun, Sending};
use crate::context::{KeyState, ModuleContext, PrimaryWatch};
use crate::revision::Revision;
use crate::revision::probation::{
    Assessment, Blame, CallFacts, Comparison, DryRunResult, Finding, Keys, Phase, Probation, Subject, TrackRecord,
    Watch,
};
use crate::util::key::Key;

/// A real reconcile that has ended.
pub(super) struct Reconciled<'a> {
    pub module: &'a Arc<ModuleContext>,
    pub serving: &'a Serving,
    pub key: &'a Key,
    pub object: Option<Arc<Object>>,
    pub facts: &'a CallFacts,
    pub exchanges: Exchanges,
}

impl Reconciled<'_> {
    /// Tells the probation, if there is one, and returns the key's new track record.
    pub async fn report(&self, earlier: Option<&KeyState>) -> TrackRecord {
        let revision = &self.serving.revision;
        let probation = self.serving.ongoing_probation();
        let phase = match probation {
            None => Phase::Proven,
            Some(probation) if probation.is_first => Phase::First,
            Some(_) => Phase::Successor,
        };
        let subject = Subject { id: &revision.id, phase, is_restricted: revision.within.is_some() };
        let (track_record, finding) = match earlier {
            Some(earlier) => earlier.track_record.after(self.facts, earlier.failures, &subject),
            None => TrackRecord::default().after(self.facts, 0, &subject),
        };
        let Some(probation) = probation else { return track_record };
        match finding {
            Finding::Known(standing) => probation.record(self.key, standing),
            Finding::Undecided => probation.record_undecided(self.key, self.facts.met_outage),
            Finding::NeedsComparison(comparison) => {
                let blame = match &probation.fallback {
                    Some(fallback) => self.compare(&comparison, &fallback.original).await,
                    None => comparison.without_last_good(self.facts),
                };
                probation.record_blame(self.key, comparison, blame, self.module.clock.now());
            }
        }
        track_record
    }

    /// Gives the new revision a dry run of a key that the last good one has just reconciled. A crash on a rare object
    /// is thus found at the first step, whichever keys that has.
    pub async fn try_in(&self, new: &Serving) {
        let Some(probation) = new.ongoing_probation().filter(|it| !it.has_passed_dry_run(self.key)) else { return };
        let Some(fallback) = &probation.fallback else { return };
        let snapshot = ReadSnapshot::with(&*self.module.clock, Answers::default(), Sending::Reads);
        let rerun = Rerun { module: self.module, serving: &self.serving.revision, key: self.key };
        let (new_run, old_run) = (DryRun::new(snapshot.clone()), DryRun::new(snapshot));
        let ended = rerun.run(&new.revision, &new_run, self.object.clone(), None).await;
        if ended.as_ref().is_some_and(|ended| ended.facts.failure.is_none()) {
            return probation.record_dry_run(self.key, DryRunResult::Passed);
        }
        // A simulated write lacks the server's defaults, so what fails after one might succeed for real.
        let mut failure = ended.and_then(|ended| ended.facts.certain_failure()).filter(|_| new_run.writes() == 0);
        if failure.is_some() {
            let old = rerun.run(&fallback.original, &old_run, self.object.clone(), None).await;
            if old.is_none_or(|old| old.facts.failure.is_some()) {
                failure = None;
            }
        }
        probation.record_dry_run(self.key, failure.map_or(DryRunResult::Unclear, DryRunResult::Failed));
    }

    async fn compare(&self, comparison: &Comparison, last_good: &Arc<Revision>) -> Blame {
        let snapshot = ReadSnapshot::with(&*self.module.clock, self.exchanges.clone().into(), Sending::Reads);
        let (old_run, new_run) = (DryRun::new(snapshot.clone()), DryRun::new(snapshot));
        let rerun = Rerun { module: self.module, serving: &self.serving.revision, key: self.key };
        let run_new = || rerun.run(&self.serving.revision, &new_run, self.object.clone(), None);
        // The services' answers are for its requests, so it has to come first.
        let early = if self.exchanges.is_empty() { None } else { Box::pin(run_new()).await };
        let Some(old) = rerun.run(last_good, &old_run, self.object.clone(), None).await else { return Blame::Unclear };
        if let Some(blame) = comparison.with_last_good(self.facts, &old.facts) {
            return blame;
        }
        let new = if early.is_some() { early } else { run_new().await };
        comparison.with_rerun(self.facts, new.as_ref().map(|new| &new.facts), !new_run.writes_nothing_beyond(&old_run))
    }
}

/// See [`Probation::evaluate`].
pub(crate) fn evaluate_probation(
    probation: &Probation,
    serving: &Serving,
    module: &ModuleContext,
    is_due: bool,
) -> Option<Assessment> {
    let watches: Vec<_> = serving.watches.iter().map(|watch| observe(watch, module)).collect();
    let would_have = |revision: &Revision, key: &Key| serving.share.has(key) && would_select(revision, key, module);
    let (mut later, own): (Vec<_>, Vec<_>) =
        module.queue.keys().into_iter().partition(|key| serving.rest_with(key).is_some());
    later.retain(|key| serving.revision.primaries.iter().any(|primary| primary.covers_object_of(key)));
    probation.evaluate(&watches, Keys { own, later }, would_have, is_due, module.clock.now())
}

fn observe<'a>(watch: &'a PrimaryWatch, module: &ModuleContext) -> Watch<'a> {
    let is_remote = watch.primary.id.cluster.is_some();
    Watch {
        primary: &watch.primary,
        health: watch.health(),
        is_cluster_down: is_remote && watch.cluster(module).is_ok_and(|cluster| cluster.is_down()),
    }
}

/// If no cache knows the key's object, it counts as selected.
fn would_select(revision: &Revision, key: &Key, module: &ModuleContext) -> bool {
    let Some(primary) = revision.primaries.iter().find(|primary| primary.covers(key)) else { return false };
    let controller = &revision.description.controllers[primary.index];
    let cluster = module.host.clusters.get(controller.cluster.as_deref());
    match cluster.ok().and_then(|cluster| cluster.peek(&controller.primary, &key.object)) {
        None => true,
        Some(None) => false,
        Some(Some(object)) => revision.filters[primary.index].selects(&object),
    }
}
