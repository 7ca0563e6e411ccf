//! Compiles components and runs each call in a fresh instance, within limits.
//!
//! This crate knows no Kubernetes client: whatever a guest asks for goes to a [`Host`].

mod adapter;
mod blocking;
mod cache_folder;
mod compile;
mod epoch;
mod guest;
mod host;
mod http;
mod limits;
mod linked;
mod machine;
mod native;
mod output;
mod pool;
mod renewal;
mod sizes;
mod wasi;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use wasmtime::{Config, Engine};

pub use crate::adapter::abi;
pub use crate::cache_folder::{CacheFolder, DEFAULT_CACHE_BYTES};
use crate::compile::Compiler;
pub use crate::compile::{COMPILE_COMMAND, compile_stdin};
use crate::epoch::Ticker;
pub use crate::guest::{Guest, Stopped};
pub use crate::host::{Host, async_trait};
pub use crate::http::{Headers, HttpBody, HttpRequest, HttpResponse, Withheld, headers_of};
pub use crate::limits::Limits;
use crate::limits::{Share, SharedMemory};
pub use crate::machine::{Machine, cgroup_memory};
use crate::native::allocator;
use crate::native::code_cache::{self, CodeCache};
use crate::renewal::Renewal;
pub use crate::sizes::{Pauses, measure_json};

/// The largest component that is loaded.
pub const LARGEST_COMPONENT: usize = 128 << 20;

/// Why a file cannot be run.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("it is not a WebAssembly component: {0}")]
    NotAComponent(&'static str),
    #[error("it has {0} bytes, and a component may have {LARGEST_COMPONENT}")]
    TooLarge(usize),
    #[error("it does not compile: {0}")]
    Invalid(String),
    #[error("it is not built for a world of wasmfleet:guest@0.1.0: {0}")]
    OtherWorld(String),
    #[error("compiling it has run out of memory, {0}")]
    OutOfMemory(String),
    /// The only case that says nothing about the file, so that another try may work.
    #[error("the compiler failed: {0}")]
    Compiler(String),
}

/// `sha256:` and the hash of `bytes`, as in OCI.
pub fn digest(bytes: &[u8]) -> String {
    format!("sha256:{:x}", <sha2::Sha256 as sha2::Digest>::digest(bytes))
}

fn config() -> Config {
    let mut config = Config::new();
    // The host's calls run on the guest's stack, and overflowing it would end the process. Unused pages cost nothing.
    config.epoch_interruption(true).max_wasm_stack(512 << 10).async_stack_size(8 << 20);
    // No backtrace is ever shown, and what they need is a third of a module's memory.
    config.wasm_backtrace_max_frames(None).generate_address_map(false).native_unwind_info(false).debug_symbols(false);
    machine::fit_address_space(&mut config);
    config
}

/// Compiles for every CPU of this architecture, into a folder for [`Machine::precompiled`]. It trusts `wasm` not to
/// take for ever.
pub fn precompile(wasm: &[u8], dir: &Path) -> wasmtime::Result<()> {
    let engine = Engine::new(config().target(&format!("{}-unknown-linux-gnu", std::env::consts::ARCH))?)?;
    Ok(code_cache::store_precompiled(dir, &digest(wasm), &engine.precompile_component(wasm)?)?)
}

pub struct Sandbox {
    renewal: Renewal,
    cache: CodeCache,
    compiler: Compiler,
    ticker: Arc<Ticker>,
    memory: Arc<SharedMemory>,
    /// By digest, so that one component is not compiled twice at once.
    loading: parking_lot::Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>,
    compilations: AtomicU64,
}

impl Sandbox {
    /// `compiler` is a program that calls [`compile_stdin`] when its one argument is [`COMPILE_COMMAND`].
    pub fn new(compiler: PathBuf, cache: CacheFolder, machine: Machine) -> wasmtime::Result<Self> {
        allocator::tune();
        let ticker = Arc::new(Ticker::start()?);
        let renewal = Renewal::new(machine.clone(), ticker.clone())?;
        Ok(Self {
            compiler: Compiler::new(compiler, &machine),
            memory: Arc::new(SharedMemory::new(machine.memory_for_guests())),
            cache: CodeCache::new(&renewal.engines().all()[0], cache, machine.precompiled),
            loading: Default::default(),
            compilations: AtomicU64::new(0),
            ticker,
            renewal,
        })
    }

    /// Compiles `wasm`, unless the cache has it, and links it against the WIT.
    pub async fn load(&self, wasm: &[u8]) -> Result<Guest, LoadError> {
        self.load_as(digest(wasm), wasm).await
    }

    /// As [`Self::load`], for a component whose [`digest`] is known. If the cache has it, `wasm` is not read.
    pub async fn load_as(&self, digest: String, wasm: &[u8]) -> Result<Guest, LoadError> {
        let _alone = self.lock_for(&digest).lock_owned().await;
        let mut engines = self.renewal.engines();
        let component = match self.cache.load(&digest, engines.all()).await {
            Some(component) => component,
            None => {
                // Compiling can take minutes, and must not keep a pool alive that is replaced meanwhile.
                drop(engines);
                check_header(wasm)?;
                self.compiler.admit(&digest, wasm)?;
                self.compilations.fetch_add(1, Ordering::Relaxed);
                let code = self.compiler.compile(&digest, wasm).await?;
                engines = self.renewal.engines();
                self.cache.admit(&digest, code, engines.all()).await?
            }
        };
        let current =
            self.renewal.keep(&component, engines).map_err(|error| LoadError::OtherWorld(format!("{error:#}")))?;
        Ok(Guest { current, ticker: self.ticker.clone(), memory: Arc::new(Share::of(self.memory.clone())), digest })
    }

    /// Gives the system back what the process's allocator holds free, and the pool's memory once three calls of this in
    /// a row have found a burst to be over. It is meant to be called at a steady pace, and it blocks.
    pub fn release_idle_memory(&self) {
        if let Err(cause) = self.renewal.end_period() {
            tracing::warn!(cause = format!("{cause:#}"), "cannot free the pool of instances");
        }
        allocator::trim();
    }

    pub fn compilations(&self) -> u64 {
        self.compilations.load(Ordering::Relaxed)
    }

    fn lock_for(&self, digest: &str) -> Arc<tokio::sync::Mutex<()>> {
        let mut locks = self.loading.lock();
        locks.retain(|_, lock| lock.strong_count() > 0);
        let lock = locks.get(digest).and_then(Weak::upgrade).unwrap_or_default();
        locks.insert(digest.into(), Arc::downgrade(&lock));
        lock
    }
}

/// Besides giving better messages than the compiler, this keeps precompiled code from ever getting further.
fn check_header(wasm: &[u8]) -> Result<(), LoadError> {
    match wasm {
        _ if wasm.len() > LARGEST_COMPONENT => Err(LoadError::TooLarge(wasm.len())),
        [0, b'a', b's', b'm', _, _, 1, 0, ..] => Ok(()),
        [0, b'a', b's', b'm', 1, 0, 0, 0, ..] => {
            Err(LoadError::NotAComponent("it is a core module, which `wasm-tools component new` can wrap into one"))
        }
        [] => Err(LoadError::NotAComponent("it is empty")),
        _ => Err(LoadError::NotAComponent("it does not begin with the WebAssembly header")),
    }
}
