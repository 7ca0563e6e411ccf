//! Fitting the sandbox to the memory and the address space that the process has.

use std::path::{Path, PathBuf};

use rustix::process::{Resource, getrlimit};
use wasmtime::Config;

/// Each instance reserves over 4 GiB unless it is told otherwise, and there may be thousands.
const AMPLE_ADDRESS_SPACE: u64 = 16 << 40;
const SMALL_RESERVATION: u64 = 32 << 20;
pub(crate) const MAX_COMPILER_MEMORY: u64 = 4 << 30;
/// A busy module has 16 reconciles that execute, and 64 that wait for a cluster.
const MAX_SLOTS: u64 = 120;
/// Ten times what an idle slot can keep resident.
const MEMORY_PER_SLOT: u64 = 16 << 20;

#[derive(Clone, Debug, Default)]
pub struct Machine {
    /// In bytes, for this process and its children together.
    pub memory: Option<u64>,
    /// Native code that [`crate::precompile`] wrote. Whoever can write there can run native code in this process.
    pub precompiled: Option<PathBuf>,
}

impl Machine {
    /// The memory that all guests share. With more, the kernel would kill the host along with the guest that is to
    /// blame.
    pub(crate) fn memory_for_guests(&self) -> usize {
        self.memory.map_or(usize::MAX, |memory| (memory / 3) as usize)
    }

    /// The number of slots in the pool of instances.
    pub(crate) fn slots(&self) -> u32 {
        let most = if is_address_space_small() { 0 } else { MAX_SLOTS };
        self.memory.map_or(most, |memory| most.min(memory / MEMORY_PER_SLOT)) as u32
    }

    /// How many compilers may run at once. With two, a slow module does not hold up the others.
    pub(crate) fn compilers(&self) -> u32 {
        if self.memory.is_some_and(|memory| memory < MAX_COMPILER_MEMORY) { 1 } else { 2 }
    }

    /// The memory of each compiler, when so many share it.
    pub(crate) fn memory_for_compiler(&self, sharing: u32) -> u64 {
        self.memory.map_or(u64::MAX, |memory| memory / 2 / u64::from(sharing)).min(MAX_COMPILER_MEMORY)
    }
}

/// The lowest limit of this process's cgroup and those above it.
pub fn cgroup_memory() -> Option<u64> {
    limit_in(Path::new("/sys/fs/cgroup"), &std::fs::read_to_string("/proc/self/cgroup").ok()?)
}

fn limit_in(root: &Path, membership: &str) -> Option<u64> {
    let files = membership.lines().filter_map(|line| match line.splitn(3, ':').collect::<Vec<_>>()[..] {
        [_, "", group] => Some((root.to_owned(), Path::new(group), "memory.max")),
        [_, "memory", group] => Some((root.join("memory"), Path::new(group), "memory.limit_in_bytes")),
        _ => None,
    });
    let limits = files.flat_map(|(root, group, name)| {
        let read = move |group: &Path| {
            std::fs::read_to_string(root.join(group.strip_prefix("/").ok()?).join(name))
                .ok()?
                .trim()
                .parse::<u64>()
                .ok()
        };
        group.ancestors().filter_map(read)
    });
    // The first version of cgroups has a huge number for no limit.
    limits.min().filter(|limit| *limit < 1 << 60)
}

fn is_address_space_small() -> bool {
    getrlimit(Resource::As).current.is_some_and(|limit| limit < AMPLE_ADDRESS_SPACE)
}

/// Under `ulimit -v`, memories are small and may move, at the price of bounds checks. The compiler inherits the limit.
pub(crate) fn fit_address_space(config: &mut Config) {
    if is_address_space_small() {
        config
            .memory_reservation(SMALL_RESERVATION)
            .memory_reservation_for_growth(SMALL_RESERVATION)
            .memory_guard_size(64 << 10);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_on_the_way_up_counts_in_either_version_of_cgroups() {
        let root = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("pod/memory.max", "1000\n"),
            ("pod/c/memory.max", "max\n"),
            ("memory/memory.limit_in_bytes", "9223372036854771712"),
            ("memory/old/memory.limit_in_bytes", "2000"),
        ] {
            std::fs::create_dir_all(root.path().join(file).parent().unwrap()).unwrap();
            std::fs::write(root.path().join(file), limit).unwrap();
        }
        let limits = ["0::/pod/c", "0::/other", "3:cpu:/\n4:memory:/old\n0::/", "4:memory:/"]
            .map(|membership| limit_in(root.path(), membership));
        assert_eq!(limits, [Some(1000), None, Some(2000), None]);
    }
}
