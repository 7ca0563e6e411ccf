use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::toolchain::GO;
use super::{SCRATCH, files, go_jumps, snapshot, wrap};

/// The SDK's files that join or replace those of the standard library, by their paths there.
const STANDARD_LIBRARY: &str = "sdk/_std";
/// The functions of the standard library that the SDK wraps for a snapshot: by file, each declaration and its new form.
/// The SDK of release 0.1 has no such file, and takes no snapshot.
const RENAMES: &str = "sdk/internal/snapshot/renames.json";
/// It selects the SDK's files that need those renames.
const SNAPSHOT_TAG: &str = "wasmfleet_snapshot";
/// A line of go.mod, for the builds that other commands start.
const NO_SNAPSHOT: &str = "// wasmfleet:no-snapshot";

pub async fn build(dir: &Path, no_snapshot: bool) -> Result<Vec<u8>> {
    let dir = &std::path::absolute(dir)?;
    let module = format!("{SCRATCH}/core.wasm");
    eprintln!("Running go build, which fetches what go.mod names from the module proxy");
    let root = link_root(dir).await?;
    let renamed = write_renamed(dir, &root);
    let none = BTreeMap::new();
    let overlay = format!("-overlay={}", write_overlay(dir, &root, renamed.as_ref().unwrap_or(&none))?.display());
    let tags = format!("-tags={}", own_tags(dir, renamed.is_ok()).await?);
    let arguments = [
        "build",
        &tags,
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
    let mut module = go_jumps::shorten(&std::fs::read(dir.join(module))?).context("cannot read what go has built")?;
    let is_declined = std::fs::read_to_string(dir.join("go.mod"))?.lines().any(|line| line.trim() == NO_SNAPSHOT);
    if !no_snapshot && !is_declined {
        let take = move || match renamed.and_then(|_| snapshot::take(&module)) {
            Err(cause) if !cause.is::<snapshot::Panic>() => {
                eprintln!("warning: there is no snapshot, so every call will initialise the guest again: {cause:#}");
                Ok(module)
            }
            taken => taken,
        };
        module = tokio::task::spawn_blocking(take).await??;
    }
    wrap::reactor(module, &dir.join("sdk/wit"))
}

/// A flag overrides the tags in GOFLAGS, so they are repeated.
async fn own_tags(dir: &Path, has_renames: bool) -> Result<String> {
    let flags = GO.finish(&mut GO.command(dir, &["env", "GOFLAGS"])).await?;
    let mut tags = Vec::new();
    tags.extend(flags.split_whitespace().rev().find_map(|flag| flag.trim_start_matches('-').strip_prefix("tags=")));
    if has_renames {
        tags.push(SNAPSHOT_TAG);
    }
    Ok(tags.join(","))
}

/// Copies files of the standard library with the SDK's renames, and returns the copy of each by its path.
fn write_renamed(dir: &Path, root: &Path) -> Result<BTreeMap<PathBuf, PathBuf>> {
    ensure!(dir.join(RENAMES).is_file(), "the project's SDK is too old; `wasmfleet update` replaces it");
    let renames: BTreeMap<String, BTreeMap<String, String>> =
        serde_json::from_slice(&std::fs::read(dir.join(RENAMES))?).with_context(|| format!("cannot read {RENAMES}"))?;
    let mut copies = BTreeMap::new();
    for (file, declarations) in renames {
        let unknown = || format!("the SDK does not know this version of Go's {file}");
        let original = root.join("src").join(&file);
        let mut source = std::fs::read_to_string(&original).with_context(unknown)?;
        for (old, new) in declarations {
            ensure!(source.contains(&format!("\n{old}")), unknown());
            source = source.replace(&format!("\n{old}"), &format!("\n{new}"));
        }
        let copy = dir.join(SCRATCH).join(format!("std-{}.txt", file.replace('/', "-")));
        std::fs::write(&copy, source).with_context(|| format!("cannot write {}", copy.display()))?;
        copies.insert(original, copy);
    }
    Ok(copies)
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

fn write_overlay(dir: &Path, root: &Path, renamed: &BTreeMap<PathBuf, PathBuf>) -> Result<PathBuf> {
    let ours = dir.join(STANDARD_LIBRARY);
    let mut replace = renamed.clone();
    for file in files(&ours).into_keys() {
        replace.insert(root.join("src").join(file.strip_prefix(&ours)?), file);
    }
    let path = dir.join(SCRATCH).join("overlay.json");
    std::fs::write(&path, json!({"Replace": replace}).to_string())?;
    Ok(path)
}
