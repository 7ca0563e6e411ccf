//! The clusters that a host can reach.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::connection::Connection;
use crate::{Cluster, Egress, Error, KubeconfigSource, Result, Settings};

pub struct Clusters {
    local: Arc<Cluster>,
    named: BTreeMap<String, Arc<Cluster>>,
}

impl Clusters {
    /// Connects to nothing yet. A kubeconfig that cannot be read fails the calls that need it, until it can.
    pub fn new(local: KubeconfigSource, named: BTreeMap<String, KubeconfigSource>, settings: Settings) -> Self {
        let settings = Arc::new(settings);
        let open = |name: String, source, egress| {
            Cluster::new(Connection::new(name, source, egress, settings.request_timeout), settings.clone())
        };
        let named = named.into_iter().map(|(name, source)| {
            let cluster = open(format!("cluster {name}"), source, settings.egress.and_loopback());
            (name, cluster)
        });
        Self { named: named.collect(), local: open("the local cluster".into(), local, Egress::unrestricted()) }
    }

    pub fn local(&self) -> &Arc<Cluster> {
        &self.local
    }

    /// The cluster of that name, or with none the host's own.
    pub fn get(&self, name: Option<&str>) -> Result<&Arc<Cluster>> {
        let Some(name) = name else { return Ok(&self.local) };
        self.named.get(name).ok_or_else(|| {
            Error::BadConnection(format!("the host has no cluster {name}; start it with --cluster {name}=KUBECONFIG"))
        })
    }

    pub fn all(&self) -> Vec<Arc<Cluster>> {
        std::iter::once(&self.local).chain(self.named.values()).cloned().collect()
    }
}
