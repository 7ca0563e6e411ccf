//! Lets a test make a debug build panic at a named place. A release build has none of this.

/// Panics once if the folder in `WASMFLEET_FAILPOINTS` has a file of this name, which it removes.
#[cfg(debug_assertions)]
pub(crate) fn reach(name: &str) {
    use std::path::PathBuf;
    use std::sync::LazyLock;

    static FOLDER: LazyLock<Option<PathBuf>> =
        LazyLock::new(|| std::env::var_os("WASMFLEET_FAILPOINTS").map(Into::into));
    if FOLDER.as_ref().is_some_and(|folder| std::fs::remove_file(folder.join(name)).is_ok()) {
        panic!("the failpoint {name} was set");
    }
}

#[cfg(not(debug_assertions))]
pub(crate) fn reach(_name: &str) {}
