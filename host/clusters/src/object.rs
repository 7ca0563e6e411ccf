//! An API object as the cache holds it.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use serde::Deserialize;

use crate::json::{self, Dictionary, Json, Key, Members, View};
use crate::{Error, Kind, Paths, Result};

/// Ordered by namespace, then name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ObjectKey {
    namespace: Option<Arc<str>>,
    name: Arc<str>,
}

impl ObjectKey {
    pub fn new(namespace: Option<&str>, name: &str) -> Self {
        Self { namespace: namespace.map(Arc::from), name: name.into() }
    }

    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    pub fn name(&self) -> &str {
        &self.name
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{namespace}/{}", self.name),
            None => f.write_str(&self.name),
        }
    }
}

const USUAL_BYTES: usize = 2000;

type Labels = Box<[(Box<str>, Box<str>)]>;

#[derive(Debug)]
pub struct Object {
    pub key: ObjectKey,
    pub uid: Box<str>,
    /// The `resourceVersion`. Those of an aggregated API need not be numbers, and then cannot be ordered.
    pub version: Option<u64>,
    pub deleting: bool,
    pub finalizers: Box<[Box<str>]>,
    /// The length of its JSON.
    pub size: usize,
    labels: Labels,
    json: Json,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Metadata {
    name: String,
    namespace: Option<String>,
    uid: Box<str>,
    resource_version: String,
    deletion_timestamp: Option<String>,
    finalizers: Option<Box<[Box<str>]>>,
    labels: Option<BTreeMap<Box<str>, Box<str>>>,
}

/// An object's metadata alone, which is enough to tell whether the rest is of any use.
pub(crate) struct Head {
    pub key: ObjectKey,
    pub version: Option<u64>,
    metadata: Metadata,
    text: String,
}

impl Head {
    /// For the cache, which drops `managedFields`.
    pub fn to_cache(members: &Members) -> Result<Self> {
        Self::without(members, Some("managedFields")).map_err(|error| Error::malformed("object", &error))
    }

    fn without(members: &Members, dropped: Option<&str>) -> serde_json::Result<Self> {
        let given = members.get("metadata").map_or("{}".into(), View::text);
        let mut text = String::with_capacity(given.len());
        json::write_object(
            json::members(&given)?.into_iter().filter(|(key, _)| Some(&*key.name()) != dropped),
            &mut text,
        );
        let metadata: Metadata = serde_json::from_str(&text)?;
        let key =
            ObjectKey::new(metadata.namespace.as_deref().filter(|namespace| !namespace.is_empty()), &metadata.name);
        Ok(Self { key, version: metadata.resource_version.parse().ok(), metadata, text })
    }

    pub fn into_uid(self) -> Box<str> {
        self.metadata.uid
    }

    /// Items of a list may lack `apiVersion` and `kind`. Both are put first, so the text is the same from any source.
    pub fn complete(self, members: &Members, kind: &Kind, dictionary: Option<&Dictionary>) -> Object {
        let Self { key, version, metadata, text } = self;
        let [api_version, kind] =
            [&kind.api_version, &kind.kind].map(|name| serde_json::Value::from(&**name).to_string());
        let head = [(r#""apiVersion""#, &api_version), (r#""kind""#, &kind), (r#""metadata""#, &text)];
        let rest =
            members.0.iter().copied().filter(|(key, _)| !matches!(&*key.name(), "apiVersion" | "kind" | "metadata"));
        let mut compact = String::with_capacity(USUAL_BYTES);
        json::write_object(
            head.into_iter().map(|(key, value)| (Key(key), View::Text(value))).chain(rest),
            &mut compact,
        );
        Object {
            key,
            uid: metadata.uid,
            version,
            deleting: metadata.deletion_timestamp.is_some(),
            finalizers: metadata.finalizers.unwrap_or_default(),
            labels: metadata.labels.unwrap_or_default().into_iter().collect(),
            size: compact.len(),
            json: Json::new(&compact, dictionary),
        }
    }
}

impl Object {
    /// As the cache would hold it, which drops `managedFields`.
    pub(crate) fn to_cache(members: &Members, kind: &Kind) -> Result<Self> {
        Ok(Head::to_cache(members)?.complete(members, kind, None))
    }

    pub(crate) fn whole(members: &Members, kind: &Kind) -> Result<Self> {
        Ok(Head::without(members, None)
            .map_err(|error| Error::malformed("object", &error))?
            .complete(members, kind, None))
    }

    pub(crate) fn parse(text: &str, kind: &Kind) -> Result<Self> {
        Self::to_cache(&serde_json::from_str(text).map_err(|error| Error::malformed("object", &error))?, kind)
    }

    pub fn parse_whole(text: &str, kind: &Kind) -> Result<Self> {
        Self::whole(&serde_json::from_str(text).map_err(|error| Error::malformed("object", &error))?, kind)
    }

    /// Tells this state of this object from any other. A version alone would not, since each cluster counts its own.
    pub fn mark(&self) -> Option<u64> {
        Some(BuildHasherDefault::<DefaultHasher>::default().hash_one((&self.uid, self.version?)))
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        let index = self.labels.binary_search_by(|(candidate, _)| (**candidate).cmp(key)).ok()?;
        Some(&self.labels[index].1)
    }

    pub(crate) fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        self.labels.iter().map(|(key, value)| (&**key, &**value))
    }

    pub fn to_json(&self) -> String {
        let mut text = String::with_capacity(self.size);
        self.json.view().write(&mut text);
        text
    }

    pub(crate) fn equals_json(&self, text: &str) -> bool {
        json::is_same(self.json.view(), View::Text(text))
    }

    pub fn select(&self, paths: &Paths) -> String {
        paths.select(self.json.view())
    }

    /// Whether a reader of `paths` must hear of the step from `self` to `next`.
    pub fn differs(&self, next: &Self, paths: &Paths) -> bool {
        if self.uid != next.uid || self.deleting != next.deleting {
            return true;
        }
        match (self.version, next.version) {
            (Some(old), Some(new)) if paths.is_whole() && old != new => true,
            _ => self.select(paths) != next.select(paths),
        }
    }

    #[cfg(test)]
    pub(crate) fn of(value: serde_json::Value) -> Self {
        Self::parse(&value.to_string(), &Kind::new("v1", "Thing")).unwrap()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cache_drops_managed_fields_and_changes_nothing_else() {
        let text = r#"{"metadata":{"name":"a","managedFields":[{}],"x":null},"n":[1.0,9223372036854775808]}"#;
        let kind = Kind::new("v1", "Thing");
        assert_eq!(
            Object::parse(text, &kind).unwrap().to_json(),
            r#"{"apiVersion":"v1","kind":"Thing","metadata":{"name":"a","x":null},"n":[1.0,9223372036854775808]}"#
        );
        assert!(Object::parse_whole(text, &kind).unwrap().to_json().contains("managedFields"));
    }
}
