//! The points that policies attach to, with the types of their objects and contexts, and how a controller asks at its
//! own.

mod fleet;

use k8s_openapi::api::authentication::v1::UserInfo;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::fleet::*;
use crate::Result;
use crate::decode::decode;
use crate::host::points;
pub use crate::host::points::Policy as Attached;

/// The API server's admission. The object is the one admitted, and the context an [`Admission`].
pub const ADMISSION: &str = "admission";
/// Before any module's write. The object is an [`Operation`], which cannot be changed, and the context a [`Writer`].
pub const WRITE: &str = "write";

/// The policies that [`consult`] would ask in this reconcile, whether they run or not.
pub fn attached(point: &str) -> Result<Vec<Attached>> {
    Ok(points::attached(point)?)
}

/// Passes `object` through the policies attached to `point`. After an error, leave things as they are.
pub fn consult<T: Serialize + DeserializeOwned>(point: &str, object: &T, context: &impl Serialize) -> Result<T> {
    decode(&points::consult(point, &serde_json::to_string(object)?, &serde_json::to_string(context)?)?)
}

/// The API server's AdmissionRequest.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct Admission {
    /// `CREATE`, `UPDATE`, `DELETE` or `CONNECT`.
    pub operation: String,
    /// What is asked for.
    pub resource: ApiName,
    /// Empty for the object itself.
    pub sub_resource: String,
    /// Empty for a cluster-scoped object, except that a Namespace has its own name here.
    pub namespace: String,
    /// Empty while it has yet to be generated.
    pub name: String,
    /// Who asks.
    pub user_info: UserInfo,
    /// Null for a creation.
    pub old_object: Value,
    /// Whether nothing will be stored.
    pub dry_run: bool,
}

/// A resource, as RBAC names it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ApiName {
    /// Empty for the core group.
    pub group: String,
    /// The plural.
    pub resource: String,
}

/// A write that a module is about to send.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Operation {
    /// `create`, `update`, `patch` or `delete`.
    pub verb: String,
    /// `create`, `replace`, `apply`, `mergePatch`, `strategicPatch`, `jsonPatch` or `delete`.
    pub change: String,
    /// A cluster named by the host's `--cluster` flag.
    pub cluster: Option<String>,
    /// One of the writing Module's connections. With neither, it is the host's own cluster.
    pub connection: Option<String>,
    /// The `apiVersion` of the object being written.
    pub api_version: String,
    /// The kind of the object being written.
    pub kind: String,
    /// Such as `status`.
    pub subresource: Option<String>,
    /// None for a cluster-scoped object.
    pub namespace: Option<String>,
    /// None while it has yet to be generated.
    pub name: Option<String>,
    /// Whether nothing will be stored.
    pub dry_run: bool,
    /// The object, the patch, or the DeleteOptions.
    pub body: Value,
}

/// The reconcile that writes.
#[derive(Clone, Debug, Default, Deserialize)]
#[non_exhaustive]
pub struct Writer {
    /// The Module's name.
    pub module: String,
    /// One of its controllers.
    pub controller: String,
    /// The namespace of the object being reconciled.
    pub namespace: Option<String>,
    /// The name of the object being reconciled.
    pub name: String,
}
