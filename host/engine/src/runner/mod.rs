//! Runs one Module's keys. The queue and the tracked reads belong to the Module, so they outlive each revision.

mod inbox;
mod ledger;
mod turn;

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};
use wasmfleet_clusters::WatchQuota;

pub(crate) use self::inbox::{Inbox, Woken};
pub(crate) use self::ledger::{Ledger, Trouble};
use self::turn::Manner;
use crate::api::Attachment;
use crate::engine::Shared;
use crate::journal::Journal;
use crate::lifecycle::{Revision, Trial};
use crate::policy::{Reviewer, Verdict};
use crate::primary::Primary;
use crate::rig::Meddler;
use crate::telemetry::{EventLimits, LogLimit};

const CROWDED_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_STANDBY_PAUSE: Duration = Duration::from_secs(1);

/// What a Module has for as long as it exists.
pub(crate) struct Services {
    pub name: String,
    pub host: Arc<Shared>,
    pub inbox: Arc<Inbox>,
    pub ledger: Mutex<Ledger>,
    pub journal: Journal,
    /// Only in a test of the guest.
    pub meddler: OnceLock<Arc<Meddler>>,
    pub watch_quota: WatchQuota,
    /// As many as there are threads, for every module alike.
    pub cpu_turns: Semaphore,
    /// As many again, which only its policies use.
    pub review_turns: Semaphore,
    pub log_limit: LogLimit,
    pub event_limits: EventLimits,
}

impl Services {
    pub fn new(name: &str, host: Arc<Shared>, threads: usize) -> Arc<Self> {
        Arc::new(Self {
            name: name.into(),
            host,
            inbox: Arc::new(Inbox::new()),
            ledger: Mutex::default(),
            journal: Journal::default(),
            meddler: OnceLock::new(),
            watch_quota: WatchQuota::default(),
            cpu_turns: Semaphore::new(threads),
            review_turns: Semaphore::new(threads),
            log_limit: LogLimit::default(),
            event_limits: EventLimits::default(),
        })
    }

    pub fn note_review(&self, attachment: &Attachment, verdict: &Verdict, took: Duration) {
        let label = match verdict {
            Verdict::Allow => "allow",
            Verdict::Deny(_) => "deny",
            Verdict::Change(_) => "change",
            Verdict::Failed { cause, .. } => {
                if self.log_limit.admit() {
                    tracing::warn!(module = self.name, policy = attachment.name, cause, "a review failed");
                }
                "failed"
            }
        };
        self.host.metrics.count_review(&self.name, attachment, label, took);
    }
}

/// A revision in service.
pub(crate) struct Serving {
    pub revision: Arc<Revision>,
    pub primaries: Vec<Arc<Primary>>,
    pub trial: Option<Arc<Trial>>,
    slots: Arc<Semaphore>,
}

#[derive(Clone, Default)]
struct Mode {
    serving: Option<Arc<Serving>>,
    suspended: bool,
    /// Keys are only rehearsed, which opens the watches that their passes would.
    standing_by: bool,
}

pub(crate) struct Runner {
    pub services: Arc<Services>,
    mode: watch::Sender<Mode>,
    followers: Vec<AbortOnDropHandle<()>>,
    passes: TaskTracker,
    stop: CancellationToken,
    dispatcher: AbortOnDropHandle<()>,
}

impl Runner {
    pub fn new(name: &str, host: Arc<Shared>) -> Self {
        // Passes stop starting the moment that the host is told to stop, whatever else the Module is busy with.
        let stop = host.shutdown.child_token();
        let services = Services::new(name, host, tokio::runtime::Handle::current().metrics().num_workers());
        let (mode, passes) = (watch::Sender::default(), TaskTracker::new());
        let dispatch =
            stop.clone().run_until_cancelled_owned(dispatch(services.clone(), mode.subscribe(), passes.clone()));
        let dispatcher = services.host.spawn_vital(dispatch);
        Self { services, mode, followers: Vec::new(), passes, stop, dispatcher }
    }

    pub fn serving(&self) -> Option<Arc<Serving>> {
        self.mode.borrow().serving.clone()
    }

    /// The swap. Passes under way finish in their own revision, and every key then runs once in the new one.
    pub fn serve(&mut self, revision: Arc<Revision>, trial: Option<Arc<Trial>>) {
        self.serve_as(revision, trial, self.is_standing_by());
    }

    /// As [`Self::serve`], and from then on passes are real.
    pub fn take_up(&mut self, revision: Arc<Revision>, trial: Option<Arc<Trial>>) {
        self.serve_as(revision, trial, false);
    }

