//! Forgets what nothing refers to any more, and gives the memory back to the system.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::context::HostContext;

/// The sandbox waits for three quiet periods, so what a burst took is given back within four.
const PERIOD: Duration = Duration::from_secs(10);

pub(crate) async fn run_housekeeping(host: Arc<HostContext>) {
    loop {
        tokio::time::sleep(PERIOD).await;
        let host = host.clone();
        if let Err(cause) = tokio::task::spawn_blocking(move || tidy(&host, Instant::now())).await {
            tracing::error!(%cause, "cannot free unused memory");
        }
    }
}

fn tidy(host: &HostContext, now: Instant) {
    let attached = |module: &str, point: &str| host.policies.attachments(module, point, None);
    host.metrics.forget_detached(attached, |module| host.policies.knows(module));
    host.metrics.guests.expire(now);
    host.events.expire(now);
    host.options.log_levels.expire(now);
    // This comes last, since the steps above free memory.
    host.sandbox.release_idle_memory();
}
