//! Stands between a guest and its host, and notes all that crosses: always for the history, and in full for a
//! recording.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::Instant;
use wasmfleet_sandbox::{Host, HttpRequest, HttpResponse, Stopped, Withheld, abi, async_trait};

use super::recording::{Ask, Call, CallResult, Readings, Recording, Request, VERSION, error_text};
use super::{CallContext, Outcome};
use crate::api::{Recorded, RecordingEntry, StepKind};
use crate::context::ModuleContext;
use crate::context::Question;
use crate::context::history::{Notes, Terms, Trace};
use crate::revision::Revision;
use crate::util::gzip::compressed;
use crate::util::mask::Mask;
use crate::util::random::{SeededRng, random_bytes};

/// A recording is measured before it is compressed.
const MAX_RECORDING_BYTES: usize = 64 << 20;

pub(crate) struct Recorder {
    host: Arc<dyn Host>,
    module: Arc<ModuleContext>,
    revision: Arc<Revision>,
    notes: Arc<Notes>,
    began: Instant,
    began_ms: u64,
    /// None unless the Module has recording turned on.
    capture: Option<Capture>,
}

struct Capture {
    terms: Terms,
    rng: SeededRng,
    taken: Mutex<Taken>,
}

#[derive(Default)]
struct Taken {
    calls: Vec<Call>,
    clock: Readings,
    stopwatch: Readings,
    bytes: usize,
}

impl Recorder {
    /// The host to give to the guest, and the recorder unless the call has no entry in the history.
    pub fn around(context: &CallContext, host: Arc<dyn Host>) -> (Arc<dyn Host>, Option<Arc<Self>>) {
        let Some(notes) = context.effects.notes() else { return (host, None) };
        let terms = context.module.history.terms().filter(|terms| terms.calls != Recorded::None);
        let capture = |terms| Capture { terms, rng: SeededRng::new(SeededRng::new_seed()), taken: Mutex::default() };
        let recorder = Arc::new(Self {
            host,
            module: context.module.clone(),
            revision: context.revision.clone(),
            notes: notes.clone(),
            began: Instant::now(),
            began_ms: context.module.clock.unix_millis(),
            capture: terms.map(capture),
        });
        (recorder.clone(), Some(recorder))
    }

    pub fn reconciled(&self, request: abi::Request, outcome: &Outcome) {
        let key = request.namespace.iter().chain([&request.name]).map(String::as_str).collect::<Vec<_>>().join("/");
        for json in [&request.object, &request.memo].into_iter().flatten() {
            self.notes.saw(json);
        }
        self.finish(request.controller.clone(), key, None, Request::Reconcile(request), outcome.into());
    }

    pub fn reviewed(
        &self,
        question: &Question,
        request: abi::Review,
        answer: &Result<Result<abi::Verdict, String>, Stopped>,
    ) {
        self.notes.saw(&request.object);
        self.notes.saw(&request.context);
        let result = CallResult::of_review(&request, answer);
        self.finish(
            format!("{} at {}", request.policy, request.point),
            question.key(),
            question.about.clone(),
            Request::Review(request),
            result,
        );
    }

    fn finish(&self, by: String, key: String, about: Option<String>, request: Request, result: CallResult) {
        let took = self.began.elapsed();
        let mut trace = self.notes.close(result.to_string());
        trace.by = by;
        trace.key = key;
        trace.about = about;
        trace.revision = self.revision.id.clone();
        trace.began_ms = self.began_ms;
        trace.took = took;
        trace.failed = result.is_failure();
        if let Some(capture) = &self.capture
            && (trace.failed || capture.terms.calls == Recorded::All)
        {
            trace.recording = self.keep(capture, &trace, request, result);
            if trace.recording.is_none() {
                self.module.log_limit.log(abi::Level::Warn, "the reconcile is too large to be recorded", &[]);
            }
        }
        trace.compact();
        let trace = Arc::new(trace);
        let host = &self.module.host;
        if let Some(spans) = &host.spans {
            let trace = trace.clone();
            let module = self.module.name.clone();
            if !spans.add(trace.failed, move || trace.span(module)) {
                host.metrics.count_dropped_span();
            }
        }
        self.module.history.add(trace);
    }

