//! YAML and JSON that users write, read as kubectl reads them.
//!
//! serde-saphyr's parser does the syntax. Its options cannot give kubectl's types for keys and for some numbers, or
//! kubectl's order of merging, so the values are built here from the parser's events.

mod scalar;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{self, Event, Marker, Parser, ScalarStyle, StrInput};

use crate::patch;

const MAX_DEPTH: usize = 100;
/// The memory that the values of one text may take, with every alias expanded.
const MAX_BYTES: usize = 64 << 20;
const BYTES_PER_NODE: usize = 128;

pub struct Document {
    pub value: Value,
    pub lines: Arc<Lines>,
    /// The last value of each is the one that counts.
    pub repeated_keys: Vec<RepeatedKey>,
}

/// Where a node is, and where its members or items are, by name or number. A member is on the line of its key.
#[derive(Clone, Default)]
pub struct Lines {
    pub line: usize,
    pub parts: BTreeMap<String, Arc<Lines>>,
}

pub struct RepeatedKey {
    pub name: String,
    pub line: usize,
    pub is_at_top: bool,
}

/// How a key that looks like a boolean or a number is read.
#[derive(Clone, Copy, PartialEq)]
pub enum Keys {
    /// `on` becomes `"true"`, and `010` becomes `"8"`.
    AsKubectl,
    AsWritten,
}

#[derive(Debug, thiserror::Error)]
#[error("{cause} at line {line}, column {column}")]
pub struct Error {
    /// It may quote the text.
    pub cause: String,
    pub line: usize,
    pub column: usize,
}

impl Error {
    fn at(place: Marker, cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), line: place.line(), column: place.col() + 1 }
    }
}

/// Empty documents are left out.
pub fn parse(text: &str, keys: Keys) -> Result<Vec<Document>, Error> {
    let options = granit_parser::options! { emit_comments: false };
    let mut reader = Reader {
        parser: Parser::new_from_str_with_options(text, options),
        keys,
        anchors: HashMap::new(),
        repeated_keys: Vec::new(),
        bytes: 0,
    };
    let mut documents = Vec::new();
    loop {
        match reader.next()? {
            (Event::StreamEnd, _) => return Ok(documents),
            (event, place) if event.is_node() => {
                let Node { value, lines } = reader.node(event, place, 0)?;
                let repeated_keys = std::mem::take(&mut reader.repeated_keys);
                if !value.is_null() {
                    documents.push(Document { value, lines: Arc::new(lines), repeated_keys });
                }
            }
            _ => {}
        }
    }
}

#[derive(Clone)]
struct Node {
    value: Value,
    lines: Lines,
}

struct Anchored {
    node: Node,
    bytes: usize,
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    keys: Keys,
    anchors: HashMap<usize, Anchored>,
    repeated_keys: Vec<RepeatedKey>,
    bytes: usize,
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<(Event<'a>, Marker), Error> {
        match self.parser.next() {
            Some(Ok((event, span))) => Ok((event, span.start)),
            Some(Err(error)) => Err(Error::at(*error.marker(), error.info())),
            None => Ok((Event::StreamEnd, Marker::new(0, 1, 0))),
        }
    }

    fn charge(&mut self, bytes: usize, place: Marker) -> Result<(), Error> {
        self.bytes += bytes;
        if self.bytes > MAX_BYTES {
            return Err(Error::at(place, format!("with its aliases expanded it takes more than {MAX_BYTES} bytes")));
        }
        Ok(())
    }

