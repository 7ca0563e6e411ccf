//! What was built or stored with a frozen release still loads and runs. See docs/compatibility.md.

mod chart;
mod fleet;
mod freezing;
mod guests;
mod modules;
mod pins;
mod recordings;
#[path = "../../promise/releases.rs"]
mod releases;
mod routes;
mod storage;

use std::path::PathBuf;

/// The releases, once one that is being frozen has all that a running host makes.
async fn frozen() -> Vec<PathBuf> {
    static MADE: tokio::sync::OnceCell<()> = tokio::sync::OnceCell::const_new();
    let releases = releases::releases();
    if releases::is_freezing() {
        MADE.get_or_init(|| Box::pin(freezing::freeze(&releases[0]))).await;
    }
    releases
}

/// For namespaces and logs, such as `promise-go-0-1`.
fn unique(what: &str, release: &std::path::Path) -> String {
    format!("promise-{what}-{}", releases::name(release).replace('.', "-"))
}
