//! Names of types, and the request paths made from them.

use std::fmt;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use crate::{Error, ObjectKey, Result};

const USUAL_PATH_BYTES: usize = 160;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Kind {
    pub api_version: String,
    pub kind: String,
}

impl Kind {
    pub fn new(api_version: impl Into<String>, kind: impl Into<String>) -> Self {
        Self { api_version: api_version.into(), kind: kind.into() }
    }

    /// Empty for the core group.
    pub fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.kind, self.api_version)
    }
}

/// A kind as one cluster serves it.
#[derive(Clone, Debug, PartialEq)]
pub struct Resource {
    pub kind: Kind,
    pub plural: String,
    pub namespaced: bool,
    /// Whether this is the best of the versions that serve this resource.
    pub preferred: bool,
    pub verbs: Vec<String>,
}

impl Resource {
    pub(crate) fn path(
        &self,
        namespace: Option<&str>,
        name: Option<&str>,
        subresource: Option<&str>,
    ) -> Result<String> {
        // Below a Namespace's own path lie all the objects in it, which must not be mistaken for its subresources. The
        // same goes for a kind of that name in any group.
        if let ("namespaces", Some(other)) = (self.plural.as_str(), subresource)
            && !matches!(other, "status" | "finalize")
        {
            return Err(Error::Invalid(format!("{other:?} is not a subresource of a Namespace")));
        }
        let mut path = String::with_capacity(USUAL_PATH_BYTES);
        path.extend([if self.kind.group().is_empty() { "/api/" } else { "/apis/" }, &self.kind.api_version]);
        if let Some(namespace) = namespace {
            path += "/namespaces/";
            path.extend(segment("namespace", namespace)?);
        }
        path.extend(["/", &self.plural]);
        for (what, text) in [("name", name), ("subresource", subresource)] {
            if let Some(text) = text {
                path.push('/');
                path.extend(segment(what, text)?);
            }
        }
        Ok(path)
    }

    /// Checks that an address fits this kind. Only a list may leave out the namespace of a namespaced kind.
    pub fn check_address(&self, namespace: Option<&str>, name: Option<&str>, is_list: bool) -> Result<()> {
        match (self.namespaced, namespace) {
            (false, Some(_)) => Err(Error::Invalid(format!("{} is cluster-scoped and takes no namespace", self.kind))),
            (true, None) if !is_list => Err(Error::Invalid(format!("{} needs a namespace", self.kind))),
            _ => self.path(namespace, name, None).map(drop),
        }
    }
}

/// One path segment. Anything that could address another object than the one named is refused.
fn segment<'a>(what: &str, text: &'a str) -> Result<PercentEncode<'a>> {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b':');
    if matches!(text, "" | "." | "..") || text.contains(['/', '%']) {
        return Err(Error::Invalid(format!("{text:?} is not a valid {what}")));
    }
    Ok(utf8_percent_encode(text, ESCAPED))
}

pub(crate) fn with_query<'a>(path: &str, pairs: impl IntoIterator<Item = (&'a str, Option<&'a str>)>) -> String {
    let given = pairs.into_iter().filter_map(|(key, value)| Some((key, value.filter(|value| !value.is_empty())?)));
    match form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish() {
        query if query.is_empty() => path.to_owned(),
        query => format!("{path}?{query}"),
    }
}

/// The part of a kind that one watch covers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Scope {
    pub namespace: Option<String>,
    pub name: Option<String>,
}

impl Scope {
    pub fn new(namespace: Option<&str>, name: Option<&str>) -> Self {
        Self { namespace: namespace.map(str::to_owned), name: name.map(str::to_owned) }
    }

    pub(crate) fn of_object(key: &ObjectKey) -> Self {
        Self::new(key.namespace(), Some(key.name()))
    }

    /// The other scopes that cover this one, up to the whole cluster.
    pub(crate) fn wider(&self) -> impl Iterator<Item = Self> {
        let namespace = self.name.as_ref().and(self.namespace.as_deref()).map(|it| Self::new(Some(it), None));
        namespace.into_iter().chain((*self != Self::default()).then(Self::default))
    }

    pub fn field_selector(&self) -> Option<String> {
        let escape = |name: &String| name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        self.name.as_ref().map(|name| format!("metadata.name={}", escape(name)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn roles() -> Resource {
        let kind = Kind::new("rbac.authorization.k8s.io/v1", "Role");
        Resource { kind, plural: "roles".into(), namespaced: true, preferred: true, verbs: vec![] }
    }

    #[test]
    fn a_namespaces_contents_are_not_its_subresources() {
        let namespaces = Resource { kind: Kind::new("v1", "Namespace"), plural: "namespaces".into(), ..roles() };
        assert!(namespaces.path(None, Some("ns"), Some("secrets")).is_err());
        assert!(namespaces.path(None, Some("ns"), Some("status")).is_ok());
        assert!(Resource { plural: "namespaces".into(), ..roles() }.path(None, Some("ns"), Some("roles")).is_err());
    }

    #[test]
    fn a_name_cannot_leave_its_path_segment() {
        for name in ["", ".", "..", "a/b", "a%2Fb"] {
            assert!(roles().path(Some("ns"), Some(name), None).is_err(), "{name:?}");
            assert!(roles().path(Some(name), Some("a"), None).is_err(), "{name:?}");
        }
        assert_eq!(
            roles().path(Some("ns"), Some("system:a b?c#d"), None).unwrap(),
            "/apis/rbac.authorization.k8s.io/v1/namespaces/ns/roles/system:a%20b%3Fc%23d"
        );
    }
}
