//! The probation of one revision: what it has done so far, and whether that ends it.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use wasmfleet_clusters::{Error, Result, Write};

use super::Revision;
use crate::api::Probation;
use crate::primary::Key;

#[derive(Clone)]
pub(crate) struct Conviction {
    /// A fixed word for the metric.
    pub reason: &'static str,
    pub message: String,
}

#[derive(Default)]
struct State {
    terms: Probation,
    /// The keys that have had a pass whose result says something.
    tried: HashSet<Key>,
    charges: HashSet<String>,
    deletions: u64,
    conviction: Option<Conviction>,
    passed: bool,
}

pub(crate) struct Trial {
    /// The last good revision, within this one's grant.
    pub fallback: Option<Arc<Revision>>,
    state: Mutex<State>,
    convicted: Notify,
}

impl Trial {
    pub fn new(fallback: Option<Arc<Revision>>, terms: Probation, deletions: u64) -> Arc<Self> {
        Arc::new(Self {
            fallback,
            state: Mutex::new(State { terms, deletions, ..State::default() }),
            convicted: Notify::new(),
        })
    }

    pub fn set_terms(&self, terms: Probation) {
        self.state.lock().terms = terms;
    }

    pub fn is_open(&self) -> bool {
        !self.state.lock().passed
    }

    pub fn deletions(&self) -> u64 {
        self.state.lock().deletions
    }

    /// Asked before each write is sent. Once the revision has failed, the passes that are under way send nothing more.
    pub fn admit(&self, deletion: Option<&Write>) -> Result<()> {
        let mut state = self.state.lock();
        if let (Some(write), None, false) = (deletion, &state.conviction, state.passed) {
            match state.terms.max_deletions.filter(|budget| state.deletions >= *budget) {
                Some(budget) => {
                    let address =
                        write.namespace.iter().chain(&write.name).map(String::as_str).collect::<Vec<_>>().join("/");
                    let message = format!(
                        "deleting the {} {address} would exceed its budget of {budget} deletions",
                        write.resource.kind.kind
                    );
                    self.convict(&mut state, "deletions", message);
                }
                None => state.deletions += 1,
            }
        }
        state
            .conviction
            .as_ref()
            .map_or(Ok(()), |conviction| Err(Error::Denied(format!("the revision is stopped: {}", conviction.message))))
    }

    pub fn tried(&self, key: &Key) {
        self.state.lock().tried.insert(key.clone());
    }

    /// The key has failed, and it is too early to say whose fault that is.
    pub fn doubt(&self, key: &Key) {
        self.state.lock().tried.remove(key);
    }

    pub fn forget(&self, key: &Key) {
        self.doubt(key);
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

    /// Ends the probation if every one of these keys has been tried, and returns whether it has ended.
    pub fn pass(&self, keys: &[Key]) -> bool {
        let mut state = self.state.lock();
        if state.conviction.is_none() && keys.iter().all(|key| state.tried.contains(key)) {
            *state = State { passed: true, ..State::default() };
        }
        state.passed
    }
}
