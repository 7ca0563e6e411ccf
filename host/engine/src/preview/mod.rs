//! A preview: the candidate and the active revision make dry runs side by side, on each key and each policy question.

mod compare;
mod findings;
mod requests;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use wasmfleet_clusters::{Reads, Target};

use self::compare::{Comparison, Finding};
use self::findings::Findings;
use crate::api::{Attachment, Report};
use crate::call::dry_run::{Collection, DryRun, ReadSnapshot};
use crate::call::review::{Asking, review};
use crate::call::{CallContext, Effects, GuestCall, Origin};
use crate::context::{ModuleContext, Observer, PrimaryWatch, Question, Reviewer, Verdict};
use crate::queue::{Priority, WorkResult};
use crate::revision::{Revision, WatchHealth};
use crate::util::key::{Key, Share};

/// There are several, so that one slow cluster does not stall the preview. They share one thread's worth of CPU.
const WORKERS: usize = 4;
/// How long a dry run gives way to the Module's real work.
const MAX_DEFERRAL: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(20);
const RETRY: Duration = Duration::from_secs(5);
/// Keys that consult a policy need a moment to run again and ask.
const TIME_TO_BE_ASKED: Duration = Duration::from_secs(2);
const MAX_QUESTIONS_WAITING: usize = 256;
const MAX_FINDINGS: usize = 50_000;

/// One of the two revisions.
struct Side {
    reviewer: Reviewer,
    watches: Vec<Arc<PrimaryWatch>>,
}

/// What one side made of a key.
enum Run {
    NotSelected,
    /// An outage or a watch that does not work kept it from showing anything.
    NotCovered,
    /// That is an outage, unless the other side shows that it need not be.
    BadLogin(String),
    Succeeded,
    Failed(String),
}

pub(crate) struct Preview {
    real: Arc<ModuleContext>,
    /// The dry runs have a queue and allowances of their own.
    module: Arc<ModuleContext>,
    active: Option<Side>,
    candidate: Side,
    /// The attachments of both revisions.
    attachments: Vec<Attachment>,
    began: Instant,
    findings: Mutex<Findings>,
    reads: Mutex<HashMap<Key, Arc<Reads>>>,
    questions: Mutex<HashMap<String, Arc<Question>>>,
    asked: Notify,
}

/// Dropping it ends the dry runs.
pub(crate) struct RunningPreview {
    pub preview: Arc<Preview>,
    _tasks: Vec<AbortOnDropHandle<()>>,
}

impl RunningPreview {
    pub fn start(real: &Arc<ModuleContext>, active: Option<Arc<Revision>>, candidate: Arc<Revision>) -> Self {
        let module = ModuleContext::new(&real.name, real.host.clone(), 1);
        let side = |revision: Arc<Revision>| Side {
            watches: PrimaryWatch::all_of(&revision, Share::All),
            reviewer: Reviewer::new(module.clone(), revision, None),
        };
        let preview = Arc::new(Preview {
            real: real.clone(),
            attachments: active.iter().chain([&candidate]).flat_map(|side| side.spec.policies.clone()).collect(),
            active: active.map(side),
            candidate: side(candidate),
            module,
            began: Instant::now(),
            findings: Mutex::default(),
            reads: Mutex::default(),
            questions: Mutex::default(),
            asked: Notify::new(),
        });
        let mut tasks = Vec::new();
        for side in preview.sides() {
            for watch in &side.watches {
                tasks.push(watch.clone().follow(side.reviewer.revision.clone(), preview.module.clone()));
            }
        }
        tasks.extend((0..WORKERS).map(|_| AbortOnDropHandle::new(tokio::spawn(preview.clone().compare_keys()))));
        tasks.push(AbortOnDropHandle::new(tokio::spawn(preview.clone().compare_questions())));
        Self { preview, _tasks: tasks }
    }
}

impl Preview {
    fn sides(&self) -> impl Iterator<Item = &Side> {
        self.active.iter().chain([&self.candidate])
    }

    fn watch_health(&self) -> impl Iterator<Item = WatchHealth> {
        self.sides().flat_map(|side| &side.watches).map(|watch| watch.health())
    }

    /// The report, and why a controller does not get its keys.
    pub fn report(&self) -> (Report, Option<String>) {
        let health = self.watch_health().find(|health| *health != WatchHealth::Working);
        let keys = self.module.queue.keys();
        let questions: Vec<_> = self.questions.lock().keys().cloned().collect();
        let findings = self.findings.lock();
        let waiting = keys.iter().map(Key::to_string).chain(questions).filter(|key| !findings.has(key)).count();
        let is_early = !self.attachments.is_empty() && self.began.elapsed() < TIME_TO_BE_ASKED;
        let id = |side: &Side| side.reviewer.revision.id.clone();
        let report = Report {
            active: self.active.as_ref().map(id).unwrap_or_default(),
            candidate: id(&self.candidate),
            complete: waiting == 0 && health.is_none() && !is_early,
            ..findings.report(waiting)
        };
        (report, if let Some(WatchHealth::Failed(cause)) = health { Some(cause) } else { None })
    }

    async fn compare_keys(self: Arc<Self>) {
        let queue = &self.module.queue;
        loop {
            queue.due().await;
            let deferred = Instant::now();
            while self.real.queue.depth() > 0 && deferred.elapsed() < MAX_DEFERRAL {
                tokio::time::sleep(POLL).await;
            }
            while self.watch_health().any(|health| health == WatchHealth::Starting) {
                tokio::time::sleep(POLL).await;
            }
            let Some((key, _)) = queue.start() else { continue };
            let reads = Arc::new(Reads::new(queue.notifier(key.clone(), Priority::Resync)));
            let finding = self.compare_key(&key, &reads).await;
            let result = WorkResult {
                again_in: finding.as_ref().is_some_and(|finding| !finding.covered).then_some(RETRY),
                last: finding.is_none(),
                ..Default::default()
            };
            // The earlier reads are dropped outside the lock, since dropping them takes the locks of caches.
            let _earlier =
                if result.last { self.reads.lock().remove(&key) } else { self.reads.lock().insert(key.clone(), reads) };
            self.findings.lock().set(key.to_string(), finding);
            queue.finish(&key, &result);
        }
    }

