//! What a pass says about a revision that is on probation.

use std::sync::Arc;
use std::time::Instant;

use wasmfleet_clusters::Object;

use super::{FAILURES_WORTH_REPORTING, Turn};
use crate::lifecycle::{Revision, Standing};
use crate::pass::{Ended, Outcome};
use crate::preview::{Rehearsal, Rerun, Tape};

enum Blame {
    NewRevision,
    /// The last good revision would fail too.
    Object,
    /// It would stop the last good revision too.
    Outage,
    Unclear,
}

impl Turn<'_> {
    /// A failure counts against the revision if the last good one succeeds on the key in a rehearsal, since the object
    /// or a cluster may have turned bad since that served. One that cannot be explained still keeps it on probation.
    pub(super) async fn judge(&mut self, ended: &Ended, object: &Option<Arc<Object>>) {
        let (key, revision) = (self.key, &self.serving.revision);
        let trial = self.serving.trial.as_ref().filter(|trial| trial.is_open());
        // Whatever the guest has made of it, the end of the probation would let that deletion through.
        if let (Some(trial), Some(cause)) = (trial, &ended.held_deletion) {
            return trial.record(key, Standing::Failing(cause.clone()));
        }
        let before = self.record.baseline.clone();
        let Some(cause) = ended.outcome.failure() else {
            self.record.baseline = Some((revision.id.clone(), true));
            if let Some(trial) = trial {
                trial.record(key, Standing::Passed);
            }
            return;
        };
        let (failures, strikes) = self.earlier.as_ref().map_or((0, 0), |earlier| (earlier.failures, earlier.strikes));
        self.record.strikes = if ended.met_outage { 0 } else { strikes.saturating_add(1) };
        let in_a_row = if ended.met_outage { failures.saturating_add(1) } else { self.record.strikes };
        let may_mend = matches!(&ended.outcome, Outcome::Failed(failure) if !failure.terminal);
        if may_mend && in_a_row < FAILURES_WORTH_REPORTING {
            if let Some(trial) = trial {
                trial.doubt(key, ended.met_outage);
            }
            return;
        }
        // After a rollback a revision may fail for want of a permission, which says nothing about it.
        if trial.is_none_or(|trial| trial.is_first) && !ended.met_outage && revision.within.is_none() {
            self.record.baseline = Some((revision.id.clone(), false));
        }
        let Some(trial) = trial else { return };
        let passed_before = matches!(before, Some((_, true)));
        if matches!(&before, Some((id, false)) if *id != revision.id) {
            return trial.record(key, Standing::Excused(cause));
        }
        let blame = match &trial.fallback {
            Some(fallback) => {
                let is_untested = matches!(&before, Some((id, true)) if *id != revision.id);
                self.blame(ended, &fallback.original, object, is_untested).await
            }
            None if ended.met_outage && !ended.met_denial => Blame::Outage,
            None => Blame::Unclear,
        };
        let standing = match blame {
            Blame::NewRevision => {
                trial.charge(key.to_string(), &cause);
                Standing::Failing(cause)
            }
            Blame::Outage => Standing::Untried { cause, since: Instant::now() },
            Blame::Object if !passed_before => Standing::Excused(cause),
            Blame::Object | Blame::Unclear => Standing::Failing(cause),
        };
        trial.record(key, standing);
    }

    /// Rehearses both on the same reads, or a failure that has just mended itself would look like the new one's own.
    /// `is_untested` says that an earlier revision has succeeded on the key, and this one never.
    async fn blame(
        &self,
        failed: &Ended,
        last_good: &Arc<Revision>,
        object: &Option<Arc<Object>>,
        is_untested: bool,
    ) -> Blame {
        let tape = Tape::new();
        let [before, after] = [(); 2].map(|()| Rehearsal::new(tape.clone()));
        let rerun = Rerun { services: self.services, serving: &self.serving.revision, key: self.key };
        let Some(old) = rerun.rehearse(last_good, &before, object.clone(), None).await else { return Blame::Unclear };
        let is_trap =
            |ended: &Ended| matches!(&ended.outcome, Outcome::Stopped(stopped) if !stopped.may_be_blameless());
        if old.outcome.failure().is_some() {
            let is_worse = (failed.met_denial && !old.met_denial) || (is_trap(failed) && !is_trap(&old));
            return match (old.met_outage, failed.met_outage) {
                (true, true) if !is_worse => Blame::Outage,
                (false, _) => Blame::Object,
                (true, _) => Blame::Unclear,
            };
        }
        if failed.met_outage {
            return Blame::Unclear;
        } else if matches!(failed.outcome, Outcome::Stopped(_)) {
            return Blame::NewRevision;
        }
        let new = rerun.rehearse(&self.serving.revision, &after, object.clone(), None).await;
        let fails_again = new.is_some_and(|new| new.outcome.failure().is_some() && !new.met_outage);
        // A rehearsal cannot tell whether the server would turn another write of the old revision's down too.
        // So that only counts against a revision that has yet to succeed where an earlier one did.
        let was_refused_its_own_write = is_untested && failed.met_refusal && !after.writes_nothing_beyond(&before);
        if fails_again || was_refused_its_own_write { Blame::NewRevision } else { Blame::Unclear }
    }
}
