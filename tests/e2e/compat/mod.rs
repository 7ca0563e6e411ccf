//! What was built or stored with an earlier release still loads and runs. See docs/reference/compatibility.md.

mod chart;
mod fleet;
mod guests;
mod modules;
mod pins;
mod record;
mod recordings;
mod routes;
mod storage;

use std::path::PathBuf;

use compat::releases;

/// The releases, after `make golden` has had running hosts write the files of a new one.
async fn recorded_releases() -> Vec<PathBuf> {
    static MADE: tokio::sync::OnceCell<()> = tokio::sync::OnceCell::const_new();
    let releases = releases::releases();
    if releases::is_recording() {
        MADE.get_or_init(|| Box::pin(record::record(&releases[0]))).await;
    }
    releases
}

/// For namespaces and logs, such as `compat-go-0-1`.
fn unique(what: &str, release: &std::path::Path) -> String {
    format!("compat-{what}-{}", releases::name(release).replace('.', "-"))
}
