use serde::Serialize;

use crate::Resource;

/// Something that a module needs. `wasmfleet deploy` shows it to the user, and copies it into the Module.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[must_use]
pub struct Permission {
    #[serde(skip_serializing_if = "Option::is_none")]
    cluster: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    connection: Option<String>,
    namespaces: Vec<String>,
    api_groups: Vec<String>,
    resources: Vec<String>,
    resource_names: Vec<String>,
    #[serde(rename = "nonResourceURLs")]
    non_resource_urls: Vec<String>,
    points: Vec<String>,
    verbs: Vec<String>,
}

fn owned(texts: &[&str]) -> Vec<String> {
    texts.iter().map(ToString::to_string).collect()
}

impl Permission {
    /// RBAC's verbs on one kind. `get` and `list` imply the watch, and a controller needs `list` on its primary kind.
    pub fn to<K: Resource>(verbs: &[&str]) -> Self {
        Self::to_resources(K::API_VERSION.split_once('/').map_or("", |(group, _)| group), &[K::PLURAL], verbs)
    }

    /// RBAC's verbs on resources by their plural names. `*` stands for any group or resource.
    pub fn to_resources(group: &str, resources: &[&str], verbs: &[&str]) -> Self {
        Self { api_groups: owned(&[group]), resources: owned(resources), verbs: owned(verbs), ..Self::default() }
    }

    /// For [`Api::replace_status`](crate::Api::replace_status).
    pub fn to_replace_status<K: Resource>() -> Self {
        Self::to::<K>(&["update"]).subresource("status")
    }

    /// Events about cluster-scoped objects go to the namespace `default`.
    pub fn to_post_events() -> Self {
        Self::to_resources("", &["events"], &["create"])
    }

    /// For [`Cluster::probe`](crate::Cluster::probe).
    pub fn to_probe(paths: &[&str]) -> Self {
        Self { non_resource_urls: owned(paths), verbs: owned(&["get"]), ..Self::default() }
    }

    /// For [`consult`](crate::points::consult).
    pub fn to_consult(points: &[&str]) -> Self {
        Self { points: owned(points), ..Self::default() }
    }

    /// On a subresource, and not on the resource itself.
    pub fn subresource(self, name: &str) -> Self {
        Self { resources: self.resources.iter().map(|resource| format!("{resource}/{name}")).collect(), ..self }
    }

    /// Only in this namespace, and in those of other calls.
    pub fn in_namespace(mut self, namespace: &str) -> Self {
        self.namespaces.push(namespace.into());
        self
    }

    /// Only on the object of this name, and on those of other calls.
    pub fn named(mut self, name: &str) -> Self {
        self.resource_names.push(name.into());
        self
    }

    /// On a cluster named by the host's `--cluster` flag, and not on the host's own.
    pub fn on_cluster(self, name: &str) -> Self {
        Self { cluster: Some(name.into()), ..self }
    }

    /// On every cluster that is reached under the [`Connection`] of this name.
    pub fn over_connection(self, name: &str) -> Self {
        Self { connection: Some(name.into()), ..self }
    }
}

/// Lets the host make connections to remote clusters from Secrets, which the guest never sees.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[must_use]
pub struct Connection {
    name: String,
    namespaces: Vec<String>,
    secret_names: Vec<String>,
    keys: Vec<String>,
    servers: Vec<String>,
    allow_insecure: bool,
}

impl Connection {
    /// From these keys of any Secret outside the host's namespace, to servers such as `https://*.example.com:6443`.
    pub fn new(name: &str, keys: &[&str], servers: &[&str]) -> Self {
        Self { name: name.into(), keys: owned(keys), servers: owned(servers), ..Self::default() }
    }

    /// Only from Secrets in this namespace, and in those of other calls.
    pub fn in_namespace(mut self, namespace: &str) -> Self {
        self.namespaces.push(namespace.into());
        self
    }

    /// Only from the Secret of this name, and from those of other calls.
    pub fn secret_named(mut self, name: &str) -> Self {
        self.secret_names.push(name.into());
        self
    }

    /// Also with TLS checks off, or over plain HTTP.
    pub fn allow_insecure(self) -> Self {
        Self { allow_insecure: true, ..self }
    }
}
