//! What one reconcile says about its revision.
//!
//! A failure counts against the revision only if the last good one succeeds on the key in a dry run, since the object
//! or a cluster may have turned bad since that served. A failure that cannot be explained still keeps it on probation.

use tokio::time::Instant;

use super::assessment::Standing;

/// Conflicts are routine and the retry resolves them, so a failure is only news once it repeats.
pub(crate) const FAILURES_WORTH_REPORTING: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum FailureKind {
    Retried,
    Terminal,
    /// The guest was stopped for a reason that may lie with a busy host.
    Stopped,
    Trapped,
}

/// How a reconcile or its dry run ended.
#[derive(Clone, Default)]
pub(crate) struct CallFacts {
    pub failure: Option<(FailureKind, String)>,
    /// A cluster or a policy was out, so a failure need not be the guest's.
    pub met_outage: bool,
    /// A server or a policy turned a write down.
    pub met_refusal: bool,
    /// It asked for something that it is not granted.
    pub met_denial: bool,
    /// A service's credential was missing or refused. That is an outage too.
    pub met_bad_login: bool,
    /// Why a deletion has to wait for a comparison with the last good revision.
    pub held_deletion: Option<String>,
}

impl CallFacts {
    /// A failure that neither a retry nor the end of an outage would mend.
    pub fn certain_failure(&self) -> Option<String> {
        match &self.failure {
            Some((FailureKind::Terminal | FailureKind::Trapped, cause)) if !self.met_outage => Some(cause.clone()),
            _ => None,
        }
    }

    fn kind(&self) -> Option<FailureKind> {
        self.failure.as_ref().map(|(kind, _)| *kind)
    }
}

/// The revision that made the call.
pub(crate) struct Subject<'a> {
    pub id: &'a str,
    pub phase: Phase,
    /// After a rollback it may fail for want of a permission, which says nothing about the key.
    pub is_restricted: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Phase {
    Proven,
    /// The revision is on probation, with no revision before it.
    First,
    /// The revision is on probation, after another revision.
    Successor,
}

/// How a key has fared. It outlives each revision.
#[derive(Clone, Default)]
pub(crate) struct TrackRecord {
    /// What a revision on probation is measured against. Such a revision leaves only its successes here.
    baseline: Option<Baseline>,
    /// Failures in a row that met no outage.
    failure_count: u32,
}

#[derive(Clone)]
struct Baseline {
    revision: String,
    has_succeeded: bool,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Finding {
    Known(Standing),
    /// The failure has not repeated often enough to say anything.
    Undecided,
    /// Only dry runs can say whose fault it is.
    NeedsComparison(Comparison),
}

impl TrackRecord {
    /// For a work item that made no real call, which ends a row of failures.
    pub fn interrupted(&self) -> Self {
        Self { baseline: self.baseline.clone(), failure_count: 0 }
    }

    /// The record after this call, and what the call shows. `earlier_failures` are those in a row, of any cause.
    pub fn after(&self, call: &CallFacts, earlier_failures: u32, revision: &Subject) -> (Self, Finding) {
        let mut next = self.interrupted();
        // A held deletion counts as a failure whatever the guest returned, since the end of the probation would let
        // that deletion through.
        if let Some(cause) = &call.held_deletion
            && revision.phase != Phase::Proven
        {
            return (next, Finding::Known(Standing::Failing(cause.clone())));
        }
        let baseline = |has_succeeded| Some(Baseline { revision: revision.id.into(), has_succeeded });
        let Some((kind, cause)) = call.failure.clone() else {
            next.baseline = baseline(true);
            return (next, Finding::Known(Standing::Passed));
        };
        let in_a_row = if call.met_outage {
            earlier_failures.saturating_add(1)
        } else {
            next.failure_count = self.failure_count.saturating_add(1);
            next.failure_count
        };
        if kind == FailureKind::Retried && in_a_row < FAILURES_WORTH_REPORTING {
            return (next, Finding::Undecided);
        }
        if revision.phase != Phase::Successor && !call.met_outage && !revision.is_restricted {
            next.baseline = baseline(false);
        }
        let has_succeeded_before = self.baseline.as_ref().is_some_and(|before| before.has_succeeded);
        let is_of_another = self.baseline.as_ref().is_some_and(|before| before.revision != revision.id);
        if is_of_another && !has_succeeded_before {
            return (next, Finding::Known(Standing::Excused(cause)));
        }
        (next, Finding::NeedsComparison(Comparison { cause, has_succeeded_before, is_untested: is_of_another }))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Blame {
    NewRevision,
    /// The last good revision would fail too.
    Object,
    /// An outage would stop the last good revision too.
    Outage,
    Unclear,
}

/// A failure whose blame is being settled.
#[derive(Debug, PartialEq)]
pub(crate) struct Comparison {
    pub(super) cause: String,
    has_succeeded_before: bool,
    /// An earlier revision has succeeded on the key, and this one never has.
    is_untested: bool,
}

impl Comparison {
    pub fn without_last_good(&self, failed: &CallFacts) -> Blame {
        if failed.met_outage && !failed.met_denial { Blame::Outage } else { Blame::Unclear }
    }

    /// Assigns the blame from a dry run of the last good revision. None means that the new one needs a dry run on the
    /// same reads too, or a failure that has just gone away would be blamed on it.
    pub fn with_last_good(&self, failed: &CallFacts, last_good: &CallFacts) -> Option<Blame> {
        if last_good.failure.is_some() {
            let has_trapped = |call: &CallFacts| call.kind() == Some(FailureKind::Trapped);
            let is_worse =
                (failed.met_denial && !last_good.met_denial) || (has_trapped(failed) && !has_trapped(last_good));
            return Some(match (last_good.met_outage, failed.met_outage) {
                (false, _) => Blame::Object,
                (true, true) if !is_worse => Blame::Outage,
                (true, _) => Blame::Unclear,
            });
        }
        match failed.kind() {
            _ if failed.met_outage => Some(Blame::Unclear),
            Some(FailureKind::Stopped | FailureKind::Trapped) => Some(Blame::NewRevision),
            _ => None,
        }
    }

    /// Assigns the blame from a dry run of the new revision. `has_own_writes` says that it asked for a write which the
    /// last good revision did not.
    pub fn with_rerun(&self, failed: &CallFacts, rerun: Option<&CallFacts>, has_own_writes: bool) -> Blame {
        let fails_again = rerun.is_some_and(|rerun| rerun.failure.is_some() && !rerun.met_outage);
        // A dry run cannot tell whether the server would turn another write of the old revision's down too.
        // So a refusal only counts against a revision that has yet to succeed where an earlier one did.
        let was_refused_its_own_write = self.is_untested && failed.met_refusal && has_own_writes;
        if fails_again || was_refused_its_own_write { Blame::NewRevision } else { Blame::Unclear }
    }

    pub(super) fn standing(self, blame: Blame, now: Instant) -> Standing {
        match blame {
            Blame::Outage => Standing::Untried { cause: self.cause, since: now },
            Blame::Object if !self.has_succeeded_before => Standing::Excused(self.cause),
            Blame::NewRevision | Blame::Object | Blame::Unclear => Standing::Failing(self.cause),
        }
    }
}
