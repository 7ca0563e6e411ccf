//! Shadowing: a candidate and the active revision are rehearsed side by side, on each key and each policy question.

mod compare;
mod findings;
mod rehearsal;
mod rerun;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;
use wasmfleet_clusters::{Reads, Target};

use self::compare::Finding;
use self::findings::Findings;
pub(crate) use self::rehearsal::{Answers, Collection, ObjectId, Rehearsal, Tape};
pub(crate) use self::rerun::Rerun;
use crate::api::{Attachment, Report};
use crate::lifecycle::Revision;
use crate::pass::{Access, Origin, Pass};
use crate::policy::{Asking, Question, Reviewer, Verdict};
use crate::primary::{self, Key, Primary};
use crate::queue::{Ending, Priority};
use crate::runner::Services;

/// Several, so that one slow cluster does not stall the preview. They share one thread's worth of CPU.
const WORKERS: usize = 4;
/// How long a rehearsal gives way to the Module's real work.
const LONGEST_DEFERRAL: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(5);
/// Keys that consult a policy need a moment to run again and ask.
const TIME_TO_BE_ASKED: Duration = Duration::from_secs(2);
const MOST_QUESTIONS_WAITING: usize = 256;
const MOST_FINDINGS: usize = 50_000;

struct Side {
    reviewer: Reviewer,
    primaries: Vec<Arc<Primary>>,
}

pub(crate) struct Shadow {
    real: Arc<Services>,
    /// With a queue and allowances of its own.
    services: Arc<Services>,
    active: Option<Side>,
    candidate: Side,
    began: Instant,
    findings: Mutex<Findings>,
    reads: Mutex<HashMap<Key, Arc<Reads>>>,
    questions: Mutex<HashMap<String, Arc<Question>>>,
    asked: Notify,
}

/// Dropping it ends the rehearsals.
pub(crate) struct Shadowing {
    pub shadow: Arc<Shadow>,
    _tasks: Vec<AbortOnDropHandle<()>>,
}

impl Shadowing {
    pub fn start(real: &Arc<Services>, active: Option<Arc<Revision>>, candidate: Arc<Revision>) -> Self {
        let services = Services::new(&real.name, real.host.clone(), 1);
        let side = |revision: Arc<Revision>| Side {
            primaries: Primary::all_of(&revision),
            reviewer: Reviewer::new(services.clone(), revision, None),
        };
        let shadow = Arc::new(Shadow {
            real: real.clone(),
            active: active.map(side),
            candidate: side(candidate),
            services,
            began: Instant::now(),
            findings: Mutex::default(),
            reads: Mutex::default(),
            questions: Mutex::default(),
            asked: Notify::new(),
        });
        let follow = |side: &Side| -> Vec<_> {
            side.primaries
                .iter()
                .map(|primary| primary.clone().follow(side.reviewer.revision.clone(), shadow.services.clone()))
                .collect()
        };
        let mut tasks: Vec<_> = shadow.sides().flat_map(follow).collect();
        tasks.extend((0..WORKERS).map(|_| AbortOnDropHandle::new(tokio::spawn(shadow.clone().rehearse_keys()))));
        tasks.push(AbortOnDropHandle::new(tokio::spawn(shadow.clone().rehearse_questions())));
        Self { shadow, _tasks: tasks }
    }
}

impl Shadow {
    fn sides(&self) -> impl Iterator<Item = &Side> {
        self.active.iter().chain([&self.candidate])
    }

    pub fn attachments(&self) -> impl Iterator<Item = &Attachment> {
        self.sides().flat_map(|side| &side.reviewer.revision.spec.policies)
    }

    pub fn module(&self) -> &str {
        &self.real.name
    }

    /// The report, and what keeps a controller from getting its keys.
    pub fn report(&self) -> (Report, Option<String>) {
        let unsynced = self.sides().flat_map(|side| &side.primaries).find_map(|primary| primary.check().err());
        let (keys, questions): (_, Vec<_>) =
            (self.services.inbox.keys(), self.questions.lock().keys().cloned().collect());
        let findings = self.findings.lock();
        let waiting = keys.iter().map(Key::to_string).chain(questions).filter(|key| !findings.has(key)).count();
        let is_early = self.attachments().next().is_some() && self.began.elapsed() < TIME_TO_BE_ASKED;
        let id = |side: &Side| side.reviewer.revision.id.clone();
        let report = Report {
            active: self.active.as_ref().map(id).unwrap_or_default(),
            candidate: id(&self.candidate),
            complete: waiting == 0 && unsynced.is_none() && !is_early,
            ..findings.report(waiting)
        };
        (report, unsynced.flatten())
    }

