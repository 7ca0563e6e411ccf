//! Takes keys from a Module's queue, and starts a work item for each in the revision that serves.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::Serving;
use super::work_item::{self, Mode};
use crate::context::{HostContext, ModuleContext};
use crate::revision::Revision;
use crate::revision::probation::Probation;

const CROWDED_PAUSE: Duration = Duration::from_millis(5);
const MAX_STANDBY_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone)]
struct Settings {
    serving: Option<Arc<Serving>>,
    suspended: bool,
    /// Keys only get dry runs, which open the watches that their reconciles would.
    standing_by: bool,
}

impl Settings {
    fn runnable(&self) -> Option<Arc<Serving>> {
        if self.suspended { None } else { self.serving.clone() }
    }
}

pub(crate) struct Runner {
    pub context: Arc<ModuleContext>,
    settings: watch::Sender<Settings>,
    followers: Vec<AbortOnDropHandle<()>>,
    work_items: TaskTracker,
    stop: CancellationToken,
    dispatcher: AbortOnDropHandle<()>,
}

impl Runner {
    /// It begins as a standby.
    pub fn new(name: &str, host: Arc<HostContext>) -> Self {
        // No reconcile starts once the host is told to stop, whatever else the Module is busy with.
        let stop = host.shutdown.child_token();
        let context = ModuleContext::new(name, host, tokio::runtime::Handle::current().metrics().num_workers());
        let settings = watch::Sender::new(Settings { serving: None, suspended: false, standing_by: true });
        let work_items = TaskTracker::new();
        let dispatch = dispatch(context.clone(), settings.subscribe(), work_items.clone());
        let dispatcher = context.host.spawn_critical(stop.clone().run_until_cancelled_owned(dispatch));
        Self { context, settings, followers: Vec::new(), work_items, stop, dispatcher }
    }

    pub fn serving(&self) -> Option<Arc<Serving>> {
        self.settings.borrow().serving.clone()
    }

    pub fn ongoing_probation(&self) -> Option<Arc<Probation>> {
        self.serving()?.ongoing_probation().cloned()
    }

    /// The swap. Reconciles under way finish in their own revision, and every key then runs once in the new one. With a
    /// `percent`, the keys beyond that share run in the last good revision.
    pub fn serve(&mut self, revision: Arc<Revision>, probation: Option<Arc<Probation>>, percent: Option<u8>) {
        self.swap(Serving::start(&self.context, revision, probation, percent), false);
    }

    /// As [`Self::serve`], but its controllers only make dry runs.
    pub fn serve_as_standby(&mut self, revision: Arc<Revision>, probation: Option<Arc<Probation>>) {
        self.swap(Serving::start(&self.context, revision, probation, None), true);
    }

    fn swap(&mut self, serving: Arc<Serving>, standing_by: bool) {
        // After a start or a takeover nobody has looked after the keys, so their resync is in a hurry.
        self.context.queue.pace_resyncs(self.serving().is_some() && !self.is_standing_by());
        // The revision is set before any key is enqueued, so that none of them finds the old one.
        self.settings.send_modify(|settings| {
            settings.serving = Some(serving.clone());
            settings.standing_by = standing_by;
        });
        self.followers = serving.follow(&self.context);
        // A key that no controller covers any more is forgotten by its next work item.
        self.context.queue.resync(|key| serving.watch_of(key).is_none() && serving.rest_with(key).is_none());
    }

    /// From now on no revision serves. The keys are kept for the next.
    pub fn withdraw(&mut self) {
        self.context.host.policies.serve(&self.context.name, None);
        self.settings.send_modify(|settings| settings.serving = None);
        self.followers.clear();
    }

    pub fn stand_by(&self) {
        self.settings.send_modify(|settings| settings.standing_by = true);
    }

    pub fn is_standing_by(&self) -> bool {
        self.settings.borrow().standing_by
    }

    pub fn suspend(&self, suspended: bool) {
        self.settings.send_if_modified(|settings| std::mem::replace(&mut settings.suspended, suspended) != suspended);
    }

    pub fn is_idle(&self) -> bool {
        self.work_items.is_empty()
    }

    /// Starts no more reconciles, and waits for those under way and for their writes.
    pub async fn drain(&mut self) {
        self.stop.cancel();
        let _cancelled = (&mut self.dispatcher).await;
        self.work_items.close();
        self.work_items.wait().await;
    }
}

async fn dispatch(module: Arc<ModuleContext>, mut settings: watch::Receiver<Settings>, work_items: TaskTracker) {
    loop {
        let serving = settings.borrow_and_update().runnable();
        let next_slot = async {
            let Some(serving) = serving else { return std::future::pending().await };
            // No slot is held while there is no key, since a reconcile that comes back from the network needs one.
            module.queue.due().await;
            while serving.revision.guest.is_crowded(work_items.len()) {
                tokio::time::sleep(CROWDED_PAUSE).await;
            }
            serving.slots.clone().acquire_owned().await
        };
        let slot = tokio::select! {
            biased;
            changed = settings.changed() => if changed.is_ok() { continue } else { return },
            Ok(slot) = next_slot => slot,
        };
        // The settings stay borrowed, so that no swap or suspension comes between taking the key and its revision.
        let warm_up = {
            let current = settings.borrow();
            let Some(serving) = current.runnable() else { continue };
            let Some((key, trigger)) = module.queue.start() else { continue };
            if !current.standing_by {
                work_items.spawn(work_item::run(module.clone(), serving, key, Mode::Real(trigger, slot)));
                continue;
            }
            work_item::run(module.clone(), serving, key, Mode::WarmUp(Box::pin(until_active(settings.clone()))))
        };
        // A standby takes one key at a time and pauses after each, since the leader is doing the same work for real.
        let began = Instant::now();
        Box::pin(warm_up).await;
        let pause = (4 * began.elapsed()).min(MAX_STANDBY_PAUSE);
        let _is_active = tokio::time::timeout(pause, until_active(settings.clone())).await;
    }
}

async fn until_active(mut settings: watch::Receiver<Settings>) {
    let _or_dropped = settings.wait_for(|settings| !settings.standing_by).await.is_ok();
}
