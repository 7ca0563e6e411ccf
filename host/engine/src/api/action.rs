//! What a guest asks to do, and where.

use std::fmt;

use wasmfleet_clusters::Resource;

/// The cluster that a call goes to, as rules name it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Place<'a> {
    Local,
    Named(&'a str),
    /// Any cluster that is reached under this connection grant.
    Connection(&'a str),
}

impl<'a> Place<'a> {
    pub fn of(cluster: Option<&'a str>) -> Self {
        cluster.map_or(Self::Local, Self::Named)
    }
}

impl fmt::Display for Place<'_> {
    /// The text ends a sentence, so the local cluster, which is the usual case, prints nothing.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local => Ok(()),
            Self::Named(name) => write!(f, " on cluster {name}"),
            Self::Connection(name) => write!(f, " over connection {name}"),
        }
    }
}

/// One thing that a guest asks to do.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Action<'a> {
    pub place: Place<'a>,
    pub verb: &'a str,
    pub group: &'a str,
    pub resource: &'a str,
    pub subresource: Option<&'a str>,
    pub namespace: Option<&'a str>,
    pub name: Option<&'a str>,
}

impl<'a> Action<'a> {
    pub fn new(place: Place<'a>, verb: &'a str, resource: &'a Resource, namespace: Option<&'a str>) -> Self {
        Self {
            place,
            verb,
            group: resource.kind.group(),
            resource: &resource.plural,
            subresource: None,
            namespace,
            name: None,
        }
    }

    /// Whether it would reach the host's credentials or its Lease, were it in the host's namespace.
    pub fn is_sensitive(&self) -> bool {
        matches!(
            (self.group, self.resource, self.subresource),
            ("", "secrets", _) | ("", "serviceaccounts", Some("token")) | ("coordination.k8s.io", "leases", _)
        )
    }
}

impl fmt::Display for Action<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.resource)?;
        let group = Some(self.group).filter(|group| !group.is_empty());
        for (lead, part) in
            [(".", group), ("/", self.subresource), (" named ", self.name), (" in namespace ", self.namespace)]
        {
            if let Some(part) = part {
                write!(f, "{lead}{part}")?;
            }
        }
        self.place.fmt(f)
    }
}
