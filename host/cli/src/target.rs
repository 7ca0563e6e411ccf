//! The cluster that a command works on.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use wasmfleet_clusters::{Cluster, Clusters, Error, KubeconfigSource, Objects, Settings};
use wasmfleet_engine::api;

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Cluster")]
pub struct Target {
    /// The default is $KUBECONFIG, then ~/.kube/config, then the Pod's ServiceAccount
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
}

impl Target {
    pub fn file(path: PathBuf) -> Self {
        Self { kubeconfig: Some(path), context: None }
    }

    pub fn source(&self) -> KubeconfigSource {
        KubeconfigSource { path: self.kubeconfig.clone(), context: self.context.clone() }.pinned()
    }

    pub fn connect(&self) -> Arc<Cluster> {
        Clusters::new(self.source(), Default::default(), Settings::default()).local().clone()
    }
}

pub async fn modules(cluster: &Arc<Cluster>) -> Result<Objects> {
    cluster.objects(api::API_VERSION, api::KIND, None).await.map_err(|error| match error {
        Error::UnknownKind(_) => {
            anyhow!("no wasmfleet host has run on this cluster yet; start one with `wasmfleet run`")
        }
        other => other.into(),
    })
}
