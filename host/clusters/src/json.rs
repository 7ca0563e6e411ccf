//! JSON kept as text, with equal large subtrees stored once.

use std::borrow::Cow;
use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, LazyLock, Weak};

use parking_lot::Mutex;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

/// Below this size, sharing costs more than it saves.
const SHARED_FROM_BYTES: usize = 2048;
/// Each level of splitting reads the text once more.
const DEEPEST_SPLIT: usize = 6;

static SHARED: LazyLock<Mutex<HashMap<u64, Weak<Node>>>> = LazyLock::new(Mutex::default);
static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

#[derive(Debug)]
pub(crate) enum Json {
    Text(Box<str>),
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
}

impl Json {
    /// `text` must be valid JSON.
    pub fn new(text: &str) -> Self {
        Self::at_depth(text, 0)
    }

    fn at_depth(text: &str, depth: usize) -> Self {
        if text.len() < SHARED_FROM_BYTES {
            return Self::Text(text.into());
        }
        let hash = HASHER.hash_one(text);
        // The lock is released before any node can drop, since dropping takes it too.
        let known = SHARED.lock().get(&hash).and_then(Weak::upgrade);
        if let Some(known) = known.map(Self::Shared).filter(|known| known.view().text() == text) {
            return known;
        }
        let child = |view: View| Self::at_depth(&view.text(), depth + 1);
        let parts = match (depth < DEEPEST_SPLIT).then(|| View::Text(text).shape()) {
            Some(Shape::Object(members)) => {
                Parts::Members(members.into_iter().map(|(key, value)| (key.0.into(), child(value))).collect())
            }
            Some(Shape::Array(items)) => Parts::Items(items.into_iter().map(child).collect()),
            Some(Shape::Scalar) | None => Parts::Whole(text.into()),
        };
        let node = Arc::new(Node { hash, parts });
        SHARED.lock().insert(hash, Arc::downgrade(&node));
        Self::Shared(node)
    }

    pub fn view(&self) -> View<'_> {
        match self {
            Self::Text(text) => View::Text(text),
            Self::Shared(node) => View::Node(node),
        }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let mut shared = SHARED.lock();
        if shared.get(&self.hash).is_some_and(|node| node.strong_count() == 0) {
            shared.remove(&self.hash);
        }
    }
}

/// A borrowed JSON value that is taken apart one level at a time.
#[derive(Clone, Copy)]
pub(crate) enum View<'a> {
    Text(&'a str),
    Node(&'a Node),
}

pub(crate) enum Shape<'a> {
    Object(Vec<(Key<'a>, View<'a>)>),
    Array(Vec<View<'a>>),
    Scalar,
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
    pub fn shape(self) -> Shape<'a> {
        match self {
            Self::Text(text) => shape_of(text),
            Self::Node(node) => match &node.parts {
                Parts::Members(members) => Shape::Object(members.iter().map(|(k, v)| (Key(k), v.view())).collect()),
                Parts::Items(items) => Shape::Array(items.iter().map(Json::view).collect()),
                Parts::Whole(text) => shape_of(text),
            },
        }
    }

    pub fn text(self) -> Cow<'a, str> {
        match self {
            Self::Text(text) => Cow::Borrowed(text),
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

/// The members of a JSON object, in their order.
pub(crate) fn members(text: &str) -> serde_json::Result<Vec<(Key<'_>, View<'_>)>> {
    struct Members;
    impl<'de> Visitor<'de> for Members {
        type Value = Vec<(Key<'de>, View<'de>)>;

        fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            let mut members = Vec::new();
            while let Some((key, value)) = map.next_entry::<&RawValue, &RawValue>()? {
                members.push((Key(key.get()), View::Text(value.get())));
            }
            Ok(members)
        }
    }
    let mut deserializer = serde_json::Deserializer::from_str(text);
    let members = deserializer.deserialize_map(Members)?;
    deserializer.end().map(|()| members)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn work(name: &str, filler: &str) -> String {
        let big = filler.repeat(SHARED_FROM_BYTES);
        format!(r#"{{"name":"{name}","spec":{{"k\u003c":[{{"data":"{big}"}},1.0,1e21,9223372036854775808,null]}}}}"#)
    }

    fn spec(json: &Json) -> &Node {
        let Shape::Object(members) = json.view().shape() else { panic!("not an object") };
        let View::Node(node) = members[1].1 else { panic!("not shared") };
        node
    }

    #[test]
    fn text_comes_back_byte_for_byte() {
        let text = work("a", "t");
        assert_eq!(Json::new(&text).view().text(), text);
    }

    #[test]
    fn equal_large_subtrees_are_stored_once_and_freed_with_their_last_user() {
        let (a, b, other) = (Json::new(&work("a", "x")), Json::new(&work("b", "x")), Json::new(&work("c", "y")));
        assert!(std::ptr::eq(spec(&a), spec(&b)));
        assert!(!std::ptr::eq(spec(&a), spec(&other)));
        let hash = spec(&a).hash;
        drop(a);
        assert!(SHARED.lock().contains_key(&hash));
        drop(b);
        assert!(!SHARED.lock().contains_key(&hash));
    }
}
