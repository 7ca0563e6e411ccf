//! Native code on disk, keyed by the component's digest and the engine's settings. The project's only `unsafe` is here.
//!
//! An entry is the code followed by its SHA-256. It is written under another name and renamed, so hosts can share a
//! folder. Whatever is wrong with an entry or the folder, the result is a miss.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sha2::{Digest, Sha256};
use wasmtime::Engine;
use wasmtime::component::Component;

use crate::LoadError;
use crate::compile::NativeCode;

const CHECKSUM_BYTES: usize = 32;

pub(crate) struct CodeCache {
    engine: Engine,
    dir: PathBuf,
    settings: u64,
}

impl CodeCache {
    pub fn new(engine: Engine, dir: PathBuf) -> Self {
        let mut settings = DefaultHasher::new();
        engine.precompile_compatibility_hash().hash(&mut settings);
        Self { engine, dir, settings: settings.finish() }
    }

    fn path(&self, digest: &str) -> PathBuf {
        self.dir.join(format!("{}-{:016x}.cwasm", digest.replace(':', "-"), self.settings))
    }

    pub async fn load(self: &Arc<Self>, digest: &str) -> Option<Component> {
        let (cache, path) = (self.clone(), self.path(digest));
        let load = move || {
            let entry = read_if_ours(&path)?;
            let (code, checksum) = entry.split_at_checked(entry.len().checked_sub(CHECKSUM_BYTES)?)?;
            (Sha256::digest(code)[..] == *checksum).then(|| cache.deserialize(code).ok())?
        };
        tokio::task::spawn_blocking(load).await.ok()?
    }

    /// Loads freshly compiled code, and keeps it for next time if the folder allows.
    pub async fn admit(self: &Arc<Self>, digest: &str, code: NativeCode) -> Result<Component, LoadError> {
        let (cache, path) = (self.clone(), self.path(digest));
        let admit = move || {
            if let Err(cause) = cache.store(&path, code.bytes()) {
                tracing::warn!(dir = %cache.dir.display(), %cause, "cannot write to the compile cache");
            }
            cache.deserialize(code.bytes()).map_err(|error| format!("{error:#}"))
        };
        let admitted = tokio::task::spawn_blocking(admit).await.map_err(|error| error.to_string());
        admitted.flatten().map_err(LoadError::Compiler)
    }

    fn store(&self, path: &Path, code: &[u8]) -> std::io::Result<()> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.dir)?;
        let mut file = tempfile::NamedTempFile::new_in(&self.dir)?;
        file.write_all(code)?;
        file.write_all(&Sha256::digest(code))?;
        file.persist(path)?;
        Ok(())
    }

    #[expect(unsafe_code, reason = "wasmtime runs precompiled code without checking it")]
    fn deserialize(&self, code: &[u8]) -> wasmtime::Result<Component> {
        // SAFETY: `code` must be the unchanged output of wasmtime's compiler. It is either a `NativeCode`, which only
        // our own child process makes, or a cache entry that we wrote from one: its checksum matches, and only this
        // user or root can have written the file. Bytes from a module's source reach neither. The code is copied, so
        // a later change to the file has no effect, and wasmtime itself refuses code from other engine settings.
        unsafe { Component::deserialize(&self.engine, code) }
    }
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
