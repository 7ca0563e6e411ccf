//! Which revision is active, which was last good, and which came before. A pure state machine, kept in the status.

use std::time::{Duration, SystemTime};

use super::{
    LastGoodIs, Outcome, Past, ProbationSpec, ProbationStep, Record, Rejection, RevisionSpec, Revisions, Source, Spec,
};

const HISTORY: usize = 5;

impl Revisions {
    pub fn is_on_probation(&self) -> bool {
        self.active.as_ref().is_some_and(|active| !self.is_good(active))
    }

    /// Whether no revision has served before the active one.
    pub(crate) fn is_first(&self) -> bool {
        self.last_good.is_none() && self.last_good_is.is_none()
    }

    /// A first revision has nothing to be compared with, so unless it has a budget it only waits for its keys.
    pub fn probation_period(&self, terms: &ProbationSpec) -> anyhow::Result<Duration> {
        let has_no_period = self.is_first() && terms.max_deletions.is_none();
        if has_no_period { Ok(Duration::ZERO) } else { terms.period() }
    }

    /// Whether the active revision has served for its probation's period, at its present step.
    pub(crate) fn has_served_period(&self, terms: &ProbationSpec, now: SystemTime) -> bool {
        let of_step = self.probation_step.as_ref().map(|step| &step.since);
        let since = of_step.or(self.active.as_ref().map(|active| &active.since));
        match (since.and_then(|since| humantime::parse_rfc3339(since).ok()), self.probation_period(terms)) {
            (Some(since), Ok(period)) => now.duration_since(since).unwrap_or_default() >= period,
            _ => false,
        }
    }

    /// The active revision's share of the keys, while the last good one serves the rest.
    pub fn canary_percent(&self) -> Option<u8> {
        self.probation_step.as_ref().map(|step| step.percent).filter(|percent| *percent < 100)
    }

    /// Moves to the lowest step above the present share, so that an edit of the steps never takes keys back. It stays
    /// where it is while they are invalid.
    pub(crate) fn take_next_step(&mut self, terms: &ProbationSpec, now: String) {
        if let (Some(step), Ok(percentages)) = (&mut self.probation_step, terms.percentages()) {
            let percent = percentages.into_iter().find(|percent| *percent > step.percent).unwrap_or(100);
            *step = ProbationStep { percent, since: now };
        }
    }

    /// As [`Self::activate`]. A new revision begins at its first step, if a proven one can serve the other keys. One
    /// that was good before takes none, since the way back from a bad revision must be short.
    pub(crate) fn activate_in_steps(&mut self, new: Record, terms: &ProbationSpec) {
        let is_new = self.active.as_ref().is_none_or(|active| active.id != new.id);
        let was_good = self.history.iter().any(|past| past.record.id == new.id && past.outcome == Outcome::Good);
        let since = new.since.clone();
        self.activate(new);
        if is_new && !was_good && self.is_on_probation() && self.last_good.is_some() && self.last_good_is.is_none() {
            let first = terms.percentages().unwrap_or_default().into_iter().next();
            self.probation_step = first.map(|percent| ProbationStep { percent, since });
        }
    }

    fn is_good(&self, record: &Record) -> bool {
        self.last_good.as_ref().is_some_and(|good| good.id == record.id)
    }

    /// The rejection of this very spec, if there is one.
    pub(crate) fn rejection_of(&self, spec: &Spec) -> Option<&Rejection> {
        self.rejected
            .as_ref()
            .filter(|rejected| rejected.record.revision == spec.revision && rejected.probation == spec.probation)
    }

    /// The revisions whose code may be used again. Rolled-back ones are left out, so that a tag is resolved afresh.
    pub(crate) fn records(&self) -> impl Iterator<Item = &Record> {
        let past = self.history.iter().filter(|past| past.outcome != Outcome::RolledBack).map(|past| &past.record);
        self.active.iter().chain(&self.last_good).chain(past)
    }

    /// What a revision of this spec would fall back to. With no good one yet, the active one is the best there is.
    pub(crate) fn fallback_for(&self, spec: &RevisionSpec) -> Option<&Record> {
        self.last_good.as_ref().or(self.active.as_ref()).filter(|record| record.revision != *spec)
    }

