use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Result;
use crate::error::decode;
pub use crate::host::read::{ApiResource, Discovery};
pub use crate::host::types::Cluster;
use crate::host::{points, read, types};

impl Cluster {
    /// A cluster named by the host's `--cluster` flag.
    pub fn named(name: impl Into<String>) -> Self {
        Self::Named(name.into())
    }

    /// The kinds that it serves. The key is woken when they change.
    pub fn discover(&self) -> Result<Discovery> {
        Ok(read::discover(self)?)
    }

    /// How it serves one kind.
    pub fn resolve(&self, api_version: &str, kind: &str) -> Result<ApiResource> {
        Ok(read::resolve(self, &types::Kind { api_version: api_version.into(), kind: kind.into() })?)
    }

    /// The HTTP status and body of a path such as `/version`.
    pub fn probe(&self, path: &str, timeout: Duration) -> Result<(u16, String)> {
        let response = read::probe(self, path, timeout.as_millis().try_into().unwrap_or(u32::MAX))?;
        Ok((response.status, response.body))
    }
}

/// Passes `object` through the policies attached to `point`. After an error, leave things as they are.
pub fn consult<T: Serialize + DeserializeOwned>(point: &str, object: &T, context: &impl Serialize) -> Result<T> {
    decode(&points::consult(point, &serde_json::to_string(object)?, &serde_json::to_string(context)?)?)
}
