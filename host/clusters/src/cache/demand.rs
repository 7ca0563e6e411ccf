//! Whether a watch that is wider than its reads is still cheaper than one watch for each namespace that is read.

use std::collections::HashSet;

use super::Change;
use crate::{Object, ObjectKey};

/// So much that nobody reads is not worth a second watch.
const FREE_BYTES: usize = 1 << 20;
/// About what a further watch takes, in the host and in the server.
const BYTES_PER_WATCH: usize = 32 << 10;
/// With this many namespaces a kind is watched in all, whatever they hold, so that no quota of watches runs out.
pub(crate) const MAX_NAMESPACES: usize = 256;

#[derive(Default)]
pub(super) struct Demand {
    namespaces: HashSet<Box<str>>,
    /// The size of the cached objects of all other namespaces.
    unread_bytes: usize,
}

impl Demand {
    pub fn namespaces(&self) -> usize {
        self.namespaces.len()
    }

    /// `cached_bytes` is asked only about a namespace that is new.
    pub fn add(&mut self, namespace: &str, cached_bytes: impl FnOnce() -> usize) {
        if !self.namespaces.contains(namespace) {
            self.namespaces.insert(namespace.into());
            self.unread_bytes -= cached_bytes();
        }
    }

    pub fn includes(&self, key: &ObjectKey) -> bool {
        key.namespace().is_none_or(|namespace| self.namespaces.contains(namespace))
    }

    pub fn note(&mut self, change: &Change) {
        if !self.includes(&change.key) {
            let size = |object: Option<&Object>| object.map_or(0, |object| object.size);
            self.unread_bytes = self.unread_bytes + size(change.new.as_deref()) - size(change.old.as_deref());
        }
    }

    /// `listed_bytes` are the unread ones of a list that will replace what is cached.
    pub fn is_exceeded(&self, listed_bytes: usize) -> bool {
        self.unread_bytes.max(listed_bytes) > FREE_BYTES + BYTES_PER_WATCH * self.namespaces.len()
    }
}
