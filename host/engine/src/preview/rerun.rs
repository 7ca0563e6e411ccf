//! Rehearses a key of the serving revision, in that revision or in the last good one.

use std::sync::Arc;

use wasmfleet_clusters::{Object, Reads};

use super::Rehearsal;
use crate::lifecycle::Revision;
use crate::pass::{Access, Ended, Origin, Pass};
use crate::primary::{Key, Primary};
use crate::runner::Services;

pub(crate) struct Rerun<'a> {
    pub services: &'a Arc<Services>,
    pub serving: &'a Revision,
    pub key: &'a Key,
}

impl Rerun<'_> {
    /// None if that revision would not run on the object at all.
    pub async fn rehearse(
        &self,
        revision: &Arc<Revision>,
        rehearsal: &Arc<Rehearsal>,
        object: Option<Arc<Object>>,
        memo: Option<String>,
    ) -> Option<Ended> {
        let primary = self.primary_in(revision)?;
        // An object that neither selects is having its last pass, which both would give it.
        let selects = |revision: &Revision, primary: &Primary| {
            object.as_ref().is_some_and(|object| revision.filters[primary.index].selects(object))
        };
        if !selects(revision, &primary) && self.primary_in(self.serving).is_some_and(|own| selects(self.serving, &own))
        {
            return None;
        }
        let reads = Arc::new(Reads::new(Arc::new(|_| {})));
        let access = Access::new(self.services.clone(), revision.clone(), reads, None, Some(rehearsal.clone()));
        let key = Key { controller: primary.id.clone(), object: self.key.object.clone() };
        Some(Pass::rehearse_with(access, Origin { key, controller: primary.index, object }, memo).await)
    }

    /// A controller that has been renamed is still found by its kind.
    fn primary_in(&self, revision: &Revision) -> Option<Arc<Primary>> {
        let primaries = Primary::all_of(revision);
        let same_kind = || primaries.iter().find(|primary| primary.covers_object_of(self.key));
        primaries.iter().find(|primary| primary.covers(self.key)).or_else(same_kind).cloned()
    }
}
