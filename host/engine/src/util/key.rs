//! What a work queue holds: one object, as one controller sees it.

use std::fmt;
use std::sync::Arc;

use wasmfleet_clusters::ObjectKey;

/// Two revisions' controllers with the same id are the same controller, and share their keys.
#[derive(Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct ControllerId {
    pub name: String,
    pub cluster: Option<String>,
    /// The version is left out, since an object is the same at each.
    pub group: String,
    pub kind: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Key {
    pub controller: Arc<ControllerId>,
    pub object: ObjectKey,
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.controller.name, self.object)
    }
}

impl AsRef<ObjectKey> for Key {
    fn as_ref(&self) -> &ObjectKey {
        &self.object
    }
}

#[cfg(test)]
impl Key {
    /// The key of a cluster-scoped Thing, in a controller that is named `c`.
    pub fn of_thing(name: &str) -> Self {
        let controller = ControllerId { name: "c".into(), cluster: None, group: String::new(), kind: "Thing".into() };
        Self { controller: Arc::new(controller), object: ObjectKey::new(None, name) }
    }
}
