//! The registry of policies: which are attached at each point, and in which order.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use wasmfleet_clusters::{Reads, Result, Signal};

use super::{ModuleContext, Question};
use crate::api::{ADMISSION, Attachment, Module, WRITE};
use crate::revision::Revision;
use crate::revision::probation::Probation;

/// A revision that answers reviews.
#[derive(Clone)]
pub(crate) struct Reviewer {
    pub module: Arc<ModuleContext>,
    pub revision: Arc<Revision>,
    pub probation: Option<Arc<Probation>>,
    /// Reviews have slots of their own, so that no controller can keep a policy waiting.
    pub slots: Arc<Semaphore>,
}

impl Reviewer {
    pub fn new(module: Arc<ModuleContext>, revision: Arc<Revision>, probation: Option<Arc<Probation>>) -> Self {
        Self { slots: Arc::new(Semaphore::new(revision.spec.limits.concurrency())), module, revision, probation }
    }
}

/// Sees the questions at the points of its attachments, but gives no verdict. A preview is an observer.
pub(crate) trait Observer: Send + Sync {
    fn module(&self) -> &str;

    fn attachments(&self) -> &[Attachment];

    fn observe(&self, question: &Arc<Question>);
}

/// One attachment of one Module.
#[derive(Clone)]
pub(crate) struct Link {
    pub module: String,
    pub attachment: Attachment,
    /// The error says why no revision answers.
    pub reviewer: Result<Reviewer, &'static str>,
}

/// What is attached at one point.
#[derive(Default)]
pub(crate) struct Chain {
    /// By order, then by Module, and then as that lists them.
    pub links: Vec<Link>,
    pub observers: Vec<Arc<dyn Observer>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Selection {
    Selected,
    /// This host ran the Module and no longer selects it, and no other has taken it. A label may have been mistyped.
    Stranded,
    /// The entry stays while its revision serves, since the Module may be back before its supervisor has noticed.
    #[default]
    Gone,
}

#[derive(Default)]
struct Entry {
    selection: Selection,
    in_spec: Vec<Attachment>,
    /// The attachments of the revision that served before this host started.
    in_status: Vec<Attachment>,
    suspended: bool,
    reviewer: Option<Reviewer>,
    observer: Option<Arc<dyn Observer>>,
}

impl Entry {
    /// A revision is swapped as a whole, so the serving one's attachments apply. Those that only the spec has fail
    /// every review until the swap.
    fn links(&self, module: &str) -> Vec<Link> {
        let link = |attachment: &Attachment, reviewer| Link {
            module: module.into(),
            attachment: attachment.clone(),
            reviewer,
        };
        if self.selection != Selection::Selected {
            let why = "this host no longer selects its Module, and no other has taken that";
            return self.in_spec.iter().map(|attachment| link(attachment, Err(why))).collect();
        }
        let (held, reviewer) = match &self.reviewer {
            Some(reviewer) if self.suspended => (&reviewer.revision.spec.policies, Err("its Module is suspended")),
            Some(reviewer) => (&reviewer.revision.spec.policies, Ok(reviewer.clone())),
            None => (&self.in_status, Err("its Module is not serving")),
        };
        let further = self.in_spec.iter().filter(|wanted| !held.iter().any(|held| held.is_same(wanted)));
        let further = further.map(|attachment| link(attachment, Err("the revision that attaches it is not serving")));
        held.iter().map(|attachment| link(attachment, reviewer.clone())).chain(further).collect()
    }

