//! What one pass may ask for in all. The sandbox has bounded each single call.

use std::sync::atomic::{AtomicUsize, Ordering};

use wasmfleet_clusters::{Error, Result, Selector};

const MOST_CALLS: usize = 20_000;
/// Each is tried on every object, under the lock of a cache that all modules share.
const MOST_TERMS: usize = 64;
/// What the host spends on an entry of a map, beside its text.
const ENTRY_BYTES: usize = 256;

pub(crate) struct Allowance {
    requests: AtomicUsize,
    writes: AtomicUsize,
    consults: AtomicUsize,
    /// For its tracked reads. A rehearsal also keeps all that it reads and writes.
    kept: AtomicUsize,
    memory: usize,
}

fn count(calls: &AtomicUsize, what: &str) -> Result<()> {
    match calls.fetch_add(1, Ordering::Relaxed) < MOST_CALLS {
        true => Ok(()),
        false => Err(Error::Invalid(format!("a pass may make {MOST_CALLS} {what} at most"))),
    }
}

impl Allowance {
    pub fn new(memory: usize) -> Self {
        Self { requests: 0.into(), writes: 0.into(), consults: 0.into(), kept: 0.into(), memory }
    }

    pub fn request(&self) -> Result<()> {
        count(&self.requests, "live reads and probes")
    }

    pub fn write(&self) -> Result<()> {
        count(&self.writes, "writes")
    }

    pub fn consult(&self) -> Result<()> {
        count(&self.consults, "consults")
    }

    /// Notes what the host holds already. [`Self::check_kept`] then refuses the next call.
    pub fn keep(&self, entries: usize, bytes: usize) {
        self.kept.fetch_add(entries * ENTRY_BYTES + bytes, Ordering::Relaxed);
    }

    /// The index of tracked reads holds each part of a path and each value of a selector, and visits them at a change.
    pub fn track<'a>(&self, paths_and_selector: impl IntoIterator<Item = &'a str>) {
        for text in paths_and_selector {
            self.keep(2 * text.matches(['/', ',']).count(), 2 * text.len());
        }
    }

    pub fn check_kept(&self) -> Result<()> {
        match self.kept.load(Ordering::Relaxed) <= self.memory {
            true => Ok(()),
            false => Err(Error::Invalid(format!(
                "what the host keeps for this pass has come to its memory limit of {} MiB",
                self.memory >> 20
            ))),
        }
    }
}

/// A guest's selector.
pub(crate) fn selector(text: &str) -> Result<Selector> {
    let outside_sets = text.split(')').map(|part| part.split('(').next().unwrap_or_default());
    match outside_sets.map(|part| part.matches(',').count()).sum::<usize>() < MOST_TERMS {
        true => text.parse(),
        false => Err(Error::Invalid(format!("a selector may have {MOST_TERMS} terms at most"))),
    }
}
