use serde::{Deserialize, Serialize, Serializer};

use crate::{Attachment, Connection, Controller, Metric, Permission, Policy, Resource, http};

/// The config of a module that has no settings. It refuses any.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoConfig {}

/// All that a guest is: its controllers and policies, and what they need.
#[derive(Default, Serialize)]
#[must_use]
pub struct Module<'a> {
    pub(crate) controllers: Vec<Controller<'a>>,
    pub(crate) policies: Vec<Policy<'a>>,
    attachments: Vec<Attachment>,
    #[serde(serialize_with = "parsed")]
    points: Vec<&'a str>,
    permissions: Vec<Permission>,
    connections: Vec<Connection>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    http: Vec<http::Rule>,
    crds: Vec<&'a str>,
    metrics: Vec<Metric>,
    overview: Vec<serde_json::Value>,
}

/// This work is done only when the module is described, so that a reconcile does not pay for it.
fn parsed<S: Serializer>(texts: &[&str], serializer: S) -> Result<S::Ok, S::Error> {
    let values = texts.iter().map(|text| serde_json::from_str(text)).collect::<Result<Vec<serde_json::Value>, _>>();
    values.map_err(serde::ser::Error::custom)?.serialize(serializer)
}

impl<'a> Module<'a> {
    /// An empty module.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a controller.
    pub fn controller(mut self, controller: Controller<'a>) -> Self {
        self.controllers.push(controller);
        self
    }

    /// Adds a policy, and asks for its attachments.
    pub fn policy(mut self, mut policy: Policy<'a>) -> Self {
        self.attachments.append(&mut policy.attachments);
        self.policies.push(policy);
        self
    }

    /// Opens a point for its controllers to [`consult`](crate::points::consult). It is JSON, with the fields of `point`
    /// in the WIT's `schemas.json`.
    pub fn point(mut self, declaration: &'a str) -> Self {
        self.points.push(declaration);
        self
    }

    /// Asks for a permission.
    pub fn permit(mut self, permission: Permission) -> Self {
        self.permissions.push(permission);
        self
    }

    /// Asks for a connection grant.
    pub fn connection(mut self, connection: Connection) -> Self {
        self.connections.push(connection);
        self
    }

    /// Asks to send HTTP requests.
    pub fn http(mut self, rule: http::Rule) -> Self {
        self.http.push(rule);
        self
    }

    /// Carries a CustomResourceDefinition, as YAML or JSON, for the host to install.
    pub fn crd(mut self, manifest: &'a str) -> Self {
        self.crds.push(manifest);
        self
    }

    /// Has `wasmfleet status` show the objects of this kind, with its printer columns, the conditions that do not
    /// hold, whatever follows `Warning: ` in the message of one that does, and the annotation `wasmfleet.dev/warning`.
    pub fn overview<K: Resource>(self) -> Self {
        self.overview_of_kind(K::API_VERSION, K::KIND)
    }

    /// As [`Self::overview`], for a kind that has no type of its own.
    pub fn overview_of_kind(mut self, api_version: &str, kind: &str) -> Self {
        self.overview.push(serde_json::json!({"apiVersion": api_version, "kind": kind}));
        self
    }

    /// Declares a metric.
    pub fn metric(mut self, metric: Metric) -> Self {
        self.metrics.push(metric);
        self
    }
}
