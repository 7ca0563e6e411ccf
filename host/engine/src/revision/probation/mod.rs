//! Every decision about a revision on probation: whose fault a failure is, what it may delete, and when it has passed
//! or is rolled back. The layers above only gather facts and report them here.

mod assessment;
mod blame;
mod state;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use wasmfleet_clusters::Result;

pub(crate) use self::assessment::{Assessment, Standing, Watch};
pub(crate) use self::blame::{
    Blame, CallFacts, Comparison, FAILURES_WORTH_REPORTING, FailureKind, Finding, Phase, Subject, TrackRecord,
};
pub(crate) use self::state::{ExtraDeletions, RollbackDecision};
use self::state::{Observed, State};
use super::Revision;
use crate::api::{ProbationSpec, Revisions};
use crate::util::key::Key;

/// The last good revision.
#[derive(Clone)]
pub(crate) struct Fallback {
    /// The revision as it would serve after a rollback, without the permissions that the spec has withdrawn.
    pub bounded: Arc<Revision>,
    /// The revision with its own permissions. It only makes dry runs, to compare the new revision with.
    pub original: Arc<Revision>,
}

/// A Module's keys.
pub(crate) struct Keys {
    pub own: Vec<Key>,
    /// The revision gets these at a later step, and only has dry runs of them until then.
    pub later: Vec<Key>,
}

/// How a revision has done on a key of a later step.
#[derive(Clone, PartialEq)]
pub(crate) enum DryRunResult {
    Passed,
    /// It holds no step up, and is repeated at the key's next reconcile.
    Unclear,
    /// The last good revision does not fail so.
    Failed(String),
}

/// The [`State`] of one probation, shared between the revision's calls and its supervisor.
pub(crate) struct Probation {
    /// None for a first revision, and if the last good one does not load.
    pub fallback: Option<Fallback>,
    pub is_first: bool,
    earlier_keys: Vec<Key>,
    state: Mutex<State>,
    failed: Notify,
}

impl Probation {
    /// None unless the active revision is on probation. `earlier_keys` are those that there were at the swap.
    pub fn of(
        revisions: &Revisions,
        fallback: Option<Fallback>,
        terms: &ProbationSpec,
        earlier_keys: Vec<Key>,
    ) -> Option<Arc<Self>> {
        if !revisions.is_on_probation() {
            return None;
        }
        let state = State::open(revisions, terms.clone());
        Some(Arc::new(Self {
            fallback,
            is_first: revisions.is_first(),
            earlier_keys,
            state: Mutex::new(state),
            failed: Notify::new(),
        }))
    }

    /// One that has failed is still ongoing until the rollback, so that it goes on stopping the revision's writes.
    pub fn is_ongoing(&self) -> bool {
        !matches!(*self.state.lock(), State::Passed)
    }

    pub fn set_terms(&self, terms: ProbationSpec) {
        self.state.lock().set_terms(terms);
    }

    /// The next probation inherits these, unless this one has passed.
    pub fn earlier_keys(&self) -> Vec<Key> {
        if self.is_ongoing() { self.earlier_keys.clone() } else { Vec::new() }
    }

    /// How much of its budget it has used. None once it has ended.
    pub fn deletions(&self) -> Option<u64> {
        self.state.lock().deletions()
    }

    /// Once the revision has failed, the reconciles that are under way send nothing more.
    pub fn check_not_failed(&self) -> Result<()> {
        self.state.lock().check_not_failed()
    }

    /// Fails unless the budget has room for these deletions.
    pub fn check_budget(&self, extra: &ExtraDeletions) -> Result<()> {
        self.update(|state| state.check_budget(extra))
    }

    /// As [`Self::check_budget`], for deletions that are about to be sent.
    pub fn spend(&self, extra: &ExtraDeletions) -> Result<()> {
        self.update(|state| state.spend(extra))
    }

    pub fn record(&self, key: &Key, standing: Standing) {
        self.state.lock().record(key, standing);
    }

    /// The key has failed, and it is too early to say whose fault that is.
    pub fn record_undecided(&self, key: &Key, met_outage: bool) {
        self.state.lock().record_undecided(key, met_outage);
    }

    pub fn record_blame(&self, key: &Key, comparison: Comparison, blame: Blame, now: Instant) {
        self.update(|state| {
            if blame == Blame::NewRevision {
                state.count_failure(key.to_string(), &comparison.cause);
            }
            state.record(key, comparison.standing(blame, now));
        });
    }

    pub fn record_dry_run(&self, key: &Key, result: DryRunResult) {
        self.update(|state| state.record_dry_run(key, result));
    }

    pub fn has_passed_dry_run(&self, key: &Key) -> bool {
        self.state.lock().has_passed_dry_run(key)
    }

    /// A review has failed where the last good revision has a verdict.
    pub fn record_failed_review(&self, subject: String, cause: &str) {
        self.update(|state| state.count_failure(subject, cause));
    }

    pub fn record_sound_review(&self, subject: &str) {
        self.state.lock().clear_failure(subject);
    }

    pub fn forget(&self, key: &Key) {
        self.state.lock().forget(key);
    }

    /// Says where the revision stands, and lets it pass if it `is_due` and nothing is in the way. None once it has
    /// ended.
    ///
    /// The keys have to be read after `watches`, since a watch that has just started has only just brought its keys.
    /// `would_have` says whether a revision would still select a key from before the swap.
    pub fn evaluate(
        &self,
        watches: &[Watch],
        Keys { own: mut keys, mut later }: Keys,
        would_have: impl Fn(&Revision, &Key) -> bool,
        is_due: bool,
        now: Instant,
    ) -> Option<Assessment> {
        let last_good = self.fallback.as_ref().map(|fallback| &*fallback.original);
        let cut_off = match assessment::cut_off(watches, last_good.map(|revision| &revision.primaries[..])) {
            Ok(cut_off) => cut_off,
            Err(assessment) => return Some(assessment),
        };
        keys.retain(|key| !cut_off.iter().any(|(primary, _)| primary.covers(key)));
        later.retain(|key| !cut_off.iter().any(|(primary, _)| primary.covers_object_of(key)));
        let mut dropped = Vec::new();
        if let Some(last_good) = last_good
            && keys.is_empty()
            && !watches.is_empty()
        {
            dropped = self.earlier_keys();
            dropped.retain(|key| would_have(last_good, key));
        }
        let cut_off = cut_off.first().map(|(_, cause)| *cause);
        let observed =
            Observed { keys: &keys, later: &later, dropped: &dropped, cut_off, has_fallback: last_good.is_some() };
        self.state.lock().evaluate(&observed, is_due, now)
    }

    pub fn rollback_decision(&self) -> Option<RollbackDecision> {
        match &*self.state.lock() {
            State::Failed(decision) => Some(decision.clone()),
            State::Open(_) | State::Passed => None,
        }
    }

    /// Returns when the revision has failed. Only its supervisor may wait for this.
    pub async fn failure(&self) -> RollbackDecision {
        loop {
            if let Some(decision) = self.rollback_decision() {
                return decision;
            }
            self.failed.notified().await;
        }
    }

    fn update<T>(&self, update: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let result = update(&mut state);
        if matches!(*state, State::Failed(_)) {
            self.failed.notify_one();
        }
        result
    }
}