    fn points(&self, module: &str) -> Vec<String> {
        let observed =
            self.observer.iter().flat_map(|observer| observer.attachments()).map(|attachment| attachment.point.clone());
        self.links(module).into_iter().map(|link| link.attachment.point).chain(observed).collect()
    }
}

#[derive(Default)]
struct State {
    modules: BTreeMap<String, Entry>,
    chains: HashMap<String, Arc<Chain>>,
    changed: HashMap<String, Signal>,
}

impl State {
    fn rebuild_chain(&mut self, point: String) {
        let mut links: Vec<_> = self.modules.iter().flat_map(|(name, entry)| entry.links(name)).collect();
        links.retain(|link| link.attachment.point == point);
        links.sort_by_key(|link| link.attachment.order());
        let mut observers: Vec<_> = self.modules.values().filter_map(|entry| entry.observer.clone()).collect();
        observers.retain(|observer| observer.attachments().iter().any(|attachment| attachment.point == point));
        if let Some(signal) = self.changed.get(&point) {
            signal.fire();
        }
        if links.is_empty() && observers.is_empty() {
            self.chains.remove(&point);
        } else {
            self.chains.insert(point, Arc::new(Chain { links, observers }));
        }
    }
}

#[derive(Default)]
pub(crate) struct Policies(Mutex<State>);

impl Policies {
    /// Records the Module's current state. This has to come before any reconcile could consult its points.
    pub fn declare(&self, module: &Module) {
        let in_status =
            module.status.revisions.active.iter().flat_map(|active| active.revision.policies.clone()).collect();
        self.edit(module.name(), |entry| {
            let in_spec = module.spec.revision.policies.clone();
            let changed = entry.selection != Selection::Selected
                || entry.in_spec != in_spec
                || entry.suspended != module.spec.suspend
                || (entry.reviewer.is_none() && entry.in_status != in_status);
            entry.selection = Selection::Selected;
            entry.in_spec = in_spec;
            entry.in_status = in_status;
            entry.suspended = module.spec.suspend;
            changed
        });
    }

    pub fn knows(&self, module: &str) -> bool {
        self.0.lock().modules.get(module).is_some_and(|entry| entry.selection == Selection::Selected)
    }

    /// Records that this host does not run the Module. The `held` attachments fail every review until the Module is
    /// declared again, or this is called without them.
    pub fn leave(&self, module: &str, held: Vec<Attachment>) {
        let selection = if held.is_empty() { Selection::Gone } else { Selection::Stranded };
        self.edit(module, |entry| {
            let changed = entry.selection != selection || entry.in_spec != held;
            entry.selection = selection;
            entry.in_spec = held;
            changed
        });
    }

    pub fn serve(&self, module: &str, reviewer: Option<Reviewer>) {
        self.edit(module, |entry| {
            entry.reviewer = reviewer;
            true
        });
    }

    pub fn set_observer(&self, module: &str, observer: Option<Arc<dyn Observer>>) {
        self.edit(module, |entry| {
            entry.observer = observer;
            true
        });
    }

    /// If `edit` reports a change, those who consulted one of the Module's points are triggered.
    fn edit(&self, module: &str, edit: impl FnOnce(&mut Entry) -> bool) {
        let mut state = self.0.lock();
        // Guests name the points, so those that nobody waits for must not pile up.
        state.changed.retain(|_, signal| signal.has_listeners());
        let mut entry = state.modules.remove(module).unwrap_or_default();
        let mut points = entry.points(module);
        let changed = edit(&mut entry);
        points.extend(entry.points(module));
        if entry.selection != Selection::Gone || entry.reviewer.is_some() || entry.observer.is_some() {
            state.modules.insert(module.to_owned(), entry);
        }
        if changed {
            for point in points {
                state.rebuild_chain(point);
            }
        }
    }

    /// None if nothing is attached. `reads` is triggered when the answer changes.
    pub fn at(&self, point: &str, reads: Option<&Reads>) -> Result<Option<Arc<Chain>>> {
        let mut state = self.0.lock();
        if let Some(reads) = reads {
            let signal = || Signal::new(format!("the policies at {point} change"));
            state.changed.entry(point.into()).or_insert_with(signal).listen(reads, ())?;
        }
        Ok(state.chains.get(point).cloned())
    }

    /// One Module's attachments at a point, in their order.
    pub fn attachments(&self, module: &str, point: &str, reads: Option<&Reads>) -> Vec<Attachment> {
        let chain = self.at(point, reads).ok().flatten().unwrap_or_default();
        chain.links.iter().filter(|link| link.module == module).map(|link| link.attachment.clone()).collect()
    }

    pub fn open_points(&self) -> Vec<String> {
        let state = self.0.lock();
        let serving = state.modules.values().flat_map(|entry| &entry.reviewer);
        let opened = serving.flat_map(|reviewer| &reviewer.revision.description.points).map(|point| point.name.clone());
        [ADMISSION, WRITE].map(String::from).into_iter().chain(opened).collect()
    }

    pub fn attached_points(&self, module: &str) -> Vec<String> {
        let links = self.0.lock().modules.get(module).map(|entry| entry.links(module)).unwrap_or_default();
        links.into_iter().map(|link| link.attachment.point).collect()
    }
}
