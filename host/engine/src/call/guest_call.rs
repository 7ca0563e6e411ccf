//! A call of `reconcile` or `review`: its start, its end, and the host's side of the WIT in between.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use wasmfleet_clusters::Error;
use wasmfleet_sandbox::{Host, HttpRequest, HttpResponse, Limits, Stopped, Withheld, abi, async_trait};

use super::consult::Consulted;
use super::recorder::Recorder;
use super::scheduling::{Slot, sharing_cpu};
use super::write::Writes;
use super::{CallContext, Ended, Origin, Outcome, convert};
use crate::api::{ADMISSION, Action};
use crate::context::Question;
use crate::grant::Permission;
use crate::revision::probation::CallFacts;
use crate::telemetry::Event;

pub(crate) struct GuestCall {
    pub(super) context: CallContext,
    /// None in a review, which can therefore neither write nor consult.
    origin: Option<Arc<Origin>>,
    posts_events: bool,
    pub(super) reviews_dry_run: bool,
    pub(super) slot: Slot,
    pub(super) writes: Writes,
    pub(super) consulted: Consulted,
    met_outage: AtomicBool,
    met_refusal: AtomicBool,
    met_denial: AtomicBool,
    met_bad_login: AtomicBool,
}

impl GuestCall {
    fn new(context: CallContext, slot: OwnedSemaphorePermit) -> Self {
        Self {
            context,
            origin: None,
            posts_events: true,
            reviews_dry_run: false,
            slot: Slot::new(slot),
            writes: Writes::default(),
            consulted: Consulted::default(),
            met_outage: AtomicBool::new(false),
            met_refusal: AtomicBool::new(false),
            met_denial: AtomicBool::new(false),
            met_bad_login: AtomicBool::new(false),
        }
    }

    /// Returns only when every write that was sent has ended.
    pub async fn reconcile(
        context: CallContext,
        origin: Origin,
        memo: Option<String>,
        slot: OwnedSemaphorePermit,
    ) -> Ended {
        let writes = if context.probation.is_some() { Writes::on_probation(memo.clone()) } else { Writes::default() };
        let request = abi::Request {
            controller: origin.key.controller.name.clone(),
            namespace: origin.key.object.namespace().map(Into::into),
            name: origin.key.object.name().into(),
            object: origin.object.as_ref().map(|object| object.to_json()),
            config: context.revision.config.clone(),
            memo,
            options: None,
        };
        let call = Arc::new(Self { origin: Some(Arc::new(origin)), writes, ..Self::new(context, slot) });
        let CallContext { module, revision, .. } = &call.context;
        let (host, recorder) = Recorder::around(&call.context, call.clone());
        let running = sharing_cpu(&module.reconcile_threads, revision.guest.reconcile(host, revision.limits, &request));
        // A panic is caught here, so that the key stays busy until the writes that it has sent have ended.
        let outcome =
            AssertUnwindSafe(running).catch_unwind().await.map_or_else(|_| Outcome::host_panic(), Outcome::of);
        call.slot.release();
        let own_writes = call.writes.settled().await;
        let facts = CallFacts {
            failure: outcome.classified_failure(),
            met_outage: call.met_outage.load(Ordering::Relaxed)
                || matches!(&outcome, Outcome::Stopped(stopped) if stopped.may_be_blameless()),
            met_refusal: call.met_refusal.load(Ordering::Relaxed),
            met_denial: call.met_denial.load(Ordering::Relaxed),
            met_bad_login: call.met_bad_login.load(Ordering::Relaxed),
            held_deletion: call.writes.guard().held(),
        };
        if let Some(recorder) = recorder {
            recorder.reconciled(request, &outcome);
        }
        Ended { outcome, own_writes, facts, exchanges: call.writes.guard().take_exchanges() }
    }

    /// A reconcile for a context from [`CallContext::dry_run`]. It takes none of the Module's slots.
    pub async fn dry_run(context: CallContext, origin: Origin, memo: Option<String>) -> Ended {
        let slot = Arc::new(Semaphore::new(1)).try_acquire_owned().expect("it is new");
        Self::reconcile(context, origin, memo, slot).await
    }

    /// The verdict or why there is none, and whether an outage was met.
    pub(super) async fn review(
        context: CallContext,
        slot: OwnedSemaphorePermit,
        limits: Limits,
        request: abi::Review,
        question: &Question,
    ) -> (Result<abi::Verdict, String>, bool) {
        // A webhook is registered as having no side effects, since a request may be a dry run.
        let posts_events = request.point != ADMISSION;
        let is_dry_run = |context: serde_json::Value| context["dryRun"] == true;
        let reviews_dry_run =
            !context.revision.spec.http.is_empty() && serde_json::from_str(&request.context).is_ok_and(is_dry_run);
        let call = Arc::new(Self { posts_events, reviews_dry_run, ..Self::new(context, slot) });
        let CallContext { module, revision, .. } = &call.context;
        let (host, recorder) = Recorder::around(&call.context, call.clone());
        let answer = sharing_cpu(&module.review_threads, revision.guest.review(host, limits, &request)).await;
        call.slot.release();
        if let Some(recorder) = recorder {
            recorder.reviewed(question, request, &answer);
        }
        let met_outage =
            call.met_outage.load(Ordering::Relaxed) || answer.as_ref().is_err_and(Stopped::may_be_blameless);
        (answer.unwrap_or_else(|stopped| Err(stopped.to_string())), met_outage)
    }

