//! The folder of the compile cache, and how it stays within its size.
//!
//! Processes share it without a lock, which a frozen one could hold for ever. A writer first makes a file of the
//! entry's full length, which the others count, and then makes room. The folder may hold anything else, so only this
//! user's plain files with one of our two forms of name are counted or removed.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

pub const DEFAULT_CACHE_BYTES: u64 = 1 << 30;
const ENTRY_SUFFIX: &str = ".cwasm";
const PARTIAL_SUFFIX: &str = ".partial";
const RANDOM_CHARACTERS: usize = 8;
/// A partial entry that has not been written to for this long has lost its writer.
const ABANDONED_AFTER: Duration = Duration::from_secs(600);

#[derive(Clone, Debug)]
pub struct CacheFolder {
    /// Whoever can write there can run native code in this process.
    pub path: PathBuf,
    /// Entries take nine tenths at most, so that this can be the size of a volume, which has overheads of its own.
    pub max_bytes: u64,
}

struct OwnFile {
    path: PathBuf,
    bytes: u64,
    last_used: SystemTime,
    is_partial: bool,
}

impl CacheFolder {
    pub fn at(path: PathBuf) -> Self {
        Self { path, max_bytes: DEFAULT_CACHE_BYTES }
    }

    /// `settings` is a hash of wasmtime's version and configuration.
    pub(crate) fn entry(&self, digest: &str, settings: u64) -> PathBuf {
        self.path.join(format!("{}-{settings:016x}{ENTRY_SUFFIX}", digest.replace(':', "-")))
    }

    /// Writes `parts` under another name and renames the file, so that no reader sees half an entry.
    pub(crate) fn store(&self, entry: &Path, parts: &[&[u8]]) -> io::Result<()> {
        let bytes: u64 = parts.iter().map(|part| part.len() as u64).sum();
        let no_room = || {
            io::Error::other(format!("it has no room for {bytes} bytes within its size of {} bytes", self.max_bytes))
        };
        if bytes > self.room() {
            return Err(no_room());
        }
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.path)?;
        let mut file = tempfile::Builder::new()
            .prefix(&format!("{}.", entry.file_name().unwrap_or_default().display()))
            .rand_bytes(RANDOM_CHARACTERS)
            .suffix(PARTIAL_SUFFIX)
            .tempfile_in(&self.path)?;
        file.as_file().set_len(bytes)?;
        if self.prune()? > self.room() {
            return Err(no_room());
        }
        for part in parts {
            file.write_all(part)?;
        }
        file.persist(entry)?;
        // A file that another process renamed during the first count may have been missed.
        self.prune().map(drop)
    }

    /// Removes abandoned writes, and then the least recently used entries until the rest fit. Returns the bytes left.
    pub(crate) fn prune(&self) -> io::Result<u64> {
        let mut files = self.own_files()?;
        files.sort_by_key(|file| (!file.is_partial, file.last_used));
        let mut total: u64 = files.iter().map(|file| file.bytes).sum();
        for file in files {
            let goes = if file.is_partial {
                file.last_used.elapsed().is_ok_and(|age| age > ABANDONED_AFTER)
            } else {
                total > self.room()
            };
            if !goes {
                continue;
            }
            match fs::remove_file(&file.path) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => total -= file.bytes,
            }
        }
        Ok(total)
    }

    fn room(&self) -> u64 {
        self.max_bytes / 10 * 9
    }

    fn own_files(&self) -> io::Result<Vec<OwnFile>> {
        let user = rustix::process::geteuid().as_raw();
        let mut files = Vec::new();
        for found in fs::read_dir(&self.path)? {
            let found = found?;
            let name = found.file_name().into_string().unwrap_or_default();
            let is_partial = is_partial_name(&name);
            if !is_partial && !is_entry_name(&name) {
                continue;
            }
            // Another process may have removed it since it was listed.
            let Ok(metadata) = found.metadata() else { continue };
            if metadata.is_file() && metadata.uid() == user {
                let last_used = metadata.modified()?.max(metadata.accessed()?);
                files.push(OwnFile { path: found.path(), bytes: metadata.len(), last_used, is_partial });
            }
        }
        Ok(files)
    }
}

/// Sets the access time, which most file systems do not do on every read. If this fails too, the entry's age counts
/// from when it was written.
pub(crate) fn mark_used(entry: &Path) {
    let times = fs::FileTimes::new().set_accessed(SystemTime::now());
    let _read_only = fs::File::open(entry).and_then(|file| file.set_times(times));
}

