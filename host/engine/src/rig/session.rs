//! One life of a Module under test, or several if it is interrupted.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::meddler::State;
use super::{Disturbance, Meddler, Rig, Sent};
use crate::api::{ADMISSION, Attachment, PassReport, WRITE};
use crate::lifecycle::Revision;
pub use crate::policy::Verdict;
use crate::policy::{Asking, Changes, Facts, Question, Reviewer};
use crate::recording::CHANGED;
use crate::runner::{Runner, Trouble};

const LONGEST_ATTACHING: Duration = Duration::from_secs(20);

pub struct Session<'a> {
    rig: &'a Rig,
    revision: Arc<Revision>,
    meddler: Arc<Meddler>,
    runner: Runner,
}

impl<'a> Session<'a> {
    pub(super) async fn start(rig: &'a Rig, revision: Arc<Revision>, pending: Option<Disturbance>) -> Result<Self> {
        let meddler = Arc::new(Meddler(State { pending, ..State::default() }.into()));
        let mut session = Self { rig, revision, meddler, runner: Runner::new(&rig.name, rig.host.clone()) };
        session.serve(Duration::ZERO).await?;
        Ok(session)
    }

    /// As a new process would: with no queue, no memos and no memory of what was deleted.
    pub async fn restart(&mut self) -> Result<()> {
        let stopped = std::mem::replace(&mut self.runner, Runner::new(&self.rig.name, self.rig.host.clone()));
        self.meddler.0.lock().await.is_interrupted = false;
        self.serve(stopped.services.inbox.skipped()).await
    }

    async fn serve(&mut self, skipped: Duration) -> Result<()> {
        self.runner.suspend(true);
        self.runner.services.inbox.skip(skipped);
        self.runner.services.meddler.get_or_init(|| self.meddler.clone());
        self.runner.serve(self.revision.clone(), None);
        let (began, serving) = (Instant::now(), self.runner.serving().context("it was just set")?);
        while let Some(cause) = serving.primaries.iter().find_map(|primary| primary.check().err()) {
            if began.elapsed() > LONGEST_ATTACHING {
                bail!("{}", cause.unwrap_or("the watch of the primary kind does not fill".into()));
            }
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        Ok(())
    }

    /// Runs the next key that is due, and says whether there was one.
    pub async fn step(&self) -> bool {
        self.runner.step().await
    }

    /// Gives every key a pass, as the host may at any time.
    pub fn sweep(&self) {
        self.runner.services.inbox.sweep(|_| true);
    }

    pub fn next_timer(&self) -> Option<Duration> {
        self.runner.services.inbox.due_in()
    }

    /// Moves the timers and the guest's clock on.
    pub fn skip(&self, time: Duration) {
        self.runner.services.inbox.skip(time);
    }

    pub async fn is_interrupted(&self) -> bool {
        self.meddler.0.lock().await.is_interrupted
    }

    pub async fn sent(&self) -> Vec<Sent> {
        self.meddler.0.lock().await.sent.clone()
    }

    /// Whether the host has had to slow a key that its own writes keep waking.
    pub fn is_waking_itself(&self) -> bool {
        self.runner.services.ledger.lock().has(Trouble::WakingItself)
    }

    /// The passes and reviews since the last call.
    pub fn reports(&self) -> Vec<PassReport> {
        self.runner.services.journal.drain().iter().map(|trace| trace.report(None)).collect()
    }

    /// Whether a review since the last [`Self::reports`] ended in a change that was one.
    pub fn has_changed_an_object(&self) -> bool {
        self.runner.services.journal.traces(|_| true).iter().any(|trace| trace.result == CHANGED)
    }

    pub async fn flush_events(&self) {
        self.rig.host.events.flush().await;
    }

    /// Asks one attached policy, whatever its `match`.
    pub async fn review(&self, attachment: &Attachment, object: Value, context: &Value) -> Result<Verdict> {
        let changes = match attachment.point.as_str() {
            ADMISSION if attachment.webhook.mutating => Changes::SameObject,
            ADMISSION => Changes::None("its attachment does not set webhook.mutating"),
            WRITE => Changes::None("a write can only be allowed or denied"),
            other => self.rig.point(other).await?.map_or(Changes::SameObject, Changes::Within),
        };
        let (point, context) = (attachment.point.clone(), context.to_string());
        let question = Question { point, subject: "a test".into(), object, context, changes, facts: Facts::default() };
        let reviewer = Reviewer::new(self.runner.services.clone(), self.revision.clone(), None);
        Ok(reviewer.review(attachment, &question, &question.object, &Asking::once(None, None)).await)
    }
}
