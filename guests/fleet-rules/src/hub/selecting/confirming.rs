//! Asking the API server itself before anything leaves a selection.

use serde_json::Value;
use wasmfleet_sdk::{Context, Error, Result};

use super::evaluating::Source;
use super::{Rules, Selecting};
use crate::ResourceId;
use crate::hub::selector::{ResourceSelector, SelectionScope};
use crate::json::is_deleting;

impl Selecting<'_> {
    /// Fails unless the API server agrees that this object is not selected. Members delete whatever leaves a Work, and
    /// an object can be missing from a selection because a cache lags or its API group does not answer.
    pub fn confirm_unselected(&self, id: &ResourceId) -> Result<()> {
        match self.is_selected_live(id).context(format_args!("cannot confirm that {id} is no longer selected"))? {
            true => Err(Error::new(format!("{id} is still selected, though the cache does not show it"))),
            false => Ok(()),
        }
    }

    /// Whether a user has deleted this object. An error says that nobody can tell.
    pub fn is_deleted(&self, id: &ResourceId) -> Result<bool> {
        // The tracked read triggers a reconcile of the placement when the object appears or is deleted.
        let cached = id.api().wake_on(&[]).get(&id.name);
        let is_there = |object: Option<Value>| object.is_some_and(|object| !is_deleting(&object));
        Ok(!cached.is_ok_and(is_there) && !is_there(get_live(id)?))
    }

    /// Whether selectors can name single objects of a namespace.
    pub(in crate::hub) fn selects_within_namespaces(&self) -> bool {
        self.query.rules != Rules::V1alpha1
    }

    fn is_selected_live(&self, id: &ResourceId) -> Result<bool> {
        if let Some(known) = self.confirmed.borrow().get(id) {
            return known.clone();
        }
        let answer = match id.namespace() {
            _ if id.name.is_empty() || self.skips_kind(&id.api_version(), &id.kind) => Ok(false),
            Some(_) => self.is_selected_in_its_namespace(id),
            None => self.matching(id).map(|selector| selector.is_some()),
        };
        self.confirmed.borrow_mut().insert(id.clone(), answer.clone());
        answer
    }

    fn is_selected_in_its_namespace(&self, id: &ResourceId) -> Result<bool> {
        let is_whole = self.is_whole_namespace(&id.root())?;
        let is_named = !is_whole && self.home() == id.namespace() && self.matching(id)?.is_some();
        if !is_whole && !is_named {
            return Ok(false);
        }
        let Some(object) = get_live(id)? else { return Ok(false) };
        let is_placed = |owner: &ResourceId| match owner.namespace() {
            Some(_) => Ok(is_whole || self.matching(owner)?.is_some()),
            None => self.is_selected_live(owner),
        };
        let evaluation = self.evaluate(id, object, Source::Server, is_placed)?;
        Ok(evaluation.is_some_and(|evaluation| evaluation.manifest.is_some() || evaluation.is_child))
    }

    fn is_whole_namespace(&self, namespace: &ResourceId) -> Result<bool> {
        if !self.is_selected_live(namespace)? {
            return Ok(false);
        }
        let is_whole =
            |selector: &ResourceSelector| selector.namespace_scope() == Some(SelectionScope::NamespaceWithResources);
        // One of these has selected it, so they need not be told apart if they all bring its contents.
        if self.query.selectors.iter().filter(|selector| selector.may_select(namespace)).all(is_whole) {
            return Ok(true);
        }
        Ok(self.matching(namespace)?.is_some_and(is_whole))
    }

    /// The selector that the live object matches.
    fn matching(&self, id: &ResourceId) -> Result<Option<&ResourceSelector>> {
        let selectors = self.query.selectors.iter();
        let mut candidates =
            selectors.filter(|selector| selector.may_select(id) && self.is_enabled(selector)).peekable();
        if candidates.peek().is_none() {
            return Ok(None);
        }
        let Some(object) = get_live(id)?.filter(|object| !is_deleting(object)) else { return Ok(None) };
        for selector in candidates {
            if selector.fits_labels_of(&object)? {
                return Ok(Some(selector));
            }
        }
        Ok(None)
    }
}

fn get_live(id: &ResourceId) -> Result<Option<Value>> {
    id.live_api()?.map_or(Ok(None), |api| api.get(&id.name))
}
