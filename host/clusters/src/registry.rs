//! The clusters that a host can reach.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::connection::{Connection, Source};
use crate::{Cluster, Egress, Error, KubeconfigSource, Remote, Result, Services, Settings, WatchQuota};

/// How messages name the host's own cluster.
pub const LOCAL: &str = "the local cluster";
/// The label of every cluster from a Secret.
pub(crate) const REMOTE: &str = "remote";
const WAITING_RECONCILES: usize = 64;
/// Fewer reconciles may wait for the host's own cluster. Every reconcile needs it, so more would only queue, each
/// holding its memory.
const LOCAL_WAITING_RECONCILES: usize = 16;

struct Open {
    cluster: Arc<Cluster>,
    last_used: Instant,
    _permit: OwnedSemaphorePermit,
}

type Remotes = Arc<Mutex<HashMap<Remote, Open>>>;

pub struct Clusters {
    local: Arc<Cluster>,
    named: BTreeMap<String, Arc<Cluster>>,
    remotes: Remotes,
    services: Services,
    settings: Arc<Settings>,
    _upkeep: AbortOnDropHandle<()>,
}

fn open(
    name: String,
    label: &str,
    source: Source,
    egress: Egress,
    waiting_calls: usize,
    settings: &Arc<Settings>,
) -> Arc<Cluster> {
    Cluster::new(Connection::new(name, label, source, egress, settings.clone()), waiting_calls, settings.clone())
}

impl Clusters {
    /// Connects to nothing yet. A kubeconfig that cannot be read fails the calls that need it, until it can.
    pub fn new(local: KubeconfigSource, named: BTreeMap<String, KubeconfigSource>, settings: Settings) -> Self {
        let settings = Arc::new(settings);
        let remotes = Remotes::default();
        let named = named.into_iter().map(|(name, source)| {
            let egress = settings.egress.and_loopback();
            let cluster =
                open(format!("cluster {name}"), &name, Source::File(source), egress, WAITING_RECONCILES, &settings);
            (name, cluster)
        });
        Self {
            named: named.collect(),
            local: open(
                LOCAL.into(),
                "local",
                Source::File(local),
                Egress::unrestricted(),
                LOCAL_WAITING_RECONCILES,
                &settings,
            ),
            _upkeep: AbortOnDropHandle::new(tokio::spawn(close_unused(remotes.clone(), settings.clone()))),
            remotes,
            services: Services::new(settings.clone()),
            settings,
        }
    }

    pub fn local(&self) -> &Arc<Cluster> {
        &self.local
    }

    pub fn services(&self) -> &Services {
        &self.services
    }

    /// The cluster of that name, or with none the host's own.
    pub fn get(&self, name: Option<&str>) -> Result<&Arc<Cluster>> {
        let Some(name) = name else { return Ok(&self.local) };
        self.named.get(name).ok_or_else(|| {
            Error::BadConnection(format!("the host has no cluster {name}; start it with --cluster {name}=KUBECONFIG"))
        })
    }

    /// The cluster for exactly this server and these credentials, so that no cache is shown to another identity.
    pub fn remote(&self, remote: Remote, quota: &WatchQuota) -> Result<Arc<Cluster>> {
        let mut remotes = self.remotes.lock();
        if let Some(open) = remotes.get_mut(&remote) {
            open.last_used = Instant::now();
            return Ok(open.cluster.clone());
        }
        let permit = quota.acquire()?;
        let name = format!("the cluster at {}", remote.address());
        let cluster = open(
            name,
            REMOTE,
            Source::Remote(Box::new(remote.clone())),
            self.settings.egress.clone(),
            WAITING_RECONCILES,
            &self.settings,
        );
        remotes.insert(remote, Open { cluster: cluster.clone(), last_used: Instant::now(), _permit: permit });
        Ok(cluster)
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn remote_count(&self) -> usize {
        self.remotes.lock().len()
    }

    pub fn all(&self) -> Vec<Arc<Cluster>> {
        let remotes: Vec<_> = self.remotes.lock().values().map(|open| open.cluster.clone()).collect();
        std::iter::once(&self.local).chain(self.named.values()).cloned().chain(remotes).collect()
    }
}

async fn close_unused(remotes: Remotes, settings: Arc<Settings>) {
    loop {
        tokio::time::sleep(settings.watch_linger / 4).await;
        // Each watch has a linger of its own, and a reconcile or a reader that waits for recovery holds the cluster.
        remotes.lock().retain(|_, Open { cluster, last_used, .. }| {
            last_used.elapsed() < settings.watch_linger
                || Arc::strong_count(cluster) > 1
                || !cluster.caches().is_empty()
        });
    }
}