    fn serve_as(&mut self, revision: Arc<Revision>, trial: Option<Arc<Trial>>, standing_by: bool) {
        let reviewer = Reviewer::new(self.services.clone(), revision.clone(), trial.clone());
        self.services.host.policies.serve(&self.services.name, Some(reviewer));
        self.services.host.metrics.serve(&self.services.name);
        revision.meters.iter().for_each(|meter| meter.serve(revision.spec.limits.concurrency()));
        let primaries = Primary::all_of(&revision);
        let slots = Arc::new(Semaphore::new(revision.spec.limits.concurrency()));
        let serving = Arc::new(Serving { revision, primaries, trial, slots });
        // First the revision, then the sweeps: a key that they wake must not find the old one.
        self.mode.send_modify(|mode| (mode.serving, mode.standing_by) = (Some(serving.clone()), standing_by));
        let follow = |primary: &Arc<Primary>| primary.clone().follow(serving.revision.clone(), self.services.clone());
        self.followers = serving.primaries.iter().map(follow).collect();
        // Keys that no controller covers any more get one turn, in which they are forgotten.
        self.services.inbox.sweep(|key| !serving.primaries.iter().any(|primary| primary.covers(key)));
    }

    /// From now on no revision serves. The keys are kept for the next.
    pub fn withdraw(&mut self) {
        self.services.host.policies.serve(&self.services.name, None);
        self.mode.send_modify(|mode| mode.serving = None);
        self.followers.clear();
    }

    pub fn stand_by(&self) {
        self.mode.send_modify(|mode| mode.standing_by = true);
    }

    pub fn is_standing_by(&self) -> bool {
        self.mode.borrow().standing_by
    }

    pub fn suspend(&self, suspended: bool) {
        self.mode.send_if_modified(|mode| std::mem::replace(&mut mode.suspended, suspended) != suspended);
    }

    /// For a runner that is suspended: runs the next key that is due, and says whether there was one.
    pub async fn step(&self) -> bool {
        let Some(serving) = self.serving() else { return false };
        let Ok(slot) = serving.slots.clone().acquire_owned().await else { return false };
        let Some((key, woken)) = self.services.inbox.start() else { return false };
        Box::pin(turn::take(self.services.clone(), serving, key, Manner::Real(woken, slot))).await;
        true
    }

    pub fn is_idle(&self) -> bool {
        self.passes.is_empty()
    }

    /// Starts no more passes, and waits for those under way and for their writes.
    pub async fn drain(&mut self) {
        self.stop.cancel();
        let _cancelled = (&mut self.dispatcher).await;
        self.passes.close();
        self.passes.wait().await;
    }
}

async fn dispatch(services: Arc<Services>, mut mode: watch::Receiver<Mode>, passes: TaskTracker) {
    loop {
        let Mode { serving, suspended, .. } = mode.borrow_and_update().clone();
        let next_slot = async {
            let Some(serving) = serving.filter(|_| !suspended) else { return std::future::pending().await };
            // A slot is not held while there is no key, since a pass that comes back from the network needs one.
            services.inbox.due().await;
            // Nor while memory is short. A module with no pass under way goes ahead, so that none is starved.
            while services.host.sandbox.is_crowded() && !passes.is_empty() {
                tokio::time::sleep(CROWDED_PAUSE).await;
            }
            serving.slots.clone().acquire_owned().await
        };
        let slot = tokio::select! {
            biased;
            changed = mode.changed() => if changed.is_ok() { continue } else { return },
            Ok(slot) = next_slot => slot,
        };
        // Holding the mode keeps a swap or a suspension from falling between the key and its revision.
        let rehearsal = {
            let current = mode.borrow();
            let Some(serving) = current.serving.clone().filter(|_| !current.suspended) else { continue };
            let Some((key, woken)) = services.inbox.start() else { continue };
            if !current.standing_by {
                passes.spawn(turn::take(services.clone(), serving, key, Manner::Real(woken, slot)));
                continue;
            }
            turn::take(services.clone(), serving, key, Manner::Rehearsed(Box::pin(in_charge(mode.clone()))))
        };
        // One at a time and with long pauses, since the leader is doing the same work for real.
        let began = Instant::now();
        Box::pin(rehearsal).await;
        let _in_charge =
            tokio::time::timeout((4 * began.elapsed()).min(LONGEST_STANDBY_PAUSE), in_charge(mode.clone())).await;
    }
}

async fn in_charge(mut mode: watch::Receiver<Mode>) {
    let _or_dropped = mode.wait_for(|mode| !mode.standing_by).await.is_ok();
}
