//! Native code on disk, keyed by the component's digest and the engine's settings.
//!
//! An entry is the code followed by its SHA-256. It is written under another name and renamed, so hosts can share a
//! folder. Whatever is wrong with an entry or the folder, the result is a miss.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use wasmtime::Engine;
use wasmtime::component::Component;

use crate::LoadError;
use crate::cache_folder::{CacheFolder, mark_used};
use crate::compile::NativeCode;

const CHECKSUM_BYTES: usize = 32;

pub(crate) struct CodeCache {
    folder: CacheFolder,
    precompiled: Option<PathBuf>,
    settings: u64,
}

impl CodeCache {
    /// Every engine that it is later given has the same settings for code as this one.
    pub fn new(engine: &Engine, folder: CacheFolder, precompiled: Option<PathBuf>) -> Self {
        let mut settings = DefaultHasher::new();
        engine.precompile_compatibility_hash().hash(&mut settings);
        // The size may have been lowered. If the folder is unusable, the first write says so.
        let _unusable = folder.prune();
        Self { folder, precompiled, settings: settings.finish() }
    }

    pub async fn load(&self, digest: &str, engines: Vec<Engine>) -> Option<Component> {
        let entry = self.folder.entry(digest, self.settings);
        let precompiled = self.precompiled.as_ref().map(|dir| precompiled_path(dir, digest));
        let load = move || {
            let Some(component) = load_file(&entry, &engines) else { return load_file(&precompiled?, &engines) };
            mark_used(&entry);
            Some(component)
        };
        tokio::task::spawn_blocking(load).await.ok()?
    }

    /// Loads freshly compiled code, and keeps it for next time if the folder allows.
    pub async fn admit(&self, digest: &str, code: NativeCode, engines: Vec<Engine>) -> Result<Component, LoadError> {
        let folder = self.folder.clone();
        let entry = self.folder.entry(digest, self.settings);
        let admit = move || {
            if let Err(cause) = folder.store(&entry, &[code.bytes(), &Sha256::digest(code.bytes())]) {
                tracing::warn!(dir = %folder.path.display(), %cause, "cannot write to the compile cache");
            }
            deserialize_in_first(&engines, code.bytes()).map_err(|error| format!("{error:#}"))
        };
        let admitted = tokio::task::spawn_blocking(admit).await.map_err(|error| error.to_string());
        admitted.flatten().map_err(LoadError::Compiler)
    }
}

fn load_file(path: &Path, engines: &[Engine]) -> Option<Component> {
    let entry = read_if_ours(path)?;
    let (code, checksum) = entry.split_at_checked(entry.len().checked_sub(CHECKSUM_BYTES)?)?;
    if Sha256::digest(code)[..] != *checksum {
        return None;
    }
    deserialize_in_first(engines, code).ok()
}

/// The same code in the first of `engines` that accepts it.
pub(crate) fn copy(component: &Component, engines: &[Engine]) -> wasmtime::Result<Component> {
    deserialize_in_first(engines, &component.serialize()?)
}

fn deserialize_in_first(engines: &[Engine], code: &[u8]) -> wasmtime::Result<Component> {
    let first = deserialize(&engines[0], code);
    engines[1..].iter().fold(first, |loaded, engine| loaded.or_else(|_| deserialize(engine, code)))
}

#[expect(unsafe_code, reason = "wasmtime runs precompiled code without checking it")]
fn deserialize(engine: &Engine, code: &[u8]) -> wasmtime::Result<Component> {
    // SAFETY: `code` must be the unchanged output of wasmtime's compiler. It is a `NativeCode`, which only our own
    // child process makes; or the code of a loaded component; or an entry that we wrote, here or in `precompile`: its
    // checksum matches, and only this user or root can have written the file. Bytes from a module's source reach none
    // of them. The code is copied, so a later change to the file has no effect, and wasmtime itself refuses code from
    // other engine settings.
    unsafe { Component::deserialize(engine, code) }
}

/// The name has no settings hash, since the code is for any CPU.
fn precompiled_path(dir: &Path, digest: &str) -> PathBuf {
    dir.join(format!("{}.cwasm", digest.replace(':', "-")))
}

pub(crate) fn store_precompiled(dir: &Path, digest: &str, code: &[u8]) -> std::io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o755).create(dir)?;
    let mut file = tempfile::NamedTempFile::new_in(dir)?;
    file.write_all(code)?;
    file.write_all(&Sha256::digest(code))?;
    file.persist(precompiled_path(dir, digest))?.set_permissions(fs::Permissions::from_mode(0o644))
}

fn read_if_ours(path: &Path) -> Option<Vec<u8>> {
    let mut file = fs::File::open(path).ok()?;
    let metadata = file.metadata().ok()?;
    let trusted_owner = [0, rustix::process::geteuid().as_raw()].contains(&metadata.uid());
    let mut entry = Vec::new();
    (trusted_owner && metadata.mode() & 0o022 == 0)
        .then(|| std::io::Read::read_to_end(&mut file, &mut entry).ok())??;
    Some(entry)
}
