//! Runs a recorded reconcile again, with no cluster.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::Instant;
use wasmfleet_sandbox::{Guest, Host, HttpRequest, HttpResponse, Withheld, abi, async_trait};

use super::model::Model;
use super::{Ask, Call, CallResult, Readings, Recording, Request, error_text};
use crate::call::{Outcome, convert};
use crate::util::random::{Seed, SeededRng};

const MAX_STEPS: usize = 100_000;

pub struct Replayed {
    /// What the guest did, in words.
    pub steps: Vec<String>,
    /// None if it made the recorded calls in their order.
    pub divergence: Option<Divergence>,
    pub result: CallResult,
    pub ends_the_same: bool,
    /// The objects of the host's own cluster that the recording shows, as they were before the reconcile.
    pub given: Vec<Value>,
    /// Those that this run would have left written, and those that it would have deleted.
    pub written: Vec<Value>,
    pub deleted: Vec<Value>,
    /// The method and URL of each HTTP request with effects that this run would have sent.
    pub sent: Vec<HttpRequest>,
}

/// The first call that differs. None stands for the end of the reconcile.
pub struct Divergence {
    /// How many of the steps come before it.
    pub after: usize,
    pub recorded: Option<Ask>,
    pub replayed: Option<Ask>,
}

pub async fn replay(guest: &Guest, recording: &Recording) -> anyhow::Result<Replayed> {
    play(guest, recording, recording.seed.unwrap_or_default(), |ask| !ask.is_log()).await
}

/// Replays with other random bytes, and with every write simulated. Where its writes differ from those of [`replay`],
/// the cause is randomness or the API server.
pub async fn replay_with_other_seed(guest: &Guest, recording: &Recording) -> anyhow::Result<Replayed> {
    play(guest, recording, SeededRng::new_seed(), |ask| !ask.is_log() && !matches!(ask, Ask::Write { .. })).await
}

/// What [`replay`] gives the guest to call.
pub fn host_of(recording: &Recording) -> anyhow::Result<impl Host + use<>> {
    Player::new(recording, recording.seed.unwrap_or_default(), |ask| !ask.is_log())
}

async fn play(
    guest: &Guest,
    recording: &Recording,
    seed: Seed,
    is_answered: fn(&Ask) -> bool,
) -> anyhow::Result<Replayed> {
    let player = Arc::new(Player::new(recording, seed, is_answered)?);
    let limits = recording.limits.per_call()?;
    let result: CallResult = match &recording.request {
        Request::Reconcile(request) => (&Outcome::of(guest.reconcile(player.clone(), limits, request).await)).into(),
        Request::Review(request) => {
            CallResult::of_review(request, &guest.review(player.clone(), limits, request).await)
        }
    };
    let mut state = player.state.lock();
    if !state.unused.is_empty() {
        state.diverge(None);
    }
    let [given, written, deleted] = state.model.summary();
    let ends_the_same = result.unfolded() == recording.result.unfolded();
    Ok(Replayed {
        steps: std::mem::take(&mut state.steps),
        divergence: state.divergence.take(),
        result,
        ends_the_same,
        given,
        written,
        deleted,
        sent: std::mem::take(&mut state.sent),
    })
}

/// Replays a clock's recorded readings. After the last it goes on in real time, or a guest would sleep for ever.
struct Clock {
    readings: VecDeque<(u64, u64)>,
    last: (u64, Instant),
}

impl Clock {
    fn new(readings: &Readings, start: u64) -> Self {
        Self { readings: readings.0.iter().copied().collect(), last: (start, Instant::now()) }
    }

    fn read(&mut self) -> u64 {
        let Some((millis, times)) = self.readings.pop_front() else {
            return self.last.0.saturating_add(self.last.1.elapsed().as_millis() as u64);
        };
        if times > 1 {
            self.readings.push_front((millis, times - 1));
        }
        self.last = (millis, Instant::now());
        millis
    }
}

struct State {
    sent: Vec<HttpRequest>,
    unused: VecDeque<(Value, Call)>,
    model: Model,
    steps: Vec<String>,
    divergence: Option<Divergence>,
}

