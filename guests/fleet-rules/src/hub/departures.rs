//! Whether a manifest that is no longer selected may leave. Whatever leaves is deleted on the members.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use wasmfleet_sdk::{Error, MetaExt, ObjectMeta, Result, View};

use super::selecting::Selecting;
use super::selection::Selection;
use crate::{Kind, ResourceId, jobs};

/// A Job that a member keeps refusing is given up after this long, or nothing could ever take it out.
pub const JOB_RETRY_SECONDS: i64 = 3600;

pub enum Departure {
    Leaves,
    /// Its owner is placed too. The copy that members have stays as it is.
    Frozen,
    /// It stays only because of a mistake in the placement.
    Held,
    /// It stays because its leaving could not be confirmed.
    Unconfirmed(Error),
    /// The hub's copy of this Job may have finished and gone before a member has heard of it.
    LeavesOnceStarted,
}

pub struct Departures<'a> {
    kind: Kind,
    placement: &'a ObjectMeta,
    selecting: &'a Selecting<'a>,
    selection: &'a Selection,
    is_placement_current: OnceCell<Result<()>>,
    deleted: RefCell<BTreeMap<ResourceId, bool>>,
}

#[derive(Deserialize)]
struct Intent {
    metadata: ObjectMeta,
}

impl View for Intent {
    const FIELDS: &[&str] = &["/metadata/generation", "/metadata/labels", "/metadata/annotations"];
}

/// Fails if the cached placement is stale, so that nothing is removed because of an outdated spec.
pub fn confirm_placement(kind: Kind, cached: &ObjectMeta) -> Result<()> {
    let live = kind.api::<Value>(cached.namespace.as_deref()).live().get_view::<Intent>(cached.name())?;
    let intent = |it: ObjectMeta| (it.is_deleting(), it.uid, it.generation, it.labels, it.annotations);
    if live.map(|live| intent(live.metadata)) != Some(intent(cached.clone())) {
        return Err(Error::new("the placement has changed, though the cache does not show it"));
    }
    Ok(())
}

impl<'a> Departures<'a> {
    pub fn new(kind: Kind, placement: &'a ObjectMeta, selecting: &'a Selecting<'a>, selection: &'a Selection) -> Self {
        Self {
            kind,
            placement,
            selecting,
            selection,
            is_placement_current: OnceCell::new(),
            deleted: RefCell::default(),
        }
    }

    pub fn of(&self, id: &ResourceId, manifest: &Value, has_mistakes: bool) -> Departure {
        if self.selection.evaluation(id).is_some_and(|evaluation| evaluation.is_child) {
            return Departure::Frozen;
        }
        let is_in_whole_namespace = self.selection.whole_namespaces.contains(&id.namespace);
        let is_single = self.selecting.selects_within_namespaces() && !is_in_whole_namespace;
        let is_ordered = || self.is_deleted(&id.root()) || (is_single && self.is_deleted(id));
        if has_mistakes && !is_in_whole_namespace && !is_ordered() {
            return Departure::Held;
        }
        if let Err(cause) = self.confirm_placement().and_then(|()| self.selecting.confirm_unselected(id)) {
            return Departure::Unconfirmed(cause);
        }
        let has_only_finished =
            || is_in_whole_namespace || (is_single && !self.is_deleted(&id.root()) && self.is_deleted(id));
        if jobs::runs_to_its_end(manifest) && has_only_finished() {
            return Departure::LeavesOnceStarted;
        }
        Departure::Leaves
    }

    /// As [`confirm_placement`], with one read for the whole reconcile.
    pub fn confirm_placement(&self) -> Result<()> {
        self.is_placement_current.get_or_init(|| confirm_placement(self.kind, self.placement)).clone()
    }

    /// An error counts as not deleted, so that a mistake in the placement keeps holding the object.
    fn is_deleted(&self, id: &ResourceId) -> bool {
        let mut known = self.deleted.borrow_mut();
        *known.entry(id.clone()).or_insert_with(|| self.selecting.is_deleted(id).unwrap_or(false))
    }
}
