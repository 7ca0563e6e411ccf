//! JSON kept as text, with equal large subtrees stored once, and repetitive ones compressed.

mod packed;

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, LazyLock, Weak};

use parking_lot::Mutex;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

pub(crate) use self::packed::Dictionary;
use self::packed::{Packed, Packer};

/// Below this size, sharing costs more than it saves.
const SHARED_FROM_BYTES: usize = 2048;
/// Each level of splitting reads the text once more.
const MAX_SPLIT_DEPTH: usize = 6;
/// The same goes for comparing, so deeper values are parsed whole.
const MAX_COMPARED_DEPTH: usize = 3;
const USUAL_MEMBERS: usize = 12;

static SHARED: LazyLock<Mutex<HashMap<u64, Weak<Node>>>> = LazyLock::new(Mutex::default);
static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

#[derive(Debug)]
pub(crate) enum Json {
    Text(Box<str>),
    Packed(Box<Packed>),
    Shared(Arc<Node>),
}

#[derive(Debug)]
pub(crate) struct Node {
    hash: u64,
    parts: Parts,
}

#[derive(Debug)]
enum Parts {
    Members(Box<[(Box<str>, Json)]>),
    Items(Box<[Json]>),
    Whole(Box<str>),
    Packed(Packed),
}

impl Json {
    /// `text` must be valid JSON.
    pub fn new(text: &str, dictionary: Option<&Dictionary>) -> Self {
        match dictionary {
            Some(dictionary) => dictionary.with_packer(text, |packer| Self::at_depth(text, 0, packer)),
            None => Self::at_depth(text, 0, &mut Packer::default()),
        }
    }

    fn at_depth(text: &str, depth: usize, packer: &mut Packer) -> Self {
        if text.len() < SHARED_FROM_BYTES {
            // Deeper parts are many, and each would cost a reading of the dictionary.
            let packed = (depth <= 1).then(|| packer.pack_short(text)).flatten();
            return packed.map_or_else(|| Self::Text(text.into()), |packed| Self::Packed(packed.into()));
        }
        let hash = HASHER.hash_one(text);
        // The lock is released before any node can drop, since dropping takes it too.
        let known = SHARED.lock().get(&hash).and_then(Weak::upgrade);
        if let Some(known) = known.map(Self::Shared).filter(|known| known.view().text() == text) {
            return known;
        }
        let shape = if depth < MAX_SPLIT_DEPTH { shape_of(text) } else { Shape::Scalar };
        // A large object is not packed whole, since most reads want only its metadata.
        let packed = (depth > 0 && shape.has_only_small_parts()).then(|| packer.pack(text)).flatten();
        let mut child = |view: View| Self::at_depth(&view.text(), depth + 1, packer);
        let split = || match shape {
            Shape::Object(members) => {
                Parts::Members(members.into_iter().map(|(key, value)| (key.0.into(), child(value))).collect())
            }
            Shape::Array(items) => Parts::Items(items.into_iter().map(child).collect()),
            Shape::Scalar => Parts::Whole(text.into()),
        };
        let node = Arc::new(Node { hash, parts: packed.map_or_else(split, Parts::Packed) });
        SHARED.lock().insert(hash, Arc::downgrade(&node));
        Self::Shared(node)
    }

    pub fn view(&self) -> View<'_> {
        match self {
            Self::Text(text) => View::Text(text),
            Self::Packed(packed) => View::Packed(packed),
            Self::Shared(node) => View::Node(node),
        }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let mut shared = SHARED.lock();
        if shared.get(&self.hash).is_some_and(|node| node.strong_count() == 0) {
            shared.remove(&self.hash);
            crate::shrink(&mut shared);
        }
    }
}

/// A borrowed JSON value that is taken apart one level at a time.
#[derive(Clone, Copy)]
pub(crate) enum View<'a> {
    Text(&'a str),
    Packed(&'a Packed),
    Node(&'a Node),
}

pub(crate) enum Shape<'a> {
    Object(Vec<(Key<'a>, View<'a>)>),
    Array(Vec<View<'a>>),
    Scalar,
}

impl Shape<'_> {
    /// If so, splitting the value would share nothing.
    fn has_only_small_parts(&self) -> bool {
        let is_small = |part: &View| part.text().len() < SHARED_FROM_BYTES;
        match self {
            Self::Object(members) => members.iter().all(|(_, value)| is_small(value)),
            Self::Array(items) => items.iter().all(is_small),
            Self::Scalar => false,
        }
    }
}

/// A member's name as it was written, in its quotes.
#[derive(Clone, Copy)]
pub(crate) struct Key<'a>(pub &'a str);

impl<'a> Key<'a> {
    pub fn name(self) -> Cow<'a, str> {
        if self.0.contains('\\') {
            Cow::Owned(serde_json::from_str(self.0).unwrap_or_default())
        } else {
            Cow::Borrowed(&self.0[1..self.0.len() - 1])
        }
    }
}

