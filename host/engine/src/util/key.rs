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

/// Some of a Module's keys, by a percentage.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Share {
    All,
    First(u8),
    /// All that [`Self::First`] lacks.
    Rest(u8),
}

impl Share {
    /// It goes by the object's name alone, so that every replica agrees, and so that one revision has an object even
    /// if a controller has been renamed.
    pub fn has(self, key: &Key) -> bool {
        let percentile = || {
            let digest = wasmfleet_sandbox::digest(key.object.to_string().as_bytes());
            u32::from_str_radix(&digest[digest.len() - 8..], 16).expect("a digest is hexadecimal") % 100
        };
        match self {
            Self::All => true,
            Self::First(percent) => percentile() < percent.into(),
            Self::Rest(percent) => percentile() >= percent.into(),
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_is_near_its_size_holds_every_smaller_one_and_has_no_key_of_its_rest() {
        let keys: Vec<_> = (0..2000).map(|number| Key::of_thing(&format!("app-{number}"))).collect();
        let count = |percent| keys.iter().filter(|key| Share::First(percent).has(key)).count();
        assert!((70..130).contains(&count(5)) && (900..1100).contains(&count(50)), "{:?}", [count(5), count(50)]);
        assert!(keys.iter().all(|key| Share::First(5).has(key) != Share::Rest(5).has(key)));
        assert!(keys.iter().all(|key| !Share::First(5).has(key) || Share::First(50).has(key)));
    }
}
