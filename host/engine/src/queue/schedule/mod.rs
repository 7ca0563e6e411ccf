//! Which key runs next. A pure state machine: the caller brings the time and does the running.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::Hash;
use std::time::Duration;

use tokio::time::Instant;
use wasmfleet_clusters::{Backoff, shrink};

/// So many reconciles in a row may be triggered by nothing but their own writes before the key is slowed.
const FREE_SELF_TRIGGERS: u32 = 16;
const SELF_TRIGGER_BACKOFF: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(60) };
/// After this many changes in a row a resync gets one turn, so that a busy module still finishes it.
const CHANGES_PER_RESYNC: u32 = 15;
/// While changes keep coming, a paced resync starts one key in so long. That leaves the CPU to them and to the server.
const RESYNC_PACE: Duration = Duration::from_millis(1);
/// Changes have stopped coming after this long.
const QUIET: Duration = Duration::from_secs(1);
const MAX_CAUSES: usize = 50_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Priority {
    /// Start-up or a swap: the object is probably as it should be.
    Resync,
    Change,
}

enum State {
    Idle,
    /// The number orders keys that are due at the same time. In `Ready`, it orders the keys of one lane.
    Timed(Instant, u64),
    Ready(Priority, u64),
    /// Holds the marks of the changes that have triggered the key while it runs. None stands for any other cause.
    Running(Option<Priority>, HashSet<Option<u64>>),
}

pub(crate) enum Position {
    Idle,
    Timed(Instant),
    Queued,
    /// With the time at which it started.
    Running(Instant),
}

struct Entry {
    state: State,
    self_triggers: u32,
    /// For metrics alone: when it became ready, and when it last started.
    ready_at: Instant,
    started_at: Instant,
}

impl Entry {
    fn position(&self) -> Position {
        match self.state {
            State::Idle => Position::Idle,
            State::Timed(due, _) => Position::Timed(due),
            State::Ready(..) => Position::Queued,
            State::Running(..) => Position::Running(self.started_at),
        }
    }
}

/// The marks of the changes that a reconcile made, each with whether the write was quiet, and so triggers nothing.
pub(crate) type OwnWrites = HashMap<u64, bool>;

/// How a reconcile ended.
#[derive(Default)]
pub(crate) struct WorkResult {
    pub again_in: Option<Duration>,
    pub own_writes: OwnWrites,
    /// Forget the key, unless it has been triggered or has a timer.
    pub last: bool,
}

#[derive(Debug, PartialEq)]
pub(crate) enum QueueResult {
    Kept,
    Slowed,
    Forgotten,
}

pub(crate) struct Schedule<K> {
    entries: HashMap<K, Entry>,
    /// The keys that are ready, in one lane for each priority.
    lanes: [BTreeMap<u64, K>; 2],
    timers: BTreeMap<(Instant, u64), K>,
    next_number: u64,
    changes_in_a_row: u32,
    pub paces_resyncs: bool,
    /// When a key was last started from each lane.
    last_starts: [Option<Instant>; 2],
}

