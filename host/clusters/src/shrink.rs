//! A hash map keeps the room of its largest size unless it is told otherwise.

use std::collections::HashMap;
use std::hash::Hash;

/// Smaller maps are not worth the copying.
const NEGLIGIBLE_ENTRIES: usize = 256;

/// Frees the room of a map that is mostly empty. It is cheap enough to call after every removal.
pub fn shrink<K: Eq + Hash, V>(map: &mut HashMap<K, V>) {
    if map.capacity() > NEGLIGIBLE_ENTRIES.max(8 * map.len()) {
        map.shrink_to(2 * map.len());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_map_that_is_emptied_gives_up_its_room_and_keeps_what_is_left() {
        let mut map: HashMap<_, _> = (0..100_000).map(|number| (number, number)).collect();
        for number in 1..100_000 {
            map.remove(&number);
            shrink(&mut map);
        }
        assert!(map.capacity() <= NEGLIGIBLE_ENTRIES, "{}", map.capacity());
        assert_eq!(map, HashMap::from([(0, 0)]));
    }
}
