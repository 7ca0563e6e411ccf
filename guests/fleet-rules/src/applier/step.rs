//! One manifest on its way to the member: which object it names, and what to write.

use std::collections::BTreeSet;

use serde_json::Value;
use wasmfleet_sdk::{Api, Cluster, Error, Result};

use crate::ResourceId;
use crate::member::server_side::ServerSide;
use crate::member::update::Update;
use crate::work::WorkId;

#[derive(Debug, PartialEq)]
pub enum Plan {
    /// Holds the live object, which is left unchanged.
    Keep(Value),
    Create(Value),
    Update(Box<Update>),
    Apply(Box<ServerSide>),
}

pub struct Step {
    pub id: WorkId,
    pub plan: Result<(Api<Value>, Plan)>,
    /// What no message about it may show.
    pub secret_values: Vec<String>,
}

impl Step {
    pub fn writes(&self) -> bool {
        matches!(&self.plan, Ok((_, plan)) if !matches!(plan, Plan::Keep(_)))
    }
}

/// Why a manifest names no object of its own.
pub enum Unusable {
    Unreadable(Error),
    GeneratedName,
    Duplicate,
}

impl From<Unusable> for Error {
    fn from(unusable: Unusable) -> Self {
        match unusable {
            Unusable::Unreadable(error) => error,
            Unusable::GeneratedName => Self::new("it has a generateName and no name"),
            Unusable::Duplicate => Self::new("an earlier manifest of this Work is the same object"),
        }
    }
}

/// Identifies a Work's manifests in their order.
#[derive(Default)]
pub struct Identifier {
    seen: BTreeSet<[String; 4]>,
}

impl Identifier {
    /// Fills in `id` as far as it gets.
    pub fn identify(&mut self, manifest: &Value, id: &mut WorkId) -> Result<(), Unusable> {
        let object = ResourceId::of(manifest);
        let has_name = !object.name.is_empty() || manifest["metadata"]["generateName"].is_string();
        if object.version.is_empty() || object.kind.is_empty() || !has_name {
            let cause = format!("manifest {} lacks its apiVersion, kind or name", id.ordinal);
            return Err(Unusable::Unreadable(Error::new(cause)));
        }
        let ResourceId { group, version, kind, name, namespace } = object.clone();
        *id = WorkId { group, version, kind, name, namespace, ..id.clone() };

        let served = Cluster::Local.resolve(&object.api_version(), &object.kind).map_err(Unusable::Unreadable)?;
        if served.namespaced == object.namespace.is_empty() {
            // It names no object as it stands, and might mean any that is on record.
            *id = WorkId { ordinal: id.ordinal, ..Default::default() };
            let fault =
                if served.namespaced { "needs a namespace" } else { "is cluster-scoped and takes no namespace" };
            return Err(Unusable::Unreadable(Error::new(format!("manifest {}: {object} {fault}", id.ordinal))));
        }
        id.resource = served.plural;
        if object.name.is_empty() {
            return Err(Unusable::GeneratedName);
        }
        if !self.seen.insert(id.identity().map(Into::into)) {
            return Err(Unusable::Duplicate);
        }
        Ok(())
    }
}
