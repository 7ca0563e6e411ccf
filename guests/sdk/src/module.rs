use serde::{Deserialize, Serialize};

use crate::{Connection, Controller, Metric, Permission, Resource};

/// The config of a module that has no settings. It refuses any.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoConfig {}

/// All that a guest is: its controllers, and what they need.
#[derive(Default, Serialize)]
#[must_use]
pub struct Module<'a> {
    pub(crate) controllers: Vec<Controller<'a>>,
    permissions: Vec<Permission>,
    connections: Vec<Connection>,
    crds: Vec<&'a str>,
    metrics: Vec<Metric>,
    overview: Vec<serde_json::Value>,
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

    /// Carries a CustomResourceDefinition, as YAML or JSON, for the host to install.
    pub fn crd(mut self, manifest: &'a str) -> Self {
        self.crds.push(manifest);
        self
    }

    /// Has `wasmfleet status` show the objects of this kind, with its printer columns and their false conditions.
    pub fn overview<K: Resource>(mut self) -> Self {
        self.overview.push(serde_json::json!({"apiVersion": K::API_VERSION, "kind": K::KIND}));
        self
    }

    /// Declares a metric.
    pub fn metric(mut self, metric: Metric) -> Self {
        self.metrics.push(metric);
        self
    }
}
