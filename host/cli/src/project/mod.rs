//! A guest's source folder, and building it with its language's own toolchain.

mod controller_gen;
mod go;
mod go_jumps;
mod rust;
mod sdk_copy;
mod snapshot;
pub mod template;
mod toolchain;
mod wrap;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Instant, SystemTime};

use anyhow::{Context, Result, bail};
use clap::ValueEnum;

use self::rust::RustTarget;
pub use self::sdk_copy::SdkCopy;
use self::toolchain::{NODE, PYTHON};

pub const OUTPUT: &str = "module.wasm";
/// For whatever else a build makes.
const SCRATCH: &str = ".wasmfleet";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Language {
    Rust,
    Go,
    #[value(alias = "py")]
    Python,
    #[value(alias = "javascript")]
    Js,
}

impl Language {
    fn marker(self) -> &'static str {
        match self {
            Self::Rust => "Cargo.toml",
            Self::Go => "go.mod",
            Self::Python => "pyproject.toml",
            Self::Js => "package.json",
        }
    }

    fn of(dir: &Path) -> Option<Self> {
        Self::value_variants().iter().copied().find(|language| dir.join(language.marker()).is_file())
    }
}

#[derive(Clone, Copy, Default, clap::Args)]
pub struct BuildOptions {
    /// For Rust. The default is the first of these that is installed
    #[arg(long)]
    target: Option<RustTarget>,
    /// For Go. Initialise the guest in every call, instead of once in the build
    #[arg(long)]
    no_snapshot: bool,
}

pub struct Project {
    dir: PathBuf,
    language: Language,
}

impl Project {
    pub fn is_in(dir: &Path) -> bool {
        Language::of(dir).is_some() || dir.join(OUTPUT).is_file()
    }

    pub fn open(dir: &Path) -> Result<Self> {
        let Some(language) = Language::of(dir) else {
            let markers: Vec<_> = Language::value_variants().iter().map(|language| language.marker()).collect();
            bail!("{} is no project: it has none of {}; `wasmfleet new` makes one", dir.display(), markers.join(", "));
        };
        Ok(Self { dir: dir.into(), language })
    }

    /// The folder's component, which is built first if it is missing or older than its source.
    pub async fn built(dir: &Path) -> Result<PathBuf> {
        let output = dir.join(OUTPUT);
        let built = output.metadata().and_then(|metadata| metadata.modified()).ok();
        let is_source = |path: &Path| {
            let name = path.strip_prefix(dir).unwrap_or(path);
            !name.starts_with("cases")
                && name.with_extension("") != Path::new("module")
                && name.extension().is_none_or(|extension| extension != "md")
        };
        let edited = files(dir).into_iter().filter(|(path, _)| is_source(path)).map(|(_, edited)| edited).max();
        if built.is_none() || (Language::of(dir).is_some() && edited > built) {
            Self::open(dir)?.build(BuildOptions::default()).await?;
        }
        Ok(output)
    }

    /// A build that fails leaves the last component as it was.
    pub async fn build(&self, BuildOptions { target, no_snapshot }: BuildOptions) -> Result<()> {
        let began = Instant::now();
        let output = self.dir.join(OUTPUT);
        let wasm = match self.language {
            _ if no_snapshot && self.language != Language::Go => bail!("--no-snapshot is for Go"),
            Language::Rust => Some(rust::build(&self.dir, target).await?),
            _ if target.is_some() => bail!("--target is for Rust"),
            Language::Go => {
                controller_gen::run(&self.dir).await?;
                Some(go::build(&self.dir, no_snapshot).await?)
            }
            // These two SDKs carry their own steps, with the versions of the tools that they are made for.
            Language::Python => PYTHON.run_script(&self.dir, "sdk/build.py").await.map(|()| None)?,
            Language::Js => NODE.run_script(&self.dir, "sdk/build.js").await.map(|()| None)?,
        };
        if let Some(wasm) = wasm {
            let unfinished = self.dir.join(SCRATCH).join(OUTPUT);
            let write =
                std::fs::create_dir_all(self.dir.join(SCRATCH)).and_then(|()| std::fs::write(&unfinished, wasm));
            write
                .and_then(|()| std::fs::rename(unfinished, &output))
                .with_context(|| format!("cannot write {}", output.display()))?;
        }
        let size = output.metadata().with_context(|| format!("the build left no {}", output.display()))?.len();
        let shown = output.strip_prefix(".").unwrap_or(&output).display();
        eprintln!("Built {shown} ({} KiB) in {:.1?}", size.div_ceil(1024), began.elapsed());
        Ok(())
    }
}

/// What a person may have edited in this folder, and when.
pub fn files(dir: &Path) -> BTreeMap<PathBuf, SystemTime> {
    const MAX_DEPTH: usize = 16;
    const MADE_BY_TOOLS: [&str; 6] =
        ["target", "node_modules", "__pycache__", "venv", "Cargo.lock", "package-lock.json"];
    let is_theirs = |name: &str| !name.starts_with('.') && !name.ends_with('~') && !MADE_BY_TOOLS.contains(&name);
    let mut found = BTreeMap::new();
    let mut folders = vec![(dir.to_owned(), 0)];
    while let Some((folder, depth)) = folders.pop() {
        let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
        for path in entries.filter(|entry| is_theirs(&entry.file_name().to_string_lossy())).map(|entry| entry.path()) {
            match path.metadata() {
                Ok(metadata) if metadata.is_dir() => {
                    if depth < MAX_DEPTH {
                        folders.push((path, depth + 1));
                    }
                }
                Ok(metadata) => found.extend(metadata.modified().ok().map(|edited| (path, edited))),
                Err(_gone_or_a_broken_link) => {}
            }
        }
    }
    found
}
