use std::marker::PhantomData;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::decode::decode;
use crate::host::read::{self, Mode, Query};
use crate::host::types::Kind;
use crate::{Cluster, Context, Resource, Result, View};

/// One kind on one cluster, to read and write. Reads are tracked unless you say otherwise.
pub struct Api<K> {
    pub(crate) query: Query,
    pub(crate) field_manager: Option<String>,
    kind: PhantomData<K>,
}

impl<K> Clone for Api<K> {
    fn clone(&self) -> Self {
        Self { query: self.query.clone(), field_manager: self.field_manager.clone(), kind: PhantomData }
    }
}

impl<K: Resource> Api<K> {
    /// A cluster-scoped kind, or a namespaced one across all namespaces.
    pub fn all() -> Self {
        Self::of_kind(K::API_VERSION, K::KIND)
    }

    /// A kind in one namespace.
    pub fn namespaced(namespace: &str) -> Self {
        Self::all().within(Some(namespace))
    }
}

impl Api<Value> {
    /// A kind that is only known at run time.
    pub fn untyped(api_version: &str, kind: &str) -> Self {
        Self::of_kind(api_version, kind)
    }
}

impl<K> Api<K> {
    /// A kind that is only known at run time, read as `K`. Kinds of the same shape can share a type this way.
    pub fn of_kind(api_version: &str, kind: &str) -> Self {
        let kind = Kind { api_version: api_version.into(), kind: kind.into() };
        let query = Query {
            cluster: Cluster::Local,
            kind,
            namespace: None,
            fields: vec![],
            wake_on: None,
            mode: Mode::Tracked,
            options: None,
        };
        Self { query, field_manager: None, kind: PhantomData }
    }

    /// The same kind in this namespace, or in none.
    pub fn within(mut self, namespace: Option<&str>) -> Self {
        self.query.namespace = namespace.map(Into::into);
        self
    }

    /// Lists cover these namespaces, as one read. It replaces [`Self::within`].
    pub fn within_each<'a>(self, namespaces: impl IntoIterator<Item = &'a str>) -> Self {
        self.within(None).with_option("namespaces", namespaces.into_iter().collect())
    }

    fn with_option(mut self, name: &str, value: Value) -> Self {
        let given = self.query.options.as_deref().and_then(|options| serde_json::from_str(options).ok());
        let mut options: Map<_, _> = given.unwrap_or_default();
        options.insert(name.into(), value);
        self.query.options = Some(Value::Object(options).to_string());
        self
    }

    /// The same kind on another cluster.
    pub fn on(mut self, cluster: &Cluster) -> Self {
        self.query.cluster = cluster.clone();
        self
    }

    /// Reads ask the API server, and trigger no reconcile. Use this to confirm the cause of a deletion.
    pub fn live(mut self) -> Self {
        self.query.mode = Mode::Live;
        self
    }

    /// As [`Self::live`], for lists of the objects that match a field selector, such as `metadata.name=web`.
    pub fn live_where(self, field_selector: &str) -> Self {
        self.with_option("fieldSelector", field_selector.into()).live()
    }

    /// Reads come from the cache, and trigger no reconcile.
    pub fn cached(mut self) -> Self {
        self.query.mode = Mode::Cached;
        self
    }

    /// Only changes at these JSON pointers enqueue the key, beside objects that come, go or start terminating.
    pub fn wake_on(mut self, pointers: &[&str]) -> Self {
        self.query.wake_on = Some(pointers.iter().map(ToString::to_string).collect());
        self
    }

    /// Writes are made under this field manager, and not under the Module's name.
    pub fn managed_by(mut self, field_manager: &str) -> Self {
        self.field_manager = Some(field_manager.into());
        self
    }

    /// Some fields of one object, if it exists.
    pub fn get_view<V: View>(&self, name: &str) -> Result<Option<V>> {
        self.get_fields(name, V::FIELDS)
    }

    /// Some fields of the objects that match a selector in the syntax of `kubectl -l`.
    pub fn list_view<V: View>(&self, selector: &str) -> Result<Vec<V>> {
        self.list_fields(selector, V::FIELDS)
    }

    fn get_fields<T: DeserializeOwned>(&self, name: &str, fields: &[&str]) -> Result<Option<T>> {
        read::get(&self.with_fields(fields), name)?.map(|json| self.decode(&json)).transpose()
    }

    fn list_fields<T: DeserializeOwned>(&self, selector: &str, fields: &[&str]) -> Result<Vec<T>> {
        read::list(&self.with_fields(fields), selector)?.iter().map(|json| self.decode(json)).collect()
    }

    fn with_fields(&self, fields: &[&str]) -> Query {
        Query { fields: fields.iter().map(ToString::to_string).collect(), ..self.query.clone() }
    }

    fn decode<T: DeserializeOwned>(&self, json: &str) -> Result<T> {
        decode(json).context(format_args!("cannot read a {}", self.query.kind.kind))
    }
}

impl<K: DeserializeOwned> Api<K> {
    /// One object, if it exists.
    pub fn get(&self, name: &str) -> Result<Option<K>> {
        self.get_fields(name, &[])
    }

    /// The objects that match a selector in the syntax of `kubectl -l`, by namespace and name. `""` matches all.
    pub fn list(&self, selector: &str) -> Result<Vec<K>> {
        self.list_fields(selector, &[])
    }
}
