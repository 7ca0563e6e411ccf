//! What the host remembers of each key between its reconciles.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use wasmfleet_clusters::{Awaited, Reads};

use crate::api::{self, FailingKey, LastTrap};
use crate::revision::probation::TrackRecord;
use crate::util::key::Key;

const MAX_LISTED_KEYS: usize = 20;

pub(crate) struct KeyState {
    pub reads: Arc<Reads>,
    pub memo: Option<Memo>,
    /// Its failures in a row.
    pub failures: u32,
    pub track_record: TrackRecord,
}

/// Only the revision that left a memo gets it back.
#[derive(Clone)]
pub(crate) struct Memo {
    pub revision: String,
    pub text: String,
}

/// Why a key is named in the Module's status. The gravest is last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Problem {
    TriggeringItself,
    Failing,
    Trapping,
}

impl Problem {
    pub fn reason(self) -> &'static str {
        match self {
            Self::TriggeringItself => "SelfWaking",
            Self::Failing => "Failed",
            Self::Trapping => "Trapped",
        }
    }
}

#[derive(Default)]
pub(crate) struct KeyStates {
    pub by_key: HashMap<Key, KeyState>,
    pub problems: BTreeMap<Key, (Problem, String)>,
    pub last_trap: Option<LastTrap>,
}

impl KeyStates {
    pub fn has(&self, wanted: Problem) -> bool {
        self.problems.values().any(|(problem, _)| *problem == wanted)
    }

    pub fn awaited_by(&self, key: &Key) -> Vec<Awaited> {
        self.by_key.get(key).map(|state| state.reads.awaited()).unwrap_or_default()
    }

    /// The gravest problem, and a line about it. The same problems always give the same line, so the status is quiet.
    pub fn worst(&self) -> Option<(Problem, String)> {
        let (key, (problem, message)) = self.problems.iter().rev().max_by_key(|(_, (problem, _))| *problem)?;
        let more = match self.problems.len() - 1 {
            0 => String::new(),
            others => format!(" (and {others} more)"),
        };
        Some((*problem, format!("{key}{more}: {message}")))
    }

    pub fn failing_keys(&self) -> Vec<FailingKey> {
        let listed = |(key, (problem, _)): (&Key, &(Problem, String))| FailingKey {
            controller: key.controller.name.clone(),
            key: key.object.to_string(),
            reason: problem.reason().into(),
        };
        self.problems.iter().take(MAX_LISTED_KEYS).map(listed).collect()
    }

    pub fn note_trap(&mut self, revision: &str, key: &Key, message: &str) {
        // Only a key's first trap with this message is recorded, or keys that trap in turn would keep changing the
        // status.
        if self.problems.get(key).is_none_or(|(_, known)| known != message) {
            self.last_trap = Some(LastTrap {
                revision: revision.into(),
                controller: key.controller.name.clone(),
                key: key.object.to_string(),
                message: message.into(),
                time: api::timestamp(),
            });
        }
    }
}
