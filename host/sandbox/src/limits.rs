use std::time::Duration;

use wasmtime::{ResourceLimiter, Result};

const TABLE_ELEMENT_BYTES: usize = size_of::<usize>();
/// Each memory reserves gigabytes of address space, whatever its size.
const MOST_MEMORIES: usize = 8;
const MOST_INSTANCES_OR_TABLES: usize = 256;

/// The bounds of one call into a guest.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Bytes, for all its memories and tables together.
    pub memory: usize,
    /// For running and for waiting in host calls together.
    pub timeout: Duration,
}

#[derive(Debug, thiserror::Error)]
#[error("needs more than its memory limit of {} MiB", .0 >> 20)]
pub(crate) struct OverLimit(usize);

pub(crate) struct Budget {
    limit: usize,
    used: usize,
}

impl Budget {
    pub fn new(limits: Limits) -> Self {
        Self { limit: limits.memory, used: 0 }
    }

    /// An error traps. A mere refusal would leave the guest to abort with no word of the cause.
    fn spend(&mut self, bytes: usize) -> Result<bool> {
        self.used = self.used.saturating_add(bytes);
        if self.used > self.limit { Err(OverLimit(self.limit).into()) } else { Ok(true) }
    }
}

impl ResourceLimiter for Budget {
    fn memory_growing(&mut self, current: usize, desired: usize, _maximum: Option<usize>) -> Result<bool> {
        self.spend(desired.saturating_sub(current))
    }

    fn table_growing(&mut self, current: usize, desired: usize, _maximum: Option<usize>) -> Result<bool> {
        self.spend(desired.saturating_sub(current).saturating_mul(TABLE_ELEMENT_BYTES))
    }

    fn memories(&self) -> usize {
        MOST_MEMORIES
    }

    fn instances(&self) -> usize {
        MOST_INSTANCES_OR_TABLES
    }

    fn tables(&self) -> usize {
        MOST_INSTANCES_OR_TABLES
    }
}
