//! Asking the policies at a point, one after the other.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::Semaphore;
use tracing::Instrument;
use wasmfleet_clusters::{Error, Reads};
use wasmfleet_sandbox::{Limits, abi};

use super::{Chain, Link, Question};
use crate::api::{Attachment, FailurePolicy};
use crate::lifecycle::{Revision, Trial};
use crate::pass::{Access, Pass};
use crate::preview::{Rehearsal, Tape};
use crate::runner::Services;
use crate::telemetry::{Metrics, message};

/// A revision that answers reviews. Its places are its own, so no controller can keep a policy waiting.
#[derive(Clone)]
pub(crate) struct Reviewer {
    pub services: Arc<Services>,
    pub revision: Arc<Revision>,
    pub trial: Option<Arc<Trial>>,
    slots: Arc<Semaphore>,
}

#[derive(Clone, PartialEq)]
pub enum Verdict {
    Allow,
    Deny(String),
    Change(Value),
    Failed { cause: String, by_outage: bool },
}

/// The circumstances of a question.
pub(crate) struct Asking {
    /// The asker's, so that what a policy reads wakes the key that asked.
    pub reads: Arc<Reads>,
    pub rehearsal: Option<Arc<Rehearsal>>,
    /// How long the asker will wait, if that could be less than an attachment's time-out.
    pub patience: Option<Duration>,
}

pub(crate) struct Answer {
    /// The object, if it was changed.
    pub result: Result<Option<Value>, Error>,
    /// What a monitoring policy would have done, and failures that were ignored.
    pub notes: Vec<String>,
}

impl Asking {
    /// For an asker that nothing can wake.
    pub fn once(rehearsal: Option<Arc<Rehearsal>>, patience: Option<Duration>) -> Self {
        Self { reads: Arc::new(Reads::new(Arc::new(|_| {}))), rehearsal, patience }
    }
}

impl Reviewer {
    pub fn new(services: Arc<Services>, revision: Arc<Revision>, trial: Option<Arc<Trial>>) -> Self {
        Self { slots: Arc::new(Semaphore::new(revision.spec.limits.concurrency())), services, revision, trial }
    }

    pub async fn review(
        &self,
        attachment: &Attachment,
        question: &Question,
        object: &Value,
        asking: &Asking,
    ) -> Verdict {
        let revision = &self.revision;
        let timeout = attachment.timeout().min(revision.limits.timeout).min(asking.patience.unwrap_or(Duration::MAX));
        let began = tokio::time::Instant::now();
        let Ok(Ok(slot)) = tokio::time::timeout(timeout, self.slots.clone().acquire_owned()).await else {
            return Verdict::Failed { cause: format!("it was busy for {timeout:?}"), by_outage: true };
        };
        let request = abi::Review {
            policy: attachment.name.clone(),
            point: question.point.clone(),
            object: object.to_string(),
            context: question.context.clone(),
            config: revision.config.clone(),
            options: None,
        };
        let access =
            Access::new(self.services.clone(), revision.clone(), asking.reads.clone(), None, asking.rehearsal.clone());
        let waited = Duration::from_millis(began.elapsed().as_millis() as u64 / 100 * 100);
        let limits = Limits { timeout: timeout.saturating_sub(waited), ..revision.limits };
        let span = tracing::info_span!(
            "review",
            module = self.services.name,
            revision = revision.id,
            key = question.key(),
            policy = attachment.name,
            subject = question.subject
        );
        let (answer, by_outage) = Pass::review(access, slot, limits, request, question.key()).instrument(span).await;
        let failed = |cause: String| Verdict::Failed { cause: message(&cause), by_outage };
        match answer {
            Ok(abi::Verdict::Allow) => Verdict::Allow,
            Ok(abi::Verdict::Deny(reason)) => Verdict::Deny(message(&reason)),
            Ok(abi::Verdict::Change(json)) => match serde_json::from_str(&json) {
                Ok(changed) if changed == *object => Verdict::Allow,
                Ok(changed) => {
                    question.changes.check(object, &changed).map_or_else(failed, |()| Verdict::Change(changed))
                }
                Err(error) => failed(format!("its change is not JSON: {error}")),
            },
            Err(cause) => failed(cause),
        }
    }

