//! What a pass says about a revision that is on probation.

use std::sync::Arc;

use wasmfleet_clusters::Object;

use super::{FAILURES_WORTH_REPORTING, Turn};
use crate::lifecycle::Revision;
use crate::pass::{Access, Ended, Origin, Outcome, Pass};
use crate::policy::Asking;
use crate::preview::{Rehearsal, Tape};
use crate::primary::Primary;

enum Blame {
    NewRevision,
    /// The last good revision would fail too, or has no such key.
    Object,
    Unclear,
}

impl Turn<'_> {
    /// A failure counts if the last good revision had succeeded on the key, and still does in a rehearsal: the object
    /// or a cluster may have turned bad since.
    pub(super) async fn judge(&mut self, ended: &Ended, object: &Option<Arc<Object>>) {
        let (key, trial) = (self.key, self.serving.trial.as_ref().filter(|trial| trial.is_open()));
        let failure = ended.outcome.failure();
        if failure.is_some() && ended.met_outage && !matches!(self.record.baseline, Some((_, false))) {
            return trial.into_iter().for_each(|trial| trial.doubt(key));
        }
        let Some((trial, fallback)) = trial.and_then(|trial| Some((trial, trial.fallback.as_ref()?))) else {
            self.record.baseline = Some((self.serving.revision.id.clone(), failure.is_none()));
            return trial.into_iter().for_each(|trial| trial.tried(key));
        };
        // A rehearsal cannot tell whether the server would turn another write of the old revision's down too.
        // So that only counts against a revision that has yet to succeed where an earlier one did.
        let could_count = match &self.record.baseline {
            Some((revision, succeeded)) if *revision != self.serving.revision.id => *succeeded,
            _ => !ended.met_refusal,
        };
        if failure.is_none() {
            self.record.baseline = Some((self.serving.revision.id.clone(), true));
        }
        let Some(cause) = failure.filter(|_| could_count) else {
            trial.acquit(&key.to_string());
            return trial.tried(key);
        };
        self.record.strikes = self.earlier.as_ref().map_or(0, |earlier| earlier.strikes).saturating_add(1);
        let may_mend = matches!(&ended.outcome, Outcome::Failed(failure) if !failure.terminal);
        if may_mend && self.record.strikes < FAILURES_WORTH_REPORTING {
            return trial.doubt(key);
        }
        match self.blame(ended, fallback, object).await {
            Blame::NewRevision => trial.charge(key.to_string(), &cause),
            Blame::Object => {}
            Blame::Unclear => return trial.doubt(key),
        }
        trial.tried(key);
    }

    /// Rehearses both on the same reads, or a failure that has just mended itself would look like the new one's own.
    async fn blame(&self, failed: &Ended, fallback: &Arc<Revision>, object: &Option<Arc<Object>>) -> Blame {
        let tape = Tape::new();
        let [before, after] = [(); 2].map(|()| Rehearsal::new(tape.clone()));
        match self.rehearse(fallback, &before, object).await {
            Some(old) if old.outcome.failure().is_none() => {}
            Some(old) if old.met_outage => return Blame::Unclear,
            _ => return Blame::Object,
        }
        if matches!(failed.outcome, Outcome::Stopped(_)) {
            return Blame::NewRevision;
        }
        let new = self.rehearse(&self.serving.revision, &after, object).await;
        let fails_again = new.is_some_and(|new| new.outcome.failure().is_some() && !new.met_outage);
        let was_refused_its_own_write = failed.met_refusal && !after.writes_nothing_beyond(&before);
        if fails_again || was_refused_its_own_write { Blame::NewRevision } else { Blame::Unclear }
    }

    /// None if the key is not one of that revision's.
    async fn rehearse(
        &self,
        revision: &Arc<Revision>,
        rehearsal: &Arc<Rehearsal>,
        object: &Option<Arc<Object>>,
    ) -> Option<Ended> {
        let controller = Primary::all_of(revision).iter().find(|primary| primary.covers(self.key))?.index;
        let Asking { reads, rehearsal, .. } = Asking::once(Some(rehearsal.clone()), None);
        let access = Access::new(self.services.clone(), revision.clone(), reads, None, rehearsal);
        Some(Pass::rehearse(access, Origin { key: self.key.clone(), controller, object: object.clone() }).await)
    }
}
