//! What one reconcile may ask for in all. The sandbox has bounded each single call.

use std::sync::atomic::{AtomicUsize, Ordering};

use wasmfleet_clusters::{Error, Result};

const MAX_CALLS: usize = 20_000;
const MAX_HTTP_REQUESTS: usize = 1000;
/// What the host spends on an entry of a map, beside its text.
const ENTRY_BYTES: usize = 256;

pub(crate) struct Allowance {
    requests: AtomicUsize,
    writes: AtomicUsize,
    consults: AtomicUsize,
    http_requests: AtomicUsize,
    /// The bytes that the host keeps for the call's tracked reads. A dry run also keeps all that it reads and writes.
    kept: AtomicUsize,
    memory: usize,
}

fn count(calls: &AtomicUsize, most: usize, what: &str) -> Result<()> {
    if calls.fetch_add(1, Ordering::Relaxed) < most {
        Ok(())
    } else {
        Err(Error::Invalid(format!("a reconcile may make {most} {what} at most")))
    }
}

impl Allowance {
    pub fn new(memory: usize) -> Self {
        Self {
            requests: 0.into(),
            writes: 0.into(),
            consults: 0.into(),
            http_requests: 0.into(),
            kept: 0.into(),
            memory,
        }
    }

    pub fn request(&self) -> Result<()> {
        count(&self.requests, MAX_CALLS, "live reads and probes")
    }

    pub fn write(&self) -> Result<()> {
        count(&self.writes, MAX_CALLS, "writes")
    }

    pub fn consult(&self) -> Result<()> {
        count(&self.consults, MAX_CALLS, "consults")
    }

    pub fn http_request(&self) -> Result<()> {
        count(&self.http_requests, MAX_HTTP_REQUESTS, "HTTP requests")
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
        if self.kept.load(Ordering::Relaxed) <= self.memory {
            Ok(())
        } else {
            Err(Error::Invalid(format!(
                "what the host keeps for this reconcile has come to its memory limit of {} MiB",
                self.memory >> 20
            )))
        }
    }
}
