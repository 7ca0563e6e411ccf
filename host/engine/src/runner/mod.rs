//! Runs one Module's keys. The queue and the tracked reads belong to the Module, so they outlive each revision.

mod inbox;
mod ledger;
mod turn;

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};
use wasmfleet_clusters::WatchQuota;
use wasmfleet_sandbox::abi::Level;

pub(crate) use self::inbox::Inbox;
pub(crate) use self::ledger::{Ledger, Trouble};
use crate::api::Attachment;
use crate::engine::Shared;
use crate::lifecycle::{Revision, Trial};
use crate::policy::{Reviewer, Verdict};
use crate::primary::Primary;
use crate::telemetry::{EventLimits, LogLimit};

/// What a Module has for as long as it exists.
pub(crate) struct Services {
    pub name: String,
    pub host: Arc<Shared>,
    pub inbox: Arc<Inbox>,
    pub ledger: Mutex<Ledger>,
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
            watch_quota: WatchQuota::default(),
            cpu_turns: Semaphore::new(threads),
            review_turns: Semaphore::new(threads),
            log_limit: LogLimit::default(),
            event_limits: EventLimits::default(),
        })
    }

    pub fn note_review(&self, attachment: &Attachment, verdict: &Verdict) {
        let label = match verdict {
            Verdict::Allow => "allow",
            Verdict::Deny(_) => "deny",
            Verdict::Change(_) => "change",
            Verdict::Failed { cause, .. } => {
                let fields = [("module", &self.name), ("policy", &attachment.name), ("cause", cause)]
                    .map(|(name, value)| (name.to_owned(), value.clone()));
                self.log_limit.log(Level::Warn, "a review failed", &fields);
                "failed"
            }
        };
        self.host.metrics.count_review(&self.name, attachment, label);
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
}

pub(crate) struct Runner {
    pub services: Arc<Services>,
    mode: watch::Sender<Mode>,
    followers: Vec<AbortOnDropHandle<()>>,
    passes: TaskTracker,
    stop: CancellationToken,
    dispatcher: AbortOnDropHandle<Option<()>>,
}

impl Runner {
    pub fn new(name: &str, host: Arc<Shared>) -> Self {
        // Passes stop starting the moment that the host is told to stop, whatever else the Module is busy with.
        let stop = host.shutdown.child_token();
        let services = Services::new(name, host, tokio::runtime::Handle::current().metrics().num_workers());
        let (mode, passes) = (watch::Sender::default(), TaskTracker::new());
        let dispatch =
            stop.clone().run_until_cancelled_owned(dispatch(services.clone(), mode.subscribe(), passes.clone()));
        let dispatcher = AbortOnDropHandle::new(tokio::spawn(dispatch));
        Self { services, mode, followers: Vec::new(), passes, stop, dispatcher }
    }

    pub fn serving(&self) -> Option<Arc<Serving>> {
        self.mode.borrow().serving.clone()
    }

    /// The swap. Passes under way finish in their own revision, and every key then runs once in the new one.
    pub fn serve(&mut self, revision: Arc<Revision>, trial: Option<Arc<Trial>>) {
        let reviewer = Reviewer::new(self.services.clone(), revision.clone(), trial.clone());
        self.services.host.policies.serve(&self.services.name, Some(reviewer));
        revision.meters.iter().for_each(|meter| meter.serve(revision.spec.limits.concurrency()));
        let primaries = Primary::all_of(&revision);
        let slots = Arc::new(Semaphore::new(revision.spec.limits.concurrency()));
        let serving = Arc::new(Serving { revision, primaries, trial, slots });
        // First the revision, then the sweeps: a key that they wake must not find the old one.
        self.mode.send_modify(|mode| mode.serving = Some(serving.clone()));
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

    pub fn suspend(&self, suspended: bool) {
        self.mode.send_if_modified(|mode| std::mem::replace(&mut mode.suspended, suspended) != suspended);
    }

    pub fn is_idle(&self) -> bool {
        self.passes.is_empty()
    }

    /// Starts no more passes, and waits for those under way and for their writes.
    pub async fn drain(self) {
        self.stop.cancel();
        let _cancelled = self.dispatcher.await;
        self.passes.close();
        self.passes.wait().await;
    }
}

async fn dispatch(services: Arc<Services>, mut mode: watch::Receiver<Mode>, passes: TaskTracker) {
    loop {
        let Mode { serving, suspended } = mode.borrow_and_update().clone();
        let next_slot = async {
            let Some(serving) = serving.filter(|_| !suspended) else { return std::future::pending().await };
            // A slot is not held while there is no key, since a pass that comes back from the network needs one.
            services.inbox.due().await;
            serving.slots.clone().acquire_owned().await
        };
        let slot = tokio::select! {
            biased;
            changed = mode.changed() => if changed.is_ok() { continue } else { return },
            Ok(slot) = next_slot => slot,
        };
        // Holding the mode keeps a swap or a suspension from falling between the key and its revision.
        let current = mode.borrow();
        if let (Some(serving), false) = (&current.serving, current.suspended)
            && let Some(key) = services.inbox.start()
        {
            passes.spawn(turn::take(services.clone(), serving.clone(), key, slot));
        }
    }
}
