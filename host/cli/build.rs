//! Embeds the bundled modules, which the Makefile builds first, and the templates behind `wasmfleet new`.

use std::path::{Path, PathBuf};
use std::{env, fs};

use sha2::{Digest, Sha256};

const EXAMPLES: &str = "../../guests/examples";

fn main() {
    println!("cargo::rerun-if-env-changed=WASMFLEET_GUESTS");
    println!("cargo::rerun-if-env-changed=WASMFLEET_BUILTINS");
    let (Ok(dir), Ok(names)) = (env::var("WASMFLEET_GUESTS"), env::var("WASMFLEET_BUILTINS")) else {
        return println!(
            "cargo::error=the bundled modules are built by make: use `make build`, or run cargo inside `make shell`"
        );
    };
    let builtin = |name: &str| {
        let path = Path::new(&dir).join(name.replace('-', "_")).with_extension("wasm");
        println!("cargo::rerun-if-changed={}", path.display());
        let hash = Sha256::digest(fs::read(&path).expect("make has built it"));
        format!("Builtin {{ name: {name:?}, wasm: include_bytes!({path:?}), digest: \"sha256:{hash:x}\" }},")
    };
    write_table("builtins.rs", names.split_whitespace().map(builtin));

    println!("cargo::rerun-if-changed={EXAMPLES}");
    let examples = fs::canonicalize(EXAMPLES).expect("the examples are there");
    let is_template = |dir: &PathBuf| dir.join("module.yaml").exists();
    let file = |path: PathBuf| {
        let name = path.strip_prefix(&examples).expect("it was found there");
        format!("({name:?}, include_bytes!({:?})),", fs::canonicalize(&path).expect("no link is broken"))
    };
    write_table("templates.rs", entries(&examples).into_iter().filter(is_template).flat_map(files).map(file));
}

fn write_table(name: &str, rows: impl Iterator<Item = String>) {
    let path = Path::new(&env::var("OUT_DIR").expect("cargo sets it")).join(name);
    fs::write(path, format!("&[{}]", rows.collect::<String>())).expect("OUT_DIR is writable");
}

fn entries(dir: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// Links are followed. What a build leaves is left out, and so are the SDK's own tests.
fn files(path: PathBuf) -> Vec<PathBuf> {
    const LEFT_BY_BUILDS: [&str; 7] =
        ["target", "node_modules", "__pycache__", ".wasmfleet", "module.wasm", "Cargo.lock", "package-lock.json"];
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_test = name == "tests" || name.starts_with("test_") || name.contains("_test.") || name.contains(".test.");
    let is_in_sdk = path.ancestors().any(|dir| dir.ends_with("sdk") && dir.is_symlink());
    let is_left_by_build = LEFT_BY_BUILDS.contains(&&*name) && !path.ends_with("sdk/tools/package-lock.json");
    match is_left_by_build || (is_test && is_in_sdk) {
        true => Vec::new(),
        false if path.is_dir() => entries(&path).into_iter().flat_map(files).collect(),
        false => vec![path],
    }
}
