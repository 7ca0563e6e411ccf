//! Live, typed access for the host's own objects and for the command line.

use std::sync::Arc;

use http::{HeaderValue, header};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::connection::Request;
use crate::live::{Form, Listing};
use crate::{
    Cluster, Deletion, Error, Kind, Mutation, Object, ObjectKey, Resource, Result, RunningWatch, Scope, Write,
};

/// One kind, in one namespace if it has any.
pub struct Objects {
    cluster: Arc<Cluster>,
    resource: Arc<Resource>,
    namespace: Option<String>,
    selector: String,
    is_fenced: bool,
}

impl Cluster {
    pub async fn objects(self: &Arc<Self>, api_version: &str, kind: &str, namespace: Option<&str>) -> Result<Objects> {
        let resource = self.resolve(&Kind::new(api_version, kind), None).await?;
        Ok(Objects {
            cluster: self.clone(),
            resource,
            namespace: namespace.map(str::to_owned),
            selector: String::new(),
            is_fenced: true,
        })
    }
}

impl Objects {
    /// For writes that a standby makes too.
    pub fn unfenced(self) -> Self {
        Self { is_fenced: false, ..self }
    }

    /// Its lists have only the objects with these labels.
    pub fn matching(self, selector: &str) -> Self {
        Self { selector: selector.into(), ..self }
    }

    pub fn resource(&self) -> &Arc<Resource> {
        &self.resource
    }

    pub async fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let key = ObjectKey::new(self.namespace.as_deref(), name);
        self.cluster.get_live(&self.resource, &key, None).await?.map(|text| self.decode(&text)).transpose()
    }

    pub async fn list<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        let objects = self.cluster.list_live(&self.resource, self.namespace.as_deref(), &self.selector, None).await?;
        objects.iter().map(|object| self.decode(&object.to_json())).collect()
    }

    /// What a cache of [`Self::watch`] would hold now.
    pub async fn list_objects(&self, form: Form) -> Result<Vec<Arc<Object>>> {
        let path = self.resource.path(self.namespace.as_deref(), None, None)?;
        let request_timeout = self.cluster.settings.request_timeout;
        let listing = Listing { path, labels: Some(&self.selector), fields: None, form, request_timeout };
        let listed =
            listing.run(&self.cluster.connection, |item| Object::to_cache(item, &self.resource.kind).map(Arc::new));
        Ok(listed.await?.0)
    }

    /// A watch for the caller alone. Unlike a shared one, it learns of the cluster's own writes only from the server.
    pub fn watch(&self, form: Form) -> RunningWatch {
        let cache = self.cluster.new_cache(&self.resource, Scope::new(self.namespace.as_deref(), None));
        self.cluster.start_watch(&self.resource, cache, &self.selector, form)
    }

    /// The server's own `Table` of the objects, as kubectl prints it, with each object in its row.
    pub async fn table<T: DeserializeOwned>(&self) -> Result<T> {
        self.list_as(&[("includeObject", "Object")], "application/json;as=Table;g=meta.k8s.io;v=v1").await
    }

    /// A list whose items have only their metadata.
    pub async fn list_metadata<T: DeserializeOwned>(&self) -> Result<T> {
        self.list_as(&[], "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1").await
    }

    async fn list_as<T: DeserializeOwned>(&self, parameters: &[(&str, &str)], form: &'static str) -> Result<T> {
        let path = self.resource.path(self.namespace.as_deref(), None, None)?;
        let selector = (!self.selector.is_empty()).then_some(("labelSelector", self.selector.as_str()));
        let query =
            form_urlencoded::Serializer::new(String::new()).extend_pairs(parameters).extend_pairs(selector).finish();
        let mut request = Request::get(
            if query.is_empty() { path } else { format!("{path}?{query}") },
            4 * self.cluster.settings.request_timeout,
        );
        request.headers.insert(header::ACCEPT, HeaderValue::from_static(form));
        self.decode(&String::from_utf8_lossy(self.cluster.connection.call(request).await?.body()))
    }

    /// With metadata that has a `uid` or a `resourceVersion`, an object that does not match is kept. That the object
    /// has gone already is no error.
    pub async fn delete(&self, metadata: &Value) -> Result<()> {
        let [name, uid, resource_version] =
            ["name", "uid", "resourceVersion"].map(|field| metadata[field].as_str().map(String::from));
        let deletion =
            Mutation::Delete(Deletion { uid, resource_version, grace_period_seconds: Some(0), ..Deletion::default() });
        self.send(self.write(name.as_deref(), deletion))
            .await
            .map(drop)
            .or_else(|error| if error.code() == Some(404) { Ok(()) } else { Err(error) })
    }

    pub async fn create(&self, object: &Value) -> Result<Value> {
        self.send(self.write(object["metadata"]["name"].as_str(), Mutation::Create(object.to_string()))).await
    }

    /// Returns whether the object is new. One that exists is left as it is.
    pub async fn create_if_absent(&self, object: &Value) -> Result<bool> {
        match self.create(object).await {
            Err(Error::Api(refusal)) if refusal.reason == "AlreadyExists" => Ok(false),
            result => result.map(|_| true),
        }
    }

    pub async fn replace(&self, object: &Value) -> Result<Value> {
        self.send(self.write(object["metadata"]["name"].as_str(), Mutation::Replace(object.to_string()))).await
    }

    pub async fn merge(&self, name: &str, patch: &Value) -> Result<Value> {
        self.send(self.write(Some(name), Mutation::MergePatch(patch.to_string()))).await
    }

    /// A write to adjust and then [`send`](Self::send).
    pub fn write(&self, name: Option<&str>, mutation: Mutation) -> Write {
        Write {
            is_fenced: self.is_fenced,
            ..Write::new(self.resource.clone(), self.namespace.as_deref(), name, mutation)
        }
    }

    pub async fn send(&self, write: Write) -> Result<Value> {
        self.cluster.write(&write, None).await?.object.map_or(Ok(Value::Null), |text| self.decode(&text))
    }

    fn decode<T: DeserializeOwned>(&self, text: &str) -> Result<T> {
        serde_json::from_str(text)
            .map_err(|error| Error::Other(format!("cannot read a {}: {error}", self.resource.kind)))
    }
}
