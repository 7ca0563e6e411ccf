//! Decides, by a Lease, which replica of a host runs its controllers.

mod state;
#[cfg(test)]
mod tests;

use std::time::Duration;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use wasmfleet_clusters::{Lease, Term};

use self::state::{Answer, State};
use crate::context::{Election, HostContext};

/// The Lease that makes the leader.
trait Lock {
    fn try_to_hold(&mut self) -> impl Future<Output = Answer> + Send;
}

impl Lock for Lease {
    async fn try_to_hold(&mut self) -> Answer {
        match self.hold().await {
            Ok(true) => Answer::Held,
            Ok(false) => Answer::HeldBy(self.holder().into()),
            Err(error) => Answer::Failed(error.to_string()),
        }
    }
}

/// Leads whenever it can. `drained` says that the host has made its last write, and the Leases are then released.
pub(crate) async fn take_part(host: &HostContext, drained: CancellationToken) {
    let Some(Election { cluster, namespace, leases, identity, duration }) = &host.options.election else { return };
    let mut leases: Vec<_> =
        leases.iter().map(|name| Lease::new(cluster.clone(), namespace, name, identity, *duration)).collect();
    let Some((first, others)) = leases.split_first_mut() else { return };
    let name = first.name.clone();
    let publish = |before: &State, state: &State| {
        set_term(host, state.term(), state.obstacle().unwrap_or_default());
        if let Some(cause) = state.obstacle()
            && before.obstacle() != Some(cause)
        {
            tracing::info!(lease = name, namespace, cause, "cannot hold the Lease");
        }
    };
    let leading = campaign(first, *duration, &host.shutdown, publish);
    drained.run_until_cancelled(futures::future::join(leading, hold_while_leading(host, others, *duration))).await;

    let was_leading = host.is_leading();
    set_term(host, None, "it is stopping");
    // The first Lease goes last, so that the next leader finds the others free.
    for lease in leases.iter_mut().rev().filter(|lease| was_leading || lease.holder() == identity) {
        release(lease).await;
    }
}

/// After the `shutdown` a leader goes on renewing, for its last writes, and a standby no longer tries.
async fn campaign(
    lock: &mut impl Lock,
    duration: Duration,
    shutdown: &CancellationToken,
    publish: impl Fn(&State, &State),
) {
    let mut state = State::Standby(String::new());
    while state.term().is_some() || !shutdown.is_cancelled() {
        let asked_at = Instant::now();
        let answer = tokio::time::timeout(state.timeout(duration, asked_at), lock.try_to_hold()).await;
        let answer = answer.unwrap_or_else(|_| Answer::Failed("no answer in time".into()));
        let next = state.after(answer, duration, asked_at, Instant::now());
        publish(&state, &next);
        state = next;
        tokio::time::sleep_until(asked_at + state.pause(duration)).await;
    }
}

async fn hold_while_leading(host: &HostContext, leases: &mut [Lease], duration: Duration) {
    while !leases.is_empty() && host.leading.subscribe().wait_for(|leads| *leads).await.is_ok() {
        for lease in leases.iter_mut() {
            if let Err(cause) = lease.hold().await {
                tracing::debug!(lease = lease.name, %cause, "cannot hold the Lease");
            }
        }
        tokio::time::sleep(Election::period(duration)).await;
    }
}

async fn release(lease: &mut Lease) {
    // A renewal that was broken off may land between the read and the write.
    let released = match lease.release().await {
        Err(error) if error.code() == Some(409) => lease.release().await,
        released => released,
    };
    if let Err(cause) = released {
        tracing::warn!(lease = lease.name, %cause, "cannot release the Lease, so it has to run out");
    }
}

fn set_term(host: &HostContext, term: Option<Term>, cause: &str) {
    host.clusters.settings().fence.set(term);
    let leads = term.is_some();
    let has_changed = host.leading.send_if_modified(|before| std::mem::replace(before, leads) != leads);
    if has_changed && leads {
        tracing::info!("this host leads");
    } else if has_changed {
        tracing::warn!(cause, "this host no longer leads");
    }
}
