//! A revision in service.

use std::sync::Arc;

use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

use crate::context::{ModuleContext, PrimaryWatch, Reviewer};
use crate::revision::Revision;
use crate::revision::probation::Probation;
use crate::util::key::Key;

pub(crate) struct Serving {
    pub revision: Arc<Revision>,
    pub watches: Vec<Arc<PrimaryWatch>>,
    pub probation: Option<Arc<Probation>>,
    /// There is one for each reconcile that may execute at once.
    pub slots: Arc<Semaphore>,
}

impl Serving {
    /// The revision's policies answer from now on. Its controllers get keys after [`Self::follow`].
    pub fn start(module: &Arc<ModuleContext>, revision: Arc<Revision>, probation: Option<Arc<Probation>>) -> Arc<Self> {
        let concurrency = revision.spec.limits.concurrency();
        let reviewer = Reviewer::new(module.clone(), revision.clone(), probation.clone());
        module.host.policies.serve(&module.name, Some(reviewer));
        module.host.metrics.serve(&module.name);
        for meter in &revision.meters {
            meter.serve(concurrency);
        }
        let watches = PrimaryWatch::all_of(&revision);
        Arc::new(Self { revision, watches, probation, slots: Arc::new(Semaphore::new(concurrency)) })
    }

    /// Feeds the queue until the handles are dropped.
    pub fn follow(&self, module: &Arc<ModuleContext>) -> Vec<AbortOnDropHandle<()>> {
        self.watches.iter().map(|watch| watch.clone().follow(self.revision.clone(), module.clone())).collect()
    }

    pub fn watch_of(&self, key: &Key) -> Option<&Arc<PrimaryWatch>> {
        self.watches.iter().find(|watch| watch.primary.covers(key))
    }

    pub fn ongoing_probation(&self) -> Option<&Arc<Probation>> {
        self.probation.as_ref().filter(|probation| probation.is_ongoing())
    }
}
