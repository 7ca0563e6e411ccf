//! Which series of a guest's metric exist, whose each is, and when it goes. The caller brings the time.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;
use wasmfleet_clusters::{ObjectKey, shrink};

/// A series that is named after an object outlives it by this much, so that its last value can still be scraped.
const LAST_SCRAPE: Duration = Duration::from_secs(60);
/// A series that has been unused for this long gives way to a new one when there is no room.
const REPLACEABLE_AFTER: Duration = Duration::from_secs(3600);
/// A series that no key looks after goes when it has been unused for this long.
const EXPIRES_AFTER: Duration = Duration::from_secs(24 * 3600);

pub(super) type Labels = Vec<String>;

/// Tells apart the Modules that declare a metric alike.
pub(super) type ModuleId = u64;

enum Owner<K> {
    Key(K),
    /// A policy's review, which has no key, or a Module that has gone.
    Nobody,
    /// The key has gone. The series is named if one of its labels is the name of the key's object.
    Gone {
        since: Instant,
        is_named: bool,
    },
}

struct Usage<K> {
    /// The Module and the key that measured last.
    module: ModuleId,
    owner: Owner<K>,
    at: Instant,
    has_several_objects: bool,
    has_several_modules: bool,
}

/// Why a series may give way to a new one, with its last use. The least goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Replaceable {
    Orphaned(Instant),
    Unused(Instant),
}

/// The methods that remove series return their labels.
pub(super) struct SeriesIndex<K> {
    /// A gauge holds only its last measurement, so it belongs to whoever made that.
    is_gauge: bool,
    series: HashMap<Labels, Usage<K>>,
}

impl<K: Clone + PartialEq + AsRef<ObjectKey>> SeriesIndex<K> {
    pub fn new(is_gauge: bool) -> Self {
        Self { is_gauge, series: HashMap::new() }
    }

    pub fn len(&self) -> usize {
        self.series.len()
    }

    pub fn contains(&self, labels: &[String]) -> bool {
        self.series.contains_key(labels)
    }

    pub fn note_use(&mut self, labels: &[String], module: ModuleId, key: Option<&K>, at: Instant) {
        let owner = key.cloned().map_or(Owner::Nobody, Owner::Key);
        let Some(usage) = self.series.get_mut(labels) else {
            let usage = Usage { module, owner, at, has_several_objects: false, has_several_modules: false };
            self.series.insert(labels.to_vec(), usage);
            return;
        };
        if let (Owner::Key(earlier), Some(key)) = (&usage.owner, key) {
            usage.has_several_objects |= earlier.as_ref() != key.as_ref();
        }
        usage.has_several_modules |= usage.module != module;
        usage.module = module;
        usage.owner = owner;
        usage.at = at;
    }

    pub fn forget_key(&mut self, module: ModuleId, key: &K, now: Instant) -> Vec<Labels> {
        let is_gauge = self.is_gauge;
        self.remove_if(|labels, usage| {
            if usage.module != module || !matches!(&usage.owner, Owner::Key(owner) if owner == key) {
                return false;
            }
            // A label may have a namespace before the name.
            let is_named = labels.iter().any(|label| label.rsplit('/').next() == Some(key.as_ref().name()));
            usage.owner = Owner::Gone { since: now, is_named };
            is_gauge
        })
    }

    /// Removes the key's other series, if `labels` is a new one.
    pub fn supersede(&mut self, module: ModuleId, key: &K, labels: &[String]) -> Vec<Labels> {
        let is_keys = |usage: &Usage<K>| usage.module == module && matches!(&usage.owner, Owner::Key(it) if it == key);
        if self.series.get(labels).is_some_and(is_keys) {
            return Vec::new();
        }
        self.remove_if(|_, usage| is_keys(usage))
    }

    pub fn forget_module(&mut self, module: ModuleId) -> Vec<Labels> {
        let is_gauge = self.is_gauge;
        self.remove_if(|_, usage| {
            if usage.module != module {
                return false;
            }
            usage.owner = Owner::Nobody;
            is_gauge || !usage.has_several_modules
        })
    }

    pub fn expire(&mut self, now: Instant) -> Vec<Labels> {
        self.remove_if(|labels, usage| match usage.owner {
            Owner::Key(_) => false,
            Owner::Gone { since, is_named: true } if !usage.has_several_objects => now >= since + LAST_SCRAPE,
            // A metric with no labels has one series, which cannot pile up.
            Owner::Gone { .. } | Owner::Nobody => !labels.is_empty() && now >= usage.at + EXPIRES_AFTER,
        })
    }

    /// The series that would be missed least, if any may go.
    pub fn most_replaceable(&self, now: Instant) -> Option<(Replaceable, Labels)> {
        let candidates = self.series.iter().filter_map(|(labels, usage)| match usage.owner {
            _ if labels.is_empty() => None,
            Owner::Gone { .. } if !usage.has_several_objects => Some((Replaceable::Orphaned(usage.at), labels)),
            _ if now >= usage.at + REPLACEABLE_AFTER => Some((Replaceable::Unused(usage.at), labels)),
            _ => None,
        });
        candidates.min().map(|(reason, labels)| (reason, labels.clone()))
    }

