//! Kubeconfigs that the administrator or the user of the command line names.

mod entries;
mod user;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use kube::Config;
use parking_lot::Mutex;

pub(super) use self::entries::{Entry, Kubeconfig};
use super::credentials::{Login, TokenFile};
use super::endpoint::{self, Endpoint};
use super::{bad, tls};
use crate::Result;
use crate::text::suggestion;

/// Finds a cluster as kubectl does: a named file, else `KUBECONFIG`, else `~/.kube/config`, else the Pod's account.
#[derive(Clone, Debug, Default)]
pub struct KubeconfigSource {
    pub path: Option<PathBuf>,
    pub context: Option<String>,
    /// These go with every request, as for a gateway in front of the API server.
    pub headers: Vec<(http::HeaderName, http::HeaderValue)>,
}

impl KubeconfigSource {
    /// Reads files, but runs no plugin and connects to nothing.
    pub async fn load(&self) -> Result<Endpoint> {
        self.endpoint().map_err(|cause| match &self.path {
            Some(path) => bad(format!("cannot use kubeconfig {}: {cause}", path.display())),
            None => bad(format!("cannot use the default kubeconfig: {cause}")),
        })
    }

    /// Runs the user's plugin, if there is one, for as long as it takes. The connection then finds its answer ready.
    pub async fn log_in(&self) -> Result<()> {
        self.load().await?.login.credential().await.map(drop)
    }

    /// Fixes the context. The file is read again after a failure, and a `kubectl config use-context` meanwhile must not
    /// switch to another cluster.
    pub fn pinned(self) -> Self {
        let current = || self.read().ok()??.current_context;
        Self { context: self.context.clone().or_else(current), ..self }
    }

    fn endpoint(&self) -> Result<Endpoint> {
        let kubeconfig = self.read()?;
        if self.may_use_pod_account()
            && kubeconfig.as_ref().is_none_or(|kubeconfig| kubeconfig.current_context.is_none())
            && let Some(endpoint) = pod_account()
        {
            return Ok(endpoint);
        }
        let kubeconfig = kubeconfig.ok_or_else(|| {
            let paths: Vec<_> = self.paths().iter().map(|path| path.display().to_string()).collect();
            bad(format!("there is no file {}", paths.join(" or ")))
        })?;
        let name = self.context.as_ref().or(kubeconfig.current_context.as_ref());
        let name = name.ok_or_else(|| bad("it has no current-context"))?;
        let unknown = || bad(format!("it has no context {name}{}", suggestion(name, kubeconfig.contexts.keys())));
        let context = kubeconfig.contexts.get(name).ok_or_else(unknown)?;
        let cluster = kubeconfig.cluster_of(context)?;
        // As for kubectl, a user that is not listed is anonymous.
        let anonymous = Entry::default();
        let user = kubeconfig.users.get(context.string("user")?.unwrap_or_default()).unwrap_or(&anonymous);

        let server = endpoint::server_url(cluster.string("server")?.unwrap_or_default())?;
        let proxy = cluster.string("proxy-url")?.map(endpoint::proxy_url).transpose()?;
        let mut config = endpoint::config(server, proxy)?;
        let ca = cluster.data_or_file("certificate-authority")?;
        config.root_cert = ca.as_deref().map(tls::authorities).transpose()?;
        config.tls_server_name = cluster.string("tls-server-name")?.map(Into::into);
        config.accept_invalid_certs = cluster.flag("insecure-skip-tls-verify")?;
        config.auth_info = user::impersonation(user)?;
        config.headers = self.headers.clone();
        let login = user::login(user, cluster, ca.as_deref())?;
        Ok(Endpoint { config, context: Some(name.clone()), login, proxy_headers: Default::default() })
    }

    fn paths(&self) -> Vec<PathBuf> {
        if let Some(path) = &self.path {
            return vec![path.clone()];
        }
        let listed = listed_paths();
        if listed.is_empty() {
            std::env::home_dir().iter().map(|home| home.join(".kube/config")).collect()
        } else {
            listed
        }
    }

    /// None if there is no file. Only one that is named by a flag has to exist.
    fn read(&self) -> Result<Option<Kubeconfig>> {
        let mut merged = None;
        for path in self.paths() {
            let added = match read_file(&path) {
                Ok(bytes) => merged.get_or_insert_with(Kubeconfig::default).add(&bytes, path.parent().unwrap_or(&path)),
                Err(error) if error.kind() == ErrorKind::NotFound && self.path.is_none() => continue,
                Err(error) => Err(bad(error.to_string())),
            };
            added.map_err(
                |cause| if self.path.is_some() { cause } else { bad(format!("{}: {cause}", path.display())) },
            )?;
        }
        Ok(merged)
    }

    /// A kubeconfig that was asked for and is missing must not quietly lead to another cluster.
    fn may_use_pod_account(&self) -> bool {
        self.path.is_none() && self.context.is_none() && listed_paths().is_empty()
    }
}

fn listed_paths() -> Vec<PathBuf> {
    let list = std::env::var_os("KUBECONFIG").unwrap_or_default();
    std::env::split_paths(&list).filter(|path| !path.as_os_str().is_empty()).collect()
}

/// A pipe, such as a shell's `<(...)`, can be read only once, so what it held is kept.
fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    static PIPES: Mutex<BTreeMap<PathBuf, Vec<u8>>> = Mutex::new(BTreeMap::new());
    if path.metadata()?.is_file() {
        return std::fs::read(path);
    }
    let mut pipes = PIPES.lock();
    if !pipes.contains_key(path) {
        pipes.insert(path.into(), std::fs::read(path)?);
    }
    Ok(pipes[path].clone())
}

fn pod_account() -> Option<Endpoint> {
    let mut config = Config::incluster().ok()?;
    let token_file = TokenFile::new(config.auth_info.token_file.take()?.into(), None);
    let login = Login { token_file: Some(token_file), ..Login::default() };
    Some(Endpoint { config, context: None, login, proxy_headers: Default::default() })
}
