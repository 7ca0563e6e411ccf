//! Which readers a change concerns.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use super::{Change, Interest, Target, Watched};
use crate::{Cause, Notifier, Object, ObjectKey};

/// A read with more values than this is filed once, under its namespace.
const MAX_ANCHORS: usize = 16;

/// Where a read is filed, so that a change visits only the reads that it could concern.
#[derive(Hash)]
enum Anchor<'a> {
    Object(&'a ObjectKey),
    Namespace(Option<&'a str>),
    Label { namespace: Option<&'a str>, key: &'a str, value: &'a str },
}

type Reader = (Arc<Interest>, Notifier);

#[derive(Default)]
pub(super) struct Tracker {
    /// Keyed by the anchor's hash, the read's hash and the id, so that equal reads are adjacent and share one
    /// comparison.
    readers: BTreeMap<[u64; 3], Reader>,
    hasher: RandomState,
}

impl Tracker {
    pub fn add(&mut self, id: u64, interest: &Arc<Interest>, notifier: &Notifier) {
        for place in self.places(id, interest) {
            self.readers.insert(place, (interest.clone(), notifier.clone()));
        }
    }

    pub fn remove(&mut self, id: u64, interest: &Interest) {
        for place in self.places(id, interest) {
            self.readers.remove(&place);
        }
    }

    fn places(&self, id: u64, interest: &Interest) -> Vec<[u64; 3]> {
        let read = self.hasher.hash_one(interest);
        let place = |anchor| [self.hasher.hash_one(anchor), read, id];
        let (namespace, selector) = match &interest.target {
            Target::One(key) => return vec![place(Anchor::Object(key))],
            Target::Many { namespace, selector } => (namespace.as_deref(), selector),
            Target::Among { selector, .. } => (None, selector),
        };
        match selector.anchor().filter(|(_, values)| values.len() <= MAX_ANCHORS) {
            Some((key, values)) => values.iter().map(|value| place(Anchor::Label { namespace, key, value })).collect(),
            None => vec![place(Anchor::Namespace(namespace))],
        }
    }

    pub fn trigger(&self, watched: &Arc<Watched>, change: &Change) {
        let mut differs_by_paths = HashMap::new();
        let mut latest = None;
        for (interest, notify) in self.candidates(change) {
            let seen = |object: &&Arc<Object>| interest.target.includes(object);
            let concerned = match latest {
                Some((equal, concerned)) if equal == interest => concerned,
                _ => match (change.old.as_ref().filter(seen), change.new.as_ref().filter(seen)) {
                    (Some(old), Some(new)) => *differs_by_paths
                        .entry(&interest.wake_on)
                        .or_insert_with(|| old.differs(new, &interest.wake_on)),
                    (old, new) => old.is_some() != new.is_some(),
                },
            };
            latest = Some((interest, concerned));
            if concerned {
                notify(&Cause::Change(watched.clone(), change.clone(), interest.wake_on.clone()));
            }
        }
    }

    pub fn trigger_all(&self, cause: &Cause) {
        self.readers.values().for_each(|(_, notify)| notify(cause));
    }

    pub(super) fn candidates(&self, change: &Change) -> impl Iterator<Item = &Reader> {
        let anchors = if self.readers.is_empty() { BTreeSet::new() } else { self.anchors_of(change) };
        let filed_under = |anchor| self.readers.range([anchor, 0, 0]..=[anchor, u64::MAX, u64::MAX]);
        anchors.into_iter().flat_map(filed_under).map(|(_, reader)| reader)
    }

    fn anchors_of(&self, change: &Change) -> BTreeSet<u64> {
        let labels = || change.old.iter().chain(&change.new).flat_map(|object| object.labels());
        let within = |namespace| {
            labels()
                .map(move |(key, value)| Anchor::Label { namespace, key, value })
                .chain([Anchor::Namespace(namespace)])
        };
        let anchors = [None, change.key.namespace()].into_iter().flat_map(within).chain([Anchor::Object(&change.key)]);
        anchors.map(|anchor| self.hasher.hash_one(anchor)).collect()
    }
}
