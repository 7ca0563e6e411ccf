//! Counts of the requests that have been sent, and of the relists among them.

use std::collections::HashMap;
use std::sync::Arc;

use http::Method;
use parking_lot::Mutex;

use crate::Relist;

/// The cluster's label, the method, and the status if there was an answer.
type Sort = (Arc<str>, Method, Option<u16>);

#[derive(Debug, Default)]
pub struct Counts {
    pub requests: HashMap<Sort, u64>,
    /// By the cluster's label.
    pub relists: HashMap<(Arc<str>, Relist), u64>,
}

#[derive(Clone, Debug, Default)]
pub struct Traffic(Arc<Mutex<Counts>>);

impl Traffic {
    pub(crate) fn count(&self, sort: Sort) {
        *self.0.lock().requests.entry(sort).or_default() += 1;
    }

    pub(crate) fn count_relist(&self, cluster: Arc<str>, reason: Relist) {
        *self.0.lock().relists.entry((cluster, reason)).or_default() += 1;
    }

    /// Returns the counts since the last call, and resets them.
    pub fn take(&self) -> Counts {
        std::mem::take(&mut self.0.lock())
    }
}