    /// Stores the recording, and returns its id.
    fn keep(
        &self,
        Capture { terms, rng, taken }: &Capture,
        trace: &Trace,
        request: Request,
        result: CallResult,
    ) -> Option<String> {
        let Taken { calls, clock, stopwatch, bytes: ..=MAX_RECORDING_BYTES } = std::mem::take(&mut *taken.lock())
        else {
            return None;
        };
        let spec = &self.revision.spec;
        let mut recording = Recording {
            version: VERSION,
            module: self.module.name.clone(),
            revision: self.revision.id.clone(),
            digest: self.revision.guest.digest.clone(),
            source: spec.source.clone(),
            limits: spec.limits.clone(),
            time: trace.time(),
            masked: false,
            request,
            calls,
            clock,
            stopwatch,
            seed: Some(rng.seed),
            result,
        };
        let mut summary = trace.result.clone();
        if !terms.show_secrets {
            let mut mask = Mask::default();
            trace.add_secrets_to(&mut mask);
            recording = recording.masked(&mask)?;
            summary = mask.text(&summary);
        }
        let mut suffix = [0; 3];
        random_bytes(&mut suffix);
        let id = format!("{}-{}", trace.began_ms, suffix.map(|byte| format!("{byte:02x}")).concat());
        let entry = RecordingEntry {
            id: id.clone(),
            time: trace.time(),
            by: trace.by.clone(),
            key: trace.key.clone(),
            result: summary,
        };
        self.module.history.keep(entry, compressed(&recording).ok()?, terms.show_secrets).then_some(id)
    }

    fn record(&self, ask: impl FnOnce() -> Ask, answer: &impl Serialize) {
        let Some(mut taken) = self.capture.as_ref().map(|capture| capture.taken.lock()) else { return };
        if taken.bytes <= MAX_RECORDING_BYTES {
            let call = Call { ask: ask(), answer: serde_json::to_value(answer).unwrap_or_default() };
            taken.bytes += serde_json::to_vec(&call).map_or(0, |json| json.len()) + size_of::<Call>();
            taken.calls.push(call);
        }
    }

    fn answered<T: Serialize>(
        &self,
        what: StepKind,
        ask: Ask,
        answer: Result<T, abi::Error>,
        summary: impl FnOnce(&T) -> String,
    ) -> Result<T, abi::Error> {
        self.notes.add(what, || match &answer {
            Ok(answer) => format!("{ask}: {}", summary(answer)),
            Err(error) => format!("{ask} failed: {}", error_text(error)),
        });
        self.record(|| ask, &answer);
        answer
    }
}

#[async_trait]
impl Host for Recorder {
    async fn get(&self, query: abi::Query, name: String) -> Result<Option<String>, abi::Error> {
        let answer = self.host.get(query.clone(), name.clone()).await;
        if let Ok(Some(json)) = &answer {
            self.notes.saw(json);
        }
        self.answered(StepKind::Read, Ask::Get { query, name }, answer, |found| {
            if found.is_some() { "found" } else { "absent" }.into()
        })
    }

    async fn list(&self, query: abi::Query, selector: String) -> Result<Vec<String>, abi::Error> {
        let answer = self.host.list(query.clone(), selector.clone()).await;
        for json in answer.iter().flatten() {
            self.notes.saw(json);
        }
        self.answered(StepKind::Read, Ask::List { query, selector }, answer, |found| format!("{} found", found.len()))
    }

    async fn discover(&self, cluster: abi::Cluster) -> Result<abi::Discovery, abi::Error> {
        let answer = self.host.discover(cluster.clone()).await;
        self.answered(StepKind::Read, Ask::Discover { cluster }, answer, |found| {
            format!("{} found", found.resources.len())
        })
    }

