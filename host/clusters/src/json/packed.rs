//! Compressed text. Objects of one kind are much alike, so one of them is the dictionary for the others.

use std::sync::Arc;

use parking_lot::Mutex;

/// A shorter text would save less than its bookkeeping takes.
const PACKED_FROM_BYTES: usize = 256;
/// Packing a text reads the whole dictionary.
const MAX_DICTIONARY_BYTES: usize = 8 << 10;
/// After so many objects in a row that it does not suit, a dictionary is replaced. The first comes as late.
const MISSES_BEFORE_CHANGE: usize = 50;

/// LZ4.
#[derive(Debug)]
pub(crate) struct Packed {
    bytes: Box<[u8]>,
    length: usize,
    dictionary: Arc<[u8]>,
}

impl Packed {
    pub fn text(&self) -> String {
        let bytes = lz4_flex::block::decompress_with_dict(&self.bytes, self.length, &self.dictionary);
        bytes.ok().and_then(|bytes| String::from_utf8(bytes).ok()).expect("this process has packed it")
    }

    #[cfg(test)]
    pub fn size(&self) -> usize {
        self.bytes.len()
    }
}

/// Packs the parts of one object.
#[derive(Default)]
pub(crate) struct Packer {
    dictionary: Arc<[u8]>,
    has_packed: bool,
}

impl Packer {
    /// None unless that saves half, as it does on a long list of conditions even with no dictionary.
    pub fn pack(&mut self, text: &str) -> Option<Packed> {
        let bytes = lz4_flex::block::compress_with_dict(text.as_bytes(), &self.dictionary);
        let is_worthwhile = bytes.len() <= text.len() / 2;
        is_worthwhile.then(|| Packed {
            bytes: bytes.as_slice().into(),
            length: text.len(),
            dictionary: self.dictionary.clone(),
        })
    }

    /// As [`Self::pack`], for a text that is too short to repeat itself.
    pub fn pack_short(&mut self, text: &str) -> Option<Packed> {
        let packed = (text.len() >= PACKED_FROM_BYTES && !self.dictionary.is_empty()).then(|| self.pack(text))?;
        self.has_packed |= packed.is_some();
        packed
    }
}

/// A recent object of one cache, and for how many objects in a row it has been of no use.
#[derive(Default)]
pub(crate) struct Dictionary(Mutex<(Arc<[u8]>, usize)>);

impl Dictionary {
    /// Has `store` pack an object, and takes that as the new dictionary if it is time for one.
    pub fn with_packer<T>(&self, object: &str, store: impl FnOnce(&mut Packer) -> T) -> T {
        let mut packer = Packer { dictionary: self.0.lock().0.clone(), has_packed: false };
        let stored = store(&mut packer);
        let (dictionary, misses) = &mut *self.0.lock();
        *misses = if packer.has_packed { 0 } else { *misses + 1 };
        if *misses >= MISSES_BEFORE_CHANGE {
            *dictionary = object.as_bytes()[..object.len().min(MAX_DICTIONARY_BYTES)].into();
            *misses = 0;
        }
        stored
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Those of one family differ only in their number.
    fn object(family: u64, number: usize) -> String {
        let mut random = fastrand::Rng::with_seed(family);
        format!(r#"{{"n":{number},"é":"{}"}}"#, (0..600).map(|_| random.alphanumeric()).collect::<String>())
    }

    #[test]
    fn like_objects_take_a_fraction_of_their_text_and_outlive_a_change_of_the_dictionary() {
        let dictionary = Dictionary::default();
        let texts: Vec<_> = [1, 2].into_iter().flat_map(|family| (0..200).map(move |n| object(family, n))).collect();
        let packed: Vec<_> = texts.iter().map(|text| dictionary.with_packer(text, |it| it.pack_short(text))).collect();
        for (index, (text, packed)) in texts.iter().zip(&packed).enumerate() {
            assert_eq!(packed.is_some(), index % 200 >= MISSES_BEFORE_CHANGE, "{index}");
            assert!(packed.iter().all(|packed| packed.text() == *text && packed.size() < text.len() / 10));
        }
    }
}
