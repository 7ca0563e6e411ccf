//! The objects that a placement selects, as manifests.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::manifest::{self, Rank};
use super::mistakes::Term;
use crate::ResourceId;
use crate::go_json::fingerprint;

/// What becomes of one of the hub's objects.
#[derive(Default)]
pub struct Evaluation {
    /// None if it stays behind.
    pub manifest: Option<Value>,
    /// Set only if the rules of KubeFleet and release 0.1 give a different result.
    pub earlier: Option<Earlier>,
    /// It stays behind because its owner is placed. A copy that a member has already is left as it is.
    pub is_child: bool,
    pub origin: String,
}

pub struct Earlier {
    /// The fingerprint of the object as it is now.
    pub fingerprint: String,
    pub manifest: Option<Value>,
}

impl Evaluation {
    /// `as_before` is the object under the earlier rules, which placed it if `was_placed`.
    pub fn new(manifest: Option<Value>, as_before: Value, was_placed: bool, origin: String) -> Self {
        let differs = manifest.as_ref() != was_placed.then_some(&as_before);
        let earlier = differs.then(|| Earlier {
            fingerprint: fingerprint(&serde_json::json!([as_before, manifest])),
            manifest: was_placed.then_some(as_before),
        });
        Self { manifest, earlier, is_child: false, origin }
    }
}

#[derive(Default)]
pub struct Selection {
    /// In the order in which they are applied.
    objects: BTreeMap<Rank, (ResourceId, Evaluation)>,
    /// The place in that order of each identity.
    ranks: BTreeMap<[String; 4], Rank>,
    /// The namespaces whose whole contents are selected.
    pub whole_namespaces: BTreeSet<String>,
    pub terms: Vec<Term>,
    pub warnings: Vec<String>,
    /// Set if some kind could not be watched, so that changes to it trigger no reconcile.
    pub needs_polling: bool,
}

/// What goes into one Work.
#[derive(Default)]
pub struct Contents {
    pub manifests: Vec<Value>,
    /// The objects to which the earlier rules still apply, by their fingerprints.
    pub earlier: BTreeMap<String, ResourceId>,
}

impl Selection {
    /// Returns false if the object is there already.
    pub fn add(&mut self, id: ResourceId, evaluation: Evaluation) -> bool {
        let rank = manifest::order(&id);
        self.ranks.insert(id.identity().map(String::from), rank.clone());
        self.objects.insert(rank, (id, evaluation)).is_none()
    }

    pub fn evaluation(&self, id: &ResourceId) -> Option<&Evaluation> {
        self.objects.get(self.ranks.get(&id.identity().map(String::from))?).map(|(_, evaluation)| evaluation)
    }

    pub fn places(&self, id: &ResourceId) -> bool {
        self.evaluation(id).is_some_and(|evaluation| evaluation.manifest.is_some())
    }

    pub fn placed(&self) -> impl Iterator<Item = (&ResourceId, &Value)> {
        self.objects.values().filter_map(|(id, evaluation)| Some((id, evaluation.manifest.as_ref()?)))
    }

    pub fn ids(&self) -> Vec<ResourceId> {
        self.placed().map(|(id, _)| id.clone()).collect()
    }

    /// The record for [`Self::contents`] of manifests that KubeFleet has written, and that no policy has changed.
    pub fn unchanged_since<'a>(&self, held: impl Fn(&ResourceId) -> Option<&'a Value>) -> BTreeSet<String> {
        let earlier = self.objects.values().filter_map(|(id, evaluation)| Some((id, evaluation.earlier.as_ref()?)));
        let unchanged = earlier.filter(|(id, earlier)| earlier.manifest.as_ref() == held(id));
        unchanged.map(|(_, earlier)| earlier.fingerprint.clone()).collect()
    }

    /// An upgrade must not change what is placed, so new rules apply to an object only once it changes. `unchanged` is
    /// the Work's record of the objects that have not. A Work with no record was written under the earlier rules.
    pub fn contents<'a>(
        &self,
        unchanged: Option<&BTreeSet<String>>,
        held: impl Fn(&ResourceId) -> Option<&'a Value>,
    ) -> Contents {
        let mut contents = Contents::default();
        for (id, evaluation) in self.objects.values() {
            let earlier = evaluation.earlier.as_ref().filter(|earlier| {
                unchanged.is_none_or(|unchanged| unchanged.contains(&earlier.fingerprint))
                    && earlier.manifest.is_some() == held(id).is_some()
            });
            let mut manifest = earlier.map_or(&evaluation.manifest, |earlier| &earlier.manifest).clone();
            if let (Some(manifest), Some(Earlier { manifest: Some(on_the_hub), .. })) =
                (&mut manifest, &evaluation.earlier)
            {
                manifest::keep_placed_class(manifest, on_the_hub, held(id).unwrap_or_default());
            }
            contents.manifests.extend(manifest);
            contents.earlier.extend(earlier.map(|earlier| (earlier.fingerprint.clone(), id.clone())));
        }
        contents
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A record that used to be placed, a Service that has gained a field, and Endpoints that used to stay behind.
    fn selection(version: u8) -> Selection {
        let mut selection = Selection::default();
        for (kind, manifest, was_placed) in
            [("Secret", None, true), ("Service", Some("new"), true), ("Endpoints", Some("new"), false)]
        {
            let evaluation = Evaluation::new(
                manifest.map(|form| json!([kind, form])),
                json!([kind, version]),
                was_placed,
                String::new(),
            );
            selection.add(ResourceId { kind: kind.into(), ..Default::default() }, evaluation);
        }
        selection
    }

    #[test]
    fn the_earlier_rules_hold_for_each_object_until_it_changes() {
        let holds = |id: &ResourceId| (id.kind != "Endpoints").then_some(&Value::Null);
        let found = selection(1).contents(None, holds);
        assert_eq!(found.manifests, [json!(["Secret", 1]), json!(["Service", 1])]);
        let record = found.earlier.into_keys().collect();
        assert_eq!(selection(1).contents(Some(&record), holds).manifests, found.manifests);
        let changed = selection(2).contents(Some(&record), holds);
        assert_eq!(changed.manifests, [json!(["Service", "new"]), json!(["Endpoints", "new"])]);
        assert!(changed.earlier.is_empty());
    }
}
