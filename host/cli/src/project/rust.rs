use std::path::Path;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::toolchain::{CARGO, RUSTC};
use super::wrap;

/// A reconcile that fits in the initial heap need not grow its memory.
const INITIAL_HEAP: &str = "-Clink-arg=--initial-heap=65536";
/// With it, a struct is copied inline. Without it, most copies are calls to the host.
const SIMD: &str = "-Ctarget-feature=+simd128";

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum RustTarget {
    #[value(name = "wasm32-unknown-unknown")]
    Unknown,
    #[value(name = "wasm32-wasip2")]
    Wasip2,
}

impl RustTarget {
    fn name(self) -> &'static str {
        match self {
            Self::Unknown => "wasm32-unknown-unknown",
            Self::Wasip2 => "wasm32-wasip2",
        }
    }
}

/// A setting for cargo. Panic messages name source files, whose paths would tell of the author's machine.
fn remap_paths(sysroot: &str) -> String {
    let default_home = || std::env::home_dir().unwrap_or_default().join(".cargo");
    let cargo_home = std::env::var_os("CARGO_HOME").map_or_else(default_home, Into::into);
    let flags =
        [format!("--remap-path-prefix={}=cargo", cargo_home.display()), format!("--remap-path-prefix={sysroot}=rust")];
    format!("build.rustflags={}", json!(flags))
}

pub async fn build(dir: &Path, wanted: Option<RustTarget>) -> Result<Vec<u8>> {
    let root = RUSTC.finish(&mut RUSTC.command(dir, &["--print", "sysroot"])).await?;
    let is_installed = |target: &&str| Path::new(root.trim()).join("lib/rustlib").join(target).is_dir();
    let candidates = wanted.map_or(vec![RustTarget::Unknown, RustTarget::Wasip2], |target| vec![target]);
    let Some(target) = candidates.iter().map(|target| target.name()).find(is_installed) else {
        bail!(
            "Rust has no standard library for {0} here; install it with `rustup target add {0}`",
            candidates[0].name()
        );
    };
    eprintln!("Running cargo for {target}, which fetches what Cargo.toml names from crates.io");
    let arguments = ["rustc", "--lib", "--release", "--target", target, "--message-format", "json-render-diagnostics"];
    let flags = ["--config", &remap_paths(root.trim()), "--", INITIAL_HEAP, SIMD];
    let messages = CARGO.finish(&mut CARGO.command(dir, &[&arguments[..], &flags].concat())).await?;
    let files = |line: &str| serde_json::from_str::<Value>(line).ok()?["filenames"].as_array().cloned();
    let mut files = messages.lines().rev().filter_map(files).flatten();
    let file = files.find(|file| file.as_str().is_some_and(|file| file.ends_with(".wasm")));
    let file = file.context(r#"cargo made no .wasm file; Cargo.toml needs `crate-type = ["cdylib"]` under [lib]"#)?;
    let wasm = std::fs::read(file.as_str().unwrap_or_default())?;
    let is_core_module = wasm.starts_with(b"\0asm\x01\0\0\0");
    if is_core_module { wrap::plain(&wasm) } else { Ok(wasm) }
}
