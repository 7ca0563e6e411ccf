//! What a Module's recent reconciles did, and its recordings. Both are bounded, and live in memory.

mod credit;
mod fields;
mod trace;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;

pub(crate) use self::credit::Sent;
pub(crate) use self::trace::{Notes, Trace, place};
use crate::api::{Recorded, RecordingEntry, RecordingSpec};

const CALLS_PER_KEY: usize = 8;
const TRACE_BYTES: usize = 2 << 20;

#[derive(Default)]
struct Traces {
    in_order: BTreeMap<u64, Arc<Trace>>,
    /// By controller or policy, and key.
    by_key: HashMap<(String, String), VecDeque<u64>>,
    count: u64,
    bytes: usize,
}

impl Traces {
    fn add(&mut self, trace: Arc<Trace>) {
        let id = trace.id();
        self.count += 1;
        self.bytes += trace.bytes;
        self.in_order.insert(self.count, trace);
        let numbers = self.by_key.entry(id.clone()).or_default();
        numbers.push_back(self.count);
        if numbers.len() > CALLS_PER_KEY {
            self.forget_earliest(&id);
        }
        while self.bytes > TRACE_BYTES
            && let Some((_, earliest)) = self.in_order.first_key_value()
        {
            self.forget_earliest(&earliest.id());
        }
    }

    fn forget_earliest(&mut self, id: &(String, String)) {
        let Some(numbers) = self.by_key.get_mut(id) else { return };
        self.bytes -=
            numbers.pop_front().and_then(|number| self.in_order.remove(&number)).map_or(0, |trace| trace.bytes);
        if numbers.is_empty() {
            self.by_key.remove(id);
        }
    }
}

struct Kept {
    entry: RecordingEntry,
    gzip: Arc<[u8]>,
    shows_secrets: bool,
}

impl Kept {
    fn bytes(&self) -> usize {
        self.gzip.len() + self.entry.result.len() + size_of::<Self>()
    }
}

/// How a reconcile that starts now is recorded.
#[derive(Clone, Copy)]
pub(crate) struct Terms {
    pub calls: Recorded,
    pub max_bytes: usize,
    pub show_secrets: bool,
}

#[derive(Default)]
struct Recordings {
    terms: Option<Terms>,
    kept: VecDeque<Kept>,
    bytes: usize,
}

impl Recordings {
    fn trim(&mut self) {
        let terms = self.terms;
        while terms.is_none_or(|terms| self.bytes > terms.max_bytes)
            && let Some(earliest) = self.kept.pop_front()
        {
            self.bytes -= earliest.bytes();
        }
    }
}

#[derive(Default)]
pub(crate) struct History {
    traces: Mutex<Traces>,
    recordings: Mutex<Recordings>,
}

impl History {
    pub fn set_recording(&self, spec: Option<RecordingSpec>) {
        let terms = spec.map(|spec| {
            let max_bytes = spec.max_bytes().or_else(|cause| {
                tracing::warn!(cause = format!("{cause:#}"), "the default size holds for recordings");
                RecordingSpec::default().max_bytes()
            });
            Terms { calls: spec.calls, max_bytes: max_bytes.unwrap_or_default(), show_secrets: spec.show_secrets }
        });
        let mut recordings = self.recordings.lock();
        recordings.terms = terms;
        recordings.kept.retain(|kept| !kept.shows_secrets || terms.is_some_and(|terms| terms.show_secrets));
        recordings.bytes = recordings.kept.iter().map(Kept::bytes).sum();
        recordings.trim();
    }

    pub fn terms(&self) -> Option<Terms> {
        self.recordings.lock().terms
    }

    /// Stores a recording, and returns whether there was room for it.
    pub fn keep(&self, entry: RecordingEntry, gzip: Vec<u8>, shows_secrets: bool) -> bool {
        let mut recordings = self.recordings.lock();
        let new = Kept { entry, gzip: gzip.into(), shows_secrets };
        let is_allowed = |terms: Terms| new.bytes() <= terms.max_bytes && (terms.show_secrets || !shows_secrets);
        if !recordings.terms.is_some_and(is_allowed) {
            return false;
        }
        recordings.bytes += new.bytes();
        recordings.kept.push_back(new);
        recordings.trim();
        true
    }

    pub fn entries(&self) -> Vec<RecordingEntry> {
        self.recordings.lock().kept.iter().map(|kept| kept.entry.clone()).collect()
    }

    pub fn recording(&self, id: &str) -> Option<Arc<[u8]>> {
        self.recordings.lock().kept.iter().find(|kept| kept.entry.id == id).map(|kept| kept.gzip.clone())
    }

    pub fn traces(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<Arc<Trace>> {
        self.traces
            .lock()
            .in_order
            .values()
            .filter(|trace| is_wanted(&trace.key) || trace.about.as_deref().is_some_and(&is_wanted))
            .cloned()
            .collect()
    }

    pub fn add(&self, trace: Arc<Trace>) {
        self.traces.lock().add(trace);
    }

    /// Takes out all that it holds, the earliest first.
    pub fn drain(&self) -> Vec<Arc<Trace>> {
        std::mem::take(&mut *self.traces.lock()).in_order.into_values().collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_busy_key_crowds_out_no_other_and_all_keys_together_stay_in_bounds() {
        let mut traces = Traces::default();
        let trace = |key: &str| Arc::new(Trace { key: key.into(), bytes: 1000, ..Trace::default() });
        traces.add(trace("quiet"));
        (0..10_000).for_each(|_| traces.add(trace("busy")));
        assert_eq!(traces.in_order.len(), 1 + CALLS_PER_KEY);
        (0..10_000).for_each(|key| traces.add(trace(&key.to_string())));
        assert_eq!((traces.in_order.len(), traces.by_key.len()), (TRACE_BYTES / 1000, TRACE_BYTES / 1000));
    }

    #[test]
    fn recordings_stay_within_their_size_and_secrets_go_when_they_are_no_longer_allowed() {
        let history = History::default();
        let set = |show: bool| {
            history.set_recording(serde_json::from_value(json!({"maxSize": "1Mi", "showSecrets": show})).unwrap())
        };
        let keep = |id: &str, size, secrets| {
            history.keep(RecordingEntry { id: id.into(), ..Default::default() }, vec![0; size], secrets)
        };
        let ids = || history.entries().into_iter().map(|entry| entry.id).collect::<Vec<_>>();
        set(true);
        assert!(keep("a", 400_000, false) && keep("b", 400_000, false) && keep("c", 400_000, true));
        assert!(!keep("too large", 2 << 20, false));
        assert_eq!(ids(), ["b", "c"]);
        set(false);
        assert!(!keep("under way", 1, true));
        assert_eq!(ids(), ["b"]);
    }
}
