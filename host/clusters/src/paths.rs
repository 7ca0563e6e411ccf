//! Sets of JSON pointers, which say what a read returns and what triggers it.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;

use crate::json::{Shape, View};
use crate::{Error, Result};

/// Every partial object keeps these.
const IDENTITY: [&str; 7] = [
    "/apiVersion",
    "/kind",
    "/metadata/name",
    "/metadata/namespace",
    "/metadata/uid",
    "/metadata/resourceVersion",
    "/metadata/deletionTimestamp",
];
const MAX_PATHS: usize = 64;
const MAX_PATH_BYTES: usize = 512;
const MAX_PATH_DEPTH: usize = 32;
const MAX_REMEMBERED: usize = 128;
const MAX_REMEMBERED_BYTES: usize = 256;

/// Code names the same few paths in every reconcile. Each tracked read would otherwise parse and hold a tree of its
/// own.
type Remembered = LazyLock<Mutex<HashMap<Vec<String>, Paths>>>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Paths(Arc<Branch>);

#[derive(Debug, Default, PartialEq, Eq, Hash)]
struct Branch {
    whole: bool,
    /// By member name or array index; `*` stands for all of them.
    below: BTreeMap<String, Branch>,
}

impl Paths {
    pub fn whole() -> Self {
        static WHOLE: LazyLock<Paths> =
            LazyLock::new(|| Paths(Arc::new(Branch { whole: true, below: BTreeMap::new() })));
        WHOLE.clone()
    }

    /// Selects exactly these pointers, so an empty list selects nothing.
    pub fn parse(pointers: &[String]) -> Result<Self> {
        static PARSED: Remembered = LazyLock::new(Mutex::default);
        Self::remembered(&PARSED, pointers, &[])
    }

    /// What a read with these `fields` returns: they and the object's identity, or everything if there are none.
    pub fn projection(fields: &[String]) -> Result<Self> {
        static PROJECTIONS: Remembered = LazyLock::new(Mutex::default);
        if fields.is_empty() { Ok(Self::whole()) } else { Self::remembered(&PROJECTIONS, fields, &IDENTITY) }
    }

    fn remembered(known: &Remembered, pointers: &[String], more: &[&str]) -> Result<Self> {
        if pointers.iter().map(|pointer| pointer.len() + 1).sum::<usize>() > MAX_REMEMBERED_BYTES {
            return Self::from_pointers(pointers, more);
        }
        let mut known = known.lock();
        if let Some(paths) = known.get(pointers) {
            return Ok(paths.clone());
        }
        if known.len() >= MAX_REMEMBERED {
            known.clear();
        }
        Self::from_pointers(pointers, more).inspect(|paths| drop(known.insert(pointers.into(), paths.clone())))
    }

    fn from_pointers(pointers: &[String], more: &[&str]) -> Result<Self> {
        if pointers.len() > MAX_PATHS {
            return Err(Error::Invalid(format!("a read may name {MAX_PATHS} field paths at most")));
        }
        let mut root = Branch::default();
        for pointer in pointers.iter().map(String::as_str).chain(more.iter().copied()) {
            if pointer.len() > MAX_PATH_BYTES || pointer.matches('/').count() > MAX_PATH_DEPTH {
                return Err(Error::Invalid(format!(
                    "a field path may have {MAX_PATH_BYTES} bytes and {MAX_PATH_DEPTH} parts"
                )));
            }
            if !pointer.is_empty() && !pointer.starts_with('/') {
                return Err(Error::Invalid(format!(
                    "field path {pointer:?} is no JSON pointer, such as /spec/replicas"
                )));
            }
            let parts = pointer.split('/').skip(1).map(|part| part.replace("~1", "/").replace("~0", "~"));
            parts.fold(&mut root, |branch, part| branch.below.entry(part).or_default()).whole = true;
        }
        Ok(Self(Arc::new(root)))
    }

    pub fn is_whole(&self) -> bool {
        self.0.whole
    }

    pub fn pointers(&self) -> Vec<String> {
        fn below(branch: &Branch) -> Vec<String> {
            let deeper = branch.below.iter().flat_map(|(part, branch)| {
                below(branch).into_iter().map(|rest| format!("/{}{rest}", part.replace('~', "~0").replace('/', "~1")))
            });
            if branch.whole { vec![String::new()] } else { deeper.collect() }
        }
        below(&self.0)
    }

