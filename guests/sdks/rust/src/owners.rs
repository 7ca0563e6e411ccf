//! Owner references, by which the garbage collector removes an object along with its owner.

use crate::{MetaExt, ObjectMeta, OwnerReference, Resource};

/// A plain reference to `owner`.
pub fn reference<K: Resource>(owner: &K) -> OwnerReference {
    OwnerReference {
        api_version: K::API_VERSION.into(),
        kind: K::KIND.into(),
        name: owner.meta().name().into(),
        uid: owner.meta().uid().into(),
        controller: None,
        block_owner_deletion: None,
    }
}

/// A reference that makes `owner` the controller, and that a foreground deletion of it waits for.
pub fn controller<K: Resource>(owner: &K) -> OwnerReference {
    OwnerReference { controller: Some(true), block_owner_deletion: Some(true), ..reference(owner) }
}

/// The reference to the object's controller, if it has one.
pub fn controller_of(object: &ObjectMeta) -> Option<&OwnerReference> {
    object.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))
}
