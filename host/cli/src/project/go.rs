use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::json;

use super::toolchain::GO;
use super::{SCRATCH, files, wrap};

/// The SDK's files that join or replace those of the standard library, by their paths there.
const STANDARD_LIBRARY: &str = "sdk/_std";

pub async fn build(dir: &Path) -> Result<Vec<u8>> {
    let dir = &std::path::absolute(dir)?;
    let module = format!("{SCRATCH}/core.wasm");
    eprintln!("Running go build, which fetches what go.mod names from the module proxy");
    let root = link_root(dir).await?;
    let overlay = format!("-overlay={}", write_overlay(dir, &root)?.display());
    let arguments = [
        "build",
        "-buildmode=c-shared",
        // The SDK finds the author's frames in a panic by their paths.
        "-trimpath",
        "-buildvcs=false",
        // The SDK allocates for the host through the runtime's sbrk.
        "-ldflags=-checklinkname=0 -s -w",
        &overlay,
        "-o",
        &module,
        ".",
    ];
    let mut command = GO.command_at(&root.join("bin/go"), dir, &arguments);
    command.env("GOROOT", &root).env("GOTOOLCHAIN", "local");
    GO.finish(command.envs([("GOOS", "wasip1"), ("GOARCH", "wasm"), ("CGO_ENABLED", "0")])).await?;
    wrap::reactor(std::fs::read(dir.join(module))?, &dir.join("sdk/wit"))
}

/// A link to the toolchain that go.mod selects. Go overlays nothing in its module cache, which is where it keeps the
/// toolchains that it downloads, and it goes by the path alone.
async fn link_root(dir: &Path) -> Result<PathBuf> {
    let root = GO.finish(&mut GO.command(dir, &["env", "GOROOT"])).await?;
    let link = dir.join(SCRATCH).join("goroot");
    std::fs::create_dir_all(dir.join(SCRATCH))?;
    let _none_yet = std::fs::remove_file(&link);
    std::os::unix::fs::symlink(root.trim(), &link).with_context(|| format!("cannot make {}", link.display()))?;
    Ok(link)
}

fn write_overlay(dir: &Path, root: &Path) -> Result<PathBuf> {
    let ours = dir.join(STANDARD_LIBRARY);
    let mut replace = BTreeMap::new();
    for file in files(&ours).into_keys() {
        replace.insert(root.join("src").join(file.strip_prefix(&ours)?), file);
    }
    let path = dir.join(SCRATCH).join("overlay.json");
    std::fs::write(&path, json!({"Replace": replace}).to_string())?;
    Ok(path)
}
