//! Makes a dry run of a key of the serving revision, in that revision or in the last good one.

use std::sync::Arc;

use wasmfleet_clusters::{Object, Reads};

use super::dry_run::DryRun;
use super::{CallContext, Ended, GuestCall, Origin};
use crate::context::ModuleContext;
use crate::revision::{Primary, Revision};
use crate::util::key::Key;

pub(crate) struct Rerun<'a> {
    pub module: &'a Arc<ModuleContext>,
    pub serving: &'a Revision,
    pub key: &'a Key,
}

impl Rerun<'_> {
    /// None if that revision would not run on the object at all.
    pub async fn run(
        &self,
        revision: &Arc<Revision>,
        dry_run: &Arc<DryRun>,
        object: Option<Arc<Object>>,
        memo: Option<String>,
    ) -> Option<Ended> {
        let primary = self.primary_in(revision)?;
        // An object that neither selects is having its last reconcile, which both would give it.
        let selects = |revision: &Revision, primary: &Primary| {
            object.as_ref().is_some_and(|object| revision.filters[primary.index].selects(object))
        };
        if !selects(revision, primary) && self.primary_in(self.serving).is_some_and(|own| selects(self.serving, own)) {
            return None;
        }
        let reads = Arc::new(Reads::untracked());
        let context = CallContext::dry_run(self.module.clone(), revision.clone(), reads, dry_run.clone());
        let key = Key { controller: primary.id.clone(), object: self.key.object.clone() };
        Some(GuestCall::dry_run(context, Origin { key, controller: primary.index, object }, memo).await)
    }

    /// A controller that has been renamed is still found by its kind.
    fn primary_in<'a>(&self, revision: &'a Revision) -> Option<&'a Primary> {
        let same_kind = || revision.primaries.iter().find(|primary| primary.covers_object_of(self.key));
        revision.primaries.iter().find(|primary| primary.covers(self.key)).or_else(same_kind)
    }
}
