//! Policies: which are attached where, and putting a question to them in order.

mod chain;
mod point;
mod question;
mod schema_cost;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use wasmfleet_clusters::{Reads, Result, Signal};

pub use self::chain::Verdict;
pub(crate) use self::chain::{Answer, Asking, Reviewer};
pub(crate) use self::point::{CompiledPoint, Point};
pub(crate) use self::question::{Changes, Facts, Question};
use crate::api::{ADMISSION, Attachment, Module, WRITE};
use crate::preview::Shadow;

/// One attachment of one Module.
#[derive(Clone)]
pub(crate) struct Link {
    pub module: String,
    pub attachment: Attachment,
    /// Or why there is none.
    pub reviewer: Result<Reviewer, &'static str>,
}

/// What is attached at one point.
#[derive(Default)]
pub(crate) struct Chain {
    /// By order, then by Module, and then as that lists them.
    pub links: Vec<Link>,
    /// Those whose candidate or active revision is attached here. They only listen.
    pub shadows: Vec<Arc<Shadow>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Selection {
    Selected,
    /// This host ran it and no longer selects it, and no other has taken it. That may be a slip in a label.
    Stranded,
    /// The entry stays while its revision serves, since the Module may be back before its supervisor has noticed.
    #[default]
    Gone,
}

#[derive(Default)]
struct Entry {
    selection: Selection,
    in_spec: Vec<Attachment>,
    /// Those of the revision that served before this host started.
    in_status: Vec<Attachment>,
    suspended: bool,
    reviewer: Option<Reviewer>,
    shadow: Option<Arc<Shadow>>,
}

impl Entry {
    /// A revision swaps as one, so the serving one's attachments hold. Any further ones are errors until it has.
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
        let shadowed =
            self.shadow.iter().flat_map(|shadow| shadow.attachments()).map(|attachment| attachment.point.clone());
        self.links(module).into_iter().map(|link| link.attachment.point).chain(shadowed).collect()
    }
}

#[derive(Default)]
struct State {
    modules: BTreeMap<String, Entry>,
    chains: HashMap<String, Arc<Chain>>,
    changed: HashMap<String, Signal>,
}

#[derive(Default)]
pub(crate) struct Policies(Mutex<State>);

impl Policies {
    /// The Module as it now stands. This has to come before any pass could consult its points.
    pub fn declare(&self, module: &Module) {
        let in_status =
            module.status.revisions.active.iter().flat_map(|active| active.revision.policies.clone()).collect();
        self.edit(module.name(), |entry| {
            let declared = (module.spec.revision.policies.clone(), in_status, module.spec.suspend);
            let changed = (entry.selection, &entry.in_spec, entry.suspended)
                != (Selection::Selected, &declared.0, declared.2)
                || (entry.reviewer.is_none() && entry.in_status != declared.1);
            entry.selection = Selection::Selected;
            (entry.in_spec, entry.in_status, entry.suspended) = declared;
            changed
        });
    }

    pub fn knows(&self, module: &str) -> bool {
        self.0.lock().modules.get(module).is_some_and(|entry| entry.selection == Selection::Selected)
    }

    /// The Module is not this host's to run. `held` attachments fail until it is declared again, or left without them.
    pub fn leave(&self, module: &str, held: Vec<Attachment>) {
        let selection = if held.is_empty() { Selection::Gone } else { Selection::Stranded };
        self.edit(module, |entry| {
            let changed = (entry.selection, &entry.in_spec) != (selection, &held);
            (entry.selection, entry.in_spec) = (selection, held);
            changed
        });
    }

    pub fn serve(&self, module: &str, reviewer: Option<Reviewer>) {
        self.edit(module, |entry| {
            entry.reviewer = reviewer;
            true
        });
    }

    pub fn shadow(&self, module: &str, shadow: Option<Arc<Shadow>>) {
        self.edit(module, |entry| {
            entry.shadow = shadow;
            true
        });
    }

    /// If `edit` reports a change, those who consulted one of the Module's points are woken.
    fn edit(&self, module: &str, edit: impl FnOnce(&mut Entry) -> bool) {
        let mut state = self.0.lock();
        // Guests name the points, so those that nobody waits for must not pile up.
        state.changed.retain(|_, signal| signal.has_listeners());
        let mut entry = state.modules.remove(module).unwrap_or_default();
        let mut points = entry.points(module);
        let changed = edit(&mut entry);
        points.extend(entry.points(module));
        if entry.selection != Selection::Gone || entry.reviewer.is_some() || entry.shadow.is_some() {
            state.modules.insert(module.to_owned(), entry);
        }
        for point in points.into_iter().filter(|_| changed) {
            let mut links: Vec<_> = state
                .modules
                .iter()
                .flat_map(|(name, entry)| entry.links(name))
                .filter(|link| link.attachment.point == point)
                .collect();
            links.sort_by_key(|link| link.attachment.order());
            let shadows = state.modules.values().filter_map(|entry| entry.shadow.clone());
            let shadows: Vec<_> =
                shadows.filter(|shadow| shadow.attachments().any(|attachment| attachment.point == point)).collect();
            state.changed.get(&point).into_iter().for_each(Signal::fire);
            match links.is_empty() && shadows.is_empty() {
                true => state.chains.remove(&point),
                false => state.chains.insert(point, Arc::new(Chain { links, shadows })),
            };
        }
    }

    /// None if nothing is attached. `reads` is woken when the answer changes.
    pub fn at(&self, point: &str, reads: Option<&Reads>) -> Result<Option<Arc<Chain>>> {
        let mut state = self.0.lock();
        let signal = || Signal::new(format!("the policies at {point} change"));
        reads.map(|reads| state.changed.entry(point.into()).or_insert_with(signal).listen(reads, ())).transpose()?;
        Ok(state.chains.get(point).cloned())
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