    /// A failure on probation counts if it repeats where the last good revision has a verdict, on the same reads.
    fn judge(&self, attachment: &Attachment, question: &Arc<Question>, object: &Value, verdict: &Verdict) {
        let Some(trial) = self.trial.clone().filter(|trial| trial.is_open()) else { return };
        let subject = format!("{} {}", attachment.name, question.subject);
        let Verdict::Failed { cause, by_outage: false } = verdict.clone() else { return trial.acquit(&subject) };
        let last_good = trial.fallback.as_ref().map(|fallback| fallback.original.clone());
        let Some(fallback) = last_good.filter(|old| old.description.policies.contains(&attachment.name)) else {
            return;
        };
        let (old, new, attachment, question, object) = (
            Self { revision: fallback, trial: None, ..self.clone() },
            self.clone(),
            attachment.clone(),
            question.clone(),
            object.clone(),
        );
        // In the background, since the asker may have no time left.
        tokio::spawn(async move {
            let tape = Tape::new();
            let [before, after] = [(); 2].map(|()| Asking::once(Some(Rehearsal::new(tape.clone())), None));
            if !matches!(old.review(&attachment, &question, &object, &before).await, Verdict::Failed { .. })
                && matches!(
                    new.review(&attachment, &question, &object, &after).await,
                    Verdict::Failed { by_outage: false, .. }
                )
            {
                trial.charge(subject, &cause);
            }
        });
    }
}

impl Chain {
    pub async fn ask(&self, question: &Arc<Question>, asking: &Asking, metrics: &Metrics) -> Answer {
        if asking.rehearsal.is_none() {
            self.shadows.iter().for_each(|shadow| shadow.overhear(question));
        }
        let (mut changed, mut notes) = (None, Vec::new());
        for link in self.links.iter().filter(|link| question.facts.concern(&link.module, &link.attachment)) {
            let (policy, Attachment { monitor, failure_policy, .. }) =
                (format!("the policy {}/{}", link.module, link.attachment.name), &link.attachment);
            if link.reviewer.is_err() && asking.rehearsal.is_none() {
                metrics.count_review(&link.module, &link.attachment, "failed", Duration::ZERO);
            }
            match link.ask(question, changed.as_ref().unwrap_or(&question.object), asking).await {
                Verdict::Allow => {}
                Verdict::Change(_) if *monitor => notes.push(format!("{policy} would change this")),
                Verdict::Change(object) => changed = Some(object),
                Verdict::Deny(reason) if *monitor => notes.push(format!("{policy} would deny this: {reason}")),
                Verdict::Deny(reason) => {
                    return Answer { result: Err(Error::Refused(format!("{policy} denies this: {reason}"))), notes };
                }
                Verdict::Failed { cause, .. } if *monitor || *failure_policy == FailurePolicy::Ignore => {
                    notes.push(format!("{policy} failed, which is ignored: {cause}"))
                }
                Verdict::Failed { cause, .. } => {
                    return Answer { result: Err(Error::PolicyFailed(format!("{policy} failed: {cause}"))), notes };
                }
            }
        }
        Answer { result: Ok(changed), notes }
    }
}

impl Link {
    async fn ask(&self, question: &Arc<Question>, object: &Value, asking: &Asking) -> Verdict {
        let reviewer = match &self.reviewer {
            Ok(reviewer) => reviewer,
            Err(why) => return Verdict::Failed { cause: (*why).into(), by_outage: true },
        };
        let began = std::time::Instant::now();
        let verdict = reviewer.review(&self.attachment, question, object, asking).await;
        if asking.rehearsal.is_none() {
            reviewer.judge(&self.attachment, question, object, &verdict);
            reviewer.services.note_review(&self.attachment, &verdict, began.elapsed());
        }
        verdict
    }
}
