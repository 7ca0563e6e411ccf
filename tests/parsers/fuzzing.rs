//! What `tests/fuzz` calls. `WASMFLEET_FUZZ` names the parser.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, fs};

use parsers::{PARSERS, Parser};

const SEEDS_IN_CORPUS: u64 = 200;

static CHOSEN: LazyLock<&Parser> = LazyLock::new(|| {
    let name = env::var("WASMFLEET_FUZZ").expect("run it through make");
    PARSERS.iter().find(|parser| parser.name == name).expect("there is no parser of this name")
});

/// Gives each parser a folder in `WASMFLEET_CORPUS`, with inputs to begin from. It ends the process if it did.
pub fn fill_corpus() {
    let Some(root) = env::var_os("WASMFLEET_CORPUS").map(PathBuf::from) else { return };
    for parser in PARSERS {
        let dir = root.join(parser.name);
        fs::create_dir_all(&dir).unwrap();
        (0..SEEDS_IN_CORPUS).for_each(|seed| fs::write(dir.join(seed.to_string()), parser.input(seed)).unwrap());
        println!("{}", parser.name);
    }
    std::process::exit(0);
}

pub fn check(input: &[u8]) {
    (CHOSEN.check)(&String::from_utf8_lossy(input));
}
