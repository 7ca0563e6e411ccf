//! A placement of either API: its state on each member, and why it is so.

pub(crate) mod picks;
#[cfg(test)]
mod tests;
pub(crate) mod timeline;
mod troubles;
pub(crate) mod v1alpha1;
pub(crate) mod v1beta1;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use fleet_rules::membership::liveness::{DUPLICATE_WORDS, SILENT_WORDS};
use fleet_rules::messages;
use k8s_openapi::jiff::Timestamp;
use serde::Serialize;
use wasmfleet_sdk::Condition;

pub use self::picks::Pick;
pub use self::timeline::Step;
pub use self::troubles::{FieldDiff, Trouble, TroubleKind};
use crate::api::FleetApi;
use crate::{Member, State};

const NOT_SEEN: &str = "The hub has not acted on the placement's latest spec yet";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct PlacementId {
    /// `NAME`, or `NAMESPACE/NAME` for a ResourcePlacement.
    pub name: String,
    pub api: FleetApi,
}

impl PlacementId {
    pub fn kind(&self) -> &'static str {
        if self.name.contains('/') { "ResourcePlacement" } else { "ClusterResourcePlacement" }
    }
}

/// A placement on one member.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Cell {
    pub state: State,
    /// Why it is in that state. It is empty for one that is simply available.
    pub message: String,
    pub since: Option<Timestamp>,
    /// The member is not picked any more, and still has the objects.
    pub is_leftover: bool,
    /// It lacks the latest change, and is known to have what it had before available.
    pub serves_earlier: bool,
    /// What the member has kept, and the like.
    pub warnings: Vec<String>,
    pub troubles: Vec<Trouble>,
}

impl Cell {
    fn new(state: State, message: impl Into<String>) -> Self {
        Self { state, message: message.into(), ..Self::default() }
    }

    /// Whether its message only sums up its troubles.
    pub fn is_explained_by_troubles(&self) -> bool {
        self.troubles.iter().any(|trouble| self.message.starts_with(&trouble.object))
    }

