//! The last step between a guest's request and its grant or a cluster.

use std::sync::Arc;
use std::time::Duration;

use wasmfleet_clusters::{Cluster, Kind, Reads, Result, Write, Written};
use wasmfleet_sandbox::async_trait;

use crate::grant::{Grant, Permission};
use crate::util::key::Key;

pub(crate) struct GuestWrite<'a> {
    pub cluster: &'a Arc<Cluster>,
    pub write: &'a Write,
    /// The reads, the key and the primary kind of the reconcile that sends it.
    pub reads: &'a Reads,
    pub key: &'a Key,
    pub primary: &'a Kind,
}

/// A host uses [`Direct`]. `wasmfleet test` uses one that counts the requests and injects faults.
#[async_trait]
pub(crate) trait Interceptor: Send + Sync {
    fn authorize(&self, grant: &Grant, permission: Permission) -> Result<()>;

    /// Asked before a deletion. It fails unless the caches that were read were current.
    async fn confirm_reads(&self, reads: &Reads, timeout: Duration) -> Result<()>;

    async fn write(&self, write: GuestWrite<'_>) -> Result<Written>;
}

pub(super) struct Direct;

#[async_trait]
impl Interceptor for Direct {
    fn authorize(&self, grant: &Grant, permission: Permission) -> Result<()> {
        grant.check(permission)
    }

    async fn confirm_reads(&self, reads: &Reads, timeout: Duration) -> Result<()> {
        reads.confirm_current(timeout).await
    }

    async fn write(&self, write: GuestWrite<'_>) -> Result<Written> {
        write.cluster.write(write.write, Some(write.reads)).await
    }
}
