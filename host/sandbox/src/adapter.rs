//! Version 0.1 of the WIT, bound to a [`crate::Host`].

use wasmtime::component::{HasSelf, Linker};
use wasmtime::{Engine, Result};

use self::abi::*;
pub(crate) use self::generated::exports::wasmfleet::guest::{module, reconciler, reviewer};
use self::generated::wasmfleet::guest::{points, read, report, system, types, write};
use crate::guest::State;
use crate::sizes::{self, MAX_RANDOM_BYTES, Pauses};

mod generated {
    wasmtime::component::bindgen!({
        path: "../../wit",
        world: "controller-and-policy",
        imports: {
            default: async,
            "wasmfleet:guest/system.random": async | trappable,
            "wasmfleet:guest/write.submit": async | trappable,
        },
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
    wasmtime_wasi_http::p2::add_only_http_to_linker_async(&mut linker)?;
    generated::ControllerAndPolicy::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;
    Ok(linker)
}

impl types::Host for State {}

impl read::Host for State {
    async fn get(&mut self, query: Query, name: String) -> Result<Option<String>, Error> {
        sizes::query(&query)?;
        sizes::names([&name])?;
        self.calls.during("read.get", self.host.get(query, name)).await
    }

    async fn list(&mut self, query: Query, selector: String) -> Result<Vec<String>, Error> {
        sizes::query(&query)?;
        sizes::selector(&selector)?;
        self.calls.during("read.list", self.host.list(query, selector)).await
    }

    async fn discover(&mut self, cluster: Cluster) -> Result<Discovery, Error> {
        sizes::cluster(&cluster)?;
        self.calls.during("read.discover", self.host.discover(cluster)).await
    }

    async fn resolve(&mut self, cluster: Cluster, kind: Kind) -> Result<ApiResource, Error> {
        sizes::cluster(&cluster)?;
        sizes::kind(&kind)?;
        self.calls.during("read.resolve", self.host.resolve(cluster, kind)).await
    }

    async fn probe(&mut self, cluster: Cluster, path: String, timeout_ms: u32) -> Result<Response, Error> {
        sizes::cluster(&cluster)?;
        sizes::names([&path])?;
        self.calls.during("read.probe", self.host.probe(cluster, path, timeout_ms)).await
    }
}

impl write::Host for State {
    async fn submit(&mut self, operations: Vec<Operation>) -> Result<Vec<Result<Written, Error>>> {
        if let Err(refusal) = sizes::batch(&operations) {
            return Ok(vec![Err(refusal); operations.len()]);
        }
        // A list can name the same bytes many times over, so the host's copy needs a budget of its own.
        let mut copy = self.budget.another();
        let mut pauses = Pauses::default();
        let mut sound = Vec::new();
        let mut refusals = Vec::new();
        for operation in operations {
            pauses.before(&operation).await;
            let size = sizes::operation(&operation);
            if let Ok(bytes) = size {
                copy.spend(bytes)?;
                sound.push(operation);
            }
            refusals.push(size.err());
        }
        let mut answers = self.calls.during("write.submit", self.host.submit(sound)).await.into_iter();
        Ok(refusals.into_iter().filter_map(|refusal| refusal.map(Err).or_else(|| answers.next())).collect())
    }
}

impl points::Host for State {
    async fn attached(&mut self, point: String) -> Result<Vec<Policy>, Error> {
        sizes::names([&point])?;
        self.host.attached(&point)
    }

    async fn consult(&mut self, point: String, object: String, context: String) -> Result<String, Error> {
        sizes::names([&point])?;
        sizes::json("the object", &object)?;
        sizes::json("the context", &context)?;
        self.calls.during("points.consult", self.host.consult(point, object, context)).await
    }
}

impl report::Host for State {
    async fn log(&mut self, level: Level, message: String, fields: Vec<(String, String)>) {
        let message = sizes::cut(message);
        self.host.log(level, &message, &sizes::log_fields(fields));
        self.calls.last_error = (level == Level::Error).then_some(message);
    }

    async fn event(&mut self, subject: Subject, warning: bool, reason: String, message: String) {
        if let Err(Error::Invalid(cause)) = sizes::cluster(&subject.cluster) {
            return self.host.log(Level::Warn, &format!("an Event was dropped: {cause}"), &[]);
        }
        let subject = Subject { reference: sizes::cut(subject.reference), ..subject };
        let event = self.host.event(subject, warning, sizes::cut(reason), sizes::cut(message));
        self.calls.during("report.event", event).await;
    }

    async fn measure(&mut self, metric: String, labels: Vec<String>, value: f64) {
        self.host.measure(&sizes::cut(metric), &labels, value);
    }
}

impl system::Host for State {
    async fn now(&mut self) -> u64 {
        self.host.now()
    }

    async fn random(&mut self, length: u32) -> Result<Vec<u8>> {
        wasmtime::ensure!(length <= MAX_RANDOM_BYTES, "it asked for more than {MAX_RANDOM_BYTES} random bytes");
        let mut bytes = vec![0; length as usize];
        self.host.random(&mut bytes);
        Ok(bytes)
    }
}
