//! Components that the user names on the command line.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use serde_json::{Map, Value};
use wasmfleet_engine::{Description, api, describe};
use wasmfleet_sandbox::{LARGEST_COMPONENT, Sandbox};

use crate::bundle::BUILTINS;

pub fn sandbox(cache_dir: Option<PathBuf>) -> Result<Sandbox> {
    // This link keeps working when an upgrade replaces the file.
    let running = Path::new("/proc/self/exe");
    let compiler = if running.exists() { running.into() } else { std::env::current_exe()? };
    Sandbox::new(compiler, cache_dir.unwrap_or_else(|| wasmfleet_local::cache_dir().join("compiled")))
        .map_err(|error| anyhow!("{error:#}"))
}

pub struct Component {
    /// What the user called it.
    pub label: String,
    pub wasm: Vec<u8>,
}

impl Component {
    pub fn read(path: &Path) -> Result<Self> {
        let mut wasm = Vec::new();
        let read =
            std::fs::File::open(path).and_then(|file| file.take(LARGEST_COMPONENT as u64 + 1).read_to_end(&mut wasm));
        read.with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self { label: path.display().to_string(), wasm })
    }

    /// A file, or where there is none of that name, a builtin module.
    pub fn read_or_builtin(path: &Path) -> Result<Self> {
        match BUILTINS.iter().find(|builtin| Path::new(builtin.name) == path && !path.is_file()) {
            Some(builtin) => Ok(Self { label: builtin.name.into(), wasm: builtin.wasm.into() }),
            None => Self::read(path),
        }
    }

    /// Compiles it and has it check `config`, as a host would.
    pub async fn describe(&self, config: &Map<String, Value>, limits: &api::Limits) -> Result<Description> {
        let guest = sandbox(None)?.load(&self.wasm).await.with_context(|| format!("cannot load {}", self.label))?;
        describe(&guest, config, limits.per_pass()?).await.with_context(|| self.label.clone())
    }
}
