//! What each controller of a revision watches.

use std::sync::Arc;

use wasmfleet_clusters::{Error, Resource};

use super::{Controller, Description};
use crate::api::{Action, Place};
use crate::grant::{Grant, Permission};
use crate::util::key::{ControllerId, Key};

/// One controller's primary kind in one namespace, or in all.
#[derive(Clone)]
pub(crate) struct Primary {
    pub id: Arc<ControllerId>,
    /// The controller's place in the revision's description.
    pub index: usize,
    pub namespace: Option<String>,
}

/// The worst is last.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum WatchHealth {
    Working,
    Starting,
    Failed(String),
}

impl Primary {
    pub fn all_of(description: &Description) -> Vec<Self> {
        let mut primaries = Vec::new();
        for (index, controller) in description.controllers.iter().enumerate() {
            let id = Arc::new(ControllerId {
                name: controller.name.clone(),
                cluster: controller.cluster.clone(),
                group: controller.primary.group().into(),
                kind: controller.primary.kind.clone(),
            });
            for namespace in namespaces(controller) {
                primaries.push(Self { id: id.clone(), index, namespace: namespace.map(Into::into) });
            }
        }
        primaries
    }

    pub fn covers(&self, key: &Key) -> bool {
        self.id.name == key.controller.name && self.covers_object_of(key)
    }

    /// Whether it watches the key's object, whatever its controller is named.
    pub fn covers_object_of(&self, key: &Key) -> bool {
        let (own, other) = (&self.id, &key.controller);
        (&own.cluster, &own.group, &own.kind) == (&other.cluster, &other.group, &other.kind)
            && (self.namespace.is_none() || self.namespace.as_deref() == key.object.namespace())
    }

    pub fn list_action<'a>(&'a self, resource: &'a Resource) -> Action<'a> {
        Action::new(Place::of(self.id.cluster.as_deref()), "list", resource, self.namespace.as_deref())
    }

    /// Whether the revision may see the key's object. A key can be left over from one with a wider grant.
    pub fn shows(&self, key: &Key, grant: &Grant, resource: &Resource) -> bool {
        grant.shows(&self.list_action(resource), key.object.namespace())
    }
}

/// A guest sees its primary objects without asking, so it needs the permission to list them all.
pub(crate) fn check_grant(
    controller: &Controller,
    resource: &Resource,
    check: impl Fn(Permission) -> Result<(), Error>,
) -> Result<(), Error> {
    let place = Place::of(controller.cluster.as_deref());
    for namespace in namespaces(controller) {
        resource.check_address(namespace, None, true)?;
        check(Permission::Action(Action::new(place, "list", resource, namespace)))?;
    }
    Ok(())
}

fn namespaces(controller: &Controller) -> Vec<Option<&str>> {
    match controller.namespaces.as_slice() {
        [] => vec![None],
        namespaces => namespaces.iter().map(|namespace| Some(namespace.as_str())).collect(),
    }
}
