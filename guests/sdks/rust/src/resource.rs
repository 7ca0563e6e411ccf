use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::ObjectMeta;

/// A Kubernetes kind. Every k8s-openapi type is one, and [`resource!`](crate::resource) makes one of your own.
pub trait Resource: Serialize + DeserializeOwned {
    /// Such as `apps/v1`.
    const API_VERSION: &'static str;
    /// Such as `Deployment`.
    const KIND: &'static str;
    /// Such as `deployments`.
    const PLURAL: &'static str;

    /// The object's `metadata`.
    fn meta(&self) -> &ObjectMeta;
    /// The object's `metadata`, to change.
    fn meta_mut(&mut self) -> &mut ObjectMeta;
}

impl<K: k8s_openapi::Metadata<Ty = ObjectMeta> + Serialize + DeserializeOwned> Resource for K {
    const API_VERSION: &'static str = <K as k8s_openapi::Resource>::API_VERSION;
    const KIND: &'static str = <K as k8s_openapi::Resource>::KIND;
    const PLURAL: &'static str = K::URL_PATH_SEGMENT;

    fn meta(&self) -> &ObjectMeta {
        self.metadata()
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.metadata_mut()
    }
}

/// Makes a struct with a `metadata` field a [`Resource`] of the same name. It needs no `apiVersion` or `kind` fields.
///
/// A replace erases the fields that the struct lacks, so give it all of them or write patches.
///
/// ```
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct Widget {
///     metadata: wasmfleet_sdk::ObjectMeta,
///     spec: serde_json::Value,
/// }
/// wasmfleet_sdk::resource!(Widget, "example.com/v1", "widgets");
/// ```
#[macro_export]
macro_rules! resource {
    ($kind:ident, $api_version:expr, $plural:expr) => {
        impl $crate::Resource for $kind {
            const API_VERSION: &'static str = $api_version;
            const KIND: &'static str = stringify!($kind);
            const PLURAL: &'static str = $plural;

            fn meta(&self) -> &$crate::ObjectMeta {
                &self.metadata
            }

            fn meta_mut(&mut self) -> &mut $crate::ObjectMeta {
                &mut self.metadata
            }
        }
    };
}

/// Some fields of an object. Only they cross the boundary, and only their changes enqueue the key.
///
/// A view is a type of its own so that it cannot be written back in place of the whole object.
pub trait View: DeserializeOwned {
    /// JSON pointers, in which `*` stands for every item. Name, namespace, uid, `resourceVersion` and
    /// `deletionTimestamp` always come along.
    const FIELDS: &'static [&'static str];
}

/// A view of any object's labels, finalizers and owners.
#[derive(Clone, Debug, Deserialize)]
pub struct Metadata {
    /// Without annotations.
    pub metadata: ObjectMeta,
}

impl View for Metadata {
    const FIELDS: &'static [&'static str] = &["/metadata/labels", "/metadata/finalizers", "/metadata/ownerReferences"];
}

/// Reads `metadata` without the `Option`s. What is absent is empty.
#[allow(missing_docs, reason = "each is named after its field")]
pub trait MetaExt {
    fn name(&self) -> &str;
    fn namespace(&self) -> &str;
    fn uid(&self) -> &str;
    fn labels(&self) -> &BTreeMap<String, String>;
    fn label(&self, key: &str) -> Option<&str>;
    fn annotation(&self, key: &str) -> Option<&str>;
    fn has_finalizer(&self, name: &str) -> bool;
    fn is_deleting(&self) -> bool;
}

impl MetaExt for ObjectMeta {
    fn name(&self) -> &str {
        self.name.as_deref().unwrap_or_default()
    }

    fn namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or_default()
    }

    fn uid(&self) -> &str {
        self.uid.as_deref().unwrap_or_default()
    }

    fn labels(&self) -> &BTreeMap<String, String> {
        const NONE: &BTreeMap<String, String> = &BTreeMap::new();
        self.labels.as_ref().unwrap_or(NONE)
    }

    fn label(&self, key: &str) -> Option<&str> {
        self.labels().get(key).map(String::as_str)
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.as_ref()?.get(key).map(String::as_str)
    }

    fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers.iter().flatten().any(|finalizer| finalizer == name)
    }

    fn is_deleting(&self) -> bool {
        self.deletion_timestamp.is_some()
    }
}