impl State {
    fn diverge(&mut self, replayed: Option<&Ask>) {
        let recorded = self.unused.front().map(|(_, call)| call.ask.clone());
        self.divergence.get_or_insert_with(|| Divergence {
            after: self.steps.len(),
            recorded,
            replayed: replayed.cloned(),
        });
    }

    /// The answer to this very call, if the recording has one that has not been used.
    fn recorded<T: DeserializeOwned>(&mut self, ask: &Ask) -> Option<T> {
        let unfolded = ask.unfolded();
        let position = self.unused.iter().position(|(recorded, _)| *recorded == unfolded);
        if position != Some(0) {
            self.diverge(Some(ask));
        }
        serde_json::from_value(self.unused.remove(position?)?.1.answer).ok()
    }

    /// The answer to a request for the same address, for one whose headers or body differ from the recorded ones.
    fn recorded_at_address<T: DeserializeOwned>(&mut self, request: &HttpRequest) -> Option<T> {
        let address =
            |request: &HttpRequest| (request.method.clone(), request.url.split('?').next().map(str::to_owned));
        let is_same =
            |call: &Call| matches!(&call.ask, Ask::Http { request: other } if address(other) == address(request));
        let position = self.unused.iter().position(|(_, call)| is_same(call))?;
        serde_json::from_value(self.unused.remove(position)?.1.answer).ok()
    }

    fn step(&mut self, text: String) {
        if self.steps.len() < MAX_STEPS {
            self.steps.push(text);
        }
    }

    fn done<T>(&mut self, ask: &Ask, remark: &str, answer: Result<T, abi::Error>) -> Result<T, abi::Error> {
        let failure = answer.as_ref().err().map(|error| format!(" failed: {}", error_text(error)));
        self.step(format!("{ask}{}{remark}", failure.unwrap_or_default()));
        answer
    }

    /// Once the runs have diverged, an answer in the recording may be older than this run's own writes.
    fn is_outdated(&self, query: &abi::Query) -> bool {
        self.divergence.is_some() && self.model.has_written(query)
    }
}

fn no_answer() -> abi::Error {
    abi::Error::Other("the recording has no answer to it".into())
}

struct Player {
    state: Mutex<State>,
    clock: Mutex<Clock>,
    stopwatch: Mutex<Clock>,
    rng: SeededRng,
}

impl Player {
    fn new(recording: &Recording, seed: Seed, is_answered: fn(&Ask) -> bool) -> anyhow::Result<Self> {
        let began =
            humantime::parse_rfc3339(&recording.time)?.duration_since(std::time::UNIX_EPOCH)?.as_millis() as u64;
        let calls = recording.calls.iter().filter(|call| is_answered(&call.ask));
        Ok(Self {
            rng: SeededRng::new(seed),
            clock: Mutex::new(Clock::new(&recording.clock, began)),
            stopwatch: Mutex::new(Clock::new(&recording.stopwatch, 0)),
            state: Mutex::new(State {
                sent: Vec::new(),
                unused: calls.map(|call| (call.ask.unfolded(), call.clone())).collect(),
                model: Model::of(recording, seed),
                steps: Vec::new(),
                divergence: None,
            }),
        })
    }

    /// For calls whose answer nothing but the recording can give.
    fn play<T: DeserializeOwned>(&self, ask: Ask) -> Result<T, abi::Error> {
        let mut state = self.state.lock();
        let answer = state.recorded(&ask).unwrap_or_else(|| Err(no_answer()));
        state.done(&ask, "", answer)
    }

    fn write(&self, operation: abi::Operation) -> Result<abi::Written, abi::Error> {
        let mut state = self.state.lock();
        let ask = Ask::Write { operation: operation.clone() };
        let Some(answer) = state.recorded::<Result<abi::Written, abi::Error>>(&ask) else {
            let simulated = state.model.write(&operation, None).map_err(convert::to_guest);
            return state.done(&ask, " (simulated)", simulated);
        };
        if let Ok(written) = &answer {
            let real = written.object.as_ref().and_then(|object| serde_json::from_str(object).ok());
            let _of_an_object_that_was_never_read = state.model.write(&operation, real.as_ref());
        }
        state.done(&ask, "", answer)
    }
}

