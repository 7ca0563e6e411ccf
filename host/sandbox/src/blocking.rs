//! Keeps a guest with a large memory from holding up the runtime's threads.
//!
//! wasmtime checks the epoch before a `memory.fill`, `memory.copy` or `memory.init`, and not during one. So a single
//! instruction can last as long as it takes to write the guest's whole memory, which is seconds for gigabytes.

use std::sync::atomic::{AtomicBool, Ordering};

use tokio::runtime::{Handle, RuntimeFlavor};
use wasmtime::Engine;

/// Writing this much takes some tens of milliseconds.
const LARGE_MEMORY: usize = 64 << 20;

/// Whether one call's memory has become large.
pub(crate) struct Blocking {
    engine: Engine,
    is_large: AtomicBool,
}

impl Blocking {
    pub fn new(engine: Engine) -> Self {
        Self { engine, is_large: AtomicBool::new(false) }
    }

    pub fn note_memory(&self, bytes: usize) {
        if bytes > LARGE_MEMORY && !self.is_large.swap(true, Ordering::Relaxed) {
            // The guest now yields before its next bulk instruction, and is resumed through `run`.
            self.engine.increment_epoch();
        }
    }

    pub fn is_large(&self) -> bool {
        self.is_large.load(Ordering::Relaxed)
    }

    /// If the memory is large, another thread takes over this one's tasks while `work` runs.
    pub fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        let has_threads = |runtime: Handle| runtime.runtime_flavor() == RuntimeFlavor::MultiThread;
        if self.is_large() && Handle::try_current().is_ok_and(has_threads) {
            tokio::task::block_in_place(work)
        } else {
            work()
        }
    }
}
