//! The objects of one watch, merged from two sources that race: the watch, and the answers to the host's writes.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::Arc;

use super::{Change, Target};
use crate::{Object, ObjectKey, Selector};

/// A watch that lags by more deletions than this can briefly show one of the oldest again.
const REMEMBERED_DELETIONS: usize = 10_000;

/// Every change updates every index, so selectors on further label keys scan instead.
const MAX_INDEXES: usize = 32;

type ByValue = HashMap<Box<str>, BTreeSet<ObjectKey>>;

#[derive(Default)]
pub(super) struct Store {
    objects: BTreeMap<ObjectKey, Arc<Object>>,
    /// The length of their JSON.
    bytes: usize,
    /// An index of the objects, built only for the label keys that selectors have used.
    by_label: HashMap<Box<str>, ByValue>,
    /// The version up to which the watch has reported.
    position: u64,
    /// The versions of own writes that the watch has yet to report. Older events for those keys are ignored.
    ahead: HashMap<ObjectKey, u64>,
    /// Objects that the host deleted. A deletion's answer has no version, but a uid never comes back.
    deleted: HashSet<Box<str>>,
    deletion_order: VecDeque<Box<str>>,
}

impl Store {
    pub fn size(&self) -> (usize, usize) {
        (self.objects.len(), self.bytes)
    }

    pub fn get(&self, key: &ObjectKey) -> Option<&Arc<Object>> {
        self.objects.get(key)
    }

    /// In key order.
    pub fn find(&mut self, target: &Target) -> Vec<Arc<Object>> {
        match target {
            Target::One(key) => self.get(key).cloned().into_iter().collect(),
            Target::Many { namespace, selector } => self.select(namespace.as_deref(), selector),
            // Most kinds have no object, and a placement reads them all.
            Target::Among { .. } if self.objects.is_empty() => Vec::new(),
            Target::Among { namespaces, selector } => {
                namespaces.iter().flat_map(|namespace| self.select(Some(namespace), selector)).collect()
            }
        }
    }

    fn select(&mut self, namespace: Option<&str>, selector: &Selector) -> Vec<Arc<Object>> {
        let first = ObjectKey::new(namespace, "");
        let within = |key: &ObjectKey| namespace.is_none() || key.namespace() == namespace;
        let indexable = |label: &str| self.by_label.len() < MAX_INDEXES || self.by_label.contains_key(label);
        let Some((label, values)) = selector.anchor().filter(|(label, _)| indexable(label)) else {
            let candidates = self.objects.range(first..).take_while(|(key, _)| within(key));
            return candidates.map(|(_, object)| object).filter(|object| selector.matches(object)).cloned().collect();
        };
        let index = self.by_label.entry(label.into()).or_insert_with(|| index_by(label, &self.objects));
        let sets = values.iter().filter_map(|value| index.get(value.as_str()));
        let keys: BTreeSet<_> = sets.flat_map(|keys| keys.range(&first..).take_while(|key| within(key))).collect();
        keys.into_iter().map(|key| &self.objects[key]).filter(|object| selector.matches(object)).cloned().collect()
    }

    /// Deals with a watch event if an own write has shown that state or a later one. Otherwise it changes nothing.
    pub fn absorb_echo(&mut self, key: &ObjectKey, version: Option<u64>) -> bool {
        let Some((version, &written)) =
            version.zip(self.ahead.get(key)).filter(|(version, written)| version <= *written)
        else {
            return false;
        };
        self.position = self.position.max(version);
        if version == written {
            self.forget_write(key);
        }
        true
    }

    fn forget_write(&mut self, key: &ObjectKey) {
        self.ahead.remove(key);
        crate::shrink(&mut self.ahead);
    }

    /// A watch event: the object's new state or, if `gone`, its last.
    pub fn observe(&mut self, object: Object, gone: bool) -> Option<Change> {
        let key = object.key.clone();
        if self.absorb_echo(&key, object.version) {
            return None;
        }
        if let Some(version) = object.version {
            self.position = self.position.max(version);
            self.forget_write(&key);
        }
        let present = !gone && !self.deleted.contains(&object.uid);
        self.set(key, present.then(|| Arc::new(object)))
    }

    /// The answer to a write of the host's that left the object in place.
    pub fn wrote(&mut self, object: Arc<Object>) -> Option<Change> {
        let version = object.version?;
        let known = self.ahead.get(&object.key).copied().unwrap_or(0).max(self.position);
        if version <= known {
            return None;
        }
        let key = object.key.clone();
        self.ahead.insert(key.clone(), version);
        let present = !self.deleted.contains(&object.uid);
        self.set(key, present.then_some(object))
    }

    /// The answer to a write of the host's that removed the object.
    pub fn removed(&mut self, key: &ObjectKey, uid: &str) -> Option<Change> {
        if self.deleted.insert(uid.into()) {
            self.deletion_order.push_back(uid.into());
        }
        if self.deletion_order.len() > REMEMBERED_DELETIONS
            && let Some(oldest) = self.deletion_order.pop_front()
        {
            self.deleted.remove(&oldest);
        }
        self.get(key).filter(|object| *object.uid == *uid)?;
        self.set(key.clone(), None)
    }

    /// A list that starts now holds every write answered so far, and after a restore of etcd its versions may be lower.
    pub fn begin_list(&mut self) {
        self.position = 0;
        self.ahead.clear();
        self.deleted.clear();
        self.deletion_order.clear();
    }

    /// Swaps in a whole list, taken at `version`. Own writes that are newer than it stay.
    pub fn finish_list(&mut self, listed: Vec<Arc<Object>>, version: Option<u64>) -> Vec<Change> {
        self.position = version.unwrap_or(0);
        self.ahead.retain(|_, written| version.is_some_and(|version| *written > version));
        let alive = listed.into_iter().filter(|object| !self.deleted.contains(&object.uid));
        let mut next: BTreeMap<_, _> = self.objects.keys().map(|key| (key.clone(), None)).collect();
        next.extend(alive.map(|object| (object.key.clone(), Some(object))));
        next.retain(|key, _| !self.ahead.contains_key(key));
        next.into_iter().filter_map(|(key, object)| self.set(key, object)).collect()
    }

    fn set(&mut self, key: ObjectKey, new: Option<Arc<Object>>) -> Option<Change> {
        let old = match &new {
            Some(object) => self.objects.insert(key.clone(), object.clone()),
            None => self.objects.remove(&key),
        };
        let size = |object: &Option<Arc<Object>>| object.as_ref().map_or(0, |object| object.size);
        self.bytes = self.bytes + size(&new) - size(&old);
        for (label, index) in &mut self.by_label {
            if let Some(value) = old.as_ref().and_then(|old| old.label(label))
                && index.get_mut(value).is_some_and(|keys| keys.remove(&key) && keys.is_empty())
            {
                index.remove(value);
                crate::shrink(index);
            }
            if let Some(value) = new.as_ref().and_then(|new| new.label(label)) {
                index.entry(value.into()).or_default().insert(key.clone());
            }
        }
        let unchanged = match (&old, &new) {
            (Some(old), Some(new)) => Arc::ptr_eq(old, new),
            (old, new) => old.is_none() && new.is_none(),
        };
        (!unchanged).then_some(Change { key, old, new })
    }
}

fn index_by(label: &str, objects: &BTreeMap<ObjectKey, Arc<Object>>) -> ByValue {
    let mut index = ByValue::new();
    for (key, object) in objects {
        if let Some(value) = object.label(label) {
            index.entry(value.into()).or_default().insert(key.clone());
        }
    }
    index
}
