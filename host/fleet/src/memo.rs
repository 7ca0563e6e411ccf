//! Keeps what was computed from objects until they change.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::Arc;

use wasmfleet_clusters::Object;

pub fn fingerprint(inputs: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(inputs)
}

pub fn fingerprint_of<'a>(objects: impl IntoIterator<Item = &'a Arc<Object>>) -> u64 {
    fingerprint(objects.into_iter().map(|object| object.mark()).collect::<Vec<_>>())
}

/// It holds what the present and the previous round have asked for.
pub struct Memo<T> {
    present: HashMap<u64, T>,
    previous: HashMap<u64, T>,
}

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Self { present: HashMap::new(), previous: HashMap::new() }
    }
}

impl<T: Clone> Memo<T> {
    pub fn next_round(&mut self) {
        self.previous = std::mem::take(&mut self.present);
    }

    /// `inputs` must cover all that `compute` depends on.
    pub fn get(&mut self, inputs: impl Hash, compute: impl FnOnce() -> T) -> T {
        let key = fingerprint(inputs);
        self.present.entry(key).or_insert_with(|| self.previous.remove(&key).unwrap_or_else(compute)).clone()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_value_lasts_while_each_round_asks_for_it() {
        let mut memo = super::Memo::default();
        for attempt in 1..4 {
            memo.next_round();
            assert_eq!(memo.get("key", || attempt), 1);
        }
        memo.next_round();
        memo.next_round();
        assert_eq!(memo.get("key", || 4), 4);
    }
}