    /// None if neither revision selects the key's object.
    async fn compare_key(&self, key: &Key, reads: &Arc<Reads>) -> Option<Finding> {
        let comparison = Comparison::new(ReadSnapshot::new(&*self.module.clock));
        let active = match &self.active {
            Some(side) => self.run(side, key, reads, &comparison.snapshot, &comparison.active).await,
            None => Run::NotSelected,
        };
        let candidate = self.run(&self.candidate, key, reads, &comparison.snapshot, &comparison.candidate).await;
        let new_failure = match (active, candidate) {
            (Run::NotSelected, Run::NotSelected) => return None,
            (Run::NotSelected | Run::Succeeded, Run::Failed(cause) | Run::BadLogin(cause)) => Some(cause),
            (Run::NotCovered | Run::BadLogin(_), _) | (_, Run::NotCovered | Run::BadLogin(_)) => {
                return Some(Finding::default());
            }
            _ => None,
        };
        Some(comparison.of_writes(&key.to_string(), new_failure))
    }

    async fn run(&self, side: &Side, key: &Key, reads: &Arc<Reads>, snapshot: &ReadSnapshot, run: &Arc<DryRun>) -> Run {
        let Some(watch) = side.watches.iter().find(|watch| watch.primary.covers(key)) else { return Run::NotSelected };
        let (Some((cache, resource)), Ok(cluster)) = (watch.cache(), watch.cluster(&self.module)) else {
            return Run::NotCovered;
        };
        let Ok(mut found) = cache.read(Target::One(key.object.clone()), None, reads) else { return Run::NotCovered };
        let revision = &side.reviewer.revision;
        let primary = &watch.primary;
        let object = snapshot.saw(&Collection::new(cluster, &resource.kind), &key.object, found.pop());
        let is_selected = object.as_ref().is_some_and(|object| revision.filters[primary.index].selects(object));
        if !is_selected || !primary.shows(key, &revision.grant, &resource) {
            return Run::NotSelected;
        }
        let context = CallContext::dry_run(self.module.clone(), revision.clone(), reads.clone(), run.clone());
        let origin = Origin { key: key.clone(), controller: primary.index, object };
        let facts = GuestCall::dry_run(context, origin, None).await.facts;
        match facts.failure {
            None => Run::Succeeded,
            Some((_, cause)) if facts.met_bad_login => Run::BadLogin(cause),
            Some(_) if facts.met_outage => Run::NotCovered,
            Some((_, cause)) => Run::Failed(cause),
        }
    }

    async fn compare_questions(self: Arc<Self>) {
        loop {
            let next = self.questions.lock().iter().next().map(|(key, question)| (key.clone(), question.clone()));
            let Some((key, question)) = next else {
                self.asked.notified().await;
                continue;
            };
            let comparison = Comparison::new(ReadSnapshot::new(&*self.module.clock));
            let active = match &self.active {
                Some(side) => self.verdict(side, &question, &comparison.active).await,
                None => Verdict::Allow,
            };
            let candidate = self.verdict(&self.candidate, &question, &comparison.candidate).await;
            let finding = comparison.of_verdicts(&key, &question.object, [active, candidate]);
            if self.findings.lock().len() < MAX_FINDINGS {
                self.findings.lock().set(key, Some(finding));
            }
            self.questions.lock().retain(|_, waiting| !Arc::ptr_eq(waiting, &question));
        }
    }

    fn is_asked(&self, attachment: &Attachment, question: &Question) -> bool {
        attachment.point == question.point && question.facts.concern(self.module(), attachment)
    }

    /// What this side's policies alone would have made of the question.
    async fn verdict(&self, Side { reviewer, .. }: &Side, question: &Question, dry_run: &Arc<DryRun>) -> Verdict {
        let mut attachments: Vec<_> = reviewer.revision.spec.policies.iter().collect();
        attachments.retain(|attachment| !attachment.monitor && self.is_asked(attachment, question));
        attachments.sort_by_key(|attachment| attachment.order());
        let mut verdict = Verdict::Allow;
        for attachment in attachments {
            let object = if let Verdict::Change(changed) = &verdict { changed } else { &question.object };
            let asking = Asking::once(Effects::dry_run(dry_run.clone()), None);
            match review(reviewer, attachment, question, object, &asking).await {
                Verdict::Allow => {}
                change @ Verdict::Change(_) => verdict = change,
                end => return end,
            }
        }
        verdict
    }
}

impl Observer for Preview {
    fn module(&self) -> &str {
        &self.real.name
    }

    fn attachments(&self) -> &[Attachment] {
        &self.attachments
    }

    /// A question that finds no room is counted as not covered.
    fn observe(&self, question: &Arc<Question>) {
        if !self.attachments.iter().any(|attachment| self.is_asked(attachment, question)) {
            return;
        }
        let key = format!("{} {}", question.point, question.subject);
        let mut questions = self.questions.lock();
        if questions.len() < MAX_QUESTIONS_WAITING {
            questions.insert(key, question.clone());
            self.asked.notify_one();
            return;
        }
        let mut findings = self.findings.lock();
        if !findings.has(&key) && findings.len() < MAX_FINDINGS {
            findings.set(key, Some(Finding::default()));
        }
    }
}