    /// The selected parts of a JSON object, in its own shape.
    pub fn select_from(&self, object: &str) -> String {
        self.select(View::Text(object))
    }

    pub(crate) fn select(&self, object: View) -> String {
        let mut out = String::new();
        write_selected(&[&self.0], object, &mut out);
        out
    }
}

/// Always writes a value, and says whether anything in it was selected.
fn write_selected(branches: &[&Branch], value: View, out: &mut String) -> bool {
    if branches.iter().any(|branch| branch.whole) {
        value.write(out);
        return true;
    }
    let below = |part: &str| -> Vec<&Branch> {
        // A member named `*` must not find its branch twice, or the list would double at every level.
        let names = if part == "*" { &["*"][..] } else { &[part, "*"] };
        branches.iter().flat_map(|branch| names.iter().filter_map(|name| branch.below.get(*name))).collect()
    };
    match value.shape(&mut String::new()) {
        Shape::Object(members) => {
            out.push('{');
            let mut any = false;
            for (key, member) in members {
                let branches = below(&key.name());
                let start = out.len();
                if branches.is_empty() {
                    continue;
                }
                out.extend([if any { "," } else { "" }, key.0, ":"]);
                if write_selected(&branches, member, out) {
                    any = true;
                } else {
                    out.truncate(start);
                }
            }
            out.push('}');
            any
        }
        // Items keep their positions, so one that is not selected is written as null.
        Shape::Array(items) => {
            out.push('[');
            for (index, item) in items.into_iter().enumerate() {
                out.push_str(if index > 0 { "," } else { "" });
                match below(&index.to_string()) {
                    branches if branches.is_empty() => out.push_str("null"),
                    branches => drop(write_selected(&branches, item, out)),
                }
            }
            out.push(']');
            true
        }
        Shape::Scalar => {
            out.push_str("null");
            false
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OBJECT: &str = r#"{"kind":"K","metadata":{"name":"n","labels":{"a/b":"1","c":"2"}},"status":{"agents":[{"type":"A","beat":1.50},{"beat":2}],"x":null}}"#;

    fn select(pointers: &[&str]) -> String {
        Paths::parse(&pointers.iter().map(ToString::to_string).collect::<Vec<_>>()).unwrap().select_from(OBJECT)
    }

    #[test]
    fn selected_fields_come_back_in_the_objects_own_shape() {
        assert_eq!(select(&["/status/agents/*/type"]), r#"{"status":{"agents":[{"type":"A"},{}]}}"#);
        assert_eq!(select(&["/status/agents/1/beat"]), r#"{"status":{"agents":[null,{"beat":2}]}}"#);
        assert_eq!(
            select(&["/metadata/labels/a~1b", "/status/x"]),
            r#"{"metadata":{"labels":{"a/b":"1"}},"status":{"x":null}}"#
        );
        assert_eq!(select(&["/status/agents/*/beat", "/status/agents/0/type"]), select(&["/status/agents"]));
        assert_eq!(select(&["/status/missing", "/kind/deeper"]), "{}");
    }

    #[test]
    fn a_projection_keeps_the_identity_and_no_fields_means_all() {
        let project = |fields: &[String]| Paths::projection(fields).unwrap().select_from(OBJECT);
        assert_eq!(project(&["/spec".into()]), r#"{"kind":"K","metadata":{"name":"n"}}"#);
        assert_eq!(project(&[]), OBJECT);
    }

    #[test]
    fn a_dotted_path_is_refused_with_the_right_form() {
        assert!(Paths::parse(&["spec.replicas".into()]).unwrap_err().to_string().contains("/spec/replicas"));
    }

    #[test]
    fn members_named_like_the_wildcard_cost_no_more_than_others() {
        let nested = format!("{}1{}", r#"{"*":"#.repeat(MAX_PATH_DEPTH), "}".repeat(MAX_PATH_DEPTH));
        assert_eq!(Paths::parse(&["/*".repeat(MAX_PATH_DEPTH)]).unwrap().select_from(&nested), nested);
    }
}
