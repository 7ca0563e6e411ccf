//! The last step between a guest's request and its grant, a cluster or a service.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use wasmfleet_clusters::{Cluster, Kind, Reads, Result, Write, Written};
use wasmfleet_sandbox::{HttpRequest, HttpResponse, async_trait};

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

pub(crate) struct GuestRequest<'a> {
    pub request: &'a HttpRequest,
    /// The primary kind and the key of the reconcile that sends it. None in a review.
    pub sender: Option<(&'a Kind, &'a Key)>,
    /// Reads its credentials, and sends it to the real service.
    pub send: BoxFuture<'a, Result<HttpResponse>>,
}

/// A host uses [`Direct`]. `wasmfleet test` uses one that counts the requests and injects faults.
#[async_trait]
pub(crate) trait Interceptor: Send + Sync {
    fn authorize(&self, grant: &Grant, permission: Permission) -> Result<()>;

    /// Asked before a deletion. It fails unless the caches that were read were current.
    async fn confirm_reads(&self, reads: &Reads, timeout: Duration) -> Result<()>;

    async fn write(&self, write: GuestWrite<'_>) -> Result<Written>;

    async fn send(&self, request: GuestRequest<'_>) -> Result<HttpResponse>;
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

    async fn send(&self, request: GuestRequest<'_>) -> Result<HttpResponse> {
        request.send.await
    }
}