    pub fn remove(&mut self, labels: &[String]) -> Vec<Labels> {
        self.series.remove_entry(labels).map(|(labels, _)| labels).into_iter().collect()
    }

    fn remove_if(&mut self, goes: impl FnMut(&Labels, &mut Usage<K>) -> bool) -> Vec<Labels> {
        let removed = self.series.extract_if(goes).map(|(labels, _)| labels).collect();
        shrink(&mut self.series);
        removed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NONE: [Labels; 0] = [];
    const SECOND: Duration = Duration::from_secs(1);

    #[derive(Clone, PartialEq)]
    struct Key(ObjectKey);

    impl AsRef<ObjectKey> for Key {
        fn as_ref(&self) -> &ObjectKey {
            &self.0
        }
    }

    fn key(namespace: &str, name: &str) -> Key {
        Key(ObjectKey::new(Some(namespace), name))
    }

    fn label(value: &str) -> Labels {
        vec![value.into()]
    }

    #[test]
    fn a_keys_new_series_supersedes_its_own_earlier_one_and_no_other() {
        let mut index = SeriesIndex::new(true);
        for name in ["web", "db"] {
            index.note_use(&label(&format!("{name} pending")), 1, Some(&key("shop", name)), Instant::now());
        }
        assert_eq!(index.supersede(1, &key("shop", "web"), &label("web pending")), NONE);
        assert_eq!(index.supersede(1, &key("shop", "web"), &label("web ready")), [label("web pending")]);
        assert!(index.contains(&label("db pending")));
    }

    #[test]
    fn a_counter_that_is_named_after_an_object_goes_a_minute_after_it_unless_the_object_is_back() {
        let mut index = SeriesIndex::new(false);
        let start = Instant::now();
        for (value, name) in [("shop/web", "web"), ("db", "db")] {
            index.note_use(&label(value), 1, Some(&key("shop", name)), start);
            assert_eq!(index.forget_key(1, &key("shop", name), start), NONE);
        }
        index.note_use(&label("db"), 1, Some(&key("shop", "db")), start + SECOND);
        assert_eq!(index.expire(start + LAST_SCRAPE - SECOND), NONE);
        assert_eq!(index.expire(start + LAST_SCRAPE), [label("shop/web")]);
        assert_eq!(index.expire(start + 100 * EXPIRES_AFTER), NONE);
    }

    #[test]
    fn any_other_counter_outlives_its_key_until_it_has_been_unused_for_a_day() {
        let mut index = SeriesIndex::new(false);
        let start = Instant::now();
        index.note_use(&label("web"), 1, Some(&key("other", "web")), start);
        for labels in [label("web"), label("success"), Labels::new()] {
            index.note_use(&labels, 1, Some(&key("shop", "web")), start);
        }
        index.note_use(&label("from a review"), 1, None, start);
        index.forget_key(1, &key("shop", "web"), start);
        assert_eq!(index.expire(start + EXPIRES_AFTER - SECOND), NONE);
        assert_eq!(index.expire(start + EXPIRES_AFTER).len(), 3);
        assert!(index.contains(&[]));
    }

    #[test]
    fn orphans_give_way_first_then_the_long_unused_and_never_one_in_use() {
        let mut index = SeriesIndex::new(false);
        let start = Instant::now();
        let now = start + REPLACEABLE_AFTER + SECOND;
        for (name, at) in [("older", start), ("old", start + SECOND), ("gone", now), ("live", now)] {
            index.note_use(&label(name), 1, Some(&key("shop", name)), at);
        }
        index.forget_key(1, &key("shop", "gone"), now);
        let mut replaced = Vec::new();
        while let Some((_, labels)) = index.most_replaceable(now) {
            replaced.extend(index.remove(&labels));
        }
        assert_eq!(replaced, ["gone", "older", "old"].map(label));
    }

    #[test]
    fn a_gauge_goes_with_the_key_of_the_module_that_set_it() {
        let mut index = SeriesIndex::new(true);
        let now = Instant::now();
        index.note_use(&label("any"), 1, Some(&key("shop", "web")), now);
        assert_eq!(index.forget_key(2, &key("shop", "web"), now), NONE);
        assert_eq!(index.forget_key(1, &key("shop", "web"), now), [label("any")]);
    }

    #[test]
    fn a_module_takes_along_the_series_that_it_shares_with_no_other() {
        let mut index = SeriesIndex::new(false);
        let now = Instant::now();
        for (value, module) in [("theirs", 2), ("both", 2), ("both", 1), ("ours", 1)] {
            index.note_use(&label(value), module, Some(&key("shop", "web")), now);
        }
        assert_eq!(index.forget_module(1), [label("ours")]);
    }
}
