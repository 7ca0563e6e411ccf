//! One call of `reconcile`, and all that the guest can reach during it.

mod access;
mod convert;
mod describing;
mod read;
mod sharing;
mod write;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::de::DeserializeOwned;
use tokio::sync::OwnedSemaphorePermit;
use wasmfleet_clusters::{Error, Reads};
use wasmfleet_sandbox::{Host, Stopped, abi, async_trait};

use self::access::Access;
use self::convert::to_guest;
pub(crate) use self::describing::Describing;
use self::sharing::{Slot, in_turns};
use self::write::Writes;
#[cfg(test)]
pub(crate) use self::{access::EndpointOptions, read::QueryOptions, write::OperationOptions};
use crate::grant::Action;
use crate::lifecycle::Revision;
use crate::primary::Key;
use crate::runner::Services;
use crate::telemetry::Event;

const LARGEST_MEMO: usize = 64 << 10;

pub(crate) enum Outcome {
    Succeeded(abi::Success),
    Failed(abi::Failure),
    Stopped(Stopped),
}

pub(crate) struct Pass {
    access: Access,
    key: Key,
    /// The controller's place in the description.
    controller: usize,
    slot: Slot,
    writes: Writes,
}

impl Pass {
    pub fn new(
        services: Arc<Services>,
        revision: Arc<Revision>,
        key: Key,
        controller: usize,
        reads: Arc<Reads>,
        slot: OwnedSemaphorePermit,
    ) -> Arc<Self> {
        Arc::new(Self {
            access: Access::new(services, revision, reads),
            key,
            controller,
            slot: Slot::new(slot),
            writes: Writes::default(),
        })
    }

    /// Returns only when every write that was sent has ended, with the versions that they produced.
    pub async fn run(self: Arc<Self>, request: &abi::Request) -> (Outcome, HashSet<u64>) {
        let Access { services, revision, .. } = &self.access;
        let call = revision.guest.reconcile(self.clone(), revision.limits, request);
        let outcome = match in_turns(&services.cpu_turns, call).await {
            Ok(result) => checked(result),
            Err(stopped) => Outcome::Stopped(stopped),
        };
        self.slot.release();
        (outcome, self.writes.settled().await)
    }

    async fn post_event(
        &self,
        subject: abi::Subject,
        warning: bool,
        reason: String,
        message: String,
    ) -> Result<(), Error> {
        let Access { services, revision, .. } = &self.access;
        let controller = &revision.description.controllers[self.controller];
        let event = Event::new(
            &subject.reference,
            warning,
            &reason,
            &message,
            controller.event_source.as_ref().unwrap_or(&controller.name),
        )?;
        let (cluster, place) = self.access.cluster(&subject.cluster).await?;
        let namespace = Some(event.namespace());
        revision.grant.check(&Action {
            place,
            verb: "create",
            group: "",
            resource: "events",
            subresource: None,
            namespace,
            name: None,
        })?;
        services.host.events.post(cluster, event, &services.event_limits);
        Ok(())
    }

    fn dropped(&self, what: &str, cause: &dyn std::fmt::Display) {
        self.log(abi::Level::Warn, &format!("{what} was dropped: {cause}"), &[]);
    }
}

fn checked(result: Result<abi::Success, abi::Failure>) -> Outcome {
    #[derive(Default, serde::Deserialize)]
    #[serde(deny_unknown_fields)]
    struct NoOptions {}
    let given = result.as_ref().map_or_else(|failure| &failure.options, |success| &success.options);
    let fault = match (options::<NoOptions>(given.as_deref()), result) {
        (Err(error), _) => error.to_string(),
        (_, Ok(success)) if success.memo.as_ref().is_some_and(|memo| memo.len() > LARGEST_MEMO) => {
            format!("the memo is larger than {LARGEST_MEMO} bytes")
        }
        (_, Ok(success)) => return Outcome::Succeeded(success),
        (_, Err(failure)) => return Outcome::Failed(failure),
    };
    Outcome::Failed(abi::Failure { message: fault, terminal: false, within_ms: None, options: None })
}

fn options<T: DeserializeOwned + Default>(json: Option<&str>) -> Result<T, Error> {
    json.map_or_else(|| Ok(T::default()), serde_json::from_str)
        .map_err(|error| Error::Invalid(format!("invalid options: {error}")))
}

fn now_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
}

#[async_trait]
impl Host for Pass {
    async fn get(&self, query: abi::Query, name: String) -> Result<Option<String>, abi::Error> {
        self.read_one(&query, &name).await.map_err(to_guest)
    }

    async fn list(&self, query: abi::Query, selector: String) -> Result<Vec<String>, abi::Error> {
        self.read_many(&query, &selector).await.map_err(to_guest)
    }

    async fn discover(&self, cluster: abi::Cluster) -> Result<abi::Discovery, abi::Error> {
        self.read_catalog(&cluster).await.map_err(to_guest)
    }

    async fn resolve(&self, cluster: abi::Cluster, kind: abi::Kind) -> Result<abi::ApiResource, abi::Error> {
        self.read_resource(&cluster, &kind).await.map_err(to_guest)
    }

    async fn probe(&self, cluster: abi::Cluster, path: String, timeout_ms: u32) -> Result<abi::Response, abi::Error> {
        self.read_path(&cluster, &path, timeout_ms).await.map_err(to_guest)
    }

    async fn submit(&self, operations: Vec<abi::Operation>) -> Vec<Result<abi::Written, abi::Error>> {
        self.write_all(operations).await.into_iter().map(|result| result.map_err(to_guest)).collect()
    }

    /// No Module field attaches a policy, so every point is empty.
    async fn consult(&self, point: String, object: String, _context: String) -> Result<String, abi::Error> {
        self.access.revision.grant.check_point(&point).map(|()| object).map_err(to_guest)
    }

    async fn event(&self, subject: abi::Subject, warning: bool, reason: String, message: String) {
        if let Err(cause) = self.post_event(subject, warning, reason, message).await {
            self.dropped("an Event", &cause);
        }
    }

    fn log(&self, level: abi::Level, message: &str, fields: &[(String, String)]) {
        self.access.services.log_limit.log(level, message, fields);
    }

    fn measure(&self, metric: &str, labels: &[String], value: f64) {
        if let Err(cause) = self.access.revision.metrics.measure(&self.key, metric, labels, value) {
            self.dropped("a measurement", &cause);
        }
    }

    fn excused_time(&self) -> Duration {
        self.slot.time_queued()
    }

    fn now(&self) -> u64 {
        now_ms()
    }

    fn random(&self, bytes: &mut [u8]) -> std::io::Result<()> {
        getrandom::fill(bytes).map_err(std::io::Error::other)
    }
}