    /// Records that the spec's own revision now serves.
    fn activate(&mut self, mut new: Record) {
        self.rejected = None;
        // A builtin's code changes with the host, and its earlier code is nowhere to go back to.
        let is_upgrade =
            |old: &Record| old.revision == new.revision && matches!(new.revision.source, Source::Builtin(_));
        match self.active.take() {
            Some(old) if old.id == new.id => new.since = old.since,
            Some(old) => {
                let outcome = if self.is_good(&old) { Outcome::Good } else { Outcome::Unproven };
                if self.last_good.is_none() {
                    self.last_good = Some(Record { within: None, ..old.clone() });
                    self.last_good_is = Some(LastGoodIs::Unproven);
                }
                self.end_probation();
                self.remember(old, outcome, String::new());
            }
            None => {}
        }
        self.history.retain(|past| past.record.id != new.id);
        let is_back = self.last_good.as_ref().is_some_and(|good| good.id == new.id || is_upgrade(good));
        self.active = Some(new);
        if is_back {
            self.resume_last_good();
        }
    }

    /// The last good revision is active again. One that never passed is a first revision once more.
    fn resume_last_good(&mut self) {
        let is_unproven = self.last_good_is == Some(LastGoodIs::Unproven);
        self.confirm();
        if is_unproven {
            self.last_good = None;
        }
    }

    pub(crate) fn confirm(&mut self) {
        self.last_good = self.active.clone().map(|active| Record { within: None, ..active });
        self.last_good_is = None;
        self.end_probation();
    }

    fn end_probation(&mut self) {
        self.deletions_on_probation = None;
        self.probation_step = None;
    }

    pub(crate) fn roll_back(&mut self, to: Option<Record>, terms: &ProbationSpec, message: &str) {
        self.end_probation();
        if let Some(record) = std::mem::replace(&mut self.active, to) {
            self.remember(record.clone(), Outcome::RolledBack, message.into());
            self.rejected = Some(Rejection { record, probation: terms.clone(), message: message.into() });
        }
        self.history.retain(|past| self.active.as_ref().is_none_or(|active| active.id != past.record.id));
        if self.active.is_some() {
            self.resume_last_good();
        }
    }

