//! A kind as a value, for code that serves several kinds of the same shape.

use serde::de::DeserializeOwned;
use wasmfleet_sdk::{Api, Controller, MetaExt, Next, ObjectMeta, OwnerReference, Permission, Request, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Kind {
    pub api_version: &'static str,
    pub name: &'static str,
    pub plural: &'static str,
}

impl Kind {
    pub const fn new(api_version: &'static str, name: &'static str, plural: &'static str) -> Self {
        Self { api_version, name, plural }
    }

    pub fn group(self) -> &'static str {
        crate::split_api_version(self.api_version).0
    }

    pub fn api<K>(self, namespace: Option<&str>) -> Api<K> {
        Api::of_kind(self.api_version, self.name).within(namespace)
    }

    pub fn permission(self, verbs: &[&str]) -> Permission {
        Permission::to_resources(self.group(), &[self.plural], verbs)
    }

    pub fn controller<'a, K: DeserializeOwned>(
        self,
        name: &str,
        reconcile: impl Fn(Request<K>) -> Result<Next> + 'a,
    ) -> Controller<'a> {
        Controller::of_kind(name, self.api_version, self.name, reconcile)
    }

    /// A plain owner reference to an object of this kind.
    pub fn reference(self, owner: &ObjectMeta) -> OwnerReference {
        OwnerReference {
            api_version: self.api_version.into(),
            kind: self.name.into(),
            name: owner.name().into(),
            uid: owner.uid().into(),
            ..Default::default()
        }
    }

    pub fn is_kind_of(self, owner: &OwnerReference) -> bool {
        owner.kind == self.name && crate::split_api_version(&owner.api_version).0 == self.group()
    }
}
