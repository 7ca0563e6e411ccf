//! Which key runs next. A pure state machine: the caller brings the time and does the running.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::Hash;
use std::time::{Duration, Instant};

use wasmfleet_clusters::{Backoff, shrink};

/// So many passes in a row may be woken by nothing but their own writes before the key is slowed.
const FREE_SELF_WAKES: u32 = 16;
const SELF_WAKE_BACKOFF: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(60) };
/// After this many changes in a row a sweep gets one turn, so that a busy module still finishes it.
const CHANGES_PER_SWEEP: u32 = 15;
const MOST_CAUSES: usize = 50_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Priority {
    /// Start-up or a swap: the object is probably as it should be.
    Sweep,
    Change,
}

enum State {
    Idle,
    /// The number orders keys that are due together, and those in one lane.
    Timed(Instant, u64),
    Ready(Priority, u64),
    /// With the marks of the changes that have woken it meanwhile. None stands for any other cause.
    Running(Option<Priority>, HashSet<Option<u64>>),
}

pub(crate) enum Standing {
    Idle,
    Timed(Instant),
    Queued,
    /// Since then.
    Running(Instant),
}

struct Entry {
    state: State,
    self_wakes: u32,
    /// For metrics alone: when it became ready, and when it last started.
    ready_at: Instant,
    started_at: Instant,
}

impl Entry {
    fn standing(&self) -> Standing {
        match self.state {
            State::Idle => Standing::Idle,
            State::Timed(due, _) => Standing::Timed(due),
            State::Ready(..) => Standing::Queued,
            State::Running(..) => Standing::Running(self.started_at),
        }
    }
}

/// By the mark of each change that a pass made, whether that was asked not to wake it.
pub(crate) type OwnWrites = HashMap<u64, bool>;

/// How a pass ended.
#[derive(Default)]
pub(crate) struct Ending {
    pub again_in: Option<Duration>,
    pub own_writes: OwnWrites,
    /// Forget the key, unless it has been woken or has a timer.
    pub last: bool,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Fate {
    Kept,
    Slowed,
    Forgotten,
}

pub(crate) struct Queue<K> {
    entries: HashMap<K, Entry>,
    /// By priority.
    lanes: [BTreeMap<u64, K>; 2],
    timers: BTreeMap<(Instant, u64), K>,
    next_number: u64,
    changes_in_a_row: u32,
}

impl<K: Clone + Eq + Hash> Queue<K> {
    pub fn new() -> Self {
        Self {
            entries: HashMap::new(),
            lanes: Default::default(),
            timers: BTreeMap::new(),
            next_number: 0,
            changes_in_a_row: 0,
        }
    }

    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.entries.keys()
    }

    pub fn depth(&self) -> usize {
        self.lanes.iter().map(BTreeMap::len).sum()
    }

    /// When [`Self::start`] will next have a key, if nothing is woken before.
    pub fn next_due(&self, now: Instant) -> Option<Instant> {
        if self.depth() > 0 { Some(now) } else { self.timers.keys().next().map(|(due, _)| *due) }
    }

    /// Makes sure that a pass of `key` starts after this moment.
    pub fn wake(&mut self, key: &K, priority: Priority, cause: Option<u64>) {
        match self.entries.get_mut(key).map(|entry| &mut entry.state) {
            Some(State::Running(again, causes)) => {
                *again = (*again).max(Some(priority));
                causes.insert(cause.filter(|_| causes.len() < MOST_CAUSES));
            }
            Some(State::Ready(queued, _)) if *queued >= priority => {}
            _ => self.make_ready(key, priority),
        }
    }

    pub fn standing(&self, key: &K) -> Option<Standing> {
        self.entries.get(key).map(Entry::standing)
    }

    pub fn standings(&self) -> impl Iterator<Item = (&K, Standing)> {
        self.entries.iter().map(|(key, entry)| (key, entry.standing()))
    }

    /// How long the key was ready before its latest start.
    pub fn waited(&self, key: &K) -> Duration {
        self.entries.get(key).map_or(Duration::ZERO, |entry| entry.started_at.saturating_duration_since(entry.ready_at))
    }

    /// The next key, and the lane that it was in. It is not given out again before [`Self::finish`].
    pub fn start(&mut self, now: Instant) -> Option<(K, Priority)> {
        while let Some((_, key)) = self.timers.first_key_value().filter(|((due, _), _)| *due <= now) {
            self.make_ready(&key.clone(), Priority::Change);
        }
        let [sweeps, changes] = &self.lanes;
        let sweep = !sweeps.is_empty() && (changes.is_empty() || self.changes_in_a_row >= CHANGES_PER_SWEEP);
        self.changes_in_a_row = if sweep || sweeps.is_empty() { 0 } else { self.changes_in_a_row + 1 };
        let key = if sweep { sweeps } else { changes }.values().next()?.clone();
        self.set(&key, State::Running(None, HashSet::new()));
        Some((key, if sweep { Priority::Sweep } else { Priority::Change }))
    }

    pub fn finish(&mut self, key: &K, ending: &Ending, now: Instant) -> Fate {
        let Some(Entry { state: State::Running(again, causes), self_wakes, .. }) = self.entries.get_mut(key) else {
            return Fate::Forgotten;
        };
        let own = |cause: &Option<u64>| ending.own_writes.get(cause.as_ref()?);
        let again = again.filter(|_| !causes.iter().all(|cause| own(cause) == Some(&true)));
        *self_wakes =
            if again.is_some() && causes.iter().all(|cause| own(cause).is_some()) { *self_wakes + 1 } else { 0 };
        match (again, self_wakes.saturating_sub(FREE_SELF_WAKES), ending.again_in) {
            (Some(priority), 0, _) => self.make_ready(key, priority),
            (Some(_), excess, asked) => {
                self.set_timer(key, now + SELF_WAKE_BACKOFF.after(excess).min(asked.unwrap_or(Duration::MAX)));
                return Fate::Slowed;
            }
            (None, _, Some(wait)) => self.set_timer(key, now + wait),
            (None, _, None) if ending.last => {
                self.entries.remove(key);
                shrink(&mut self.entries);
                return Fate::Forgotten;
            }
            (None, _, None) => self.set(key, State::Idle),
        }
        Fate::Kept
    }

    fn make_ready(&mut self, key: &K, priority: Priority) {
        self.next_number += 1;
        self.lanes[priority as usize].insert(self.next_number, key.clone());
        self.set(key, State::Ready(priority, self.next_number));
    }

    fn set_timer(&mut self, key: &K, due: Instant) {
        self.next_number += 1;
        self.timers.insert((due, self.next_number), key.clone());
        self.set(key, State::Timed(due, self.next_number));
    }

    fn set(&mut self, key: &K, state: State) {
        let now = Instant::now();
        let entry = self.entries.entry(key.clone()).or_insert(Entry {
            state: State::Idle,
            self_wakes: 0,
            ready_at: now,
            started_at: now,
        });
        match (&entry.state, &state) {
            (State::Ready(..), State::Ready(..)) => {}
            (_, State::Ready(..)) => entry.ready_at = now,
            (_, State::Running(..)) => entry.started_at = now,
            _ => {}
        }
        match std::mem::replace(&mut entry.state, state) {
            State::Timed(due, number) => drop(self.timers.remove(&(due, number))),
            State::Ready(priority, number) => drop(self.lanes[priority as usize].remove(&number)),
            State::Idle | State::Running(..) => {}
        }
    }
}
