//! One life of a Module under test, or several if it is interrupted.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::Value;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::clock::ManualClock;
use super::fault_injector::{FaultInjector, State};
use super::{Disturbance, Harness, Sent, Stubs};
use crate::api::{ADMISSION, Attachment, CallReport, WRITE};
use crate::call::Effects;
use crate::call::recording::CHANGED;
use crate::call::review::{Asking, review};
use crate::context::{Changes, Facts, ModuleContext, Problem, Question, Reviewer, Verdict};
use crate::controller::Serving;
use crate::controller::work_item::{self, Mode};
use crate::revision::{Revision, WatchHealth};

const WATCH_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Session<'a> {
    harness: &'a Harness,
    clock: Arc<ManualClock>,
    injector: Arc<FaultInjector>,
    process: Process,
}

/// What a host loses when it dies.
struct Process {
    module: Arc<ModuleContext>,
    serving: Arc<Serving>,
    _followers: Vec<AbortOnDropHandle<()>>,
}

impl Process {
    /// Returns once the queue has every key.
    async fn start(
        harness: &Harness,
        revision: Arc<Revision>,
        clock: Arc<ManualClock>,
        injector: Arc<FaultInjector>,
    ) -> Result<Self> {
        let threads = tokio::runtime::Handle::current().metrics().num_workers();
        let module = ModuleContext::with(&harness.name, harness.host.clone(), threads, clock, injector);
        let serving = Serving::start(&module, revision, None, None);
        let followers = serving.follow(&module);
        let began = Instant::now();
        loop {
            match serving.watches.iter().map(|watch| watch.health()).max() {
                None | Some(WatchHealth::Working) => return Ok(Self { module, serving, _followers: followers }),
                _ if began.elapsed() < WATCH_TIMEOUT => tokio::time::sleep(Duration::from_millis(2)).await,
                Some(WatchHealth::Starting) => bail!("the watch of the primary kind does not fill"),
                Some(WatchHealth::Failed(cause)) => bail!(cause),
            }
        }
    }
}

impl<'a> Session<'a> {
    pub(super) async fn start(
        harness: &'a Harness,
        revision: Arc<Revision>,
        pending: Option<Disturbance>,
        stubs: Stubs,
    ) -> Result<Self> {
        let clock = Arc::new(ManualClock::new());
        let state = State { pending, ..State::default() };
        let injector = Arc::new(FaultInjector { state: state.into(), asked: harness.asked.clone(), stubs });
        let process = Process::start(harness, revision, clock.clone(), injector.clone()).await?;
        Ok(Self { harness, clock, injector, process })
    }

    /// Goes on as a new process would: with no queue, no memos and no memory of what was deleted.
    pub async fn restart(&mut self) -> Result<()> {
        self.injector.state.lock().await.is_interrupted = false;
        let revision = self.process.serving.revision.clone();
        self.process = Process::start(self.harness, revision, self.clock.clone(), self.injector.clone()).await?;
        Ok(())
    }

    /// Runs the next key that is due, and says whether there was one.
    pub async fn step(&self) -> bool {
        let Process { module, serving, .. } = &self.process;
        let Ok(slot) = serving.slots.clone().acquire_owned().await else { return false };
        let Some((key, trigger)) = module.queue.start() else { return false };
        Box::pin(work_item::run(module.clone(), serving.clone(), key, Mode::Real(trigger, slot))).await;
        true
    }

    /// Enqueues every key, as the host may at any time.
    pub fn resync(&self) {
        self.process.module.queue.resync(|_| true);
    }

    pub fn next_timer(&self) -> Option<Duration> {
        self.process.module.queue.due_in()
    }

    /// Moves the timers and the guest's clock on.
    pub fn skip(&self, time: Duration) {
        self.clock.skip(time);
    }

    pub async fn is_interrupted(&self) -> bool {
        self.injector.state.lock().await.is_interrupted
    }

    pub async fn sent(&self) -> Vec<Sent> {
        self.injector.state.lock().await.sent.clone()
    }

    /// Whether the host has had to slow a key that its own writes keep triggering.
    pub fn is_triggering_itself(&self) -> bool {
        self.process.module.key_states.lock().has(Problem::TriggeringItself)
    }

    /// The reconciles and reviews since the last call.
    pub fn reports(&self) -> Vec<CallReport> {
        self.process.module.history.drain().iter().map(|trace| trace.report(None)).collect()
    }

    /// Whether a review since the last [`Self::reports`] really changed its object.
    pub fn has_changed_an_object(&self) -> bool {
        self.process.module.history.traces(|_| true).iter().any(|trace| trace.result == CHANGED)
    }

    pub async fn flush_events(&self) {
        self.harness.host.events.flush().await;
    }

    /// Asks one attached policy, whatever its `match`.
    pub async fn review(&self, attachment: &Attachment, object: Value, context: &Value) -> Result<Verdict> {
        let changes = match attachment.point.as_str() {
            ADMISSION if attachment.webhook.mutating => Changes::SameObject,
            ADMISSION => Changes::None("its attachment does not set webhook.mutating"),
            WRITE => Changes::None("a write can only be allowed or denied"),
            other => self.harness.point(other).await?.map_or(Changes::SameObject, Changes::Within),
        };
        let point = attachment.point.clone();
        let context = context.to_string();
        let question = Question {
            point,
            subject: "a test".into(),
            about: None,
            object,
            context,
            changes,
            facts: Facts::default(),
        };
        let reviewer = Reviewer::new(self.process.module.clone(), self.process.serving.revision.clone(), None);
        Ok(review(&reviewer, attachment, &question, &question.object, &Asking::once(Effects::real(), None)).await)
    }
}
