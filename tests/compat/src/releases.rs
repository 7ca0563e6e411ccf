//! The golden files: what each release offered and stored, kept so that later code is checked against it.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

/// In the order of their names.
pub fn entries(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap_or_else(|error| panic!("{}: {error}", folder.display()));
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

/// All below the folder that have this extension.
pub fn files(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for path in entries(folder) {
        if path.is_dir() {
            found.extend(files(&path, extension));
        } else if path.extension().is_some_and(|own| own == extension) {
            found.push(path);
        }
    }
    found
}

pub fn golden() -> PathBuf {
    repository().join("tests/compat/golden")
}

/// The folder of each release, whose name is its number. While `make golden` records one, that one alone.
pub fn releases() -> Vec<PathBuf> {
    if let Some(release) = std::env::var_os("WASMFLEET_GOLDEN") {
        let release = golden().join(release);
        assert!(!release.with_added_extension("sha256").exists(), "{} is recorded already", release.display());
        return vec![release];
    }
    let mut found = entries(&golden());
    found.retain(|path| path.is_dir() && name(path).starts_with(|first: char| first.is_ascii_digit()));
    assert!(found.iter().any(|release| name(release) == "0.1"), "the first release has gone");
    found
}

pub fn name(path: &Path) -> &str {
    path.file_name().unwrap().to_str().unwrap()
}

pub fn text(file: &Path) -> String {
    fs::read_to_string(file).unwrap_or_else(|error| panic!("{}: {error}", file.display()))
}

/// JSON or YAML.
pub fn document(file: &Path) -> Value {
    serde_saphyr::from_str(&text(file)).unwrap_or_else(|error| panic!("{}: {error}", file.display()))
}

/// A file with one on each line.
pub fn objects(file: &Path) -> Vec<Value> {
    text(file).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Whether a test is to write its fixtures before it checks them.
pub fn is_recording() -> bool {
    std::env::var_os("WASMFLEET_GOLDEN").is_some()
}

#[track_caller]
pub fn assert_kept(release: &Path, breaks: &[String]) {
    assert!(
        breaks.is_empty(),
        "this breaks compatibility with release {}; see docs/reference/compatibility.md:\n{}",
        name(release),
        breaks.join("\n")
    );
}

/// For a change that was planted to show that a check can fail.
#[track_caller]
pub fn assert_caught(breaks: &[String], cause: &str) {
    assert!(breaks.iter().any(|found| found.contains(cause)), "expected {cause:?} in {breaks:#?}");
}
