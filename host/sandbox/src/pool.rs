//! Slots for instances that are wiped and used again, which spares a call the mapping and faulting of its memory.
//!
//! The pool limits no guest. A component that does not fit it, and a call that finds it full, get memory of their own.

use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::{Semaphore, SemaphorePermit};
use wasmtime::component::Linker;
use wasmtime::{Enabled, Engine, PoolingAllocationConfig};

use crate::guest::State;
use crate::limits::MAX_TABLE_ELEMENTS;
use crate::{Machine, adapter};

/// The toolchains make two tables: the code's own, and one that ties its imports to its memory.
const TABLES_PER_SLOT: u32 = 4;
/// Of the pages that a call has written, so many bytes are restored by copying. The rest go back to the kernel.
const KEPT_BYTES: usize = 1 << 20;
const KEPT_TABLE_BYTES: usize = 256 << 10;
/// So much of a stack is wiped by writing zeros. The rest goes back to the kernel.
const KEPT_STACK_BYTES: usize = 64 << 10;
/// Less than this is not worth copying every component to a new pool.
const NEGLIGIBLE_BYTES: usize = 4 << 20;
/// With more modules than this taking turns, a slot has to change its code.
const IDLE_SLOTS: u32 = 16;

pub(crate) struct Pool {
    pub linker: Linker<State>,
    /// One permit for each slot. A slot is large enough for any component that the engine has accepted.
    slots: Semaphore,
    size: usize,
    /// The most slots in use since [`Self::take_peak`]. It is one more than the size if a call found none.
    peak: AtomicUsize,
}

impl Pool {
    /// None if the machine has no room for one.
    pub fn new(machine: &Machine) -> Option<Self> {
        let slots = machine.slots();
        if slots == 0 {
            return None;
        }
        // A huge page would keep two megabytes of each stack resident. Without the call it merely costs memory.
        let _refused = rustix::thread::disable_transparent_huge_pages(true);
        let mut plain = PoolingAllocationConfig::new();
        plain
            .total_memories(slots)
            .total_stacks(slots)
            .total_tables(slots * TABLES_PER_SLOT)
            .total_component_instances(u32::MAX)
            .total_core_instances(u32::MAX)
            .max_memories_per_component(1)
            .max_tables_per_component(TABLES_PER_SLOT)
            .max_tables_per_module(TABLES_PER_SLOT)
            .table_elements(MAX_TABLE_ELEMENTS)
            .table_keep_resident(KEPT_TABLE_BYTES)
            .async_stack_keep_resident(KEPT_STACK_BYTES)
            .max_unused_warm_slots(IDLE_SLOTS);
        // Only from Linux 6.7 on can the kernel tell which pages were written.
        let mut scanning = plain.clone();
        scanning.pagemap_scan(Enabled::Yes).linear_memory_keep_resident(KEPT_BYTES);
        // Only a fault in the compiler could let a guest read what another left on the stack. This is a second defence.
        let link =
            |pool| adapter::linker(&Engine::new(crate::config().async_stack_zeroing(true).allocation_strategy(pool))?);
        let linker = link(scanning).or_else(|_| link(plain));
        let linker = linker.inspect_err(|cause| tracing::warn!(cause = format!("{cause:#}"), "instances have no pool"));
        let size = slots as usize;
        Some(Self { linker: linker.ok()?, slots: Semaphore::new(size), size, peak: AtomicUsize::new(0) })
    }

    pub fn try_slot(&self) -> Option<SemaphorePermit<'_>> {
        let slot = self.slots.try_acquire().ok();
        let wanted = if slot.is_some() { self.in_use() } else { self.size + 1 };
        self.peak.fetch_max(wanted, Ordering::Relaxed);
        slot
    }

    pub fn take_peak(&self) -> usize {
        self.peak.swap(self.in_use(), Ordering::Relaxed)
    }

    /// Whether a new pool would save memory. If this one has been full, code has been copied for the further calls.
    pub fn is_worth_replacing(&self, highest_peak: usize) -> bool {
        let idle_bytes = self.linker.engine().pooling_allocator_metrics().map_or(0, |pool| {
            let stacks = pool.unused_stack_bytes_resident().unwrap_or(0);
            pool.unused_memory_bytes_resident() + pool.unused_table_bytes_resident() + stacks
        });
        highest_peak > self.size || idle_bytes > NEGLIGIBLE_BYTES
    }

    fn in_use(&self) -> usize {
        self.size - self.slots.available_permits()
    }
}
