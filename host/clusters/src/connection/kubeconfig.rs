//! Kubeconfigs that the administrator or the user of the command line names.

use std::path::PathBuf;

use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig};

use crate::{Error, Result, with_causes};

/// Finds a cluster as kubectl does: a named file, else `KUBECONFIG`, else `~/.kube/config`, else the Pod's account.
#[derive(Clone, Debug, Default)]
pub struct KubeconfigSource {
    pub path: Option<PathBuf>,
    pub context: Option<String>,
}

impl KubeconfigSource {
    pub async fn load(&self) -> Result<Config> {
        let unusable = |error: &(dyn std::error::Error + 'static)| {
            let name = self
                .path
                .as_ref()
                .map_or("the default kubeconfig".into(), |path| format!("kubeconfig {}", path.display()));
            // A YAML error goes on to quote the lines around the fault, and those may hold a credential.
            let cause = with_causes(error);
            Error::BadConnection(format!("cannot use {name}: {}", cause.lines().next().unwrap_or_default()))
        };
        let kubeconfig = match self.read() {
            Ok(kubeconfig) => kubeconfig,
            Err(error) if self.may_use_pod_account() => return Config::incluster().map_err(|_| unusable(&error)),
            Err(error) => return Err(unusable(&error)),
        };
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        let proxy =
            self.named_proxy(&kubeconfig).map(str::parse::<http::Uri>).transpose().map_err(|error| unusable(&error))?;
        let mut config =
            Config::from_custom_kubeconfig(kubeconfig, &options).await.map_err(|error| unusable(&error))?;
        super::transport::choose_proxy(&mut config, proxy);
        Ok(config)
    }

    /// The file is read again after a failure, and a `kubectl config use-context` meanwhile must not lead elsewhere.
    pub fn pinned(self) -> Self {
        let current = || self.read().ok()?.current_context.filter(|name| !name.is_empty());
        Self { context: self.context.clone().or_else(current), ..self }
    }

    /// Such as `context prod, at https://10.0.0.1:6443`.
    pub fn describe(&self, config: &Config) -> String {
        let url = &config.cluster_url;
        let server = format!("{}://{}", url.scheme_str().unwrap_or_default(), super::remote::host_and_port(url));
        match self.clone().pinned().context {
            Some(context) => format!("context {context}, at {server}"),
            None => format!("the Pod's ServiceAccount, at {server}"),
        }
    }

    fn read(&self) -> Result<Kubeconfig, kube::config::KubeconfigError> {
        self.path.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from)
    }

    fn named_proxy<'a>(&self, kubeconfig: &'a Kubeconfig) -> Option<&'a str> {
        let current = self.context.as_ref().or(kubeconfig.current_context.as_ref())?;
        let context = kubeconfig.contexts.iter().find(|context| context.name == *current)?.context.as_ref()?;
        let cluster = kubeconfig.clusters.iter().find(|cluster| cluster.name == context.cluster)?.cluster.as_ref()?;
        cluster.proxy_url.as_deref().filter(|url| !url.is_empty())
    }

    /// A kubeconfig that was asked for and is broken must not quietly lead to another cluster.
    fn may_use_pod_account(&self) -> bool {
        self.path.is_none()
            && self.context.is_none()
            && std::env::var_os("KUBECONFIG").is_none_or(|paths| paths.is_empty())
    }
}
