//! Asks the policies at a point, one after the other.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;
use tracing::Instrument;
use wasmfleet_clusters::{Error, Reads};
use wasmfleet_sandbox::{Limits, abi};

use super::dry_run::{DryRun, ReadSnapshot};
use super::{CallContext, Effects, GuestCall};
use crate::api::{Attachment, FailurePolicy};
use crate::context::{Chain, Link, ModuleContext, Question, Reviewer, Verdict};
use crate::telemetry::Metrics;
use crate::util::text::message;

/// The circumstances of a question.
pub(crate) struct Asking {
    /// These are the asker's, so that what a policy reads triggers the key that asked.
    pub reads: Arc<Reads>,
    pub effects: Effects,
    /// How long the asker will wait, if that could be less than an attachment's timeout.
    pub timeout: Option<Duration>,
}

pub(crate) struct Answer {
    /// The object, if it was changed.
    pub result: Result<Option<Value>, Error>,
    /// What a monitoring policy would have done, and failures that were ignored.
    pub notes: Vec<String>,
}

impl Asking {
    /// For a caller that has no key, so that the policy's reads trigger nothing.
    pub fn once(effects: Effects, timeout: Option<Duration>) -> Self {
        Self { reads: Arc::new(Reads::untracked()), effects, timeout }
    }
}

pub(crate) async fn ask_chain(chain: &Chain, question: &Arc<Question>, asking: &Asking, metrics: &Metrics) -> Answer {
    asking.effects.report(|| {
        for observer in &chain.observers {
            observer.observe(question);
        }
    });
    let mut changed = None;
    let mut notes = Vec::new();
    for link in chain.links.iter().filter(|link| question.facts.concern(&link.module, &link.attachment)) {
        let policy = format!("the policy {}/{}", link.module, link.attachment.name);
        let Attachment { monitor, failure_policy, .. } = link.attachment;
        match ask_link(link, question, changed.as_ref().unwrap_or(&question.object), asking, metrics).await {
            Verdict::Allow => {}
            Verdict::Change(_) if monitor => notes.push(format!("{policy} would change this")),
            Verdict::Change(object) => changed = Some(object),
            Verdict::Deny(reason) if monitor => notes.push(format!("{policy} would deny this: {reason}")),
            Verdict::Deny(reason) => {
                return Answer { result: Err(Error::Refused(format!("{policy} denies this: {reason}"))), notes };
            }
            Verdict::Failed { cause, .. } if monitor || failure_policy == FailurePolicy::Ignore => {
                notes.push(format!("{policy} failed, which is ignored: {cause}"))
            }
            Verdict::Failed { cause, .. } => {
                return Answer { result: Err(Error::PolicyFailed(format!("{policy} failed: {cause}"))), notes };
            }
        }
    }
    Answer { result: Ok(changed), notes }
}

async fn ask_link(
    link: &Link,
    question: &Arc<Question>,
    object: &Value,
    asking: &Asking,
    metrics: &Metrics,
) -> Verdict {
    let reviewer = match &link.reviewer {
        Ok(reviewer) => reviewer,
        Err(why) => {
            asking.effects.report(|| metrics.count_review(&link.module, &link.attachment, "failed", Duration::ZERO));
            return Verdict::Failed { cause: (*why).into(), by_outage: true };
        }
    };
    let began = Instant::now();
    let verdict = review(reviewer, &link.attachment, question, object, asking).await;
    asking.effects.report(|| {
        report_to_probation(reviewer, &link.attachment, question, object, &verdict);
        count(&reviewer.module, &link.attachment, &verdict, began.elapsed());
    });
    verdict
}

