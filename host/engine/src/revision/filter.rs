//! Which objects of its primary kind a controller gets, and which of their changes.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use wasmfleet_clusters::{Backoff, Change, Error, Object, Paths, Selector};

use super::Controller;

const FIRST_RETRY: Duration = Duration::from_millis(5);
const DEFAULT_MAX_BACKOFF: Duration = Duration::from_secs(300);
/// The most terms in a selector. Each is tried on every object, under the lock of a cache that all modules share.
const MAX_TERMS: usize = 64;

/// The parsed parts of a controller's description.
pub(crate) struct Filter {
    selector: Selector,
    pub wake_on: Paths,
    finalizers: Vec<String>,
    pub backoff: Backoff,
}

impl Filter {
    pub fn new(controller: &Controller) -> anyhow::Result<Self> {
        let longest =
            controller.max_backoff.as_deref().map(crate::api::parse_duration).transpose().context("maxBackoff")?;
        Ok(Self {
            selector: bounded_selector(&controller.selector)?,
            wake_on: controller.wake_on.as_deref().map_or(Ok(Paths::whole()), Paths::parse)?,
            finalizers: controller.finalizers.clone(),
            backoff: Backoff { first: FIRST_RETRY, longest: longest.unwrap_or(DEFAULT_MAX_BACKOFF).max(FIRST_RETRY) },
        })
    }

    pub fn selects(&self, object: &Object) -> bool {
        self.selector.matches(object)
            || object.finalizers.iter().any(|held| self.finalizers.iter().any(|ours| **held == **ours))
    }

    /// Whether the change should trigger a reconcile.
    pub fn concerns(&self, change: &Change) -> bool {
        let selected = |object: &&Arc<Object>| self.selects(object);
        match (change.old.as_ref().filter(selected), change.new.as_ref().filter(selected)) {
            (Some(old), Some(new)) => {
                self.selector.matches(old) != self.selector.matches(new) || old.differs(new, &self.wake_on)
            }
            (old, new) => old.is_some() != new.is_some(),
        }
    }
}

/// Parses a label selector that a guest has given.
pub(crate) fn bounded_selector(text: &str) -> Result<Selector, Error> {
    let outside_sets = text.split(')').map(|part| part.split('(').next().unwrap_or_default());
    let commas: usize = outside_sets.map(|part| part.matches(',').count()).sum();
    if commas >= MAX_TERMS {
        return Err(Error::Invalid(format!("a selector may have {MAX_TERMS} terms at most")));
    }
    text.parse()
}
