//! The probation of one revision: what it has done so far, and whether that ends it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use wasmfleet_clusters::{Error, Result};

use super::Revision;
use super::assessment::{Assessment, Evidence, Standing};
use crate::api::{Probation, Revisions};
use crate::primary::Key;

#[derive(Clone)]
pub(crate) struct Conviction {
    /// A fixed word for the metric.
    pub reason: &'static str,
    pub message: String,
}

/// The last good revision.
#[derive(Clone)]
pub(crate) struct Fallback {
    /// As it would serve after a rollback, which does not bring back a permission that the spec has withdrawn.
    pub bounded: Arc<Revision>,
    /// With its own permissions. It is only rehearsed, to compare the new revision with.
    pub original: Arc<Revision>,
}

/// Deletions that the last good revision would not make, or is not known to.
pub(crate) struct ExtraDeletions {
    pub count: u64,
    /// How messages name one of them.
    pub example: String,
    /// Why it is not known, if it is not.
    pub doubt: Option<String>,
}

#[derive(Default)]
struct State {
    terms: Probation,
    /// The keys whose latest pass says something.
    standings: HashMap<Key, Standing>,
    /// The keys that there were at the swap.
    earlier_keys: Vec<Key>,
    charges: HashSet<String>,
    deletions: u64,
    conviction: Option<Conviction>,
    passed: bool,
}

pub(crate) struct Trial {
    /// None for a first revision, and if the last good one does not load.
    pub fallback: Option<Fallback>,
    pub is_first: bool,
    state: Mutex<State>,
    convicted: Notify,
}

impl Trial {
    /// None unless the active revision is on probation.
    pub fn of(revisions: &Revisions, fallback: Option<Fallback>, terms: &Probation) -> Option<Arc<Self>> {
        let deletions = revisions.deletions_on_probation.unwrap_or(0);
        revisions.is_on_probation().then(|| {
            Arc::new(Self {
                fallback,
                is_first: revisions.is_first(),
                state: Mutex::new(State { terms: terms.clone(), deletions, ..State::default() }),
                convicted: Notify::new(),
            })
        })
    }

    pub fn set_terms(&self, terms: Probation) {
        self.state.lock().terms = terms;
    }

    pub fn set_earlier_keys(&self, keys: Vec<Key>) {
        self.state.lock().earlier_keys = keys;
    }

    pub fn earlier_keys(&self) -> Vec<Key> {
        self.state.lock().earlier_keys.clone()
    }

    pub fn is_open(&self) -> bool {
        !self.state.lock().passed
    }

    pub fn deletions(&self) -> u64 {
        self.state.lock().deletions
    }

    /// Once the revision has failed, the passes that are under way send nothing more.
    pub fn check_not_stopped(&self) -> Result<()> {
        self.state.lock().conviction.as_ref().map_or(Ok(()), |conviction| Err(stopped(conviction)))
    }

    /// Fails unless the budget has room for them, and then ends the revision unless there is a doubt.
    pub fn check_budget(&self, extra: &ExtraDeletions) -> Result<()> {
        self.check_budget_in(&mut self.state.lock(), extra)
    }

    /// As [`Self::check_budget`], for deletions that are about to be sent.
    pub fn spend(&self, extra: &ExtraDeletions) -> Result<()> {
        let mut state = self.state.lock();
        self.check_budget_in(&mut state, extra)?;
        state.deletions += extra.count;
        Ok(())
    }

    fn check_budget_in(
        &self,
        state: &mut State,
        ExtraDeletions { count, example, doubt }: &ExtraDeletions,
    ) -> Result<()> {
        let budget = state.terms.max_deletions.unwrap_or(if self.is_first { u64::MAX } else { 0 });
        if !state.passed && state.deletions + count > budget {
            let remedy = "If that is meant, raise spec.probation.maxDeletions";
            if let Some(doubt) = doubt {
                return Err(Error::NotSynced(format!(
                    "on probation it may not delete the {example}, which the last good revision might keep: {doubt}. {remedy}"
                )));
            }
            let message = match budget {
                0 if !self.is_first => {
                    format!("it would delete the {example}, which the last good revision keeps. {remedy}")
                }
                _ => format!("deleting the {example} would exceed its budget of {budget} deletions. {remedy}"),
            };
            self.convict(state, "deletions", message);
        }
        state.conviction.as_ref().map_or(Ok(()), |conviction| Err(stopped(conviction)))
    }

    pub fn record(&self, key: &Key, standing: Standing) {
        let mut state = self.state.lock();
        if matches!(standing, Standing::Passed | Standing::Excused(_)) {
            state.charges.remove(&key.to_string());
        }
        // An outage is timed from its start.
        if !matches!((state.standings.get(key), &standing), (Some(Standing::Untried { .. }), Standing::Untried { .. }))
        {
            state.standings.insert(key.clone(), standing);
        }
    }

    /// The key has failed, and it is too early to say whose fault that is.
    pub fn doubt(&self, key: &Key, met_outage: bool) {
        let mut state = self.state.lock();
        if state.standings.get(key).is_some_and(|standing| standing.is_outdated_by_failure(met_outage)) {
            state.standings.remove(key);
        }
    }

    pub fn forget(&self, key: &Key) {
        self.state.lock().standings.remove(key);
        self.acquit(&key.to_string());
    }

    /// It fails on this where the last good revision does not.
    pub fn charge(&self, subject: String, cause: &str) {
        let mut state = self.state.lock();
        let message = format!("it fails where the last good revision succeeds: {subject}: {cause}");
        state.charges.insert(subject);
        if state.charges.len() > state.terms.max_failing_keys.unwrap_or(0) {
            let others = state.charges.len() - 1;
            self.convict(
                &mut state,
                "failures",
                if others > 0 { format!("{message} (and {others} more)") } else { message },
            );
        }
    }

    pub fn acquit(&self, subject: &str) {
        self.state.lock().charges.remove(subject);
    }

    fn convict(&self, state: &mut State, reason: &'static str, message: String) {
        if !state.passed && state.conviction.is_none() {
            state.conviction = Some(Conviction { reason, message });
            self.convicted.notify_one();
        }
    }

    pub async fn conviction(&self) -> Conviction {
        loop {
            if let Some(conviction) = self.state.lock().conviction.clone() {
                return conviction;
            }
            self.convicted.notified().await;
        }
    }

    /// Says where the revision stands on these keys, and ends the probation if it `is_due` and nothing is in the way.
    /// `dropped` and `cut_off` are those of [`Evidence`].
    pub(super) fn assess(&self, keys: &[Key], dropped: &[Key], cut_off: Option<&str>, is_due: bool) -> Assessment {
        let mut state = self.state.lock();
        let assessment = Evidence {
            standings: keys.iter().map(|key| (key, state.standings.get(key))).collect(),
            dropped,
            cut_off,
            max_failing_keys: state.terms.max_failing_keys.unwrap_or(0),
            has_fallback: self.fallback.is_some(),
        }
        .assess(std::time::Instant::now());
        if is_due && state.conviction.is_none() && matches!(assessment, Assessment::Clear { is_final: true, .. }) {
            *state = State { passed: true, ..State::default() };
        }
        assessment
    }
}

fn stopped(conviction: &Conviction) -> Error {
    Error::Denied(format!("the revision is stopped: {}", conviction.message))
}
