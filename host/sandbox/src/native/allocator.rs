//! Has glibc's allocator give free memory back to the system. The allocators of other C libraries do that unasked.

/// Larger blocks are mapped one by one, and this much may stay free at the end of each thread's heap.
#[cfg(target_env = "gnu")]
const THRESHOLD_BYTES: libc::c_int = 2 << 20;

/// Left alone, glibc raises both thresholds whenever a large block is freed, until each thread keeps up to 64 MiB that
/// [`trim`] does not reach. Its fast bins are turned off, since each large block has them all merged again.
#[cfg_attr(target_env = "gnu", expect(unsafe_code, reason = "the standard library has no such call"))]
pub(crate) fn tune() {
    // SAFETY: `mallopt` takes no pointer, and sets a number under the allocator's lock. Other threads read it
    // without it, as they do when the allocator adjusts it itself, and either value is valid.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, THRESHOLD_BYTES);
        libc::mallopt(libc::M_TRIM_THRESHOLD, THRESHOLD_BYTES);
        libc::mallopt(libc::M_MXFAST, 0);
    }
}

/// Gives back the free pages that lie between blocks in use.
#[cfg_attr(target_env = "gnu", expect(unsafe_code, reason = "the standard library has no such call"))]
pub(crate) fn trim() {
    // SAFETY: `malloc_trim` takes no pointer, locks each heap that it visits, and touches only memory that is free.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}
