use std::time::Duration;

pub use wasmtime_wasi::async_trait;

use crate::abi::{
    ApiResource, Cluster, Discovery, Error, Kind, Level, Operation, Policy, Query, Response, Subject, Written,
};
use crate::{HttpRequest, HttpResponse, Withheld};

/// What one call into a guest can reach. The methods are the WIT's imports, and are documented there.
///
/// A method's future is dropped when the call runs out of time.
#[async_trait]
pub trait Host: Send + Sync {
    async fn get(&self, query: Query, name: String) -> Result<Option<String>, Error>;
    async fn list(&self, query: Query, selector: String) -> Result<Vec<String>, Error>;
    async fn discover(&self, cluster: Cluster) -> Result<Discovery, Error>;
    async fn resolve(&self, cluster: Cluster, kind: Kind) -> Result<ApiResource, Error>;
    async fn probe(&self, cluster: Cluster, path: String, timeout_ms: u32) -> Result<Response, Error>;
    async fn submit(&self, operations: Vec<Operation>) -> Vec<Result<Written, Error>>;
    fn attached(&self, point: &str) -> Result<Vec<Policy>, Error>;
    async fn consult(&self, point: String, object: String, context: String) -> Result<String, Error>;
    async fn event(&self, subject: Subject, warning: bool, reason: String, message: String);
    fn log(&self, level: Level, message: &str, fields: &[(String, String)]);
    fn measure(&self, metric: &str, labels: &[String], value: f64);
    fn now(&self) -> u64;
    fn random(&self, bytes: &mut [u8]);

    /// A request of `wasi:http`. The guest will wait no longer than `timeout`.
    async fn send(&self, _: HttpRequest, _timeout: Option<Duration>) -> Result<Result<HttpResponse, Error>, Withheld> {
        Ok(Err(Error::Denied("only a reconcile or a review can send an HTTP request".into())))
    }

    /// What WASI's monotonic clock shows, given what it really does.
    fn stopwatch(&self, real_ms: u64) -> u64 {
        real_ms
    }

    /// Hears, as the call ends, how many bytes its memories and tables grew to.
    fn used_memory(&self, _bytes: usize) {}

    /// How long the call has so far been kept waiting for other calls. That does not count against its time limit.
    fn excused_time(&self) -> Duration {
        Duration::ZERO
    }
}
