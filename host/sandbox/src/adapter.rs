//! Version 0.1 of the WIT, bound to a [`crate::Host`].

use wasmtime::component::{HasSelf, Linker};
use wasmtime::{Engine, Result};

use self::abi::*;
pub(crate) use self::generated::exports::wasmfleet::guest::{module, reconciler, reviewer};
use self::generated::wasmfleet::guest::{points, read, report, system, types, write};
use crate::guest::State;

const MOST_RANDOM_BYTES: u32 = 1 << 20;

mod generated {
    wasmtime::component::bindgen!({
        path: "../../wit",
        world: "controller-and-policy",
        imports: { default: async, "wasmfleet:guest/system.random": async | trappable },
        exports: { default: async },
        additional_derives: [Clone, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize],
    });
}

/// The values that cross the boundary.
pub mod abi {
    pub use super::generated::exports::wasmfleet::guest::reconciler::{Failure, Request, Success};
    pub use super::generated::exports::wasmfleet::guest::reviewer::{Request as Review, Verdict};
    pub use super::generated::wasmfleet::guest::points::Policy;
    pub use super::generated::wasmfleet::guest::read::{ApiResource, Discovery, Mode, Query, Response};
    pub use super::generated::wasmfleet::guest::report::{Level, Subject};
    pub use super::generated::wasmfleet::guest::types::{ApiError, Cluster, Endpoint, Error, Kind, SecretKey};
    pub use super::generated::wasmfleet::guest::write::{Change, Operation, Propagation, Written};
}

pub(crate) fn linker(engine: &Engine) -> Result<Linker<State>> {
    let mut linker = Linker::new(engine);
    wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
    generated::ControllerAndPolicy::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;
    Ok(linker)
}

impl types::Host for State {}

impl read::Host for State {
    async fn get(&mut self, query: Query, name: String) -> Result<Option<String>, Error> {
        self.calls.during("read.get", self.host.get(query, name)).await
    }

    async fn list(&mut self, query: Query, selector: String) -> Result<Vec<String>, Error> {
        self.calls.during("read.list", self.host.list(query, selector)).await
    }

    async fn discover(&mut self, cluster: Cluster) -> Result<Discovery, Error> {
        self.calls.during("read.discover", self.host.discover(cluster)).await
    }

    async fn resolve(&mut self, cluster: Cluster, kind: Kind) -> Result<ApiResource, Error> {
        self.calls.during("read.resolve", self.host.resolve(cluster, kind)).await
    }

    async fn probe(&mut self, cluster: Cluster, path: String, timeout_ms: u32) -> Result<Response, Error> {
        self.calls.during("read.probe", self.host.probe(cluster, path, timeout_ms)).await
    }
}

impl write::Host for State {
    async fn submit(&mut self, operations: Vec<Operation>) -> Vec<Result<Written, Error>> {
        self.calls.during("write.submit", self.host.submit(operations)).await
    }
}

impl points::Host for State {
    async fn attached(&mut self, point: String) -> Result<Vec<Policy>, Error> {
        self.host.attached(&point)
    }

    async fn consult(&mut self, point: String, object: String, context: String) -> Result<String, Error> {
        self.calls.during("points.consult", self.host.consult(point, object, context)).await
    }
}

impl report::Host for State {
    async fn log(&mut self, level: Level, message: String, fields: Vec<(String, String)>) {
        self.host.log(level, &message, &fields);
        self.calls.last_error = (level == Level::Error).then_some(message);
    }

    async fn event(&mut self, subject: Subject, warning: bool, reason: String, message: String) {
        self.calls.during("report.event", self.host.event(subject, warning, reason, message)).await;
    }

    async fn measure(&mut self, metric: String, labels: Vec<String>, value: f64) {
        self.host.measure(&metric, &labels, value);
    }
}

impl system::Host for State {
    async fn now(&mut self) -> u64 {
        self.host.now()
    }

    async fn random(&mut self, length: u32) -> Result<Vec<u8>> {
        wasmtime::ensure!(length <= MOST_RANDOM_BYTES, "it asked for more than {MOST_RANDOM_BYTES} random bytes");
        let mut bytes = vec![0; length as usize];
        self.host.random(&mut bytes);
        Ok(bytes)
    }
}
