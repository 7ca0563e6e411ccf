//! What one call runs with, and how it gets from a guest's name for a cluster to the cluster itself.
//!
//! Credentials are read here, and go no nearer the guest.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use wasmfleet_clusters::{Cluster, Error, Kind, Object, ObjectKey, Paths, Reads, Remote, Result, Scope, Target};
use wasmfleet_sandbox::abi::{self, SecretKey};

use super::Effects;
use super::allowance::Allowance;
use super::convert::options;
use super::dry_run::DryRun;
use crate::api::Place;
use crate::context::ModuleContext;
use crate::grant::Permission;
use crate::revision::probation::Probation;
use crate::revision::{Controller, Revision};
use crate::util::key::Key;

/// A guest can name one connection in many ways, so the quota of connections does not bound the names.
const MAX_REMOTE_NAMES: usize = 8192;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct EndpointOptions {
    #[serde(rename = "proxyURL")]
    proxy_url: Option<String>,
    #[serde(rename = "proxyHeaders")]
    proxy_headers: BTreeMap<String, String>,
    #[serde(rename = "insecureSkipTLSVerify")]
    insecure_skip_tls_verify: bool,
}

/// A remote cluster, and the name of the connection grant that it is reached under.
type Connected = (Arc<Cluster>, String);

/// What a `reconcile` is about.
pub(crate) struct Origin {
    pub key: Key,
    /// The controller's place in the description.
    pub controller: usize,
    pub object: Option<Arc<Object>>,
}

/// The part of a call that its writes take along, since they can outlive the guest.
#[derive(Clone)]
pub(crate) struct CallContext {
    pub module: Arc<ModuleContext>,
    pub revision: Arc<Revision>,
    pub reads: Arc<Reads>,
    pub(super) allowance: Arc<Allowance>,
    /// The clusters resolved so far. A name means one cluster for the whole reconcile, even if its Secret changes.
    connected: Arc<Mutex<HashMap<abi::Cluster, Connected>>>,
    pub effects: Effects,
    /// The revision's probation, which checks the writes. A dry run has none.
    pub(super) probation: Option<Arc<Probation>>,
}

impl CallContext {
    pub(super) fn new(
        module: Arc<ModuleContext>,
        revision: Arc<Revision>,
        reads: Arc<Reads>,
        effects: Effects,
    ) -> Self {
        let allowance = Arc::new(Allowance::new(revision.limits.memory));
        Self { module, revision, reads, allowance, connected: Arc::default(), effects, probation: None }
    }

    pub fn real(
        module: Arc<ModuleContext>,
        revision: Arc<Revision>,
        reads: Arc<Reads>,
        probation: Option<Arc<Probation>>,
    ) -> Self {
        Self { probation, ..Self::new(module, revision, reads, Effects::real()) }
    }

    pub fn dry_run(
        module: Arc<ModuleContext>,
        revision: Arc<Revision>,
        reads: Arc<Reads>,
        dry_run: Arc<DryRun>,
    ) -> Self {
        Self::new(module, revision, reads, Effects::dry_run(dry_run))
    }

    pub(super) fn ongoing_probation(&self) -> Option<&Probation> {
        self.probation.as_deref().filter(|probation| probation.is_ongoing())
    }

    pub(super) fn controller(&self, origin: &Origin) -> &Controller {
        &self.revision.description.controllers[origin.controller]
    }

    pub(super) fn authorize(&self, permission: Permission) -> Result<()> {
        self.module.interceptor.authorize(&self.revision.grant, permission)
    }