impl<'a> View<'a> {
    /// `unpacked` is where the parts of a compressed value are kept.
    pub fn shape(self, unpacked: &'a mut String) -> Shape<'a> {
        match self {
            Self::Text(text) => shape_of(text),
            Self::Packed(packed) => {
                *unpacked = packed.text();
                shape_of(unpacked)
            }
            Self::Node(node) => match &node.parts {
                Parts::Members(members) => Shape::Object(members.iter().map(|(k, v)| (Key(k), v.view())).collect()),
                Parts::Items(items) => Shape::Array(items.iter().map(Json::view).collect()),
                Parts::Whole(text) => shape_of(text),
                Parts::Packed(packed) => Self::Packed(packed).shape(unpacked),
            },
        }
    }

    pub fn text(self) -> Cow<'a, str> {
        match self {
            Self::Text(text) => Cow::Borrowed(text),
            Self::Packed(packed) => Cow::Owned(packed.text()),
            Self::Node(_) => {
                let mut text = String::new();
                self.write(&mut text);
                Cow::Owned(text)
            }
        }
    }

    pub fn write(self, out: &mut String) {
        match self {
            Self::Text(text) => out.push_str(text),
            Self::Node(Node { parts: Parts::Whole(text), .. }) => out.push_str(text),
            Self::Packed(packed) | Self::Node(Node { parts: Parts::Packed(packed), .. }) => {
                out.push_str(&packed.text())
            }
            Self::Node(Node { parts: Parts::Members(members), .. }) => {
                write_object(members.iter().map(|(key, value)| (Key(key), value.view())), out);
            }
            Self::Node(Node { parts: Parts::Items(items), .. }) => {
                out.push('[');
                for (index, item) in items.iter().enumerate() {
                    if index > 0 {
                        out.push(',');
                    }
                    item.view().write(out);
                }
                out.push(']');
            }
        }
    }
}

pub(crate) fn write_object<'a>(members: impl IntoIterator<Item = (Key<'a>, View<'a>)>, out: &mut String) {
    out.push('{');
    for (index, (key, value)) in members.into_iter().enumerate() {
        if index > 0 {
            out.push(',');
        }
        out.push_str(key.0);
        out.push(':');
        value.write(out);
    }
    out.push('}');
}

fn shape_of(text: &str) -> Shape<'_> {
    let shape = match text.trim_start().as_bytes().first() {
        Some(b'{') => members(text).map(Shape::Object),
        Some(b'[') => serde_json::from_str::<Vec<&RawValue>>(text)
            .map(|items| Shape::Array(items.into_iter().map(|item| View::Text(item.get())).collect())),
        _ => return Shape::Scalar,
    };
    shape.unwrap_or(Shape::Scalar)
}

/// The members of a JSON object, in their order. As a field, it spares a second reading of the object's text.
pub(crate) struct Members<'a>(pub Vec<(Key<'a>, View<'a>)>);

impl<'a> Members<'a> {
    pub fn get(&self, name: &str) -> Option<View<'a>> {
        self.0.iter().find(|(key, _)| key.name() == name).map(|(_, value)| *value)
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Members<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct InOrder;
        impl<'de> Visitor<'de> for InOrder {
            type Value = Members<'de>;

            fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let mut members = Vec::with_capacity(USUAL_MEMBERS);
                while let Some((key, value)) = map.next_entry::<&RawValue, &RawValue>()? {
                    members.push((Key(key.get()), View::Text(value.get())));
                }
                Ok(Members(members))
            }
        }
        deserializer.deserialize_map(InOrder)
    }
}

pub(crate) fn members(text: &str) -> serde_json::Result<Vec<(Key<'_>, View<'_>)>> {
    serde_json::from_str(text).map(|Members(members)| members)
}

/// Whether both are the same JSON, however it is spelt. It stops at the first part that differs.
pub(crate) fn is_same(a: View, b: View) -> bool {
    is_same_at(a, b, 0)
}

