//! Components that the user names on the command line.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use wasmfleet_clusters::text::suggestion;
use wasmfleet_engine::api::{self, Source};
use wasmfleet_engine::{Description, describe};
use wasmfleet_registry::{Registry, parse_reference};
use wasmfleet_sandbox::{CacheFolder, Guest, LARGEST_COMPONENT, Machine, Sandbox};

use crate::bundle;
use crate::config::Config;
use crate::progress::Step;
use crate::project::Project;
use crate::registries::{self, Registries};

pub fn sandbox() -> Result<Sandbox> {
    sandbox_on(CacheFolder::at(default_cache_dir()), Machine::default())
}

pub fn default_cache_dir() -> PathBuf {
    wasmfleet_local::cache_dir().join("compiled")
}

pub fn sandbox_on(cache: CacheFolder, machine: Machine) -> Result<Sandbox> {
    // This link keeps working when an upgrade replaces the file.
    let running = Path::new("/proc/self/exe");
    let compiler = if running.exists() { running.into() } else { std::env::current_exe()? };
    Sandbox::new(compiler, cache, machine).map_err(|error| anyhow!("{error:#}"))
}

pub struct Component {
    /// What the user called it.
    pub label: String,
    pub wasm: Vec<u8>,
    /// How a Module names this very code.
    pub source: Source,
}

impl Component {
    /// An `oci://` reference, a project, a file, or where there is none of that name, a builtin module.
    pub async fn find(name: &Path, registries: &Registries) -> Result<Self> {
        if let Some(reference) = name.to_str().filter(|name| name.starts_with("oci://")) {
            return Self::pull(reference, registries).await.with_context(|| format!("cannot pull {reference}"));
        }
        match bundle::builtins(true)
            .iter()
            .find(|builtin| Path::new(builtin.name) == name && !name.is_file() && !Project::is_in(name))
        {
            Some(builtin) => Ok(Self {
                label: builtin.name.into(),
                wasm: builtin.wasm.into(),
                source: Source::Builtin(builtin.name.into()),
            }),
            None if name.is_dir() => Self::read(&Project::built(name).await?),
            None if !name.exists() && name.extension().is_none() => {
                let builtins: Vec<_> = bundle::builtins(true).iter().map(|builtin| builtin.name).collect();
                let similar = suggestion(&name.to_string_lossy(), &builtins);
                let hint =
                    if similar.is_empty() { format!("; the builtins are {}", builtins.join(", ")) } else { similar };
                bail!("there is no file or builtin {}{hint}", name.display())
            }
            None => Self::read(name),
        }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let mut wasm = Vec::new();
        let read =
            std::fs::File::open(path).and_then(|file| file.take(LARGEST_COMPONENT as u64 + 1).read_to_end(&mut wasm));
        read.with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self {
            label: path.display().to_string(),
            source: Source::Stored { digest: wasmfleet_sandbox::digest(&wasm) },
            wasm,
        })
    }

    /// The source gets the digest too, so that the host runs what was checked here even if the tag moves.
    async fn pull(label: &str, registries: &Registries) -> Result<Self> {
        let reference = parse_reference(label)?;
        let registry =
            Registry::to_pull(&reference, registries::credentials(&reference)?, &registries.for_user()?).await?;
        let proof = registry.manifest().await?;
        let named = label.trim_start_matches("oci://").split('@').next().unwrap_or_default();
        let source = Source::Oci { reference: format!("{named}@{}", proof.manifest_digest()), pull_secret: None };
        Ok(Self { label: label.into(), wasm: registry.code(&proof, LARGEST_COMPONENT).await?, source })
    }

    pub async fn load(&self) -> Result<Guest> {
        let _step = Step::begin(&format!("Compiling {}", self.label));
        sandbox()?.load(&self.wasm).await.with_context(|| format!("cannot load {}", self.label))
    }

    /// Compiles it and has it check `config`, as a host would.
    pub async fn describe(&self, config: &Config, limits: &api::Limits) -> Result<Description> {
        let description = describe(&self.load().await?, &config.values, limits.per_call()?).await;
        description.map_err(|error| config.blame(error.context(self.label.clone())))
    }
}