    fn remember(&mut self, record: Record, outcome: Outcome, message: String) {
        self.history.retain(|past| past.record.id != record.id);
        self.history.insert(0, Past { record: Record { within: None, overview: vec![], ..record }, outcome, message });
        self.history.truncate(HISTORY);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(id: &str) -> Record {
        let revision = RevisionSpec::of(Source::Stored { digest: id.into() });
        Record {
            id: id.into(),
            digest: id.into(),
            since: String::new(),
            revision,
            oci: None,
            within: None,
            overview: vec![],
        }
    }

    fn summary(revisions: &Revisions) -> String {
        let id = |record: &Option<Record>| record.as_ref().map_or("-".into(), |record| record.id.clone());
        let past: String =
            revisions.history.iter().map(|past| format!(" {}:{:?}", past.record.id, past.outcome)).collect();
        format!("{} {}{past}", id(&revisions.active), id(&revisions.last_good))
    }

    #[test]
    fn only_a_revision_that_has_passed_is_gone_back_to() {
        let mut revisions = Revisions::default();
        let terms = ProbationSpec::default();
        revisions.activate(record("a"));
        revisions.confirm();
        ["b", "c"].into_iter().for_each(|id| revisions.activate(record(id)));
        assert_eq!(summary(&revisions), "c a b:Unproven a:Good");
        revisions.roll_back(revisions.fallback_for(&record("c").revision).cloned(), &terms, "no");
        assert_eq!(summary(&revisions), "a a c:RolledBack b:Unproven");
        revisions.activate(record("d"));
        assert!(revisions.is_on_probation() && revisions.rejected.is_none());
        revisions.confirm();
        assert_eq!(summary(&revisions), "d d a:Good c:RolledBack b:Unproven");
    }

    #[test]
    fn a_first_revision_that_never_passed_is_on_probation_again_after_a_revert_or_a_rollback() {
        let mut revisions = Revisions::default();
        ["a", "b"].into_iter().for_each(|id| revisions.activate(record(id)));
        assert_eq!(summary(&revisions), "b a a:Unproven");
        let mut reverted = revisions.clone();
        let mut rolled_back = revisions;
        reverted.activate(record("a"));
        rolled_back.roll_back(Some(record("a")), &ProbationSpec::default(), "no");
        assert_eq!([&reverted, &rolled_back].map(summary), ["a - b:Unproven", "a - b:RolledBack"]);
        assert!(reverted.is_first() && rolled_back.is_first());
    }

    #[test]
    fn a_builtin_whose_code_alone_is_new_is_good_at_once_and_is_what_a_rollback_returns_to() {
        let builtin = |id| Record { revision: RevisionSpec::of(Source::Builtin("bundled".into())), ..record(id) };
        let mut revisions = Revisions::default();
        revisions.activate(builtin("old"));
        revisions.confirm();
        revisions.activate(builtin("new"));
        assert_eq!(summary(&revisions), "new new old:Good");
        revisions.activate(record("own"));
        revisions.roll_back(revisions.fallback_for(&record("own").revision).cloned(), &ProbationSpec::default(), "no");
        assert_eq!(summary(&revisions), "new new own:RolledBack old:Good");
    }

    #[test]
    fn a_first_revision_has_a_period_only_for_a_budget_and_has_nothing_behind_it() {
        let mut revisions = Revisions::default();
        let terms = ProbationSpec { max_deletions: Some(0), ..ProbationSpec::default() };
        revisions.activate(record("a"));
        assert!(revisions.is_on_probation());
        let periods =
            [&ProbationSpec::default(), &terms].map(|terms| revisions.probation_period(terms).unwrap().as_secs());
        assert_eq!(periods, [0, 300]);
        revisions.roll_back(None, &terms, "no");
        assert_eq!(summary(&revisions), "- - a:RolledBack");
    }

    fn steps(steps: &[&str]) -> ProbationSpec {
        ProbationSpec { steps: steps.iter().map(ToString::to_string).collect(), ..ProbationSpec::default() }
    }

    #[test]
    fn steps_begin_with_each_new_revision_after_a_proven_one_and_only_ever_rise() {
        let (mut revisions, terms) = (Revisions::default(), steps(&["5%", "50%", "100%"]));
        for unproven in ["a", "b"] {
            revisions.activate_in_steps(record(unproven), &terms);
            assert_eq!(revisions.probation_step, None);
        }
        revisions.confirm();
        let mut shares = Vec::new();
        for (id, edited) in
            [("c", terms.clone()), ("c", steps(&["9%", "1%"])), ("c", steps(&["1%"])), ("d", terms.clone())]
        {
            revisions.activate_in_steps(record(id), &terms);
            shares.push(revisions.canary_percent());
            revisions.take_next_step(&edited, String::new());
        }
        assert_eq!(shares, [Some(5), Some(50), Some(50), Some(5)]);
        revisions.roll_back(Some(record("b")), &terms, "no");
        assert_eq!(revisions.probation_step, None);
    }

    #[test]
    fn the_way_back_to_a_revision_that_was_good_has_no_steps() {
        let mut revisions = Revisions::default();
        for id in ["a", "b"] {
            revisions.activate(record(id));
            revisions.confirm();
        }
        revisions.activate_in_steps(record("a"), &steps(&["5%"]));
        assert!(revisions.is_on_probation() && revisions.probation_step.is_none());
    }

    #[test]
    fn each_step_has_a_period_of_its_own() {
        let (mut revisions, terms) = (Revisions::default(), steps(&["5%"]));
        revisions.activate(record("a"));
        revisions.confirm();
        revisions.activate_in_steps(Record { since: "2030-01-01T00:00:00Z".into(), ..record("b") }, &terms);
        revisions.take_next_step(&terms, "2030-01-01T00:06:00Z".into());
        let is_over = |time| revisions.has_served_period(&terms, humantime::parse_rfc3339(time).unwrap());
        assert_eq!(["2030-01-01T00:10:59Z", "2030-01-01T00:11:00Z"].map(is_over), [false, true]);
        assert_eq!((revisions.canary_percent(), terms.duration().unwrap().as_secs()), (None, 600));
    }

    #[test]
    fn steps_must_be_percentages_that_rise() {
        for (given, cause) in [
            (&["50%", "5%"][..], "must rise, but 5% follows 50%"),
            (&["5%", "5%"], "must rise"),
            (&["0%"], "\"0%\" is not"),
            (&["101%"], "is not a whole percentage"),
            (&["5"], "is not a whole percentage"),
        ] {
            assert!(steps(given).percentages().unwrap_err().to_string().contains(cause), "{given:?}");
        }
    }

    #[test]
    fn the_period_runs_from_the_swap_and_a_restart_does_not_begin_it_again() {
        let since = |id, time: &str| Record { since: time.into(), ..record(id) };
        let mut revisions = Revisions::default();
        revisions.activate(record("a"));
        revisions.confirm();
        revisions.activate(since("b", "2030-01-01T00:00:00Z"));
        revisions.activate(since("b", "2030-01-01T00:04:00Z"));
        let is_over =
            |time| revisions.has_served_period(&ProbationSpec::default(), humantime::parse_rfc3339(time).unwrap());
        let times = ["2029-01-01T00:00:00Z", "2030-01-01T00:04:59Z", "2030-01-01T00:05:00Z"];
        assert_eq!(times.map(is_over), [false, false, true]);
    }
}