    async fn rehearse_keys(self: Arc<Self>) {
        let inbox = &self.services.inbox;
        loop {
            inbox.due().await;
            let deferred = Instant::now();
            while self.real.inbox.depth() > 0 && deferred.elapsed() < LONGEST_DEFERRAL {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            while self.sides().flat_map(|side| &side.primaries).any(|primary| primary.check() == Err(None)) {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            let Some((key, _)) = inbox.start() else { continue };
            let reads = Arc::new(Reads::new(inbox.waker(key.clone(), Priority::Sweep)));
            let finding = self.rehearse(&key, &reads).await;
            let ending = Ending {
                again_in: finding.as_ref().filter(|finding| !finding.covered).map(|_| RETRY),
                last: finding.is_none(),
                ..Default::default()
            };
            let _earlier =
                if ending.last { self.reads.lock().remove(&key) } else { self.reads.lock().insert(key.clone(), reads) };
            self.findings.lock().set(key.to_string(), finding);
            inbox.finish(&key, &ending);
        }
    }

    /// None if the key is no live one of either revision.
    async fn rehearse(&self, key: &Key, reads: &Arc<Reads>) -> Option<Finding> {
        let tape = Tape::new();
        let (rehearsals, mut ends) = ([(); 2].map(|()| Rehearsal::new(tape.clone())), [None, None]);
        for ((side, rehearsal), end) in
            [self.active.as_ref(), Some(&self.candidate)].into_iter().zip(&rehearsals).zip(&mut ends)
        {
            let Some((revision, primary)) = side.and_then(|side| {
                Some((&side.reviewer.revision, side.primaries.iter().find(|primary| primary.covers(key))?))
            }) else {
                continue;
            };
            let primary::Attachment::Attached(cache, resource) = primary.attachment() else {
                return Some(Finding::default());
            };
            let Ok(mut found) = cache.read(Target::One(key.object.clone()), None, reads) else {
                return Some(Finding::default());
            };
            let Ok(cluster) = primary.cluster(&self.services) else { return Some(Finding::default()) };
            let object = tape.saw(&Collection::new(cluster, &resource.kind), &key.object, found.pop());
            if object.as_ref().is_some_and(|object| revision.filters[primary.index].selects(object))
                && primary.shows(key, &revision.grant, &resource)
            {
                let access =
                    Access::new(self.services.clone(), revision.clone(), reads.clone(), None, Some(rehearsal.clone()));
                *end =
                    Some(Pass::rehearse(access, Origin { key: key.clone(), controller: primary.index, object }).await);
            }
        }
        let [active, candidate] = ends.each_ref().map(|end| end.as_ref().and_then(|end| end.outcome.failure()));
        match &ends {
            [None, None] => None,
            _ if ends.iter().flatten().any(|end| end.met_outage && end.outcome.failure().is_some()) => {
                Some(Finding::default())
            }
            _ => Some(compare::passes(&key.to_string(), &tape, &rehearsals, candidate.filter(|_| active.is_none()))),
        }
    }

    /// A question that is being put to the policies for real.
    pub fn overhear(&self, question: &Arc<Question>) {
        let (key, mut questions) = (format!("{} {}", question.point, question.subject), self.questions.lock());
        let is_concerned = self
            .attachments()
            .any(|attachment| attachment.point == question.point && question.facts.concern(self.module(), attachment));
        if is_concerned && questions.len() < MOST_QUESTIONS_WAITING {
            questions.insert(key, question.clone());
            self.asked.notify_one();
        } else if is_concerned
            && let mut findings = self.findings.lock()
            && !findings.has(&key)
            && findings.len() < MOST_FINDINGS
        {
            findings.set(key, Some(Finding::default()));
        }
    }

    async fn rehearse_questions(self: Arc<Self>) {
        loop {
            let next = self.questions.lock().iter().next().map(|(key, question)| (key.clone(), question.clone()));
            let Some((key, question)) = next else {
                self.asked.notified().await;
                continue;
            };
            let tape = Tape::new();
            let rehearsals = [(); 2].map(|()| Rehearsal::new(tape.clone()));
            let verdicts = [
                self.verdict(self.active.as_ref(), &question, &rehearsals[0]).await,
                self.verdict(Some(&self.candidate), &question, &rehearsals[1]).await,
            ];
            let finding = compare::verdicts(&key, &question.object, &tape, &rehearsals, verdicts);
            if self.findings.lock().len() < MOST_FINDINGS {
                self.findings.lock().set(key, Some(finding));
            }
            self.questions.lock().retain(|_, waiting| !Arc::ptr_eq(waiting, &question));
        }
    }

    /// What this Module's policies alone would have made of the question.
    async fn verdict(&self, side: Option<&Side>, question: &Question, rehearsal: &Arc<Rehearsal>) -> Verdict {
        let Some(Side { reviewer, .. }) = side else { return Verdict::Allow };
        let is_asked = |attachment: &&Attachment| {
            attachment.point == question.point
                && !attachment.monitor
                && question.facts.concern(self.module(), attachment)
        };
        let (mut attachments, mut verdict): (Vec<_>, _) =
            (reviewer.revision.spec.policies.iter().filter(is_asked).collect(), Verdict::Allow);
        attachments.sort_by_key(|attachment| attachment.order());
        for attachment in attachments {
            let object = if let Verdict::Change(changed) = &verdict { changed } else { &question.object };
            match reviewer.review(attachment, question, object, &Asking::once(Some(rehearsal.clone()), None)).await {
                Verdict::Allow => {}
                change @ Verdict::Change(_) => verdict = change,
                end => return end,
            }
        }
        verdict
    }
}
