//! Stands between a guest and its host, and takes down all that crosses.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Serialize;
use wasmfleet_sandbox::{Host, Stopped, abi, async_trait};

use super::{Notes, Terms, Trace};
use crate::api::{Recorded, RecordingEntry, StepKind};
use crate::dice::Dice;
use crate::lifecycle::Revision;
use crate::pass::{Access, Outcome, now_ms, random_bytes};
use crate::recording::{Ask, Call, Ending, Readings, Recording, Request, VERSION, error_text};
use crate::runner::Services;

/// Of one pass's calls, before they are compressed.
const LARGEST_RECORDING: usize = 64 << 20;

pub(crate) struct Witness {
    host: Arc<dyn Host>,
    services: Arc<Services>,
    revision: Arc<Revision>,
    notes: Arc<Notes>,
    began: (u64, Instant),
    recorder: Option<Recorder>,
}

struct Recorder {
    terms: Terms,
    dice: Dice,
    taken: Mutex<Taken>,
}

#[derive(Default)]
struct Taken {
    calls: Vec<Call>,
    clock: Readings,
    stopwatch: Readings,
    bytes: usize,
}

impl Witness {
    /// None for a rehearsal, which did not happen.
    pub fn of(Access { services, revision, notes, .. }: &Access, host: Arc<dyn Host>) -> Option<Arc<Self>> {
        let notes = notes.clone()?;
        let terms = services.journal.terms().filter(|terms| terms.passes != Recorded::None);
        Some(Arc::new(Self {
            host,
            services: services.clone(),
            revision: revision.clone(),
            notes,
            began: (now_ms(), Instant::now()),
            recorder: terms.map(|terms| Recorder { terms, dice: Dice::new(Dice::new_seed()), taken: Mutex::default() }),
        }))
    }

    pub fn reconciled(&self, request: abi::Request, outcome: &Outcome) {
        let key = request.namespace.iter().chain([&request.name]).map(String::as_str).collect::<Vec<_>>().join("/");
        [&request.object, &request.memo].into_iter().flatten().for_each(|json| self.notes.saw(json));
        self.file(request.controller.clone(), key, Request::Reconcile(request), outcome.into());
    }

    pub fn reviewed(&self, key: String, request: abi::Review, answer: &Result<Result<abi::Verdict, String>, Stopped>) {
        [&request.object, &request.context].into_iter().for_each(|json| self.notes.saw(json));
        let ending = Ending::of_review(&request, answer);
        self.file(format!("{} at {}", request.policy, request.point), key, Request::Review(request), ending);
    }

    fn file(&self, by: String, key: String, request: Request, ending: Ending) {
        let (revision, began_ms, took) = (self.revision.id.clone(), self.began.0, self.began.1.elapsed());
        let mut trace = Trace {
            by,
            key,
            revision,
            began_ms,
            took,
            failed: ending.is_failure(),
            ..self.notes.close(ending.to_string())
        };
        if let Some(recorder) =
            self.recorder.as_ref().filter(|recorder| trace.failed || recorder.terms.passes == Recorded::All)
        {
            trace.recording = self.keep(recorder, &trace, request, ending);
            if trace.recording.is_none() {
                self.services.log_limit.log(abi::Level::Warn, "the pass is too large to be recorded", &[]);
            }
        }
        trace.compact();
        let (trace, host) = (Arc::new(trace), &self.services.host);
        if host.spans.as_ref().is_some_and(|spans| !spans.add(&self.services.name, &trace)) {
            host.metrics.count_dropped_span();
        }
        self.services.journal.traces.lock().add(trace);
    }

    /// Returns its id.
    fn keep(
        &self,
        Recorder { terms, dice, taken }: &Recorder,
        trace: &Trace,
        request: Request,
        ending: Ending,
    ) -> Option<String> {
        let Taken { calls, clock, stopwatch, bytes: ..=LARGEST_RECORDING } = std::mem::take(&mut *taken.lock()) else {
            return None;
        };
        let spec = &self.revision.spec;
        let mut recording = Recording {
            version: VERSION,
            module: self.services.name.clone(),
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
            seed: Some(dice.seed),
            ending,
        };
        let mut result = trace.result.clone();
        if !terms.show_secrets {
            let mut mask = crate::mask::Mask::default();
            trace.teach(&mut mask);
            (recording, result) = (recording.masked(&mask)?, mask.text(&result));
        }
        let mut suffix = [0; 3];
        random_bytes(&mut suffix);
        let id = format!("{}-{}", trace.began_ms, suffix.map(|byte| format!("{byte:02x}")).concat());
        let entry =
            RecordingEntry { id: id.clone(), time: trace.time(), by: trace.by.clone(), key: trace.key.clone(), result };
        self.services
            .journal
            .keep(entry, super::inquiries::compressed(&recording).ok()?, terms.show_secrets)
            .then_some(id)
    }

    fn record(&self, ask: impl FnOnce() -> Ask, answer: &impl Serialize) {
        let Some(mut taken) = self.recorder.as_ref().map(|recorder| recorder.taken.lock()) else { return };
        if taken.bytes <= LARGEST_RECORDING {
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
impl Host for Witness {
    async fn get(&self, query: abi::Query, name: String) -> Result<Option<String>, abi::Error> {
        let answer = self.host.get(query.clone(), name.clone()).await;
        answer.iter().flatten().for_each(|json| self.notes.saw(json));
        self.answered(StepKind::Read, Ask::Get { query, name }, answer, |found| {
            if found.is_some() { "found" } else { "absent" }.into()
        })
    }

    async fn list(&self, query: abi::Query, selector: String) -> Result<Vec<String>, abi::Error> {
        let answer = self.host.list(query.clone(), selector.clone()).await;
        answer.iter().flatten().for_each(|json| self.notes.saw(json));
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
        let recorded = if self.recorder.is_some() { operations.clone() } else { Vec::new() };
        let answers = self.host.submit(operations).await;
        answers.iter().flatten().filter_map(|written| written.object.as_ref()).for_each(|json| self.notes.saw(json));
        recorded
            .into_iter()
            .zip(&answers)
            .for_each(|(operation, answer)| self.record(|| Ask::Write { operation }, answer));
        answers
    }

    fn attached(&self, point: &str) -> Result<Vec<abi::Policy>, abi::Error> {
        let ask = Ask::Attached { point: point.into() };
        self.answered(StepKind::Asked, ask, self.host.attached(point), |found| format!("{} found", found.len()))
    }

    async fn consult(&self, point: String, object: String, context: String) -> Result<String, abi::Error> {
        let answer = self.host.consult(point.clone(), object.clone(), context.clone()).await;
        [&object, &context].into_iter().chain(&answer).for_each(|json| self.notes.saw(json));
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
        self.recorder.iter().for_each(|recorder| recorder.taken.lock().clock.push(now));
        now
    }

    fn stopwatch(&self, real_ms: u64) -> u64 {
        self.recorder.iter().for_each(|recorder| recorder.taken.lock().stopwatch.push(real_ms));
        real_ms
    }

    fn random(&self, bytes: &mut [u8]) {
        match &self.recorder {
            Some(recorder) => recorder.dice.fill(bytes),
            None => self.host.random(bytes),
        }
    }

    fn used_memory(&self, bytes: usize) {
        self.services.host.metrics.observe_memory(&self.services.name, bytes);
    }

    fn excused_time(&self) -> Duration {
        self.host.excused_time()
    }
}