    pub(super) fn origin(&self) -> Result<&Arc<Origin>, Error> {
        self.origin.as_ref().ok_or_else(|| Error::Denied("a policy can neither write nor consult".into()))
    }

    fn for_guest(&self, error: Error) -> abi::Error {
        self.met_outage.fetch_or(error.is_outage(), Ordering::Relaxed);
        // A dry run meets missing objects and conflicts too, so those say nothing of the server's rules.
        let is_refusal = matches!(error, Error::Api(_) | Error::Refused(_)) && !matches!(error.code(), Some(404 | 409));
        self.met_refusal.fetch_or(is_refusal, Ordering::Relaxed);
        self.met_denial.fetch_or(matches!(error, Error::Denied(_)), Ordering::Relaxed);
        convert::to_guest(error)
    }

    async fn post_event(&self, subject: abi::Subject, warning: bool, reason: &str, message: &str) -> Result<(), Error> {
        let module = &self.context.module;
        let controller = self.origin.as_ref().map(|origin| self.context.controller(origin));
        let source =
            controller.map_or(&module.name, |controller| controller.event_source.as_ref().unwrap_or(&controller.name));
        let event = Event::new(&subject.reference, warning, reason, message, source)?;
        let (cluster, place) = self.context.cluster(&subject.cluster).await?;
        self.context.authorize(Permission::Action(Action {
            place,
            verb: "create",
            group: "",
            resource: "events",
            subresource: None,
            namespace: Some(event.namespace()),
            name: None,
        }))?;
        module.host.events.post(cluster, event, &module.event_limits);
        Ok(())
    }

    fn dropped(&self, what: &str, cause: &dyn std::fmt::Display) {
        self.log(abi::Level::Warn, &format!("{what} was dropped: {cause}"), &[]);
    }
}

#[async_trait]
impl Host for GuestCall {
    async fn get(&self, query: abi::Query, name: String) -> Result<Option<String>, abi::Error> {
        crate::util::failpoint::reach("host-call");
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

    async fn send(
        &self,
        request: HttpRequest,
        timeout: Option<Duration>,
    ) -> Result<Result<HttpResponse, abi::Error>, Withheld> {
        let answer = self.send_request(request, timeout).await?;
        let status = answer.as_ref().map(|response| response.status);
        self.met_bad_login.fetch_or(matches!(status, Ok(401) | Err(Error::BadConnection(_))), Ordering::Relaxed);
        match status {
            Ok(401 | 408 | 429 | 500..) => self.met_outage.store(true, Ordering::Relaxed),
            Ok(400 | 403 | 422) => self.met_refusal.store(true, Ordering::Relaxed),
            _ => {}
        }
        Ok(answer.map_err(|error| self.for_guest(error)))
    }

    fn attached(&self, point: &str) -> Result<Vec<abi::Policy>, abi::Error> {
        self.policies_at(point).map_err(|error| self.for_guest(error))
    }

    async fn consult(&self, point: String, object: String, context: String) -> Result<String, abi::Error> {
        self.ask_policies(point, object, context).await.map_err(|error| self.for_guest(error))
    }

    async fn event(&self, subject: abi::Subject, warning: bool, reason: String, message: String) {
        let post = async {
            if self.posts_events
                && let Err(cause) = self.post_event(subject, warning, &reason, &message).await
            {
                self.dropped("an Event", &cause);
            }
        };
        self.context.effects.report_async(post).await;
    }

    fn log(&self, level: abi::Level, message: &str, fields: &[(String, String)]) {
        self.context.effects.report(|| self.context.module.log_limit.log(level, message, fields));
    }

    fn measure(&self, metric: &str, labels: &[String], value: f64) {
        self.context.effects.report(|| {
            let key = self.origin.as_ref().map(|origin| &origin.key);
            if let Err(cause) = self.context.revision.metrics.measure(key, metric, labels, value) {
                self.dropped("a measurement", &cause);
            }
        });
    }

    fn excused_time(&self) -> Duration {
        self.slot.time_queued() + self.writes.guard().time_taken()
    }

    fn now(&self) -> u64 {
        self.context.effects.unix_millis(&*self.context.module.clock)
    }

    fn random(&self, bytes: &mut [u8]) {
        self.context.effects.random(bytes);
    }
}
