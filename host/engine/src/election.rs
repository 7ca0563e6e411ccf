//! Decides, by a Lease, which replica of a host runs its controllers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;
use wasmfleet_clusters::{Cluster, Lease, Term};

use crate::engine::Shared;

/// How often a standby looks at the Lease, which bounds how late it hears of a release.
const POLL: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_millis(100);

pub struct Election {
    /// A connection of its own, so that no number of queued writes delays a renewal.
    pub cluster: Arc<Cluster>,
    pub namespace: String,
    /// The first guards. The leader also holds the others, as far as they are free.
    pub leases: Vec<String>,
    pub identity: String,
    pub duration: Duration,
}

impl Election {
    /// The time between renewals, and the longest that one may take. So a term has room for a second try.
    pub fn period(duration: Duration) -> Duration {
        duration / 5
    }

    fn lease(&self, name: &str) -> Lease {
        Lease::new(self.cluster.clone(), &self.namespace, name, &self.identity, self.duration)
    }

    /// Leads whenever it can. `drained` says that the host has made its last write, and the Leases are then released.
    pub(crate) async fn take_part(host: &Shared, drained: CancellationToken) {
        let Some(election) = &host.options.election else { return };
        let mut leases: Vec<_> = election.leases.iter().map(|name| election.lease(name)).collect();
        let Some((guard, others)) = leases.split_first_mut() else { return };
        drained
            .run_until_cancelled(futures::future::join(election.campaign(host, guard), election.keep(host, others)))
            .await;
        let was_leading = host.is_leading();
        set_term(host, None, "it is stopping");
        // The guard last, so that the next leader finds the others free.
        for lease in leases.iter_mut().rev().filter(|lease| was_leading || lease.holder() == election.identity) {
            // A renewal that was broken off may land in between.
            let released = match lease.release().await {
                Err(error) if error.code() == Some(409) => lease.release().await,
                released => released,
            };
            if let Err(cause) = released {
                tracing::warn!(lease = lease.name, %cause, "cannot release the Lease, so it has to run out");
            }
        }
    }

    async fn campaign(&self, host: &Shared, lease: &mut Lease) {
        let (mut term, mut reported) = (None::<Term>, String::new());
        while term.is_some() || !host.shutdown.is_cancelled() {
            // From before the request, since that is the earliest that another could count from.
            let began = Instant::now();
            let patience = term.map_or(self.duration / 2, |term| term.open_until.saturating_duration_since(began));
            let held = tokio::time::timeout(patience, lease.hold()).await;
            let (pause, news) = match held
                .map_err(|_| "no answer in time".to_owned())
                .and_then(|held| held.map_err(|error| error.to_string()))
            {
                Ok(true) => {
                    term = Some(Term { open_until: began + self.duration * 2 / 3, ends: began + self.duration });
                    (Self::period(self.duration), String::new())
                }
                Ok(false) => {
                    term = None;
                    (POLL, format!("{} holds it", lease.holder()))
                }
                Err(cause) => {
                    term = term.filter(|term| Instant::now() < term.open_until);
                    (if term.is_some() { RETRY } else { POLL }, cause)
                }
            };
            set_term(host, term, &news);
            if !news.is_empty() && news != reported {
                tracing::info!(lease = lease.name, namespace = self.namespace, cause = news, "cannot hold the Lease");
            }
            reported = news;
            tokio::time::sleep_until((began + pause).into()).await;
        }
    }

    async fn keep(&self, host: &Shared, leases: &mut [Lease]) {
        while !leases.is_empty() && host.leading.subscribe().wait_for(|leads| *leads).await.is_ok() {
            for lease in leases.iter_mut() {
                if let Err(cause) = lease.hold().await {
                    tracing::debug!(lease = lease.name, %cause, "cannot hold the Lease");
                }
            }
            tokio::time::sleep(Self::period(self.duration)).await;
        }
    }
}

fn set_term(host: &Shared, term: Option<Term>, cause: &str) {
    host.clusters.settings().fence.set(term);
    match host.leading.send_if_modified(|leads| std::mem::replace(leads, term.is_some()) != term.is_some()) {
        true if term.is_some() => tracing::info!("this host leads"),
        true => tracing::warn!(cause, "this host no longer leads"),
        false => {}
    }
}
