//! Which of the objects on record have left the Work.

use std::collections::BTreeMap;

use super::outcome::Outcome;
use crate::work::{AppliedResource, WorkId};

/// The entries to keep, in manifest order, and the objects to prune.
pub fn partition(recorded: &[AppliedResource], outcomes: &[Outcome]) -> (Vec<AppliedResource>, Vec<WorkId>) {
    let mut unmatched: BTreeMap<_, _> = recorded.iter().map(|entry| (entry.id.identity(), entry)).collect();
    let mut kept = Vec::new();
    for Outcome { id, result } in outcomes {
        kept.extend(match (result, unmatched.remove(&id.identity())) {
            (Ok(applied), _) => Some(AppliedResource { id: id.clone(), uid: applied.uid().into() }),
            // It may well exist, and must still be pruned one day.
            (Err(_), known) => known.map(|known| AppliedResource {
                id: WorkId { ordinal: id.ordinal, ..known.id.clone() },
                uid: known.uid.clone(),
            }),
        });
    }
    let leftovers = recorded.iter().filter(|entry| unmatched.contains_key(&entry.id.identity()));
    // An unidentified manifest might be any recorded object, and one of an unknown kind might be any with the same
    // name.
    let might_match = |entry: &&AppliedResource| {
        outcomes.iter().any(|Outcome { id, result }| {
            let is_of_unknown_kind = result.is_err() && id.resource.is_empty();
            id.kind.is_empty()
                || (is_of_unknown_kind && (&id.namespace, &id.name) == (&entry.id.namespace, &entry.id.name))
        })
    };
    let (uncertain, stale): (Vec<_>, Vec<_>) = leftovers.partition(might_match);
    kept.extend(uncertain.into_iter().cloned());
    (kept, stale.into_iter().map(|entry| entry.id.clone()).collect())
}

#[cfg(test)]
mod tests {
    use wasmfleet_sdk::Error;

    use super::*;
    use crate::applier::outcome::Applied;
    use crate::member::update::ApplyAction;

    fn id(name: &str, version: &str) -> WorkId {
        WorkId { kind: "Widget".into(), name: name.into(), version: version.into(), ..Default::default() }
    }

    fn partitioned(outcomes: &[Outcome]) -> (Vec<String>, Vec<String>) {
        let recorded = ["a", "b"].map(|name| AppliedResource { id: id(name, "v1"), uid: format!("old-{name}") });
        let (kept, stale) = partition(&recorded, outcomes);
        (kept.into_iter().map(|entry| entry.uid).collect(), stale.into_iter().map(|id| id.name).collect())
    }

    fn failed(id: WorkId) -> Outcome {
        Outcome { id, result: Err(Error::new("no")) }
    }

    #[test]
    fn a_manifest_at_another_version_is_the_same_object_and_refreshes_its_uid() {
        let moved = Outcome {
            id: id("a", "v2"),
            result: Ok(Applied {
                action: ApplyAction::Patched,
                object: serde_json::json!({"metadata": {"uid": "new-a"}}),
            }),
        };
        assert_eq!(partitioned(&[moved]), (vec!["new-a".into()], vec!["b".into()]));
    }

    #[test]
    fn a_failed_update_stays_on_record() {
        assert_eq!(
            partitioned(&[failed(id("b", "v1")), failed(id("c", "v1"))]),
            (vec!["old-b".into()], vec!["a".into()])
        );
    }

    #[test]
    fn a_mistyped_kind_prunes_nothing_of_its_name() {
        let mistyped = WorkId { kind: "Wigdet".into(), ..id("a", "v1") };
        assert_eq!(partitioned(&[failed(mistyped)]), (vec!["old-a".into()], vec!["b".into()]));
    }

    #[test]
    fn nothing_is_pruned_while_a_manifest_cannot_be_identified() {
        assert_eq!(partitioned(&[failed(WorkId::default())]), (vec!["old-a".into(), "old-b".into()], vec![]));
    }
}
