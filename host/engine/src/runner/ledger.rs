//! What the host remembers of each key between its passes.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use wasmfleet_clusters::{Awaited, Reads};

use crate::api::{self, LastTrap};
use crate::primary::Key;

pub(super) struct Record {
    pub reads: Arc<Reads>,
    /// With the revision that left it.
    pub memo: Option<(String, String)>,
    pub failures: u32,
    /// Failures in a row that could count against a revision on probation. An outage ends the row.
    pub strikes: u32,
    /// A revision, and whether its latest pass succeeded. One on probation is measured against this, and leaves only successes.
    pub baseline: Option<(String, bool)>,
}

/// Why a key is named in the Module's status. The gravest is last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Trouble {
    WakingItself,
    Failing,
    Trapping,
}

#[derive(Default)]
pub(crate) struct Ledger {
    pub(super) records: HashMap<Key, Record>,
    pub(super) troubled: BTreeMap<Key, (Trouble, String)>,
    pub last_trap: Option<LastTrap>,
}

impl Ledger {
    pub fn has(&self, wanted: Trouble) -> bool {
        self.troubled.values().any(|(trouble, _)| *trouble == wanted)
    }

    pub fn awaited_by(&self, key: &Key) -> Vec<Awaited> {
        self.records.get(key).map(|record| record.reads.awaited()).unwrap_or_default()
    }

    /// The gravest trouble, and a line about it. The same troubles always give the same line, so the status is quiet.
    pub fn worst(&self) -> Option<(Trouble, String)> {
        let (key, (trouble, message)) = self.troubled.iter().rev().max_by_key(|(_, (trouble, _))| *trouble)?;
        let more = match self.troubled.len() - 1 {
            0 => String::new(),
            others => format!(" (and {others} more)"),
        };
        Some((*trouble, format!("{key}{more}: {message}")))
    }

    pub(super) fn note_trap(&mut self, revision: &str, key: &Key, message: &str) {
        // While several keys trap in turn, only each one's first trap is news.
        if self.troubled.get(key).is_none_or(|(_, known)| known != message) {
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
