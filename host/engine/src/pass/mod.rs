//! One call of `reconcile` or `review`, and all that the guest can reach during it.

mod access;
mod allowance;
mod consult;
pub(crate) mod convert;
mod deletions;
mod describing;
mod read;
mod sharing;
mod write;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures::FutureExt;
use serde::de::DeserializeOwned;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use wasmfleet_clusters::{Error, Object};
use wasmfleet_sandbox::{Host, Limits, Stopped, abi, async_trait};

pub(crate) use self::access::Access;
pub(crate) use self::allowance::selector;
use self::consult::Consulted;
pub(crate) use self::describing::Describing;
use self::sharing::{Slot, in_turns};
use self::write::Writes;
#[cfg(test)]
pub(crate) use self::{access::EndpointOptions, read::QueryOptions, write::OperationOptions};
use crate::api::ADMISSION;
use crate::grant::Action;
use crate::journal::Witness;
use crate::primary::Key;
use crate::queue::OwnWrites;
use crate::telemetry::{Event, shorten};

const LARGEST_MEMO: usize = 64 << 10;

pub(crate) enum Outcome {
    Succeeded(abi::Success),
    Failed(abi::Failure),
    Stopped(Stopped),
}

impl Outcome {
    /// The panic's own message is in the log.
    pub fn host_panic() -> Self {
        let message = "the host has panicked in this pass, which is a bug of its own".into();
        Self::Failed(abi::Failure { message, terminal: false, within_ms: None, options: None })
    }

    pub fn failure(&self) -> Option<String> {
        match self {
            Self::Succeeded(_) => None,
            Self::Failed(failure) => Some(shorten(&failure.message).into()),
            Self::Stopped(stopped) => Some(stopped.to_string()),
        }
    }
}

pub(crate) struct Ended {
    pub outcome: Outcome,
    pub own_writes: OwnWrites,
    /// A cluster or a policy was out, so a failure need not be the guest's.
    pub met_outage: bool,
    /// A server or a policy turned a write down.
    pub met_refusal: bool,
    /// It asked for something that it is not granted.
    pub met_denial: bool,
    /// Why a deletion has to wait for a comparison with the last good revision.
    pub held_deletion: Option<String>,
}

/// What a `reconcile` is about.
pub(crate) struct Origin {
    pub key: Key,
    /// The controller's place in the description.
    pub controller: usize,
    pub object: Option<Arc<Object>>,
}

pub(crate) struct Pass {
    access: Access,
    /// None in a review, which can therefore neither write nor consult.
    origin: Option<Arc<Origin>>,
    posts_events: bool,
    slot: Slot,
    writes: Writes,
    consulted: Consulted,
    met_outage: AtomicBool,
    met_refusal: AtomicBool,
    met_denial: AtomicBool,
}

impl Pass {
    fn new(
        access: Access,
        origin: Option<Origin>,
        posts_events: bool,
        slot: OwnedSemaphorePermit,
        writes: Writes,
    ) -> Arc<Self> {
        Arc::new(Self {
            posts_events: posts_events && access.rehearsal.is_none(),
            access,
            origin: origin.map(Arc::new),
            slot: Slot::new(slot),
            writes,
            consulted: Consulted::default(),
            met_outage: AtomicBool::new(false),
            met_refusal: AtomicBool::new(false),
            met_denial: AtomicBool::new(false),
        })
    }

    /// Returns only when every write that was sent has ended.
    pub async fn reconcile(access: Access, origin: Origin, memo: Option<String>, slot: OwnedSemaphorePermit) -> Ended {
        let writes = Writes::new(access.trial.as_ref().and_then(|_| memo.clone()));
        let request = abi::Request {
            controller: origin.key.controller.name.clone(),
            namespace: origin.key.object.namespace().map(Into::into),
            name: origin.key.object.name().into(),
            object: origin.object.as_ref().map(|object| object.to_json()),
            config: access.revision.config.clone(),
            memo,
            options: None,
        };
        let pass = Self::new(access, Some(origin), true, slot, writes);
        let Access { services, revision, .. } = &pass.access;
        let witness = Witness::of(&pass.access, pass.clone());
        let host = witness.clone().map_or(pass.clone() as Arc<dyn Host>, |witness| witness);
        let call = in_turns(&services.cpu_turns, revision.guest.reconcile(host, revision.limits, &request));
        // Caught here, so that the key stays busy until the writes that it has sent have ended.
        let answer = AssertUnwindSafe(call).catch_unwind().await;
        pass.slot.release();
        let ended = Ended {
            met_outage: pass.met_outage.load(Ordering::Relaxed)
                || matches!(&answer, Ok(Err(stopped)) if stopped.may_be_blameless()),
            met_refusal: pass.met_refusal.load(Ordering::Relaxed),
            met_denial: pass.met_denial.load(Ordering::Relaxed),
            outcome: answer
                .map_or_else(|_| Outcome::host_panic(), |answer| answer.map_or_else(Outcome::Stopped, checked)),
            own_writes: pass.writes.settled().await,
            held_deletion: pass.writes.guard().held(),
        };
        if let Some(witness) = witness {
            witness.reconciled(request, &ended.outcome);
        }
        ended
    }

    /// A `reconcile` for an `access` with a rehearsal. It takes none of the Module's places.
    pub async fn rehearse(access: Access, origin: Origin) -> Ended {
        Self::rehearse_with(access, origin, None).await
    }

    pub async fn rehearse_with(access: Access, origin: Origin, memo: Option<String>) -> Ended {
        let slot = Arc::new(Semaphore::new(1)).try_acquire_owned().expect("it is new");
        Self::reconcile(access, origin, memo, slot).await
    }

