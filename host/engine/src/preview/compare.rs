//! From two dry runs to what the candidate does differently.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Map, Value, json};
use wasmfleet_clusters::Object;

use crate::api::{Difference, DifferenceKind};
use crate::call::dry_run::{DryRun, ReadSnapshot};
use crate::context::Verdict;
use crate::util::mask::Mask;

const MAX_DIFF_BYTES: usize = 24 << 10;
const MAX_LINE_BYTES: usize = 400;

#[derive(Clone, Default, PartialEq)]
pub(super) struct Finding {
    /// False if a cluster was out, so that nothing was learnt.
    pub covered: bool,
    pub differences: Vec<Difference>,
    /// Why the candidate failed, where the active revision did not.
    pub failure: Option<String>,
}

/// A dry run of each revision, on the same reads.
pub(super) struct Comparison {
    pub snapshot: Arc<ReadSnapshot>,
    pub active: Arc<DryRun>,
    pub candidate: Arc<DryRun>,
}

impl Comparison {
    pub fn new(snapshot: Arc<ReadSnapshot>) -> Self {
        Self { active: DryRun::new(snapshot.clone()), candidate: DryRun::new(snapshot.clone()), snapshot }
    }

    fn mask(&self) -> Mask {
        let mut mask = Mask::default();
        mask.extend(&self.snapshot.exchanges.mask.lock());
        for states in [&self.snapshot.seen, &self.active.written, &self.candidate.written] {
            for object in states.lock().values().flatten() {
                mask.learn(&object.to_json());
            }
        }
        mask
    }

    pub fn of_writes(&self, key: &str, failure: Option<String>) -> Finding {
        let written = [&self.active, &self.candidate].map(|run| run.written.lock().clone());
        let mask = std::cell::LazyCell::new(|| self.mask());
        let is_cut_short = self.candidate.is_cut_short();
        let mut differences = Vec::new();
        for id @ (collection, object_key) in written.iter().flat_map(|states| states.keys()).collect::<BTreeSet<_>>() {
            // The candidate might have gone on to write it.
            if is_cut_short && !written[1].contains_key(id) {
                continue;
            }
            let [active, candidate] = written.each_ref().map(|states| {
                comparable(
                    states.get(id).cloned().unwrap_or_else(|| self.snapshot.seen.lock().get(id).cloned().flatten()),
                )
            });
            let stays = |object: &Value| !object.is_null() && object["metadata"]["deletionTimestamp"].is_null();
            let action = match (stays(&active), stays(&candidate)) {
                _ if active == candidate => continue,
                (true, false) => DifferenceKind::Delete,
                (false, true) => DifferenceKind::Create,
                _ => DifferenceKind::Change,
            };
            let object = format!("{} {object_key} on {}", collection.kind, collection.cluster);
            let names: BTreeSet<_> =
                [&active, &candidate].into_iter().filter_map(Value::as_object).flat_map(Map::keys).collect();
            let fields = names.into_iter().filter(|name| active[name] != candidate[name]).cloned().collect();
            differences.push(Difference {
                key: key.into(),
                action,
                object,
                diff: diff(&mask, active, candidate),
                fields,
            });
        }
        differences.extend(self.of_requests(key));
        Finding { covered: true, differences, failure: failure.map(|message| mask.text(&message)) }
    }

    /// The active revision's verdict on `object` comes first.
    pub fn of_verdicts(&self, key: &str, object: &Value, verdicts: [Verdict; 2]) -> Finding {
        let mut mask = self.mask();
        mask.learn(&object.to_string());
        let mut finding = Finding {
            covered: !verdicts.iter().any(|verdict| matches!(verdict, Verdict::Failed { by_outage: true, .. })),
            ..Default::default()
        };
        match &verdicts {
            [active, candidate] if active == candidate || !finding.covered => {}
            [Verdict::Failed { .. }, Verdict::Failed { .. }] => {}
            [_, Verdict::Failed { cause, .. }] => finding.failure = Some(mask.text(cause)),
            _ => {
                let [active, candidate] = verdicts.map(|verdict| match verdict {
                    Verdict::Allow => json!({"allowed": object}),
                    Verdict::Change(changed) => json!({"allowed": changed}),
                    Verdict::Deny(reason) => json!({"denied": reason}),
                    Verdict::Failed { cause, .. } => json!({"failed": cause}),
                });
                mask.learn(&candidate.to_string());
                finding.differences.push(Difference {
                    key: key.into(),
                    action: DifferenceKind::Change,
                    object: "the verdict".into(),
                    diff: diff(&mask, active, candidate),
                    fields: Vec::new(),
                });
            }
        }
        finding.differences.extend(self.of_requests(key));
        finding
    }

    fn of_requests(&self, key: &str) -> Vec<Difference> {
        super::requests::differences(key, &self.active, &self.candidate, &|| self.mask())
    }
}

/// Leaves out the fields that only show how many writes it took.
fn comparable(object: Option<Arc<Object>>) -> Value {
    let mut object: Value = object.and_then(|object| serde_json::from_str(&object.to_json()).ok()).unwrap_or_default();
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|name, _| !["resourceVersion", "generation", "managedFields"].contains(&name.as_str()));
    }
    object
}

pub(super) fn diff(mask: &Mask, active: Value, candidate: Value) -> String {
    let lines = crate::util::diff::yaml_diff(&mask.value(active), &mask.value(candidate));
    let cut = |text: &str, longest: usize, mark: &str| {
        if text.len() > longest { format!("{}{mark}", &text[..text.floor_char_boundary(longest)]) } else { text.into() }
    };
    cut(
        &lines.lines().map(|line| cut(line, MAX_LINE_BYTES, "…") + "\n").collect::<String>(),
        MAX_DIFF_BYTES,
        "\n… the rest is left out\n",
    )
}