    async fn resolve(&self, cluster: abi::Cluster, kind: abi::Kind) -> Result<abi::ApiResource, abi::Error> {
        let answer = self.host.resolve(cluster.clone(), kind.clone()).await;
        self.answered(StepKind::Read, Ask::Resolve { cluster, kind }, answer, |found| found.plural.clone())
    }

    async fn probe(&self, cluster: abi::Cluster, path: String, timeout_ms: u32) -> Result<abi::Response, abi::Error> {
        let answer = self.host.probe(cluster.clone(), path.clone(), timeout_ms).await;
        self.answered(StepKind::Read, Ask::Probe { cluster, path }, answer, |response| {
            format!("HTTP {}", response.status)
        })
    }

    /// Each write notes itself, since it can outlive the guest.
    async fn submit(&self, operations: Vec<abi::Operation>) -> Vec<Result<abi::Written, abi::Error>> {
        let recorded = if self.capture.is_some() { operations.clone() } else { Vec::new() };
        let answers = self.host.submit(operations).await;
        for json in answers.iter().flatten().filter_map(|written| written.object.as_ref()) {
            self.notes.saw(json);
        }
        for (operation, answer) in recorded.into_iter().zip(&answers) {
            self.record(|| Ask::Write { operation }, answer);
        }
        answers
    }

    /// A request notes itself too.
    async fn send(
        &self,
        request: HttpRequest,
        timeout: Option<Duration>,
    ) -> Result<Result<HttpResponse, abi::Error>, Withheld> {
        let recorded = self.capture.is_some().then(|| request.clone());
        let answer = self.host.send(request, timeout).await?;
        if let Some(request) = recorded {
            self.record(|| Ask::Http { request }, &answer);
        }
        Ok(answer)
    }

    fn attached(&self, point: &str) -> Result<Vec<abi::Policy>, abi::Error> {
        let ask = Ask::Attached { point: point.into() };
        self.answered(StepKind::Asked, ask, self.host.attached(point), |found| format!("{} found", found.len()))
    }

    async fn consult(&self, point: String, object: String, context: String) -> Result<String, abi::Error> {
        let answer = self.host.consult(point.clone(), object.clone(), context.clone()).await;
        self.notes.saw(&object);
        self.notes.saw(&context);
        if let Ok(json) = &answer {
            self.notes.saw(json);
        }
        let verdict = if answer.as_ref() == Ok(&object) { "unchanged" } else { "changed" };
        self.answered(StepKind::Asked, Ask::Consult { point, object, context }, answer, |_| verdict.into())
    }

    async fn event(&self, subject: abi::Subject, warning: bool, reason: String, message: String) {
        let ask = Ask::Event { subject: subject.clone(), warning, reason: reason.clone(), message: message.clone() };
        self.notes.add(StepKind::Logged, || ask.to_string());
        self.record(|| ask, &());
        self.host.event(subject, warning, reason, message).await;
    }

    fn log(&self, level: abi::Level, message: &str, fields: &[(String, String)]) {
        let ask = || Ask::Log { level, message: message.into(), fields: fields.into() };
        self.notes.add(StepKind::Logged, || ask().to_string());
        self.record(ask, &());
        self.host.log(level, message, fields);
    }

    fn measure(&self, metric: &str, labels: &[String], value: f64) {
        self.host.measure(metric, labels, value);
    }

    fn now(&self) -> u64 {
        let now = self.host.now();
        if let Some(capture) = &self.capture {
            capture.taken.lock().clock.push(now);
        }
        now
    }

    fn stopwatch(&self, real_ms: u64) -> u64 {
        if let Some(capture) = &self.capture {
            capture.taken.lock().stopwatch.push(real_ms);
        }
        real_ms
    }

    fn random(&self, bytes: &mut [u8]) {
        match &self.capture {
            Some(capture) => capture.rng.fill(bytes),
            None => self.host.random(bytes),
        }
    }

    fn used_memory(&self, bytes: usize) {
        self.module.host.metrics.observe_memory(&self.module.name, bytes);
    }

    fn excused_time(&self) -> Duration {
        self.host.excused_time()
    }
}
