//! Counts of the requests that have been sent.

use std::collections::HashMap;
use std::sync::Arc;

use http::Method;
use parking_lot::Mutex;

/// The cluster's label, the method, and the status if there was an answer.
type Sort = (Arc<str>, Method, Option<u16>);

#[derive(Clone, Debug, Default)]
pub struct Traffic(Arc<Mutex<HashMap<Sort, u64>>>);

impl Traffic {
    pub(crate) fn count(&self, sort: Sort) {
        *self.0.lock().entry(sort).or_default() += 1;
    }

    /// Those since the last call.
    pub fn take(&self) -> HashMap<Sort, u64> {
        std::mem::take(&mut self.0.lock())
    }
}