#[async_trait]
impl Host for Player {
    async fn get(&self, query: abi::Query, name: String) -> Result<Option<String>, abi::Error> {
        let mut state = self.state.lock();
        let ask = Ask::Get { query: query.clone(), name: name.clone() };
        if let Some(answer) = state.recorded(&ask)
            && !state.is_outdated(&query)
        {
            return state.done(&ask, "", answer);
        }
        match state.model.get(&query, &name) {
            Ok(None) => state.done(&ask, " (not recorded, and taken to be absent)", Ok(None)),
            known => state.done(&ask, "", known.map(Option::flatten).map_err(convert::to_guest)),
        }
    }

    async fn list(&self, query: abi::Query, selector: String) -> Result<Vec<String>, abi::Error> {
        let mut state = self.state.lock();
        let ask = Ask::List { query: query.clone(), selector: selector.clone() };
        if let Some(answer) = state.recorded(&ask)
            && !state.is_outdated(&query)
        {
            return state.done(&ask, "", answer);
        }
        let known = state.model.list(&query, &selector).map_err(convert::to_guest);
        state.done(&ask, " (only the objects that the recording shows)", known)
    }

    async fn discover(&self, cluster: abi::Cluster) -> Result<abi::Discovery, abi::Error> {
        self.play(Ask::Discover { cluster })
    }

    async fn resolve(&self, cluster: abi::Cluster, kind: abi::Kind) -> Result<abi::ApiResource, abi::Error> {
        self.play(Ask::Resolve { cluster, kind })
    }

    async fn probe(&self, cluster: abi::Cluster, path: String, _: u32) -> Result<abi::Response, abi::Error> {
        self.play(Ask::Probe { cluster, path })
    }

    async fn submit(&self, operations: Vec<abi::Operation>) -> Vec<Result<abi::Written, abi::Error>> {
        operations.into_iter().map(|operation| self.write(operation)).collect()
    }

    async fn send(
        &self,
        request: HttpRequest,
        _: Option<Duration>,
    ) -> Result<Result<HttpResponse, abi::Error>, Withheld> {
        let mut state = self.state.lock();
        let ask = Ask::Http { request: request.clone() };
        let answer = state.recorded(&ask).or_else(|| state.recorded_at_address(&request));
        let answer: Result<HttpResponse, _> = answer.unwrap_or_else(|| Err(no_answer()));
        if request.has_effects() && state.sent.len() < MAX_STEPS {
            state.sent.push(HttpRequest { body: Default::default(), headers: Vec::new(), ..request });
        }
        let remark = answer.as_ref().map(|response| format!(": HTTP {}", response.status)).unwrap_or_default();
        Ok(state.done(&ask, &remark, answer))
    }

    fn attached(&self, point: &str) -> Result<Vec<abi::Policy>, abi::Error> {
        self.play(Ask::Attached { point: point.into() })
    }

    async fn consult(&self, point: String, object: String, context: String) -> Result<String, abi::Error> {
        self.play(Ask::Consult { point, object, context })
    }

    async fn event(&self, subject: abi::Subject, warning: bool, reason: String, message: String) {
        let mut state = self.state.lock();
        let ask = Ask::Event { subject, warning, reason, message };
        state.recorded::<()>(&ask);
        state.step(ask.to_string());
    }

    fn log(&self, level: abi::Level, message: &str, fields: &[(String, String)]) {
        let line = Ask::Log { level, message: message.into(), fields: fields.into() }.to_string();
        self.state.lock().step(crate::util::text::shorten(&line).into());
    }

    fn measure(&self, _: &str, _: &[String], _: f64) {}

    fn now(&self) -> u64 {
        self.clock.lock().read()
    }

    fn stopwatch(&self, _: u64) -> u64 {
        self.stopwatch.lock().read()
    }

    fn random(&self, bytes: &mut [u8]) {
        self.rng.fill(bytes);
    }
}