    fn set(&mut self, state: State, message: &str) {
        if state != self.state {
            self.since = None;
            let is_up = self.serves_earlier || self.state == State::Available;
            self.serves_earlier = is_up && matches!(state, State::Waiting | State::Held);
        }
        (self.state, self.message) = (state, message.into());
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Placement {
    #[serde(flatten)]
    pub id: PlacementId,
    pub state: State,
    /// How many of the picked members have it available.
    pub available: usize,
    /// How many of the others are known to have an earlier version available.
    #[serde(rename = "servingEarlier")]
    pub serving_earlier: usize,
    /// How many members it has picked, or asks for if that is more.
    pub wanted: usize,
    /// What is wrong with the placement as a whole.
    pub notes: Vec<String>,
    #[serde(rename = "members")]
    pub cells: BTreeMap<String, Cell>,
    /// The Modules that it places.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub modules: Vec<String>,
    /// Whether staged runs roll it out.
    #[serde(skip)]
    pub(crate) is_external: bool,
    #[serde(skip)]
    pub(crate) choice: Choice,
}

/// The policy by which members are picked.
#[derive(Clone, Debug)]
pub(crate) enum Choice {
    V1beta1(fleet_v1beta1::policy::Policy),
    V1alpha1(fleet_api::Policy),
}

#[derive(Serialize)]
pub struct Detail {
    #[serde(flatten)]
    pub placement: Arc<Placement>,
    /// The picked members come first.
    pub picks: Vec<Pick>,
    /// The earliest first.
    pub timeline: Vec<Step>,
}

impl Placement {
    fn new(id: PlacementId, choice: Choice) -> Self {
        Self {
            id,
            state: State::Available,
            available: 0,
            serving_earlier: 0,
            wanted: 0,
            notes: Vec::new(),
            cells: BTreeMap::new(),
            modules: Vec::new(),
            is_external: false,
            choice,
        }
    }

    /// Notes something about the whole that makes its state at least this grave.
    fn note(&mut self, state: State, note: &str) {
        self.state = self.state.max(state);
        if !note.is_empty() && !self.notes.iter().any(|known| known == note) {
            self.notes.push(note.into());
        }
    }

    /// For when the members' reports are about something other than what the user now asks for.
    fn replace_available(&mut self, state: State, message: &str) {
        for cell in self.cells.values_mut().filter(|cell| cell.state == State::Available) {
            cell.set(state, message);
        }
    }

    /// The hub names silent and duplicate members in a placement's conditions, for one who may not read the members.
    fn heed_doubts(&mut self, conditions: &[Condition]) {
        for message in conditions.iter().map(|condition| condition.message.as_str()) {
            for (at, _) in message.match_indices(SILENT_WORDS) {
                let name = message[..at].split_whitespace().last().unwrap_or_default();
                self.doubt(name, State::Silent, format!("{name} has sent no heartbeat for a while"));
            }
            for rest in message.split(DUPLICATE_WORDS).skip(1) {
                let name = rest.trim_start().split(',').next().unwrap_or_default();
                self.doubt(name, State::Failed, format!("{DUPLICATE_WORDS} {name}"));
            }
        }
    }

    fn doubt(&mut self, member: &str, state: State, message: String) {
        if let Some(cell) = self.cells.get_mut(member) {
            cell.set(state, &message);
        }
    }

    /// Sets aside the reports of silent and duplicate members, and sums up the cells.
    pub(crate) fn sum_up(mut self, members: &BTreeMap<String, Member>) -> Self {
        for (name, cell) in &mut self.cells {
            if let Some((state, doubt)) = members.get(name).and_then(|member| member.doubts.get(&self.id.api)) {
                cell.set(*state, doubt);
                cell.serves_earlier = false;
            }
            self.state = self.state.max(cell.state);
        }
        let picked = || self.cells.values().filter(|cell| !cell.is_leftover);
        self.wanted = self.wanted.max(picked().count());
        self.available = picked().filter(|cell| cell.state == State::Available).count();
        self.serving_earlier = picked().filter(|cell| cell.serves_earlier).count();
        if self.available < self.wanted || self.wanted == 0 {
            self.state = self.state.max(State::Waiting);
        }
        self
    }

    /// Whether it is in this state as a whole, or on any member.
    pub fn has(&self, wanted: State) -> bool {
        self.state == wanted || self.cells.values().any(|cell| cell.state == wanted)
    }

    pub fn summary(&self) -> String {
        if self.wanted == 0 {
            "placed on no member".into()
        } else {
            format!("available on {} of {}", self.available, self.wanted)
        }
    }

    /// Whether the cell says more than the notes do.
    pub fn has_news(&self, cell: &Cell) -> bool {
        let has_own_cause = cell.state != State::Available && !self.notes.contains(&cell.message);
        has_own_cause || !cell.warnings.is_empty() || !cell.troubles.is_empty()
    }

    /// With what keeps the application up meanwhile.
    pub fn long_summary(&self) -> String {
        match self.serving_earlier {
            0 => self.summary(),
            count => format!("{}, and in an earlier version on {count}", self.summary()),
        }
    }

    /// The notes that no cell repeats, the obstacles and the members' warnings, each as a line.
    pub fn reasons(&self) -> Vec<String> {
        self.reasons_on(&|_| true)
    }

    /// Only about these members.
    pub fn reasons_on(&self, is_wanted: &dyn Fn(&str) -> bool) -> Vec<String> {
        // The members are grouped by what they say, with the gravest state first.
        let (mut obstacles, mut warned) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        let is_plain = |cell: &Cell| cell.state == State::Available && cell.warnings.is_empty();
        for (member, cell) in self.cells.iter().filter(|(name, cell)| !is_plain(cell) && is_wanted(name)) {
            if cell.state != State::Available {
                obstacles.entry((Reverse(cell.state), &cell.message)).or_default().push(member);
            }
            for warning in &cell.warnings {
                warned.entry(warning).or_default().push(member);
            }
        }
        let is_repeated = |note: &&String| obstacles.keys().any(|(_, message)| message == note);
        let mut lines: Vec<_> = self.notes.iter().filter(|note| !is_repeated(note)).cloned().collect();
        for ((Reverse(state), message), members) in obstacles {
            lines.push(format!("{} on {}: {message}", state.word(), messages::some(members)));
        }
        lines.extend(warned.into_iter().map(|(warning, members)| format!("on {}, {warning}", messages::some(members))));
        lines
    }
}
