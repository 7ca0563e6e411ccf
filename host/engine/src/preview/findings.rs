//! The latest finding for each key, and the report that sums them up.

use std::collections::BTreeMap;

use super::compare::Finding;
use crate::api::{Counts, DifferenceKind, Failure, Report};

/// The report has to fit in one object, also with its text escaped.
const MAX_BYTES: usize = 600 << 10;
const ENTRY_BYTES: usize = 100;

#[derive(Default)]
pub(super) struct Findings {
    by_key: BTreeMap<String, Finding>,
    diff_bytes: usize,
}

fn diff_bytes(finding: &Finding) -> usize {
    finding.differences.iter().map(|difference| difference.diff.len()).sum()
}

impl Findings {
    pub fn len(&self) -> usize {
        self.by_key.len()
    }

    pub fn has(&self, key: &str) -> bool {
        self.by_key.contains_key(key)
    }

    pub fn set(&mut self, key: String, finding: Option<Finding>) {
        self.diff_bytes -= self.by_key.remove(&key).as_ref().map_or(0, diff_bytes);
        let Some(mut finding) = finding else { return };
        for difference in &mut finding.differences {
            if self.diff_bytes > MAX_BYTES {
                difference.diff = String::new();
            }
            self.diff_bytes += difference.diff.len();
        }
        self.by_key.insert(key, finding);
    }

    /// `waiting` keys have no finding yet.
    pub fn report(&self, waiting: usize) -> Report {
        let mut differences: Vec<_> = self.by_key.values().flat_map(|finding| &finding.differences).collect();
        let failures = self
            .by_key
            .iter()
            .filter_map(|(key, finding)| Some(Failure { key: key.clone(), message: finding.failure.clone()? }));
        let count = |action| differences.iter().filter(|difference| difference.action == action).count();
        let counts = Counts {
            keys: self.by_key.len() + waiting,
            covered: self.by_key.values().filter(|finding| finding.covered).count(),
            failures: failures.clone().count(),
            creates: count(DifferenceKind::Create),
            changes: count(DifferenceKind::Change),
            deletes: count(DifferenceKind::Delete),
        };

        let mut used = 0;
        let mut fits = |bytes: usize, room: usize| {
            used += ENTRY_BYTES + bytes;
            used <= room
        };
        let failures: Vec<_> =
            failures.take_while(|failure| fits(failure.key.len() + failure.message.len(), MAX_BYTES / 4)).collect();
        // Deletions are the last thing to leave out.
        differences.sort_by_key(|difference| difference.action != DifferenceKind::Delete);
        let all = differences.len() + counts.failures;
        let differences: Vec<_> = differences
            .into_iter()
            .take_while(|it| fits(it.key.len() + it.object.len() + it.diff.len(), MAX_BYTES))
            .cloned()
            .collect();
        Report { omitted: all - differences.len() - failures.len(), counts, differences, failures, ..Report::default() }
    }
}
