//! From a guest's name for a cluster to the cluster itself.

use std::sync::Arc;

use wasmfleet_clusters::{Cluster, Error, Reads, Result};
use wasmfleet_sandbox::abi;

use crate::grant::Place;
use crate::lifecycle::Revision;
use crate::runner::Services;

/// The part of a pass that its writes take along, since they can outlive the guest.
#[derive(Clone)]
pub(super) struct Access {
    pub services: Arc<Services>,
    pub revision: Arc<Revision>,
    pub reads: Arc<Reads>,
}

impl Access {
    pub async fn cluster<'a>(&'a self, cluster: &'a abi::Cluster) -> Result<(Arc<Cluster>, Place<'a>)> {
        let name = match cluster {
            abi::Cluster::Local => None,
            abi::Cluster::Named(name) => Some(name.as_str()),
            abi::Cluster::Kubeconfig(_) | abi::Cluster::Endpoint(_) => {
                return Err(Error::Denied("the Module has no connection grant for this cluster".into()));
            }
        };
        self.revision.grant.check_place(Place::of(name))?;
        Ok((self.services.host.clusters.get(name)?.clone(), Place::of(name)))
    }
}
