//! Which readers a change concerns.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::{Change, Interest, Target, Watched};
use crate::{Cause, Object, ObjectKey, Waker};

/// Filing a read hashes all of it, so one with more values than this is filed once, under its namespace.
const MOST_ANCHORS: usize = 16;

/// Where a read is filed, so that a change visits only the reads that it could concern.
#[derive(PartialEq, Eq, Hash)]
enum Anchor {
    Object(ObjectKey),
    Namespace(Option<String>),
    Label { namespace: Option<String>, key: String, value: String },
}

/// Equal reads share an entry, and so one comparison for each change.
type Readers = HashMap<Arc<Interest>, HashMap<u64, Waker>>;

#[derive(Default)]
pub(super) struct Tracker(HashMap<Anchor, Readers>);

impl Tracker {
    pub fn add(&mut self, id: u64, interest: &Arc<Interest>, waker: &Waker) {
        for anchor in anchors_of_read(&interest.target) {
            self.0.entry(anchor).or_default().entry(interest.clone()).or_default().insert(id, waker.clone());
        }
    }

    pub fn remove(&mut self, id: u64, interest: &Interest) {
        for anchor in anchors_of_read(&interest.target) {
            let Some(readers) = self.0.get_mut(&anchor) else { continue };
            if readers.get_mut(interest).is_some_and(|wakers| wakers.remove(&id).is_some() && wakers.is_empty()) {
                readers.remove(interest);
            }
            if readers.is_empty() {
                self.0.remove(&anchor);
            }
        }
    }

    pub fn wake(&self, watched: &Arc<Watched>, change: &Change) {
        let mut differs_by_paths = HashMap::new();
        for (interest, wakers) in self.candidates(change) {
            let seen = |object: &&Arc<Object>| interest.target.includes(object);
            let concerned = match (change.old.as_ref().filter(seen), change.new.as_ref().filter(seen)) {
                (Some(old), Some(new)) => {
                    *differs_by_paths.entry(&interest.wake_on).or_insert_with(|| old.differs(new, &interest.wake_on))
                }
                (old, new) => old.is_some() != new.is_some(),
            };
            if concerned {
                let cause = Cause::Change(watched.clone(), change.clone(), interest.wake_on.clone());
                wakers.values().for_each(|wake| wake(&cause));
            }
        }
    }

    pub(super) fn candidates(&self, change: &Change) -> impl Iterator<Item = (&Arc<Interest>, &HashMap<u64, Waker>)> {
        let anchors = if self.0.is_empty() { HashSet::new() } else { anchors_of_change(change) };
        anchors.into_iter().filter_map(|anchor| self.0.get(&anchor)).flatten()
    }
}

fn anchors_of_read(target: &Target) -> Vec<Anchor> {
    match target {
        Target::One(key) => vec![Anchor::Object(key.clone())],
        Target::Many { namespace, selector } => {
            match selector.anchor().filter(|(_, values)| values.len() <= MOST_ANCHORS) {
                Some((key, values)) => values
                    .iter()
                    .map(|value| Anchor::Label { namespace: namespace.clone(), key: key.into(), value: value.clone() })
                    .collect(),
                None => vec![Anchor::Namespace(namespace.clone())],
            }
        }
    }
}

fn anchors_of_change(change: &Change) -> HashSet<Anchor> {
    let mut anchors = HashSet::from([Anchor::Object(change.key.clone())]);
    for namespace in [None, change.key.namespace().map(str::to_owned)] {
        let labels = change.old.iter().chain(&change.new).flat_map(|object| object.labels());
        anchors.extend(labels.map(|(key, value)| Anchor::Label {
            namespace: namespace.clone(),
            key: key.into(),
            value: value.into(),
        }));
        anchors.insert(Anchor::Namespace(namespace));
    }
    anchors
}