impl<K: Clone + Eq + Hash> Schedule<K> {
    pub fn new() -> Self {
        Self {
            entries: HashMap::new(),
            lanes: Default::default(),
            timers: BTreeMap::new(),
            next_number: 0,
            changes_in_a_row: 0,
            paces_resyncs: false,
            last_starts: [None; 2],
        }
    }

    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.entries.keys()
    }

    pub fn depth(&self) -> usize {
        self.lanes.iter().map(BTreeMap::len).sum()
    }

    /// When [`Self::start`] will next have a key, if nothing is triggered before.
    pub fn next_due(&self, now: Instant) -> Option<Instant> {
        let change = (!self.lanes[Priority::Change as usize].is_empty()).then_some(now);
        [change, self.resync_due(now), self.timers.keys().next().map(|(due, _)| *due)].into_iter().flatten().min()
    }

    fn resync_due(&self, now: Instant) -> Option<Instant> {
        let due = match self.last_starts {
            [Some(resync), Some(change)] if self.paces_resyncs && now < change + QUIET => now.max(resync + RESYNC_PACE),
            _ => now,
        };
        (!self.lanes[Priority::Resync as usize].is_empty()).then_some(due)
    }

    /// Makes sure that a reconcile of `key` starts after this moment.
    pub fn enqueue(&mut self, key: &K, priority: Priority, cause: Option<u64>, now: Instant) {
        match self.entries.get_mut(key).map(|entry| &mut entry.state) {
            Some(State::Running(again, causes)) => {
                *again = (*again).max(Some(priority));
                let has_room = causes.len() < MAX_CAUSES;
                causes.insert(if has_room { cause } else { None });
            }
            Some(State::Ready(queued, _)) if *queued >= priority => {}
            _ => self.make_ready(key, priority, now),
        }
    }

    pub fn position(&self, key: &K) -> Option<Position> {
        self.entries.get(key).map(Entry::position)
    }

    pub fn positions(&self) -> impl Iterator<Item = (&K, Position)> {
        self.entries.iter().map(|(key, entry)| (key, entry.position()))
    }

    /// How long the key was ready before its latest start.
    pub fn waited(&self, key: &K) -> Duration {
        self.entries.get(key).map_or(Duration::ZERO, |entry| entry.started_at.saturating_duration_since(entry.ready_at))
    }

    /// The next key, and the lane that it was in. It is not given out again before [`Self::finish`].
    pub fn start(&mut self, now: Instant) -> Option<(K, Priority)> {
        while let Some((_, key)) = self.timers.first_key_value().filter(|((due, _), _)| *due <= now) {
            self.make_ready(&key.clone(), Priority::Change, now);
        }
        let [resyncs, changes] = &self.lanes;
        let resync =
            self.resync_due(now) == Some(now) && (changes.is_empty() || self.changes_in_a_row >= CHANGES_PER_RESYNC);
        let priority = if resync { Priority::Resync } else { Priority::Change };
        let key = self.lanes[priority as usize].values().next()?.clone();
        self.changes_in_a_row = if resync || resyncs.is_empty() { 0 } else { self.changes_in_a_row + 1 };
        self.last_starts[priority as usize] = Some(now);
        self.set(&key, State::Running(None, HashSet::new()), now);
        Some((key, priority))
    }

    pub fn finish(&mut self, key: &K, result: &WorkResult, now: Instant) -> QueueResult {
        let Some(Entry { state: State::Running(again, causes), self_triggers, .. }) = self.entries.get_mut(key) else {
            return QueueResult::Forgotten;
        };
        let own_write = |cause: &Option<u64>| result.own_writes.get(cause.as_ref()?);
        let only_quiet_writes = causes.iter().all(|cause| own_write(cause) == Some(&true));
        let only_own_writes = causes.iter().all(|cause| own_write(cause).is_some());
        let again = if only_quiet_writes { None } else { *again };
        *self_triggers = if again.is_some() && only_own_writes { *self_triggers + 1 } else { 0 };
        match (again, self_triggers.saturating_sub(FREE_SELF_TRIGGERS), result.again_in) {
            (Some(priority), 0, _) => self.make_ready(key, priority, now),
            (Some(_), excess, asked) => {
                self.set_timer(key, SELF_TRIGGER_BACKOFF.after(excess).min(asked.unwrap_or(Duration::MAX)), now);
                return QueueResult::Slowed;
            }
            (None, _, Some(wait)) => self.set_timer(key, wait, now),
            (None, _, None) if result.last => {
                self.entries.remove(key);
                shrink(&mut self.entries);
                return QueueResult::Forgotten;
            }
            (None, _, None) => self.set(key, State::Idle, now),
        }
        QueueResult::Kept
    }

    fn make_ready(&mut self, key: &K, priority: Priority, now: Instant) {
        self.next_number += 1;
        self.lanes[priority as usize].insert(self.next_number, key.clone());
        self.set(key, State::Ready(priority, self.next_number), now);
    }

    fn set_timer(&mut self, key: &K, wait: Duration, now: Instant) {
        let due = now + wait;
        self.next_number += 1;
        self.timers.insert((due, self.next_number), key.clone());
        self.set(key, State::Timed(due, self.next_number), now);
    }

    fn set(&mut self, key: &K, state: State, now: Instant) {
        let entry = self.entries.entry(key.clone()).or_insert(Entry {
            state: State::Idle,
            self_triggers: 0,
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
