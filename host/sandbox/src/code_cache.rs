//! Native code on disk, keyed by the component's digest and the engine's settings. The project's only `unsafe` is here.
//!
//! An entry is the code followed by its SHA-256. It is written under another name and renamed, so hosts can share a
//! folder. Whatever is wrong with an entry or the folder, the result is a miss.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sha2::{Digest, Sha256};
use wasmtime::Engine;
use wasmtime::component::Component;

use crate::LoadError;
use crate::compile::NativeCode;

const CHECKSUM_BYTES: usize = 32;

pub(crate) struct CodeCache {
    /// With the same settings for code. The first that accepts a component gets it.
    engines: Vec<Engine>,
    dir: PathBuf,
    precompiled: Option<PathBuf>,
    settings: u64,
}

impl CodeCache {
    pub fn new(engines: Vec<Engine>, dir: PathBuf, precompiled: Option<PathBuf>) -> Self {
        let mut settings = DefaultHasher::new();
        engines[0].precompile_compatibility_hash().hash(&mut settings);
        Self { engines, dir, precompiled, settings: settings.finish() }
    }

    fn path(&self, digest: &str) -> PathBuf {
        self.dir.join(format!("{}-{:016x}.cwasm", digest.replace(':', "-"), self.settings))
    }

    pub async fn load(self: &Arc<Self>, digest: &str) -> Option<Component> {
        let precompiled = self.precompiled.as_ref().map(|dir| precompiled_path(dir, digest));
        let (cache, mut paths) = (self.clone(), std::iter::once(self.path(digest)).chain(precompiled));
        let load = move |path: PathBuf| {
            let entry = read_if_ours(&path)?;
            let (code, checksum) = entry.split_at_checked(entry.len().checked_sub(CHECKSUM_BYTES)?)?;
            (Sha256::digest(code)[..] == *checksum).then(|| cache.deserialize(code).ok())?
        };
        tokio::task::spawn_blocking(move || paths.find_map(load)).await.ok()?
    }

    /// Loads freshly compiled code, and keeps it for next time if the folder allows.
    pub async fn admit(self: &Arc<Self>, digest: &str, code: NativeCode) -> Result<Component, LoadError> {
        let (cache, path) = (self.clone(), self.path(digest));
        let admit = move || {
            if let Err(cause) = store(&cache.dir, &path, code.bytes(), 0o700) {
                tracing::warn!(dir = %cache.dir.display(), %cause, "cannot write to the compile cache");
            }
            cache.deserialize(code.bytes()).map_err(|error| format!("{error:#}"))
        };
        let admitted = tokio::task::spawn_blocking(admit).await.map_err(|error| error.to_string());
        admitted.flatten().map_err(LoadError::Compiler)
    }

    fn deserialize(&self, code: &[u8]) -> wasmtime::Result<Component> {
        let first = deserialize(&self.engines[0], code);
        self.engines[1..].iter().fold(first, |loaded, engine| loaded.or_else(|_| deserialize(engine, code)))
    }
}

/// The same code in another engine.
pub(crate) fn copy(component: &Component, engine: &Engine) -> wasmtime::Result<Component> {
    deserialize(engine, &component.serialize()?)
}

#[expect(unsafe_code, reason = "wasmtime runs precompiled code without checking it")]
fn deserialize(engine: &Engine, code: &[u8]) -> wasmtime::Result<Component> {
    // SAFETY: `code` must be the unchanged output of wasmtime's compiler. It is a `NativeCode`, which only our own child
    // process makes; or the code of a loaded component; or an entry that we wrote, here or in `precompile`: its
    // checksum matches, and only this user or root can have written the file. Bytes from a module's source reach none
    // of them. The code is copied, so a later change to the file has no effect, and wasmtime itself refuses code from
    // other engine settings.
    unsafe { Component::deserialize(engine, code) }
}

fn store(dir: &Path, path: &Path, code: &[u8], dir_mode: u32) -> std::io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(dir_mode).create(dir)?;
    let mut file = tempfile::NamedTempFile::new_in(dir)?;
    file.write_all(code)?;
    file.write_all(&Sha256::digest(code))?;
    file.persist(path)?.set_permissions(fs::Permissions::from_mode(dir_mode & 0o666))
}

/// With no settings in its name, since it is for any CPU.
fn precompiled_path(dir: &Path, digest: &str) -> PathBuf {
    dir.join(format!("{}.cwasm", digest.replace(':', "-")))
}

pub(crate) fn store_precompiled(dir: &Path, digest: &str, code: &[u8]) -> std::io::Result<()> {
    store(dir, &precompiled_path(dir, digest), code, 0o755)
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
