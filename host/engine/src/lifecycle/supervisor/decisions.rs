//! What a supervisor makes of a new state of its Module.

use crate::api::{FailureReport, Module, Revisions, Spec, Status};

/// What the watch has brought.
#[derive(Debug, PartialEq)]
pub(super) enum Update {
    /// It is another Module of the same name, which needs a supervisor of its own.
    Replaced,
    /// The watch lags behind a live read, or else etcd has been restored. Only another read can tell which.
    Older,
    /// The replica's own status write. It needs no report, or a preview whose counts keep moving would have each write
    /// cause the next.
    OwnWrite,
    News,
}

impl Update {
    /// `written` is the status that this replica wrote last.
    pub fn of(seen: &Module, known: &Module, written: Option<&Status>) -> Self {
        if seen.metadata.uid != known.metadata.uid {
            Self::Replaced
        } else if seen.is_older_than(known) {
            Self::Older
        } else if seen.metadata.generation == known.metadata.generation && Some(&seen.status) == written {
            Self::OwnWrite
        } else {
            Self::News
        }
    }
}

/// A change of the probation's terms counts too, since it gives a revision that was rolled back another chance.
pub(super) fn needs_loading(before: &Spec, after: &Spec) -> bool {
    before.revision != after.revision
        || before.crds != after.crds
        || before.probation != after.probation
        || before.unreadable != after.unreadable
}

/// What a replica knew when its term ended before it could write its last status.
pub(super) struct Unwritten {
    pub in_status: Revisions,
    pub known: Revisions,
}

/// The revisions that a new term starts from. The replica's own knowledge counts only if no other has written since.
pub(super) fn revisions_at_takeover(status: &Status, unwritten: Option<Unwritten>) -> Revisions {
    match unwritten {
        Some(unwritten) if unwritten.in_status == status.revisions => unwritten.known,
        _ => status.revisions.clone(),
    }
}

/// A standby's report in the status, if it is about the revision that is on probation now.
pub(super) fn current_failure_report<'a>(status: &'a Status, revisions: &Revisions) -> Option<&'a FailureReport> {
    let report = status.failure_report.as_ref()?;
    let active = revisions.active.as_ref()?;
    (report.revision == active.id && revisions.is_on_probation()).then_some(report)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn module(patch: Value) -> Module {
        let metadata = json!({"uid": "u", "resourceVersion": "10", "generation": 1});
        let mut module = json!({"metadata": metadata, "spec": {"source": {"builtin": "b"}}, "status": {}});
        json_patch::merge(&mut module, &patch);
        Module::read(&module.to_string()).unwrap()
    }

    fn record(id: &str) -> Value {
        json!({"id": id, "digest": "", "since": "", "revision": {"source": {"builtin": id}}})
    }

    fn status(fields: Value) -> Status {
        module(json!({"status": fields})).status
    }

    #[test]
    fn an_update_is_news_unless_it_is_another_module_an_older_state_or_the_replicas_own_write() {
        let known = module(json!({}));
        let written = status(json!({"observedGeneration": 1}));
        for (metadata, fields, update) in [
            (json!({"uid": "other", "resourceVersion": "5"}), json!(written), Update::Replaced),
            (json!({"resourceVersion": "9"}), json!(written), Update::Older),
            (json!({"resourceVersion": "11"}), json!(written), Update::OwnWrite),
            (json!({"resourceVersion": "11", "generation": 2}), json!(written), Update::News),
            (json!({"resourceVersion": "11"}), json!({"accusation": {}}), Update::News),
        ] {
            assert_eq!(
                Update::of(&module(json!({"metadata": metadata, "status": fields})), &known, Some(&written)),
                update
            );
        }
    }

    #[test]
    fn switches_and_the_candidate_change_without_a_new_load() {
        let needs = |spec| needs_loading(&module(json!({})).spec, &module(json!({"spec": spec})).spec);
        let candidate = json!({"candidate": {"source": {"builtin": "c"}}});
        let switches = [json!({"suspend": true}), json!({"logLevel": "Debug"}), json!({"recording": {}}), candidate];
        assert_eq!(switches.map(needs), [false; 4]);
        let terms = json!({"probation": {"maxDeletions": 1}});
        assert_eq!(
            [json!({"config": {"a": 1}}), json!({"crds": "Adopt"}), json!({"later": 1}), terms].map(needs),
            [true; 4]
        );
    }

    #[test]
    fn a_rollback_that_was_never_written_holds_in_the_next_term_unless_another_leader_came_between() {
        let [failed, rolled_back, later] = ["bad", "good", "later"].map(|id| status(json!({"active": record(id)})));
        let unwritten =
            || Some(Unwritten { in_status: failed.revisions.clone(), known: rolled_back.revisions.clone() });
        assert_eq!(revisions_at_takeover(&failed, unwritten()), rolled_back.revisions);
        assert_eq!(revisions_at_takeover(&later, unwritten()), later.revisions);
        assert_eq!(revisions_at_takeover(&failed, None), failed.revisions);
    }

    #[test]
    fn a_standbys_report_counts_only_against_the_revision_that_it_names_and_only_on_probation() {
        let counts = |active, last_good| {
            let status = status(
                json!({"active": record(active), "lastGood": record(last_good), "accusation": {"revision": "b"}}),
            );
            current_failure_report(&status, &status.revisions).is_some()
        };
        assert_eq!([counts("b", "a"), counts("c", "a"), counts("b", "b")], [true, false, false]);
    }
}
