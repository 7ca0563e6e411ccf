//! Embeds the bundled modules, which the Makefile builds first.

use std::env;
use std::path::Path;

fn main() {
    println!("cargo::rerun-if-env-changed=WASMFLEET_GUESTS");
    println!("cargo::rerun-if-env-changed=WASMFLEET_BUILTINS");
    let (Ok(dir), Ok(names)) = (env::var("WASMFLEET_GUESTS"), env::var("WASMFLEET_BUILTINS")) else {
        return println!(
            "cargo::error=the bundled modules are built by make: use `make build`, or run cargo inside `make shell`"
        );
    };
    let entry = |name: &str| {
        let path = Path::new(&dir).join(name.replace('-', "_")).with_extension("wasm");
        format!("Builtin {{ name: {name:?}, wasm: include_bytes!({path:?}) }},")
    };
    let table = format!("&[{}]", names.split_whitespace().map(entry).collect::<String>());
    std::fs::write(Path::new(&env::var("OUT_DIR").expect("cargo sets it")).join("builtins.rs"), table)
        .expect("OUT_DIR is writable");
}