    /// The verdict or why there is none, and whether an outage was met.
    pub async fn review(
        access: Access,
        slot: OwnedSemaphorePermit,
        limits: Limits,
        request: abi::Review,
        key: String,
    ) -> (Result<abi::Verdict, String>, bool) {
        // A webhook is registered as having no side effects, since a request may be a dry run.
        let pass = Self::new(access, None, request.point != ADMISSION, slot, Writes::default());
        let Access { services, revision, .. } = &pass.access;
        let witness = Witness::of(&pass.access, pass.clone());
        let host = witness.clone().map_or(pass.clone() as Arc<dyn Host>, |witness| witness);
        let answer = in_turns(&services.review_turns, revision.guest.review(host, limits, &request)).await;
        pass.slot.release();
        if let Some(witness) = witness {
            witness.reviewed(key, request, &answer);
        }
        let met_outage =
            pass.met_outage.load(Ordering::Relaxed) || answer.as_ref().is_err_and(Stopped::may_be_blameless);
        (answer.unwrap_or_else(|stopped| Err(stopped.to_string())), met_outage)
    }

    fn origin(&self) -> Result<&Arc<Origin>, Error> {
        self.origin.as_ref().ok_or_else(|| Error::Denied("a policy can neither write nor consult".into()))
    }

    fn for_guest(&self, error: Error) -> abi::Error {
        self.met_outage.fetch_or(error.is_outage(), Ordering::Relaxed);
        // A rehearsal meets missing objects and conflicts too, so those say nothing of the server's rules.
        let is_refusal = matches!(error, Error::Api(_) | Error::Refused(_)) && !matches!(error.code(), Some(404 | 409));
        self.met_refusal.fetch_or(is_refusal, Ordering::Relaxed);
        self.met_denial.fetch_or(matches!(error, Error::Denied(_)), Ordering::Relaxed);
        convert::to_guest(error)
    }

    async fn post_event(
        &self,
        subject: abi::Subject,
        warning: bool,
        reason: String,
        message: String,
    ) -> Result<(), Error> {
        let Access { services, revision, .. } = &self.access;
        let controller = self.origin.as_ref().map(|origin| &revision.description.controllers[origin.controller]);
        let source = controller
            .map_or(&services.name, |controller| controller.event_source.as_ref().unwrap_or(&controller.name));
        let event = Event::new(&subject.reference, warning, &reason, &message, source)?;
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

pub(crate) fn checked(result: Result<abi::Success, abi::Failure>) -> Outcome {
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

pub(crate) fn random_bytes(bytes: &mut [u8]) {
    getrandom::fill(bytes).expect("the kernel has randomness");
}

pub(crate) fn now_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
}

#[async_trait]
impl Host for Pass {
    async fn get(&self, query: abi::Query, name: String) -> Result<Option<String>, abi::Error> {
        crate::failpoint::reach("host-call");
        self.read_one(&query, &name).await.map_err(|error| self.for_guest(error))
    }

    async fn list(&self, query: abi::Query, selector: String) -> Result<Vec<String>, abi::Error> {
        self.read_many(&query, &selector).await.map_err(|error| self.for_guest(error))
    }

    async fn discover(&self, cluster: abi::Cluster) -> Result<abi::Discovery, abi::Error> {
        self.read_catalog(&cluster).await.map_err(|error| self.for_guest(error))
    }

    async fn resolve(&self, cluster: abi::Cluster, kind: abi::Kind) -> Result<abi::ApiResource, abi::Error> {
        self.read_resource(&cluster, &kind).await.map_err(|error| self.for_guest(error))
    }

    async fn probe(&self, cluster: abi::Cluster, path: String, timeout_ms: u32) -> Result<abi::Response, abi::Error> {
        self.read_path(&cluster, &path, timeout_ms).await.map_err(|error| self.for_guest(error))
    }

    async fn submit(&self, operations: Vec<abi::Operation>) -> Vec<Result<abi::Written, abi::Error>> {
        self.write_all(operations)
            .await
            .into_iter()
            .map(|result| result.map_err(|error| self.for_guest(error)))
            .collect()
    }

    fn attached(&self, point: &str) -> Result<Vec<abi::Policy>, abi::Error> {
        self.policies_at(point).map_err(|error| self.for_guest(error))
    }

    async fn consult(&self, point: String, object: String, context: String) -> Result<String, abi::Error> {
        self.ask_policies(point, object, context).await.map_err(|error| self.for_guest(error))
    }

    async fn event(&self, subject: abi::Subject, warning: bool, reason: String, message: String) {
        if self.posts_events
            && let Err(cause) = self.post_event(subject, warning, reason, message).await
        {
            self.dropped("an Event", &cause);
        }
    }

    fn log(&self, level: abi::Level, message: &str, fields: &[(String, String)]) {
        // A rehearsal's lines would tell of things that did not happen.
        if self.access.rehearsal.is_none() {
            self.access.services.log_limit.log(level, message, fields);
        }
    }

    fn measure(&self, metric: &str, labels: &[String], value: f64) {
        let key = self.origin.as_ref().map(|origin| &origin.key);
        if self.access.rehearsal.is_none()
            && let Err(cause) = self.access.revision.metrics.measure(key, metric, labels, value)
        {
            self.dropped("a measurement", &cause);
        }
    }

    fn excused_time(&self) -> Duration {
        self.slot.time_queued() + self.writes.guard().time_taken()
    }

    fn now(&self) -> u64 {
        let now = self.access.rehearsal.as_ref().map_or_else(now_ms, |rehearsal| rehearsal.now_ms());
        now + self.access.services.inbox.skipped().as_millis() as u64
    }

    fn random(&self, bytes: &mut [u8]) {
        match &self.access.rehearsal {
            Some(rehearsal) => rehearsal.dice.fill(bytes),
            None => random_bytes(bytes),
        }
    }
}
