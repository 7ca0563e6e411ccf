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
mod output;
mod wasi;

use std::path::PathBuf;
use std::sync::Arc;

use wasmtime::component::Linker;
use wasmtime::{Config, Engine};

pub use crate::adapter::abi;
use crate::code_cache::CodeCache;
use crate::compile::Compiler;
pub use crate::compile::{COMPILE_COMMAND, compile_stdin};
use crate::epoch::Ticker;
pub use crate::guest::{Guest, Stopped};
pub use crate::host::{Host, async_trait};
pub use crate::limits::Limits;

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

fn new_engine() -> wasmtime::Result<Engine> {
    // The host's calls run on the guest's stack, and overflowing it would end the process. Unused pages cost nothing.
    Engine::new(Config::new().epoch_interruption(true).async_stack_size(8 << 20))
}

pub struct Sandbox {
    linker: Linker<guest::State>,
    cache: Arc<CodeCache>,
    compiler: Compiler,
    ticker: Arc<Ticker>,
}

impl Sandbox {
    /// `compiler` is a program that calls [`compile_stdin`] when its one argument is [`COMPILE_COMMAND`].
    /// Whoever can write to `cache_dir` can run native code in this process.
    pub fn new(compiler: PathBuf, cache_dir: PathBuf) -> wasmtime::Result<Self> {
        let engine = new_engine()?;
        Ok(Self {
            linker: adapter::linker(&engine)?,
            cache: Arc::new(CodeCache::new(engine.clone(), cache_dir)),
            compiler: Compiler::new(compiler),
            ticker: Arc::new(Ticker::start(engine)?),
        })
    }

    /// Compiles `wasm`, unless the cache has it, and links it against the WIT.
    pub async fn load(&self, wasm: &[u8]) -> Result<Guest, LoadError> {
        check_header(wasm)?;
        let digest = digest(wasm);
        let component = match self.cache.load(&digest).await {
            Some(component) => component,
            None => self.cache.admit(&digest, self.compiler.compile(wasm).await?).await?,
        };
        let guest =
            self.linker.instantiate_pre(&component).and_then(|linked| Guest::new(linked, self.ticker.clone(), digest));
        guest.map_err(|error| LoadError::OtherWorld(format!("{error:#}")))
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