    fn node(&mut self, event: Event<'a>, place: Marker, depth: usize) -> Result<Node, Error> {
        let too_deep = || Error::at(place, format!("it is nested more than {MAX_DEPTH} levels deep"));
        if depth > MAX_DEPTH {
            return Err(too_deep());
        }
        let anchor = event.anchor_id();
        let bytes_before = self.bytes;
        self.charge(BYTES_PER_NODE, place)?;
        let mut node = match event {
            Event::Scalar(text, style, _, tag) => {
                self.charge(text.len(), place)?;
                let value = match tag {
                    Some(tag) => scalar::tagged(&text, tag.suffix_in_namespace("tag:yaml.org,2002:").as_deref()),
                    None if style == ScalarStyle::Plain => scalar::plain(&text),
                    None => Ok(text.into()),
                };
                Node { value: value.map_err(|cause| Error::at(place, cause))?, lines: Lines::default() }
            }
            Event::Alias(id) => {
                let anchored =
                    self.anchors.get(&id).ok_or_else(|| Error::at(place, "an alias is inside its anchor"))?;
                if depth + patch::depth(&anchored.node.value) > MAX_DEPTH {
                    return Err(too_deep());
                }
                let node = anchored.node.clone();
                self.charge(anchored.bytes, place)?;
                node
            }
            Event::SequenceStart(..) => self.sequence(depth)?,
            Event::MappingStart(..) => self.mapping(depth)?,
            _ => return Err(Error::at(place, "a value is missing")),
        };
        node.lines.line = place.line();
        if let Some(id) = anchor {
            let bytes = self.bytes - bytes_before;
            self.charge(bytes, place)?;
            self.anchors.insert(id, Anchored { node: node.clone(), bytes });
        }
        Ok(node)
    }

    fn sequence(&mut self, depth: usize) -> Result<Node, Error> {
        let mut items = Vec::new();
        let mut lines = Lines::default();
        loop {
            let (event, place) = self.next()?;
            if matches!(event, Event::SequenceEnd) {
                return Ok(Node { value: items.into(), lines });
            }
            let item = self.node(event, place, depth + 1)?;
            lines.parts.insert(items.len().to_string(), Arc::new(item.lines));
            items.push(item.value);
        }
    }

    fn mapping(&mut self, depth: usize) -> Result<Node, Error> {
        let mut members = Map::new();
        let mut lines = Lines::default();
        let mut written = HashSet::new();
        loop {
            let (event, place) = self.next()?;
            if matches!(event, Event::MappingEnd) {
                return Ok(Node { value: members.into(), lines });
            }
            let is_merge = event.scalar() == Some(("<<", ScalarStyle::Plain))
                && event.tag().is_none_or(|tag| tag.suffix() == "merge");
            let name = self.key(event, place, depth)?;
            let (event, value_place) = self.next()?;
            let member = self.node(event, value_place, depth + 1)?;
            if is_merge {
                merge(member, &mut members, &mut lines).map_err(|cause| Error::at(place, cause))?;
                continue;
            }
            if !written.insert(name.clone()) {
                self.repeated_keys.push(RepeatedKey { name: name.clone(), line: place.line(), is_at_top: depth == 0 });
            }
            lines.parts.insert(name.clone(), Arc::new(Lines { line: place.line(), ..member.lines }));
            members.insert(name, member.value);
        }
    }

    fn key(&mut self, mut event: Event<'a>, place: Marker, depth: usize) -> Result<String, Error> {
        if let (Keys::AsWritten, Event::Scalar(_, style, ..)) = (self.keys, &mut event) {
            *style = ScalarStyle::DoubleQuoted;
        }
        match self.node(event, place, depth + 1)?.value {
            Value::String(name) => Ok(name),
            value @ (Value::Bool(_) | Value::Number(_)) => Ok(value.to_string()),
            _ => Err(Error::at(place, "a key cannot be null, a list or a map")),
        }
    }
}

/// As in kubectl, what is merged replaces the keys above it. Of several maps, the first wins.
fn merge(source: Node, members: &mut Map<String, Value>, lines: &mut Lines) -> Result<(), &'static str> {
    let maps = match source.value {
        Value::Array(items) => {
            let lines_of = |index: usize| source.lines.parts[&index.to_string()].clone();
            items.into_iter().enumerate().map(|(index, item)| (item, lines_of(index))).collect()
        }
        value => vec![(value, Arc::new(source.lines))],
    };
    for (map, map_lines) in maps.into_iter().rev() {
        let Value::Object(map) = map else { return Err("<< takes a map or a list of maps") };
        members.extend(map);
        lines.parts.extend(map_lines.parts.clone());
    }
    Ok(())
}
