use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use wasmtime::{ResourceLimiter, Result};

use crate::blocking::Blocking;

const TABLE_ELEMENT_BYTES: usize = size_of::<usize>();
/// Each memory reserves gigabytes of address space, whatever its size.
const MAX_MEMORIES: usize = 8;
/// What any call may have, however much others have taken.
const ASSURED: usize = 32 << 20;
const MAX_INSTANCES_OR_TABLES: usize = 256;
/// What a slot in the pool has room for. The limit applies outside the pool too, so that a guest behaves the same.
pub(crate) const MAX_TABLE_ELEMENTS: usize = 1 << 19;

/// The bounds of one call into a guest.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Bytes, for all its memories and tables together.
    pub memory: usize,
    /// For running and for waiting in host calls together.
    pub timeout: Duration,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum OverLimit {
    #[error("needs more than its memory limit of {} MiB", .0 >> 20)]
    Memory(usize),
    #[error("needs a table of more than {MAX_TABLE_ELEMENTS} elements")]
    Table,
}

#[derive(Debug, thiserror::Error)]
#[error("needs more memory than is left of the {} MiB that the host has for all guests", .0 >> 20)]
pub(crate) struct NoRoom(usize);

/// The memory that all calls share, beyond what each is assured of.
pub(crate) struct SharedMemory {
    size: usize,
    taken: AtomicUsize,
    assured: AtomicUsize,
}

impl SharedMemory {
    pub fn new(size: usize) -> Self {
        Self { size, taken: AtomicUsize::new(0), assured: AtomicUsize::new(0) }
    }

    /// Whether the assured parts have come to half its size.
    pub fn is_crowded(&self) -> bool {
        self.assured.load(Ordering::Relaxed) > self.size / 2
    }
}

pub(crate) struct Budget {
    limit: usize,
    pub used: usize,
    shared: Arc<SharedMemory>,
    blocking: Arc<Blocking>,
}

impl Budget {
    pub fn new(limits: Limits, shared: Arc<SharedMemory>, blocking: Arc<Blocking>) -> Self {
        Self { limit: limits.memory, used: 0, shared, blocking }
    }

    /// A new budget with the same limit and shared memory, and nothing spent.
    pub fn another(&self) -> Self {
        Self { limit: self.limit, used: 0, shared: self.shared.clone(), blocking: self.blocking.clone() }
    }

    /// An error traps. A mere refusal would leave the guest to abort with no word of the cause.
    pub fn spend(&mut self, bytes: usize) -> Result<bool> {
        let used =
            self.used.checked_add(bytes).filter(|used| *used <= self.limit).ok_or(OverLimit::Memory(self.limit))?;
        let more = used.saturating_sub(ASSURED) - self.used.saturating_sub(ASSURED);
        let take = |taken: usize| taken.checked_add(more).filter(|taken| *taken <= self.shared.size);
        self.shared
            .taken
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, take)
            .map_err(|_| NoRoom(self.shared.size))?;
        self.shared.assured.fetch_add(used.min(ASSURED) - self.used.min(ASSURED), Ordering::Relaxed);
        self.used = used;
        Ok(true)
    }
}

impl Drop for Budget {
    fn drop(&mut self) {
        self.shared.taken.fetch_sub(self.used.saturating_sub(ASSURED), Ordering::Relaxed);
        self.shared.assured.fetch_sub(self.used.min(ASSURED), Ordering::Relaxed);
    }
}

impl ResourceLimiter for Budget {
    fn memory_growing(&mut self, current: usize, desired: usize, _maximum: Option<usize>) -> Result<bool> {
        self.spend(desired.saturating_sub(current))?;
        self.blocking.note_memory(self.used);
        Ok(true)
    }

    fn table_growing(&mut self, current: usize, desired: usize, _maximum: Option<usize>) -> Result<bool> {
        self.spend(desired.saturating_sub(current).saturating_mul(TABLE_ELEMENT_BYTES))?;
        if desired > MAX_TABLE_ELEMENTS { Err(OverLimit::Table.into()) } else { Ok(true) }
    }

    fn memories(&self) -> usize {
        MAX_MEMORIES
    }

    fn instances(&self) -> usize {
        MAX_INSTANCES_OR_TABLES
    }

    fn tables(&self) -> usize {
        MAX_INSTANCES_OR_TABLES
    }
}