fn is_same_at(a: View, b: View, depth: usize) -> bool {
    if let (View::Text(a), View::Text(b)) = (a, b)
        && a == b
    {
        return true;
    }
    let [of_a, of_b] = &mut [String::new(), String::new()];
    match (depth < MAX_COMPARED_DEPTH).then(|| (a.shape(of_a), b.shape(of_b))) {
        Some((Shape::Object(a), Shape::Object(b))) => {
            let [a, b] =
                [a, b].map(|members| BTreeMap::from_iter(members.into_iter().map(|(key, value)| (key.name(), value))));
            a.keys().eq(b.keys()) && a.values().zip(b.values()).all(|(a, b)| is_same_at(*a, *b, depth + 1))
        }
        Some((Shape::Array(a), Shape::Array(b))) => {
            a.len() == b.len() && a.into_iter().zip(b).all(|(a, b)| is_same_at(a, b, depth + 1))
        }
        _ => {
            let parse = |value: View| serde_json::from_str::<serde_json::Value>(&value.text()).ok();
            parse(a).is_some_and(|a| Some(a) == parse(b))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored(text: &str) -> Json {
        Json::new(text, None)
    }

    fn work(name: &str, filler: &str) -> String {
        let big = filler.repeat(SHARED_FROM_BYTES);
        format!(r#"{{"name":"{name}","spec":{{"k\u003c":[{{"data":"{big}"}},1.0,1e21,9223372036854775808,null]}}}}"#)
    }

    fn spec(json: &Json) -> &Node {
        let View::Node(Node { parts: Parts::Members(members), .. }) = json.view() else { panic!("not split") };
        let View::Node(node) = members[1].1.view() else { panic!("not shared") };
        node
    }

    #[test]
    fn text_comes_back_byte_for_byte() {
        let text = work("a", "t");
        assert_eq!(stored(&text).view().text(), text);
    }

    #[test]
    fn a_repetitive_list_takes_a_fraction_of_its_text_and_reads_as_before() {
        let items: Vec<_> = (0..100).map(|n| format!(r#"{{"type":"Applied","reason":"Créé","n":{n}.0}}"#)).collect();
        let text = format!(r#"{{"name":"a","list":[{}]}}"#, items.join(","));
        let json = stored(&text);
        assert!(matches!(&spec(&json).parts, Parts::Packed(packed) if packed.size() < text.len() / 4));
        assert!(std::ptr::eq(spec(&json), spec(&stored(&text.replace(r#""a""#, r#""b""#)))));
        assert_eq!(json.view().text(), text);
        let paths = crate::Paths::parse(&["/list/*/n".into(), "/list/7/reason".into()]).unwrap();
        assert_eq!(paths.select(json.view()), paths.select_from(&text));
    }

    #[test]
    fn a_small_object_and_the_parts_of_a_larger_one_are_packed_and_read_as_before() {
        let dictionary = Dictionary::default();
        let part: String = std::iter::repeat_with(fastrand::alphanumeric).take(1500).collect();
        let small = |n| format!(r#"{{"n":{n},"a":{{"x":"{part}"}}}}"#);
        let large = |n| format!(r#"{{"n":{n},"a":{{"x":"{part}"}},"b":["{part}"]}}"#);
        (0..100).for_each(|n| drop(Json::new(&small(n), Some(&dictionary))));
        let stored = [small(7), large(7)].map(|text| (Json::new(&text, Some(&dictionary)), text));
        assert!(matches!(stored[0].0, Json::Packed(_)));
        let View::Node(Node { parts: Parts::Members(members), .. }) = stored[1].0.view() else { panic!("not split") };
        assert!(matches!(&members[..], [(_, Json::Text(_)), (_, Json::Packed(_)), (_, Json::Packed(_))]));
        let paths = crate::Paths::parse(&["/n".into(), "/a/x".into()]).unwrap();
        for (json, text) in &stored {
            assert_eq!(json.view().text(), *text);
            assert_eq!(paths.select(json.view()), small(7));
            assert!(is_same(json.view(), View::Text(text)) && !is_same(json.view(), View::Text(&small(8))));
        }
    }

    #[test]
    fn objects_are_the_same_in_any_order_and_spelling_but_with_no_member_more() {
        let same = |other| is_same(View::Text(r#"{"a":{"x":"<","y":1},"b":2}"#), View::Text(other));
        assert!(same(r#"{"b":2,"\u0061":{"y":1, "x":"\u003c"}}"#));
        for other in
            [r#"{"a":{"x":"<","y":1}}"#, r#"{"a":{"x":"<","y":2},"b":2}"#, r#"{"a":{"x":"<","y":1},"c":2}"#, "[]"]
        {
            assert!(!same(other), "{other}");
        }
        let same_list = |other| is_same(View::Text(r#"[[[[{"x":1,"y":2}]]],3]"#), View::Text(other));
        assert_eq!(
            [r#"[[[[{"y":2,"x":1}]]], 3]"#, r#"[[[[{"x":1}]]],3]"#, r#"[[[[{"x":1,"y":2}]]]]"#].map(same_list),
            [true, false, false]
        );
    }

    #[test]
    fn equal_large_subtrees_are_stored_once_and_freed_with_their_last_user() {
        let a = stored(&work("a", "x"));
        let b = stored(&work("b", "x"));
        let other = stored(&work("c", "y"));
        assert!(std::ptr::eq(spec(&a), spec(&b)));
        assert!(!std::ptr::eq(spec(&a), spec(&other)));
        let hash = spec(&a).hash;
        drop(a);
        assert!(SHARED.lock().contains_key(&hash));
        drop(b);
        assert!(!SHARED.lock().contains_key(&hash));
    }
}
