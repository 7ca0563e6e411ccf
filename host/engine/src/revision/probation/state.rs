//! The state machine of a probation. It is pure: the caller brings the time.

use std::collections::{HashMap, HashSet};

use tokio::time::Instant;
use wasmfleet_clusters::{Error, Result};

use super::DryRunResult;
use super::assessment::{Assessment, Evidence, Standing};
use crate::api::{ProbationSpec, Revisions};
use crate::util::key::Key;

/// A probation ends once, and nothing that is reported afterwards changes how.
pub(super) enum State {
    Open(Box<Results>),
    /// Its period is over, and it has done no worse than the last good revision on every key.
    Passed,
    /// It has gone past `maxFailingKeys` or `maxDeletions`.
    Failed(RollbackDecision),
}

pub(super) struct Results {
    terms: ProbationSpec,
    is_first: bool,
    /// A key is missing while its latest reconcile shows nothing yet.
    standings: HashMap<Key, Standing>,
    /// The same for the dry runs of a later step's keys.
    dry_runs: HashMap<Key, (DryRunResult, Standing)>,
    /// The keys and reviews on which it fails where the last good revision succeeds.
    failures: HashSet<String>,
    deletions: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RollbackDecision {
    /// A fixed word for the metric.
    pub reason: &'static str,
    pub message: String,
}

impl RollbackDecision {
    pub fn for_failures(message: String) -> Self {
        Self { reason: "failures", message }
    }
}

/// Deletions that the last good revision would not make, or is not known to.
pub(crate) struct ExtraDeletions {
    pub count: u64,
    /// How messages name one of them.
    pub example: String,
    /// Why the last good revision's choice is unknown, if it is. Such a deletion is held back, and does not fail the
    /// revision.
    pub uncertainty: Option<String>,
}

/// See [`Evidence`] for the fields.
pub(super) struct Observed<'a> {
    pub keys: &'a [Key],
    pub later: &'a [Key],
    pub dropped: &'a [Key],
    pub cut_off: Option<&'a str>,
    pub has_fallback: bool,
}

impl State {
    /// What an earlier host has spent of the budget stays spent.
    pub fn open(revisions: &Revisions, terms: ProbationSpec) -> Self {
        Self::Open(Box::new(Results {
            terms,
            is_first: revisions.is_first(),
            standings: HashMap::new(),
            dry_runs: HashMap::new(),
            failures: HashSet::new(),
            deletions: revisions.deletions_on_probation.unwrap_or(0),
        }))
    }

    pub fn set_terms(&mut self, terms: ProbationSpec) {
        if let Self::Open(results) = self {
            results.terms = terms;
        }
    }

    pub fn deletions(&self) -> Option<u64> {
        if let Self::Open(results) = self { Some(results.deletions) } else { None }
    }

    pub fn check_not_failed(&self) -> Result<()> {
        match self {
            Self::Failed(decision) => Err(Error::Denied(format!("the revision is stopped: {}", decision.message))),
            Self::Open(_) | Self::Passed => Ok(()),
        }
    }

    pub fn check_budget(&mut self, ExtraDeletions { count, example, uncertainty }: &ExtraDeletions) -> Result<()> {
        let Self::Open(results) = self else { return self.check_not_failed() };
        let budget = results.terms.max_deletions.unwrap_or(if results.is_first { u64::MAX } else { 0 });
        if results.deletions + count <= budget {
            return Ok(());
        }
        let remedy = "If that is meant, raise spec.probation.maxDeletions";
        if let Some(cause) = uncertainty {
            return Err(Error::NotSynced(format!(
                "on probation it may not delete the {example}, which the last good revision might keep: {cause}. {remedy}"
            )));
        }
        let message = if budget == 0 && !results.is_first {
            format!("it would delete the {example}, which the last good revision keeps. {remedy}")
        } else {
            format!("deleting the {example} would exceed its budget of {budget} deletions. {remedy}")
        };
        *self = Self::Failed(RollbackDecision { reason: "deletions", message });
        self.check_not_failed()
    }

    pub fn spend(&mut self, extra: &ExtraDeletions) -> Result<()> {
        self.check_budget(extra)?;
        if let Self::Open(results) = self {
            results.deletions += extra.count;
        }
        Ok(())
    }

    pub fn record(&mut self, key: &Key, standing: Standing) {
        let Self::Open(results) = self else { return };
        match (results.standings.get(key), &standing) {
            // An outage is timed from its start.
            (Some(Standing::Untried { .. }), Standing::Untried { .. }) => return,
            (_, Standing::Passed | Standing::Excused(_)) => drop(results.failures.remove(&key.to_string())),
            _ => {}
        }
        results.standings.insert(key.clone(), standing);
    }

    pub fn record_undecided(&mut self, key: &Key, met_outage: bool) {
        if let Self::Open(results) = self
            && results.standings.get(key).is_some_and(|standing| standing.is_outdated_by_failure(met_outage))
        {
            results.standings.remove(key);
        }
    }

    pub fn record_dry_run(&mut self, key: &Key, result: DryRunResult) {
        let standing = if let DryRunResult::Failed(cause) = &result {
            self.count_failure(key.to_string(), &format!("in a dry run, {cause}"));
            Standing::Failing(cause.clone())
        } else {
            self.clear_failure(&key.to_string());
            Standing::Passed
        };
        if let Self::Open(results) = self {
            results.dry_runs.insert(key.clone(), (result, standing));
        }
    }

    pub fn has_passed_dry_run(&self, key: &Key) -> bool {
        matches!(self, Self::Open(results) if matches!(results.dry_runs.get(key), Some((DryRunResult::Passed, _))))
    }

    pub fn forget(&mut self, key: &Key) {
        if let Self::Open(results) = self {
            results.dry_runs.remove(key);
            results.standings.remove(key);
            results.failures.remove(&key.to_string());
        }
    }

    pub fn count_failure(&mut self, subject: String, cause: &str) {
        let Self::Open(results) = self else { return };
        let mut message = format!("it fails where the last good revision succeeds: {subject}: {cause}");
        results.failures.insert(subject);
        let count = results.failures.len();
        if count > results.terms.max_failing_keys.unwrap_or(0) {
            if count > 1 {
                message += &format!(" (and {} more)", count - 1);
            }
            *self = Self::Failed(RollbackDecision::for_failures(message));
        }
    }

    pub fn clear_failure(&mut self, subject: &str) {
        if let Self::Open(results) = self {
            results.failures.remove(subject);
        }
    }

    pub fn evaluate(&mut self, observed: &Observed, is_due: bool, now: Instant) -> Option<Assessment> {
        let Self::Open(results) = self else { return None };
        let own = observed.keys.iter().map(|key| (key, results.standings.get(key)));
        let evidence = Evidence {
            standings: own
                .chain(observed.later.iter().map(|key| (key, results.dry_runs.get(key).map(|(_, standing)| standing))))
                .collect(),
            dropped: observed.dropped,
            cut_off: observed.cut_off,
            max_failing_keys: results.terms.max_failing_keys.unwrap_or(0),
            has_fallback: observed.has_fallback,
        };
        let assessment = evidence.assess(now);
        if is_due && matches!(assessment, Assessment::Clear { is_final: true, .. }) {
            *self = Self::Passed;
        }
        Some(assessment)
    }
}