/// Asks one policy about `object`, which is the question's as the earlier policies have left it.
pub(crate) async fn review(
    Reviewer { module, revision, slots, .. }: &Reviewer,
    attachment: &Attachment,
    question: &Question,
    object: &Value,
    asking: &Asking,
) -> Verdict {
    let timeout = attachment.timeout().min(revision.limits.timeout).min(asking.timeout.unwrap_or(Duration::MAX));
    let began = Instant::now();
    let Ok(Ok(slot)) = tokio::time::timeout(timeout, slots.clone().acquire_owned()).await else {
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
    let context = CallContext::new(module.clone(), revision.clone(), asking.reads.clone(), asking.effects.for_review());
    // It is rounded down, so that the message of a timeout names a plain number.
    let waited = Duration::from_millis(began.elapsed().as_millis() as u64 / 100 * 100);
    let limits = Limits { timeout: timeout.saturating_sub(waited), ..revision.limits };
    let span = tracing::info_span!(
        "review",
        module = module.name,
        revision = revision.id,
        key = question.key(),
        policy = attachment.name,
        subject = question.subject
    );
    let (answer, by_outage) = GuestCall::review(context, slot, limits, request, question).instrument(span).await;
    let failed = |cause: String| Verdict::Failed { cause: message(&cause), by_outage };
    match answer {
        Ok(abi::Verdict::Allow) => Verdict::Allow,
        Ok(abi::Verdict::Deny(reason)) => Verdict::Deny(message(&reason)),
        Ok(abi::Verdict::Change(json)) => match serde_json::from_str(&json) {
            Ok(changed) if changed == *object => Verdict::Allow,
            Ok(changed) => question.changes.check(object, &changed).map_or_else(failed, |()| Verdict::Change(changed)),
            Err(error) => failed(format!("its change is not JSON: {error}")),
        },
        Err(cause) => failed(cause),
    }
}

fn count(module: &ModuleContext, attachment: &Attachment, verdict: &Verdict, took: Duration) {
    let label = match verdict {
        Verdict::Allow => "allow",
        Verdict::Deny(_) => "deny",
        Verdict::Change(_) => "change",
        Verdict::Failed { cause, .. } => {
            if module.log_limit.admit() {
                tracing::warn!(module = module.name, policy = attachment.name, cause, "a review failed");
            }
            "failed"
        }
    };
    module.host.metrics.count_review(&module.name, attachment, label, took);
}

/// A failure is reported if it repeats in a dry run where the last good revision has a verdict, on the same reads.
fn report_to_probation(
    reviewer: &Reviewer,
    attachment: &Attachment,
    question: &Arc<Question>,
    object: &Value,
    verdict: &Verdict,
) {
    let Some(probation) = reviewer.probation.clone().filter(|probation| probation.is_ongoing()) else { return };
    let subject = format!("{} {}", attachment.name, question.subject);
    let Verdict::Failed { cause, by_outage: false } = verdict.clone() else {
        return probation.record_sound_review(&subject);
    };
    let last_good = probation.fallback.as_ref().map(|fallback| fallback.original.clone());
    let Some(last_good) = last_good.filter(|old| old.description.policies.contains(&attachment.name)) else { return };
    let old = Reviewer { revision: last_good, probation: None, ..reviewer.clone() };
    let new = reviewer.clone();
    let attachment = attachment.clone();
    let question = question.clone();
    let object = object.clone();
    // This runs in the background, since the asker may have no time left.
    tokio::spawn(async move {
        let snapshot = ReadSnapshot::new(&*new.module.clock);
        let [old_run, new_run] = [(); 2].map(|()| DryRun::new(snapshot.clone()));
        let asking = |run: &Arc<DryRun>| Asking::once(Effects::dry_run(run.clone()), None);
        let verdict = review(&old, &attachment, &question, &object, &asking(&old_run)).await;
        // One that gets as far as a request which is not sent has not failed.
        if matches!(verdict, Verdict::Failed { .. }) && !old_run.is_cut_short() {
            return;
        }
        if let Verdict::Failed { by_outage: false, .. } =
            review(&new, &attachment, &question, &object, &asking(&new_run)).await
        {
            probation.record_failed_review(subject, &cause);
        }
    });
}
