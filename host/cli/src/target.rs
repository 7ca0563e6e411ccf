//! The cluster that a command works on.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use clap::builder::{OsStringValueParser, TypedValueParser};
use tokio::runtime::Handle;
use wasmfleet_clusters::{Cluster, Clusters, KubeconfigSource, Settings};
use wasmfleet_fleet::DISCOVERY_PERIOD;

use crate::output::printable;

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Cluster")]
pub struct Target {
    /// The default is $KUBECONFIG, then ~/.kube/config, then the Pod's ServiceAccount
    #[arg(long, value_name = "FILE", value_parser = path_or_empty())]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
    /// Chosen once, so that the context which a command has named is the one that it goes on using.
    #[arg(skip)]
    source: OnceLock<KubeconfigSource>,
}

pub fn path_or_empty() -> impl TypedValueParser<Value = PathBuf> {
    OsStringValueParser::new().map(PathBuf::from)
}

impl Target {
    pub fn new(kubeconfig: Option<PathBuf>, context: Option<String>) -> Self {
        Self { kubeconfig, context, source: OnceLock::new() }
    }

    pub fn file(path: PathBuf) -> Self {
        Self::new(Some(path), None)
    }

    pub fn source(&self) -> KubeconfigSource {
        // As for kubectl, an empty flag is no flag.
        let path = self.kubeconfig.clone().filter(|path| !path.as_os_str().is_empty());
        let context = self.context.clone().filter(|name| !name.is_empty());
        self.source.get_or_init(|| KubeconfigSource { path, context, headers: Vec::new() }.pinned()).clone()
    }

    /// Names the context on stderr, which leaves stdout to the command's result.
    pub async fn announce(&self, role: &str) -> Result<()> {
        eprintln!("{role}: {}", printable(&self.source().load().await?.describe()));
        Ok(())
    }

    /// For a command that changes the cluster.
    pub async fn announce_and_connect(&self) -> Result<Arc<Cluster>> {
        self.announce("Cluster").await?;
        Ok(self.connect())
    }

    pub fn connect(&self) -> Arc<Cluster> {
        self.connect_with(Settings::default())
    }

    /// For a command that follows watches. It outlasts an outage, so only a bad kubeconfig makes this fail.
    pub async fn connect_to_watch(&self) -> Result<Arc<Cluster>> {
        self.source().load().await?;
        Ok(self.connect_with(Settings { discovery_period: DISCOVERY_PERIOD, ..Settings::default() }))
    }

    fn connect_with(&self, settings: Settings) -> Arc<Cluster> {
        let source = self.source();
        // A login may take longer than a request may. If it fails, the first request says why.
        let _ = tokio::task::block_in_place(|| Handle::current().block_on(source.log_in()));
        Clusters::new(source, Default::default(), settings).local().clone()
    }
}
