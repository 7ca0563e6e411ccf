//! A revision in service.

use std::sync::Arc;

use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

use crate::context::{ModuleContext, PrimaryWatch, Reviewer};
use crate::revision::Revision;
use crate::revision::probation::Probation;
use crate::util::key::{Key, Share};

pub(crate) struct Serving {
    pub revision: Arc<Revision>,
    pub watches: Vec<Arc<PrimaryWatch>>,
    pub probation: Option<Arc<Probation>>,
    /// There is one for each reconcile that may execute at once.
    pub slots: Arc<Semaphore>,
    pub share: Share,
    /// The last good revision, while it serves the keys beyond that share.
    pub rest: Option<Box<Serving>>,
}

impl Serving {
    /// The revision's policies answer from now on. Its controllers get keys after [`Self::follow`]: all, or `percent`.
    pub fn start(
        module: &Arc<ModuleContext>,
        revision: Arc<Revision>,
        probation: Option<Arc<Probation>>,
        percent: Option<u8>,
    ) -> Arc<Self> {
        let concurrency = revision.spec.limits.concurrency();
        let reviewer = Reviewer::new(module.clone(), revision.clone(), probation.clone());
        module.host.policies.serve(&module.name, Some(reviewer));
        module.host.metrics.serve(&module.name);
        for meter in &revision.meters {
            meter.serve(concurrency);
        }
        let slots = Arc::new(Semaphore::new(concurrency));
        let with_share = |revision: Arc<Revision>, share| {
            let watches = PrimaryWatch::all_of(&revision, share);
            Self { revision, watches, probation: None, slots: slots.clone(), share, rest: None }
        };
        let fallback = probation.as_ref().and_then(|probation| probation.fallback.as_ref());
        let rest = percent
            .zip(fallback)
            .map(|(percent, last_good)| Box::new(with_share(last_good.bounded.clone(), Share::Rest(percent))));
        Arc::new(Self { probation, rest, ..with_share(revision, percent.map_or(Share::All, Share::First)) })
    }

    /// Feeds the queue until the handles are dropped.
    pub fn follow(&self, module: &Arc<ModuleContext>) -> Vec<AbortOnDropHandle<()>> {
        let own = self.watches.iter().map(|watch| watch.clone().follow(self.revision.clone(), module.clone()));
        own.chain(self.rest.iter().flat_map(|rest| rest.follow(module))).collect()
    }

    /// The last good revision, if the key is one of its own.
    pub fn rest_with(&self, key: &Key) -> Option<&Self> {
        self.rest.as_deref().filter(|rest| rest.watch_of(key).is_some())
    }

    pub fn watch_of(&self, key: &Key) -> Option<&Arc<PrimaryWatch>> {
        self.watches.iter().find(|watch| watch.covers(key))
    }

    pub fn ongoing_probation(&self) -> Option<&Arc<Probation>> {
        self.probation.as_ref().filter(|probation| probation.is_ongoing())
    }
}