/// Matches any settings hash, so that the entries of other versions are pruned too. A precompiled file has no such
/// hash.
fn is_entry_name(name: &str) -> bool {
    let is_hex = |text: &str, digits| text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let hashes = name.strip_prefix("sha256-").and_then(|rest| rest.strip_suffix(ENTRY_SUFFIX)?.split_once('-'));
    hashes.is_some_and(|(digest, settings)| is_hex(digest, 64) && is_hex(settings, 16))
}

fn is_partial_name(name: &str) -> bool {
    let parts = name.strip_suffix(PARTIAL_SUFFIX).and_then(|rest| rest.rsplit_once('.'));
    parts.is_some_and(|(entry, random)| is_entry_name(entry) && random.len() == RANDOM_CHARACTERS)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    /// With room for three entries of 300 bytes.
    fn folder() -> (tempfile::TempDir, CacheFolder) {
        let dir = tempfile::tempdir().unwrap();
        let folder = CacheFolder { path: dir.path().into(), max_bytes: 1000 };
        (dir, folder)
    }

    fn entry(folder: &CacheFolder, number: u64) -> PathBuf {
        folder.entry(&format!("sha256:{number:064x}"), number)
    }

    fn partial(folder: &CacheFolder, number: u64) -> PathBuf {
        entry(folder, number).with_extension("cwasm.abcd1234.partial")
    }

    fn plant(path: &Path, bytes: usize, age: Duration) {
        fs::write(path, vec![0; bytes]).unwrap();
        let then = SystemTime::now() - age;
        fs::File::open(path).unwrap().set_times(fs::FileTimes::new().set_accessed(then).set_modified(then)).unwrap();
    }

    #[test]
    fn the_least_recently_used_entry_makes_room_whichever_version_wrote_it() {
        let (_dir, folder) = folder();
        for number in 1..=3 {
            plant(&entry(&folder, number), 300, HOUR * (10 - number as u32));
        }
        mark_used(&entry(&folder, 1));
        folder.store(&entry(&folder, 4), &[&[0; 300]]).unwrap();
        assert_eq!([1, 2, 3, 4].map(|number| entry(&folder, number).exists()), [true, false, true, true]);
    }

    #[test]
    fn an_entry_that_could_never_fit_is_refused_and_evicts_nothing() {
        let (_dir, folder) = folder();
        plant(&entry(&folder, 1), 300, HOUR);
        let error = folder.store(&entry(&folder, 2), &[&[0; 901]]).unwrap_err();
        assert_eq!(error.to_string(), "it has no room for 901 bytes within its size of 1000 bytes");
        assert_eq!(folder.prune().unwrap(), 300);
    }

    #[test]
    fn an_abandoned_write_is_removed_and_one_under_way_keeps_its_room() {
        let (_dir, folder) = folder();
        plant(&partial(&folder, 1), 10, HOUR);
        plant(&partial(&folder, 2), 800, Duration::ZERO);
        assert!(folder.store(&entry(&folder, 3), &[&[0; 300]]).is_err());
        let left: Vec<_> = fs::read_dir(&folder.path).unwrap().map(|file| file.unwrap().path()).collect();
        assert_eq!(left, [partial(&folder, 2)]);
    }

    #[test]
    fn files_that_are_not_the_caches_own_are_neither_counted_nor_removed() {
        let (_dir, folder) = folder();
        let precompiled = format!("sha256-{:064x}.cwasm", 1);
        for name in ["notes.txt", "mine.cwasm", ".tmpAbc123", "mine.abcd1234.partial", &precompiled] {
            plant(&folder.path.join(name), 2000, HOUR);
        }
        fs::create_dir(entry(&folder, 2)).unwrap();
        std::os::unix::fs::symlink("notes.txt", entry(&folder, 3)).unwrap();
        assert_eq!(CacheFolder { max_bytes: 0, ..folder.clone() }.prune().unwrap(), 0);
        assert_eq!(fs::read_dir(&folder.path).unwrap().count(), 7);
    }

    #[test]
    fn writers_that_share_the_folder_leave_whole_entries_within_its_size() {
        let (_dir, folder) = folder();
        std::thread::scope(|scope| {
            for writer in 0..3 {
                let folder = &folder;
                scope.spawn(move || {
                    for number in 0..200 {
                        folder.store(&entry(folder, writer * 1000 + number), &[&[1; 60], &[1; 40]]).unwrap();
                    }
                });
            }
        });
        let left: Vec<_> = fs::read_dir(&folder.path).unwrap().map(|file| file.unwrap().path()).collect();
        assert!((1..=9).contains(&left.len()), "{left:?}");
        assert!(left.iter().all(|path| fs::read(path).unwrap() == [1; 100]));
    }
}
