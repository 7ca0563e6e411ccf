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
}

/// One guest's use of the shared memory.
pub(crate) struct Share {
    memory: Arc<SharedMemory>,
    largest_call: AtomicUsize,
}

impl Share {
    pub fn of(memory: Arc<SharedMemory>) -> Self {
        Self { memory, largest_call: AtomicUsize::new(0) }
    }

    /// Once the assured parts have come to half the shared memory, a module's calls together get what one is assured
    /// of. So none is starved, and one with small instances is not held up by another's large ones.
    pub fn is_used_up(&self, calls: usize) -> bool {
        self.memory.assured.load(Ordering::Relaxed) > self.memory.size / 2
            && calls > 0
            && (calls + 1).saturating_mul(self.largest_call.load(Ordering::Relaxed)) > ASSURED
    }
}

pub(crate) struct Budget {
    limit: usize,
    pub used: usize,
    share: Arc<Share>,
    blocking: Arc<Blocking>,
}

impl Budget {
    pub fn new(limits: Limits, share: Arc<Share>, blocking: Arc<Blocking>) -> Self {
        Self { limit: limits.memory, used: 0, share, blocking }
    }

    /// A new budget with the same limit and shared memory, and nothing spent.
    pub fn another(&self) -> Self {
        Self { limit: self.limit, used: 0, share: self.share.clone(), blocking: self.blocking.clone() }
    }

    /// An error traps. A mere refusal would leave the guest to abort with no word of the cause.
    pub fn spend(&mut self, bytes: usize) -> Result<bool> {
        let used =
            self.used.checked_add(bytes).filter(|used| *used <= self.limit).ok_or(OverLimit::Memory(self.limit))?;
        let shared = &self.share.memory;
        let more = used.saturating_sub(ASSURED) - self.used.saturating_sub(ASSURED);
        let take = |taken: usize| taken.checked_add(more).filter(|taken| *taken <= shared.size);
        shared.taken.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).map_err(|_| NoRoom(shared.size))?;
        shared.assured.fetch_add(used.min(ASSURED) - self.used.min(ASSURED), Ordering::Relaxed);
        self.share.largest_call.fetch_max(used, Ordering::Relaxed);
        self.used = used;
        Ok(true)
    }
}

impl Drop for Budget {
    fn drop(&mut self) {
        self.share.memory.taken.fetch_sub(self.used.saturating_sub(ASSURED), Ordering::Relaxed);
        self.share.memory.assured.fetch_sub(self.used.min(ASSURED), Ordering::Relaxed);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn in_crowded_memory_only_a_guest_with_large_instances_waits() {
        let memory = Arc::new(SharedMemory::new(4 * ASSURED));
        let [large, small] = [(); 2].map(|()| Arc::new(Share::of(memory.clone())));
        let call = |share: &Arc<Share>, bytes| {
            let limits = Limits { memory: usize::MAX, timeout: Duration::MAX };
            let mut budget = Budget::new(limits, share.clone(), Arc::new(Blocking::new(wasmtime::Engine::default())));
            budget.spend(bytes).map(|_| budget).unwrap()
        };
        let _waiting = [call(&large, ASSURED), call(&large, ASSURED)];
        assert!(!large.is_used_up(2));
        let _running = call(&small, ASSURED / 16);
        assert_eq!([0, 1].map(|calls| large.is_used_up(calls)), [false, true]);
        assert_eq!([15, 16].map(|calls| small.is_used_up(calls)), [false, true]);
    }
}