    pub async fn cluster<'a>(&'a self, cluster: &'a abi::Cluster) -> Result<(Arc<Cluster>, Place<'a>)> {
        let name = match cluster {
            abi::Cluster::Local => None,
            abi::Cluster::Named(name) => Some(name.as_str()),
            abi::Cluster::Kubeconfig(secret) => {
                return self.remote(cluster, &[secret], Box::pin(self.kubeconfig(secret))).await;
            }
            abi::Cluster::Endpoint(endpoint) => {
                let secrets: Vec<_> = std::iter::once(&endpoint.token).chain(&endpoint.ca).collect();
                return self.remote(cluster, &secrets, Box::pin(self.endpoint(endpoint))).await;
            }
        };
        self.revision.grant.check_place(Place::of(name))?;
        Ok((self.module.host.clusters.get(name)?.clone(), Place::of(name)))
    }

    /// Of the connection grants that fit, the first counts. `read` only runs once one covers its Secrets.
    async fn remote(
        &self,
        name: &abi::Cluster,
        secrets: &[&SecretKey],
        read: impl Future<Output = Result<Remote>>,
    ) -> Result<(Arc<Cluster>, Place<'_>)> {
        let grants = self.revision.grant.connections_for(secrets)?;
        let known = self.connected.lock().get(name).cloned();
        if let Some((cluster, used)) = known
            && let Some(grant) = grants.iter().find(|grant| grant.name == used)
        {
            return Ok((cluster, Place::Connection(&grant.name)));
        }
        if self.connected.lock().len() >= MAX_REMOTE_NAMES {
            return Err(Error::Invalid(format!("a reconcile may name {MAX_REMOTE_NAMES} remote clusters at most")));
        }
        let remote = read.await?;
        let grant = self.revision.grant.connection_to(secrets, &remote)?;
        self.revision.grant.check_place(Place::Connection(&grant.name))?;
        let cluster = self.module.host.clusters.remote(remote, &self.module.watch_quota)?;
        self.connected.lock().insert(name.clone(), (cluster.clone(), grant.name.clone()));
        Ok((cluster, Place::Connection(&grant.name)))
    }

    async fn kubeconfig(&self, secret: &SecretKey) -> Result<Remote> {
        Remote::from_kubeconfig(&self.secret(secret).await?).map_err(|cause| unusable(secret, &cause))
    }

    async fn endpoint(&self, endpoint: &abi::Endpoint) -> Result<Remote> {
        let EndpointOptions { proxy_url, proxy_headers, insecure_skip_tls_verify } =
            options(endpoint.options.as_deref())?;
        let mut remote = Remote::new(&endpoint.url)?;
        remote.proxy_headers = proxy_headers;
        remote.skips_tls_checks = insecure_skip_tls_verify;
        if let Some(url) = proxy_url {
            remote.set_proxy(&url)?;
        }
        remote.set_token(&self.secret(&endpoint.token).await?).map_err(|cause| unusable(&endpoint.token, &cause))?;
        if let Some(ca) = &endpoint.ca {
            remote.ca = Some(self.secret(ca).await?).filter(|pem| !pem.is_empty());
        }
        Ok(remote)
    }

    /// A tracked read, so the key runs again when the credential changes or appears.
    pub(super) async fn secret(&self, at: &SecretKey) -> Result<Vec<u8>> {
        let local = self.module.host.clusters.local();
        let SecretKey { namespace, name, key } = at;
        let secrets = local.resolve(&Kind::new("v1", "Secret"), Some(&self.reads)).await?;
        secrets.check_address(Some(namespace), Some(name), false).map_err(|cause| unusable(at, &cause))?;
        let cache = local.cache(&secrets, Scope::new(Some(namespace), Some(name)), &self.module.watch_quota)?;
        local.settle(&cache).await;
        let paths = Paths::parse(&[format!("/data/{}", key.replace('~', "~0").replace('/', "~1"))])?;
        let found = cache.read(Target::One(ObjectKey::new(Some(namespace), name)), Some(paths.clone()), &self.reads)?;
        let missing = |what: &str| Error::BadConnection(format!("the Secret {namespace}/{name} {what}"));
        let secret = found.first().ok_or_else(|| missing("does not exist"))?.select(&paths);
        let secret: Value = serde_json::from_str(&secret).unwrap_or_default();
        let value = secret["data"][key].as_str().and_then(|encoded| STANDARD.decode(encoded).ok());
        value.ok_or_else(|| missing(&format!("has no key {key}")))
    }
}

fn unusable(SecretKey { namespace, name, key }: &SecretKey, cause: &Error) -> Error {
    Error::BadConnection(format!("cannot use key {key} of the Secret {namespace}/{name}: {cause}"))
}
