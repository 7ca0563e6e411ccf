//! Compiles components and runs each call in a fresh instance, within limits.
//!
//! This crate knows no Kubernetes client: whatever a guest asks for goes to a [`Host`].

mod adapter;
mod code_cache;
mod compile;
mod epoch;
mod guest;
mod host;
mod limits;
mod linked;
mod machine;
mod output;
mod pool;
mod sizes;
mod wasi;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use wasmtime::{Config, Engine};

pub use crate::adapter::abi;
use crate::code_cache::CodeCache;
use crate::compile::Compiler;
pub use crate::compile::{COMPILE_COMMAND, compile_stdin};
use crate::epoch::Ticker;
pub use crate::guest::{Guest, Stopped};
pub use crate::host::{Host, async_trait};
pub use crate::limits::Limits;
use crate::limits::SharedMemory;
use crate::linked::{Engines, Loaded};
pub use crate::machine::{Machine, cgroup_memory};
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
    engines: Arc<Engines>,
    cache: Arc<CodeCache>,
    compiler: Compiler,
    ticker: Arc<Ticker>,
    memory: Arc<SharedMemory>,
    /// By digest, so that one component is not compiled twice at once.
    loading: parking_lot::Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>,
    compilations: AtomicU64,
}

impl Sandbox {
    /// `compiler` is a program that calls [`compile_stdin`] when its one argument is [`COMPILE_COMMAND`].
    /// Whoever can write to `cache_dir` can run native code in this process.
    pub fn new(compiler: PathBuf, cache_dir: PathBuf, machine: Machine) -> wasmtime::Result<Self> {
        let engines = Arc::new(Engines::new(&machine)?);
        Ok(Self {
            compiler: Compiler::new(compiler, &machine),
            memory: Arc::new(SharedMemory::new(machine.memory_for_guests())),
            cache: Arc::new(CodeCache::new(engines.all(), cache_dir, machine.precompiled)),
            loading: Default::default(),
            compilations: AtomicU64::new(0),
            ticker: Arc::new(Ticker::start(engines.all())?),
            engines,
        })
    }

    /// Compiles `wasm`, unless the cache has it, and links it against the WIT.
    pub async fn load(&self, wasm: &[u8]) -> Result<Guest, LoadError> {
        check_header(wasm)?;
        let digest = digest(wasm);
        let _alone = self.lock_for(&digest).lock_owned().await;
        let component = match self.cache.load(&digest).await {
            Some(component) => component,
            None => {
                self.compilations.fetch_add(1, Ordering::Relaxed);
                self.cache.admit(&digest, self.compiler.compile(wasm).await?).await?
            }
        };
        let loaded = Loaded::new(&component, self.engines.clone());
        let loaded = Arc::new(loaded.map_err(|error| LoadError::OtherWorld(format!("{error:#}")))?);
        Ok(Guest { loaded, ticker: self.ticker.clone(), memory: self.memory.clone(), digest })
    }

    /// Whether so many calls are under way that more had better wait.
    pub fn is_crowded(&self) -> bool {
        self.memory.is_crowded()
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
